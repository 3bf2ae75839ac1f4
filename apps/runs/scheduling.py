"""Runs that start by themselves. Only the present counts, so a missed window is not made up."""

from datetime import timedelta

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from apps.clusters.models import Cluster
from apps.runs.models import PoolState, Run
from apps.runs.permission import policy_in_force
from apps.runs.requesting import SCHEDULER, may_start_unasked, queue_run
from karpweb.core.model.plan import Plan


def start_due_runs(cluster: Cluster, plan: Plan) -> None:
    """A pool gets a run only when the plan has work for it, so idle pools leave no records."""
    for nodepool in sorted({step.nodepool for step in plan.steps}):
        interval = policy_in_force(cluster, nodepool)[0].interval_seconds
        if interval is not None and may_start_unasked(cluster, nodepool):
            _start_unless_recent(cluster, nodepool, timedelta(seconds=interval))


@transaction.atomic
def _start_unless_recent(cluster: Cluster, nodepool: str, interval: timedelta) -> None:
    now = timezone.now()
    state, _ = PoolState.objects.get_or_create(cluster=cluster, nodepool=nodepool)
    is_due = Q(scheduled_at=None) | Q(scheduled_at__lte=now - interval)
    if PoolState.objects.filter(is_due, pk=state.pk).update(scheduled_at=now):
        queue_run(cluster, nodepool, Run.Cause.SCHEDULE, requested_by=SCHEDULER)
