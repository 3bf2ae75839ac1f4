"""Simulated time, and what is due."""

import heapq
import itertools
from collections.abc import Callable
from typing import Any


class EventQueue:
    """Runs scheduled actions in order of time, and within one instant in the order added."""

    def __init__(self, now: float) -> None:
        self.now = now
        self._due: list[tuple[float, int, Callable[..., object], tuple[Any, ...]]] = []
        self._order = itertools.count()

    def at(self, when: float, action: Callable[..., object], *arguments: Any) -> None:
        heapq.heappush(self._due, (max(when, self.now), next(self._order), action, arguments))

    def after(self, seconds: float, action: Callable[..., object], *arguments: Any) -> None:
        heapq.heappush(self._due, (self.now + seconds, next(self._order), action, arguments))

    def is_idle_until(self, when: float) -> bool:
        return not self._due or self._due[0][0] > when

    def run_until(self, end: float) -> None:
        due = self._due
        while due and due[0][0] <= end:
            self.now, _, action, arguments = heapq.heappop(due)
            action(*arguments)
        self.now = max(self.now, end)


class DebouncedEvent:
    """An action that is queued at most once at a time, however often it is requested."""

    def __init__(self, event_queue: EventQueue, action: Callable[[], object]) -> None:
        self._event_queue, self._action = event_queue, action
        self.is_scheduled = False

    def schedule_in(self, seconds: float) -> None:
        if not self.is_scheduled:
            self.is_scheduled = True
            self._event_queue.after(seconds, self._run)

    def _run(self) -> None:
        self.is_scheduled = False
        self._action()
