"""The base of commands that work on a registered cluster or on a kubeconfig alone."""

from argparse import ArgumentParser
from typing import Any

from karpweb.commands import KarpwebCommand
from karpweb.core.model.errors import InputError
from karpweb.kube.credentials import default_kubeconfig
from karpweb.kube.gateway import KubeGateway, connect


class ClusterCommand(KarpwebCommand):
    """`needs_database` tells `handle` which of the two it is."""

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--cluster", metavar="NAME", help="a cluster in karpweb's database")
        parser.add_argument("--kubeconfig", metavar="FILE", help="reach the cluster directly")
        parser.add_argument("--context", metavar="NAME", help="reach this context directly")
        parser.add_argument("--in-cluster", action="store_true", help="use the pod's own account")

    def prefers_database(self) -> bool:
        """Whether to use the database when no option names a cluster."""
        raise NotImplementedError

    def execute(self, *args: Any, **options: Any) -> Any:
        self.needs_database = not _is_direct(options) and (
            bool(options["cluster"]) or self.prefers_database()
        )
        return super().execute(*args, **options)

    def direct_gateway(self, options: dict[str, Any]) -> KubeGateway:
        if options["cluster"]:
            cause = "cannot be used with --kubeconfig, --context or --in-cluster"
            raise InputError(cause, field="--cluster")
        if not options["in_cluster"]:
            return connect(options["kubeconfig"] or default_kubeconfig(), options["context"])
        if options["kubeconfig"] or options["context"]:
            raise InputError("cannot be used with --kubeconfig or --context", field="--in-cluster")
        return connect(None)


def _is_direct(options: dict[str, Any]) -> bool:
    return bool(options["kubeconfig"] or options["context"] or options["in_cluster"])
