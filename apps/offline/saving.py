"""Taking a snapshot, and writing it where it is wanted."""

import gzip
import os
import tempfile
from pathlib import Path

from apps.clusters.services import get_cluster, load_catalog, load_snapshot
from karpweb.core.model.errors import InputError, KarpwebError
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing.catalog import Catalog


def stored_cluster(name: str | None) -> tuple[Snapshot, Catalog]:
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


def live_cluster(kubeconfig: str | None, context: str | None) -> Snapshot:
    # Imported here because the kubernetes client takes seconds to load.
    from karpweb.kube.credentials import default_kubeconfig
    from karpweb.kube.gateway import connect

    return connect(kubeconfig or default_kubeconfig(), context).snapshot()


def write_file(path: Path, data: bytes) -> None:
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
