"""A policy's windows in words, to be shown whenever it is saved."""

from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

from karpweb.core.policy import Mode, Policy
from karpweb.core.policy.windows import clock_of, describe, next_openings, window_state


class Opening(NamedTuple):
    start: datetime
    # None when no closing is in sight.
    end: datetime | None


class WindowPreview(NamedTuple):
    is_open: bool
    changes_at: datetime | None
    reason: str
    # One sentence for each window, in the policy's order.
    in_words: list[str]
    # The next five, in the first window's time zone.
    next_openings: list[Opening]
    warnings: list[str]


def preview_windows(policy: Policy, now: float) -> WindowPreview:
    windows = policy.windows
    clock = clock_of(windows[0]) if windows else UTC
    state = window_state(windows, now)
    openings = [
        Opening(datetime.fromtimestamp(start, clock), _moment(end, clock))
        for start, end in next_openings(windows, now)
    ]
    warnings = []
    if not state.is_open and not openings:
        warnings.append("No opening is in sight, so the pool stays closed.")
    if windows and policy.mode == Mode.OBSERVE:
        warnings.append("In observe mode the windows do not hold Karpenter.")
    changes_at, words = _moment(state.changes_at, clock), list(map(describe, windows))
    return WindowPreview(state.is_open, changes_at, state.reason, words, openings, warnings)


def _moment(seconds: float | None, clock: tzinfo) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, clock)
