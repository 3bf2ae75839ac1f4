"""Sending notifications through apprise, at least once and in order, from an outbox."""

import hashlib
import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from django.conf import settings
from django.db.models import F
from django.utils import timezone

from apps.operations.models import Notification
from karpweb.waits import is_waiting

EVENTS = (
    "approval_needed",
    "run_failed",
    "breaker_tripped",
    "pause_unenforced",
    "cluster_stale",
    "rotation_blocked",
    "rotation_late",
    "drift_deadline_passed",
    "run_succeeded",
    "pause_created",
)
DEFAULT_EVENTS = EVENTS[:-2]
MAX_ATTEMPTS = 8
FIRST_RETRY = timedelta(seconds=30)
MAX_SENT_AT_ONCE = 10

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Notice:
    event: str
    # What tells this occurrence from others of its event.
    subject: str
    # One of apprise's: info, success, warning or failure.
    severity: str
    title: str
    body: str


def destinations() -> dict[str, str]:
    """URLs by their digest. Only spaces separate them, since a URL may hold commas."""
    urls = settings.NOTIFY_URLS.split()
    return {hashlib.sha256(url.encode()).hexdigest()[:16]: url for url in urls}


def is_understood(url: str) -> bool:
    import apprise

    return bool(apprise.Apprise().add(url))


def send(url: str, title: str, body: str, severity: str = "info") -> bool:
    import apprise

    sender = apprise.Apprise()
    sender.add(url)
    return bool(
        sender.notify(
            title=_without_mentions(title),
            # apprise drops a message that has no body.
            body=_without_mentions(body.strip() or title),
            notify_type=apprise.NotifyType(severity),
            body_format=apprise.NotifyFormat.TEXT,
        )
    )


def _without_mentions(text: str) -> str:
    """Neutralize markup, so that a pause's reason cannot page a chat room or hide a link."""
    pattern = r"<(?=[!@#]|\w+:)|@(?=(?:all|channel|everyone|here|room)\b)"
    return re.sub(pattern, "\\g<0>\N{ZERO WIDTH SPACE}", text)


def enqueue(notices: Iterable[Notice]) -> None:
    wanted = settings.NOTIFY_EVENTS or DEFAULT_EVENTS
    rows = {
        (key := f"{notice.event}/{notice.subject}", destination): Notification(
            key=key,
            destination=destination,
            severity=notice.severity,
            title=notice.title,
            body=notice.body,
        )
        for notice in notices
        if notice.event in wanted
        for destination in destinations()
    }
    known = Notification.objects.filter(key__in={key for key, _ in rows})
    for pair in known.values_list("key", "destination"):
        rows.pop(pair, None)
    Notification.objects.bulk_create(rows.values(), ignore_conflicts=True)


def deliver() -> None:
    for destination, url in destinations().items():
        waiting = Notification.objects.filter(
            destination=destination, sent_at=None, attempts__lt=MAX_ATTEMPTS
        )
        for notification in waiting[:MAX_SENT_AT_ONCE]:
            # Later ones wait, so that a destination that hangs never ties up many threads.
            if not _attempt(notification, url):
                break


def _attempt(notification: Notification, url: str) -> bool:
    now, row = timezone.now(), Notification.objects.filter(pk=notification.pk)
    delay = FIRST_RETRY * 2**notification.attempts
    due = row.exclude(is_waiting("due_at", now, delay))
    if not due.update(due_at=now + delay, attempts=F("attempts") + 1):
        return False
    if not send(url, notification.title, notification.body, notification.severity):
        logger.warning("Could not notify a %s destination", url.partition(":")[0])
        return False
    row.update(sent_at=timezone.now())
    return True
