"""Nodes with few pods, which a later run is likely to remove.

The scheduler prefers just these, so a pod evicted today would be evicted again from there.
"""

from karpweb.core.eligibility import protection as marks
from karpweb.core.eligibility import replicas
from karpweb.core.eligibility.pods import pins_node
from karpweb.core.model import keys
from karpweb.core.model.objects import Node
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import Policy

# Of the pool's average number of pods for each CPU.
SPARSE_SHARE = 0.6
MAX_SPARSE_NODES = 50


def sparse_nodes(nodepool: str, snapshot: Snapshot, policy: Policy) -> list[str]:
    """The names of the pool's sparse nodes, sparsest first."""
    working = [
        (node, len(snapshot.movable_on(node.name)), cpu)
        for node in snapshot.nodes_in(nodepool)
        if node.ready and node.deleted_at is None and (cpu := node.allocatable.get("cpu"))
    ]
    all_pods, all_cpu = sum(each[1] for each in working), sum(each[2] for each in working)
    found = [
        (pods / cpu, node.name)
        for node, pods, cpu in working
        if pods / cpu < SPARSE_SHARE * all_pods / all_cpu and not _stays(node, snapshot, policy)
    ]
    return [name for _, name in sorted(found)[:MAX_SPARSE_NODES]]


def _stays(node: Node, snapshot: Snapshot, policy: Policy) -> bool:
    """Whether no run will remove the node, however empty. A Job keeps one only for a while."""
    pods = snapshot.pods_on(node.name)
    return (
        keys.RUN in node.annotations
        or node.capacity_type == keys.RESERVED
        or marks.is_protected(node)
        or any(pins_node(pod, policy) and not replicas.is_job(pod) for pod in pods)
    )
