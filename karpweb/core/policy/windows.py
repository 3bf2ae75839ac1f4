"""When a policy's windows leave its pool open. Deny wins; with any allow, all else is closed."""

from bisect import bisect_right
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from karpweb.core.model.errors import InputError
from karpweb.core.policy import DAY, Window
from karpweb.core.policy.cron import schedule_of
from karpweb.core.policy.durations import format_duration
from karpweb.core.policy.spans import Span, clipped, merged, without

# We look further ahead only while nothing changes, and while the spans stay few.
_HORIZONS_SECONDS = tuple(days * DAY for days in (3, 16, 64, 400, 1500))
_MAX_SPANS = 5_000


class WindowState(NamedTuple):
    is_open: bool
    # None when no change is in sight.
    changes_at: float | None
    reason: str


def window_state(windows: Sequence[Window], now: float) -> WindowState:
    if not windows:
        return WindowState(True, None, "The policy has no windows.")
    try:
        edges = _edges_from(tuple(windows), now // DAY * DAY)
    except InputError as error:
        return WindowState(False, None, f"A window cannot be read: {error}.")
    index = bisect_right(edges, now)
    changes_at = edges[index] if index < len(edges) else None
    if index % 2:
        return WindowState(True, changes_at, "The policy's windows allow it.")
    for window in windows:
        if not window.allow and spans_of(window, now, now + 0.001):
            return WindowState(False, changes_at, f"A deny window is on: {_when(window)}.")
    return WindowState(False, changes_at, "It is outside every allow window.")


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
    allowed, denied = (
        merged(span for w in windows if w.allow == allow for span in spans_of(w, start, end))
        for allow in (True, False)
    )
    return allowed if any(window.allow for window in windows) else [Span(start, end)], denied


@lru_cache(maxsize=1024)
def _edges_from(windows: tuple[Window, ...], midnight: float) -> list[float]:
    """Openings and closings in turn, reaching past the end of the day if any do."""
    for horizon in _HORIZONS_SECONDS:
        end = midnight + horizon
        allowed, denied = _allowed_and_denied(windows, midnight, end)
        edges = [edge for span in without(allowed, denied) for edge in span if edge < end]
        if (edges and edges[-1] >= midnight + DAY) or len(allowed) + len(denied) > _MAX_SPANS:
            break
    return edges
