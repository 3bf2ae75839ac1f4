"""The scheduler places evicted pods, not we, so a drain is played through before it is done."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from karpweb.core.budgets import is_leaving
from karpweb.core.objects import Pod
from karpweb.core.scheduling import ClusterFit
from karpweb.core.shares import as_recreated
from karpweb.core.snapshot import Snapshot

MAX_REORDERINGS = 12


class Ordering(NamedTuple):
    pods: list[Pod]
    # A pod that finds no place, if even the best order leaves one.
    stranded: Pod | None


class Rehearsal:
    """`snapshot` must show the taints and new nodes that the scheduler will see.

    With a `fit` that shows them already, `snapshot` need hold only the pods to move.
    """

    def __init__(
        self, snapshot: Snapshot, leaving: Collection[str], fit: ClusterFit | None = None
    ) -> None:
        snapshot = as_recreated(snapshot)
        self._fit, self._recreated = fit or ClusterFit(snapshot), snapshot.pods
        going = {name for name, node in snapshot.nodes.items() if is_leaving(node, snapshot)}
        self._no_home = {*leaving, *going}
        # Pods that are waiting for the scheduler get their room before ours do.
        for pod in snapshot.pods_on(""):
            waits_for_us = pod.needs_moving and pod.unschedulable_since is None
            if waits_for_us and (target := self._fit.likely_node(pod)):
                self._fit.add_pod(pod, target)

    def first_stranded(self, pods: Sequence[Pod]) -> Pod | None:
        """The first pod that, evicted in this order, would be Pending or land on a leaving node."""
        moved = []
        try:
            for pod in pods:
                successor = self._recreated[pod.key]
                target = self._fit.likely_node(successor)
                if target is None or target in self._no_home:
                    return pod
                self._fit.add_pod(successor, target)
                moved.append(successor)
            return None
        finally:
            for pod in moved:
                self._fit.add_pod(pod, pod.node_name)

    def find_order(self, preferred: Sequence[Pod], first: Collection[str]) -> Ordering:
        """An order near `preferred` that strands no pod, with the nodes in `first` going first."""
        order = list(preferred)
        for _ in range(MAX_REORDERINGS):
            order.sort(key=lambda pod: pod.node_name not in first)
            stranded = self.first_stranded(order)
            if stranded is None or stranded is order[0]:
                return Ordering(order, stranded)
            order.remove(stranded)
            order.insert(0, stranded)
        return Ordering(order, stranded)

    def next_batch(self, order: Sequence[Pod], may_go: Collection[str]) -> list[Pod]:
        """Which of the pods with keys in `may_go` go now. They overtake only if that is safe."""
        ready = [pod for pod in order if pod.key in may_go]
        waiting = [pod for pod in order if pod.key not in may_go]
        in_turn = list(order[: order.index(waiting[0])]) if waiting else ready
        if len(in_turn) < len(ready) and self.first_stranded([*ready, *waiting]) is None:
            return ready
        return in_turn
