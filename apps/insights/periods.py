"""The stretch of time that a request asks about, cut into equal steps."""

from collections.abc import Mapping
from datetime import UTC, datetime
from math import ceil
from typing import NamedTuple

from django.db.models import Q
from django.utils import timezone

from apps.insights.measures import DAY, HOUR, KEEP_SECONDS, MINUTE, TIERS
from karpweb.core.model.errors import InputError
from karpweb.core.policy.durations import format_duration, parse_duration

DEFAULT_RANGE = "24h"
STEPS = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 6 * HOUR, DAY)
CHART_POINTS = 200
MAX_POINTS = 2200


class Period(NamedTuple):
    """A time range in Unix seconds. `start` and `end` are multiples of `step`."""

    start: int
    end: int
    step: int
    now: float
    # The range asked for, such as `24h`, when it ends at the present.
    label: str = ""

    @property
    def points(self) -> int:
        return (self.end - self.start) // self.step

    @property
    def bucket_seconds(self) -> int:
        return _tier_of(self.step)

    def holding(self, field: str) -> Q:
        """Selects the rows whose time in this field lies in the period."""
        start, end = (datetime.fromtimestamp(each, UTC) for each in (self.start, self.end))
        return Q(**{f"{field}__gte": start, f"{field}__lt": end})


def period_of(query: Mapping[str, str], now: float | None = None) -> Period:
    """Reads `range`, or `start` and `end`, and `step`. Times are widened to whole steps."""
    now = timezone.now().timestamp() if now is None else now
    if query.get("start") or query.get("end"):
        if not query.get("start"):
            raise InputError("is needed with `end`", field="start")
        start = parse_moment(query["start"], "start")
        end = parse_moment(query["end"], "end") if query.get("end") else now
        if not 0 < end - start <= KEEP_SECONDS:
            raise InputError("must be after `start`, by 400 days at most", field="end")
        step = _step(query.get("step"), start, end, now)
        return Period(int(start // step) * step, ceil(end / step) * step, step, now)
    label = query.get("range") or DEFAULT_RANGE
    seconds = parse_duration(label, "range")
    if not MINUTE <= seconds <= KEEP_SECONDS:
        raise InputError("must be from 1m to 400d", field="range")
    step = _step(query.get("step"), now - seconds, now, now)
    last = (int(now // step) + 1) * step
    return Period(last - ceil(seconds / step) * step, last, step, now, label)


def parse_moment(text: str, field: str) -> float:
    """Reads a time. Without an offset it is in the viewer's zone on a page, and UTC over REST."""
    head, space, tail = text.strip().rpartition(" ")
    # In a query string, the plus of an offset that nobody escaped arrives as a space.
    is_offset = space and "T" in head.upper()
    try:
        moment = datetime.fromisoformat((f"{head}+{tail}" if is_offset else text.strip()).upper())
    except ValueError:
        raise InputError("must be a time, such as 2026-12-01T00:00:00Z", field=field) from None
    if not 1971 <= moment.year < 3000:
        raise InputError("the year must be from 1971 to 2999", field=field)
    return (moment if moment.tzinfo else timezone.make_aware(moment)).timestamp()


def _step(asked: str | None, start: float, end: float, now: float) -> int:
    kept = [step for step in STEPS if start >= now - TIERS[_tier_of(step)] - 1] or [DAY]
    if not asked:
        return next((step for step in kept if end - start <= step * CHART_POINTS), DAY)
    possible = [step for step in kept if end - start <= step * MAX_POINTS]
    step = int(parse_duration(asked, "step"))
    if step not in possible:
        choices = ", ".join(map(format_duration, possible))
        raise InputError(f"for this range it must be one of {choices}", field="step")
    return step


def _tier_of(step: int) -> int:
    return max(seconds for seconds in TIERS if step % seconds == 0)
