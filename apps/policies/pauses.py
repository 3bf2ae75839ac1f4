"""Pause leases. They overlap freely, and a pool is paused while any that covers it lasts."""

from datetime import datetime, timedelta
from time import sleep

from django.db import transaction
from django.db.models import Q, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from apps.accounts import audit
from apps.accounts.access import Role
from apps.clusters.models import Cluster
from apps.clusters.services import eviction_lock, load_snapshot
from apps.policies.models import HoldRecord, Pause, WriteInFlight
from karpweb.core.model.errors import InputError, Refused
from karpweb.core.model.gateway import IN_DOUBT_SECONDS
from karpweb.core.policy import DAY
from karpweb.core.policy.durations import format_duration

MIN_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 1, 90 * DAY
MAX_REASON_LENGTH = 500
WRITE_POLL_SECONDS = 0.05

CANNOT_STOP = (
    "node expiry (expireAfter)",
    "spot interruptions and the end of capacity blocks",
    "node repair",
    "nodes that someone deletes or drains",
    "a disruption that Karpenter has already begun",
)


def active_pauses(
    cluster: Cluster, nodepool: str | None = None, *, at: datetime | None = None
) -> QuerySet[Pause]:
    """With a pool: its own pauses and those of the whole cluster."""
    pauses = Pause.objects.filter(
        cluster=cluster, ended_at=None, expires_at__gt=at or timezone.now()
    )
    if nodepool is not None:
        pauses = pauses.filter(nodepool__in=("", nodepool))
    return pauses.select_related("cluster")


def create_pause(
    cluster: Cluster, nodepool: str | None, *, duration_seconds: float, reason: str, owner: str
) -> Pause:
    """No `nodepool` means the whole cluster. Once this returns, karpweb evicts nothing more."""
    return ensure_pause(
        cluster, nodepool, duration_seconds=duration_seconds, reason=reason, owner=owner
    )[0]


def ensure_pause(
    cluster: Cluster,
    nodepool: str | None,
    *,
    duration_seconds: float,
    reason: str,
    owner: str,
    duration_text: str = "",
    idempotency_key: str = "",
) -> tuple[Pause, bool]:
    """The pause and whether it is new. A key finds its owner's pause for as long as that lasts."""
    nodepool = nodepool or ""
    _check_duration(duration_seconds)
    _check_nodepool(cluster, nodepool)
    if len(reason) > MAX_REASON_LENGTH:
        raise InputError(f"must be at most {MAX_REASON_LENGTH} characters", field="reason")
    asked = {
        "nodepool": nodepool,
        "reason": reason,
        "duration": duration_text or format_duration(duration_seconds),
    }
    with eviction_lock(cluster):
        keyed = active_pauses(cluster).filter(owner=owner, idempotency_key=idempotency_key)
        pause = keyed.first() if idempotency_key else None
        is_new = pause is None
        if pause is None:
            now = _latest_now(cluster)
            pause = Pause.objects.create(
                cluster=cluster,
                owner=owner,
                idempotency_key=idempotency_key,
                created_at=now,
                expires_at=now + timedelta(seconds=duration_seconds),
                **asked,
            )
            _record(owner, "pause.create", pause)
        elif any(getattr(pause, field) != value for field, value in asked.items()):
            message = f"Pause {pause.pk} was made with this key and other fields."
            raise Refused("idempotency-key-reused", message)
    _wait_for_writes(cluster, nodepool)
    return pause, is_new


def right_to_change(pause: Pause, actor: str) -> tuple[Role, str, str | None]:
    """Pauser for one's own pause, else operator, so no pipeline ends another's pause."""
    role = Role.PAUSER if pause.owner == actor else Role.OPERATOR
    return role, pause.cluster.name, pause.nodepool or None


def begin_write(cluster: Cluster, nodepool: str) -> int:
    """Notes that a run is about to write, and returns the note's id. Needs the eviction lock."""
    # By the database's clock, which the worker and the web process share.
    until = Now() + timedelta(seconds=IN_DOUBT_SECONDS)
    return WriteInFlight.objects.create(cluster=cluster, nodepool=nodepool, until=until).pk


def end_write(write_id: int) -> None:
    WriteInFlight.objects.filter(Q(pk=write_id) | Q(until__lt=Now())).delete()


def _wait_for_writes(cluster: Cluster, nodepool: str) -> None:
    """Waits for the writes that were permitted before the pause. No more are from now on."""
    writes = WriteInFlight.objects.filter(cluster=cluster)
    writes = writes.filter(nodepool=nodepool) if nodepool else writes
    for _ in range(round(IN_DOUBT_SECONDS / WRITE_POLL_SECONDS)):
        if not writes.filter(until__gt=Now()).exists():
            return
        sleep(WRITE_POLL_SECONDS)


def hold_fault(cluster: Cluster) -> str:
    """Why the holds are out of step with the policies and pauses. Empty when they are not."""
    faults = HoldRecord.objects.filter(cluster=cluster).values_list("fault", flat=True)
    return faults.first() or ""


def steering_status(cluster: Cluster) -> tuple[str, int]:
    """Why steering is not as the policies ask, if it is not, and the writes that it has made."""
    records = HoldRecord.objects.filter(cluster=cluster)
    return records.values_list("steering_fault", "steering_writes").first() or ("", 0)


@transaction.atomic
def renew_pause(pause: Pause, duration_seconds: float, actor: str) -> Pause:
    """It then ends `duration_seconds` from now. A lapsed one is refused: the gap may matter."""
    _check_duration(duration_seconds)
    expires_at = _latest_now(pause.cluster) + timedelta(seconds=duration_seconds)
    renewed = active_pauses(pause.cluster).filter(pk=pause.pk).update(expires_at=expires_at)
    pause.refresh_from_db()
    if not renewed:
        raise Refused("pause-over", f"Pause {pause.pk} has {pause.state}; make a new one.")
    _record(actor, "pause.renew", pause)
    return pause


@transaction.atomic
def end_pause(pause: Pause, actor: str) -> None:
    """Does nothing to one that is over."""
    lasting = active_pauses(pause.cluster).filter(pk=pause.pk)
    if lasting.update(ended_at=timezone.now(), ended_by=actor):
        _record(actor, "pause.end", pause)
    pause.refresh_from_db()


def _latest_now(cluster: Cluster) -> datetime:
    """Never before the observer's last reading, or a slow clock would make a pause end early."""
    observed = Cluster.objects.filter(pk=cluster.pk).values_list("observed_at", flat=True)
    return max(filter(None, (timezone.now(), *observed)))


def _check_duration(seconds: float) -> None:
    if not MIN_PAUSE_SECONDS <= seconds <= MAX_PAUSE_SECONDS:
        raise InputError("must be from 1s to 90d", field="duration")


def _check_nodepool(cluster: Cluster, nodepool: str) -> None:
    """A misspelt pool would protect nothing. An old snapshot proves nothing, so it refuses none."""
    snapshot = load_snapshot(cluster) if nodepool and not cluster.is_stale else None
    if snapshot and nodepool not in snapshot.nodepools and not snapshot.nodes_in(nodepool):
        known = ", ".join(sorted(snapshot.nodepools)[:20]) or "none"
        cause = f"cluster {cluster} has no NodePool {nodepool!r}; it has {known}"
        raise InputError(cause, field="nodepool")


def _record(actor: str, action: str, pause: Pause) -> None:
    details = {"reason": pause.reason, "expires_at": pause.expires_at.isoformat()}
    audit.record(
        actor, action, pause, cluster=pause.cluster.name, nodepool=pause.nodepool, details=details
    )
