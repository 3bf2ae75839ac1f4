"""The pods of one ReplicaSet or StatefulSet: those that exist, and those that we have admitted."""

from collections import Counter
from typing import NamedTuple

from karpweb.core.model import keys
from karpweb.core.model.objects import Pod
from karpweb.core.scheduling.shares import FALLBACK, Share, is_fallback, slot_of

# The uid of the admission request, by which we know a pod that we admitted.
ADMISSION = "karpweb.io/admission"
# On a Pending pod that is being evicted so that its replacement starts on-demand.
FALLING_BACK = "karpweb.io/falling-back"

# Nobody tells us when a quota refuses a pod that we admitted, so an assumed pod has to expire.
ASSUME_SECONDS = 15.0
ASSUME_REFUSED_SECONDS = 2.0
FALLBACK_OWED_SECONDS = 120.0


class Placement(NamedTuple):
    # `spot`, `on-demand` or FALLBACK. None for a pod that we did not admit and that has no node.
    target: str | None
    slot: int | None


class AssumedPod(NamedTuple):
    """An admitted pod that the watch has not shown yet, as in kube-scheduler's cache."""

    placement: Placement
    expires_at: float


class OwnerCounts:
    """Counts one owner's pods by capacity type and slot. Not thread-safe; times are monotonic."""

    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        # By request uid, oldest first.
        self.assumed: dict[str, AssumedPod] = {}
        # By the name of each pod that was evicted for lack of spot, when its fallback expires.
        self.fallbacks_owed: dict[str, float] = {}
        # Set when a wait for the watch timed out, until the watch next reports on this owner.
        self.is_stalled = False
        self._placements: dict[str, Placement] = {}
        self._live: Counter[str | None] = Counter()
        self._assumed_counts: Counter[str | None] = Counter()
        self._taken: Counter[int | None] = Counter()
        # For each side, an index below which no slot is free.
        self._first_free: dict[tuple[Share, str], int] = {}

    @property
    def is_idle(self) -> bool:
        return not (self.pods or self.assumed or self.fallbacks_owed)

    def put(self, pod: Pod, side: str | None) -> None:
        placement = Placement(FALLBACK if is_fallback(pod) else side, slot_of(pod))
        if pod.name not in self.pods and is_fallback(pod) and self.fallbacks_owed:
            owed = self.fallbacks_owed
            del owed[pod.name if pod.name in owed else next(iter(owed))]
        # Taken before the old ones are released, so that the slot is never seen as free.
        self._live[placement.target] += 1
        self._taken[placement.slot] += 1
        self.remove(pod.name)
        self._forget(pod.annotations.get(ADMISSION, ""))
        self.pods[pod.name], self._placements[pod.name] = pod, placement

    def remove(self, name: str) -> None:
        if self.pods.pop(name, None):
            placement = self._placements.pop(name)
            self._live[placement.target] -= 1
            self._release(placement.slot)

    def assume(self, request_uid: str, placement: Placement, expires_at: float) -> None:
        self.assumed[request_uid] = AssumedPod(placement, expires_at)
        self._assumed_counts[placement.target] += 1
        self._taken[placement.slot] += 1

    def expire_assumed_soon(self, now: float) -> None:
        """Shortens the life of the assumed pods, since the owner says that pods are refused."""
        soon = now + ASSUME_REFUSED_SECONDS
        for request_uid, (placement, expires_at) in self.assumed.items():
            self.assumed[request_uid] = AssumedPod(placement, min(expires_at, soon))

    def drop_expired(self, now: float) -> None:
        while self.assumed:
            request_uid, assumed = next(iter(self.assumed.items()))
            if assumed.expires_at > now:
                break
            self._forget(request_uid)
        if self.fallbacks_owed:
            self.fallbacks_owed = {name: at for name, at in self.fallbacks_owed.items() if at > now}

    def next_target(self, share: Share, replicas: int | None, *, may_wait: bool) -> str | None:
        """Returns where the next pod goes, or None if a watch event could change the answer.

        The on-demand pods come first, and a pod goes to spot only once they are seen to exist.
        That keeps the floor whatever a quota refuses and whatever another replica of the webhook
        admits meanwhile.
        """
        known = len(self.pods) + len(self.assumed)
        if may_wait and replicas is not None and known >= replicas:
            # The controller has seen a deletion or a new count that has not reached us yet.
            return None
        size = known + 1 if replicas is None else max(replicas, len(self.pods) + 1)
        on_demand = share.on_demand_of(size)
        missing, assumed = (
            on_demand - self._live[keys.ON_DEMAND],
            self._assumed_counts[keys.ON_DEMAND],
        )
        # Half of what is missing at a time leaves the other half to a second replica.
        if on_demand == size or 2 * assumed < missing:
            return keys.ON_DEMAND
        if missing > 0 and may_wait and replicas is not None:
            return None
        if assumed < missing:
            return keys.ON_DEMAND
        return FALLBACK if len(self.fallbacks_owed) > self._assumed_counts[FALLBACK] else keys.SPOT

    def free_slot(self, share: Share, target: str) -> int:
        side = keys.SPOT if target == keys.SPOT else keys.ON_DEMAND
        index = self._first_free.get((share, side), 0)
        while share.slot_for(side, index) in self._taken:
            index += 1
        self._first_free[share, side] = index
        return share.slot_for(side, index)

    def _forget(self, request_uid: str) -> None:
        if assumed := self.assumed.pop(request_uid, None):
            self._assumed_counts[assumed.placement.target] -= 1
            self._release(assumed.placement.slot)

    def _release(self, slot: int | None) -> None:
        self._taken[slot] -= 1
        if self._taken[slot]:
            return
        del self._taken[slot]
        for (share, side), index in self._first_free.items():
            if slot is not None and slot < share.slot_for(side, index):
                self._first_free[share, side] = 0
