"""The last phase: the run removes its own marks, and records what became of its nodes."""

from msgspec.structs import replace

from karpweb.core.disruption import evicting, marks, removal, surge, taints
from karpweb.core.disruption.actions import Actions, Scale
from karpweb.core.disruption.launching import note_node
from karpweb.core.disruption.recovery import Stage
from karpweb.core.disruption.state import (
    REMOVED_STATES,
    End,
    EvictionState,
    NodeRecord,
    NodeState,
    Phase,
    RunState,
    Status,
    StepStatus,
)
from karpweb.core.disruption.view import ClusterView
from karpweb.core.model import keys, money
from karpweb.core.model.errors import (
    ClusterConflict,
    ClusterError,
    ClusterForbidden,
    ClusterUnavailable,
)
from karpweb.core.model.objects import Node
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing.catalog import Catalog

POLL_SECONDS = 0.5
RETRY_SECONDS = 2.0
# How long a run goes on trying a cluster that does not answer, or that refuses its clean-up.
UNREACHABLE_SECONDS = 120.0
# How long evicted pods may take to find a node before an empty launch counts as unused.
PLACEMENT_SECONDS = 15.0
# Kinds of event.
MARKS_LEFT, MARKS_REMOVED = "marks-left", "marks-removed"

_OPEN_STATES = (NodeState.PLANNED, NodeState.CREATED, NodeState.READY, NodeState.DRAINING)


def begin(run: RunState, end: End, now: float) -> None:
    run.phase, run.progressed_at = Phase.CLEANING_UP, now
    run.outcome, run.code, run.message = end.status, end.code, str(end)
    if end.status in (Status.FAILED, Status.CANCELLED):
        run.log("stopping", str(end))


def clean_up(run: RunState, view: ClusterView) -> Actions[float]:
    try:
        delay = (yield from _remove_marks(run, view)) if run.steps else None
    except ClusterError as error:
        return retry_or_give_up(run, view.now, str(error))
    if delay is None:
        _finish(run, view.now)
    elif view.idle_seconds > UNREACHABLE_SECONDS:
        return retry_or_give_up(run, view.now, "they keep coming back")
    return delay or 0


def retry_or_give_up(run: RunState, now: float, cause: str = "an unexpected fault") -> float:
    """Ends the run if its clean-up has failed for too long. The mark controller does the rest."""
    if not run.steps:
        _finish(run, now)
    elif run.idle_seconds(now) > UNREACHABLE_SECONDS:
        run.log(MARKS_LEFT, f"Not all marks could be removed: {cause}")
        run.message += " Its taints and NodeClaims go once the cluster allows it."
        _finish(run, now)
    return RETRY_SECONDS


def note_late_clean_up(run: RunState, snapshot: Snapshot, catalog: Catalog, now: float) -> None:
    """Corrects the record of a run that gave up, once the snapshot shows none of its marks."""
    _note_nodes(run, snapshot, catalog, now)
    run.surged, run.realised_savings_per_hour = [], _realised_savings(run)
    run.log(MARKS_REMOVED, "The marks that it left are gone.")


def _realised_savings(run: RunState) -> float | None:
    """What the removed nodes cost an hour, less the launched ones that stayed. None if unknown."""
    staying = (NodeState.CREATED, NodeState.READY, NodeState.KEPT)
    freed = [each.usd_per_hour for each in run.removals if each.state in REMOVED_STATES]
    added = [each.usd_per_hour for each in run.launches if each.state in staying]
    saved = money.total(freed, less=added)
    return None if saved is None else round(saved, 6)


def _remove_marks(run: RunState, view: ClusterView) -> Actions[float | None]:
    """Returns the seconds until it should look again, or None when no mark is left."""
    wanted = marks.WantedMarks(ended_runs=frozenset({run.id}))
    snapshot = view.with_machines(view.last_snapshot())
    try:
        snapshot = _with_marked_objects(run, view, snapshot)
    except ClusterForbidden:
        untainting = marks.mark_changes(snapshot, replace(wanted, only_taints=True), view.now)
        yield from _apply(run, view, untainting)
        raise
    stages = {evicting.follow(run, view, it, snapshot).stage for it in run.open_evictions}
    # A call that got no answer may still land.
    in_doubt = {it.workload for it in run.evictions if it.state == EvictionState.INTENDED}
    in_doubt.update(set(run.surged) - run.confirmed_surges)
    is_placing = bool(run.launches and stages & {Stage.UNPLACED, Stage.UNSCHEDULABLE})
    must_wait = (in_doubt or is_placing) and view.idle_seconds < PLACEMENT_SECONDS
    _note_nodes(run, snapshot, view.prices(), view.now)
    changes = marks.mark_changes(snapshot, wanted, view.now)
    if must_wait:
        # An evicted pod may need the run's launches, and its workload the second replica.
        changes = [
            each
            for each in changes
            if keys.RUN not in each.subject.annotations and each.subject.key not in in_doubt
        ]
    yield from _apply(run, view, changes)
    if must_wait:
        return POLL_SECONDS
    if run.id in marks.runs_with_marks(snapshot):
        is_settling = any(it.state == NodeState.MARKED_FOR_DELETION for it in run.launches)
        return taints.SETTLE_SECONDS if is_settling else POLL_SECONDS
    run.surged = []
    removal.note_deletions(run, view)
    return None


def _with_marked_objects(run: RunState, view: ClusterView, snapshot: Snapshot) -> Snapshot:
    """The snapshot with the pods of the run's launches, and its workloads, as they are now."""
    launched = [
        name for name, node in snapshot.nodes.items() if _is_launched_by(run, node, snapshot)
    ]
    marked = (key for key, each in snapshot.workloads.items() if marks.surging_run(each) == run.id)
    workloads = {*run.surged, *marked, *(each.workload for each in run.open_evictions)}
    return view.refreshed(snapshot, nodes=launched, workloads=sorted(workloads))


def _is_launched_by(run: RunState, node: Node, snapshot: Snapshot) -> bool:
    claim = snapshot.claim_of(node)
    return claim is not None and claim.annotations.get(keys.RUN) == run.id


def _apply(run: RunState, view: ClusterView, changes: list[marks.MarkChange]) -> Actions[None]:
    """Tries every change, and then raises the first refusal."""
    errors = []
    launches = {each.claim: each for each in run.launches}
    for change in changes:
        record = launches.get(change.subject.name) if change.removes_launch else None
        # Only the first time is progress, or a deletion that keeps failing would never time out.
        if record is not None and record.state != NodeState.MARKED_FOR_DELETION:
            run.set_state(record, NodeState.MARKED_FOR_DELETION, view.now)
        try:
            for write in change.writes:
                yield write
                if isinstance(write, Scale):
                    surge.note_undone(run, write, view.now)
        except ClusterConflict:
            continue
        except ClusterUnavailable:
            raise
        except ClusterError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def _note_nodes(run: RunState, snapshot: Snapshot, catalog: Catalog, now: float) -> None:
    """Records what has become of the nodes that the run has not finished with."""
    for record in run.launches:
        if record.state in (*_OPEN_STATES, NodeState.MARKED_FOR_DELETION):
            _note_launch(run, record, snapshot, catalog, now)
    for record in run.removals:
        claim, node = snapshot.claims.get(record.claim), snapshot.nodes.get(record.node)
        is_deleted = claim is None or claim.deleted_at is not None
        if record.state == NodeState.MARKED_FOR_DELETION and is_deleted:
            removal.note_deleted(run, record, now)
        elif record.state in (*_OPEN_STATES, NodeState.MARKED_FOR_DELETION) and (
            node is None or is_deleted or not taints.is_tainted_by(node, run.id)
        ):
            run.set_state(record, NodeState.KEPT, now, f"Left {record.node} in service.")


def _note_launch(
    run: RunState, record: NodeRecord, snapshot: Snapshot, catalog: Catalog, now: float
) -> None:
    claim = snapshot.claims.get(record.claim)
    if claim is not None and (node := snapshot.nodes.get(claim.node_name)) is not None:
        note_node(record, node, catalog)
    if claim is not None and claim.deleted_at is None:
        if claim.annotations.get(keys.RUN) != run.id:
            run.set_state(record, NodeState.KEPT, now)
    elif record.state == NodeState.MARKED_FOR_DELETION:
        removal.note_deleted(run, record, now)
    else:
        run.set_state(record, NodeState.LOST, now)


def _finish(run: RunState, now: float) -> None:
    assert run.outcome is not None
    run.phase = Phase.ENDED
    run.realised_savings_per_hour = _realised_savings(run) if run.steps else None
    # The first release sent a finished run through its clean-up again if it had left marks.
    if run.finished_at is not None:
        return
    run.status, run.finished_at = run.outcome, now
    for step in run.steps:
        if step.finished_at is None:
            step.status, step.finished_at = StepStatus.STOPPED, now
    run.log(run.status, run.message)
