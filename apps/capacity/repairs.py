"""Asks the executor to repair drifted spot shares, and gives up on those where that is no use."""

from collections import defaultdict
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from django.db import transaction
from django.utils import timezone

from apps.capacity.models import ShareRepair
from apps.clusters.models import Cluster
from apps.clusters.services import load_catalog, load_snapshot
from apps.policies.services import policies_of
from apps.runs.services import current_plan_inputs, may_start_unasked, request_share_repair
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import DEFAULT_POLICY, Mode, Policies
from karpweb.core.scheduling import shares
from karpweb.core.scheduling.shares import ShareGroup, ShareStatus
from karpweb.core.spot.share_repair import RepairInputs, is_repairable, plan_repair

FIRST_BACKOFF = timedelta(minutes=10)
MAX_BACKOFF = timedelta(hours=24)


class RepairState(StrEnum):
    """What the repair of a workload's spot share is waiting for."""

    HOLDS = "holds"
    SETTLING = "settling"
    NO_WEBHOOK = "no-webhook"
    NOT_DRIVEN = "not-driven"
    RUNNING = "running"
    BACKING_OFF = "resting"
    WAITING = "waiting"


EXPLANATIONS = {
    RepairState.HOLDS: "The share holds.",
    RepairState.SETTLING: "Pods are still coming or going, or have no node yet.",
    RepairState.NO_WEBHOOK: "No webhook has ranked these pods, so evicting them would not help.",
    RepairState.NOT_DRIVEN: "Only pods on a NodePool in drive mode are evicted for their share.",
    RepairState.RUNNING: "A run is replacing pods.",
    RepairState.BACKING_OFF: "The last repair did not help, so the next one waits.",
    RepairState.WAITING: "Waiting for an open window, a pod that may be evicted, and room for it.",
}


class ShareReport(NamedTuple):
    status: ShareStatus
    repair: RepairState
    retry_at: datetime | None

    @property
    def explanation(self) -> str:
        return EXPLANATIONS[self.repair]


def report_shares(cluster: Cluster) -> list[ShareReport]:
    snapshot = load_snapshot(cluster)
    return _reports(cluster, snapshot, policies_of(cluster)) if snapshot else []


def repair_shares(cluster: Cluster) -> None:
    policies = policies_of(cluster)
    driven = [name for name, policy in policies.items() if policy.mode == Mode.DRIVE]
    snapshot = load_snapshot(cluster) if driven and not cluster.is_stale else None
    if snapshot is None:
        return
    reports = {each.status.workload: each for each in _reports(cluster, snapshot, policies)}
    unsettled = [key for key, each in reports.items() if each.repair != RepairState.HOLDS]
    if forgotten := ShareRepair.objects.filter(cluster=cluster).exclude(workload__in=unsettled):
        forgotten.delete()
    skipped = {key for key, each in reports.items() if each.repair != RepairState.WAITING}
    for nodepool in driven:
        if len(skipped) < len(reports) and may_start_unasked(cluster, nodepool):
            plan_inputs = current_plan_inputs(cluster, policies, timezone.now().timestamp())
            scene = RepairInputs(snapshot, load_catalog(cluster), policies, plan_inputs)
            skipped |= _repair_pool(cluster, scene, nodepool, reports, skipped)


def _repair_pool(
    cluster: Cluster,
    scene: RepairInputs,
    nodepool: str,
    reports: dict[str, ShareReport],
    skipped: set[str],
) -> set[str]:
    """Requests a repair run in the pool, and returns the workloads that it covers."""
    plan, snapshot = plan_repair(scene, nodepool, skipped=skipped), scene.snapshot
    moves = (move for step in plan.steps for move in step.moves)
    workloads = {snapshot.workload_key(snapshot.pods[move.pod]) for move in moves}
    if not workloads:
        return workloads
    with transaction.atomic():
        # Two workers must not both find the pool free.
        Cluster.objects.select_for_update(no_key=True).filter(pk=cluster.pk).first()
        run = request_share_repair(cluster, nodepool, plan)
        if run is None:
            return set()
        for workload in workloads:
            drift = reports[workload].status.drift
            last = ShareRepair.objects.filter(cluster=cluster, workload=workload).first()
            row = last or ShareRepair(cluster=cluster, workload=workload, least_drift=drift)
            was_fruitless = last is not None and drift >= last.least_drift
            row.fruitless_attempts = row.fruitless_attempts + 1 if was_fruitless else 0
            row.least_drift = min(row.least_drift, drift)
            row.run, row.attempted_at = run, timezone.now()
            row.save()
    return workloads


def _reports(cluster: Cluster, snapshot: Snapshot, policies: Policies) -> list[ShareReport]:
    groups = defaultdict(list)
    for group in shares.groups_of(snapshot):
        groups[snapshot.workload_key(group.pods[0])].append(group)
    if not groups:
        return []
    rows = ShareRepair.objects.filter(cluster=cluster).select_related("run").defer("run__plan")
    attempts = {row.workload: row for row in rows}
    return [
        _report(status, groups[status.workload], attempts.get(status.workload), policies)
        for status in shares.survey(snapshot)
    ]


def _report(
    status: ShareStatus, groups: list[ShareGroup], last: ShareRepair | None, policies: Policies
) -> ShareReport:
    retry_at = None
    if last and last.run and not last.run.is_finished:
        state = RepairState.RUNNING
    elif status.unplaced or not all(group.is_whole for group in groups):
        # A pod that waits for spot may yet fall back, so it is no proof that a repair worked.
        state = RepairState.SETTLING
    elif not status.drift:
        state = RepairState.HOLDS
    elif not all(map(is_repairable, groups)):
        state = RepairState.NO_WEBHOOK
    elif not any(policies.get(pool, DEFAULT_POLICY).mode == Mode.DRIVE for pool in _pools(groups)):
        state = RepairState.NOT_DRIVEN
    elif last and status.drift >= last.least_drift and _backoff_ends_at(last) > timezone.now():
        state, retry_at = RepairState.BACKING_OFF, _backoff_ends_at(last)
    else:
        state = RepairState.WAITING
    return ShareReport(status, state, retry_at)


def _backoff_ends_at(last: ShareRepair) -> datetime:
    doublings = min(last.fruitless_attempts, 16)
    return last.attempted_at + min(FIRST_BACKOFF * (1 << doublings), MAX_BACKOFF)


def _pools(groups: list[ShareGroup]) -> set[str]:
    return {
        group.nodes[pod.node_name].nodepool
        for group in groups
        for side in shares.CAPACITY_TYPES_OF
        for pod in group.surplus(side)[1]
        if pod.node_name in group.nodes
    }
