"""Cuts a pool into cells: packing problems small enough to search well."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from karpweb.core import keys
from karpweb.core.fit.model import Host
from karpweb.core.planner.buying import Buyer
from karpweb.core.planner.economics import per_hour
from karpweb.core.planner.packing import Parcel, Space
from karpweb.core.planner.sources import Source
from karpweb.core.planner.workspace import Pool, Workspace

MOST_SOURCES = 130
MOST_OTHER_HOSTS = 130
# The search avoids an eviction that saves less than this share of the average pod's cost.
EVICTION_FRICTION = 0.02
# With few evictions allowed, nodes with this many times as many pods are considered.
_CHOICE = 6


@dataclass(eq=False, slots=True)
class Tenant:
    """A candidate within a cell."""

    source: Source
    # Its free room, should it stay.
    space: Space
    parcels: tuple[Parcel, ...]
    # What its removal saves, less the priced churn.
    gain_per_hour: float


class Members(NamedTuple):
    sources: Sequence[Source]
    # Further nodes that may take pods.
    hosts: Sequence[Host]


@dataclass(eq=False, slots=True)
class Cell:
    tenants: list[Tenant]
    holes: list[Space]
    buyer: Buyer
    rates: dict[str, float]
    reservation_slots: dict[str, int]
    evictions: float
    removals: float
    # How much allocatable the cell may give up, where the pool must keep some.
    spare: dict[str, float]


def divide(work: Workspace, pool: Pool) -> list[Members]:
    """Like cards are dealt, so that each cell is a fair sample of the pool."""
    sources = list(_worth_searching(work, pool))
    if not sources:
        return []
    # Other pools' candidates are left for their own turn.
    elsewhere = (it for it in work.candidates if it.nodepool != pool.name and work.is_free(it))
    hosts = roomiest(work, pool, {source.host for source in (*sources, *elsewhere)})
    count = math.ceil(len(sources) / MOST_SOURCES)
    return [Members(sources[n::count], hosts[n::count][:MOST_OTHER_HOSTS]) for n in range(count)]


def roomiest(work: Workspace, pool: Pool, excluded: Collection[Host]) -> list[Host]:
    """Hosts that take pods. Tainted ones of other pools come last, as the pods may not go there."""
    floor = work.floor
    floor.keep_headroom(pool.headroom)
    room = {
        host: min(floor.cpu[slot] / floor.mean_cpu, floor.memory[slot] / floor.mean_memory)
        for host, slot in floor.slots.items()
        if floor.is_open[slot] and floor.pods[slot] > 0 and host not in excluded
    }
    return sorted(
        (host for host in room if room[host] >= 0),
        key=lambda host: (host.node.nodepool != pool.name and bool(host.taints), -room[host]),
    )


def build_cell(work: Workspace, pool: Pool, members: Members, share: float, slack: float) -> Cell:
    """`share` is the cell's part of what is left of the pool's allowances."""
    work.floor.keep_headroom(pool.headroom)
    sources = [source for source in members.sources if work.is_free(source)]
    movers = [mover for source in sources for mover in source.movers]
    yard, buyer = work.yard(pool, sources, movers, [*(it.host for it in sources), *members.hosts])
    yard.leave_free(slack)
    parcels = [tuple(yard.parcel(mover, pool.rates) for mover in it.movers) for it in sources]
    mean_value = sum(parcel.value for own in parcels for parcel in own) / max(len(movers), 1)
    launch_per_hour = per_hour(pool.policy.launch_cost_usd, pool.policy)
    tenants = []
    for source, space, own in zip(sources, yard.holes, parcels, strict=False):
        price = source.usd_per_hour or 0.0
        churn = per_hour(source.drain_usd, pool.policy) + EVICTION_FRICTION * mean_value * len(own)
        # A step must beat the larger of its churn and its least saving, not their sum, and the
        # search counts the churn of launches apart. The last term only breaks ties.
        least = price * pool.policy.min_savings_percent / 100 - 2 * launch_per_hour
        gain = price - max(churn, least) - churn / 100
        tenants.append(Tenant(source, space, own, gain))
    ledger = pool.ledger
    return Cell(
        tenants=tenants,
        holes=yard.holes,
        buyer=buyer,
        rates=pool.rates,
        reservation_slots=dict(work.reservation_slots),
        evictions=ledger.evictions * share,
        removals=ledger.removals * share,
        spare={name: max(amount, 0) * share for name, amount in ledger.spare.items()},
    )


def _worth_searching(work: Workspace, pool: Pool) -> Iterator[Source]:
    pods = count = 0
    for source in work.candidates:
        if (
            source.nodepool == pool.name
            and source.usd_per_hour
            and work.is_free(source)
            and work.floor.is_open[work.floor.slots[source.host]]
            and not pool.ledger.refusal_to_drain((source,))
            and not _seeks_company(source)
        ):
            yield source
            pods, count = pods + len(source.movers), count + 1
            ledger = pool.ledger
            has_choice = pods > _CHOICE * ledger.evictions or count > _CHOICE * ledger.removals
            if has_choice and count >= MOST_SOURCES:
                return


def _seeks_company(source: Source) -> bool:
    """The light model cannot express this, so such nodes are left to the greedy search."""
    return any(t.topology_key == keys.HOSTNAME for it in source.movers for t in it.shape.seeks)
