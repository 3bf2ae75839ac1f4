"""The breaker: a pool whose runs keep failing, or keep undoing each other, is left alone."""

from datetime import datetime, timedelta

from django.db import transaction
from django.utils import timezone

from apps.accounts import audit
from apps.clusters.models import Cluster
from apps.clusters.services import load_snapshot
from apps.runs import signals
from apps.runs.circumstances import REMOVED_STATES
from apps.runs.models import PoolState, Run, StepNode
from karpweb.core import breaker
from karpweb.core.snapshot import Snapshot

REPEAT_PERIOD = timedelta(seconds=breaker.REPEAT_SECONDS)


def count_outcome(run: Run) -> None:
    state, _ = PoolState.objects.get_or_create(cluster=run.cluster, nodepool=run.nodepool)
    now = timezone.now()
    if run.status == Run.Status.FAILED:
        state.failures_in_a_row += 1
        state.failed_at = now
        if rest := timedelta(seconds=breaker.rest_seconds(state.failures_in_a_row)):
            _trip(state, now + rest, f"{state.failures_in_a_row} runs in a row failed.")
    elif run.status == Run.Status.SUCCEEDED:
        state.failures_in_a_row = 0
        since = max(now - REPEAT_PERIOD, state.breaker_reset_at or now - REPEAT_PERIOD)
        pool_size = len((load_snapshot(run.cluster) or Snapshot()).nodes_in(run.nodepool))
        if breaker.is_loop(repeats := _count_repeats(run, since), pool_size):
            reason = f"{repeats} nodes were replaced within an hour of our launching them."
            _trip(state, now + REPEAT_PERIOD, reason)
    state.save(update_fields=["failures_in_a_row", "failed_at", "breaker_until", "breaker_reason"])


@transaction.atomic
def reset_breaker(cluster: Cluster, nodepool: str, actor: str) -> None:
    PoolState.objects.filter(cluster=cluster, nodepool=nodepool).update(
        failures_in_a_row=0, breaker_until=None, breaker_reason="", breaker_reset_at=timezone.now()
    )
    audit.record(actor, "breaker.reset", nodepool, cluster=cluster.name, nodepool=nodepool)


def _trip(state: PoolState, until: datetime, reason: str) -> None:
    state.breaker_until, state.breaker_reason = until, reason
    where = {"cluster": state.cluster.name, "nodepool": state.nodepool}
    audit.record("karpweb", "breaker.trip", state.nodepool, details={"reason": reason}, **where)
    transaction.on_commit(lambda: signals.breaker_tripped.send_robust(PoolState, state=state))


def _count_repeats(run: Run, since: datetime) -> int:
    rows = StepNode.objects.filter(
        step__run__cluster=run.cluster, step__run__nodepool=run.nodepool, changed_at__gte=since
    ).exclude(node="")
    rows = rows.select_related("step")
    arrivals = {
        row.node: breaker.arrival_of(
            row.step.planned, row.planned_name, row.step.started_at.timestamp()
        )
        for row in rows.filter(action=StepNode.Action.LAUNCH)
    }
    removals = rows.filter(action=StepNode.Action.REMOVE, state__in=REMOVED_STATES)
    return sum(
        breaker.is_repeat(arrivals[it.node], it.step.planned, it.node, it.changed_at.timestamp())
        for it in removals.filter(node__in=list(arrivals))
    )
