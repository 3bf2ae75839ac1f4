"""Oversized spot nodes that Karpenter keeps because their NodePool allows too few types."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec import Struct

from karpweb.core.model import keys
from karpweb.core.model.objects import Node, NodePool, Pod, Requirement
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.scheduling.offerings.instance_types import InstanceTypes, instance_types_of
from karpweb.core.scheduling.offerings.templates import NodeTemplate

# Karpenter replaces one spot node with another only if it has this many cheaper types to offer.
TYPES_KARPENTER_NEEDS = 15


class NarrowChoice(Struct, frozen=True, kw_only=True):
    """A spot node with too few cheaper types for Karpenter to replace it, and the remedy."""

    node: str
    nodepool: str
    cheaper_types: int
    # With the cheapest of them.
    savings_per_hour: float
    # The requirement whose widening would add the most. Empty if no single one would add any.
    requirement: str
    types_gained: int
    message: str


def narrow_choices(snapshot: Snapshot, catalog: Catalog) -> list[NarrowChoice]:
    return [
        choice
        for pool in snapshot.nodepools.values()
        for choice in _choices_in(pool, snapshot, catalog)
    ]


def _choices_in(pool: NodePool, snapshot: Snapshot, catalog: Catalog) -> Iterator[NarrowChoice]:
    nodes = [node for node in snapshot.nodes_in(pool.name) if node.capacity_type == keys.SPOT]
    if not nodes:
        return
    types = instance_types_of(pool, snapshot, catalog)
    for node in nodes:
        pods = [pod for pod in snapshot.pods_on(node.name) if pod.needs_moving]
        price = catalog.price_of(node)
        if pods and price and (choice := _choice_for(node, _Need(pods, price), types)):
            yield choice


class _Need:
    def __init__(self, pods: list[Pod], usd_per_hour: float) -> None:
        self.usd_per_hour, self.specs = usd_per_hour, {pod.spec for pod in pods}
        self.requests: Counter[str] = Counter(pods=len(pods))
        for pod in pods:
            self.requests.update(dict(pod.spec.requests))

    def is_met_by(self, template: NodeTemplate) -> bool:
        return (
            template.offering.capacity_type == keys.SPOT
            and template.offering.launchable
            and all(template.room.get(name, 0) >= most for name, most in self.requests.items())
            and all(template.suits(spec, if_unknown=False) for spec in self.specs)
        )


def _choice_for(node: Node, need: _Need, types: InstanceTypes) -> NarrowChoice | None:
    cheaper: dict[str, float] = {}
    for each in types.templates:
        if each.usd_per_hour >= need.usd_per_hour:
            break
        if need.is_met_by(each):
            cheaper.setdefault(each.offering.instance_type, each.usd_per_hour)
            if len(cheaper) >= TYPES_KARPENTER_NEEDS:
                return None
    if not cheaper:
        return None
    gains: dict[Requirement, set[str]] = defaultdict(set)
    for each, requirement in types.cache.near_misses:
        if each.usd_per_hour >= need.usd_per_hour:
            break
        if each.offering.instance_type not in cheaper and need.is_met_by(each):
            gains[requirement].add(each.offering.instance_type)
    best = max(gains, key=lambda requirement: len(gains[requirement]), default=None)
    written = f"{best.key} {best.operator} {', '.join(best.values)}".strip() if best else ""
    gained = len(gains[best]) if best else 0
    remedy = f"Widening `{written}` would add up to {gained}. " if best else ""
    return NarrowChoice(
        node=node.name,
        nodepool=node.nodepool,
        cheaper_types=len(cheaper),
        savings_per_hour=need.usd_per_hour - min(cheaper.values()),
        requirement=written,
        types_gained=gained,
        message=f"Karpenter needs {TYPES_KARPENTER_NEEDS} cheaper spot types to replace this node, "
        f"and its NodePool allows {len(cheaper)}. {remedy}Drive mode has no such minimum.",
    )
