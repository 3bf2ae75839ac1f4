"""All that one pool may launch. It is cached, since it serves plan after plan."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property, lru_cache

import numpy as np

from karpweb.core.model import keys
from karpweb.core.model.objects import Node, NodePool, Pod, Requirement
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing.catalog import Catalog, Offering
from karpweb.core.pricing.reservations import serves
from karpweb.core.scheduling.bounds import Flags, Floats, PriceBound
from karpweb.core.scheduling.offerings.facts import PoolFacts, TypeFacts, pool_facts, type_facts
from karpweb.core.scheduling.offerings.templates import NodeTemplate, template_for

_MAX_CACHED_FRONTS = 64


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


class _TemplateCache:
    """The templates of each instance type, built again only when we learn more of the type."""

    def __init__(self, prices: _PriceList, pool: PoolFacts) -> None:
        self.pool = pool
        self.by_type: dict[str, list[Offering]] = defaultdict(list)
        for offering in prices.offerings:
            self.by_type[offering.instance_type].append(offering)
        self._built: dict[str, tuple[TypeFacts | None, list[NodeTemplate]]] = {}

    def allowed(self, instance_type: str, seen: TypeFacts | None) -> list[NodeTemplate]:
        built = self._built.get(instance_type)
        if built is None or built[0] != seen:
            built = self._built[instance_type] = (seen, list(self._build(instance_type, seen)))
        return built[1]

    def _build(self, instance_type: str, seen: TypeFacts | None) -> Iterator[NodeTemplate]:
        offerings = self.by_type[instance_type]
        # A price for one zone overrides the price for all.
        zoned = {(each.capacity_type, each.os, each.zone) for each in offerings if each.zone}
        for offering in offerings:
            for zone in self.pool.zones:
                is_overridden = (offering.capacity_type, offering.os, zone[0]) in zoned
                if offering.zone != zone[0] and (offering.zone or is_overridden):
                    continue
                drafts = (
                    template_for(self.pool, offering, zone, it, seen) for it in self.pool.variants
                )
                first = next(drafts)
                unmet = [each.key for each in first.unmet_requirements()]
                if not unmet:
                    yield from (first, *drafts)
                elif not any("zone" in key or "region" in key for key in unmet):
                    break

    @cached_property
    def near_misses(self) -> list[tuple[NodeTemplate, Requirement]]:
        """What a single requirement rules out, cheapest first."""
        misses = []
        zones = dict(self.pool.zones)
        for offering in (each for offerings in self.by_type.values() for each in offerings):
            zone = offering.zone or next(iter(zones), "")
            if zone in zones and offering.launchable and not offering.reservation_id:
                draft = template_for(
                    self.pool, offering, (zone, zones[zone]), self.pool.variants[0], None
                )
                if len(unmet := list(draft.unmet_requirements())) == 1:
                    misses.append((draft, unmet[0]))
        return sorted(misses, key=lambda miss: _by_price(miss[0]))


class InstanceTypes:
    """Templates from the cheapest up, with their figures in arrays of the same order."""

    def __init__(self, cache: _TemplateCache, seen: dict[str, TypeFacts]) -> None:
        self.cache = cache
        self.pool = cache.pool
        built = (each for name in cache.by_type for each in cache.allowed(name, seen.get(name)))
        self.templates = sorted(built, key=_by_price)
        self.usd_per_hour = _floats(each.usd_per_hour for each in self.templates)
        self.min_values = tuple(each for each in self.pool.requirements if each.min_values)
        self._columns: dict[tuple[str, str], Floats] = {}
        self._rooms: dict[tuple[str, float], Floats] = {}
        self._price_bounds: dict[float, PriceBound] = {}
        self._fronts: dict[Hashable, list[NodeTemplate]] = {}

    def column(self, table: str, resource: str) -> Floats:
        """Each template's amount of a resource, as `capacity`, `allocatable` or `room`."""
        if (table, resource) not in self._columns:
            amounts = (getattr(each, table).get(resource, 0) for each in self.templates)
            self._columns[table, resource] = _floats(amounts)
        return self._columns[table, resource]

    def room(self, resource: str, headroom: float) -> Floats:
        if resource not in ("cpu", "memory"):
            return self.column("room", resource)
        if (resource, headroom) not in self._rooms:
            kept = np.ceil(headroom * self.column("allocatable", resource))
            self._rooms[resource, headroom] = self.column("room", resource) - kept
        return self._rooms[resource, headroom]

    def price_bound(self, headroom: float) -> PriceBound:
        if headroom not in self._price_bounds:
            columns = self.usd_per_hour, self.room("cpu", headroom), self.room("memory", headroom)
            self._price_bounds[headroom] = PriceBound(np.column_stack(columns))
        return self._price_bounds[headroom]

    def front(
        self, among: Flags, label_keys: frozenset[str], extras: frozenset[str], headroom: float
    ) -> list[NodeTemplate]:
        """The templates that none with the same values of these labels beats on price and room."""
        key = (among.tobytes(), label_keys, extras, headroom)
        front = self._fronts.get(key)
        if front is None:
            if len(self._fronts) >= _MAX_CACHED_FRONTS:
                self._fronts = {}
            front = self._fronts[key] = self._find_front(among, label_keys, extras, headroom)
        return front

    def _find_front(
        self, among: Flags, label_keys: frozenset[str], extras: frozenset[str], headroom: float
    ) -> list[NodeTemplate]:
        resources = ("cpu", "memory", "pods", *sorted(extras))
        rooms = np.column_stack([self.room(name, headroom) for name in resources])
        ordered_keys = sorted(label_keys | {keys.ZONE})
        groups = defaultdict(list)
        for index in np.flatnonzero(among & (rooms[:, :3] > 0).all(axis=1)).tolist():
            each = self.templates[index]
            groups[label_values(each, ordered_keys), each.offering.reservation_id].append(index)
        kept = []
        for members in groups.values():
            left = np.array(members)
            while len(left):
                kept.append(int(left[0]))
                left = left[(rooms[left] > rooms[left[0]]).any(axis=1)]
        return [self.templates[index] for index in sorted(kept)]


def label_values(template: NodeTemplate, label_keys: Iterable[str]) -> tuple[str | bool, ...]:
    """The template's values of these labels. Rules on them cannot tell equal results apart."""
    labels = template.labels
    return tuple(labels[key] if key in labels else template.knows(key) for key in label_keys)


def instance_types_of(pool: NodePool, snapshot: Snapshot, catalog: Catalog) -> InstanceTypes:
    cache = _template_cache(_PriceList(catalog.offerings), pool_facts(pool, snapshot, catalog))
    return _instance_types(cache, frozenset(type_facts(pool, snapshot).items()))


def offerings_for(pool: NodePool, snapshot: Snapshot, catalog: Catalog) -> list[Offering]:
    """What the pool may launch, each with its zone filled in, cheapest first."""
    offerings = (each.offering for each in instance_types_of(pool, snapshot, catalog).templates)
    return [each for each in dict.fromkeys(offerings) if each.launchable and serves(each, pool)]


def node_for(
    pool: NodePool, offering: Offering, zone: str, name: str, snapshot: Snapshot
) -> tuple[Node, list[Pod]]:
    """The node that such a launch becomes once it is initialized, and its daemons' pods."""
    facts = pool_facts(pool, snapshot, Catalog(offerings=(offering,)))
    seen = type_facts(pool, snapshot).get(offering.instance_type)
    place = (zone, dict(facts.zones).get(zone, ()))
    template = template_for(facts, offering, place, facts.variants[0], seen)
    return template.node(name), [daemon.pod_on(name) for daemon in template.daemons]


@lru_cache(maxsize=32)
def _template_cache(prices: _PriceList, pool: PoolFacts) -> _TemplateCache:
    return _TemplateCache(prices, pool)


@lru_cache(maxsize=32)
def _instance_types(cache: _TemplateCache, seen: frozenset[tuple[str, TypeFacts]]) -> InstanceTypes:
    return InstanceTypes(cache, dict(seen))


def _by_price(template: NodeTemplate) -> tuple[float, int, int, str, str, str]:
    offering, room = template.offering, template.room
    names = (offering.instance_type, offering.zone, offering.reservation_id)
    return template.usd_per_hour, -room["cpu"], -room["memory"], *names


def _floats(values: Iterable[float]) -> Floats:
    return np.fromiter(values, dtype=np.float64)
