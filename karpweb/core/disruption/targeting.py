"""Sends a rotation's pods to the nodes that the plan chose, one node at a time.

Left alone, the scheduler would spread them over all new nodes and undo the plan's packing. So every
node of the pool has PreferNoSchedule, but for the one whose turn it is.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from karpweb.core.disruption import taints
from karpweb.core.disruption.drain import no_room_for
from karpweb.core.disruption.ordering import EvictionOrder
from karpweb.core.model import keys
from karpweb.core.model.objects import Pod
from karpweb.core.scheduling.cluster_state import tolerates_removal_taint
from karpweb.core.scheduling.filters import refusal
from karpweb.core.scheduling.model import NodeInfo, PodShape
from karpweb.core.scheduling.scores import best_host


class Batch(NamedTuple):
    target: str
    pods: list[Pod]
    # The nodes that the scheduler would prefer to the target, for all their soft taint.
    rivals: set[str]


class Targeting(EvictionOrder):
    def batch_for_one_node(
        self,
        pods: Sequence[Pod],
        planned: Mapping[str, str],
        may_go: Collection[str],
        untainted: Collection[str],
    ) -> Batch | None:
        """Of the pods with keys in `may_go`, some for one node: an untainted one if possible.

        `planned` has each pod's node by its key. Raises Waiting unless all `pods` have room.
        """
        by_target = defaultdict(list)
        with self._state.forked():
            self._reopen_earlier_rivals()
            self._place_pending()
            for pod, host in self._targets(pods, planned):
                if pod.key in may_go:
                    by_target[host].append(pod)
            hosts = sorted(
                by_target, key=lambda it: (it.name not in untainted, -len(by_target[it]))
            )
            batches = (self._batch(host, by_target[host]) for host in hosts)
            return next((batch for batch in batches if batch.pods), None)

    def _reopen_earlier_rivals(self) -> None:
        state = self._state
        for host in state.hosts:
            if host not in self._removing and host.node.has_taint(keys.CONSOLIDATING_TAINT):
                softened = taints.taints_with(host.node, taints.prefer_no_schedule(""))
                state.undo_log.on_undo(partial(state.fit.update_node, host.node))
                state.fit.update_node(replace(host.node, taints=softened))

    def _targets(
        self, pods: Sequence[Pod], planned: Mapping[str, str]
    ) -> list[tuple[Pod, NodeInfo]]:
        """A pod that its planned node refuses waits for the others, then goes where it fits."""
        state, targets = self._state, []
        queue, may_stray = list(pods), False
        with state.forked():
            while queue:
                waiting = []
                for pod in queue:
                    fork, wanted = state.fork(), state.fit.hosts.get(planned.get(pod.key, ""))
                    host = state.move(pod.key, self._shape_of(pod), wanted)
                    if host and (may_stray or host is wanted):
                        targets.append((pod, host))
                    else:
                        state.revert(fork)
                        waiting.append(pod)
                if may_stray and len(waiting) == len(queue):
                    raise no_room_for(waiting[0])
                queue, may_stray = waiting, may_stray or len(waiting) == len(queue)
        return targets

    def _batch(self, target: NodeInfo, pods: Sequence[Pod]) -> Batch:
        state, batch = self._state, Batch(target.name, [], set())
        with state.forked():
            for pod in pods:
                fork, shape = state.fork(), self._shape_of(pod)
                state.unbind(pod.key)
                rivals = self._rivals(shape, target) if state.admits(shape, target) else None
                if tolerates_removal_taint(shape) and rivals:
                    # No taint directs it, so it may go only if it would choose a node that stays.
                    rivals = None if rivals[0] in self._removing else []
                if rivals is None:
                    state.revert(fork)
                    continue
                state.bind(pod.key, shape, target)
                batch.pods.append(pod)
                batch.rivals.update(host.name for host in rivals)
        return batch

    def _rivals(self, shape: PodShape, target: NodeInfo) -> list[NodeInfo]:
        """The nodes that score at least as well as the target, best first."""
        hosts = [host for host in self._removing if not refusal(shape, host)]
        staying = self._state.passing(shape, self._state.with_room(shape).tolist())
        hosts += [*(host for host in staying if host is not target), target]
        rivals = []
        while (best := best_host(shape, hosts)) is not target:
            rivals.append(best)
            hosts.remove(best)
        return rivals
