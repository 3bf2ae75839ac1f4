"""All that one pool may launch. It is cached, since it serves plan after plan."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from karpweb.core.model import keys
from karpweb.core.model.caching import cached_property
from karpweb.core.model.objects import Node, NodePool, Pod, Requirement
from karpweb.core.model.selectors import matches
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing.catalog import Catalog, Offering
from karpweb.core.pricing.reservations import serves
from karpweb.core.scheduling.bounds import Flags, Floats, PriceBound
from karpweb.core.scheduling.offerings.facts import PoolFacts, TypeFacts, facts_of
from karpweb.core.scheduling.offerings.labels import derive_labels, is_custom
from karpweb.core.scheduling.offerings.support import is_supported
from karpweb.core.scheduling.offerings.templates import NodeTemplate, template_for

_MAX_CACHED_FRONTS = 64


class _PriceList(NamedTuple):
    """A cache key for offerings that does not hash them all."""

    offerings: tuple[Offering, ...]

    def __hash__(self) -> int:
        return hash((len(self.offerings), self.offerings[:8]))


class _NearMisses(NamedTuple):
    """What a pool cannot launch, cheapest first."""

    # Each with the one requirement that rules it out.
    ruled_out: list[tuple[NodeTemplate, Requirement]]
    # Each with a label that we cannot tell, or "" if it is the provider's support of the type.
    unknown: list[tuple[NodeTemplate, str]]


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
            # Most types fail on a label, which is faster to see than to build them.
            labels = derive_labels(offering, self.pool.provider) | dict(seen.labels if seen else ())
            del labels[keys.ZONE]
            if not all(matches(it, labels) for it in self.pool.requirements if it.key in labels):
                continue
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
                    yield from filter(is_supported, (first, *drafts))
                elif not any("zone" in key or "region" in key for key in unmet):
                    break

    @cached_property
    def near_misses(self) -> _NearMisses:
        misses, zones, drafts = _NearMisses([], []), dict(self.pool.zones), []
        for offering in (each for offerings in self.by_type.values() for each in offerings):
            zone = offering.zone or next(iter(zones), "")
            if zone in zones and offering.launchable and not offering.reservation_id:
                place = zone, zones[zone]
                drafts.append(template_for(self.pool, offering, place, self.pool.variants[0], None))
        for draft in sorted(drafts, key=_by_price):
            unmet, supported = list(draft.unmet_requirements()), is_supported(draft)
            failed = [each for each in unmet if draft.knows(each.key)]
            if supported and len(failed) == len(unmet) == 1:
                misses.ruled_out.append((draft, failed[0]))
            elif not failed and (supported is None or (supported and unmet)):
                misses.unknown.append((draft, unmet[0].key if supported else ""))
        return misses


class InstanceTypes:
    """Templates from the cheapest up, with their figures in arrays of the same order."""

    def __init__(self, built: _TemplateCache, seen: frozenset[tuple[str, TypeFacts]]) -> None:
        self._built, facts = built, dict(seen)
        self._seen_types = facts.keys()
        allowed = (each for name in built.by_type for each in built.allowed(name, facts.get(name)))
        self.templates = sorted(allowed, key=_by_price)
        self.usd_per_hour = _floats(each.usd_per_hour for each in self.templates)
        self.pool = pool = built.pool
        counted = (each for each in pool.requirements if each.min_values)
        self.min_values = tuple(it for it in counted if not is_custom(it.key, pool.provider))
        # Each is worked out once, for all the plans that use these types.
        self.column, self.room = cache(self._column), cache(self._room)
        self.price_bound = cache(self._price_bound)
        self._fronts = lru_cache(_MAX_CACHED_FRONTS)(self._find_front)

    def front(
        self, among: Flags, label_keys: frozenset[str], extras: frozenset[str], headroom: float
    ) -> list[NodeTemplate]:
        """The templates that none with the same values of these labels beats on price and room."""
        return self._fronts(among.tobytes(), label_keys, extras, headroom)

    def ruled_out(
        self, below_usd: float, is_wanted: Callable[[NodeTemplate], bool]
    ) -> dict[Requirement, dict[str, float]]:
        """For each requirement, the wanted types that it alone rules out, cheapest first."""
        found: dict[Requirement, dict[str, float]] = defaultdict(dict)
        for each, requirement in self._built.near_misses.ruled_out:
            if each.usd_per_hour >= below_usd:
                break
            if is_wanted(each):
                found[requirement].setdefault(each.offering.instance_type, each.usd_per_hour)
        return found

    def unknown(self, below_usd: float) -> Iterator[tuple[NodeTemplate, str]]:
        """The types that nothing rules out, but that we know too little of, cheapest first."""
        for each, label in self._built.near_misses.unknown:
            if each.usd_per_hour >= below_usd:
                break
            if each.offering.instance_type not in self._seen_types:
                yield each, label

    def _column(self, table: str, resource: str) -> Floats:
        """Each template's amount of a resource, as `capacity`, `allocatable` or `room`."""
        return _floats(getattr(each, table).get(resource, 0) for each in self.templates)

    def _room(self, resource: str, headroom: float) -> Floats:
        share = headroom if resource in ("cpu", "memory") else 0.0
        return self.column("room", resource) - np.ceil(share * self.column("allocatable", resource))

    def _price_bound(self, headroom: float) -> PriceBound:
        columns = self.usd_per_hour, self.room("cpu", headroom), self.room("memory", headroom)
        return PriceBound(np.column_stack(columns))

    def _find_front(
        self, among: bytes, label_keys: frozenset[str], extras: frozenset[str], headroom: float
    ) -> list[NodeTemplate]:
        resources = ("cpu", "memory", "pods", *sorted(extras))
        rooms = np.column_stack([self.room(name, headroom) for name in resources])
        ordered_keys = sorted(label_keys | {keys.ZONE})
        groups = defaultdict(list)
        usable = np.frombuffer(among, dtype=bool) & (rooms[:, :3] > 0).all(axis=1)
        for index in np.flatnonzero(usable).tolist():
            each = self.templates[index]
            groups[label_values(each, ordered_keys), each.offering.reservation_id].append(index)
        kept = []
        for members in groups.values():
            left = np.array(members)
            while len(left):
                kept.append(int(left[0]))
                left = left[(rooms[left] > rooms[left[0]]).any(axis=1)]
        return [self.templates[index] for index in sorted(kept)]


_template_cache = lru_cache(maxsize=32)(_TemplateCache)
_instance_types = lru_cache(maxsize=32)(InstanceTypes)


def label_values(template: NodeTemplate, label_keys: Iterable[str]) -> tuple[str | bool, ...]:
    """The template's values of these labels. Rules on them cannot tell equal results apart."""
    labels = template.labels
    return tuple(labels[key] if key in labels else template.knows(key) for key in label_keys)


def instance_types_of(pool: NodePool, snapshot: Snapshot, catalog: Catalog) -> InstanceTypes:
    facts, types = facts_of(pool, snapshot, catalog)
    built = _template_cache(_PriceList(catalog.in_pool(pool.name).offerings), facts)
    return _instance_types(built, frozenset(types.items()))


def launchable_templates(
    pool: NodePool, snapshot: Snapshot, catalog: Catalog
) -> list[NodeTemplate]:
    """One for each offering and zone that the pool may launch, cheapest first."""
    firsts: dict[Offering, NodeTemplate] = {}
    for each in instance_types_of(pool, snapshot, catalog).templates:
        if each.offering.launchable and serves(each.offering, pool):
            firsts.setdefault(each.offering, each)
    return list(firsts.values())


def node_for(
    pool: NodePool,
    offering: Offering,
    zone: str,
    name: str,
    snapshot: Snapshot,
    catalog: Catalog | None = None,
) -> tuple[Node, list[Pod]]:
    """The node that such a launch becomes once it is initialized, and its daemons' pods."""
    facts, types = facts_of(pool, snapshot, catalog or Catalog(offerings=(offering,)))
    place = (zone, dict(facts.zones).get(zone, ()))
    seen = types.get(offering.instance_type)
    template = template_for(facts, offering, place, facts.variants[0], seen)
    return template.node(name), [daemon.pod_on(name) for daemon in template.daemons]


def _by_price(template: NodeTemplate) -> tuple[float, int, int, str, str, str]:
    offering, room = template.offering, template.room
    names = (offering.instance_type, offering.zone, offering.reservation_id)
    return template.usd_per_hour, -room["cpu"], -room["memory"], *names


def _floats(values: Iterable[float]) -> Floats:
    return np.fromiter(values, dtype=np.float64)
