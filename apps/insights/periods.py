"""The stretch of time that a request asks about, cut into steps."""

from collections.abc import Mapping
from datetime import UTC, datetime
from math import ceil
from typing import NamedTuple

from django.db.models import Q
from django.utils import timezone

from apps.insights.measures import DAY, HOUR, KEEP_SECONDS, MINUTE, TIERS
from karpweb.core.model.errors import InputError
from karpweb.core.policy.durations import format_duration, format_time, parse_duration

DEFAULT_RANGE = "24h"
STEPS = (MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 6 * HOUR, DAY)
CHART_POINTS = 200
MAX_POINTS = 2200


class Period(NamedTuple):
    """A time range in Unix seconds. Steps are aligned to UTC, so it may cut the first and last."""

    start: float
    end: float
    step: int
    now: float
    # The range asked for, such as `24h`, when it ends at the present.
    label: str = ""

    @property
    def points(self) -> int:
        return ceil(self.end / self.step) - int(self.start // self.step)

    @property
    def edges(self) -> list[float]:
        """Where each step begins, and where the last one ends."""
        second = int(self.start // self.step + 1) * self.step
        return [self.start, *range(second, ceil(self.end), self.step), self.end]

    @property
    def is_past(self) -> bool:
        return self.end < self.now

    @property
    def bucket_seconds(self) -> int:
        return _tier_of(self.step)

    def index_of(self, moment: float) -> int:
        return int(moment // self.step - self.start // self.step)

    def holding(self, field: str) -> Q:
        """Selects the rows whose time in this field lies in the period."""
        start, end = (datetime.fromtimestamp(each, UTC) for each in (self.start, self.end))
        return Q(**{f"{field}__gte": start, f"{field}__lt": end})


def period_of(query: Mapping[str, str], now: float | None = None) -> Period:
    """Reads `range`, or `start` and `end`, and `step`."""
    now = timezone.now().timestamp() if now is None else now
    if query.get("start") or query.get("end"):
        if not query.get("start"):
            raise InputError("is needed with an end", field="start")
        start = _seconds_of(query["start"], "start")
        end = _seconds_of(query["end"], "end") if query.get("end") else now
        if not 0 < end - start <= KEEP_SECONDS:
            raise InputError("must be after the start, by 400 days at most", field="end")
        return Period(start, end, _step(query.get("step"), start, end, now), now)
    label = query.get("range") or DEFAULT_RANGE
    seconds = parse_duration(label, "range")
    if not MINUTE <= seconds <= KEEP_SECONDS:
        raise InputError("must be from 1m to 400d", field="range")
    step = _step(query.get("step"), now - seconds, now, now)
    last = (int(now // step) + 1) * step
    return Period(last - ceil(seconds / step) * step, last, step, now, label)


def zoneless_times(query: Mapping[str, str]) -> dict[str, str]:
    """Those of `start` and `end` that lack an offset, as the instants that they are here."""
    names = (it for it in ("start", "end") if query.get(it) and not _parse(query[it], it).tzinfo)
    return {name: format_time(_seconds_of(query[name], name)) for name in names}


def _seconds_of(text: str, field: str) -> float:
    """Without an offset, a time is in the viewer's zone on a page, and UTC over REST."""
    moment = _parse(text, field)
    return (moment if moment.tzinfo else timezone.make_aware(moment)).timestamp()


def _parse(text: str, field: str) -> datetime:
    head, space, tail = text.strip().rpartition(" ")
    # In a query string, the plus of an offset that nobody escaped arrives as a space.
    is_offset = space and "T" in head.upper()
    try:
        moment = datetime.fromisoformat((f"{head}+{tail}" if is_offset else text.strip()).upper())
    except ValueError:
        raise InputError("must be a time, such as 2026-12-01T00:00:00Z", field=field) from None
    if not 1971 <= moment.year < 3000:
        raise InputError("the year must be from 1971 to 2999", field=field)
    return moment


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
