"""Runs that start by themselves. Only the present counts, so a missed window is not made up."""

from datetime import timedelta

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from apps.clusters.models import Cluster
from apps.clusters.services import load_catalog, load_snapshot
from apps.policies.services import policies_of, policy_in_force
from apps.runs.models import PoolState, Run
from apps.runs.plan_inputs import pool_plan_inputs
from apps.runs.requesting import SCHEDULER, may_start_unasked, queue_run
from karpweb.core.disruption.methods import launch_ahead
from karpweb.core.model.plan import Plan


def start_due_runs(cluster: Cluster, plan: Plan) -> None:
    """A pool gets a run only when the plan has work for it, so idle pools leave no records."""
    for nodepool in sorted({step.nodepool for step in plan.steps}):
        interval = policy_in_force(cluster, nodepool)[0].interval_seconds
        if interval is not None and may_start_unasked(cluster, nodepool):
            _start_unless_recent(cluster, nodepool, timedelta(seconds=interval))
    start_launches_ahead(cluster)


@transaction.atomic
def _start_unless_recent(cluster: Cluster, nodepool: str, interval: timedelta) -> None:
    now = timezone.now()
    state, _ = PoolState.objects.get_or_create(cluster=cluster, nodepool=nodepool)
    is_due = Q(scheduled_at=None) | Q(scheduled_at__lte=now - interval)
    if PoolState.objects.filter(is_due, pk=state.pk).update(scheduled_at=now):
        queue_run(cluster, nodepool, Run.Cause.SCHEDULE, requested_by=SCHEDULER)


def start_launches_ahead(cluster: Cluster) -> None:
    """Starts a run in each pool whose expected rise calls for a node now."""
    policies, now = policies_of(cluster), timezone.now()
    since = now - timedelta(seconds=launch_ahead.INTERVAL_SECONDS)
    recent = cluster.runs.filter(cause=Run.Cause.FORECAST, created_at__gt=since)

    def is_free(name: str) -> bool:
        return may_start_unasked(cluster, name) and not recent.filter(nodepool=name).exists()

    wanting = [name for name, each in policies.items() if each.forecast and is_free(name)]
    if not wanting or (snapshot := load_snapshot(cluster)) is None:
        return
    plan_inputs = pool_plan_inputs(cluster, policies, now.timestamp())
    for name in wanting:
        if launch_ahead.step_ahead(name, snapshot, load_catalog(cluster), policies, plan_inputs):
            with transaction.atomic():
                # Two workers must not both find the pool free.
                Cluster.objects.select_for_update(no_key=True).filter(pk=cluster.pk).first()
                if is_free(name):
                    queue_run(cluster, name, Run.Cause.FORECAST, requested_by=SCHEDULER)
