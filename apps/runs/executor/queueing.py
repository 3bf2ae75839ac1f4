"""One run per pool at a time, in the order asked for."""

from django.db import IntegrityError
from django.db.models import Q
from django.utils import timezone

from apps.runs.executor.turn import Turn
from apps.runs.models import Run

QUEUE_SECONDS = 2.0


def wait_for_pool(turn: Turn) -> float:
    run = turn.run
    if not run.dry_run and _is_behind_another(run):
        turn.report(f"Waiting for an earlier run of {run.nodepool}.")
        return QUEUE_SECONDS
    now = timezone.now()
    try:
        with turn.recording(holds_pool=not run.dry_run):
            turn.save(phase=Run.Phase.PLANNING, started_at=now, message="Planning.")
    except IntegrityError:
        return QUEUE_SECONDS
    return 0


def _is_behind_another(run: Run) -> bool:
    earlier = Q(phase=Run.Phase.QUEUED, dry_run=False, created_at__lt=run.created_at)
    others = Run.objects.filter(cluster=run.cluster, nodepool=run.nodepool).exclude(pk=run.pk)
    return others.filter(earlier | Q(holds_pool=True)).exists()
