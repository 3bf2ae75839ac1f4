"""What the webhook writes between admissions: the fallback from spot, and deletion costs.

Every write names the version of the pod that we saw, so replicas need no leader.
"""

import logging

from karpweb.core.model import keys
from karpweb.core.model.errors import ClusterConflict, ClusterError
from karpweb.core.model.gateway import EvictionResult
from karpweb.core.model.objects import Pod
from karpweb.core.scheduling import shares
from karpweb.core.scheduling.shares import ShareGroup
from karpweb.kube.gateway import KubeGateway
from karpweb.webhook.owner_counts import FALLING_BACK
from karpweb.webhook.pod_cache import PodCache

logger = logging.getLogger(__name__)

# So that ranking a large cluster never holds up a fallback for long.
MAX_RANKS_PER_ROUND = 100
WARNING_INTERVAL_SECONDS = 60.0


class Reconciler:
    """Evicts Pending pods that found no spot node, and keeps deletion costs up to date."""

    def __init__(
        self, gateway: KubeGateway, cache: PodCache, fallback_seconds: float | None
    ) -> None:
        self._gateway, self._cache, self._fallback_seconds = gateway, cache, fallback_seconds
        self._warned_at: dict[str, float] = {}

    def reconcile(self, now: float) -> None:
        """Does one round of that work. `now` is Unix time."""
        if not self._cache.is_current:
            return
        for pod in self._cache.waiting_for_spot():
            wait = shares.fallback_seconds(pod.annotations, self._fallback_seconds)
            since = pod.unschedulable_since
            if wait is not None and since is not None and now - since >= wait:
                self._fall_back(pod, now)
        allowance = MAX_RANKS_PER_ROUND
        for group in self._cache.take_changed_groups():
            allowance = self._rank(group, allowance, now)

    def _fall_back(self, pod: Pod, now: float) -> None:
        try:
            if self._gateway.is_stopped():
                return
            # The mark tells every replica that this pod's replacement is to start on-demand.
            marked = self._gateway.annotate_pod(pod, {FALLING_BACK: "true"})
            # By version, so that a pod that has just been given a node is never taken.
            result = self._gateway.evict(marked, if_unchanged=True)
        except ClusterConflict:
            return
        except ClusterError as error:
            self._warn("move a Pending pod to on-demand", error, now)
            return
        if result == EvictionResult.EVICTED:
            logger.info("Evicted a pod that found no spot node", extra={"pod": pod.key})
        elif result == EvictionResult.BLOCKED:
            self._warn("move a Pending pod to on-demand", "its PDB allows no eviction", now)

    def _rank(self, group: ShareGroup, allowance: int, now: float) -> int:
        """Returns how many more pods this round may write to."""
        ranks = group.ranks()
        for pod in group.pods:
            if (slot := ranks.get(pod.name)) is None or slot == shares.slot_of(pod):
                continue
            if allowance <= 0:
                self._cache.rank_again(group)
                break
            allowance -= 1
            try:
                self._gateway.annotate_pod(pod, _rank_annotations(pod, slot, group.is_ordered))
            except ClusterConflict:
                self._cache.rank_again(group)
            except ClusterError as error:
                self._warn("rank pods for scale-in", error, now)
                self._cache.rank_again(group)
                return 0
        return allowance

    def _warn(self, purpose: str, error: ClusterError | str, now: float) -> None:
        if now - self._warned_at.get(purpose, 0.0) >= WARNING_INTERVAL_SECONDS:
            self._warned_at[purpose] = now
            logger.warning("Cannot %s: %s", purpose, error)


def _rank_annotations(pod: Pod, slot: int, is_ordered: bool) -> dict[str, str]:
    """Returns the annotations for a slot. A deletion cost that we did not write is kept."""
    former = shares.slot_of(pod)
    ours = (None,) if former is None else (None, str(-former))
    if is_ordered or pod.annotations.get(keys.DELETION_COST) not in ours:
        return {shares.SLOT: str(slot)}
    return {shares.SLOT: str(slot), keys.DELETION_COST: str(-slot)}
