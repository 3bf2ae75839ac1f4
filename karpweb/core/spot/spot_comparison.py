"""What each spot strategy would pick for a fleet. EC2's own formula is secret: this is a model."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from karpweb.core.model import keys
from karpweb.core.model.errors import InputError
from karpweb.core.model.wording import counted
from karpweb.core.policy import Policy, SpotStrategy
from karpweb.core.pricing import strategies
from karpweb.core.pricing.catalog import (
    HOURS_IN_30_DAYS,
    LINUX,
    MONTHLY_INTERRUPTIONS,
    Catalog,
    Offering,
)

MAX_NODES = 100_000
# A strategy that minds capacity shares a fleet among this many pools.
POOLS_SHARED = 5
GIVEN = "given"


class Demand(Struct, frozen=True, kw_only=True):
    """The number and size of the nodes to compare strategies for."""

    nodes: int
    # Each node has at least these, and less than twice the CPUs.
    vcpu: float
    memory_gib: float = 0.0
    arch: str = "amd64"
    # When given, only these are considered.
    instance_types: tuple[str, ...] = ()
    priorities: tuple[str, ...] = ()


class Pick(Struct, frozen=True, kw_only=True):
    """The nodes that a strategy takes from one spot pool."""

    instance_type: str
    zone: str
    nodes: int
    usd_per_hour: float
    # With the interruptions that we saw. None when nothing rates the pool.
    interruption_band: int | None


class Fleet(Struct, frozen=True, kw_only=True):
    """One strategy's picks, with their cost and expected interruptions."""

    strategy: str
    picks: tuple[Pick, ...]
    usd_per_30_days: float
    pools: int
    # The most nodes that one pool's loss would take, from 0 to 1.
    largest_pool_share: float
    interruptions_per_30_days: float | None
    nodes: int
    vcpu: float
    instance_types: int
    # None if a price names no zone.
    zones: int | None
    # The same loss as `largest_pool_share`, in nodes.
    largest_loss_nodes: int


class Comparison(Struct, frozen=True, kw_only=True):
    fleets: tuple[Fleet, ...]
    pools_considered: int
    pools_backed_off: int
    # The same number of the cheapest on-demand type that would do.
    on_demand_usd_per_30_days: float | None
    # Why the default differs from `lowest-price`, and which of the named types do not serve.
    notes: tuple[str, ...]


def compare(
    catalog: Catalog, demand: Demand, now: float, given: Mapping[str, int] | None = None
) -> Comparison:
    """Prices each strategy's fleet, and `given`, the caller's own nodes by instance type."""
    _check(demand, catalog)
    suitable = [each for each in catalog.offerings if _suits(each, demand)]
    spot = [each for each in suitable if each.capacity_type == keys.SPOT]
    pools = [each for each in spot if strategies.backed_off_until(each, catalog, now) is None]
    if not pools:
        raise _no_pools(demand, catalog, have_failed=bool(spot))
    fleets = {
        str(each): _fleet(each, _allocate(each, pools, demand, catalog, now), catalog, now)
        for each in SpotStrategy
    }
    default = fleets[SpotStrategy.PRICE_CAPACITY_OPTIMIZED]
    notes = list(_notes_on_default(default, fleets[SpotStrategy.LOWEST_PRICE]))
    for name in dict.fromkeys((*demand.instance_types, *demand.priorities)):
        if all(each.instance_type != name for each in pools):
            notes.append(f"Left out: {_why_unused(name, demand, catalog)}.")
    if given:
        own = _given_pools(given, catalog)
        fleets[GIVEN] = _fleet(GIVEN, own, catalog, now)
        if own.total() != demand.nodes:
            size = counted(own.total(), "node")
            notes.append(f"Your own fleet has {size}, and each strategy's has {demand.nodes:,}.")
        notes += (f"In your own fleet, {it}." for pool in own if (it := _shortfall(pool, demand)))
    on_demand = [each.usd_per_hour for each in suitable if each.capacity_type == keys.ON_DEMAND]
    return Comparison(
        fleets=tuple(fleets.values()),
        pools_considered=len(pools),
        pools_backed_off=len(spot) - len(pools),
        on_demand_usd_per_30_days=_monthly(min(on_demand) * demand.nodes) if on_demand else None,
        notes=tuple(notes),
    )


def parse_types(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text.replace(",", " ").split()))


def parse_fleet(text: str) -> dict[str, int]:
    """Parses text such as `c4.large=2, m4.large=1`."""
    fleet: Counter[str] = Counter()
    for part in text.replace(",", " ").split():
        name, _, count = part.partition("=")
        if not (count.isascii() and count.isdigit() and len(count) < 6 and int(count)):
            raise InputError(f"{part[:40]!r} is not such as c5.large=2", field="fleet")
        fleet[name] += int(count)
    return dict(fleet)


def _check(demand: Demand, catalog: Catalog) -> None:
    if not 1 <= demand.nodes <= MAX_NODES:
        raise InputError(f"must be from 1 to {MAX_NODES:,}", field="nodes")
    if not 0 < demand.vcpu <= 100_000:
        raise InputError("must be above 0 and at most 100,000", field="vcpu")
    if not 0 <= demand.memory_gib <= 1_000_000:
        raise InputError("must be from 0 to a million", field="memory_gib")
    known = {each.instance_type for each in catalog.offerings}
    for field in ("instance_types", "priorities"):
        if unknown := [name for name in getattr(demand, field) if name not in known]:
            raise InputError(f"{unknown[0][:40]!r} is not in the catalog", field=field)


def _no_pools(demand: Demand, catalog: Catalog, *, have_failed: bool) -> InputError:
    if names := demand.instance_types:
        causes = (_why_unused(name, demand, catalog) for name in names[:3])
        return InputError(f"none of these will do: {'; '.join(causes)}", field="instance_types")
    size = f"{demand.vcpu:g} vCPU (and under {2 * demand.vcpu:g}) and {demand.memory_gib:g} GiB"
    which, cause = ("every", "has just failed") if have_failed else ("no", "is on offer")
    return InputError(f"{which} spot offering with {size} on {demand.arch} {cause}", field="vcpu")


def _why_unused(name: str, demand: Demand, catalog: Catalog) -> str:
    """Why a type of the catalog is in none of the pools that are compared."""
    sold = [each for each in catalog.offerings if each.instance_type == name]
    spot = [each for each in sold if each.capacity_type == keys.SPOT]
    if shortfall := _shortfall((spot or sold)[0], demand):
        return shortfall
    if not any(each.launchable for each in spot):
        return f"{name} {'cannot be launched on spot now' if spot else 'has no spot price'}"
    if any(_suits(each, demand) for each in spot):
        return f"{name} has just failed"
    if demand.instance_types:
        return f"{name} is not among the types to consider"
    return f"{name} is not Linux on {demand.arch} with no GPU and under {2 * demand.vcpu:g} vCPU"


def _shortfall(offering: Offering, demand: Demand) -> str:
    """Says how the offering is too small. Empty if it is not."""
    sizes = (
        (offering.vcpu, demand.vcpu, "vCPU"),
        (offering.memory_mib / 1024, demand.memory_gib, "GiB"),
    )
    lacks = [f"{has:g} of the {wanted:g} {unit}" for has, wanted, unit in sizes if has < wanted]
    return f"{offering.instance_type} is too small, with {' and '.join(lacks)}" if lacks else ""


def _notes_on_default(default: Fleet, cheapest: Fleet) -> Iterator[str]:
    if (extra := default.usd_per_30_days - cheapest.usd_per_30_days) <= 0:
        return
    ours, theirs = default.interruptions_per_30_days, cheapest.interruptions_per_30_days
    note = f"The default costs ${extra:,.2f} more than lowest-price in 30 days"
    if ours is not None and theirs is not None and ours != theirs:
        note += f", and expects {abs(ours - theirs):.2f} {'more' if ours > theirs else 'fewer'}"
        note += " interruptions"
    if default.pools == 1:
        yield f"{note}. It prefers a pool in a steadier band."
    else:
        yield (
            f"{note}. It pays for a spread over {default.pools} pools, because EC2 can take back "
            f"a whole pool at once. That would take at most {default.largest_loss_nodes:,} of its "
            f"{default.nodes:,} nodes, and all of lowest-price's."
        )


def _suits(offering: Offering, demand: Demand) -> bool:
    if not offering.launchable or _shortfall(offering, demand):
        return False
    if demand.instance_types:
        return offering.instance_type in demand.instance_types
    is_plain = (offering.arch, offering.os, offering.gpu_count) == (demand.arch, "linux", 0)
    return is_plain and offering.vcpu < 2 * demand.vcpu


def _allocate(
    strategy: SpotStrategy, pools: Sequence[Offering], demand: Demand, catalog: Catalog, now: float
) -> Counter[Offering]:
    priorities = demand.priorities or demand.instance_types
    policy = Policy(spot_strategy=strategy, spot_priorities=priorities)
    ranked = strategies.rank_spot(pools, policy, catalog, now)
    first = ranked[0]
    if strategy == SpotStrategy.LOWEST_PRICE:
        used = [first]
    elif strategy == SpotStrategy.PRICE_CAPACITY_OPTIMIZED:
        used = ranked[:POOLS_SHARED]
    elif strategy != SpotStrategy.CAPACITY_OPTIMIZED and first.instance_type in priorities:
        used = [each for each in ranked if each.instance_type == first.instance_type]
    else:
        best = strategies.band_of(first, catalog, now)
        used = [each for each in ranked if strategies.band_of(each, catalog, now) == best]
        used = used[:POOLS_SHARED]
    each, more = divmod(demand.nodes, len(used))
    return +Counter({pool: each + (index < more) for index, pool in enumerate(used)})


def _given_pools(given: Mapping[str, int], catalog: Catalog) -> Counter[Offering]:
    pools: Counter[Offering] = Counter()
    for name, nodes in given.items():
        kind = (name, keys.SPOT, LINUX)
        sold = [o for o in catalog.offerings if (o.instance_type, o.capacity_type, o.os) == kind]
        if not sold:
            raise InputError(f"the catalog has no spot price for {name[:40]!r}", field="fleet")
        pools[min(sold, key=lambda each: each.usd_per_hour)] = nodes
    return pools


def _fleet(strategy: str, pools: Counter[Offering], catalog: Catalog, now: float) -> Fleet:
    picks = tuple(
        Pick(
            instance_type=pool.instance_type,
            zone=pool.zone,
            nodes=nodes,
            usd_per_hour=pool.usd_per_hour,
            interruption_band=None
            if pool.interruption_band is None
            else strategies.band_of(pool, catalog, now),
        )
        for pool, nodes in pools.items()
    )
    expected = [
        pick.nodes * MONTHLY_INTERRUPTIONS[pick.interruption_band]
        for pick in picks
        if pick.interruption_band is not None
    ]
    zones = {pool.zone for pool in pools}
    return Fleet(
        strategy=str(strategy),
        picks=picks,
        usd_per_30_days=_monthly(sum(pick.nodes * pick.usd_per_hour for pick in picks)),
        pools=len(picks),
        largest_pool_share=round(max(pools.values()) / pools.total(), 4),
        interruptions_per_30_days=round(sum(expected), 3) if len(expected) == len(picks) else None,
        nodes=pools.total(),
        vcpu=sum(pool.vcpu * nodes for pool, nodes in pools.items()),
        instance_types=len({pool.instance_type for pool in pools}),
        zones=None if "" in zones else len(zones),
        largest_loss_nodes=max(pools.values()),
    )


def _monthly(usd_per_hour: float) -> float:
    return round(usd_per_hour * HOURS_IN_30_DAYS, 2)
