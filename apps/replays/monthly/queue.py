"""Hands the days that have no comparison yet to workers."""

from datetime import timedelta

import msgspec
from django.db.models import F
from django.utils import timezone

from apps.replays.models import ReportDay
from apps.replays.monthly.comparison import TIME_LIMIT_SECONDS, compare_day
from karpweb.core.model.errors import InputError, KarpwebError

# By then the day is over, and so are the corrections to it.
DUE_AFTER = timedelta(hours=25)
RETRY_AFTER = timedelta(seconds=2 * TIME_LIMIT_SECONDS)


def compare_next_day() -> None:
    """Replays one day. The newest comes first, since a replay uses today's prices."""
    now = timezone.now()
    due = ReportDay.objects.filter(
        comparison__isnull=True,
        attempts_left__gt=0,
        watched_seconds__gt=0,
        start__lt=now - DUE_AFTER,
    ).exclude(attempted_at__gt=now - RETRY_AFTER)
    for day in due.select_related("cluster").defer("pools").order_by("-start", "pk"):
        row = ReportDay.objects.filter(pk=day.pk)
        if not row.filter(attempts_left=day.attempts_left).update(
            attempts_left=F("attempts_left") - 1, attempted_at=now, fault="the worker stopped"
        ):
            continue
        try:
            if day.cluster is None:
                raise InputError("the cluster was removed first")
            comparison = compare_day(day.cluster, int(day.start.timestamp()))
        except InputError as error:
            row.update(attempts_left=0, fault=str(error))
            continue
        except KarpwebError as error:
            row.update(fault=str(error).rstrip("."))
        else:
            row.update(comparison=msgspec.to_builtins(comparison), fault="")
        return
