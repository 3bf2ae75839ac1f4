"""Making a run's plan, and then each step afresh from what really happened."""

from collections import Counter
from datetime import timedelta

import msgspec
from django.db import transaction
from django.utils import timezone
from msgspec.structs import replace

from apps.runs import signals
from apps.runs.assessment import as_dry_run
from apps.runs.executor import aftermath, removal, steps
from apps.runs.executor.replanning import plan_again, remaining_nodes
from apps.runs.executor.situation import (
    Situation,
    fresh_situation,
    observed_snapshot,
)
from apps.runs.executor.steps import counted
from apps.runs.executor.turn import End, Turn, cancellation
from apps.runs.models import Run, StepNode
from apps.runs.permission import STOPPED, refusal
from karpweb.core import budgets
from karpweb.core import plan as plans
from karpweb.core.decide import decide
from karpweb.core.policy.durations import format_duration

WAIT_SECONDS = 1.0
APPROVAL_POLL_SECONDS = 2.0
# Added to the policy's headroom when the scheduler would not follow any step of a tighter plan.
EXTRA_HEADROOM_PERCENT = (0, 5, 15)


def plan_next_step(turn: Turn) -> float:
    run = turn.run
    if run.status == Run.Status.AWAITING_APPROVAL:
        if run.approval_expires_at and run.approval_expires_at <= timezone.now():
            raise cancellation("approval-expired", "Nobody approved the plan in time.")
        return APPROVAL_POLL_SECONDS
    lingering = removal.note_deletions(turn)
    is_patient = turn.idle_seconds < turn.policy.drain_timeout_seconds
    if lingering and is_patient and not _can_go_on_beside(turn, lingering):
        turn.report(f"Waiting for Karpenter to terminate {', '.join(lingering)}.")
        return WAIT_SECONDS
    if run.cause == Run.Cause.SPOT_SHARE:
        return _next_share_step(turn)
    if run.plan is not None and (run.dry_run or not remaining_nodes(turn)):
        raise _completion(turn, "")
    situation = fresh_situation(turn)
    if situation.snapshot.is_stopped and not run.dry_run:
        raise cancellation("stopped", STOPPED)
    fresh_plan = _make_first_plan(turn, situation) if run.plan is None else None
    if not run.steps.exists() and _asks_for_approval(turn):
        return WAIT_SECONDS
    steps.begin(turn, _choose_step(turn, situation, fresh_plan), situation)
    return 0


def _can_go_on_beside(turn: Turn, lingering: list[str]) -> bool:
    """Terminating nodes use up the budget, and the planner would take that for a closed pool."""
    snapshot = observed_snapshot(turn)
    pool = snapshot.nodepools.get(turn.run.nodepool)
    if pool is None or not turn.run.upcoming_steps:
        return False
    return removal.budget_beside(lingering, pool, snapshot, turn, budgets.UNDERUTILIZED) > 0


def _make_first_plan(turn: Turn, situation: Situation) -> plans.Plan:
    run, snapshot = turn.run, situation.snapshot
    circumstances = replace(situation.circumstances, triggered=run.cause == Run.Cause.TRIGGER)
    notes: tuple[str, ...] = ()
    if run.dry_run:
        circumstances = as_dry_run(circumstances)
        if refused := refusal(turn.cluster, run.nodepool, turn.policy, ignore_windows=False):
            notes = (f"A real run would be refused now. {refused}",)
    policies, catalog = situation.policies, situation.catalog
    keep = aftermath.hosts_of_short_workloads(turn, snapshot)
    plan = decide(snapshot, catalog, policies, circumstances, nodepool=run.nodepool, keep=keep)
    in_pool = {node.name for node in snapshot.nodes_in(run.nodepool)}
    kept = tuple(node for node in plan.nodes if node.name in in_pool)
    plan = replace(plan, nodes=kept, notes=(*notes, *plan.notes))
    with turn.recording(
        plan=msgspec.to_builtins(plan),
        policy_revision=turn.policy_revision,
        planned_nodes={name: situation.describe(name) for name in plan.removed_nodes},
        planned_savings_per_hour=plan.savings_per_hour,
        upcoming_steps=[] if run.dry_run else msgspec.to_builtins(plan.steps),
    ):
        turn.log("planned", summary(plan) if plan.steps else "Found nothing to remove.")
    if run.dry_run or not plan.steps:
        raise _completion(turn, "")
    return plan


def _asks_for_approval(turn: Turn) -> bool:
    run = turn.run
    if not turn.policy.approval or run.approved_at:
        return False
    seconds = turn.policy.approval_timeout_seconds
    with turn.recording(
        status=Run.Status.AWAITING_APPROVAL,
        approval_expires_at=timezone.now() + timedelta(seconds=seconds),
        message="Waiting for someone to approve the plan.",
    ):
        turn.log("approval-requested", f"The plan expires in {format_duration(seconds)}.")
        transaction.on_commit(lambda: signals.approval_requested.send_robust(Run, run=run))
    return True


def _choose_step(turn: Turn, situation: Situation, fresh_plan: plans.Plan | None) -> plans.Step:
    """A run only ever removes nodes of its first plan, with the pods that they had then."""
    if turn.policy.approval and not turn.run.approved_at:
        raise cancellation("approval-needed", "The policy now asks for approval.")
    why = ""
    for extra in EXTRA_HEADROOM_PERCENT:
        plan = fresh_plan if fresh_plan and not extra else plan_again(turn, situation, extra)
        if not plan.steps:
            why = why or _commonest_blocker(plan, remaining_nodes(turn))
            break
        for step in plan.steps:
            others = [each for each in plan.steps if each is not step]
            later = [name for each in others for name in each.remove]
            if (stranded := steps.rehearse(turn, step, later, situation)) is None:
                turn.save(upcoming_steps=msgspec.to_builtins([step, *others]))
                return step
            why = why or f"The scheduler would probably find no room for {stranded.key}."
    raise _completion(turn, why)


def _next_share_step(turn: Turn) -> float:
    if _asks_for_approval(turn):
        return WAIT_SECONDS
    plan, done = turn.run.planned, turn.run.steps.count()
    if plan is None or done >= len(plan.steps):
        raise _completion(turn, "")
    steps.begin(turn, plan.steps[done], fresh_situation(turn))
    return 0


def _completion(turn: Turn, why_no_more: str) -> End:
    run, plan = turn.run, turn.run.planned or plans.Plan()
    if not plan.steps:
        why_no_more = _commonest_blocker(plan, {node.name for node in plan.nodes})
    if run.dry_run:
        outline = summary(plan) if plan.steps else f"Nothing to remove. {why_no_more}"
        return End(Run.Status.SUCCEEDED, "dry-run", f"Dry run. {outline}".strip())
    evictions, removed = run.evictions.count(), len(turn.nodes(StepNode.Action.REMOVE))
    if not evictions and not removed:
        return End(Run.Status.SKIPPED, "nothing-to-do", f"Nothing to do. {why_no_more}".strip())
    done = f"Removed {counted(removed, 'node')} and evicted {counted(evictions, 'pod')}."
    if left := len(plan.removed_nodes) - removed:
        done += f" Left {counted(left, 'planned node')}. {why_no_more}"
    return End(Run.Status.SUCCEEDED, "done", done.strip())


def _commonest_blocker(plan: plans.Plan, names: set[str]) -> str:
    firsts = [(node.name, node.blockers[0]) for node in plan.nodes if node.name in names]
    counts = Counter(blocker.code for _, blocker in firsts)
    if not firsts:
        return ""
    name, blocker = max(firsts, key=lambda first: counts[first[1].code])
    return f"{name} stays: {blocker.message}"


def summary(plan: plans.Plan) -> str:
    launches = sum(len(step.launch) for step in plan.steps)
    saving = plan.savings_per_hour
    return (
        f"The plan removes {counted(len(plan.removed_nodes), 'node')}, launches {launches} and "
        f"moves {counted(plan.evictions, 'pod')}, "
        + ("saving an unknown amount." if saving is None else f"saving {saving:.3f} USD an hour.")
    )
