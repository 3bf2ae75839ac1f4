"""What the webhook knows of the cluster, shared by the watch and the requests."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from karpweb.core import keys, shares
from karpweb.core.gateway import Observation
from karpweb.core.objects import Owner, Pod, Workload
from karpweb.core.shares import Group, Share
from karpweb.core.snapshot import Snapshot
from karpweb.webhook.tally import (
    FALLBACK_OWED_SECONDS,
    FALLING_BACK,
    PROMISE_SECONDS,
    REFUSED_PROMISE_SECONDS,
    Placement,
    Tally,
)

STALE_AFTER_SECONDS = 30.0
# A waiting request asks for news, and looks for lapsed promises, this often.
RECHECK_SECONDS = 0.005
# A group is ranked this long after it changes, when its replacements have come.
RANK_DELAY_SECONDS = 1.0

# A namespace and an owner.
OwnerId = tuple[str, Owner]


class Applicant(NamedTuple):
    """A pod that is being admitted."""

    ticket: str
    namespace: str
    # Empty for a ReplicaSet's pod, which is named later.
    name: str
    owner: Owner
    share: Share
    is_dry_run: bool = False


class Ledger:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._news = threading.Condition()
        # Set by a request that waits for news, so that the watch does not dawdle.
        self.news_wanted = threading.Event()
        self._snapshot = Snapshot()
        self._observed_at: float | None = None
        self._tallies: dict[OwnerId, Tally] = defaultdict(Tally)
        self._changed_at: dict[OwnerId, float] = {}
        self._waiting_for_spot: dict[str, Pod] = {}

    @property
    def is_current(self) -> bool:
        observed_at = self._observed_at
        return observed_at is not None and self._clock() - observed_at < STALE_AFTER_SECONDS

    def observe(self, observation: Observation) -> None:
        with self._news:
            self._snapshot, self._observed_at = observation.snapshot, self._clock()
            for old, new in observation.changes:
                if isinstance(old, Pod):
                    self._note_departure(old, new if isinstance(new, Pod) else None)
                if isinstance(new, Pod):
                    self._note_pod(new)
                elif isinstance(new, Workload):
                    self._note_owner(new)
            if observation.gap:
                self._start_over()
            if observation.changes or observation.gap:
                self._news.notify_all()

    def place(self, applicant: Applicant, patience_seconds: float) -> Placement:
        """Waits up to `patience_seconds` where the answer hangs on what we have yet to hear."""
        owner_id = applicant.namespace, applicant.owner
        deadline = self._clock() + (0.0 if applicant.is_dry_run else patience_seconds)
        has_waited = False
        with self._news:
            while True:
                now, tally = self._clock(), self._tallies[owner_id]
                tally.forget_lapsed(now)
                if promise := tally.promises.get(applicant.ticket):
                    return promise.placement
                tally.is_stalled |= has_waited and now >= deadline
                may_wait = now < deadline and self.is_current and not tally.is_stalled
                if placement := self._decide(applicant, tally, now, may_wait=may_wait):
                    return placement
                self.news_wanted.set()
                self._news.wait(min(RECHECK_SECONDS, deadline - now))
                has_waited = True

    def waiting_for_spot(self) -> list[Pod]:
        """Pods that we sent to spot and for which the scheduler finds no node."""
        with self._news:
            return list(self._waiting_for_spot.values())

    def take_changed_groups(self) -> list[Group]:
        """The groups whose ranks may be out of date, each given once for each change."""
        with self._news:
            now = self._clock()
            for owner_id, tally in list(self._tallies.items()):
                tally.forget_lapsed(now)
                if tally.is_idle:
                    del self._tallies[owner_id]
            groups = []
            for owner_id, changed_at in list(self._changed_at.items()):
                known = self._tallies.get(owner_id)
                if known and (known.promises or now - changed_at < RANK_DELAY_SECONDS):
                    continue
                del self._changed_at[owner_id]
                pods = list(known.pods.values()) if known else []
                if pods and (share := shares.governing_share(pods[-1])):
                    groups.append(Group(share, pods, self._owner(owner_id), self._snapshot.nodes))
            return groups

    def rank_again(self, group: Group) -> None:
        pod = group.pods[0]
        if pod.owner:
            with self._news:
                self._changed_at.setdefault((pod.namespace, pod.owner), self._clock())

    def _decide(
        self, applicant: Applicant, tally: Tally, now: float, *, may_wait: bool
    ) -> Placement | None:
        owner = self._owner((applicant.namespace, applicant.owner))
        if applicant.owner.kind == "StatefulSet":
            if may_wait and (owner is None or applicant.name in tally.pods):
                return None
            return _by_ordinal(applicant, owner, tally)
        replicas = owner.replicas if owner else None
        target = tally.next_target(applicant.share, replicas, may_wait=may_wait)
        if target is None:
            return None
        placement = Placement(target, tally.free_slot(applicant.share, target))
        if not applicant.is_dry_run:
            is_refused = owner is not None and owner.creation_failing
            lasts = REFUSED_PROMISE_SECONDS if is_refused else PROMISE_SECONDS
            tally.promise(applicant.ticket, placement, now + lasts)
        return placement

    def _owner(self, owner_id: OwnerId) -> Workload | None:
        namespace, owner = owner_id
        workload = self._snapshot.workloads.get(f"{namespace}/{owner.kind}/{owner.name}")
        return workload if workload and workload.uid == owner.uid else None

    def _note_pod(self, pod: Pod) -> None:
        if pod.owner is None or shares.governing_share(pod) is None:
            return
        owner_id = pod.namespace, pod.owner
        tally = self._tallies[owner_id]
        tally.put(pod, shares.side_of(pod, self._snapshot.nodes))
        tally.is_stalled = False
        self._changed_at.setdefault(owner_id, self._clock())
        is_for_spot = pod.annotations.get(shares.STEERED) == keys.SPOT
        if is_for_spot and not pod.node_name and pod.unschedulable_since is not None:
            self._waiting_for_spot[pod.key] = pod

    def _note_departure(self, old: Pod, new: Pod | None) -> None:
        self._waiting_for_spot.pop(old.key, None)
        tally = self._tallies.get((old.namespace, old.owner)) if old.owner else None
        if old.owner is None or tally is None or old.name not in tally.pods:
            return
        if new is not None and new.owner == old.owner and shares.governing_share(new):
            return
        tally.remove(old.name)
        tally.is_stalled = False
        self._changed_at.setdefault((old.namespace, old.owner), self._clock())
        last = new or old
        if FALLING_BACK in last.annotations and not last.node_name:
            tally.fallbacks_owed[old.name] = self._clock() + FALLBACK_OWED_SECONDS

    def _note_owner(self, workload: Workload) -> None:
        owner_id = workload.namespace, Owner(workload.kind, workload.name, workload.uid)
        if tally := self._tallies.get(owner_id):
            tally.is_stalled = False
            if workload.creation_failing:
                tally.doubt_promises(self._clock())

    def _start_over(self) -> None:
        self._waiting_for_spot.clear()
        for (namespace, owner), tally in self._tallies.items():
            for name in list(tally.pods):
                pod = self._snapshot.pods.get(f"{namespace}/{name}")
                if pod is None or pod.owner != owner or not shares.governing_share(pod):
                    tally.remove(name)
        for pod in self._snapshot.pods.values():
            self._note_pod(pod)


def _by_ordinal(applicant: Applicant, owner: Workload | None, tally: Tally) -> Placement:
    slot = shares.ordinal_slot(applicant.name, owner)
    side = keys.ON_DEMAND if slot is None else applicant.share.side_of_slot(slot)
    is_owed = side == keys.SPOT and applicant.name in tally.fallbacks_owed
    return Placement(shares.FALLBACK if is_owed else side, slot)
