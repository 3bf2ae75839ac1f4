"""A period's buckets, read once and summed by step."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np
from django.db.models import QuerySet
from msgspec import Struct
from numpy.typing import NDArray

from apps.clusters.blobs import unpacked
from apps.clusters.models import Cluster
from apps.insights import packing
from apps.insights.measures import Measure, pool_number
from apps.insights.models import Gap, Recording
from apps.insights.periods import Period
from apps.insights.present import CurrentLevels
from apps.insights.reports.buckets import as_recorded, buckets_in
from karpweb.core.model.caching import cached_property

Array = NDArray[np.float64]
# One value a step; None where we were not watching.
Series = list[float | None]
Counts = list[int | None]
Part = Literal["nodepool", "detail"]
Rows = TypeVar("Rows", bound=QuerySet[Any])

# The recorder saves every few seconds, so history this young is the present.
FRESH_SECONDS = 60
MAX_GAPS = 200


class Span(Struct):
    start: datetime
    end: datetime


class Frame(Struct, kw_only=True):
    """What every report has. Each series holds one value for each of `times`."""

    cluster: str
    nodepool: str | None
    start: datetime
    end: datetime
    step_seconds: int
    times: list[datetime]
    watched_seconds: list[float]
    watched_share: float
    gaps: list[Span]


class History:
    def __init__(self, cluster: Cluster, period: Period, nodepool: str | None = None) -> None:
        self.cluster, self.asked, self.nodepool = cluster, period, nodepool
        self.period = as_recorded(cluster, period)

    @cached_property
    def recording(self) -> Recording | None:
        return Recording.objects.filter(cluster=self.cluster).first()

    @cached_property
    def last_seen(self) -> CurrentLevels:
        return msgspec.json.decode(
            self.recording.present if self.recording else "{}", type=CurrentLevels
        )

    @property
    def is_current(self) -> bool:
        return self.recording is not None and self.period.now - self.recording.until < FRESH_SECONDS

    @property
    def watched(self) -> Array:
        return self._totals[0]

    @property
    def watched_share(self) -> float:
        """Returns the share of the period so far during which we watched."""
        start, end, _, now, _ = self.period
        reach = self.recording.until if self.recording and self.is_current else now
        passed = min(end, reach) - start
        return min(1.0, round(float(self.watched.sum()) / passed, 6)) if passed > 0 else 0.0

    @cached_property
    def last_watched_at(self) -> float | None:
        if self.recording is None or not self.watched.any():
            return None
        end = min(self.period.end, self.recording.until)
        gap = Gap.objects.filter(cluster=self.cluster, start__lt=end, end__gte=end).first()
        return gap.start if gap else end

    @property
    def nodepools(self) -> list[str]:
        """Lists the pools of the present and of the period, whatever the filter."""
        seen = {pool for pool, _ in self._totals[1][Measure.NODES] if pool}
        return sorted(seen.union(self.last_seen.nodepools))

    @property
    def recorded_nodepools(self) -> set[str]:
        """Every pool that any measure of the period names. "" stands for nodes without one."""
        return {pool for arrays in self._totals[1].values() for pool, _ in arrays}

    def frame(self) -> dict[str, Any]:
        start, end, step, *_ = self.period
        return {
            "cluster": self.cluster.name,
            "nodepool": self.nodepool,
            "start": time_of(start),
            "end": time_of(end),
            "step_seconds": step,
            "times": [time_of(moment) for moment in self.period.edges[:-1]],
            "watched_seconds": self.watched.round(3).tolist(),
            "watched_share": self.watched_share,
            "gaps": [Span(time_of(first), time_of(last)) for first, last in self._gaps()],
        }

    def of_pool(self, rows: Rows, field: str = "nodepool") -> Rows:
        return rows if self.nodepool is None else rows.filter(**{field: self.nodepool})

    def sum(self, measure: Measure) -> Array:
        return self.add(self.sums(measure).values())

    def sums(self, measure: Measure, by: Part = "detail") -> dict[str, Array]:
        return self._grouped(self._totals[1][measure], by)

    def details_in(self, measure: Measure, nodepool: str) -> dict[str, Array]:
        arrays = self._totals[1][measure].items()
        return {detail: sums for (pool, detail), sums in arrays if pool == nodepool}

    def cluster_sum(self, measure: Measure) -> Array:
        """Sums a measure that belongs to no pool."""
        return self.add(self._totals[1][measure].values())

    def namespace_sums(self) -> dict[str, Array]:
        rows = self._rows("namespace_costs")
        return self._grouped(self._by_measure(rows)[""], "detail")

    def levels_now(self, measure: Measure | Literal[""], by: Part = "detail") -> dict[str, float]:
        """Returns a measure's present levels. The empty measure gives namespaces' costs."""
        levels = self.last_seen.levels if measure else self.last_seen.namespace_costs
        found: defaultdict[str, float] = defaultdict(float)
        for key, level in levels.items():
            name, pool, detail = key.split("|", 2)
            if name == measure and self.nodepool in (None, pool):
                found[pool if by == "nodepool" else detail] += level
        return dict(found)

    def evictions_by_workload(self, most: int) -> list[tuple[int, int]]:
        """Workload ids with their evictions, the most first."""
        packed = b"".join(blob for _, blob in self._rows("evictions"))
        rows = packing.unpack_rows(packed, packing.EVICTION_COLUMNS)
        if self.nodepool is not None:
            rows = rows[rows[:, 1] == pool_number(self.nodepool)]
        if not len(rows):
            return []
        first = int(rows[:, 0].min())
        counts = np.bincount(rows[:, 0] - first, weights=rows[:, 2])
        found = np.flatnonzero(counts)
        ranked = found[np.argsort(-counts[found], kind="stable")[:most]]
        return [(first + int(index), int(counts[index])) for index in ranked]

    def add(self, arrays: Iterable[Array]) -> Array:
        return sum(arrays, np.zeros(self.period.points))

    def means(self, sums: Array, unknown: NDArray[np.bool_] | None = None) -> Series:
        """A level's mean over the watched part of each step."""
        blank = self.watched == 0 if unknown is None else unknown | (self.watched == 0)
        values = (sums / np.where(blank, 1, self.watched)).round(9).tolist()
        return [None if hide else value for value, hide in zip(values, blank, strict=True)]

    def counts(self, sums: NDArray[Any]) -> Counts:
        pairs = zip(sums.tolist(), self.watched.tolist(), strict=True)
        return [round(count) if count or watched else None for count, watched in pairs]

    def _rows(self, *columns: str) -> list[tuple[Any, ...]]:
        rows = buckets_in(self.cluster, self.period).values_list("start", *columns)
        return [(self.period.index_of(moment), *values) for moment, *values in rows]

    @cached_property
    def _totals(self) -> tuple[Array, defaultdict[str, dict[tuple[str, str], Array]]]:
        rows = self._rows("totals", "watched_seconds")
        watched = np.zeros(self.period.points)
        for index, _, seconds in rows:
            watched[index] += seconds
        return watched, self._by_measure(rows)

    def _by_measure(
        self, rows: list[tuple[Any, ...]]
    ) -> defaultdict[str, dict[tuple[str, str], Array]]:
        points = self.period.points

        by_key: defaultdict[str, list[float]] = defaultdict(lambda: [0.0] * points)
        for index, blob, *_ in rows:
            for key, value in unpacked(blob, packing.Sums).items():
                by_key[key][index] += value
        by_measure: defaultdict[str, dict[tuple[str, str], Array]] = defaultdict(dict)
        for key, values in by_key.items():
            measure, pool, detail = key.split("|", 2)
            by_measure[measure][pool, detail] = np.array(values)
        return by_measure

    def _grouped(self, arrays: dict[tuple[str, str], Array], by: Part) -> dict[str, Array]:
        groups: dict[str, Array] = {}
        for (pool, detail), sums in arrays.items():
            if self.nodepool in (None, pool):
                name = pool if by == "nodepool" else detail
                groups[name] = groups[name] + sums if name in groups else sums
        return groups

    def _gaps(self) -> list[tuple[float, float]]:
        """Lists the unwatched spans, or the longest of them if there are very many."""
        start, end = self.period.start, min(self.period.end, self.period.now)
        if self.recording is None:
            return [(start, end)] if start < end else []
        stored = Gap.objects.filter(cluster=self.cluster, end__gt=start, start__lt=end)
        spans = [(start, self.recording.since), *stored.values_list("start", "end")]
        if not self.is_current:
            spans.append((self.recording.until, end))
        inside = [(max(first, start), min(last, end)) for first, last in spans]
        inside.sort(key=lambda span: span[0] - span[1])
        return sorted(span for span in inside[:MAX_GAPS] if span[0] < span[1])


def time_of(moment: float) -> datetime:
    return datetime.fromtimestamp(round(moment), UTC)


def total(sums: Array) -> int:
    return round(float(sums.sum()))
