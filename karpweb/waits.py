"""Waits that the database keeps as the time of their end."""

from datetime import datetime, timedelta

from django.db.models import Q

# Whoever set the time may have a clock ahead of ours, or have read it after we did.
MAX_SKEW = timedelta(minutes=1)


def is_waiting(column: str, now: datetime, longest: timedelta) -> Q:
    """A time more than `longest` away was set before the clock jumped back, and does not count."""
    return Q(**{f"{column}__gt": now, f"{column}__lte": now + longest + MAX_SKEW})
