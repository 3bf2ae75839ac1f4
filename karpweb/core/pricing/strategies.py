"""Which offerings a new node may use, and in what order of likelihood.

EC2 makes the last choice within a NodeClaim's list and does not publish how, so a strategy here
is a way to shape that list, and the order is our model of what EC2 will do.
"""

from collections.abc import Callable, Iterable, Sequence

from karpweb.core.model import keys
from karpweb.core.policy import AUTO, DAY, HOUR, MINUTE, Policy, SpotStrategy
from karpweb.core.pricing.catalog import (
    WORST_BAND,
    Catalog,
    Offering,
    UnavailableOffering,
    UnavailableReason,
)

# Assumed of a pool that Spot Advisor does not rate.
UNRATED_BAND = 2
UNAVAILABLE_MEMORY_SECONDS = 7 * DAY
FIRST_BACK_OFF_SECONDS = 15 * MINUTE
MAX_BACKOFF_SECONDS = 8 * HOUR
# Karpenter deletes a capacity block's nodes this long before the block ends.
BLOCK_NOTICE_SECONDS = 40 * MINUTE
# Karpenter sends EC2 no more types than this.
MAX_TYPES = 60
# Spot placement scores count any shorter list as poor.
FEWEST_TYPES = 3
# price-capacity-optimized pays this much more for a pool that is one band steadier.
PREMIUM_PER_BAND = 0.10
# lowest-price lists what is within this much of the cheapest.
LOWEST_PRICE_MARGIN = 0.10

Rating = Callable[[Offering], int]


def band_of(offering: Offering, catalog: Catalog, now: float) -> int:
    """The published interruption band, one worse for every two hours in which nodes were lost."""
    published = UNRATED_BAND if offering.interruption_band is None else offering.interruption_band
    if not catalog.setbacks:
        return published
    bad_hours = {
        failure.at // HOUR
        for failure in catalog.unavailability_of(offering)
        if failure.kind == UnavailableReason.INTERRUPTION
        and now - failure.at < UNAVAILABLE_MEMORY_SECONDS
    }
    return min(WORST_BAND, published + len(bad_hours) // 2)


def backed_off_until(
    offering: Offering, catalog: Catalog, now: float, nodepool: str = ""
) -> float | None:
    return backoff_ends_at(catalog.unavailability_of(offering), now, nodepool)


def backoff_ends_at(
    setbacks: Iterable[UnavailableOffering], now: float, nodepool: str = ""
) -> float | None:
    """When a pool that just failed may be tried again. Each failure in a day doubles the wait."""
    times = [it.at for it in setbacks if now - it.at < DAY and it.nodepool in ("", nodepool)]
    if not times:
        return None
    # Nodes that are lost together are one failure.
    failures = len({at // FIRST_BACK_OFF_SECONDS for at in times})
    wait = min(FIRST_BACK_OFF_SECONDS * 2.0 ** (failures - 1), MAX_BACKOFF_SECONDS)
    until = max(times) + wait
    return until if until > now else None


def eligible(
    offering: Offering, policy: Policy, catalog: Catalog, replacing: Sequence[Offering], now: float
) -> bool:
    """Whether a launch that replaces nodes of `replacing` may use this one, unless backed off."""
    if not offering.launchable:
        return False
    if offering.capacity_type == keys.RESERVED:
        return bool(offering.available) and not is_expiring(offering, now, policy)
    if offering.capacity_type != keys.SPOT:
        return True
    left = [band_of(each, catalog, now) for each in replacing if each.capacity_type == keys.SPOT]
    if not left:
        return True
    steady = policy.spot_strategy == SpotStrategy.CAPACITY_OPTIMIZED
    return band_of(offering, catalog, now) <= max(min(left), 1 if steady else WORST_BAND - 1)


def is_expiring(reservation: Offering, now: float, policy: Policy | None = None) -> bool:
    """Whether the reservation ends too soon for a move into it to pay."""
    if reservation.ends_at is None:
        return False
    notice = BLOCK_NOTICE_SECONDS if reservation.capacity_block else 0.0
    payback = policy.payback_time_seconds if policy else None
    fixed = 0.0 if payback == AUTO else payback or 0.0
    return reservation.ends_at - notice - now <= max(fixed, HOUR)


def shape_options(
    candidates: Iterable[Offering], policy: Policy, catalog: Catalog, now: float
) -> list[Offering]:
    """Chooses which of the eligible offerings go on the NodeClaim, likeliest first.

    They have one capacity type, since Karpenter takes the first of reserved, spot and on-demand
    that a claim allows, whatever the prices. Empty only when there is no candidate.
    """
    kinds: dict[str, list[Offering]] = {}
    for offering in sorted(candidates, key=_by_price):
        kinds.setdefault(offering.capacity_type, []).append(offering)
    if reserved := kinds.get(keys.RESERVED):
        # One reservation, so that the plan knows whose slot it takes.
        return reserved[:1]
    spot = rank_spot(kinds.get(keys.SPOT, []), policy, catalog, now)
    on_demand = kinds.get(keys.ON_DEMAND, [])
    if spot and not (on_demand and on_demand[0].usd_per_hour <= spot[0].usd_per_hour):
        return _first_types(spot, MAX_TYPES)
    return _first_types(on_demand, MAX_TYPES)


def rank_spot(
    pools: Sequence[Offering], policy: Policy, catalog: Catalog, now: float
) -> list[Offering]:
    """The spot pools that the policy's strategy lists, likeliest first."""
    if not pools:
        return []
    pools = sorted(pools, key=_by_price)

    def band(offering: Offering) -> int:
        return band_of(offering, catalog, now)

    match policy.spot_strategy:
        case SpotStrategy.LOWEST_PRICE:
            return _cheapest(pools)
        case SpotStrategy.CAPACITY_OPTIMIZED:
            return _steadiest(pools, band)
        case SpotStrategy.CAPACITY_OPTIMIZED_PRIORITIZED:
            return _prioritized(pools, band, policy.spot_priorities)
        case SpotStrategy.PRICE_CAPACITY_OPTIMIZED:
            return sorted(
                _steady_enough(pools, band),
                key=lambda each: each.usd_per_hour * (1 + PREMIUM_PER_BAND * band(each)),
            )


def _cheapest(pools: list[Offering]) -> list[Offering]:
    limit = pools[0].usd_per_hour * (1 + LOWEST_PRICE_MARGIN)
    close = {each.instance_type for each in pools if each.usd_per_hour <= limit}
    return _first_types(pools, max(len(close), FEWEST_TYPES))


def _steadiest(pools: list[Offering], band: Rating) -> list[Offering]:
    ranked = sorted(_steady_enough(pools, band), key=band)
    best = band(ranked[0])
    steadiest = [each for each in ranked if band(each) == best]
    if len({each.instance_type for each in steadiest}) >= FEWEST_TYPES:
        return steadiest
    return [each for each in ranked if band(each) <= best + 1]


def _prioritized(pools: list[Offering], band: Rating, priorities: Sequence[str]) -> list[Offering]:
    """Orders pools by `priorities`, skipping often interrupted ones as EC2 does."""
    wanted = [each for each in _steady_enough(pools, band) if each.instance_type in priorities]
    wanted.sort(key=lambda each: (priorities.index(each.instance_type), band(each)))
    return wanted or _steadiest(pools, band)


def _steady_enough(pools: list[Offering], band: Rating) -> list[Offering]:
    bands = [band(each) for each in pools]
    best = min(bands)
    ceiling = max(best, min(max(best + 1, UNRATED_BAND), WORST_BAND - 1))
    return [each for each, its_band in zip(pools, bands, strict=True) if its_band <= ceiling]


def _first_types(ranked: list[Offering], count: int) -> list[Offering]:
    kept = set(list(dict.fromkeys(each.instance_type for each in ranked))[:count])
    return [each for each in ranked if each.instance_type in kept]


def _by_price(offering: Offering) -> tuple[float, str, str, str]:
    return offering.usd_per_hour, offering.instance_type, offering.zone, offering.reservation_id
