"""What a unit of each resource costs on a pool's new nodes, in USD an hour."""

import math
from collections.abc import Mapping
from functools import lru_cache

from karpweb.core.planner.lp import Program, in_units
from karpweb.core.scheduling import OfferingIndex

# Stands in for prices where there are none: USD an hour for a core, a GiB and a pod.
_TYPICAL_RATES = {"cpu": 0.035, "memory": 0.003, "pods": 0.0}
# No resource is quite free, or the search would squander it.
_MIN_RATE_SHARE = 0.1
_MIX_STEP = 1.1


def marginal_rates(offerings: OfferingIndex, demand: Mapping[str, int]) -> dict[str, float]:
    """What a unit more of each resource adds to the bill when this demand is bought."""
    among = offerings.eligible(()) & ~offerings.reservations
    extras = frozenset(demand).difference(_TYPICAL_RATES)
    kinds = offerings.types.front(among, frozenset(), extras, offerings.headroom)
    offers = ((it.usd_per_hour, *(offerings.room_of(it, name) for name in demand)) for it in kinds)
    return _rates_for(_mix_of(demand), tuple(dict.fromkeys(offers)))


def _mix_of(demand: Mapping[str, int]) -> tuple[tuple[str, float], ...]:
    """Rounds the demand to rough proportions, so that one cached answer serves many plans."""
    pods = demand.get("pods") or 1
    return tuple(
        (name, amount and _MIX_STEP ** round(math.log(amount / pods, _MIX_STEP)))
        for name, amount in demand.items()
    )


@lru_cache(maxsize=2000)
def _rates_for(
    mix: tuple[tuple[str, float], ...], offers: tuple[tuple[float, ...], ...]
) -> dict[str, float]:
    """Solves for the rates. An offer is a price, and then its room for each resource."""
    demand = dict(mix)
    rooms = [(price, dict(zip(demand, room, strict=True))) for price, *room in offers]
    sold = [name for name in demand if any(room[name] > 0 for _, room in rooms)]
    program = Program()
    program.limits = {name: -in_units(name, demand[name]) for name in sold}
    for price, room in rooms:
        program.add(price, {name: -in_units(name, room[name]) for name in sold})
    cost = program.solve()
    if not cost:
        return typical_rates()
    typical = sum(rate * in_units(n, demand[n]) for n, rate in _TYPICAL_RATES.items())
    scale = cost / max(typical, cost / 10)
    least = {name: rate * scale * _MIN_RATE_SHARE for name, rate in _TYPICAL_RATES.items()}
    return {n: in_units(n, max(program.price_of(n), least.get(n, 0.0))) for n in sold}


def typical_rates() -> dict[str, float]:
    return {name: in_units(name, rate) for name, rate in _TYPICAL_RATES.items()}
