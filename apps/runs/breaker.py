"""Each pool's circuit breaker, in the database."""

from datetime import UTC, datetime, timedelta

from django.db import transaction
from django.utils import timezone

from apps.accounts import audit
from apps.clusters.models import Cluster
from apps.clusters.services import load_snapshot
from apps.runs.models import PoolState, Step
from apps.runs.records import load_steps
from karpweb.core.disruption import breaker
from karpweb.core.disruption.state import RunState, Status
from karpweb.core.model.snapshot import Snapshot


def count_outcome(cluster: Cluster, run: RunState) -> None:
    """Counts a run that has just ended, and trips the breaker if that calls for it."""
    state, _ = PoolState.objects.get_or_create(cluster=cluster, nodepool=run.nodepool)
    now, before = timezone.now(), state.breaker
    if run.status == Status.FAILED:
        after = breaker.after_failure(before, run, now.timestamp())
    elif run.status == Status.SUCCEEDED:
        since = now - timedelta(seconds=breaker.REPEAT_SECONDS)
        steps = Step.objects.filter(
            run__cluster=cluster,
            run__nodepool=run.nodepool,
            started_at__gte=max(since, state.breaker_reset_at or since),
        )
        pool_size = len((load_snapshot(cluster) or Snapshot()).nodes_in(run.nodepool))
        recent = load_steps(steps.order_by("started_at", "id"))
        after = breaker.after_success(before, recent, pool_size, now.timestamp())
    else:
        return
    PoolState.objects.filter(pk=state.pk).update(
        failures_in_a_row=after.failures_in_a_row,
        failed_at=_moment(after.failed_at),
        breaker_until=_moment(after.open_until),
        breaker_reason=after.reason,
    )
    if after.open_until != before.open_until:
        where = {"cluster": cluster.name, "nodepool": run.nodepool}
        details = {"reason": after.reason}
        audit.record("karpweb", "breaker.trip", run.nodepool, details=details, **where)


@transaction.atomic
def reset_breaker(cluster: Cluster, nodepool: str, actor: str) -> None:
    PoolState.objects.filter(cluster=cluster, nodepool=nodepool).update(
        failures_in_a_row=0, breaker_until=None, breaker_reason="", breaker_reset_at=timezone.now()
    )
    audit.record(actor, "breaker.reset", nodepool, cluster=cluster.name, nodepool=nodepool)


def _moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
