"""Replays a recorded day twice: as it was run, and with Karpenter alone."""

import time
from collections.abc import Callable
from itertools import groupby

from msgspec.structs import replace

from apps.clusters.models import Cluster
from apps.insights.services import DAY, HOUR, PoolTotals, StepTotals, Summable, totals_by_step
from apps.replays.history import history_scenario, recorded_range
from apps.replays.player import packed, play_apart
from karpweb.core.model.errors import InputError
from karpweb.core.model.snapshot import Change, Snapshot
from karpweb.core.policy import Mode
from karpweb.core.policy.selection import serving
from karpweb.simulation.replay.variants import CURRENT, PolicyVariant
from karpweb.simulation.scenarios.demand import Apply, Scenario, SetPolicy

# A replay starts from the real nodes. Karpenter's first repacking of what karpweb left would not
# happen every day, so these hours are played but not counted.
LEAD_IN_HOURS = 2
# So that a restart of the observer does not split a day.
LEAST_WATCHED_SECONDS = 0.9 * HOUR
TIME_LIMIT_SECONDS = HOUR
# Nobody waits for these replays, and the observer and the runs may share their cores.
NICENESS = 10
# The largest error in cost against the real Karpenter, from docs/benchmarks.md.
BENCHMARK_COST_ERROR = 0.026


class Outcome(Summable, frozen=True):
    """Of the NodePools' nodes. Evictions are those for consolidation, drift and expiry."""

    usd: float = 0.0
    evictions: float = 0.0
    launches: float = 0.0


class Comparison(Summable, frozen=True):
    """Three accounts of the same time. Stored with these field names."""

    seconds: float = 0.0
    recorded: Outcome = Outcome()
    as_run: Outcome = Outcome()
    karpenter_alone: Outcome = Outcome()

    @property
    def extra_usd(self) -> float:
        """What Karpenter alone costs more. Model against model, so that shared errors cancel."""
        return self.karpenter_alone.usd - self.as_run.usd

    @property
    def is_within_error(self) -> bool:
        measured = abs(self.as_run.usd - self.recorded.usd)
        return abs(self.extra_usd) <= max(measured, BENCHMARK_COST_ERROR * self.as_run.usd)


def compare_day(cluster: Cluster, start: int) -> Comparison:
    """Compares the day's longest unbroken stretch. Raises InputError if it never can."""
    hours = _longest_stretch(cluster, start)
    if not (counted := hours[LEAD_IN_HOURS:]):
        raise InputError(f"no {LEAD_IN_HOURS + 1} hours in a row have recorded demand and prices")
    scenario, _ = history_scenario(cluster, hours[0].start, hours[-1].start + HOUR)
    scenario = replace(scenario, lead_in_seconds=counted[0].start - scenario.snapshot.taken_at)
    watched = sum(hour.watched_seconds for hour in counted)
    # The record has nothing of its gaps, so the model must not count them either.
    share, check_time = watched / (len(counted) * HOUR), _time_limit()

    def play(each: Scenario) -> Outcome:
        found = play_apart(packed(each), PolicyVariant(CURRENT), check_time, NICENESS).whole
        return Outcome(found.compute_cost * share, found.evictions * share, found.launches * share)

    real = sum(map(_in_nodepools, counted), PoolTotals())
    recorded = Outcome(real.known_usd, real.disruption_evictions, real.launches)
    as_run = play(scenario)
    alone = play(without_karpweb(scenario)) if scenario.controls else as_run
    return Comparison(watched, recorded, as_run, alone)


def without_karpweb(scenario: Scenario) -> Scenario:
    """No policies or pauses. Pools keep their settings, but for the `Never` of `drive` mode."""
    changes = (each for each in scenario.controls if isinstance(each, SetPolicy))
    driving = {
        it.nodepool: it.policy for it in changes if it.policy and it.policy.mode == Mode.DRIVE
    }

    def consolidating(objects: Snapshot) -> Snapshot:
        driven = serving(driving, objects.nodepools)
        pools = (pool for name, pool in objects.nodepools.items() if name in driven)
        off = (pool for pool in pools if pool.consolidate_after == "Never")
        return objects.changed([Change(it, replace(it, consolidate_after="0s")) for it in off])

    demand = [
        replace(each, objects=consolidating(each.objects)) if isinstance(each, Apply) else each
        for each in scenario.demand
    ]
    return replace(scenario, snapshot=consolidating(scenario.snapshot), demand=demand, controls=())


def _longest_stretch(cluster: Cluster, start: int) -> list[StepTotals]:
    """The most hours in a row, from the day's lead-in on, that both records cover with prices."""
    recorded = recorded_range(cluster)

    def is_usable(hour: StepTotals) -> bool:
        has_demand = recorded is not None and recorded.start <= hour.start <= recorded.end - HOUR
        is_priced = _in_nodepools(hour).usd is not None
        return has_demand and is_priced and hour.watched_seconds >= LEAST_WATCHED_SECONDS

    hours = totals_by_step(cluster, start - LEAD_IN_HOURS * HOUR, start + DAY, HOUR)
    stretches = (list(stretch) for usable, stretch in groupby(hours, is_usable) if usable)
    return max(stretches, key=len, default=[])


def _in_nodepools(hour: StepTotals) -> PoolTotals:
    return sum((totals for pool, totals in hour.pools.items() if pool), PoolTotals())


def _time_limit() -> Callable[[float], None]:
    deadline = time.monotonic() + TIME_LIMIT_SECONDS

    def check(_progress: float) -> None:
        if time.monotonic() > deadline:
            raise InputError("replaying took longer than an hour")

    return check
