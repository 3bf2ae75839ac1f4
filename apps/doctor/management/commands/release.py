from argparse import ArgumentParser
from typing import Any

from apps.accounts import audit
from apps.accounts.arguments import command_line_actor
from apps.clusters.services import gateway_for, get_cluster
from apps.doctor.releasing import release, undoings
from apps.doctor.targets import ClusterCommand
from karpweb.core.errors import KarpwebError
from karpweb.kube.credentials import has_default_kubeconfig


class Command(ClusterCommand):
    help = (
        "Remove the holds, taints, extra replicas and unused nodes that karpweb put on a cluster. "
        "Stop karpweb first, or it puts its holds back. With no option this acts on kubectl's "
        "current context, and needs no database."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--dry-run", action="store_true", help="only list what would be done")

    def prefers_database(self) -> bool:
        return not has_default_kubeconfig()

    def handle(self, *args: Any, dry_run: bool, **options: Any) -> None:
        cluster = get_cluster(options["cluster"]) if self.needs_database else None
        gateway = gateway_for(cluster) if cluster else self.direct_gateway(options)
        where = f"cluster {cluster.name}" if cluster else self.direct_gateway(options).client.host
        if dry_run:
            lines = [f"would {each.description}" for each in undoings(gateway)]
            self.say("\n".join(lines) or f"Nothing of karpweb's is on {where}.")
            return
        outcome = release(gateway)
        for description in outcome.done:
            self.say(f"done: {description}")
        if cluster and outcome.done:
            actor, details = command_line_actor(), {"done": outcome.done}
            audit.record(actor, "cluster.release", where, cluster=cluster.name, details=details)
        if outcome.left:
            raise KarpwebError("\n  could not ".join([f"marks remain on {where}:", *outcome.left]))
        self.say(f"Nothing of karpweb's is left on {where}.")
        if cluster and not cluster.is_stale:
            self.say("karpweb is still running, and will put back the holds that it wants.")
