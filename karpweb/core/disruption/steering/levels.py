"""Which of a pool's nodes should empty, and how much each is avoided."""

from collections.abc import Mapping, Sequence

from karpweb.core.disruption.steering.occupancy import Occupancy, soft_keys
from karpweb.core.eligibility.expected import free_on, room_for
from karpweb.core.eligibility.protection import is_protected
from karpweb.core.model import keys
from karpweb.core.model.objects import Node
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing.catalog import Catalog

# The nodes with the fewest lasting pods for their price are steered, up to the last of these
# shares of the pool's cost. A node has one level for each share that it is within.
SHARES = (0.05, 0.12, 0.22, 0.35, 0.55, 0.75)
# Each level makes a node count as this much emptier, so that near equals do not trade places.
STICKINESS = 0.05
# A soft rule keeps an untainted node with room in each of its domains, or this many if by node.
OPEN_NODES = 5


def taint_count(node: Node) -> int:
    """How many of steering's taints the node has."""
    return sum(taint.key in keys.STEERING_TAINTS for taint in node.taints)


def taints_for(level: int) -> int:
    """The lowest levels get none. They only order scale-ins, so that whole nodes empty."""
    return max(level - (len(SHARES) - len(keys.STEERING_TAINTS)), 0)


def wanted_levels(
    nodes: Sequence[Node],
    occupancy: Mapping[str, Occupancy],
    catalog: Catalog,
    earlier: Mapping[str, int],
) -> dict[str, int]:
    """By node name, emptiest first. Nodes whose going would save nothing are left out."""
    ranked = []
    for node in nodes:
        its, price = occupancy[node.name], catalog.saving_of(node)
        if price and not (its.is_pinned or is_protected(node) or keys.RUN in node.annotations):
            weight = 1 - STICKINESS * earlier.get(node.name, 0)
            ranked.append((its.lasting * weight / price, price, node.name))
    total, before, levels = sum(price for _, price, _ in ranked), 0.0, {}
    for _, price, name in sorted(ranked):
        levels[name] = sum(before < share * total for share in SHARES)
        before += price
    return levels


def needed_by_soft_rules(
    nodes: Sequence[Node],
    levels: Mapping[str, int],
    occupancy: Mapping[str, Occupancy],
    snapshot: Snapshot,
) -> set[str]:
    """The nodes that must have no taint, since kube-scheduler weighs one above any soft rule."""
    specs = {spec for node in nodes for spec in occupancy[node.name].with_soft_rules}
    best_first = sorted(nodes, key=lambda node: levels.get(node.name, 0)) if specs else []
    free = {node.name: free_on(node, snapshot) for node in best_first}
    needed: set[str] = set()
    for spec in specs:
        for key in soft_keys(spec):
            best: dict[str | None, str] = {}
            for node in best_first:
                domain = node.labels.get(key)
                if domain not in best and room_for(spec, node, free[node.name]):
                    best[domain] = node.name
                if key == keys.HOSTNAME and len(best) == OPEN_NODES:
                    break
            needed.update(best.values())
    return needed
