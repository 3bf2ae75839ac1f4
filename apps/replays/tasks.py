import time
from datetime import timedelta

from django.utils import timezone

from apps.clusters.models import Cluster
from apps.replays import history, trials
from apps.replays.models import Replay, Status, Trial
from apps.replays.monthly.days import store_days
from apps.replays.monthly.queue import compare_next_day
from karpweb.bulkhead import Bulkhead
from karpweb.celery import HEAVY_QUEUE, app, periodic, wake

# In one worker process, so that threads are left for assessments and prices.
TRIALS_AT_ONCE = 2
# Messages sent for waiting trials. Those that find a busy worker are dropped.
WAKES = 8
KEEP_REPLAYS = timedelta(days=90)

_players = Bulkhead()


def wake_players() -> None:
    for _ in Trial.objects.filter(status=Status.PENDING).values("pk")[:WAKES]:
        wake(play_trials)


@app.task(on_queue=HEAVY_QUEUE)
def play_trials() -> None:
    with _players.admit("trials", most=TRIALS_AT_ONCE) as is_admitted:
        while is_admitted and (trial := trials.take_trial()):
            trials.play_trial(trial)


@periodic(seconds=15)
def sweep_trials() -> None:
    trials.recover_trials()
    wake_players()


@periodic(seconds=900, queue=HEAVY_QUEUE)
def store_report_days() -> None:
    for cluster in Cluster.objects.all():
        store_days(cluster, time.time())


# One day a tick, so that a month of ten clusters does not take a core for hours after an upgrade.
@periodic(seconds=120, queue=HEAVY_QUEUE)
def compare_report_day() -> None:
    with _players.admit("report", most=1) as is_admitted:
        if is_admitted:
            compare_next_day()


@periodic(seconds=3600)
def forget_old_records() -> None:
    Replay.objects.filter(finished_at__lt=timezone.now() - KEEP_REPLAYS).delete()
    for cluster in Cluster.objects.all():
        history.forget_before(cluster, time.time() - history.KEEP_SECONDS)
