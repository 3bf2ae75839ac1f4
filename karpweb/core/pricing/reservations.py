"""Capacity reservations: who may use them, how many slots are free, and what idle ones cost."""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.objects import Machine, NodePool
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import HOUR
from karpweb.core.pricing.catalog import HOURS_IN_30_DAYS, Catalog, Offering
from karpweb.core.pricing.strategies import is_expiring


class ReservationUse(Struct, frozen=True, kw_only=True):
    reservation_id: str
    instance_type: str
    zone: str
    # `open`, `targeted` or `capacity-block`.
    kind: str
    # `active`, `expiring`, `ended`, or `unselected` when no NodeClass selects it.
    state: str
    total: int
    # By this cluster's nodes. The rest of `total`, less `available`, is used elsewhere.
    used: int
    available: int
    idle_usd_per_hour: float
    ends_at: float | None


def serves(offering: Offering, pool: NodePool) -> bool:
    """Whether the pool may launch into the offering. Its NodeClass must select a reservation."""
    return offering.node_classes is None or pool.node_class.name in offering.node_classes


def slots_in_use(catalog: Catalog, snapshot: Snapshot) -> Counter[str]:
    """Counts used slots by reservation id. One is used from launch until the instance is gone."""
    machines: list[Machine] = [*snapshot.claims.values()]
    machines += (node for node in snapshot.nodes.values() if not snapshot.claim_of(node))
    used: Counter[str] = Counter()
    for machine in machines:
        if machine.capacity_type != keys.RESERVED:
            continue
        if reservation_id := machine.labels.get(keys.RESERVATION_ID):
            used[reservation_id] += 1
        elif offering := catalog.bought_as(machine, keys.RESERVED):
            used[offering.reservation_id] += 1
    return used


def recount(catalog: Catalog, used_then: Mapping[str, int], snapshot: Snapshot) -> Catalog:
    """Free slots now, given how many this cluster used when the source counted them."""
    used_now = slots_in_use(catalog, snapshot)

    def recounted(offering: Offering) -> Offering:
        if not (name := offering.reservation_id):
            return offering
        ours = (offering.available or 0) + used_then.get(name, 0)
        if offering.total is not None:
            ours = min(ours, offering.total)
        return replace(offering, available=max(0, ours - used_now[name]))

    return replace(catalog, offerings=tuple(map(recounted, catalog.offerings)))


def report(catalog: Catalog, snapshot: Snapshot, now: float) -> list[ReservationUse]:
    used = slots_in_use(catalog, snapshot)
    return [_use_of(each, used[name], now) for name, each in sorted(catalog.reservations.items())]


def hours_left_of_30_days(ends_at: float | None, now: float) -> float:
    hours = HOURS_IN_30_DAYS if ends_at is None else (ends_at - now) / HOUR
    return min(max(hours, 0.0), HOURS_IN_30_DAYS)


def usd_after_reservations_end(slots: Iterable[str], catalog: Catalog, now: float) -> float:
    """What launches into these reservations cost in the next 30 days, once no longer prepaid."""
    reserved = map(catalog.reservations.get, slots)
    return sum(
        each.usd_per_hour * (HOURS_IN_30_DAYS - hours_left_of_30_days(each.ends_at, now))
        for each in filter(None, reserved)
    )


def _use_of(reservation: Offering, used: int, now: float) -> ReservationUse:
    state = _state_of(reservation, now)
    idle = 0 if state == "ended" else reservation.available or 0
    return ReservationUse(
        reservation_id=reservation.reservation_id,
        instance_type=reservation.instance_type,
        zone=reservation.zone,
        kind=reservation.reservation_type,
        state=state,
        total=max(reservation.total or 0, used + idle),
        used=used,
        available=idle,
        idle_usd_per_hour=idle * reservation.usd_per_hour,
        ends_at=reservation.ends_at,
    )


def _state_of(reservation: Offering, now: float) -> str:
    if reservation.has_ended(now):
        return "ended"
    if is_expiring(reservation, now):
        return "expiring"
    return "unselected" if reservation.node_classes == () else "active"
