import time
from argparse import ArgumentParser
from typing import Any

from apps.accounts import audit
from apps.accounts.arguments import command_line_actor
from apps.clusters.services import gateway_for, get_cluster
from apps.doctor.targets import ClusterCommand
from karpweb.core.disruption.release import (
    read_marks,
    release,
    releasing_changes,
    unconsolidated_pools,
)
from karpweb.core.model.errors import KarpwebError
from karpweb.core.model.snapshot import Snapshot
from karpweb.kube.credentials import has_default_kubeconfig
from karpweb.kube.lease import remove_expired_lease, running_installation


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
            snapshot = read_marks(gateway)
            changes = releasing_changes(snapshot, time.time())
            lines = [f"would {each.description}" for each in changes]
            self.say("\n".join(lines) or f"Nothing of karpweb's is on {where}.")
            self._warn(snapshot, running_installation(gateway))
            return
        outcome = release(gateway, time.time, time.sleep)
        for description in outcome.done:
            self.say(f"done: {description}")
        if cluster and outcome.done:
            actor, details = command_line_actor(), {"done": outcome.done}
            audit.record(actor, "cluster.release", where, cluster=cluster.name, details=details)
        if outcome.left:
            raise KarpwebError("; could not ".join([f"marks remain on {where}", *outcome.left]))
        self.say(f"Nothing of karpweb's is left on {where}.")
        running = remove_expired_lease(gateway)
        if cluster and not cluster.is_stale:
            running = "karpweb is still running, and will put back the holds that it wants."
        self._warn(outcome.snapshot, running)

    def _warn(self, snapshot: Snapshot, running: str) -> None:
        if running:
            self.say(running)
        for name in unconsolidated_pools(snapshot):
            self.say(
                f"warning: NodePool {name} has consolidateAfter: Never, so without karpweb nobody "
                "consolidates it. To hand it back to Karpenter, set consolidateAfter to a duration."
            )
