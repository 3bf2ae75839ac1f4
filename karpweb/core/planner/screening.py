"""What keeps a node whatever the rest of the cluster looks like."""

from collections.abc import Iterator

from karpweb.core.model import keys
from karpweb.core.model.objects import Node, Pod
from karpweb.core.model.plan import Blocker
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.planner.economics import has_bad_cost
from karpweb.core.planner.outcomes import BlockerCode
from karpweb.core.policy.budgets import is_leaving
from karpweb.core.scheduling import unmodelled


class NodeChecks:
    """Finds reservations, bad annotations and pods whose placement is not modelled."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._has_odd_templates = any(
            each.template and each.template.unmodelled for each in snapshot.workloads.values()
        )

    def blockers(self, node: Node) -> list[Blocker]:
        found = list(self._of_node(node))
        for pod in self._snapshot.pods_on(node.name):
            if (blocker := self._of_pod(pod)) and pod.needs_moving:
                found.append(blocker)
        return sorted(found, key=lambda blocker: blocker.object)

    def _of_node(self, node: Node) -> Iterator[Blocker]:
        if node.capacity_type == keys.RESERVED:
            message = "It runs on a capacity reservation, which is paid for whether used or not."
            yield Blocker(BlockerCode.RESERVED.value, message, node.name)
        if has_bad_cost(node.annotations):
            yield _bad_cost(f"Node {node.name}", node.name)

    def _of_pod(self, pod: Pod) -> Blocker | None:
        if pod.annotations and has_bad_cost(pod.annotations):
            return _bad_cost(f"Pod {pod.key}", pod.key)
        if self._has_odd_templates:
            workload = self._snapshot.workload_of(pod)
            if workload and workload.template and "nodeName" in workload.template.unmodelled:
                message = f"The template of {workload.key} names a node, so its pods cannot move."
                return Blocker("unmodelled", message, pod.key, remedy="Remove its nodeName.")
        return unmodelled(pod, self._snapshot)


def out_of_reach(node: Node, snapshot: Snapshot) -> list[Blocker]:
    """Blocks an unmanaged or leaving node, whatever the eligibility rules said."""
    if not node.nodepool:
        return [Blocker("unmanaged", "No Karpenter NodePool manages this node.", node.name)]
    if is_leaving(node, snapshot):
        return [Blocker("leaving", "It is being removed already.", node.name)]
    return []


def _bad_cost(subject: str, key: str) -> Blocker:
    message = f"{subject} has a {keys.EVICTION_COST} that is not an amount of USD, 0 or more."
    return Blocker("bad-annotation", message, key, remedy="Correct the annotation.")
