"""What the eligibility rules and the forecast need to know beside the snapshot."""

from datetime import UTC, datetime, timedelta

from django.db import transaction
from django.utils import timezone
from msgspec.structs import replace

from apps.accounts import audit
from apps.clusters.blobs import Blobs
from apps.clusters.models import STALE_AFTER, Cluster
from apps.policies.models import Pause, StoredDemand, StoredHistory, TimerLift
from karpweb.core.eligibility.inputs import ActivePause, Activity, PlanInputs
from karpweb.core.eligibility.timers import TimerHistory
from karpweb.core.forecast.cycles import DemandHistory

# Time for Karpenter to validate and start several commands, at 15 seconds each.
LIFT_TIME = timedelta(minutes=15)

TIMERS = Blobs(StoredHistory, TimerHistory)
# Each pool's demand over the past weeks, for the forecast and its chart.
DEMAND = Blobs(StoredDemand, dict[str, DemandHistory])


def plan_inputs_of(cluster: Cluster, now: float) -> PlanInputs:
    return PlanInputs(
        now=now,
        activity=activity_of(cluster, now),
        pauses=pauses_at(cluster, now),
        stale=cluster.is_stale,
    )


def pauses_at(cluster: Cluster, now: float) -> tuple[ActivePause, ...]:
    moment = datetime.fromtimestamp(now, UTC)
    pauses = Pause.objects.filter(cluster=cluster, ended_at=None, expires_at__gt=moment)
    return tuple(
        ActivePause(
            nodepool=pause.nodepool,
            owner=pause.owner,
            reason=pause.reason,
            expires_at=pause.expires_at.timestamp(),
        )
        for pause in pauses
    )


def activity_of(cluster: Cluster, now: float) -> Activity:
    history = TIMERS.own_copy(cluster)
    if history is None:
        return Activity()
    if now - history.observed_at > STALE_AFTER.total_seconds():
        # Nobody has watched the nodes since, so no timer is unbroken.
        return replace(history.activity, empty_since={}, underutilized_since={})
    return history.activity


@transaction.atomic
def lift_timer_holds(
    cluster: Cluster, nodepool: str, actor: str, *, ignore_windows: bool = False
) -> datetime:
    """A trigger in gate mode. Gives the time at which the timers hold again."""
    until = timezone.now() + LIFT_TIME
    lift = {"until": until, "ignore_windows": ignore_windows}
    TimerLift.objects.update_or_create(cluster=cluster, nodepool=nodepool, defaults=lift)
    audit.record(
        actor, "timers.lift", nodepool, cluster=cluster.name, nodepool=nodepool, details=lift
    )
    return until
