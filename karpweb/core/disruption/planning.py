"""The planning phase: the run's first plan, its approval, and then each step afresh."""

from collections import Counter

from karpweb.core.disruption import removal
from karpweb.core.disruption.actions import Actions, CheckPermission, ReserveSlots
from karpweb.core.disruption.methods import method_of
from karpweb.core.disruption.methods.base import Method, NoStep, commonest_blocker
from karpweb.core.disruption.permission import STOPPED
from karpweb.core.disruption.state import (
    End,
    NodeAction,
    NodeRecord,
    Phase,
    PlannedNode,
    RunState,
    Status,
    StepRecord,
    cancellation,
)
from karpweb.core.disruption.view import ClusterView
from karpweb.core.model.objects import Node
from karpweb.core.model.plan import Launch, Plan, Reason, Step
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.model.wording import counted
from karpweb.core.policy import budgets
from karpweb.core.policy.durations import format_duration

WAIT_SECONDS = 1.0
APPROVAL_POLL_SECONDS = 2.0


def plan_next_step(run: RunState, view: ClusterView) -> Actions[float]:
    if run.status == Status.AWAITING_APPROVAL:
        if run.approval_expires_at is not None and run.approval_expires_at <= view.now:
            raise cancellation("approval-expired", "Nobody approved the plan in time.")
        return APPROVAL_POLL_SECONDS
    terminating = removal.note_deletions(run, view)
    is_patient = view.idle_seconds < view.policy.drain_timeout_seconds
    if terminating and is_patient and not _can_go_on_beside(run, view, terminating):
        run.message = f"Waiting for Karpenter to terminate {', '.join(terminating)}."
        return WAIT_SECONDS
    method = method_of(run, view)
    if run.plan is None:
        _make_first_plan(run, view, method)
    if run.dry_run or not method.has_work_left():
        raise (yield from _complete_if_permitted(run, ""))
    if view.policy.approval and not run.is_approved:
        _ask_for_approval(run, view)
        return WAIT_SECONDS
    _check_stop(run, method.snapshot)
    try:
        step = method.next_step()
    except NoStep as reason:
        raise (yield from _complete_if_permitted(run, str(reason))) from None
    yield from _begin_step(run, view, step, method.snapshot)
    return 0


def _can_go_on_beside(run: RunState, view: ClusterView, terminating: list[str]) -> bool:
    """Whether the budget has room left. The planner would take a used-up one for a closed pool."""
    if not run.upcoming_steps:
        return False
    reason = budgets.DRIFTED if run.upcoming_steps[0].is_rotation else budgets.UNDERUTILIZED
    return removal.budget_left(run, view, view.recent_snapshot(), terminating, reason) > 0


def _check_stop(run: RunState, snapshot: Snapshot) -> None:
    """Gives the stop as the cause, where the plan would only say that every node is blocked."""
    if snapshot.is_stopped and not run.dry_run:
        raise cancellation("stopped", STOPPED)


def _make_first_plan(run: RunState, view: ClusterView, method: Method) -> None:
    snapshot = method.snapshot
    _check_stop(run, snapshot)
    run.plan = plan = method.first_plan()
    run.policy_revision, run.progressed_at = view.policy_revision, view.now
    run.planned_savings_per_hour = plan.savings_per_hour
    run.upcoming_steps = () if run.dry_run else plan.steps
    run.planned_nodes = {
        name: _as_planned(snapshot.nodes[name], view, snapshot) for name in plan.removed_nodes
    }
    run.log("planned", _summary(plan) if plan.steps else "Found nothing to remove.")


def _as_planned(node: Node, view: ClusterView, snapshot: Snapshot) -> PlannedNode:
    return PlannedNode(
        instance_type=node.instance_type,
        capacity_type=node.capacity_type,
        zone=node.zone,
        usd_per_hour=view.catalog.saving_of(node),
        pod_uids=[pod.uid for pod in snapshot.movable_on(node.name)],
    )


def _ask_for_approval(run: RunState, view: ClusterView) -> None:
    if run.steps:
        raise cancellation("approval-needed", "The policy now asks for approval.")
    seconds = view.policy.approval_timeout_seconds
    run.status, run.message = Status.AWAITING_APPROVAL, "Waiting for someone to approve the plan."
    run.approval_expires_at, run.progressed_at = view.now + seconds, view.now
    run.log("approval-requested", f"The plan expires in {format_duration(seconds)}.")


def _begin_step(run: RunState, view: ClusterView, step: Step, snapshot: Snapshot) -> Actions[None]:
    number, now = len(run.steps) + 1, view.now
    serial = f"kw{run.id[:8]}-{number}"
    nodes = [_launch(each, f"{serial}-{n}", now) for n, each in enumerate(step.launch, 1)]
    nodes += [_removal(snapshot.nodes[name], view, snapshot) for name in step.remove]
    earlier = run.status
    run.steps.append(StepRecord(number=number, planned=step, nodes=nodes, started_at=now))
    run.status, run.phase, run.message, run.progressed_at = Status.RUNNING, Phase.LAUNCHING, "", now
    if step.reserved_slots:
        try:
            yield ReserveSlots(step)
        except End:
            run.steps.pop()
            run.status = earlier
            raise
    run.log("step-started", f"Step {number}: {_outline(step)}.")


def _removal(node: Node, view: ClusterView, snapshot: Snapshot) -> NodeRecord:
    if (claim := snapshot.claim_of(node)) is None:
        raise cancellation("no-nodeclaim", f"{node.name} has no NodeClaim to delete.")
    return NodeRecord(
        action=NodeAction.REMOVE,
        nodepool=node.nodepool,
        planned_name=node.name,
        node=node.name,
        claim=claim.name,
        instance_type=node.instance_type,
        capacity_type=node.capacity_type,
        zone=node.zone,
        usd_per_hour=view.catalog.saving_of(node),
        changed_at=view.now,
    )


def _launch(launch: Launch, serial: str, now: float) -> NodeRecord:
    return NodeRecord(
        action=NodeAction.LAUNCH,
        nodepool=launch.nodepool,
        planned_name=launch.name,
        # A fixed name, so that creating it twice makes one node.
        claim=f"{launch.nodepool[:36].rstrip('.-')}-{serial}",
        instance_type=launch.instance_type,
        capacity_type=launch.capacity_type,
        zone=launch.zone,
        reservation_id=launch.reservation_id or "",
        usd_per_hour=launch.usd_per_hour,
        changed_at=now,
    )


def _complete_if_permitted(run: RunState, why_no_more: str) -> Actions[End]:
    """A pause that began while it planned is the cause, where the plan would only show blockers."""
    yield CheckPermission()
    return _completion(run, why_no_more)


def _completion(run: RunState, why_no_more: str) -> End:
    plan = run.plan or Plan()
    if not plan.steps:
        why_no_more = commonest_blocker(plan, {node.name for node in plan.nodes})
    if run.dry_run:
        outline = _summary(plan) if plan.steps else f"Nothing to remove. {why_no_more}"
        return End(Status.SUCCEEDED, "dry-run", f"Dry run. {outline}".strip())
    evictions, removed = len(run.evictions), len(run.removals)
    if run.steps and run.step.planned.reason == Reason.FORECAST:
        return End(Status.SUCCEEDED, "done", f"Launched {run.launches[0].node} ahead of a rise.")
    if not evictions and not removed:
        return End(Status.SKIPPED, "nothing-to-do", f"Nothing to do. {why_no_more}".strip())
    done = f"Removed {counted(removed, 'node')} and evicted {counted(evictions, 'pod')}."
    if left := len(plan.removed_nodes) - removed:
        done += f" Left {counted(left, 'planned node')}. {why_no_more}"
    return End(Status.SUCCEEDED, "done", done.strip())


def _summary(plan: Plan) -> str:
    launches = sum(len(step.launch) for step in plan.steps)
    saving = plan.savings_per_hour
    if plan.steps[0].reason == Reason.FORECAST:
        return f"The plan is to {_outline(plan.steps[0])}, ahead of a rise in demand."
    amount = "an unknown amount" if saving is None else f"{abs(saving):.3f} USD an hour"
    rotated = Counter(step.reason for step in plan.steps if step.is_rotation for _ in step.remove)
    why = ", ".join(f"{count} {reason}" for reason, count in rotated.items())
    return (
        f"The plan removes {counted(len(plan.removed_nodes), 'node')}{why and f' ({why})'}, "
        f"launches {launches} and moves {counted(plan.evictions, 'pod')}, "
        f"{'adding' if saving and saving < 0 else 'saving'} {amount}."
    )


def _outline(step: Step) -> str:
    parts = {
        "launch": ", ".join(f"{each.capacity_type} {each.instance_type}" for each in step.launch),
        "move": counted(len(step.moves), "pod") if step.moves else "",
        "remove": ", ".join(step.remove),
    }
    return "; ".join(f"{verb} {what}" for verb, what in parts.items() if what)
