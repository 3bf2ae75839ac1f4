"""Writes what a run reports to its log, the audit trail and other runs' evictions."""

import logging

from django.db import transaction
from django.db.models import Case, F, Value, When
from django.utils import timezone

from apps.accounts import audit
from apps.policies.services import policy_in_force
from apps.runs import signals
from apps.runs.models import Eviction, Run, RunEvent
from karpweb.core.disruption.state import (
    Audited,
    Event,
    EvictionState,
    LaunchFailed,
    Logged,
    Recovered,
)

logger = logging.getLogger(__name__)


def record_event(row: Run, event: Event) -> None:
    match event:
        case Logged(kind, message, subject):
            RunEvent.objects.create(run=row, kind=kind, message=message, object=subject)
            where = {"cluster": row.cluster.name, "nodepool": row.nodepool, "run": str(row.id)}
            logger.info("%s", message, extra=where)
        case Audited(action, target, details):
            _audit_write(row, action, target, **details)
        case LaunchFailed(launch):
            transaction.on_commit(
                lambda: signals.launch_failed.send_robust(Run, run=row, launch=launch)
            )
        case Recovered(eviction):
            rows = Eviction.objects.filter(run__cluster=row.cluster, run__holds_pool=False)
            # One that was only intended may never have happened, and must not be counted.
            settled = When(state=EvictionState.EVICTED, then=Value(EvictionState.SETTLED))
            rows.filter(workload=eviction.workload, pod_uid=eviction.pod_uid).update(
                state=Case(settled, default=F("state")),
                settled_at=timezone.now(),
                departure=None,
            )


def _audit_write(run: Run, action: str, target: str, **details: str) -> None:
    """Puts one of a run's writes to the cluster in the audit trail, with what caused it."""
    cause = {
        "run": str(run.id),
        "reason": run.cause,
        "policy_revision": policy_in_force(run.cluster, run.nodepool)[1],
    }
    approval = {"approved_by": run.approved_by} if run.approved_by else {}
    where = {"cluster": run.cluster.name, "nodepool": run.nodepool}
    audit.record(run.requested_by, action, target, details=cause | approval | details, **where)
