"""Stores a snapshot and its summaries whole now and then, and between those only what changed."""

import uuid
from typing import Any, Generic, NamedTuple, TypeVar

from django.db.models import QuerySet
from msgspec import Raw

from apps.clusters.blobs import Blobs, packed, unpacked
from apps.clusters.models import (
    Cluster,
    StoredBlob,
    StoredChange,
    StoredPodLists,
    StoredSnapshot,
    StoredSummary,
)
from apps.clusters.patches import Patch, patch_between
from apps.clusters.summary import SnapshotSummary, Summarizer
from karpweb.core.model.snapshot import Snapshot

# A process that has just started must apply this many at most.
MAX_CHANGES = 1000

Value = TypeVar("Value")


class Part(Generic[Value]):
    """One of the three values. Callers share what they load, so they must not change it."""

    def __init__(self, table: type[StoredBlob], column: str, kind: type[Value]) -> None:
        self.wholes, self.column = Blobs(table, kind), column
        self._patch_kind: Any = Patch[kind]  # type: ignore[valid-type]
        # By cluster: the version of the whole, the last change's number, and the value.
        self._known: dict[int, tuple[str, int, Value]] = {}

    def latest(self, cluster: Cluster) -> Value | None:
        """None also if it is not of the stored snapshot, as when an earlier release stored that."""
        known = self._known.get(cluster.pk)
        unseen = _changes(cluster)
        if known:
            unseen = unseen.exclude(base=known[0], number__lte=known[1])
        # Before the whole is read: storing a new whole deletes the changes to the last.
        changes = list(unseen.values_list("base", "number", self.column))
        if not known or known[0] != SNAPSHOTS.wholes.version(cluster):
            known = self._read_whole(cluster)
        if known is None:
            return None
        version, last, value = known
        for base, number, data in changes:
            if base == version:
                last, value = number, unpacked(data, self._patch_kind).applied_to(value)
        self._known[cluster.pk] = version, last, value
        return value

    def _read_whole(self, cluster: Cluster) -> tuple[str, int, Value] | None:
        current = StoredSnapshot.objects.filter(cluster=cluster).values("version")
        found = self.wholes.read(cluster, version__in=current)
        return found and (found[0], 0, found[1])


SNAPSHOTS = Part(StoredSnapshot, "snapshot", Snapshot)
SUMMARIES = Part(StoredSummary, "summary", SnapshotSummary)
POD_LISTS = Part(StoredPodLists, "pod_lists", dict[str, Raw])
_PARTS: tuple[Part[Any], ...] = SNAPSHOTS, SUMMARIES, POD_LISTS


class Entry(NamedTuple):
    """One snapshot, ready to be stored."""

    # The version of the whole, and how many changes have followed it with this one.
    base: str
    number: int
    values: tuple[object, ...]
    data: tuple[bytes, ...]
    # What further changes may add up to before they outweigh the whole.
    bytes_left: int

    def save(self, cluster: Cluster) -> None:
        """Needs a transaction."""
        if self.number:
            columns = {part.column: data for part, data in zip(_PARTS, self.data, strict=True)}
            _changes(cluster).create(cluster=cluster, base=self.base, number=self.number, **columns)
            return
        for part, data in zip(_PARTS, self.data, strict=True):
            part.wholes.store(cluster, self.base, data)
        _changes(cluster).delete()


class Encoder:
    """Encodes one cluster's successive snapshots."""

    def __init__(self) -> None:
        self._summarizer, self._last = Summarizer(), Entry("", 0, (), (), 0)

    def encode(self, cluster: Cluster, snapshot: Snapshot) -> Entry:
        last, values = self._last, (snapshot, *self._summarizer.summarize(snapshot))
        # The last may have failed to be stored, or another process may have stored one since.
        if last.number < MAX_CHANGES and stored_position(cluster) == (last.base, last.number):
            data = tuple(map(packed, map(patch_between, last.values, values)))
            if (bytes_left := last.bytes_left - sum(map(len, data))) > 0:
                self._last = Entry(last.base, last.number + 1, values, data, bytes_left)
                return self._last
        data = tuple(map(packed, values))
        self._last = Entry(uuid.uuid4().hex, 0, values, data, sum(map(len, data)))
        return self._last


def stored_position(cluster: Cluster) -> tuple[str, int] | None:
    """The version of the stored whole, and the number of changes since."""
    version = SNAPSHOTS.wholes.version(cluster)
    return None if version is None else (version, _changes(cluster).filter(base=version).count())


def _changes(cluster: Cluster) -> QuerySet[StoredChange]:
    return StoredChange.objects.filter(cluster=cluster).order_by("number")
