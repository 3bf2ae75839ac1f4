"""All that one pool may launch. Markets are cached, since one serves plan after plan."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from karpweb.core import keys
from karpweb.core.catalog import Catalog, Offering
from karpweb.core.objects import Node, NodePool, Pod, Requirement
from karpweb.core.planner.supply.blueprints import Blueprint, draw
from karpweb.core.planner.supply.facts import PoolFacts, TypeFacts, pool_facts, type_facts
from karpweb.core.reservations import serves
from karpweb.core.snapshot import Snapshot

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
_MOST_CACHED_FRONTS = 64


class _PriceList:
    """A cache key for offerings that does not hash them all."""

    def __init__(self, offerings: tuple[Offering, ...]) -> None:
        self.offerings = offerings

    def __hash__(self) -> int:
        return hash((len(self.offerings), self.offerings[:8]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _PriceList) and (
            self.offerings is other.offerings or self.offerings == other.offerings
        )


class _Stock:
    """The blueprints of each instance type, drawn again only when we learn more of the type."""

    def __init__(self, prices: _PriceList, pool: PoolFacts) -> None:
        self.pool = pool
        self.by_type: dict[str, list[Offering]] = defaultdict(list)
        for offering in prices.offerings:
            self.by_type[offering.instance_type].append(offering)
        self._drawn: dict[str, tuple[TypeFacts | None, list[Blueprint]]] = {}

    def allowed(self, instance_type: str, seen: TypeFacts | None) -> list[Blueprint]:
        drawn = self._drawn.get(instance_type)
        if drawn is None or drawn[0] != seen:
            drawn = self._drawn[instance_type] = (seen, list(self._draw(instance_type, seen)))
        return drawn[1]

    def _draw(self, instance_type: str, seen: TypeFacts | None) -> Iterator[Blueprint]:
        offerings = self.by_type[instance_type]
        # A price for one zone overrides the price for all.
        zoned = {(each.capacity_type, each.os, each.zone) for each in offerings if each.zone}
        for offering in offerings:
            for zone in self.pool.zones:
                is_overridden = (offering.capacity_type, offering.os, zone[0]) in zoned
                if offering.zone != zone[0] and (offering.zone or is_overridden):
                    continue
                drafts = (draw(self.pool, offering, zone, it, seen) for it in self.pool.variants)
                first = next(drafts)
                unmet = [each.key for each in first.unmet_requirements()]
                if not unmet:
                    yield from (first, *drafts)
                elif not any("zone" in key or "region" in key for key in unmet):
                    break

    @cached_property
    def near_misses(self) -> list[tuple[Blueprint, Requirement]]:
        """What a single requirement rules out, cheapest first."""
        misses = []
        zones = dict(self.pool.zones)
        for offering in (each for offerings in self.by_type.values() for each in offerings):
            zone = offering.zone or next(iter(zones), "")
            if zone in zones and offering.launchable and not offering.reservation_id:
                draft = draw(self.pool, offering, (zone, zones[zone]), self.pool.variants[0], None)
                if len(unmet := list(draft.unmet_requirements())) == 1:
                    misses.append((draft, unmet[0]))
        return sorted(misses, key=lambda miss: _by_price(miss[0]))


class Market:
    """Blueprints from the cheapest up, with their figures in arrays of the same order."""

    def __init__(self, stock: _Stock, seen: dict[str, TypeFacts]) -> None:
        self.stock = stock
        self.pool = stock.pool
        drawn = (each for name in stock.by_type for each in stock.allowed(name, seen.get(name)))
        self.blueprints = sorted(drawn, key=_by_price)
        self.usd_per_hour = _floats(each.usd_per_hour for each in self.blueprints)
        self.min_values = tuple(each for each in self.pool.requirements if each.min_values)
        self._columns: dict[tuple[str, str], Floats] = {}
        self._rooms: dict[tuple[str, float], Floats] = {}
        self._fronts: dict[Hashable, list[Blueprint]] = {}

    def column(self, table: str, resource: str) -> Floats:
        """`table` is `capacity`, `allocatable` or `room`."""
        if (table, resource) not in self._columns:
            amounts = (getattr(each, table).get(resource, 0) for each in self.blueprints)
            self._columns[table, resource] = _floats(amounts)
        return self._columns[table, resource]

    def room(self, resource: str, headroom: float) -> Floats:
        if resource not in ("cpu", "memory"):
            return self.column("room", resource)
        if (resource, headroom) not in self._rooms:
            kept = np.ceil(headroom * self.column("allocatable", resource))
            self._rooms[resource, headroom] = self.column("room", resource) - kept
        return self._rooms[resource, headroom]

    def front(
        self, among: Flags, label_keys: frozenset[str], extras: frozenset[str], headroom: float
    ) -> list[Blueprint]:
        """Those that no other beats on price and room while looking the same by these labels."""
        key = (among.tobytes(), label_keys, extras, headroom)
        front = self._fronts.get(key)
        if front is None:
            if len(self._fronts) >= _MOST_CACHED_FRONTS:
                self._fronts = {}
            front = self._fronts[key] = self._find_front(among, label_keys, extras, headroom)
        return front

    def _find_front(
        self, among: Flags, label_keys: frozenset[str], extras: frozenset[str], headroom: float
    ) -> list[Blueprint]:
        resources = ("cpu", "memory", "pods", *sorted(extras))
        rooms = np.column_stack([self.room(name, headroom) for name in resources])
        ordered_keys = sorted(label_keys | {keys.ZONE})
        groups = defaultdict(list)
        for index in np.flatnonzero(among & (rooms[:, :3] > 0).all(axis=1)).tolist():
            each = self.blueprints[index]
            groups[look_of(each, ordered_keys), each.offering.reservation_id].append(index)
        kept = []
        for members in groups.values():
            left = np.array(members)
            while len(left):
                kept.append(int(left[0]))
                left = left[(rooms[left] > rooms[left[0]]).any(axis=1)]
        return [self.blueprints[index] for index in sorted(kept)]


def look_of(blueprint: Blueprint, label_keys: Iterable[str]) -> tuple[str | bool, ...]:
    """Equal for blueprints that rules on these labels cannot tell apart."""
    labels = blueprint.labels
    return tuple(labels[key] if key in labels else blueprint.knows(key) for key in label_keys)


def market_of(pool: NodePool, snapshot: Snapshot, catalog: Catalog) -> Market:
    stock = _stock(_PriceList(catalog.offerings), pool_facts(pool, snapshot, catalog))
    return _market(stock, frozenset(type_facts(pool, snapshot).items()))


def offerings_for(pool: NodePool, snapshot: Snapshot, catalog: Catalog) -> list[Offering]:
    """What the pool may launch, each with its zone filled in, cheapest first."""
    offerings = (each.offering for each in market_of(pool, snapshot, catalog).blueprints)
    return [each for each in dict.fromkeys(offerings) if each.launchable and serves(each, pool)]


def node_for(
    pool: NodePool, offering: Offering, zone: str, name: str, snapshot: Snapshot
) -> tuple[Node, list[Pod]]:
    """The node that such a launch becomes once it is initialized, and its daemons' pods."""
    facts = pool_facts(pool, snapshot, Catalog(offerings=(offering,)))
    seen = type_facts(pool, snapshot).get(offering.instance_type)
    place = (zone, dict(facts.zones).get(zone, ()))
    blueprint = draw(facts, offering, place, facts.variants[0], seen)
    return blueprint.node(name), [daemon.pod_on(name) for daemon in blueprint.daemons]


@lru_cache(maxsize=32)
def _stock(prices: _PriceList, pool: PoolFacts) -> _Stock:
    return _Stock(prices, pool)


@lru_cache(maxsize=32)
def _market(stock: _Stock, seen: frozenset[tuple[str, TypeFacts]]) -> Market:
    return Market(stock, dict(seen))


def _by_price(blueprint: Blueprint) -> tuple[float, int, int, str, str, str]:
    offering, room = blueprint.offering, blueprint.room
    names = (offering.instance_type, offering.zone, offering.reservation_id)
    return blueprint.usd_per_hour, -room["cpu"], -room["memory"], *names


def _floats(values: Iterable[float]) -> Floats:
    return np.fromiter(values, dtype=np.float64)
