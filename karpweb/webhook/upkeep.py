"""What the webhook writes between admissions: the fallback from spot, and deletion costs.

Every write names the version of the pod that we saw, so replicas need no leader.
"""

import logging
from collections.abc import Mapping

from karpweb.core import keys, shares
from karpweb.core.errors import ClusterConflict, ClusterError
from karpweb.core.objects import Pod
from karpweb.core.shares import Group
from karpweb.kube.client import KubeClient
from karpweb.kube.gateway import KubeGateway
from karpweb.kube.resources import path_of
from karpweb.webhook.ledger import Ledger
from karpweb.webhook.tally import FALLING_BACK

logger = logging.getLogger(__name__)

# So that ranking a large cluster never holds up a fallback for long.
MOST_RANKS_A_ROUND = 100
COMPLAINT_SECONDS = 60.0


class Upkeep:
    def __init__(self, client: KubeClient, ledger: Ledger, fallback_seconds: float | None) -> None:
        self._client, self._ledger, self._fallback_seconds = client, ledger, fallback_seconds
        self._complained_at: dict[str, float] = {}

    def run_round(self, now: float) -> None:
        """`now` is Unix time."""
        if not self._ledger.is_current:
            return
        for pod in self._ledger.waiting_for_spot():
            wait = shares.fallback_seconds(pod.annotations, self._fallback_seconds)
            since = pod.unschedulable_since
            if wait is not None and since is not None and now - since >= wait:
                self._fall_back(pod, now)
        allowance = MOST_RANKS_A_ROUND
        for group in self._ledger.take_changed_groups():
            allowance = self._rank(group, allowance, now)

    def _fall_back(self, pod: Pod, now: float) -> None:
        try:
            if KubeGateway(self._client).is_stopped():
                return
            # The mark tells every replica that this pod's replacement is to start on-demand.
            version = self._annotate(pod, {FALLING_BACK: "true"})
            # By version, so that a pod that has just been given a node is never taken.
            eviction = {
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"name": pod.name, "namespace": pod.namespace},
                "deleteOptions": {"preconditions": {"uid": pod.uid, "resourceVersion": version}},
            }
            path = path_of("Pod", pod.name, pod.namespace)
            self._client.request("POST", f"{path}/eviction", body=eviction)
        except ClusterConflict:
            return
        except ClusterError as error:
            self._complain("move a Pending pod to on-demand", error, now)
            return
        logger.info("Evicted a pod that found no spot node", extra={"pod": pod.key})

    def _rank(self, group: Group, allowance: int, now: float) -> int:
        """Returns how many more pods this round may write to."""
        ranks = group.ranks()
        for pod in group.pods:
            if (slot := ranks.get(pod.name)) is None or slot == shares.slot_of(pod):
                continue
            if allowance <= 0:
                self._ledger.rank_again(group)
                break
            allowance -= 1
            try:
                self._annotate(pod, _rank_annotations(pod, slot, is_ordered=group.is_ordered))
            except ClusterConflict:
                self._ledger.rank_again(group)
            except ClusterError as error:
                self._complain("rank pods for scale-in", error, now)
                self._ledger.rank_again(group)
                return 0
        return allowance

    def _annotate(self, pod: Pod, annotations: Mapping[str, str]) -> str:
        metadata = {"resourceVersion": pod.resource_version, "annotations": annotations}
        path = path_of("Pod", pod.name, pod.namespace)
        reply = self._client.json("PATCH", path, body={"metadata": metadata})
        return str(reply["metadata"]["resourceVersion"])

    def _complain(self, purpose: str, error: ClusterError, now: float) -> None:
        if now - self._complained_at.get(purpose, 0.0) >= COMPLAINT_SECONDS:
            self._complained_at[purpose] = now
            logger.warning("Cannot %s: %s", purpose, error)


def _rank_annotations(pod: Pod, slot: int, *, is_ordered: bool) -> dict[str, str]:
    """A deletion cost that we did not write is somebody's choice, and stays."""
    former = shares.slot_of(pod)
    ours = (None,) if former is None else (None, str(-former))
    if is_ordered or pod.annotations.get(keys.DELETION_COST) not in ours:
        return {shares.SLOT: str(slot)}
    return {shares.SLOT: str(slot), keys.DELETION_COST: str(-slot)}
