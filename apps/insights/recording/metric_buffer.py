"""Buffers measurements in memory until they are added to the stored buckets."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from apps.clusters.blobs import packed, unpacked
from apps.clusters.models import Cluster
from apps.insights import packing
from apps.insights.measures import COARSEST, TIERS, Measure, kept_spans, key_of, pool_number
from apps.insights.models import Bucket

# A bucket's length and its start.
Slot = tuple[int, int]


@dataclass(slots=True)
class _Sums:
    watched_seconds: float = 0.0
    totals: packing.Sums = field(default_factory=dict)
    namespace_costs: packing.Sums = field(default_factory=dict)
    # By workload id and pool number.
    evictions: Counter[tuple[int, int]] = field(default_factory=Counter)

    def add(self, other: "_Sums") -> None:
        self.watched_seconds += other.watched_seconds
        _add(self.totals, other.totals)
        _add(self.namespace_costs, other.namespace_costs)
        self.evictions.update(other.evictions)


class MetricBuffer:
    """Sums levels and counts by time bucket."""

    def __init__(self, present: float | None) -> None:
        """Skips the buckets that would be past their retention by `present`."""
        self._kept = [
            (seconds, *span) for seconds in TIERS for span in kept_spans(seconds, present or 0.0)
        ]
        self._slots: defaultdict[Slot, _Sums] = defaultdict(_Sums)
        self._evictions: Counter[tuple[Slot, str, str]] = Counter()

    def hold(
        self, start: float, end: float, levels: packing.Sums, namespace_costs: packing.Sums
    ) -> None:
        """Adds levels that held from `start` until `end`."""
        for sums, seconds in self._over(start, end):
            sums.watched_seconds += seconds
            _add(sums.totals, levels, seconds)
            _add(sums.namespace_costs, namespace_costs, seconds)

    def amend(self, start: float, end: float, changes: packing.Sums) -> None:
        """Corrects the levels between `start` and `end` by these amounts."""
        for sums, seconds in self._over(start, end):
            _add(sums.totals, changes, seconds)

    def count(self, at: float, measure: Measure, nodepool: str, detail: str = "") -> None:
        totals, key = self._slots[self._slot_of(at)].totals, key_of(measure, nodepool, detail)
        totals[key] = totals.get(key, 0.0) + 1

    def count_eviction(self, at: float, workload: str, nodepool: str) -> None:
        self._evictions[self._slot_of(at), workload, nodepool] += 1

    def save(self, cluster: Cluster, workload_ids: Mapping[str, int]) -> None:
        for (slot, workload, nodepool), count in self._evictions.items():
            self._slots[slot].evictions[workload_ids[workload], pool_number(nodepool)] += count
        finer: dict[int, _Sums] = {}
        for seconds in TIERS:
            own = {start: sums for (size, start), sums in self._slots.items() if size == seconds}
            buckets = defaultdict(_Sums, own)
            for start, sums in finer.items():
                buckets[start // seconds * seconds].add(sums)
            _add_to_stored(cluster, seconds, buckets)
            finer = buckets
        self._slots.clear()
        self._evictions.clear()

    def _slot_of(self, moment: float) -> Slot:
        seconds = next((size for size, start, end in self._kept if start <= moment < end), COARSEST)
        return seconds, int(moment // seconds) * seconds

    def _over(self, start: float, end: float) -> Iterator[tuple[_Sums, float]]:
        while start < end:
            slot = self._slot_of(start)
            yield self._slots[slot], min(end, sum(slot)) - start
            start = sum(slot)


def _add_to_stored(cluster: Cluster, seconds: int, new: Mapping[int, _Sums]) -> None:
    if not new:
        return
    tier = Bucket.objects.filter(cluster=cluster, seconds=seconds)
    stored = {row.start: _sums_of(row) for row in tier.filter(start__range=(min(new), max(new)))}
    rows = []
    for start, sums in new.items():
        if start in stored:
            stored[start].add(sums)
        rows.append(_bucket_of(cluster, seconds, start, stored.get(start, sums)))
    Bucket.objects.bulk_create(
        rows,
        batch_size=500,
        update_conflicts=True,
        unique_fields=["cluster", "seconds", "start"],
        update_fields=["watched_seconds", "totals", "namespace_costs", "evictions"],
    )


def _sums_of(row: Bucket) -> _Sums:
    evictions = packing.unpack_rows(row.evictions, packing.EVICTION_COLUMNS).tolist()
    return _Sums(
        row.watched_seconds,
        unpacked(row.totals, packing.Sums),
        unpacked(row.namespace_costs, packing.Sums),
        Counter({(workload, pool): count for workload, pool, count in evictions}),
    )


def _bucket_of(cluster: Cluster, seconds: int, start: int, sums: _Sums) -> Bucket:
    return Bucket(
        cluster_id=cluster.pk,
        seconds=seconds,
        start=start,
        watched_seconds=sums.watched_seconds,
        totals=packed(sums.totals),
        namespace_costs=packed(sums.namespace_costs),
        evictions=packing.pack_rows((*key, count) for key, count in sums.evictions.items()),
    )


def _add(sums: packing.Sums, more: packing.Sums, times: float = 1.0) -> None:
    for key, value in more.items():
        sums[key] = sums.get(key, 0.0) + value * times
