"""Workloads that an ended run left a pod short. No run takes another until they are whole."""

import msgspec
from django.utils import timezone

from apps.runs.executor.turn import Turn
from apps.runs.models import Eviction
from karpweb.core.drain.recovery import Departure, is_still_short
from karpweb.core.plan import Blocker
from karpweb.core.snapshot import Snapshot


def short_workloads(turn: Turn, view: Snapshot, only: str | None = None) -> dict[str, Blocker]:
    """By workload key. `view` must hold them afresh."""
    rows = Eviction.objects.filter(
        run__cluster=turn.cluster,
        run__holds_pool=False,
        state=Eviction.State.EVICTED,
        departure__isnull=False,
    )
    short = {}
    for row in rows.filter(workload=only) if only else rows:
        departure, workload = msgspec.convert(row.departure, Departure), row.workload
        replicas = view.workloads[workload].replicas if workload in view.workloads else None
        if is_still_short(departure, view.pods_of(workload), replicas):
            message = f"{workload} has not recovered from the eviction of {row.pod}."
            remedy = "Get its pods Ready, or scale it down to those that are."
            short[workload] = Blocker("not-recovered", message, row.pod, remedy=remedy)
        else:
            row.state, row.settled_at, row.departure = Eviction.State.SETTLED, timezone.now(), None
            row.save(update_fields=["state", "settled_at", "departure"])
    return short


def hosts_of_short_workloads(turn: Turn, snapshot: Snapshot) -> dict[str, Blocker]:
    return {
        pod.node_name: blocker
        for key, blocker in short_workloads(turn, snapshot).items()
        for pod in snapshot.pods_of(key)
        if pod.needs_moving and pod.node_name in snapshot.nodes
    }
