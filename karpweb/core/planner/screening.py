"""What keeps a node whatever the rest of the cluster looks like."""

from collections.abc import Collection, Iterator

from karpweb.core.eligibility import codes
from karpweb.core.eligibility.inputs import NodeEligibility
from karpweb.core.model import keys
from karpweb.core.model.objects import Node
from karpweb.core.model.plan import Blocker
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.planner.economics import has_bad_cost
from karpweb.core.planner.outcomes import BlockerCode
from karpweb.core.policy.budgets import is_leaving
from karpweb.core.scheduling import unmodelled


def screen(
    snapshot: Snapshot, node_eligibility: NodeEligibility, *, explain: bool
) -> tuple[dict[str, list[Blocker]], set[str]]:
    """Each node's blockers, from the rules and the planner, and the nodes that get no figures."""
    workloads = snapshot.workloads.items()
    pinned = {key for key, it in workloads if it.template and "nodeName" in it.template.unmodelled}
    blockers, immovable = {}, set()
    for name, node in snapshot.nodes.items():
        given = node_eligibility.blockers.get(name) or _out_of_reach(node, snapshot)
        found = list(_unplannable(node, snapshot, pinned)) if explain or not given else []
        if name in node_eligibility.due:
            found = [it for it in found if it.code != BlockerCode.RESERVED]
        if is_leaving(node, snapshot) or any(it.code != BlockerCode.RESERVED for it in found):
            immovable.add(name)
        if found:
            stated = {(blocker.code, blocker.object) for blocker in given}
            found.sort(key=lambda blocker: blocker.object)
            given = given + [it for it in found if (it.code, it.object) not in stated]
        if given:
            blockers[name] = given
    return blockers, immovable


def _unplannable(node: Node, snapshot: Snapshot, pinned: Collection[str]) -> Iterator[Blocker]:
    """Finds reservations, bad annotations and pods whose placement is not modelled."""
    if node.capacity_type == keys.RESERVED:
        message = "It runs on a capacity reservation, which is paid for whether used or not."
        yield Blocker(BlockerCode.RESERVED.value, message, node.name)
    if has_bad_cost(node.annotations):
        yield _bad_cost(f"Node {node.name}", node.name)
    for pod in snapshot.movable_on(node.name):
        if pod.annotations and has_bad_cost(pod.annotations):
            yield _bad_cost(f"Pod {pod.key}", pod.key)
        elif pinned and (workload := snapshot.workload_key(pod)) in pinned:
            message = f"The template of {workload} names a node, so its pods cannot move."
            yield Blocker("unmodelled", message, pod.key, remedy="Remove its nodeName.")
        elif blocker := unmodelled(pod, snapshot):
            yield blocker


def _out_of_reach(node: Node, snapshot: Snapshot) -> list[Blocker]:
    """Blocks an unmanaged or leaving node, whatever the eligibility rules said."""
    if not node.nodepool:
        return [Blocker(codes.UNMANAGED, "No Karpenter NodePool manages this node.", node.name)]
    if is_leaving(node, snapshot):
        return [Blocker(codes.LEAVING, "It is being removed already.", node.name)]
    return []


def _bad_cost(subject: str, key: str) -> Blocker:
    message = f"{subject} has a {keys.EVICTION_COST} that is not an amount of USD, 0 or more."
    return Blocker(codes.BAD_ANNOTATION, message, key, remedy="Correct the annotation.")
