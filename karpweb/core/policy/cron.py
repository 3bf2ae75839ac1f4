"""Turns cron schedules into spans of time. cronsim parses them; this module applies the zone."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from karpweb.core.model.errors import InputError
from karpweb.core.policy import DAY, MINUTE
from karpweb.core.policy.spans import Span, clipped, merged

_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_MAX_LENGTH = 400


class Schedule:
    """A parsed schedule. With `as_karpenter` it follows robfig/cron, as NodePool budgets do."""

    def __init__(self, text: str, *, as_karpenter: bool = False) -> None:
        fields = _fields_of(text)
        try:
            self._cron = CronSim(" ".join(fields), datetime(2000, 1, 1, tzinfo=UTC))
        except CronSimError as error:
            raise InputError(_refusal(text, fields, str(error))) from None
        if as_karpenter:
            self._follow_robfig(text, fields)
        self._is_hourly = len(self._cron.hours) == 24
        self.seconds_of_day = sorted(
            hour * 3600 + minute * 60 for hour in self._cron.hours for minute in self._cron.minutes
        )

    def in_words(self) -> str:
        return self._cron.explain()

    def ever_starts(self) -> bool:
        return next(CronSim(" ".join(self._cron.parts), self._cron.dt), None) is not None

    def spans(self, seconds: float, zone: ZoneInfo, start: float, end: float) -> list[Span]:
        """The time between `start` and `end` that is within `seconds` after a start."""
        found = [(start, self.on_until(seconds, zone, start))]
        for base, spans in self._days(seconds, zone, start - DAY, end):
            found += ((base + first, base + last) for first, last in spans)
        return clipped(merged(found), start, end)

    def on_until(self, seconds: float, zone: ZoneInfo, moment: float) -> float:
        """How long it is on at least, from `moment`. No later than that if it is off."""
        for base, spans in self._days(seconds, zone, moment, moment - seconds - DAY):
            if index := bisect_right(spans, (moment - base, math.inf)):
                return base + spans[index - 1].end
        return moment

    def next_start(self, seconds: float, zone: ZoneInfo, moment: float, limit: float) -> float:
        """For a moment at which it is off. Infinite if there is none by `limit`."""
        for base, spans in self._days(seconds, zone, moment - DAY, limit):
            if (index := bisect_right(spans, (moment - base, math.inf))) < len(spans):
                return base + spans[index].start
        return math.inf

    def _days(
        self, seconds: float, zone: ZoneInfo, start: float, end: float
    ) -> Iterator[tuple[float, list[Span]]]:
        """Each day's spans, with the moment that they count from. It also runs backwards."""
        first, last = (datetime.fromtimestamp(it, zone).toordinal() for it in (start, end))
        step = 1 if start <= end else -1
        for day in map(date.fromordinal, range(first, last + step, step)):
            if day.month in self._cron.months and self._cron.match_day(day):
                midnight = _start_if_plain(day, zone, 0, 23)
                changing = (day, zone) if midnight is None else None
                yield midnight or 0.0, _spans_of_day(self, seconds, changing)

    def starts_on(self, day: date, zone: ZoneInfo) -> Iterator[float]:
        """Yields the starts of a day on which the clocks change."""
        for hour in self._cron.hours:
            if (base := _start_if_plain(day, zone, hour, hour)) is not None:
                yield from (base + 60 * minute for minute in self._cron.minutes)
                continue
            for minute in self._cron.minutes:
                wall = datetime.combine(day, time(hour, minute), zone)
                # A start in the skipped hour happens as the clocks jump, so no freeze is lost.
                while wall.timestamp() > wall.replace(fold=1).timestamp():
                    wall += timedelta(minutes=1)
                yield wall.timestamp()
                if self._is_hourly:
                    yield wall.replace(fold=1).timestamp()

    def _follow_robfig(self, text: str, fields: list[str]) -> None:
        day, weekday = fields[2], fields[4]
        if re.search(r"[L#]|(?<![/0-9])0*7", weekday.upper()) or "L" in day.upper():
            raise InputError(f"{text!r} is not a schedule that Karpenter can read")
        self._cron.weekdays.discard(7)
        self._cron.day_and = any({"*", "*/1"} & set(each.split(",")) for each in (day, weekday))


@lru_cache(maxsize=1024)
def schedule_of(text: str, *, as_karpenter: bool = False) -> Schedule:
    return Schedule(text, as_karpenter=as_karpenter)


@lru_cache(maxsize=1024)
def _spans_of_day(
    schedule: Schedule, seconds: float, changing: tuple[date, ZoneInfo] | None
) -> list[Span]:
    """From midnight; or in Unix time, for a day on which the clocks are changing."""
    if seconds > MINUTE:
        minutes = _spans_of_day(schedule, MINUTE, changing)
        return merged((start, end - MINUTE + seconds) for start, end in minutes)
    starts = schedule.starts_on(*changing) if changing else schedule.seconds_of_day
    return merged((start, start + seconds) for start in starts)


def _start_if_plain(day: date, zone: ZoneInfo, first_hour: int, last_hour: int) -> float | None:
    """Returns the first moment of these hours, or None if the clocks change during them."""
    first = datetime.combine(day, time(first_hour), zone)
    last = datetime.combine(day, time(last_hour, 59, fold=1), zone)
    return first.timestamp() if first.utcoffset() == last.utcoffset() else None


def _fields_of(text: str) -> list[str]:
    if len(text) > _MAX_LENGTH:
        raise InputError(f"is longer than {_MAX_LENGTH} characters")
    if "TZ=" in text.upper():
        raise InputError("must not name a time zone; put that in timeZone")
    fields = _MACROS.get(text.strip().lower(), text).replace("?", "*").split()
    if len(fields) != 5:
        raise InputError(f"{text!r} needs five fields: minute, hour, day, month and weekday")
    return fields


def _refusal(text: str, fields: list[str], cause: str) -> str:
    if "day-of-month" in cause and fields[3] != "*":
        with suppress(CronSimError):
            CronSim(f"0 0 {fields[2]} * *", datetime(2000, 1, 1, tzinfo=UTC))
            return f"{text!r} never starts: none of its months has such a day"
    message = f"{text!r} has a {cause.lower()} field"
    if "week" in cause and re.search(r"-(sun|0)\b", fields[4].lower()):
        message += "; a range cannot run on to Sunday, so write sat,sun or 6-7"
    return message
