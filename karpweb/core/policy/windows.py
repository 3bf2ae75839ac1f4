"""When a policy's windows leave its pool open. Deny wins; with any allow, all else is closed."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec.structs import replace

from karpweb.core.model.errors import InputError
from karpweb.core.policy import DAY, Window
from karpweb.core.policy.cron import schedule_of
from karpweb.core.policy.durations import format_duration
from karpweb.core.policy.spans import Span, clipped, merged, without

_HORIZON_SECONDS = 1500 * DAY
# How many starts and ends of single windows we pass in search of the next change.
_EFFORT = 5_000


class _Phase(NamedTuple):
    """Whether one window is on, and until when that lasts at least."""

    is_on: bool
    until: float


class WindowState(NamedTuple):
    is_open: bool
    # None when no change is in sight.
    changes_at: float | None
    reason: str


def window_state(windows: Sequence[Window], now: float, effort: int = _EFFORT) -> WindowState:
    """Whether the pool is open is exact. `effort` bounds only the search for the next change."""
    if not windows:
        return WindowState(True, None, "The policy has no windows.")
    latest = _latest_answer(tuple(windows), effort)
    span, state = latest[0]
    if not span.start <= now < span.end:
        try:
            until, state = _look_ahead(_distinct(windows), now, effort)
        except InputError as error:
            return WindowState(False, None, f"A window cannot be read: {error}.")
        latest[0] = Span(now, until), state
    return state


def open_spans(windows: Sequence[Window], start: float, end: float) -> list[Span]:
    """Returns the times when the pool is open: none, if a window cannot be read."""
    try:
        return without(*_allowed_and_denied(windows, start, end))
    except InputError:
        return []


def spans_of(window: Window, start: float, end: float) -> list[Span]:
    """When this one window is on. Raises InputError if it cannot be read."""
    if window.start is not None and window.end is not None:
        return clipped([Span(window.start, window.end)], start, end)
    zone = zone_named(window.time_zone)
    return schedule_of(window.schedule).spans(window.duration_seconds, zone, start, end)


def next_openings(
    windows: Sequence[Window], now: float, count: int = 5
) -> list[tuple[float, float | None]]:
    """When the pool next opens and then closes, leaving out an opening that has begun."""
    state = window_state(windows, now)
    openings: list[tuple[float, float | None]] = []
    while state.changes_at is not None and len(openings) < count:
        moment, state = state.changes_at, window_state(windows, state.changes_at)
        if state.is_open:
            openings.append((moment, state.changes_at))
    return openings


def first_open(windows: Sequence[Window], earliest: float) -> float | None:
    """The first open moment from `earliest` on. None if none is in sight."""
    state = window_state(windows, earliest)
    return earliest if state.is_open else state.changes_at


def counting_since(windows: Sequence[Window], now: float) -> float:
    """Returns the time from which removals count against `maxNodesPerWindow`.

    That is the start of the present allow window, which a deny inside it does not renew, or a
    day ago if there is none.
    """
    allows = [window for window in windows if window.allow]
    if not allows:
        return now - DAY
    try:
        starts = [start for window in allows if (start := _latest_start(window, now)) is not None]
    except InputError:
        starts = []
    return min(starts, default=now - DAY)


def describe(window: Window) -> str:
    return f"{'Open' if window.allow else 'Closed'} {_when(window)}."


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"{name!r} is not an IANA time zone, such as Europe/Berlin") from None


def clock_of(window: Window) -> tzinfo:
    """The zone in which to show the window's times."""
    if window.time_zone == "UTC":
        return timezone(timedelta(minutes=window.utc_offset_minutes))
    return zone_named(window.time_zone)


def _when(window: Window) -> str:
    if window.start is not None and window.end is not None:
        clock = clock_of(window)
        start, end = (
            f"{datetime.fromtimestamp(moment, clock):%a %d %b %Y %H:%M}"
            for moment in (window.start, window.end)
        )
        return f"from {start} until {end} ({clock})"
    words = schedule_of(window.schedule).in_words()
    duration = format_duration(window.duration_seconds)
    return f"for {duration}, starting {words[0].lower()}{words[1:]} ({window.time_zone})"


def _latest_start(window: Window, now: float) -> float | None:
    lookback = window.duration_seconds if window.start is None else now - window.start
    spans = spans_of(window, now - lookback, now + 0.001)
    return spans[-1].start if spans and spans[-1].end > now else None


def _allowed_and_denied(
    windows: Sequence[Window], start: float, end: float
) -> tuple[list[Span], list[Span]]:
    windows = _distinct(windows)
    allowed, denied = (
        merged(span for w in windows if w.allow == allow for span in spans_of(w, start, end))
        for allow in (True, False)
    )
    return allowed if any(window.allow for window in windows) else [Span(start, end)], denied


def _distinct(windows: Sequence[Window]) -> list[Window]:
    """Of windows that differ only in their duration, the longest covers the others."""
    by_duration = sorted(windows, key=lambda window: window.duration_seconds)
    return list({replace(it, duration_seconds=0): it for it in by_duration}.values())


@lru_cache(maxsize=16_384)
def _latest_answer(windows: tuple[Window, ...], effort: int) -> list[tuple[Span, WindowState]]:
    """A place for the windows' last state, with the time for which that holds."""
    return [(Span(0, 0), WindowState(False, None, ""))]


def _look_ahead(windows: list[Window], now: float, effort: int) -> tuple[float, WindowState]:
    """The state, and until when it holds. It jumps to each moment at which that could change."""
    limit = now + _HORIZON_SECONDS
    phases = {window: _phase_of(window, now, limit) for window in windows}
    is_open, moment = _combined(phases)
    # A reason must be worked out again once its own window is over, and the horizon moves on.
    reason, until = "The policy's windows allow it.", now + DAY
    if deny := next((it for it, phase in phases.items() if phase.is_on and not it.allow), None):
        reason, until = f"A deny window is on: {_when(deny)}.", min(until, phases[deny].until)
    elif not is_open:
        reason = "It is outside every allow window."
        until = min([until, *(phase.until for it, phase in phases.items() if not it.allow)])
    while moment < limit and effort > 0:
        passed = [window for window, phase in phases.items() if phase.until <= moment]
        phases |= {window: _phase_of(window, moment, limit) for window in passed}
        will_be_open, later = _combined(phases)
        if will_be_open != is_open:
            return min(until, moment), WindowState(is_open, moment, reason)
        moment, effort = later, effort - len(passed)
    return min(until, moment), WindowState(is_open, None, reason)


def _combined(phases: dict[Window, _Phase]) -> tuple[bool, float]:
    """Whether the windows leave the pool open, and the first moment at which that could change."""
    allows, denies = ([it for w, it in phases.items() if w.allow == kind] for kind in (True, False))
    if denied := [phase.until for phase in denies if phase.is_on]:
        return False, max(denied)
    allowed = [phase.until for phase in allows if phase.is_on]
    if allows and not allowed:
        return False, min(phase.until for phase in allows)
    return True, min([max(allowed, default=math.inf), *(phase.until for phase in denies)])


def _phase_of(window: Window, moment: float, limit: float) -> _Phase:
    if window.start is not None and window.end is not None:
        if window.start <= moment < window.end:
            return _Phase(True, window.end)
        return _Phase(False, window.start if moment < window.start else math.inf)
    schedule = schedule_of(window.schedule)
    given = window.duration_seconds, zone_named(window.time_zone), moment
    if (end := schedule.on_until(*given)) > moment:
        return _Phase(True, end)
    return _Phase(False, schedule.next_start(*given, limit))
