"""A cost that no plan can beat."""

import math
from collections.abc import Hashable

import numpy as np

from karpweb.core.planner.lp import Program, in_units
from karpweb.core.planner.sources import demand_of
from karpweb.core.planner.workspace import Workspace


def most_savings_per_hour(work: Workspace) -> float | None:
    """If pods were liquid and nodes could be kept or bought in fractions.

    Blocked nodes stay, and the limits on evictions and removals hold. Placement rules, headroom
    and the price of churn are ignored. Call it before any step is taken.
    """
    sources = [source for source in work.candidates if work.is_free(source)]
    if any(source.usd_per_hour is None for source in sources):
        return None
    floor, program = work.floor, Program()
    resources = list(demand_of(mover for source in sources for mover in source.movers))
    destinations = {floor.hosts[slot] for slot in np.flatnonzero(floor.is_open).tolist()}
    for name in resources:
        free = sum(max(host.free.get(name, 0), 0) for host in destinations)
        program.limits[name] = in_units(name, free)
    for source in sources:
        demand, host = demand_of(source.movers), source.host
        weights: dict[Hashable, float] = {
            name: in_units(
                name, demand.get(name, 0) + max(host.free.get(name, 0), 0) * (host in destinations)
            )
            for name in resources
        }
        weights[source.nodepool, "evictions"] = len(source.movers)
        weights[source.nodepool, "removals"] = 1
        program.add(-(source.usd_per_hour or 0.0), weights, upper=1)
    for pool in map(work.pool, sorted({source.nodepool for source in sources})):
        program.limits[pool.name, "evictions"] = max(pool.ledger.evictions, 0)
        program.limits[pool.name, "removals"] = max(pool.ledger.removals, 0)
        if shop := pool.shop:
            extras = frozenset(resources[3:])
            for each in shop.market.front(shop.eligible(()), frozenset(), extras, 0.0):
                room = {name: -in_units(name, max(each.room.get(name, 0), 0)) for name in resources}
                slots = work.reservation_slots.get(each.offering.reservation_id, math.inf)
                program.add(each.usd_per_hour, room, upper=slots)
    change = program.solve()
    return None if change is None else -change
