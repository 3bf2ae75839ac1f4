"""The circuit breaker: it closes a pool whose runs keep failing, or keep undoing each other."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from karpweb.core.disruption.state import REMOVED_STATES, RunState, StepRecord
from karpweb.core.eligibility.inputs import UNTIL_RESET
from karpweb.core.policy import DAY, HOUR, MINUTE
from karpweb.core.policy.durations import format_time

FAILURES_TO_TRIP = 3
FIRST_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = HOUR, DAY
REPEATS_TO_TRIP = 5
# Repeats are counted over this long, and close the pool for as long again.
REPEAT_SECONDS = 6 * HOUR
# A node that is replaced within this long of our launching it may be a repeat.
SHORT_LIFE_SECONDS = HOUR
# The code of a rotation whose new nodes, or the pods on them, did not become or stay Ready.
REPLACEMENT_FAILED = "replacement-failed"
# A launch with no instance fails sooner. Later, Karpenter gave up on a node that did not register.
LATE_FAILURE_SECONDS = 5 * MINUTE


class Breaker(Struct, frozen=True, kw_only=True):
    failures_in_a_row: int = 0
    failed_at: float | None = None
    open_until: float | None = None
    reason: str = ""

    @property
    def is_halted(self) -> bool:
        return self.open_until == UNTIL_RESET

    @property
    def how_long(self) -> str:
        if self.is_halted:
            return "until it is reset"
        return f"until {format_time(int(self.open_until or 0))}"


def after_failure(breaker: Breaker, run: RunState, now: float) -> Breaker:
    failures = breaker.failures_in_a_row + 1
    breaker = replace(breaker, failures_in_a_row=failures, failed_at=now)
    if run.steps and run.step.planned.is_rotation and _suggests_bad_image(run, now):
        reason = f"A rotation stopped, as the new nodes may have a bad image. {run.message}"
        return replace(breaker, open_until=UNTIL_RESET, reason=reason)
    if failures < FAILURES_TO_TRIP:
        return breaker
    doublings = min(failures - FAILURES_TO_TRIP, 5)
    backoff = min(FIRST_BACKOFF_SECONDS * 2**doublings, MAX_BACKOFF_SECONDS)
    return replace(breaker, open_until=now + backoff, reason=f"{failures} runs in a row failed.")


def after_success(
    breaker: Breaker, steps: Iterable[StepRecord], pool_size: int, now: float
) -> Breaker:
    """`steps` are the pool's of the last REPEAT_SECONDS, oldest first."""
    breaker = replace(breaker, failures_in_a_row=0)
    if (repeats := _count_repeats(steps)) < max(REPEATS_TO_TRIP, pool_size):
        return breaker
    reason = f"{repeats} nodes were replaced within an hour of our launching them."
    return replace(breaker, open_until=now + REPEAT_SECONDS, reason=reason)


def _suggests_bad_image(run: RunState, now: float) -> bool:
    had_instance = run.code == "launch-failed" and now > run.step.started_at + LATE_FAILURE_SECONDS
    return had_instance or run.code in (REPLACEMENT_FAILED, "launch-timeout")


def _count_repeats(steps: Iterable[StepRecord]) -> int:
    """How often a step replaced a new node of ours, and launched for no fewer of its pods.

    Shrinking a node again after the load has fallen again is not a repeat.
    """
    launched: dict[str, tuple[float, int]] = {}
    repeats = 0
    for step in (each for each in steps if each.planned.launch):
        moves, names = step.planned.moves, {launch.name for launch in step.planned.launch}
        for node in step.removals:
            if node.state in REMOVED_STATES and node.node in launched:
                launched_at, launched_for = launched[node.node]
                pods = sum(move.source == node.node and move.to in names for move in moves)
                is_new = node.changed_at - launched_at < SHORT_LIFE_SECONDS
                repeats += is_new and pods >= launched_for
        for node in step.launches:
            launched[node.node] = step.started_at, sum(m.to == node.planned_name for m in moves)
    return repeats
