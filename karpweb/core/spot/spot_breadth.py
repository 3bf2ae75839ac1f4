"""Oversized spot nodes that Karpenter keeps because their NodePool allows too few types."""

from itertools import takewhile

from msgspec import Struct

from karpweb.core.eligibility.usage import requests_of
from karpweb.core.model import keys
from karpweb.core.model.objects import Node, Pod
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.pricing.strategies import FEWEST_TYPES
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
    choices = []
    for pool in snapshot.nodepools.values():
        nodes = [node for node in snapshot.nodes_in(pool.name) if node.capacity_type == keys.SPOT]
        if not nodes:
            continue
        types = instance_types_of(pool, snapshot, catalog)
        for node in nodes:
            pods, price = snapshot.movable_on(node.name), catalog.price_of(node)
            if pods and price and (choice := _choice_for(node, pods, price, types)):
                choices.append(choice)
    return choices


def _choice_for(
    node: Node, pods: list[Pod], price: float, types: InstanceTypes
) -> NarrowChoice | None:
    requests, specs = requests_of(pods) | {"pods": len(pods)}, {pod.spec for pod in pods}
    cheaper: dict[str, float] = {}

    def adds_a_type(template: NodeTemplate) -> bool:
        return (
            template.offering.capacity_type == keys.SPOT
            and template.offering.launchable
            and template.offering.instance_type not in cheaper
            and all(template.room.get(name, 0) >= most for name, most in requests.items())
            and all(template.suits(spec, if_unknown=False) for spec in specs)
        )

    for each in takewhile(lambda each: each.usd_per_hour < price, types.templates):
        if adds_a_type(each):
            cheaper[each.offering.instance_type] = each.usd_per_hour
            if len(cheaper) >= TYPES_KARPENTER_NEEDS:
                return None
    if not cheaper:
        return None
    gains = types.ruled_out(price, adds_a_type)
    best = max(gains, key=lambda requirement: len(gains[requirement]), default=None)
    written = f"{best.key} {best.operator} {', '.join(best.values)}".strip() if best else ""
    gained = len(gains[best]) if best else 0
    remedy = f"Widening `{written}` would add up to {gained}. " if best else ""
    return NarrowChoice(
        node=node.name,
        nodepool=node.nodepool,
        cheaper_types=len(cheaper),
        savings_per_hour=price - min(cheaper.values()),
        requirement=written,
        types_gained=gained,
        message=f"Karpenter needs {TYPES_KARPENTER_NEEDS} cheaper spot types to replace this node, "
        f"and its NodePool allows {len(cheaper)}. {remedy}Drive mode needs at most {FEWEST_TYPES}.",
    )
