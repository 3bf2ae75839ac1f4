"""The pods of one ReplicaSet or StatefulSet: those that exist, and those that we have admitted."""

from collections import Counter
from typing import NamedTuple

from karpweb.core import keys
from karpweb.core.objects import Pod
from karpweb.core.shares import FALLBACK, Share, is_fallback, slot_of

# The uid of the admission request, by which we know a pod that we admitted.
ADMISSION = "karpweb.io/admission"
# On a Pending pod that is being evicted so that its replacement starts on-demand.
FALLING_BACK = "karpweb.io/falling-back"

# Nobody tells us when a quota refuses a pod that we admitted, so a promise has to lapse.
PROMISE_SECONDS = 15.0
REFUSED_PROMISE_SECONDS = 2.0
FALLBACK_OWED_SECONDS = 120.0


class Placement(NamedTuple):
    # `spot`, `on-demand` or FALLBACK. None for a pod that we did not admit and that has no node.
    target: str | None
    slot: int | None


class Promise(NamedTuple):
    placement: Placement
    lapses_at: float


class Tally:
    """Not thread-safe. Times are those of a monotonic clock."""

    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        # By request uid, oldest first.
        self.promises: dict[str, Promise] = {}
        # By the name of each pod that was evicted for lack of spot, when the debt lapses.
        self.fallbacks_owed: dict[str, float] = {}
        # Set when waiting for the cluster proved futile, until we next hear of it.
        self.is_stalled = False
        self._placements: dict[str, Placement] = {}
        self._live: Counter[str | None] = Counter()
        self._promised: Counter[str | None] = Counter()
        self._taken: Counter[int | None] = Counter()
        # For each side, an index below which no slot is free.
        self._first_free: dict[tuple[Share, str], int] = {}

    @property
    def is_idle(self) -> bool:
        return not (self.pods or self.promises or self.fallbacks_owed)

    def put(self, pod: Pod, side: str | None) -> None:
        placement = Placement(FALLBACK if is_fallback(pod) else side, slot_of(pod))
        if pod.name not in self.pods and is_fallback(pod) and self.fallbacks_owed:
            owed = self.fallbacks_owed
            del owed[pod.name if pod.name in owed else next(iter(owed))]
        # Taken before the old ones are released, so that the slot is never seen as free.
        self._live[placement.target] += 1
        self._taken[placement.slot] += 1
        self.remove(pod.name)
        self._withdraw(pod.annotations.get(ADMISSION, ""))
        self.pods[pod.name], self._placements[pod.name] = pod, placement

    def remove(self, name: str) -> None:
        if self.pods.pop(name, None):
            placement = self._placements.pop(name)
            self._live[placement.target] -= 1
            self._release(placement.slot)

    def promise(self, ticket: str, placement: Placement, lapses_at: float) -> None:
        self.promises[ticket] = Promise(placement, lapses_at)
        self._promised[placement.target] += 1
        self._taken[placement.slot] += 1

    def doubt_promises(self, now: float) -> None:
        """The owner reports that its pods are being refused."""
        soon = now + REFUSED_PROMISE_SECONDS
        for ticket, (placement, lapses_at) in self.promises.items():
            self.promises[ticket] = Promise(placement, min(lapses_at, soon))

    def forget_lapsed(self, now: float) -> None:
        while self.promises:
            ticket, promise = next(iter(self.promises.items()))
            if promise.lapses_at > now:
                break
            self._withdraw(ticket)
        if self.fallbacks_owed:
            self.fallbacks_owed = {name: at for name, at in self.fallbacks_owed.items() if at > now}

    def next_target(self, share: Share, replicas: int | None, *, may_wait: bool) -> str | None:
        """Where the next pod goes. None when news from the cluster could change the answer.

        The on-demand pods come first, and a pod goes to spot only once they are seen to exist.
        That keeps the floor whatever a quota refuses and whatever another replica of the webhook
        admits meanwhile.
        """
        known = len(self.pods) + len(self.promises)
        if may_wait and replicas is not None and known >= replicas:
            # The controller has seen a deletion or a new count that has not reached us yet.
            return None
        size = known + 1 if replicas is None else max(replicas, len(self.pods) + 1)
        on_demand = share.on_demand_of(size)
        missing, promised = on_demand - self._live[keys.ON_DEMAND], self._promised[keys.ON_DEMAND]
        # Half of what is missing at a time leaves the other half to a second replica.
        if on_demand == size or 2 * promised < missing:
            return keys.ON_DEMAND
        if missing > 0 and may_wait and replicas is not None:
            return None
        if promised < missing:
            return keys.ON_DEMAND
        return FALLBACK if len(self.fallbacks_owed) > self._promised[FALLBACK] else keys.SPOT

    def free_slot(self, share: Share, target: str) -> int:
        side = keys.SPOT if target == keys.SPOT else keys.ON_DEMAND
        index = self._first_free.get((share, side), 0)
        while share.slot_for(side, index) in self._taken:
            index += 1
        self._first_free[share, side] = index
        return share.slot_for(side, index)

    def _withdraw(self, ticket: str) -> None:
        if promise := self.promises.pop(ticket, None):
            self._promised[promise.placement.target] -= 1
            self._release(promise.placement.slot)

    def _release(self, slot: int | None) -> None:
        self._taken[slot] -= 1
        if self._taken[slot]:
            return
        del self._taken[slot]
        for (share, side), index in self._first_free.items():
            if slot is not None and slot < share.slot_for(side, index):
                self._first_free[share, side] = 0
