"""Applies NodeOverlays to a catalog, by the rules of Karpenter's controller.

The heaviest overlay that matches an offering sets its price, and adjustments do not add up.
Capacity goes to a whole instance type, each resource from the heaviest overlay that names it.
An overlay that sets what an earlier one of its weight has set is dropped altogether.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from karpweb.core.model import keys
from karpweb.core.model.objects import Pairs, Requirement
from karpweb.core.model.provisioning import NodeOverlay
from karpweb.core.model.selectors import matches_all
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.model.wording import listed
from karpweb.core.pricing.catalog import Catalog, Offering, OverlaidOfferings
from karpweb.core.pricing.discounts import list_price
from karpweb.core.scheduling.offerings.facts import facts_of
from karpweb.core.scheduling.offerings.labels import ALIASES, derive_labels

KIND = "NodeOverlay"
# Karpenter rejects an overlay that sets a resource which it or its provider knows.
_RESTRICTED = re.compile(
    r"cpu|memory|pods|ephemeral-storage|habana\.ai/gaudi|aws\.amazon\.com/neuron(core)?"
    r"|vpc\.amazonaws\.com/(pod-eni|efa)"
)
_MAX_USD_PER_HOUR = 1e6


class _PoolLabels(NamedTuple):
    """What overlays can tell NodePools apart by."""

    provider: str
    labels: Pairs
    # Those that running nodes show, by instance type.
    seen: tuple[tuple[str, Pairs], ...]


class _Updates:
    """The overlays that each offering of some NodePools has matched, the heaviest first."""

    def __init__(self, pools: _PoolLabels, catalog: Catalog, zones: dict[str, Pairs]) -> None:
        self._offerings, seen = list(_in_each_zone(catalog, zones)), dict(pools.seen)
        self._labels = [
            dict(pools.labels)
            | derive_labels(each, pools.provider)
            | dict((*zones.get(each.zone, ()), *seen.get(each.instance_type, ())))
            for each in self._offerings
        ]
        self._prices: dict[int, list[NodeOverlay]] = defaultdict(list)
        self._capacities: dict[str, list[NodeOverlay]] = defaultdict(list)

    def matched_by(self, overlay: NodeOverlay) -> list[int]:
        rules = _requirements(overlay)
        return [row for row, labels in enumerate(self._labels) if matches_all(rules, labels)]

    def conflicts(self, overlay: NodeOverlay, rows: Sequence[int]) -> bool:
        """Like Karpenter, it compares only with the last overlay that matched."""
        resources = dict(overlay.capacity).keys()
        priced = (last for row in rows if overlay.price for last in self._prices[row][-1:])
        sized = (last for name in self._types(rows) for last in self._capacities[name][-1:])
        rivals = (*priced, *(each for each in sized if resources & dict(each.capacity).keys()))
        return any(each.weight == overlay.weight for each in rivals)

    def add(self, overlay: NodeOverlay, rows: Sequence[int]) -> None:
        for row in rows if overlay.price else ():
            self._prices[row].append(overlay)
        for name in self._types(rows) if overlay.capacity else ():
            self._capacities[name].append(overlay)

    def offerings(self) -> Iterator[Offering]:
        for row, each in enumerate(self._offerings):
            if self._prices[row] and not each.includes_overlays:
                price = adjusted_price(each.usd_per_hour, self._prices[row][0].price)
                each = replace(each, usd_per_hour=price, list_usd_per_hour=list_price(each))
            if sizing := self._capacities[each.instance_type]:
                added = dict(pair for overlay in reversed(sizing) for pair in overlay.capacity)
                each = replace(each, added_capacity=tuple(sorted(added.items())))
            yield each

    def _types(self, rows: Sequence[int]) -> set[str]:
        return {self._offerings[row].instance_type for row in rows}


def apply_overlays(catalog: Catalog, snapshot: Snapshot) -> Catalog:
    """The catalog with the snapshot's overlays, in place of any that it had."""
    catalog = replace(catalog, overlaid=(), notes=())
    overlays = sorted(snapshot.node_overlays.values(), key=lambda it: (it.weight, it.name))[::-1]
    if KIND in snapshot.unreadable:
        return replace(catalog, notes=("NodeOverlays cannot be read, so karpweb applies none.",))
    if not overlays or not catalog.offerings:
        return catalog
    if snapshot.feature_gate(KIND) is False:
        return replace(catalog, notes=("NodeOverlays are ignored: their feature gate is off.",))
    groups, zones = _pools_and_zones(overlays, snapshot, catalog)
    updates = {tuple(names): _Updates(pools, catalog, zones) for pools, names in groups.items()}
    applied: list[NodeOverlay] = []
    dropped: list[NodeOverlay] = []
    for overlay in overlays:
        matched = [(each, each.matched_by(overlay)) for each in updates.values()]
        is_valid = overlay.is_valid
        if is_valid is None:
            is_restricted = any(_RESTRICTED.fullmatch(name) for name, _ in overlay.capacity)
            is_valid = not (
                is_restricted or any(it.conflicts(overlay, rows) for it, rows in matched)
            )
        for each, rows in matched if is_valid else ():
            each.add(overlay, rows)
        (applied if is_valid else dropped).append(overlay)
    overlaid = (OverlaidOfferings(names, tuple(it.offerings())) for names, it in updates.items())
    notes = _notes(applied, dropped, snapshot, catalog)
    return replace(catalog, overlaid=tuple(overlaid), notes=tuple(notes))


def overlay_inputs(snapshot: Snapshot) -> object:
    """A value that changes whenever the overlays must be applied anew."""
    if not snapshot.node_overlays:
        return KIND in snapshot.unreadable
    pools = snapshot.nodepools.values()
    return (
        snapshot.node_overlays,
        snapshot.feature_gate(KIND),
        {it.name: (it.template_labels, it.requirements, it.node_class) for it in pools},
        {key: each.zones for key, each in snapshot.node_classes.items()},
        {node.zone for node in snapshot.nodes.values()},
        {node.instance_type for node in snapshot.nodes.values()},
    )


def adjusted_price(usd_per_hour: float, change: str) -> float:
    amount = min(float(change.removesuffix("%")), 100 * _MAX_USD_PER_HOUR)
    if change.endswith("%"):
        amount = usd_per_hour * max(amount, -100) / 100
    price = usd_per_hour + amount if change.startswith(("+", "-")) else amount
    return round(min(max(price, 0.0), _MAX_USD_PER_HOUR), 8)


def _requirements(overlay: NodeOverlay) -> list[Requirement]:
    return [replace(each, key=ALIASES.get(each.key, each.key)) for each in overlay.requirements]


def _pools_and_zones(
    overlays: Sequence[NodeOverlay], snapshot: Snapshot, catalog: Catalog
) -> tuple[dict[_PoolLabels, list[str]], dict[str, Pairs]]:
    """The NodePools that the overlays treat alike, and every zone with its labels."""
    tested = {each.key for overlay in overlays for each in _requirements(overlay)}

    def telling(labels: Pairs) -> Pairs:
        return tuple(pair for pair in labels if pair[0] in tested)

    groups = defaultdict(list)
    zones: dict[str, Pairs] = {node.zone: () for node in snapshot.nodes.values()}
    for name, pool in sorted(snapshot.nodepools.items()):
        facts, types = facts_of(pool, snapshot, catalog)
        seen = tuple((kind, telling(it.labels)) for kind, it in types.items() if telling(it.labels))
        groups[_PoolLabels(facts.provider, telling(facts.labels), seen)].append(name)
        zones.update(facts.zones)
    return groups, zones


def _in_each_zone(catalog: Catalog, zones: dict[str, Pairs]) -> Iterator[Offering]:
    """What is not reserved. A price for all zones is repeated for each, as overlays differ."""
    for each in catalog.offerings:
        if each.capacity_type != keys.RESERVED:
            yield each
            for zone in sorted(zones.keys() - {""}) if not each.zone else ():
                if catalog.find(each.instance_type, each.capacity_type, zone, each.os) is each:
                    yield replace(each, zone=zone)


def _notes(
    applied: Sequence[NodeOverlay],
    dropped: Sequence[NodeOverlay],
    snapshot: Snapshot,
    catalog: Catalog,
) -> Iterator[str]:
    if dropped:
        names = listed([each.name for each in dropped])
        yield f"The NodeOverlay {names} is invalid or conflicts with another, and is ignored."
    if not (pricing := [each for each in applied if each.price]):
        return
    names = listed([each.name for each in pricing])
    yield f"Prices include the NodeOverlay {names}, so costs may differ from your bill."
    of_pools = {keys.NODEPOOL}.union(*(it.template_labels for it in snapshot.nodepools.values()))
    selects_pools = any(rule.key in of_pools for each in pricing for rule in each.requirements)
    if selects_pools and any(each.includes_overlays for each in catalog.offerings):
        yield (
            "Karpenter's metrics have one price for all NodePools, so an overlay that selects some "
            "of them shows in the prices of all, or of none. Another source avoids this."
        )
