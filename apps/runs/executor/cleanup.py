"""Ending a run: taints off, surges undone, unused replacements deleted.

It goes by what is on the cluster, so it also serves to clear what a stale worker left later.
"""

from contextlib import suppress

from django.db import transaction
from django.utils import timezone

from apps.clusters.services import load_snapshot
from apps.runs import breaker, signals
from apps.runs.circumstances import REMOVED_STATES
from apps.runs.executor import evicting, removal, surge, tainting
from apps.runs.executor.launching import note_machine
from apps.runs.executor.situation import with_fresh_workloads
from apps.runs.executor.turn import End, Turn
from apps.runs.models import Eviction, Run, Step, StepNode
from karpweb.core import keys, money
from karpweb.core.drain import fences
from karpweb.core.drain.recovery import Stage
from karpweb.core.errors import ClusterForbidden, ClusterRejected
from karpweb.core.objects import Node, NodeClaim
from karpweb.core.snapshot import Snapshot

State = StepNode.State

POLL_SECONDS = 0.5
# How long evicted pods may take to find a node before an empty replacement counts as unused.
PLACEMENT_SECONDS = 15.0
# A Node that outlives its NodeClaim by this long is not going, so it is given back.
ORPHAN_NODE_SECONDS = 120.0


def begin(turn: Turn, end: End) -> None:
    with turn.recording(phase=Run.Phase.CLEANING_UP):
        turn.save(outcome=end.status, code=end.code, message=str(end))
        if end.status in (Run.Status.FAILED, Run.Status.CANCELLED):
            turn.log("stopping", str(end))


def clean_up(turn: Turn) -> float:
    if turn.run.steps.exists():
        _give_back_nodes(turn)
        _undo_surges(turn)
        is_placing = _follow_evictions(turn) and turn.idle_seconds < PLACEMENT_SECONDS
        if is_placing:
            return POLL_SECONDS
        if not _settle_launches(turn):
            return tainting.SETTLE_SECONDS
        removal.note_deletions(turn)
    finish(turn, is_clean=True)
    return 0


def finish(turn: Turn, *, is_clean: bool) -> None:
    run, now = turn.run, timezone.now()
    with turn.recording(phase=Run.Phase.ENDED, holds_pool=False):
        if run.steps.exists():
            turn.save(realised_savings_per_hour=_realised_savings(turn))
        if run.is_finished:
            return
        unclean = "" if is_clean else " Its taints and NodeClaims go once the cluster answers."
        turn.save(status=run.outcome, finished_at=now, message=run.message + unclean)
        run.steps.filter(finished_at=None).update(status=Step.Status.STOPPED, finished_at=now)
        turn.log(run.status, run.message)
        if not run.dry_run:
            breaker.count_outcome(run)
        transaction.on_commit(lambda: signals.run_ended.send_robust(Run, run=run))


def _give_back_nodes(turn: Turn) -> None:
    rows = turn.nodes(StepNode.Action.REMOVE)
    for row in rows:
        if row.state == State.CONDEMNED:
            # The worker that condemned it may yet wake and delete it, so it must not take pods.
            # If the cluster refuses us, it refuses that worker too.
            with suppress(ClusterForbidden, ClusterRejected):
                removal.delete_if_empty(turn, row, turn.gateway.get_node(row.node))
    claims = turn.claims_beside(rows)
    going = [
        row.node
        for row in rows
        if row.state == State.DELETING
        and (row.claim in claims or turn.seconds_since(row.changed_at) < ORPHAN_NODE_SECONDS)
    ]
    launched = [row.node for row in turn.nodes(StepNode.Action.LAUNCH) if row.state != State.KEPT]
    tainting.apply_taints(turn, {}, leave=[*going, *launched])
    for name in _taken_out_of_pool(turn) - {*going, *launched}:
        if node := turn.gateway.get_node(name):
            tainting.set_taint(turn, node, None)
    for row in rows:
        if row.state in (State.PLANNED, State.DRAINING, State.CONDEMNED):
            turn.move(row, State.KEPT, f"Left {row.node} in service.")


def _taken_out_of_pool(turn: Turn) -> set[str]:
    """Nodes that lost the pool's label while they bore our taint."""
    nodes = (load_snapshot(turn.cluster) or Snapshot()).nodes.values()
    tainted = (node for node in nodes if fences.is_tainted_by(node, turn.run_id))
    return {node.name for node in tainted if node.nodepool != turn.run.nodepool}


def _undo_surges(turn: Turn) -> None:
    snapshot = load_snapshot(turn.cluster) or Snapshot()
    marked = (
        key
        for key, workload in snapshot.workloads.items()
        if workload.annotations.get(keys.SURGED) == turn.run_id
    )
    for key in {*turn.run.surged, *marked}:
        surge.undo(turn, key)


def _follow_evictions(turn: Turn) -> bool:
    """Whether an evicted pod may still need one of our launches, or a call is still in doubt."""
    rows = list(evicting.open_evictions(turn))
    snapshot = load_snapshot(turn.cluster) or Snapshot()
    view = with_fresh_workloads(turn, snapshot, {row.workload for row in rows})
    stages = {evicting.follow(turn, row, view).stage for row in rows}
    in_doubt = any(row.pk and row.state == Eviction.State.INTENDED for row in rows)
    unplaced = bool(stages & {Stage.UNPLACED, Stage.UNSCHEDULABLE})
    return in_doubt or (unplaced and bool(turn.nodes(StepNode.Action.LAUNCH)))


def _settle_launches(turn: Turn) -> bool:
    rows = turn.nodes(StepNode.Action.LAUNCH)
    claims, pools = turn.claims_beside(rows), {row.nodepool for row in rows}
    listed = [node for pool in pools for node in turn.gateway.list_nodes(pool)]
    nodes = Snapshot.of([*listed, *claims.values()])
    node_of = {claim.name: node for node in listed if (claim := nodes.claim_of(node))}
    settled = [_settle_launch(turn, r, claims.get(r.claim), node_of.get(r.claim)) for r in rows]
    return all(settled)


def _settle_launch(turn: Turn, row: StepNode, claim: NodeClaim | None, node: Node | None) -> bool:
    """False while its node, just fenced, must be watched for a pod that was on its way."""
    if claim is None or claim.deleted_at is not None:
        if row.state == State.CONDEMNED:
            turn.move(row, State.DELETING)
        elif row.state in (State.PLANNED, State.CREATED, State.READY):
            turn.move(row, State.LOST)
        return True
    if node is not None:
        note_machine(turn, row, node)
        if row.state == State.KEPT or removal.is_in_use(turn, node):
            _hand_over(turn, row, claim, node)
            return True
        if fences.fence(turn.run_id) not in node.taints:
            _condemn(turn, row)
            tainting.set_taint(turn, node, fences.fence(turn.run_id))
            return False
    _condemn(turn, row)
    return removal.delete_if_empty(turn, row, node)


def _condemn(turn: Turn, row: StepNode) -> None:
    """Only the first time is progress, or a deletion that keeps failing would never time out."""
    if row.state != State.CONDEMNED:
        turn.move(row, State.CONDEMNED)


def _hand_over(turn: Turn, row: StepNode, claim: NodeClaim, node: Node) -> None:
    """Without the run's mark, the node's hold is lifted like any other that is not wanted."""
    if keys.RUN in claim.annotations:
        turn.save()
        turn.gateway.annotate_claim(claim, {keys.RUN: None})
    if keys.RUN in node.annotations or fences.is_tainted_by(node, turn.run_id):
        tainting.set_taint(turn, node, None, {keys.RUN: None})
    if row.state != State.KEPT:
        turn.move(row, State.KEPT)


def _realised_savings(turn: Turn) -> float | None:
    removals, launches = turn.nodes(StepNode.Action.REMOVE), turn.nodes(StepNode.Action.LAUNCH)
    freed = [row.usd_per_hour for row in removals if row.state in REMOVED_STATES]
    staying = (State.CREATED, State.READY, State.KEPT)
    added = [row.usd_per_hour for row in launches if row.state in staying]
    saved = money.total(freed, less=added)
    return None if saved is None else round(saved, 6)
