"""Blockers that end by themselves."""

import math
from collections.abc import Iterator

from karpweb.core.model.plan import Blocker
from karpweb.core.policy.durations import format_duration, format_time


def clears_at(moment: float | None) -> str | None:
    """Formats the time, rounded up so that the blocker is really gone by then."""
    return None if moment is None else format_time(math.ceil(moment))


def wait(
    code: str, what: str, subject: str, setting: str, since: float, seconds: float, now: float
) -> Iterator[Blocker]:
    """A blocker until `seconds` have passed. `what` is a sentence up to the time, as in "X began".

    The message names no elapsed time, so that it stays the same from one look to the next.
    """
    if seconds > 0 and now < since + seconds:
        message = f"{what} {format_time(since)}, and {setting} is {format_duration(seconds)}."
        remedy = f"Wait, or lower {setting}."
        yield Blocker(code, message, subject, clears_at(since + seconds), remedy)
