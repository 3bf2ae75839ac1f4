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
from karpweb.core.snapshot import Snapshot

FAILURES_TO_TRIP = 3
FIRST_REST = timedelta(hours=1)
LONGEST_REST = timedelta(hours=24)
# Replacing nodes soon after we launched them, this often and once for each node of the pool, is a
# loop whatever each step saved.
REPEATS_TO_TRIP = 5
REPEAT_PERIOD = timedelta(hours=6)
SHORT_LIFE = timedelta(hours=1)


def count_outcome(run: Run) -> None:
    state, _ = PoolState.objects.get_or_create(cluster=run.cluster, nodepool=run.nodepool)
    now = timezone.now()
    if run.status == Run.Status.FAILED:
        state.failures_in_a_row += 1
        state.failed_at = now
        if (beyond := state.failures_in_a_row - FAILURES_TO_TRIP) >= 0:
            rest = min(FIRST_REST * 2 ** min(beyond, 5), LONGEST_REST)
            _trip(state, now + rest, f"{state.failures_in_a_row} runs in a row failed.")
    elif run.status == Run.Status.SUCCEEDED:
        state.failures_in_a_row = 0
        since = max(now - REPEAT_PERIOD, state.breaker_reset_at or now - REPEAT_PERIOD)
        pool_size = len((load_snapshot(run.cluster) or Snapshot()).nodes_in(run.nodepool))
        if (repeats := _short_lived_launches(run, since)) >= max(REPEATS_TO_TRIP, pool_size):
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


def _short_lived_launches(run: Run, since: datetime) -> int:
    rows = StepNode.objects.filter(
        step__run__cluster=run.cluster, step__run__nodepool=run.nodepool, changed_at__gte=since
    ).exclude(node="")
    launches = rows.filter(action=StepNode.Action.LAUNCH)
    launched_at = dict(launches.values_list("node", "step__started_at"))
    removals = rows.filter(
        action=StepNode.Action.REMOVE, state__in=REMOVED_STATES, step__in=launches.values("step")
    )
    return sum(
        node in launched_at and at - launched_at[node] < SHORT_LIFE
        for node, at in removals.values_list("node", "changed_at")
    )
