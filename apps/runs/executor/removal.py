"""Deleting a drained node's NodeClaim: the one act of a run that nothing can undo."""

from collections.abc import Iterable

from apps.runs.executor.turn import Turn
from apps.runs.models import StepNode
from karpweb.core import budgets
from karpweb.core.drain import fences
from karpweb.core.gates import marks
from karpweb.core.objects import Node, NodePool, Pod
from karpweb.core.snapshot import Snapshot

State = StepNode.State


def occupants(pods: list[Pod]) -> list[Pod]:
    """The pods that keep a node from being deleted, terminating ones included."""
    return [pod for pod in pods if not pod.is_node_bound and not pod.is_finished]


def is_in_use(turn: Turn, node: Node) -> bool:
    return marks.is_kept(node) or bool(occupants(turn.gateway.list_pods(node_name=node.name)))


def delete_if_empty(turn: Turn, row: StepNode, node: Node | None) -> bool:
    """The node must be fenced and `row` CONDEMNED, which tells a successor to keep the fence up."""
    claim = turn.gateway.get_claim(row.claim)
    if claim is not None and claim.deleted_at is None:
        if node and (fences.fence(turn.run_id) not in node.taints or is_in_use(turn, node)):
            return False
        turn.save()
        turn.gateway.delete_claim(claim)
    with turn.recording():
        turn.move(row, State.DELETING, f"Deleted NodeClaim {row.claim}.")
        turn.audit("nodeclaim.delete", row.claim, node=row.node)
    if node is not None:
        turn.gateway.record_event(node, "Removed", f"karpweb run {turn.run_id} removed this node.")
    return True


def note_deletions(turn: Turn) -> list[str]:
    """Returns the nodes that are still terminating."""
    lingering = []
    for row in StepNode.objects.filter(step__run=turn.run, state=State.DELETING):
        if row.node and turn.gateway.get_node(row.node):
            lingering.append(row.node)
        else:
            turn.move(row, State.DELETED, f"{row.node} is gone." if row.node else "")
    return lingering


def budget_beside(
    busy: Iterable[str], pool: NodePool, view: Snapshot, turn: Turn, reason: str
) -> int:
    """How many more nodes may go while we drain or delete these. Below 0 if they are too many."""
    ours = [view.nodes[name] for name in busy if name in view.nodes]
    # The budget has already counted those that Karpenter is terminating.
    uncounted = sum(node.ready and not budgets.is_leaving(node, view) for node in ours)
    left = budgets.allowed_disruptions(pool, view, turn.now, reason) - uncounted
    most = turn.policy.max_concurrent_nodes
    return left if most is None else min(left, most - len(ours))
