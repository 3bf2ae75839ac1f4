"""Spot, on-demand and reserved capacity over time."""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import asdict

from apps.insights.measures import UNLABELLED, Measure
from apps.insights.packing import Sums
from apps.insights.present import SpotShare
from apps.insights.reports.history import Array, Counts, Frame, History, Series, time_of, total
from apps.insights.reports.shares import shares_at_end
from karpweb.core.model import keys
from karpweb.core.pricing.reservations import ReservationUse

CAPACITY_TYPES = (keys.SPOT, keys.ON_DEMAND, keys.RESERVED)
_LEVELS = (Measure.NODES, Measure.CPU_MILLI, Measure.COST, Measure.UNPRICED_NODES)


class SpotRatios(Struct, kw_only=True):
    """Spot's part of the whole, from 0 to 1. By cost it is null if any price is unknown."""

    nodes: float | None = None
    cpu: float | None = None
    cost: float | None = None


class Interrupted(Struct):
    instance_type: str
    zone: str
    interruptions: int


class Reservation(ReservationUse, frozen=True, kw_only=True):
    ends_at: datetime | None  # type: ignore[assignment]


class SpotReport(Frame, kw_only=True):
    now: SpotRatios
    mean: SpotRatios
    # By capacity type.
    nodes: dict[str, Series]
    cpu: dict[str, Series]
    usd_per_hour: dict[str, Series]
    unpriced_nodes: Series
    interruptions: Counts
    interrupted: list[Interrupted]
    # The rest is of the whole cluster, whatever the NodePool.
    used_reserved_slots: Series
    idle_reserved_slots: Series
    # As last seen.
    reservations: list[Reservation]
    workloads: list[SpotShare]
    # As they were at the last moment of the period that was watched.
    workloads_at_end: list[SpotShare]
    last_watched_at: datetime | None


def spot_report(history: History) -> SpotReport:
    nodes, cpu, cost, unpriced = (_by_capacity_type(history, measure) for measure in _LEVELS)
    interruptions = history.sums(Measure.INTERRUPTIONS)
    ranked = sorted(interruptions.items(), key=lambda pair: (-total(pair[1]), pair[0]))
    return SpotReport(
        **history.frame(),
        now=_ratios(*map(history.levels_now, _LEVELS)) if history.is_current else SpotRatios(),
        mean=_ratios(*map(_summed, (nodes, cpu, cost, unpriced))),
        nodes={kind: history.means(sums) for kind, sums in nodes.items()},
        cpu={kind: history.means(sums / 1000) for kind, sums in cpu.items()},
        usd_per_hour={
            kind: history.means(sums, unknown=(unpriced[kind] > 0) & (sums == 0))
            for kind, sums in cost.items()
        },
        unpriced_nodes=history.means(history.add(unpriced.values())),
        interruptions=history.counts(history.add(interruptions.values())),
        interrupted=[
            Interrupted(place.partition(" ")[0], place.partition(" ")[2], total(sums))
            for place, sums in ranked
        ],
        used_reserved_slots=history.means(history.cluster_sum(Measure.USED_SLOTS)),
        idle_reserved_slots=history.means(history.cluster_sum(Measure.IDLE_SLOTS)),
        reservations=[_reservation(use) for use in history.last_seen.reservations],
        workloads=history.last_seen.shares,
        workloads_at_end=shares_at_end(history),
        last_watched_at=time_of(history.last_watched_at) if history.last_watched_at else None,
    )


def _reservation(use: ReservationUse) -> Reservation:
    fields = asdict(use)
    fields["ends_at"] = None if use.ends_at is None else time_of(use.ends_at)
    return Reservation(**fields)


def _by_capacity_type(history: History, measure: Measure) -> dict[str, Array]:
    sums, none = history.sums(measure), history.add([])
    others = sorted(history.sums(Measure.NODES).keys() - {*CAPACITY_TYPES, UNLABELLED})
    return {kind: sums.get(kind, none) for kind in (*CAPACITY_TYPES, *others, UNLABELLED)}


def _ratios(nodes: Sums, cpu: Sums, cost: Sums, unpriced: Sums) -> SpotRatios:
    by_cost = None if any(unpriced.values()) else _spot_share(cost)
    return SpotRatios(nodes=_spot_share(nodes), cpu=_spot_share(cpu), cost=by_cost)


def _summed(arrays: dict[str, Array]) -> Sums:
    return {kind: float(sums.sum()) for kind, sums in arrays.items()}


def _spot_share(amounts: Sums) -> float | None:
    whole = sum(amounts.values())
    return round(amounts.get(keys.SPOT, 0.0) / whole, 9) if whole else None
