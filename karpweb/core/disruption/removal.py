"""Deleting a drained node's NodeClaim, within the NodePool's budgets."""

from collections.abc import Iterable

from karpweb.core.disruption.actions import (
    Actions,
    AnnotateClaim,
    DeleteClaim,
    RecordEvent,
    is_deletable,
)
from karpweb.core.disruption.state import NodeRecord, NodeState, RunState, cancellation
from karpweb.core.disruption.view import ClusterView
from karpweb.core.model import keys
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import budgets


def delete_node(run: RunState, view: ClusterView, record: NodeRecord) -> Actions[None]:
    if record.state != NodeState.MARKED_FOR_DELETION:
        run.set_state(record, NodeState.MARKED_FOR_DELETION, view.now)
    claim, node = view.reader.get_claim(record.claim), view.reader.get_node(record.node)
    if claim is not None and claim.deleted_at is None:
        if claim.annotations.get(keys.REMOVING) != run.id:
            claim = yield AnnotateClaim(claim, {keys.REMOVING: run.id})
        if not is_deletable(view.reader, claim, record.node, run.id):
            raise cancellation("received-pod", f"{record.node} changed just before its deletion.")
        yield DeleteClaim(claim)
    note_deleted(run, record, view.now)
    if node is not None:
        yield RecordEvent(node, "Removed", f"karpweb run {run.id} removed this node.")


def note_deleted(run: RunState, record: NodeRecord, now: float) -> None:
    run.set_state(record, NodeState.DELETING, now, f"Deleted NodeClaim {record.claim}.")
    run.audit("nodeclaim.delete", record.claim, node=record.node)


def note_deletions(run: RunState, view: ClusterView) -> list[str]:
    """Records which deleted nodes are gone. Returns those that are still terminating."""
    terminating = []
    for record in (each for step in run.steps for each in step.nodes):
        if record.state != NodeState.DELETING:
            continue
        if record.node and view.reader.get_node(record.node):
            terminating.append(record.node)
        else:
            message = f"{record.node} is gone." if record.node else ""
            run.set_state(record, NodeState.DELETED, view.now, message)
    return terminating


def budget_left(
    run: RunState, view: ClusterView, snapshot: Snapshot, busy: Iterable[str], reason: str
) -> int:
    """How many more nodes may go while we drain or delete these. Below 0 if they are too many."""
    if (pool := snapshot.nodepools.get(run.nodepool)) is None:
        return -1
    ours = [snapshot.nodes[name] for name in busy if name in snapshot.nodes]
    # The budget has already counted those that Karpenter is terminating.
    uncounted = sum(not budgets.is_disrupted(node, snapshot) for node in ours)
    left = budgets.allowed_disruptions(pool, snapshot, view.now, reason) - uncounted
    limit = view.policy.max_concurrent_nodes
    return left if limit is None else min(left, limit - len(ours))
