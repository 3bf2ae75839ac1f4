"""The draining phase. Each reconcile reads the step's nodes, checks every rule and evicts a few."""

from karpweb.core.disruption import evicting, removal, surge, tainting, taints
from karpweb.core.disruption.actions import Actions, RecordEvent, occupants
from karpweb.core.disruption.drain import NO_ROOM, Drain, Waiting, received_pods
from karpweb.core.disruption.methods import method_of
from karpweb.core.disruption.methods.base import Method
from karpweb.core.disruption.recovery import Stage
from karpweb.core.disruption.state import (
    EvictionRecord,
    EvictionState,
    NodeRecord,
    NodeState,
    Phase,
    RunState,
    StepStatus,
    cancellation,
    failure,
)
from karpweb.core.disruption.view import ClusterView
from karpweb.core.eligibility import codes
from karpweb.core.model.objects import Pod
from karpweb.core.policy import budgets
from karpweb.core.policy.durations import format_duration

POLL_SECONDS = 0.5
# The observer's picture lags a little, so a lack of room or a rollout must last this long to count.
LAG_SECONDS = 15.0
# A terminating pod may use its grace period in full, and the kubelet needs a moment more.
AFTER_GRACE_SECONDS = 60.0

# Our own evictions and surges cause these for a while, so the drain waits them out pod by pod.
# It counts the budget itself, node by node, and a new forecast does not undo a drain.
PASSING_CODES = frozenset(
    {
        codes.PDB,
        codes.SINGLE_REPLICA,
        codes.SURGE_UNSAFE,
        codes.ROLLOUT,
        codes.EARLIER_POD_UNREADY,
        codes.BUDGET,
        codes.NEEDED_SOON,
    }
)
_USING_BUDGET = (NodeState.DRAINING, NodeState.MARKED_FOR_DELETION, NodeState.DELETING)


def drain(run: RunState, view: ClusterView) -> Actions[float]:
    step = run.step
    if step.tainted_at is None:
        yield from _taint(run, view)
        return taints.SETTLE_SECONDS if step.planned.remove else 0
    state, method = Drain(run, view), method_of(run, view)
    try:
        yield from _proceed(state, method)
    except Waiting as waiting:
        _check_patience(state, method, waiting)
        run.message = str(waiting)
        return POLL_SECONDS
    step.status, step.finished_at = StepStatus.DONE, view.now
    run.phase, run.message, run.progressed_at = Phase.PLANNING, "Planning.", view.now
    run.upcoming_steps = tuple(map(step.with_node_names, run.upcoming_steps[1:]))
    run.log("step-done", f"Step {step.number} is done.")
    return 0


def _taint(run: RunState, view: ClusterView) -> Actions[None]:
    planned = run.step.planned
    if planned.remove:
        snapshot = view.recent_snapshot()
        wanted = tainting.taints_for(run, view, planned, run.upcoming_nodes, snapshot)
        yield from tainting.apply_taints(run, view, wanted)
        run.log("tainted", f"Tainted {', '.join(planned.remove)}.")
    run.step.tainted_at = run.progressed_at = view.now


def _proceed(drain: Drain, method: Method) -> Actions[None]:
    """Returns only when the step is done."""
    run, view = drain.run, drain.view
    yield from _undo_spent_surges(run, view)
    unplaced = _follow_evictions(drain)
    for record in drain.nodes_in(NodeState.MARKED_FOR_DELETION):
        yield from removal.delete_node(run, view, record)
    pods = _pods_left(drain, method)
    if drain.remaining_nodes or pods:
        _check_nodes(drain)
        for name, blocker in method.blockers(drain, pods):
            if blocker.code not in PASSING_CODES:
                raise cancellation(blocker.code, f"{name} stays: {blocker.message}")
        # Before the budget, which a new node that fails would use up.
        method.check_replacements(drain)
        yield from _start_nodes_within_budget(drain, method)
        yield from _delete_drained_nodes(drain)
    if unplaced:
        raise Waiting(f"Waiting for the replacement of {unplaced.pod} to be placed.")
    yield from evicting.evict_some(drain, method, pods)
    if waiting := run.open_evictions:
        raise Waiting(f"Waiting for the replacement of {waiting[0].pod} to be Ready.")
    if drain.remaining_nodes or pods:
        names = [each.node for each in drain.remaining_nodes] or [pods[0].key]
        raise Waiting(f"Draining {', '.join(names)}.")


def _pods_left(drain: Drain, method: Method) -> list[Pod]:
    """Those still to evict, in the plan's order."""
    evicted = {each.pod for each in drain.run.evictions}
    rank = {move.pod: index for index, move in enumerate(drain.step.planned.moves)}
    left = [pod for pod in method.pods_to_move(drain) if pod.needs_moving]
    left = [pod for pod in left if pod.key not in evicted]
    return sorted(left, key=lambda pod: rank.get(pod.key, len(rank)))


def _check_patience(drain: Drain, method: Method, waiting: Waiting) -> None:
    view, timeout = drain.view, drain.view.policy.drain_timeout_seconds
    # Neither is a failure: on a busy cluster other pods often take the room, and none is harmed.
    is_overtaken = waiting.code == NO_ROOM and not drain.run.open_evictions
    if view.idle_seconds > LAG_SECONDS and (is_overtaken or waiting.code == codes.ROLLOUT):
        raise cancellation(waiting.code, str(waiting))
    if view.idle_seconds <= timeout:
        return
    pods = (pod for each in drain.step.removals for pod in drain.snapshot.pods_on(each.node))
    if view.now > max((pod.deleted_at or 0.0 for pod in pods), default=0.0) + AFTER_GRACE_SECONDS:
        end = cancellation if waiting.code == codes.BUDGET else failure
        message = f"No progress for {format_duration(timeout)}. {waiting}"
        raise end(method.failure_code(waiting), message)


def _undo_spent_surges(run: RunState, view: ClusterView) -> Actions[None]:
    """Scales back after a worker that died between an eviction and doing so."""
    evicted = {it.workload for it in run.evictions if it.state == EvictionState.EVICTED}
    if spent := sorted(evicted.intersection(run.surged)):
        for key in spent:
            yield from surge.undo(run, view, key)
        raise Waiting(f"Scaling {spent[0]} back.")


def _follow_evictions(drain: Drain) -> EvictionRecord | None:
    """Returns one whose replacement has no node yet."""
    unplaced = None
    for eviction in drain.run.open_evictions:
        stage, replacement = evicting.follow(drain.run, drain.view, eviction, drain.snapshot)
        if stage == Stage.UNSCHEDULABLE and replacement:
            raise failure("unschedulable", f"The scheduler found no room for {replacement.key}.")
        if stage == Stage.UNPLACED:
            unplaced = eviction
    return unplaced


def _check_nodes(drain: Drain) -> None:
    run, snapshot = drain.run, drain.snapshot
    for record in drain.remaining_nodes:
        name, node = record.node, snapshot.nodes.get(record.node)
        if node is None or budgets.is_leaving(node, snapshot):
            run.set_state(record, NodeState.LOST, drain.view.now)
            raise cancellation("node-disrupted", f"Something else is removing {name}.")
        if node.nodepool != run.nodepool:
            raise cancellation("node-disrupted", f"{name} was taken out of its NodePool.")
        if not taints.is_closed_by(node, run.id):
            raise cancellation("taint-removed", f"Our taint was taken off {name}.")
        if arrivals := received_pods(run, snapshot, name):
            message = f"{name} received {arrivals[0].key} after the plan was made."
            raise cancellation("received-pod", message)


def _start_nodes_within_budget(drain: Drain, method: Method) -> Actions[None]:
    run, view = drain.run, drain.view

    def budget_left(records: list[NodeRecord]) -> int:
        busy = [each.node for each in run.removals if each.state in _USING_BUDGET]
        return removal.budget_left(run, view, drain.snapshot, busy, method.budget_reason(records))

    for record in drain.nodes_in(NodeState.PLANNED):
        if budget_left([record]) > 0 and method.may_drain_another(drain):
            run.set_state(record, NodeState.DRAINING, view.now, f"Draining {record.node}.")
            message = f"karpweb run {run.id} is draining this node."
            yield RecordEvent(drain.snapshot.nodes[record.node], "Draining", message)
    draining = drain.nodes_in(NodeState.DRAINING)
    if budget_left(draining) < 0 if draining else drain.remaining_nodes:
        raise Waiting(f"Waiting for the disruption budget of {run.nodepool}.", codes.BUDGET)


def _delete_drained_nodes(drain: Drain) -> Actions[None]:
    # A node stays until its pods' replacements are Ready, so that they can still come back.
    unsettled = {each.node for each in drain.run.open_evictions}
    for record in drain.nodes_in(NodeState.DRAINING):
        if record.node not in unsettled and not occupants(drain.snapshot.pods_on(record.node)):
            yield from removal.delete_node(drain.run, drain.view, record)
