import threading
import time
from datetime import timedelta

from django.utils import timezone

from apps.clusters.models import Cluster
from apps.replays import history, trials
from apps.replays.models import Replay, Status, Trial
from apps.replays.monthly.days import store_days
from apps.replays.monthly.queue import compare_next_day
from karpweb.celery import HEAVY_QUEUE, app, periodic, wake

# In one worker process, so that threads are left for assessments and prices.
TRIALS_AT_ONCE = 2
# Messages sent for waiting trials. Those that find a busy worker are dropped.
WAKES = 8
KEEP_REPLAYS = timedelta(days=90)

_places = threading.BoundedSemaphore(TRIALS_AT_ONCE)
_comparing = threading.Lock()


def wake_players() -> None:
    for _ in Trial.objects.filter(status=Status.PENDING).values("pk")[:WAKES]:
        wake(play_trials)


@app.task(on_queue=HEAVY_QUEUE)
def play_trials() -> None:
    if _places.acquire(blocking=False):
        try:
            while (trial := trials.take_trial()) is not None:
                trials.play_trial(trial)
        finally:
            _places.release()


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
    if _comparing.acquire(blocking=False):
        try:
            compare_next_day()
        finally:
            _comparing.release()


@periodic(seconds=3600)
def forget_old_records() -> None:
    Replay.objects.filter(finished_at__lt=timezone.now() - KEEP_REPLAYS).delete()
    for cluster in Cluster.objects.all():
        history.forget_before(cluster, time.time() - history.KEEP_SECONDS)
