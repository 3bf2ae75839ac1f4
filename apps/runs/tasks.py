from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from apps.clusters.models import Cluster
from apps.runs import advice, assessment, scheduling
from apps.runs.executor import advance_run
from apps.runs.models import Assessment, Run
from apps.runs.store import due_runs
from karpweb.bulkhead import Bulkhead
from karpweb.celery import HEAVY_QUEUE, app, periodic, wake

# A run whose own message is this late has probably lost it.
OVERDUE = timedelta(seconds=1)
IDLE_RUNS_KEPT = timedelta(days=30)

_advisers = Bulkhead()


@periodic(seconds=2)
def sweep_runs() -> None:
    """Resumes runs whose message was lost or whose worker went quiet."""
    overdue = due_runs(timezone.now() - OVERDUE).order_by("due_at")
    for run_id in overdue.values_list("id", flat=True):
        wake(advance_run, str(run_id))


@app.task(on_queue=HEAVY_QUEUE, expires=30)
def assess_cluster(cluster_id: int) -> None:
    if cluster := Cluster.objects.filter(pk=cluster_id).first():
        assessment.assess_if_due(cluster, scheduling.start_due_runs)


@periodic(seconds=2)
def assess_clusters() -> None:
    not_due = Assessment.objects.filter(assessment.is_backing_off(timezone.now())).values("cluster")
    due = Cluster.objects.exclude(Q(pk__in=not_due) | Q(observed_at=None))
    for cluster_id in due.values_list("pk", flat=True):
        wake(assess_cluster, cluster_id)


@app.task(on_queue=HEAVY_QUEUE, expires=5)
def advise_cluster(cluster_id: int) -> None:
    # One thread of a worker at most, so that assessments never wait behind advice.
    with _advisers.admit("advice", most=1) as is_admitted:
        if is_admitted and (cluster := Cluster.objects.filter(pk=cluster_id).first()):
            advice.advise_if_due(cluster)


@periodic(seconds=5)
def advise_clusters() -> None:
    assessed = Assessment.objects.exclude(made_at=None).values("cluster")
    for cluster in filter(advice.is_advice_due, Cluster.objects.filter(pk__in=assessed)):
        wake(advise_cluster, cluster.pk)


@periodic(seconds=3600)
def forget_idle_runs() -> None:
    """Runs that changed nothing. The others are part of the audit trail and stay."""
    old = Run.objects.filter(finished_at__lt=timezone.now() - IDLE_RUNS_KEPT)
    old.filter(Q(dry_run=True) | Q(status=Run.Status.SKIPPED)).delete()
