import gzip
import os
import tempfile
import time
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from apps.clusters.services import get_cluster, load_catalog, load_snapshot
from apps.offline.live import LiveCluster
from karpweb.commands import KarpwebCommand
from karpweb.core.model.errors import InputError, KarpwebError
from karpweb.core.model.snapshot import STALE_SECONDS, Snapshot
from karpweb.core.policy.durations import format_time
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.pricing.notes import list_price_note
from karpweb.files.catalogs import read_catalogs
from karpweb.files.snapshots import encode_snapshot
from karpweb.terminal import write_utf8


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
            "--catalog",
            action="append",
            metavar="FILE",
            help="prices, or aws-list; else the cluster's",
        )

    def execute(self, *args: Any, **options: Any) -> Any:
        self.needs_database = not (options["kubeconfig"] or options["context"])
        return super().execute(*args, **options)

    def handle(self, *args: Any, file: str, cluster: str | None, **options: Any) -> None:
        catalog = read_catalogs(options["catalog"])[0] if options["catalog"] else None
        if self.needs_database:
            snapshot, stored_catalog = _stored_cluster(cluster)
            catalog = catalog or stored_catalog
            if time.time() - snapshot.taken_at > STALE_SECONDS:
                self.report(f"the cluster was last read at {format_time(snapshot.taken_at)}")
        elif cluster:
            raise InputError("cannot be used with --kubeconfig or --context", field="--cluster")
        else:
            live = LiveCluster(options["kubeconfig"], options["context"], self.report)
            dump = live.read(with_prices=catalog is None)
            snapshot, catalog = dump.snapshot, catalog or dump.catalog
            for note in dump.notes:
                self.report(note)
        if catalog and catalog.list_prices:
            self.report(list_price_note(catalog, snapshot))
        data = encode_snapshot(snapshot, catalog)
        if file == "-":
            write_utf8()
            self.stdout.write(data.decode())
            return
        _write_file(Path(file), data)
        prices = f"{len(catalog.offerings):,}" if catalog and catalog.offerings else "no"
        self.stdout.write(
            f"Saved {len(snapshot.nodes):,} nodes, {len(snapshot.pods):,} pods and {prices} "
            f"prices to {file}."
        )


def _stored_cluster(name: str | None) -> tuple[Snapshot, Catalog]:
    """Returns the snapshot and prices that the observer last stored."""
    try:
        cluster = get_cluster(name)
    except InputError as error:
        cause = f"{error.cause}; use --kubeconfig to read a cluster directly"
        raise InputError(cause, field="--cluster") from error
    snapshot = load_snapshot(cluster)
    if snapshot is None:
        cause = cluster.error or "is `karpweb up` or `karpweb observer` running?"
        raise KarpwebError(f"cluster {cluster.name!r} has not been read yet: {cause}")
    return snapshot, load_catalog(cluster)


def _write_file(path: Path, data: bytes) -> None:
    """Writes the file atomically, so that a failure leaves an earlier one as it was."""
    if path.suffix == ".gz":
        data = gzip.compress(data, compresslevel=6, mtime=0)
    try:
        if path.exists() and not path.is_file():
            # A pipe or a device must be written to, not replaced.
            path.write_bytes(data)
            return
        target = path.resolve()
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".karpweb-") as folder:
            draft = Path(folder, "snapshot")
            draft.write_bytes(data)
            os.replace(draft, target)
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", source=str(path)) from error
