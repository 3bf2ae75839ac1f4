"""Snapshots, their summaries and catalogs in the database."""

from collections import defaultdict
from datetime import UTC, datetime

import msgspec
from django.db import transaction
from msgspec import Raw

from apps.clusters.blobs import Blobs
from apps.clusters.models import Cluster, StoredCatalog
from apps.clusters.snapshot_log import POD_LISTS, SNAPSHOTS, SUMMARIES, Encoder, stored_position
from apps.clusters.summary import ListedPod, SnapshotSummary, Summarizer
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing.catalog import Catalog

_NO_PRICES = Catalog()
_POD_LIST = msgspec.msgpack.Decoder(list[ListedPod])

_catalogs = Blobs(StoredCatalog, Catalog)
_encoders: defaultdict[int, Encoder] = defaultdict(Encoder)


def store_snapshot(cluster: Cluster, snapshot: Snapshot) -> None:
    entry = _encoders[cluster.pk].encode(cluster, snapshot)
    with transaction.atomic():
        entry.save(cluster)
        confirm_snapshot(cluster, snapshot.taken_at)


def confirm_snapshot(cluster: Cluster, taken_at: float) -> None:
    """Note that the stored snapshot was still current at `taken_at`."""
    cluster.observed_at, cluster.error = datetime.fromtimestamp(taken_at, UTC), ""
    Cluster.objects.filter(pk=cluster.pk).update(observed_at=cluster.observed_at, error="")


def load_snapshot(cluster: Cluster) -> Snapshot | None:
    """The observer's last snapshot. Callers share it, so they must not change it."""
    # Read first, so that the time can only understate how fresh the snapshot is.
    times = Cluster.objects.filter(pk=cluster.pk).values_list("observed_at", flat=True)
    observed_at = times.first()
    snapshot = SNAPSHOTS.latest(cluster)
    if snapshot is not None and observed_at is not None:
        snapshot.taken_at = max(snapshot.taken_at, observed_at.timestamp())
    return snapshot


def load_summary(cluster: Cluster) -> SnapshotSummary | None:
    """The last snapshot's summary. It is computed if an earlier release stored none."""
    if summary := SUMMARIES.latest(cluster):
        return summary
    return _summarize_stored_snapshot(cluster)[0] if stored_position(cluster) else None


def load_machines(cluster: Cluster) -> Snapshot | None:
    """The last snapshot's nodes, NodeClaims and NodePools, without the cost of its pods."""
    summary = load_summary(cluster)
    return summary.machines if summary else None


def pods_on(cluster: Cluster, node_name: str) -> list[ListedPod]:
    encoded = _encoded_pods(cluster).get(node_name)
    return [] if encoded is None else _POD_LIST.decode(encoded)


def nodes_with_pod(cluster: Cluster, words: str) -> set[str]:
    """The nodes that run a pod whose `namespace/name` contains the words."""
    needle = words.encode()
    return {
        name
        for name, encoded in _encoded_pods(cluster).items()
        if needle in bytes(encoded) and any(words in pod.key for pod in _POD_LIST.decode(encoded))
    }


def store_catalog(cluster: Cluster, catalog: Catalog) -> None:
    _catalogs.save(cluster, catalog)


def load_catalog(cluster: Cluster) -> Catalog:
    """The cluster's prices, or an empty catalog. It is the same object until they change."""
    return _catalogs.latest(cluster) or _NO_PRICES


def stored_versions(cluster: Cluster) -> tuple[object, str | None]:
    """The versions of the stored snapshot and catalog, for use as a cache key."""
    return stored_position(cluster), _catalogs.version(cluster)


def _encoded_pods(cluster: Cluster) -> dict[str, Raw]:
    stored = POD_LISTS.latest(cluster)
    return _summarize_stored_snapshot(cluster)[1] if stored is None else stored


def _summarize_stored_snapshot(cluster: Cluster) -> tuple[SnapshotSummary, dict[str, Raw]]:
    return Summarizer().summarize(load_snapshot(cluster) or Snapshot())
