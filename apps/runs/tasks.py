from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from apps.clusters.models import Cluster
from apps.runs import advice, assessment, executor, scheduling
from apps.runs.models import Assessment, Run
from apps.runs.store import due_runs
from karpweb.bulkhead import Bulkhead
from karpweb.celery import HEAVY_QUEUE, app, periodic, wake

# A run whose own message is this late has probably lost it.
OVERDUE = timedelta(seconds=1)
IDLE_RUNS_KEPT = timedelta(days=30)
MOST_TURNS_A_CLUSTER = 4

_turns = Bulkhead()
_advisers = Bulkhead()


@app.task
def advance_run(run_id: str) -> None:
    cluster = Cluster.objects.filter(runs__id=run_id).first()
    if cluster is None:
        return
    # Each turn at a silent cluster waits out its timeouts. The sweep wakes a run that is refused.
    most = 1 if cluster.error or cluster.is_stale else MOST_TURNS_A_CLUSTER
    with _turns.admit(cluster.pk, most=most) as is_admitted:
        delay = executor.advance(run_id) if is_admitted else None
    if delay is not None:
        wake(advance_run, run_id, countdown=delay)


@periodic(seconds=2)
def sweep_runs() -> None:
    """Resumes runs whose message was lost or whose worker went quiet."""
    overdue = due_runs(timezone.now() - OVERDUE).order_by("due_at")
    for run_id in overdue.values_list("id", flat=True):
        wake(advance_run, str(run_id))


@app.task(queue=HEAVY_QUEUE, expires=30)
def assess_cluster(cluster_id: int) -> None:
    if cluster := Cluster.objects.filter(pk=cluster_id).first():
        assessment.assess_if_due(cluster, scheduling.start_due_runs)


@periodic(seconds=2)
def assess_clusters() -> None:
    resting = Assessment.objects.filter(due_at__gt=timezone.now()).values("cluster")
    due = Cluster.objects.exclude(Q(pk__in=resting) | Q(observed_at=None))
    for cluster_id in due.values_list("pk", flat=True):
        wake(assess_cluster, cluster_id)


@app.task(queue=HEAVY_QUEUE, expires=5)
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
