"""Hands trials to workers, and takes them back from workers that went quiet."""

import logging
import time
from datetime import timedelta

import msgspec
from django.db import transaction
from django.db.models import Count, F, Q
from django.utils import timezone

from apps.replays.models import UNFINISHED, Replay, Status, StoredScenario, Trial
from apps.replays.player import Abandoned, play_apart
from karpweb.core.model.errors import KarpwebError

REPORT_SECONDS = 1.0
QUIET_AFTER = timedelta(minutes=5)
MAX_ATTEMPTS = 3

logger = logging.getLogger(__name__)


def take_trial() -> Trial | None:
    """The next trial of the replay that has the fewest running, so that a sweep holds none up."""
    running = Count("replay__trials", filter=Q(replay__trials__status=Status.RUNNING))
    waiting = Trial.objects.filter(status=Status.PENDING).annotate(running=running)
    for trial in waiting.order_by("running", "-replay_id", "id")[:10]:
        taken = Trial.objects.filter(pk=trial.pk, status=Status.PENDING, attempt=trial.attempt)
        if taken.update(status=Status.RUNNING, attempt=F("attempt") + 1, heard_at=timezone.now()):
            trial.attempt += 1
            starting = Replay.objects.filter(pk=trial.replay_id, status=Status.PENDING)
            starting.update(status=Status.RUNNING)
            return trial
    return None


def play_trial(trial: Trial) -> None:
    mine = Trial.objects.filter(pk=trial.pk, status=Status.RUNNING, attempt=trial.attempt)
    report_at = 0.0

    def report(progress: float) -> None:
        nonlocal report_at
        if time.monotonic() >= report_at:
            report_at = time.monotonic() + REPORT_SECONDS
            if not mine.update(progress=progress, heard_at=timezone.now()):
                raise Abandoned

    if (stored := StoredScenario.objects.filter(replay=trial.replay_id).first()) is None:
        return
    try:
        result = play_apart(bytes(stored.data), trial.variant, report)
    except Abandoned:
        return
    except KarpwebError as error:
        logger.warning("Trial %s failed: %s", trial.pk, error)
        mine.update(status=Status.FAILED, progress=1.0, error=str(error))
    else:
        mine.update(status=Status.SUCCEEDED, progress=1.0, outcome=msgspec.to_builtins(result))
    _close_if_done(trial.replay_id)


def recover_trials() -> None:
    quiet = Trial.objects.filter(status=Status.RUNNING, heard_at__lt=timezone.now() - QUIET_AFTER)
    quiet.filter(attempt__gte=MAX_ATTEMPTS).update(
        status=Status.FAILED, progress=1.0, error=f"{MAX_ATTEMPTS} workers went quiet on it."
    )
    quiet.update(status=Status.PENDING, progress=0.0)
    for replay_id in Replay.objects.filter(status__in=UNFINISHED).values_list("pk", flat=True):
        _close_if_done(replay_id)


@transaction.atomic
def close(replay_id: int, status: Status) -> None:
    unfinished = Replay.objects.filter(pk=replay_id, status__in=UNFINISHED)
    if unfinished.update(status=status, finished_at=timezone.now()):
        Trial.objects.filter(replay=replay_id, status__in=UNFINISHED).update(status=status)
        StoredScenario.objects.filter(replay=replay_id).delete()


def _close_if_done(replay_id: int) -> None:
    statuses = set(Trial.objects.filter(replay=replay_id).values_list("status", flat=True))
    if statuses.isdisjoint(UNFINISHED):
        close(replay_id, Status.FAILED if Status.FAILED in statuses else Status.SUCCEEDED)
