from typing import Any

from django.core.management.base import CommandParser

from apps.capacity.spot import compare_for
from apps.clusters.services import get_cluster, load_catalog
from karpweb.commands import KarpwebCommand
from karpweb.core.model.wording import counted
from karpweb.core.spot.spot_comparison import Fleet
from karpweb.database import prepare_database
from karpweb.files.catalogs import read_catalogs
from karpweb.terminal import as_json, table


class Command(KarpwebCommand):
    help = "Show what each spot strategy would pick for a fleet, its cost and its interruptions."
    # Only without --catalog.
    needs_database = False

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("--nodes", type=int, default=10, metavar="N", help="default 10")
        add("--vcpu", type=float, default=2, help="of each node, at least (default 2)")
        add("--memory-gib", type=float, default=0, metavar="GIB", help="of each node, at least")
        add("--arch", choices=["amd64", "arm64"], default="amd64")
        add("--instance-types", default="", metavar="A,B", help="consider only these")
        add("--priorities", default="", metavar="A,B", help="most wanted first")
        add("--fleet", default="", metavar="A=N,B=N", help="a fleet of your own, to price too")
        add("--catalog", action="append", metavar="FILE", help="prices; else the cluster's")
        add("--cluster", help="whose prices and interruptions to use (default: default)")
        add("-o", "--output", choices=["table", "json"], default="table")

    def handle(self, *args: Any, **options: Any) -> None:
        if options["catalog"]:
            catalog, notes = read_catalogs(options["catalog"])
            for note in notes:
                self.report(note)
        else:
            prepare_database()
            catalog = load_catalog(get_cluster(options["cluster"]))
        if catalog.list_prices:
            self.report(str(catalog.list_prices))
        result = compare_for(catalog, options)
        if options["output"] == "json":
            self.stdout.write(as_json(result))
            return
        header = [
            "STRATEGY", "NODES", "VCPU", "USD/30 DAYS", "INTERRUPTIONS/30 DAYS", "POOLS",
            "LARGEST LOSS", "PICKS",
        ]  # fmt: skip
        self.stdout.write(table(header, map(_row, result.fleets)) + "\n\n")
        if result.on_demand_usd_per_30_days is not None:
            self.stdout.write(f"On-demand: {result.on_demand_usd_per_30_days:,.2f} USD.")
        self.stdout.write(
            f"From {result.pools_considered} pools; {result.pools_backed_off} more have just "
            "failed. The picks are a model: EC2 makes the last choice."
        )
        for note in result.notes:
            self.stdout.write(note)


def _row(fleet: Fleet) -> list[object]:
    expected = fleet.interruptions_per_30_days
    return [
        fleet.strategy,
        fleet.nodes,
        f"{fleet.vcpu:g}",
        f"{fleet.usd_per_30_days:,.2f}",
        "unknown" if expected is None else f"{expected:.2f}",
        fleet.pools,
        counted(fleet.largest_loss_nodes, "node"),
        ", ".join(f"{p.nodes} {p.instance_type} {p.zone}".strip() for p in fleet.picks),
    ]
