"""What a replay reports. The field names are those of the public JSON, so rename nothing."""

from collections import Counter
from itertools import pairwise
from typing import Any, NamedTuple

from msgspec import Struct, to_builtins

from karpweb.core.policy import DEFAULT_POLICY, MINUTE
from karpweb.simulation.cluster.meter import Meter


class WorkloadEvictions(Struct, frozen=True):
    workload: str
    evictions: int


class Figures(Struct, frozen=True, kw_only=True):
    """What one policy cost, evicted and launched over a stretch of time."""

    # USD, for the nodes of NodePools, from launch to termination.
    compute_cost: float
    # USD, at the default policy's prices for every variant.
    churn_cost: float
    # For consolidation, drift and expiry. Spot interruptions are apart.
    evictions: int
    launches: int
    # Pod-seconds spent waiting for a node.
    pending_seconds: float
    nodes_needed_again: int
    interruptions: int
    worst_workload: WorkloadEvictions | None

    @property
    def total_cost(self) -> float:
        return self.compute_cost + self.churn_cost

    @property
    def disruption_cost(self) -> float:
        """Evictions, launches and waiting together, at the default policy's prices."""
        return self.churn_cost + self.pending_seconds / MINUTE * DEFAULT_POLICY.pending_cost_usd


class Point(Struct, frozen=True):
    """One step of a result's timeline: the stretch of time that ends at `at`."""

    at: float
    usd_per_hour: float
    evictions: int


class Result(Struct, frozen=True, kw_only=True):
    """One policy's figures for the whole replay and for each half, and its timeline."""

    policy: str
    whole: Figures
    first_half: Figures
    second_half: Figures
    timeline: tuple[Point, ...] = ()

    def as_json(self) -> dict[str, Any]:
        halves = {"first_half": self.first_half, "second_half": self.second_half}
        return {"policy": self.policy, **to_builtins(self.whole), **to_builtins(halves)}


class Reading(NamedTuple):
    """The meter's running totals at one moment."""

    at: float
    compute_usd: float
    pending_seconds: float
    evictions: Counter[str]
    launches: int
    nodes_needed_again: int
    interruptions: int


def read(meter: Meter, now: float) -> Reading:
    return Reading(
        now,
        meter.compute_usd(now),
        meter.pending_seconds(now),
        meter.evictions.copy(),
        meter.launches,
        meter.nodes_needed_again,
        meter.interruptions,
    )


def figures_between(first: Reading, last: Reading) -> Figures:
    evictions, launches = last.evictions - first.evictions, last.launches - first.launches
    prices = DEFAULT_POLICY
    churn_usd = evictions.total() * prices.eviction_cost_usd + launches * prices.launch_cost_usd
    return Figures(
        compute_cost=round(last.compute_usd - first.compute_usd, 6),
        churn_cost=round(churn_usd, 6),
        evictions=evictions.total(),
        launches=launches,
        pending_seconds=round(last.pending_seconds - first.pending_seconds, 1),
        nodes_needed_again=last.nodes_needed_again - first.nodes_needed_again,
        interruptions=last.interruptions - first.interruptions,
        worst_workload=WorkloadEvictions(*evictions.most_common(1)[0]) if evictions else None,
    )


def result_of(name: str, readings: list[Reading]) -> Result:
    """Builds a result from an odd number of evenly spaced readings."""
    first, middle, last = readings[0], readings[len(readings) // 2], readings[-1]
    timeline = (
        Point(
            later.at,
            round((later.compute_usd - earlier.compute_usd) * 3600 / (later.at - earlier.at), 4),
            later.evictions.total() - earlier.evictions.total(),
        )
        for earlier, later in pairwise(readings)
    )
    return Result(
        policy=name,
        whole=figures_between(first, last),
        first_half=figures_between(first, middle),
        second_half=figures_between(middle, last),
        timeline=tuple(timeline),
    )
