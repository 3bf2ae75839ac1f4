import time
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from apps.clusters.models import STALE_AFTER
from apps.offline.output import write_utf8
from apps.offline.saving import live_cluster, stored_cluster, write_file
from karpweb.commands import KarpwebCommand
from karpweb.core.model.errors import InputError
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy.durations import format_time
from karpweb.files.catalogs import read_catalogs
from karpweb.files.snapshots import encode_snapshot


class Command(KarpwebCommand):
    help = (
        "Save a cluster and its prices for `karpweb plan`, without environment values, commands "
        "or other secrets."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "file",
            nargs="?",
            default="-",
            metavar="FILE",
            help="where to write, gzipped if it ends in .gz; else standard output",
        )
        parser.add_argument("--cluster", metavar="NAME", help="a cluster that karpweb observes")
        parser.add_argument("--kubeconfig", metavar="FILE", help="read the cluster directly")
        parser.add_argument("--context", metavar="NAME", help="read this context directly")
        parser.add_argument(
            "--catalog", action="append", metavar="FILE", help="the prices to include"
        )

    def execute(self, *args: Any, **options: Any) -> Any:
        self.needs_database = not (options["kubeconfig"] or options["context"])
        return super().execute(*args, **options)

    def handle(self, *args: Any, file: str, cluster: str | None, **options: Any) -> None:
        catalog = read_catalogs(options["catalog"])[0] if options["catalog"] else None
        if self.needs_database:
            snapshot, stored_catalog = stored_cluster(cluster)
            catalog = catalog or stored_catalog
            self.warn_if_stale(snapshot)
        elif cluster:
            raise InputError("cannot be used with --kubeconfig or --context", field="--cluster")
        else:
            snapshot = live_cluster(options["kubeconfig"], options["context"])
        data = encode_snapshot(snapshot, catalog)
        if file == "-":
            write_utf8()
            self.stdout.write(data.decode())
            return
        write_file(Path(file), data)
        prices = f"{len(catalog.offerings):,}" if catalog and catalog.offerings else "no"
        self.stdout.write(
            f"Saved {len(snapshot.nodes):,} nodes, {len(snapshot.pods):,} pods and {prices} "
            f"prices to {file}."
        )

    def warn_if_stale(self, snapshot: Snapshot) -> None:
        if time.time() - snapshot.taken_at > STALE_AFTER.total_seconds():
            last_read = format_time(snapshot.taken_at)
            self.stderr.write(f"karpweb: the cluster was last read at {last_read}", style_func=str)
