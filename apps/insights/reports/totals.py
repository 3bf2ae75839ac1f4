"""Each pool's plain totals by step, for the monthly report."""

import math
import operator
from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import astuple

from apps.clusters.models import Cluster
from apps.insights.causes import EVICTION_CAUSES, Cause
from apps.insights.measures import HOUR, Measure
from apps.insights.periods import Period
from apps.insights.reports.history import Array, History

_OURS = (Cause.KARPWEB, Cause.ROTATION)
# What Karpenter calls disruption, whoever did it. These are the evictions that a replay counts.
_DISRUPTIONS = (*_OURS, Cause.CONSOLIDATION, Cause.DRIFT, Cause.EXPIRY)


class Summable(Struct, frozen=True):
    def __add__(self, other: Self) -> Self:
        return type(self)(*map(operator.add, astuple(self), astuple(other)))


class PoolTotals(Summable, frozen=True):
    """Stored with these field names."""

    known_usd: float = 0.0
    unpriced_node_seconds: float = 0.0
    known_realised_usd: float = 0.0
    unpriced_run_seconds: float = 0.0
    evictions: int = 0
    karpweb_evictions: int = 0
    disruption_evictions: int = 0
    launches: int = 0

    @property
    def usd(self) -> float | None:
        return None if self.unpriced_node_seconds else self.known_usd

    @property
    def realised_usd(self) -> float | None:
        return None if self.unpriced_run_seconds else self.known_realised_usd


class StepTotals(NamedTuple):
    start: int
    watched_seconds: float
    # Nodes outside Karpenter are under "".
    pools: dict[str, PoolTotals]


def totals_by_step(cluster: Cluster, start: float, end: float, step: int) -> list[StepTotals]:
    history = History(cluster, Period(start, end, step, now=math.inf))
    pools = {pool: _of_pool(history, pool) for pool in history.recorded_nodepools}
    return [
        StepTotals(
            int(history.period.edges[index]),
            watched,
            {pool: steps[index] for pool, steps in pools.items() if steps[index] != PoolTotals()},
        )
        for index, watched in enumerate(history.watched.tolist())
    ]


def _of_pool(history: History, pool: str) -> list[PoolTotals]:
    none, removals = history.add([]), history.details_in(Measure.POD_REMOVALS, pool)

    def summed(measure: Measure) -> Array:
        return history.add(history.details_in(measure, pool).values())

    def evicted(causes: tuple[Cause, ...]) -> Array:
        return history.add(removals.get(cause, none) for cause in causes)

    amounts = (
        summed(Measure.COST) / HOUR,
        summed(Measure.UNPRICED_NODES),
        (summed(Measure.SAVED) - summed(Measure.OVERLAP)) / HOUR,
        summed(Measure.UNPRICED_RUNS),
    )
    counts = (*map(evicted, (EVICTION_CAUSES, _OURS, _DISRUPTIONS)), summed(Measure.LAUNCHES))
    columns = [
        *(it.tolist() for it in amounts),
        *(it.round().astype(int).tolist() for it in counts),
    ]
    return [PoolTotals(*row) for row in zip(*columns, strict=True)]
