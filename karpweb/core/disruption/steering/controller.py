"""The part of the mark controller that makes steering's writes, at a bounded rate."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from karpweb.core.disruption.actions import AnnotatePod
from karpweb.core.disruption.steering.steerer import (
    Steerer,
    SteeringInputs,
    SteeringWrite,
    unsteering,
    untainting,
)
from karpweb.core.model.errors import ClusterConflict, ClusterError, ClusterUnavailable
from karpweb.core.model.gateway import ClusterGateway
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import MINUTE

INTERVAL_SECONDS = 10.0
# In any minute. Deletion costs leave the rest to the taints.
MAX_WRITES, MAX_WRITES_FOR_PODS = 240, 180
# Holds wait while we write.
MAX_PASS_SECONDS = 1.0
# How often we ask for the right, and try an object again that refused a write.
RETRY_SECONDS = MINUTE
NO_RIGHT = "Steering is off, since karpweb may not patch pods. Set steering.enabled in the chart."


class SteeringController:
    def __init__(self, gateway: ClusterGateway, clock: Callable[[], float]) -> None:
        self._gateway, self._clock = gateway, clock
        self._steerer = Steerer()
        self._due_at = self._right_due_at = -math.inf
        self._has_right = False
        self._sent_at: deque[float] = deque()
        self._refused_at: dict[str, float] = {}
        # How many writes it has made, and why it is not steering as the policies ask.
        self.writes, self.fault = 0, ""

    @property
    def is_due(self) -> bool:
        return self._clock() >= self._due_at

    def reconcile(self, snapshot: Snapshot, inputs: SteeringInputs) -> None:
        now = self._clock()
        self._due_at = now + INTERVAL_SECONDS
        is_wanted = any(each.steers for each in inputs.policies.values())
        if is_wanted and now >= self._right_due_at:
            try:
                self._has_right = self._gateway.may_annotate_pods()
            except ClusterError as error:
                self.fault = f"Steering cannot tell whether it may patch pods: {error}"
                return
            self._right_due_at = now + RETRY_SECONDS
        if not self._refused_at:
            self.fault = NO_RIGHT if is_wanted and not self._has_right else ""
        if is_wanted and self._has_right and not snapshot.is_stopped:
            writes = self._steerer.writes(snapshot, inputs, now)
        else:
            writes = untainting(snapshot, frozenset({""})) if is_wanted else unsteering(snapshot)
        self._write(self._within_rate(writes))

    def lift(self, snapshot: Snapshot, paused: frozenset[str]) -> None:
        """A pause lifts the taints, and the stop the deletion costs too. Neither is rationed."""
        self._write(unsteering(snapshot) if snapshot.is_stopped else untainting(snapshot, paused))

    def _within_rate(self, writes: Iterable[SteeringWrite]) -> Iterator[SteeringWrite]:
        while self._sent_at and self._sent_at[0] <= self._clock() - MINUTE:
            self._sent_at.popleft()
        for write in writes:
            most = MAX_WRITES_FOR_PODS if isinstance(write, AnnotatePod) else MAX_WRITES
            if len(self._sent_at) >= most:
                return
            if _key_of(write) not in self._refused_at:
                self._sent_at.append(self._clock())
                yield write

    def _write(self, writes: Iterable[SteeringWrite]) -> None:
        started, refused = self._clock(), self._refused_at.items()
        self._refused_at = {key: at for key, at in refused if at > started - RETRY_SECONDS}
        for write in (each for each in writes if _key_of(each) not in self._refused_at):
            try:
                write.apply(self._gateway)
                self.writes += 1
            except ClusterConflict:
                pass  # The watch is about to bring the newer version.
            except ClusterError as error:
                self._refused_at[_key_of(write)] = started
                self.fault = f"Steering could not mark {_key_of(write)}: {error}"
                if isinstance(error, ClusterUnavailable):
                    return
            if self._clock() > started + MAX_PASS_SECONDS:
                return


def _key_of(write: SteeringWrite) -> str:
    return write.pod.key if isinstance(write, AnnotatePod) else write.node.key
