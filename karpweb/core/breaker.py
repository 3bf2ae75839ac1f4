"""When a pool is left alone because its runs keep failing, or keep undoing each other."""

from typing import NamedTuple

from karpweb.core.plan import Step
from karpweb.core.policy import DAY, HOUR

FAILURES_TO_TRIP = 3
FIRST_REST_SECONDS, LONGEST_REST_SECONDS = HOUR, DAY
REPEATS_TO_TRIP = 5
REPEAT_SECONDS, SHORT_LIFE_SECONDS = 6 * HOUR, HOUR


class Arrival(NamedTuple):
    """A node that a run launched."""

    at: float
    planned_pods: int


def arrival_of(step: Step, launch_name: str, at: float) -> Arrival:
    return Arrival(at, sum(move.to == launch_name for move in step.moves))


def is_repeat(arrival: Arrival, step: Step, node_name: str, at: float) -> bool:
    """Whether the step replaces a node of ours that is still new, and buys for no fewer pods.

    Shrinking a node again after the load has fallen again is honest work.
    """
    launches = {launch.name for launch in step.launch}
    pods = sum(move.source == node_name and move.to in launches for move in step.moves)
    is_new = at - arrival.at < SHORT_LIFE_SECONDS
    return bool(step.launch) and is_new and pods >= arrival.planned_pods


def is_loop(repeats: int, pool_size: int) -> bool:
    """Whatever each step saved."""
    return repeats >= max(REPEATS_TO_TRIP, pool_size)


def rest_seconds(failures_in_a_row: int) -> float:
    if (beyond := failures_in_a_row - FAILURES_TO_TRIP) < 0:
        return 0.0
    return min(FIRST_REST_SECONDS * (1 << min(beyond, 5)), LONGEST_REST_SECONDS)
