import logging
from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser

from karpweb.commands import KarpwebCommand
from karpweb.core.policy.durations import parse_duration
from karpweb.kube.client import KubeClient
from karpweb.kube.credentials import default_kubeconfig, load_credentials
from karpweb.listening import add_address_arguments, listen
from karpweb.webhook.certificates import RotatingCertificate
from karpweb.webhook.server import serve

logger = logging.getLogger(__name__)


class Command(KarpwebCommand):
    help = "Serve the spot share webhook at /mutate. It needs no database or broker."
    needs_database = False

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("--kubeconfig", metavar="FILE", help="default: as kubectl, or the pod's own account")
        add("--context", help="of the kubeconfig")
        add("--cert", metavar="FILE", type=Path, required=True, help="PEM; reread when it changes")
        add("--key", metavar="FILE", type=Path, required=True, help="PEM; reread when it changes")
        add_address_arguments(parser, 8443)
        add(
            "--fallback-after",
            metavar="DURATION",
            default="5m",
            help="how long a spot pod may find no node before it goes on-demand, unless it says "
            "otherwise; or never (default 5m)",
        )

    def handle(self, *args: Any, **options: Any) -> None:
        wait = options["fallback_after"]
        fallback_seconds = None if wait == "never" else parse_duration(wait, "--fallback-after")
        certificate = RotatingCertificate(options["cert"], options["key"])
        kubeconfig = options["kubeconfig"] or default_kubeconfig()
        load_credentials(kubeconfig, options["context"])
        listener = listen(options["host"], options["port"])
        logger.info("The webhook listens on %s port %d", *listener.getsockname()[:2])
        client = KubeClient(kubeconfig, options["context"])
        serve(listener.detach(), certificate, client, fallback_seconds)
