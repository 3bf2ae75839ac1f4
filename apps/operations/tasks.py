from datetime import timedelta

from django.contrib.sessions.models import Session
from django.utils import timezone

from apps.operations import notifications
from apps.operations.models import Heartbeat, Notification
from apps.operations.notices import current_notices
from karpweb.celery import DEFAULT_QUEUE, HEAVY_QUEUE, periodic

KEEP_NOTIFICATIONS = timedelta(days=100)


def _note_heartbeat(queue: str) -> None:
    Heartbeat.objects.update_or_create(queue=queue, defaults={"at": timezone.now()})


@periodic(seconds=10)
def heartbeat() -> None:
    _note_heartbeat(DEFAULT_QUEUE)


@periodic(seconds=10, queue=HEAVY_QUEUE)
def heavy_heartbeat() -> None:
    _note_heartbeat(HEAVY_QUEUE)


@periodic(seconds=3600)
def tidy() -> None:
    now = timezone.now()
    Session.objects.filter(expire_date__lt=now).delete()
    # Longer than the longest pause, so that nothing is announced twice.
    Notification.objects.filter(created_at__lt=now - KEEP_NOTIFICATIONS).delete()


@periodic(seconds=10)
def notify() -> None:
    if notifications.destinations():
        notifications.enqueue(current_notices())
        notifications.deliver()
