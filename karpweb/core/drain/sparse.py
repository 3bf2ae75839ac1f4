"""Nodes with few pods, which a later run is likely to remove.

The scheduler prefers just these, so a pod evicted today would be evicted again from there.
"""

from collections.abc import Callable, Collection, Iterable

from karpweb.core import keys
from karpweb.core.gates import marks, replicas
from karpweb.core.gates.pods import pins_node
from karpweb.core.objects import Node, Pod
from karpweb.core.policy import Policy
from karpweb.core.snapshot import Snapshot

# Of the pool's average number of pods for each CPU.
SPARSE_SHARE = 0.6
MAX_SPARSE_NODES = 50


def sparse_nodes(
    counts: Iterable[tuple[Node, int]], pods_on: Callable[[str], Collection[Pod]], policy: Policy
) -> list[str]:
    """Sparsest first. `counts` has a pool's nodes, each with its number of movable pods."""
    working = [
        (node, count, node.allocatable["cpu"])
        for node, count in counts
        if node.ready and node.deleted_at is None and node.allocatable.get("cpu")
    ]
    pods, cpu = sum(each[1] for each in working), sum(each[2] for each in working)
    found = [
        (count / size, node.name)
        for node, count, size in working
        if count / size < SPARSE_SHARE * pods / cpu and not _stays(node, pods_on(node.name), policy)
    ]
    return [name for _, name in sorted(found)[:MAX_SPARSE_NODES]]


def sparse_nodes_in(nodepool: str, snapshot: Snapshot, policy: Policy) -> list[str]:
    counts = (
        (node, sum(pod.needs_moving for pod in snapshot.pods_on(node.name)))
        for node in snapshot.nodes_in(nodepool)
    )
    return sparse_nodes(counts, snapshot.pods_on, policy)


def _stays(node: Node, pods: Collection[Pod], policy: Policy) -> bool:
    """Such a node is a good home, however empty. A Job keeps one only for a while."""
    return (
        keys.RUN in node.annotations
        or node.capacity_type == keys.RESERVED
        or marks.is_kept(node)
        or marks.user_protects(node, None)
        or any(pins_node(pod, policy) and not replicas.is_job(pod) for pod in pods)
    )
