"""Snapshots and catalogs in the database, decoded once per process and version."""

import uuid
import zlib
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec
from django.db import transaction

from apps.clusters.models import Cluster, StoredCatalog, StoredSnapshot
from karpweb.core.catalog import Catalog
from karpweb.core.snapshot import Snapshot

Stored = TypeVar("Stored", Snapshot, Catalog)
Table = type[StoredSnapshot] | type[StoredCatalog]

_NO_PRICES = Catalog()
_decoded: dict[tuple[Table, int], tuple[str, Any]] = {}


def store_snapshot(cluster: Cluster, snapshot: Snapshot) -> None:
    data = _encode(snapshot)
    with transaction.atomic():
        _store(StoredSnapshot, cluster, data)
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
    snapshot = _load(StoredSnapshot, cluster, Snapshot)
    if snapshot is not None and observed_at is not None:
        snapshot.taken_at = max(snapshot.taken_at, observed_at.timestamp())
    return snapshot


def store_catalog(cluster: Cluster, catalog: Catalog) -> None:
    _store(StoredCatalog, cluster, _encode(catalog))


def load_catalog(cluster: Cluster) -> Catalog:
    """The same object for as long as the prices are unchanged; empty without any."""
    return _load(StoredCatalog, cluster, Catalog) or _NO_PRICES


def stored_versions(cluster: Cluster) -> tuple[str | None, str | None]:
    """Changes whenever the snapshot or the catalog does."""
    return _version(StoredSnapshot, cluster), _version(StoredCatalog, cluster)


def _encode(value: Snapshot | Catalog) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(value), 1)


def _store(table: Table, cluster: Cluster, data: bytes) -> None:
    fields = {"version": uuid.uuid4().hex, "data": data}
    if not table.objects.filter(cluster=cluster).update(**fields):
        table.objects.update_or_create(cluster=cluster, defaults=fields)


def _version(table: Table, cluster: Cluster) -> str | None:
    return table.objects.filter(cluster=cluster).values_list("version", flat=True).first()


def _load(table: Table, cluster: Cluster, kind: type[Stored]) -> Stored | None:
    cached = _decoded.get((table, cluster.pk))
    if cached is None or cached[0] != _version(table, cluster):
        row = table.objects.filter(cluster=cluster).first()
        if row is None:
            return None
        cached = row.version, msgspec.msgpack.decode(zlib.decompress(row.data), type=kind)
        _decoded[table, cluster.pk] = cached
    value: Stored = cached[1]
    return value
