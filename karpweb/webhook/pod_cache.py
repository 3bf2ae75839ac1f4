"""What the webhook knows of the cluster, shared by the watch and the requests."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from karpweb.core.model import keys
from karpweb.core.model.gateway import Observation
from karpweb.core.model.objects import Owner, Pod, Workload
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.scheduling import shares
from karpweb.core.scheduling.shares import Share, ShareGroup
from karpweb.webhook.owner_counts import (
    ASSUME_REFUSED_SECONDS,
    ASSUME_SECONDS,
    FALLBACK_OWED_SECONDS,
    FALLING_BACK,
    OwnerCounts,
    Placement,
)

STALE_AFTER_SECONDS = 30.0
# A waiting request asks for an update, and drops expired assumed pods, this often.
RECHECK_SECONDS = 0.005
# A group is ranked this long after it changes, when its replacements have come.
RANK_DELAY_SECONDS = 1.0

# A namespace and an owner.
OwnerId = tuple[str, Owner]


class IncomingPod(NamedTuple):
    """A pod that is being admitted."""

    request_uid: str
    namespace: str
    # Empty for a ReplicaSet's pod, which is named later.
    name: str
    owner: Owner
    share: Share
    is_dry_run: bool = False


class PodCache:
    """Tracks the pods that have a spot share, by owner, and places new ones. Thread-safe."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._updated = threading.Condition()
        # Set by a request that waits for an update, so that the watch is read at once.
        self.update_wanted = threading.Event()
        self._snapshot = Snapshot()
        self._observed_at: float | None = None
        self._owners: dict[OwnerId, OwnerCounts] = defaultdict(OwnerCounts)
        self._changed_at: dict[OwnerId, float] = {}
        self._waiting_for_spot: dict[str, Pod] = {}

    @property
    def is_current(self) -> bool:
        observed_at = self._observed_at
        return observed_at is not None and self._clock() - observed_at < STALE_AFTER_SECONDS

    def observe(self, observation: Observation) -> None:
        with self._updated:
            self._snapshot, self._observed_at = observation.snapshot, self._clock()
            for old, new in observation.changes:
                if isinstance(old, Pod):
                    self._note_departure(old, new if isinstance(new, Pod) else None)
                if isinstance(new, Pod):
                    self._note_pod(new)
                elif isinstance(new, Workload):
                    self._note_owner(new)
            if observation.gap:
                self._resync()
            if observation.changes or observation.gap:
                self._updated.notify_all()

    def place(self, incoming: IncomingPod, max_wait_seconds: float) -> Placement:
        """Chooses the pod's capacity type and slot, waiting for the watch if that is needed."""
        owner_id = incoming.namespace, incoming.owner
        deadline = self._clock() + (0.0 if incoming.is_dry_run else max_wait_seconds)
        has_waited = False
        with self._updated:
            while True:
                now, counts = self._clock(), self._owners[owner_id]
                counts.drop_expired(now)
                if assumed := counts.assumed.get(incoming.request_uid):
                    return assumed.placement
                counts.is_stalled |= has_waited and now >= deadline
                may_wait = now < deadline and self.is_current and not counts.is_stalled
                if placement := self._decide(incoming, counts, now, may_wait=may_wait):
                    return placement
                self.update_wanted.set()
                self._updated.wait(min(RECHECK_SECONDS, deadline - now))
                has_waited = True

    def waiting_for_spot(self) -> list[Pod]:
        """Lists the pods that we sent to spot and for which the scheduler finds no node."""
        with self._updated:
            return list(self._waiting_for_spot.values())

    def take_changed_groups(self) -> list[ShareGroup]:
        """Returns the groups whose ranks may be out of date, once for each change."""
        with self._updated:
            now = self._clock()
            for owner_id, counts in list(self._owners.items()):
                counts.drop_expired(now)
                if counts.is_idle:
                    del self._owners[owner_id]
            groups = []
            for owner_id, changed_at in list(self._changed_at.items()):
                known = self._owners.get(owner_id)
                if known and (known.assumed or now - changed_at < RANK_DELAY_SECONDS):
                    continue
                del self._changed_at[owner_id]
                pods = list(known.pods.values()) if known else []
                if pods and (share := shares.governing_share(pods[-1])):
                    groups.append(
                        ShareGroup(share, pods, self._owner(owner_id), self._snapshot.nodes)
                    )
            return groups

    def rank_again(self, group: ShareGroup) -> None:
        pod = group.pods[0]
        if pod.owner:
            with self._updated:
                self._changed_at.setdefault((pod.namespace, pod.owner), self._clock())

    def _decide(
        self, incoming: IncomingPod, counts: OwnerCounts, now: float, *, may_wait: bool
    ) -> Placement | None:
        owner = self._owner((incoming.namespace, incoming.owner))
        if incoming.owner.kind == "StatefulSet":
            if may_wait and (owner is None or incoming.name in counts.pods):
                return None
            return _by_ordinal(incoming, owner, counts)
        replicas = owner.replicas if owner else None
        target = counts.next_target(incoming.share, replicas, may_wait=may_wait)
        if target is None:
            return None
        placement = Placement(target, counts.free_slot(incoming.share, target))
        if not incoming.is_dry_run:
            is_refused = owner is not None and owner.creation_failing
            lasts = ASSUME_REFUSED_SECONDS if is_refused else ASSUME_SECONDS
            counts.assume(incoming.request_uid, placement, now + lasts)
        return placement

    def _owner(self, owner_id: OwnerId) -> Workload | None:
        namespace, owner = owner_id
        workload = self._snapshot.workloads.get(f"{namespace}/{owner.kind}/{owner.name}")
        return workload if workload and workload.uid == owner.uid else None

    def _note_pod(self, pod: Pod) -> None:
        if pod.owner is None or shares.governing_share(pod) is None:
            return
        owner_id = pod.namespace, pod.owner
        counts = self._owners[owner_id]
        counts.put(pod, shares.side_of(pod, self._snapshot.nodes))
        counts.is_stalled = False
        self._changed_at.setdefault(owner_id, self._clock())
        is_for_spot = pod.annotations.get(shares.STEERED) == keys.SPOT
        if is_for_spot and not pod.node_name and pod.unschedulable_since is not None:
            self._waiting_for_spot[pod.key] = pod

    def _note_departure(self, old: Pod, new: Pod | None) -> None:
        self._waiting_for_spot.pop(old.key, None)
        counts = self._owners.get((old.namespace, old.owner)) if old.owner else None
        if old.owner is None or counts is None or old.name not in counts.pods:
            return
        if new is not None and new.owner == old.owner and shares.governing_share(new):
            return
        counts.remove(old.name)
        counts.is_stalled = False
        self._changed_at.setdefault((old.namespace, old.owner), self._clock())
        last = new or old
        if FALLING_BACK in last.annotations and not last.node_name:
            counts.fallbacks_owed[old.name] = self._clock() + FALLBACK_OWED_SECONDS

    def _note_owner(self, workload: Workload) -> None:
        owner_id = workload.namespace, Owner(workload.kind, workload.name, workload.uid)
        if counts := self._owners.get(owner_id):
            counts.is_stalled = False
            if workload.creation_failing:
                counts.expire_assumed_soon(self._clock())

    def _resync(self) -> None:
        self._waiting_for_spot.clear()
        for (namespace, owner), counts in self._owners.items():
            for name in list(counts.pods):
                pod = self._snapshot.pods.get(f"{namespace}/{name}")
                if pod is None or pod.owner != owner or not shares.governing_share(pod):
                    counts.remove(name)
        for pod in self._snapshot.pods.values():
            self._note_pod(pod)


def _by_ordinal(incoming: IncomingPod, owner: Workload | None, counts: OwnerCounts) -> Placement:
    slot = shares.ordinal_slot(incoming.name, owner)
    side = keys.ON_DEMAND if slot is None else incoming.share.side_of_slot(slot)
    is_owed = side == keys.SPOT and incoming.name in counts.fallbacks_owed
    return Placement(shares.FALLBACK if is_owed else side, slot)
