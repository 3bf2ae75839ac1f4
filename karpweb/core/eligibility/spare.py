"""Capacity kept above demand after a peak."""

from karpweb.core.eligibility.usage import is_measured, requests_of
from karpweb.core.model.objects import Node, Resources
from karpweb.core.model.snapshot import Snapshot

# Decay never reaches zero, so spare room below this share of the smallest node counts as none.
NEGLIGIBLE_SHARE = 0.1


def allocatable_to_keep(nodes: list[Node], snapshot: Snapshot, peak: Resources) -> Resources:
    """The allocatable that holds the decayed peak beside the DaemonSets' pods.

    It is never more than the nodes have, and it leaves out resources with nothing spare.
    """
    pods = [pod for node in nodes for pod in snapshot.pods_on(node.name)]
    demand = requests_of(pod for pod in pods if pod.needs_moving)
    overhead = requests_of(pod for pod in pods if pod.is_node_bound)
    keep: Resources = {}
    for resource in filter(is_measured, peak):
        sizes = [size for node in nodes if (size := node.allocatable.get(resource, 0))]
        if sizes and peak[resource] - demand.get(resource, 0) > NEGLIGIBLE_SHARE * min(sizes):
            total = sum(sizes)
            usable = max(1, total - overhead.get(resource, 0))
            keep[resource] = min(total, peak[resource] * total // usable)
    return keep


def surplus_of(nodes: list[Node], keep: Resources) -> Resources:
    """How much allocatable may still go."""
    return {
        resource: sum(node.allocatable.get(resource, 0) for node in nodes) - amount
        for resource, amount in keep.items()
    }


def is_within(node: Node, surplus: Resources) -> bool:
    return all(node.allocatable.get(resource, 0) <= left for resource, left in surplus.items())
