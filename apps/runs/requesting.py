"""Asking for runs, approving and cancelling them."""

from datetime import UTC, datetime
from typing import Any

import msgspec
from django.db import transaction
from django.utils import timezone

from apps.accounts import audit
from apps.clusters.models import Cluster
from apps.clusters.services import load_machines
from apps.policies.services import lift_timer_holds, policy_in_force
from apps.runs.executor import advance_run
from apps.runs.models import Run, RunEvent
from apps.runs.permission import refusal
from apps.runs.records import RunRecords
from karpweb.celery import wake
from karpweb.core.disruption.permission import STOPPED
from karpweb.core.disruption.state import Cause, RunState
from karpweb.core.model.errors import InputError, Refused
from karpweb.core.model.plan import Plan
from karpweb.core.policy import Mode
from karpweb.core.policy.durations import format_time

# The actor of what karpweb starts by itself.
SCHEDULER = "karpweb"


def request_run(
    cluster: Cluster,
    nodepool: str,
    *,
    actor: str,
    dry_run: bool = False,
    ignore_windows: bool = False,
) -> Run:
    machines = load_machines(cluster)
    if machines is not None and nodepool not in machines.nodepools:
        raise InputError(f"cluster {cluster} has no NodePool named {nodepool!r}", field="nodepool")
    policy, _ = policy_in_force(cluster, nodepool)
    if not dry_run:
        _check_open(cluster, nodepool, ignore_windows=ignore_windows)
        if policy.mode == Mode.OBSERVE:
            message = f"NodePool {nodepool} is in observe mode, which allows only dry runs."
            raise Refused("observe-mode", message)
    request = {"requested_by": actor, "dry_run": dry_run, "ignore_windows": ignore_windows}
    if policy.mode == Mode.GATE and not dry_run:
        return _lift_timers(cluster, nodepool, actor, request)
    return queue_run(cluster, nodepool, Cause.TRIGGER, **request)


def carry_out(dry_run: Run, actor: str, *, ignore_windows: bool = False) -> Run:
    """Starts a run of a dry run's plan. Like an approved plan, it can shrink but never grow."""
    cluster, nodepool = dry_run.cluster, dry_run.nodepool
    if refused := refusal_to_carry_out(dry_run):
        raise refused
    _check_open(cluster, nodepool, ignore_windows=ignore_windows)
    assert dry_run.plan is not None
    return queue_run(
        cluster,
        nodepool,
        Cause.TRIGGER,
        requested_by=actor,
        ignore_windows=ignore_windows,
        plan=dry_run.plan,
        planned_nodes=dry_run.planned_nodes,
        planned_savings_per_hour=dry_run.planned_savings_per_hour,
        upcoming_steps=dry_run.plan["steps"],
        approved_by=actor,
        approved_at=timezone.now(),
    )


def refusal_to_carry_out(dry_run: Run) -> Refused | None:
    """Why its plan cannot be carried out even while the pool is open."""
    policy, _ = policy_in_force(dry_run.cluster, dry_run.nodepool)
    if not (dry_run.dry_run and dry_run.finished_at and dry_run.planned_nodes):
        return Refused("no-plan", "This is not a finished dry run with nodes to remove.")
    if policy.mode != Mode.DRIVE:
        return Refused("mode", f"NodePool {dry_run.nodepool} is not in drive mode.")
    if (timezone.now() - dry_run.finished_at).total_seconds() > policy.approval_timeout_seconds:
        return Refused("plan-expired", "The plan is older than approvalTimeout. Make a new one.")
    return None


def request_share_repair(cluster: Cluster, nodepool: str, plan: Plan) -> Run | None:
    """None when the pool may not evict now, or is busy."""
    if not plan.steps or not may_start_unasked(cluster, nodepool):
        return None
    stored = msgspec.to_builtins(plan)
    return queue_run(cluster, nodepool, Cause.SPOT_SHARE, requested_by=SCHEDULER, plan=stored)


def may_start_unasked(cluster: Cluster, nodepool: str) -> bool:
    policy, _ = policy_in_force(cluster, nodepool)
    unfinished = cluster.runs.filter(nodepool=nodepool, dry_run=False, status__in=Run.UNFINISHED)
    return (
        policy.mode == Mode.DRIVE
        and not unfinished.exists()
        and refusal(cluster, nodepool, policy, ignore_windows=False) is None
    )


@transaction.atomic
def queue_run(cluster: Cluster, nodepool: str, cause: Cause, **fields: Any) -> Run:
    run = _create(cluster, nodepool, cause, **fields)
    _wake(run)
    return run


def save_past_run(cluster: Cluster, run: RunState) -> None:
    """Records a scheduled run that ended in simulated time, as the demo's history needs."""
    row = Run.objects.create(
        id=run.id,
        cluster=cluster,
        nodepool=run.nodepool,
        cause=run.cause,
        requested_by=SCHEDULER,
        created_at=datetime.fromtimestamp(run.started_at or 0, UTC),
    )
    RunRecords(row).save(run)


@transaction.atomic
def approve_run(run: Run, actor: str) -> Run:
    now = timezone.now()
    if run.status == Run.Status.AWAITING_APPROVAL:
        _check_open(run.cluster, run.nodepool, ignore_windows=run.ignore_windows)
    waiting = Run.objects.filter(
        pk=run.pk,
        status=Run.Status.AWAITING_APPROVAL,
        phase=Run.Phase.PLANNING,
        approval_expires_at__gt=now,
        approved_at=None,
        cancelled_by="",
    )
    approval = {"approved_by": actor, "approved_at": now, "progressed_at": now}
    if not waiting.update(
        status=Run.Status.RUNNING, message="Checking the plan again.", **approval
    ):
        raise Refused("not-awaiting-approval", "This run is not waiting for approval.")
    return _note(run, actor, "approve", f"Approved by {actor}.")


@transaction.atomic
def cancel_run(run: Run, actor: str) -> Run:
    """The run is `cancelled` once a worker has cleaned up after it."""
    unfinished = Run.objects.filter(pk=run.pk, status__in=Run.UNFINISHED)
    if not unfinished.exists():
        raise Refused("run-ended", "This run has already ended.")
    if unfinished.filter(cancelled_by="").update(cancelled_by=actor):
        return _note(run, actor, "cancel", f"{actor} asked to cancel.")
    return Run.objects.get(pk=run.pk)


def _check_open(cluster: Cluster, nodepool: str, *, ignore_windows: bool) -> None:
    if (machines := load_machines(cluster)) is not None and machines.is_stopped:
        raise Refused("stopped", STOPPED)
    policy, _ = policy_in_force(cluster, nodepool)
    if refused := refusal(cluster, nodepool, policy, ignore_windows=ignore_windows):
        raise refused


@transaction.atomic
def _lift_timers(cluster: Cluster, nodepool: str, actor: str, request: dict[str, Any]) -> Run:
    until = lift_timer_holds(cluster, nodepool, actor, ignore_windows=request["ignore_windows"])
    now = timezone.now()
    return _create(
        cluster,
        nodepool,
        Cause.TRIGGER,
        status=Run.Status.SUCCEEDED,
        phase=Run.Phase.ENDED,
        code="timers-lifted",
        message=f"The timers hold no node until {format_time(until.timestamp())}, "
        "so Karpenter may consolidate.",
        started_at=now,
        finished_at=now,
        **request,
    )


def _create(cluster: Cluster, nodepool: str, cause: Cause, **fields: Any) -> Run:
    _, revision = policy_in_force(cluster, nodepool)
    run = Run.objects.create(
        cluster=cluster, nodepool=nodepool, cause=cause, policy_revision=revision, **fields
    )
    verb = "Dry run asked for" if run.dry_run else "Triggered"
    asked = {
        Cause.TRIGGER: f"{verb} by {run.requested_by}.",
        Cause.SCHEDULE: "Started by the policy's schedule.",
        Cause.SPOT_SHARE: "Started to bring a spot share back to its target.",
        Cause.FORECAST: "Started to launch a node ahead of a rise in demand.",
    }
    RunEvent.objects.create(run=run, kind="requested", message=asked[cause])
    _audit(run, run.requested_by, "request")
    return run


def _note(run: Run, actor: str, verb: str, message: str) -> Run:
    run.refresh_from_db()
    RunEvent.objects.create(run=run, kind=verb, message=message)
    _audit(run, actor, verb)
    _wake(run)
    return run


def _audit(run: Run, actor: str, verb: str) -> None:
    details = {
        "reason": run.cause,
        "policy_revision": run.policy_revision,
        "dry_run": run.dry_run,
        "ignore_windows": run.ignore_windows,
    }
    where = {"cluster": run.cluster.name, "nodepool": run.nodepool}
    audit.record(actor, f"run.{verb}", run.id, details=details, **where)


def _wake(run: Run) -> None:
    wake(advance_run, str(run.id))
