"""Makes a cluster's marks what `marks.wanted_marks` says, and tells whether a pause holds."""

import math
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from karpweb.core.disruption import marks
from karpweb.core.disruption.holds import HoldRules, urgency_of
from karpweb.core.disruption.marks import MarkChange, MarkInputs
from karpweb.core.disruption.pauses import (
    PauseInputs,
    PauseState,
    PauseStatus,
    describe_error,
    pause_status,
)
from karpweb.core.disruption.permission import clock_fault
from karpweb.core.disruption.steering.controller import SteeringController
from karpweb.core.disruption.view import with_fresh_machines
from karpweb.core.model.errors import ClusterConflict, ClusterError, ClusterUnavailable
from karpweb.core.model.gateway import IN_DOUBT_SECONDS, ClusterGateway
from karpweb.core.model.objects import ClusterObject
from karpweb.core.model.snapshot import ESSENTIAL_KINDS, STALE_SECONDS, Snapshot

# The observer's other controllers wait while we write.
MAX_PASS_SECONDS, MAX_PAUSE_PASS_SECONDS = 3.0, 10.0
HOLDS_AT_ONCE = 64
# How long we give the watch to show a write, and a refusing cluster to change its mind.
RETRY_SECONDS = 5.0
# So many refusals in one pass mean that the rest would be refused too.
MAX_REFUSALS = 3
# How long an inactive run's marks stay. The watch may not show yet that the run removed them.
LEFTOVER_SECONDS = 10.0

SubjectId = tuple[type[ClusterObject], str]


class Attempt(NamedTuple):
    change: MarkChange
    at: float
    error: ClusterError | None
    # Earlier than `at` when the error was met by other writes and this one was not sent.
    sent_at: float


class MarkController:
    """Each write names the version that we saw, so it never undoes someone else's."""

    def __init__(
        self, gateway: ClusterGateway, clock: Callable[[], float], threads: Executor | None = None
    ) -> None:
        """With `threads`, holds are written in parallel."""
        self._gateway, self._clock = gateway, clock
        self._map = threads.map if threads else map
        self._holds_at_once = HOLDS_AT_ONCE if threads else 1
        self._attempts: dict[SubjectId, Attempt] = {}
        self._inactive_since: dict[str, float] = {}
        self._release_in_doubt_until = -math.inf
        self._unreadable: list[str] = []
        self.steering = SteeringController(gateway, clock)

    def reconcile(self, snapshot: Snapshot, inputs: MarkInputs) -> list[MarkChange]:
        """Makes as many changes as fit in one pass, and returns them. The rest come round again."""
        now = self._clock()
        is_fresh = now - snapshot.taken_at <= STALE_SECONDS
        self._unreadable = sorted(snapshot.unreadable.intersection(ESSENTIAL_KINDS))
        inactive = marks.runs_with_marks(snapshot) - inputs.active_runs
        self._inactive_since = {run: self._inactive_since.get(run, now) for run in inactive}
        recent = {run for run, at in self._inactive_since.items() if now - at < LEFTOVER_SECONDS}
        if clock_fault(self._gateway):
            # A window may only seem to be open, and a deadline to have passed.
            rules = replace(
                inputs.holds, released=frozenset(), now=now - self._gateway.clock_ahead_seconds()
            )
            inputs = replace(inputs, holds=rules, is_complete=False)
        inputs = replace(
            inputs,
            active_runs=inputs.active_runs | recent,
            is_complete=inputs.is_complete and is_fresh and not self._unreadable,
        )
        changes = marks.mark_changes(snapshot, marks.wanted_marks(snapshot, inputs), now)
        due = {_id_of(change.subject) for change in changes}
        self._attempts = {key: each for key, each in self._attempts.items() if key in due}
        made = self._write(changes, MAX_PASS_SECONDS)
        if inputs.steering and inputs.is_complete and inputs.has_acted and self.steering.is_due:
            self.steering.reconcile(snapshot, inputs.steering)
        return made

    def hold(self, snapshot: Snapshot, paused: frozenset[str]) -> None:
        """Holds these paused pools and ends their steering, for a caller that knows no more."""
        inputs = MarkInputs(holds=HoldRules(paused=paused), is_complete=False)
        wanted = marks.wanted_marks(snapshot, inputs)
        changes = marks.mark_changes(snapshot, wanted, self._clock())
        changes.sort(key=lambda change: urgency_of(change.subject, snapshot))
        # Holds come first, and a node that has just been held is no longer as the snapshot has it.
        if not self._write(changes, MAX_PAUSE_PASS_SECONDS):
            self.steering.lift(snapshot, paused)

    def check_pause(self, pause: PauseInputs, snapshot: Snapshot) -> PauseStatus:
        now = self._clock()
        status = pause_status(pause, snapshot, self.error_of, now)
        if status.state != PauseState.HOLDING or pause.was_holding:
            return status
        # The watch may still show a hold that we have lifted, so ask the API server itself.
        cause = "A hold may be being lifted just now."
        if now >= self._release_in_doubt_until:
            try:
                fresh = with_fresh_machines(self._gateway, snapshot)
                return pause_status(pause, fresh, self.error_of, now)
            except ClusterError as error:
                cause = f"The cluster cannot be read: {error}"
        return status._replace(state=PauseState.PENDING, cause=cause)

    def error_of(self, subject: ClusterObject) -> ClusterError | None:
        attempt = self._attempts.get(_id_of(subject))
        return attempt.error if attempt else None

    def fault(self) -> str:
        """Why the marks are not what they should be. Empty if nothing is in the way."""
        if self._unreadable:
            return f"No hold is lifted while karpweb may not read {', '.join(self._unreadable)}."
        errors = (attempt.error for attempt in self._attempts.values() if attempt.error)
        return clock_fault(self._gateway) or next(map(describe_error, errors), "")

    def _write(self, changes: list[MarkChange], seconds: float) -> list[MarkChange]:
        deadline, made = self._clock() + seconds, list[MarkChange]()
        refusals: dict[tuple[type, type], list[ClusterError]] = defaultdict(list)
        # Those tried longest ago go first, so that objects which refuse cannot starve the others.
        ordered = sorted(changes, key=lambda each: (not each.holds, self._sent_at(each)))
        due = deque(filter(self._is_due, ordered))
        while due and (now := self._clock()) <= deadline:
            batch = [due.popleft()]
            if len(errors := refusals[_kind_of(batch[0])]) >= MAX_REFUSALS:
                attempt = Attempt(batch[0], now, errors[-1], self._sent_at(batch[0]))
                self._attempts[_id_of(batch[0].subject)] = attempt
                continue
            # Holds go together, once one has shown that we may write.
            is_healthy = bool(made) and not any(refusals.values())
            while is_healthy and due and due[0].holds and len(batch) < self._holds_at_once:
                batch.append(due.popleft())
            results = self._map(partial(self._apply, deadline=deadline), batch)
            for change, result in zip(batch, results, strict=True):
                error = result if isinstance(result, ClusterError) else None
                made += [change] if result is True else []
                refusals[_kind_of(change)] += [error] if error else []
                self._attempts[_id_of(change.subject)] = Attempt(change, now, error, now)
        return made

    def _is_due(self, change: MarkChange) -> bool:
        last = self._attempts.get(_id_of(change.subject))
        return not (last and last.change == change and abs(self._clock() - last.at) < RETRY_SECONDS)

    def _apply(self, change: MarkChange, deadline: float) -> bool | ClusterError:
        """Whether the change was made, or why it was refused."""
        try:
            # A batch must not go on for long against a server that hangs.
            return self._clock() <= deadline + MAX_PASS_SECONDS and change.apply(self._gateway)
        except ClusterConflict:
            return False  # The watch is about to bring the newer version.
        except ClusterError as refusal:
            if change.releases and isinstance(refusal, ClusterUnavailable):
                self._release_in_doubt_until = self._clock() + IN_DOUBT_SECONDS
            return refusal

    def _sent_at(self, change: MarkChange) -> float:
        attempt = self._attempts.get(_id_of(change.subject))
        return attempt.sent_at if attempt else -math.inf


def _kind_of(change: MarkChange) -> tuple[type, type]:
    return type(change.subject), type(change.writes[-1])


def _id_of(subject: ClusterObject) -> SubjectId:
    return type(subject), subject.key
