"""The executor's breaker, in simulated time."""

from karpweb.core.policy import HOUR
from karpweb.simulation.runs import Outcome

FAILURES_TO_TRIP = 3
FIRST_REST_SECONDS, LONGEST_REST_SECONDS = HOUR, 24 * HOUR
REPEATS_TO_TRIP = 5
REPEAT_SECONDS, SHORT_LIFE_SECONDS = 6 * HOUR, HOUR


class Breaker:
    def __init__(self) -> None:
        self.failed_at: float | None = None
        self.until: float | None = None
        self._failures_in_a_row = 0
        self._launched_at: dict[str, float] = {}
        self._repeats: list[float] = []

    def note_launch(self, node_name: str, at: float) -> None:
        self._launched_at[node_name] = at

    def note_replacement(self, node_name: str, now: float) -> None:
        launched_at = self._launched_at.pop(node_name, None)
        if launched_at is not None and now - launched_at < SHORT_LIFE_SECONDS:
            self._repeats.append(now)

    def count(self, outcome: Outcome, now: float, pool_size: int) -> None:
        if outcome is Outcome.FAILED:
            self._failures_in_a_row += 1
            self.failed_at = now
            if (beyond := self._failures_in_a_row - FAILURES_TO_TRIP) >= 0:
                rest = FIRST_REST_SECONDS * 2 ** min(beyond, 5)
                self.until = now + min(rest, LONGEST_REST_SECONDS)
        elif outcome is Outcome.SUCCEEDED:
            self._failures_in_a_row = 0
            self._repeats = [at for at in self._repeats if at >= now - REPEAT_SECONDS]
            if len(self._repeats) >= max(REPEATS_TO_TRIP, pool_size):
                self.until = now + REPEAT_SECONDS
