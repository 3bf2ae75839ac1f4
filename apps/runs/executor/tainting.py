"""Putting a run's taints on nodes and taking them off."""

from collections.abc import Collection, Mapping, Sequence

from apps.runs.executor.turn import Turn
from karpweb.core import keys
from karpweb.core.drain import fences
from karpweb.core.drain.sparse import sparse_nodes_in
from karpweb.core.errors import ClusterConflict
from karpweb.core.gateway import AnnotationPatch
from karpweb.core.objects import Node, Taint
from karpweb.core.plan import Step
from karpweb.core.snapshot import Snapshot

# Long enough for a pod that the scheduler had already placed to show up on its node.
SETTLE_SECONDS = 3.0
CONFLICT_TRIES = 5


def planned_taints(
    turn: Turn, draining: Sequence[str], sparse: Sequence[str] = ()
) -> dict[str, Taint]:
    upcoming, fenced_at = turn.run.upcoming_nodes, turn.run.fenced_at
    return fences.wanted_taints(turn.run_id, draining, upcoming, fenced_at, turn.now, sparse)


def sparse_nodes_for(turn: Turn, step: Step, snapshot: Snapshot) -> list[str]:
    return sparse_nodes_in(turn.run.nodepool, snapshot, turn.policy) if step.moves else []


def apply_taints(turn: Turn, wanted: Mapping[str, Taint], leave: Collection[str] = ()) -> None:
    """Make `wanted` the run's only taints, but for nodes in `leave` and those on their way out."""
    fenced = [name for name, taint in wanted.items() if taint.key == keys.CONSOLIDATING_TAINT]
    turn.save(fenced_at=dict.fromkeys(fenced, turn.now) | turn.run.fenced_at)
    nodes = turn.gateway.list_nodes(turn.run.nodepool)
    # Lifting first, so that the pool is never more fenced than either plan has it.
    for node in sorted(nodes, key=lambda node: node.name in wanted):
        taint = wanted.get(node.name)
        if node.name in leave or node.deleted_at is not None:
            continue
        if taint not in node.taints if taint else fences.is_tainted_by(node, turn.run_id):
            set_taint(turn, node, taint)


def set_taint(
    turn: Turn, node: Node, taint: Taint | None, annotations: AnnotationPatch | None = None
) -> None:
    """None lifts this run's taint, and never that of a later run."""
    for tries_left in reversed(range(CONFLICT_TRIES)):
        changes = taint is not None or fences.is_tainted_by(node, turn.run_id)
        taints = fences.taints_with(node, taint) if changes else None
        turn.save()
        try:
            turn.gateway.update_node(node, taints=taints, annotations=annotations)
        except ClusterConflict:
            if not tries_left:
                raise
            if (latest := turn.gateway.get_node(node.name)) is None:
                return
            node = latest
        else:
            return
