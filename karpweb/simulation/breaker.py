"""The executor's breaker, in simulated time."""

from karpweb.core import breaker
from karpweb.simulation.runs import Outcome, Run


class Breaker:
    def __init__(self) -> None:
        self.failed_at: float | None = None
        self.until: float | None = None
        self._failures_in_a_row = 0
        self._arrivals: dict[str, breaker.Arrival] = {}
        self._repeats: list[float] = []

    def count(self, run: Run, pool_size: int) -> None:
        now = run.ended_at
        self._note_steps(run)
        if run.outcome is Outcome.FAILED:
            self._failures_in_a_row += 1
            self.failed_at = now
            if rest := breaker.rest_seconds(self._failures_in_a_row):
                self.until = now + rest
        elif run.outcome is Outcome.SUCCEEDED:
            self._failures_in_a_row = 0
            self._repeats = [at for at in self._repeats if at >= now - breaker.REPEAT_SECONDS]
            if breaker.is_loop(len(self._repeats), pool_size):
                self.until = now + breaker.REPEAT_SECONDS

    def _note_steps(self, run: Run) -> None:
        for done in run.steps_done:
            step = done.planned
            for host, name in done.launched.items():
                self._arrivals[host.name] = breaker.arrival_of(step, name, done.started_at)
            for name in (host.name for host in done.removed):
                arrival = self._arrivals.pop(name, None)
                if arrival and breaker.is_repeat(arrival, step, name, done.ended_at):
                    self._repeats.append(done.ended_at)
