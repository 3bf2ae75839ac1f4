"""Stores one compressed value per cluster, and decodes it once per process and version."""

import uuid
import zlib
from typing import Any, Generic, TypeVar

import msgspec
from django.db.models import QuerySet

from apps.clusters.models import Cluster, StoredBlob

Value = TypeVar("Value")


def packed(value: object) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(value), 1)


def unpacked(data: bytes | memoryview, kind: type[Value]) -> Value:
    return msgspec.msgpack.decode(zlib.decompress(data), type=kind)


class Blobs(Generic[Value]):
    """One such table. Callers share what they load, so they must not change it."""

    def __init__(self, table: type[StoredBlob], kind: type[Value]) -> None:
        self._table, self._kind = table, kind
        self._decoded: dict[int, tuple[str, Value]] = {}

    def store(self, cluster: Cluster, version: str, data: bytes) -> None:
        """Save `data`, which comes `packed` so that no transaction waits for the encoding."""
        fields = {"version": version, "data": data}
        if not self._row(cluster).update(**fields):
            self._row(cluster).update_or_create(cluster=cluster, defaults=fields)

    def save(self, cluster: Cluster, value: Value) -> str:
        """Store the value under a new version, and return that."""
        version = uuid.uuid4().hex
        self.store(cluster, version, packed(value))
        return version

    def version(self, cluster: Cluster) -> str | None:
        return self._row(cluster).values_list("version", flat=True).first()

    def latest(self, cluster: Cluster) -> Value | None:
        known = self._decoded.get(cluster.pk)
        if known is not None and known[0] == self.version(cluster):
            return known[1]
        return self._decode(cluster)

    def at(self, cluster: Cluster, version: str) -> Value | None:
        """The value of that version, or None if another version is stored."""
        known = self._decoded.get(cluster.pk)
        if known is not None and known[0] == version:
            return known[1]
        return self._decode(cluster, version=version)

    def own_copy(self, cluster: Cluster) -> Value | None:
        """The value, decoded afresh for a caller that will change it."""
        found = self.read(cluster)
        return found[1] if found else None

    def read(self, cluster: Cluster, **conditions: object) -> tuple[str, Value] | None:
        """The version and the value, decoded afresh."""
        row = self._row(cluster).filter(**conditions).first()
        return None if row is None else (row.version, unpacked(row.data, self._kind))

    def _row(self, cluster: Cluster) -> QuerySet[Any]:
        return self._table._default_manager.filter(cluster=cluster)

    def _decode(self, cluster: Cluster, **conditions: object) -> Value | None:
        if (found := self.read(cluster, **conditions)) is None:
            return None
        self._decoded[cluster.pk] = found
        return found[1]
