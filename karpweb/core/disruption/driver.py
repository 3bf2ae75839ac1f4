"""Carries out a run's actions. The stop, pauses, windows and the lock are checked here alone."""

from collections import Counter
from contextlib import AbstractContextManager
from typing import Protocol

from karpweb.core.disruption.actions import (
    Action,
    CheckPermission,
    Evict,
    NotSent,
    RecordEvent,
    ReserveSlots,
    TakeNodePool,
    Write,
)
from karpweb.core.disruption.permission import STOPPED, clock_fault
from karpweb.core.disruption.run import reconcile
from karpweb.core.disruption.state import End, Phase, RunState, Status, cancellation, failure
from karpweb.core.disruption.view import ClusterView
from karpweb.core.model.errors import ClusterUnavailable, KarpwebError
from karpweb.core.model.gateway import ClusterGateway, EvictionResult
from karpweb.core.model.plan import Step
from karpweb.core.policy import Mode

# A check older than this is no ground for a write: the process may have been frozen since.
MAX_CHECK_AGE_SECONDS = 4.0


class RunStore(Protocol):
    """Where one run's state is kept. Any method may raise once another worker has the run."""

    def save(self, run: RunState) -> None:
        """Saves the state and empties its events."""

    def cancelled_by(self) -> str:
        """Who has asked to cancel the run. Empty if nobody has."""

    def take_nodepool(self) -> bool:
        """Makes it the pool's one active run, unless another is active or was asked for first."""

    def lock(self) -> AbstractContextManager[object]:
        """The cluster's eviction lock. Making a pause takes it too."""

    def begin_write(self) -> None:
        """Under the lock: a pause made from now on is acknowledged only after `end_write`."""

    def end_write(self) -> None:
        """Not called for a write that may still land. A pause then waits for a fixed time."""


def advance(run: RunState, view: ClusterView, store: RunStore, gateway: ClusterGateway) -> float:
    """Reconciles the run once and saves it. Returns the seconds until it is due again."""
    driver, actions = _Driver(run, view, store, gateway), reconcile(run, view)
    try:
        action = next(actions)
        while True:
            try:
                answer = driver.perform(action)
            except (End, KarpwebError) as error:
                action = actions.throw(error)
            else:
                action = actions.send(answer)
    except StopIteration as done:
        store.save(run)
        return float(done.value)


class _Driver:
    def __init__(
        self, run: RunState, view: ClusterView, store: RunStore, gateway: ClusterGateway
    ) -> None:
        self._run, self._view, self._store, self._gateway = run, view, store, gateway

    def perform(self, action: Action) -> object:
        match action:
            case CheckPermission():
                self._check_permission()
                self._check_stop()
            case TakeNodePool():
                return self._store.take_nodepool()
            case ReserveSlots(step):
                self._reserve_slots(step)
            case RecordEvent(subject, reason, message):
                self._gateway.record_event(subject, reason, message)
            case _ if self._run.phase == Phase.CLEANING_UP:
                self._store.save(self._run)
                return action.apply(self._gateway)
            case _:
                return self._write_if_permitted(action)
        return None

    def _write_if_permitted(self, write: Write) -> object:
        """Saves the intent and writes, so that no pause is acknowledged between check and write."""
        checked_at = self._view.now
        try:
            self._check_stop()
        except ClusterUnavailable as error:
            raise NotSent(str(error)) from error
        with self._store.lock():
            self._check_permission()
            if isinstance(write, Evict) and write.workload in self._view.busy_workloads():
                return EvictionResult.BLOCKED
            self._store.save(self._run)
            self._store.begin_write()
        if abs(self._view.now - checked_at) > MAX_CHECK_AGE_SECONDS:
            self._store.end_write()
            raise NotSent("the last checks took too long to rely on")
        try:
            answer = write.apply(self._gateway)
        except KarpwebError as error:
            if not isinstance(error, ClusterUnavailable):
                self._store.end_write()
            raise
        self._store.end_write()
        return answer

    def _check_permission(self) -> None:
        run, view = self._run, self._view
        if actor := self._store.cancelled_by():
            raise cancellation("cancelled", f"Cancelled by {actor}.")
        if run.dry_run:
            if run.steps:
                raise failure("internal-error", "A dry run was about to act.")
            return
        if fault := clock_fault(self._gateway):
            raise cancellation("clock-skew", fault)
        view.policy, view.policy_revision = view.read_policy()
        if (mode := view.policy.mode) != Mode.DRIVE:
            raise cancellation("mode", f"NodePool {run.nodepool} is now in {mode} mode.")
        # A plan that awaits approval has no marks, and cannot be approved during a pause.
        refused = view.read_refusal()
        if refused and not (refused.code == "paused" and run.status == Status.AWAITING_APPROVAL):
            raise cancellation(refused.code, str(refused))

    def _check_stop(self) -> None:
        # A run without a step has written nothing, and may wait an hour for its approval.
        if self._run.steps and self._gateway.is_stopped():
            raise cancellation("stopped", STOPPED)

    def _reserve_slots(self, step: Step) -> None:
        """Under the lock, so that two pools cannot both take a reservation's last slot."""
        wanted = Counter(step.reserved_slots)
        with self._store.lock():
            taken, reservations = self._view.slots_being_taken(), self._view.prices().reservations
            for name, count in wanted.items():
                free = reservations[name].available if name in reservations else 0
                if count + taken.get(name, 0) > (free or 0):
                    message = f"Reservation {name} has filled up meanwhile."
                    raise cancellation("reservation-full", message)
            self._store.save(self._run)
