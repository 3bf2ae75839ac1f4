"""Draining a step's nodes. Each turn reads them afresh, checks every rule and evicts a few pods."""

from django.utils import timezone

from apps.runs.executor import batching, drain_checks, evicting, removal, surge, tainting
from apps.runs.executor.drain_state import NO_ROOM, Drain, Waiting
from apps.runs.executor.situation import observed_snapshot
from apps.runs.executor.turn import Turn, cancellation, failure
from apps.runs.models import Eviction, Run, Step, StepNode
from karpweb.core.drain import fences
from karpweb.core.drain.recovery import Stage
from karpweb.core.gates import codes
from karpweb.core.policy.durations import format_duration

State = StepNode.State

POLL_SECONDS = 0.5
# The observer's picture lags a little, so a lack of room or a rollout must last this long to count.
LAG_SECONDS = 15.0
# A terminating pod may use its grace period in full, and the kubelet needs a moment more.
AFTER_GRACE_SECONDS = 60.0


def drain(turn: Turn) -> float:
    step = turn.step
    if step.tainted_at is None:
        _taint(turn, step)
        return tainting.SETTLE_SECONDS if step.planned.remove else 0
    turn.check_stop()
    state = Drain(turn)
    try:
        _proceed(state)
    except Waiting as waiting:
        _check_patience(state, waiting)
        turn.report(str(waiting))
        return POLL_SECONDS
    upcoming = turn.run.upcoming_steps[1:]
    with turn.recording(phase=Run.Phase.PLANNING, upcoming_steps=upcoming, message="Planning."):
        step.status, step.finished_at = Step.Status.DONE, timezone.now()
        step.save()
        turn.log("step-done", f"Step {step.number} is done.")
    return 0


def _taint(turn: Turn, step: Step) -> None:
    if names := step.planned.remove:
        turn.check_stop()
        earlier = [row.node for row in turn.nodes(StepNode.Action.REMOVE) if row.node not in names]
        sparse = tainting.sparse_nodes_for(turn, step.planned, observed_snapshot(turn))
        tainting.apply_taints(turn, tainting.planned_taints(turn, names, sparse), leave=earlier)
    with turn.recording():
        step.tainted_at = timezone.now()
        step.save()
        if names:
            turn.log("tainted", f"Tainted {', '.join(names)}.")


def _proceed(state: Drain) -> None:
    """Returns only when the step is done."""
    _undo_spent_surges(state)
    unplaced = _follow_evictions(state)
    for row in state.rows_in(State.CONDEMNED):
        _delete(state, row)
    if state.standing or state.pods:
        drain_checks.check_nodes(state)
        drain_checks.check_gates(state)
        _lift_old_fences(state)
        _start_nodes_within_budget(state)
        _delete_drained_nodes(state)
    if unplaced:
        raise Waiting(f"Waiting for the replacement of {unplaced.pod} to be placed.")
    batching.evict_some(state)
    if state.open_evictions:
        raise Waiting(f"Waiting for the replacement of {state.open_evictions[0].pod} to be Ready.")
    if state.standing or state.pods:
        names = [row.node for row in state.standing] or [state.pods[0].key]
        raise Waiting(f"Draining {', '.join(names)}.")


def _check_patience(state: Drain, waiting: Waiting) -> None:
    turn, timeout = state.turn, state.turn.policy.drain_timeout_seconds
    # Neither is a failure: on a busy cluster other pods often take the room, and none is harmed.
    is_overtaken = waiting.code == NO_ROOM and not state.open_evictions
    if turn.idle_seconds > LAG_SECONDS and (is_overtaken or waiting.code == codes.ROLLOUT):
        raise cancellation(waiting.code, str(waiting))
    pods = (pod for row in state.rows for pod in state.view.pods_on(row.node))
    grace_ends_at = max((pod.deleted_at or 0.0 for pod in pods), default=0.0)
    if turn.idle_seconds > timeout and turn.now > grace_ends_at + AFTER_GRACE_SECONDS:
        end = cancellation if waiting.code == codes.BUDGET else failure
        raise end(waiting.code, f"No progress for {format_duration(timeout)}. {waiting}")


def _undo_spent_surges(state: Drain) -> None:
    """For a worker that died between an eviction and scaling back."""
    evicted = {row.workload for row in state.open_evictions if row.state == Eviction.State.EVICTED}
    if spent := sorted(evicted & set(state.run.surged)):
        for key in spent:
            surge.undo(state.turn, key)
        raise Waiting(f"Scaling {spent[0]} back.")


def _follow_evictions(state: Drain) -> Eviction | None:
    """Returns one whose replacement has no node yet."""
    unplaced, still_open = None, []
    for row in state.open_evictions:
        stage, replacement = evicting.follow(state.turn, row, state.view)
        if stage == Stage.UNSCHEDULABLE and replacement:
            raise failure("unschedulable", f"The scheduler found no room for {replacement.key}.")
        if stage == Stage.UNPLACED:
            unplaced = row
        if stage != Stage.WHOLE:
            still_open.append(row)
    state.open_evictions = still_open
    return unplaced


def _lift_old_fences(state: Drain) -> None:
    wanted = tainting.planned_taints(state.turn, state.planned.remove)
    fence = fences.fence(state.turn.run_id)
    for name in state.run.upcoming_nodes:
        node = state.view.nodes.get(name)
        if node and fence in node.taints and wanted.get(name) != fence:
            tainting.set_taint(state.turn, node, wanted.get(name))


def _start_nodes_within_budget(state: Drain) -> None:
    turn = state.turn
    for row in state.rows_in(State.PLANNED):
        if drain_checks.budget_left(state, [row]) > 0:
            turn.move(row, State.DRAINING, f"Draining {row.node}.")
            message = f"karpweb run {turn.run_id} is draining this node."
            turn.gateway.record_event(state.view.nodes[row.node], "Draining", message)
    draining = state.rows_in(State.DRAINING)
    if drain_checks.budget_left(state, draining) < 0 if draining else state.standing:
        raise Waiting(f"Waiting for the disruption budget of {state.run.nodepool}.", codes.BUDGET)


def _delete_drained_nodes(state: Drain) -> None:
    # A node stays until its pods' replacements are Ready, so that they can still come back.
    unsettled = {row.node for row in state.open_evictions}
    for row in state.rows_in(State.DRAINING):
        if row.node not in unsettled and not removal.occupants(state.view.pods_on(row.node)):
            with state.turn.last_check():
                state.turn.move(row, State.CONDEMNED)
            _delete(state, row)


def _delete(state: Drain, row: StepNode) -> None:
    if not removal.delete_if_empty(state.turn, row, state.turn.gateway.get_node(row.node)):
        state.turn.move(row, State.DRAINING)
        raise cancellation("received-pod", f"{row.node} changed just before its deletion.")
