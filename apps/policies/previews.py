"""A policy's windows in words, and its warnings, to be shown whenever it is saved."""

from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

from karpweb.core.policy import Drift, Mode, Policy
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
    warnings += rotation_warnings(policy)
    changes_at, words = _moment(state.changes_at, clock), list(map(describe, windows))
    return WindowPreview(state.is_open, changes_at, state.reason, words, openings, warnings)


def rotation_warnings(policy: Policy) -> Iterator[str]:
    if policy.drift_deadline_seconds is not None:
        if policy.drift != Drift.MANAGED:
            yield "driftDeadline has no effect without drift: managed."
        yield (
            "Past driftDeadline a node goes back to Karpenter, whatever the windows say. If its "
            "NodeClaim has a terminationGracePeriod, Karpenter will evict its pods by force, past "
            "PDBs and do-not-disrupt."
        )
    if policy.drift == Drift.MANAGED and policy.mode == Mode.OBSERVE:
        yield "In observe mode, Karpenter replaces drifted nodes at any hour."
    if policy.rotate_before_seconds and policy.mode != Mode.DRIVE:
        yield "rotateBefore replaces nodes only in drive mode."
    if policy.rotates and policy.mode == Mode.DRIVE and policy.interval_seconds is None:
        yield "Without an interval, drifted and expiring nodes are replaced only by a trigger."


def _moment(seconds: float | None, clock: tzinfo) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, clock)
