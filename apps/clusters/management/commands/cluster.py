from typing import Any

from django.core.management.base import CommandParser

from apps.clusters.identity import trust_cluster
from apps.clusters.models import Cluster
from apps.clusters.registry import get_cluster
from apps.clusters.removal import remove_cluster
from karpweb.commands import KarpwebCommand

ACTOR = "command line"


class Command(KarpwebCommand):
    help = "List, trust or remove clusters. `karpweb setup` adds one."

    def add_arguments(self, parser: CommandParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        actions.add_parser("list", help="show each cluster and when it was last read")
        trust = actions.add_parser("trust", help="accept the cluster that its kubeconfig leads to")
        remove = actions.add_parser("remove", help="forget a cluster, its policies and its history")
        for action in (trust, remove):
            action.add_argument("name")
        remove.add_argument(
            "--force", action="store_true", help="do not check for holds, as if the cluster is gone"
        )

    def handle(self, *args: Any, action: str, **options: Any) -> None:
        if action == "trust":
            trust_cluster(get_cluster(options["name"]), ACTOR)
        elif action == "remove":
            cluster = get_cluster(options["name"])
            remove_cluster(cluster, ACTOR, force=options["force"])
        else:
            for cluster in Cluster.objects.all():
                seen = cluster.observed_at
                read = f"read {seen:%Y-%m-%dT%H:%M:%SZ}" if seen else "never read"
                trouble = cluster.fault or cluster.other_installation
                self.stdout.write(f"{cluster}\t{cluster.connection}\t{read}\t{trouble}")
