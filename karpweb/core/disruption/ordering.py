"""Plays a drain through the scheduler's model, to find an order in which every pod has room."""

from collections.abc import Collection, Sequence
from itertools import islice
from typing import NamedTuple

from karpweb.core.model.objects import Pod
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy.budgets import is_leaving
from karpweb.core.scheduling import ClusterFit, ClusterState, can_receive_pods, simulate_scheduling
from karpweb.core.scheduling.model import PodShape
from karpweb.core.scheduling.replacements import as_recreated

MAX_REORDERINGS = 12


class Ordering(NamedTuple):
    pods: list[Pod]
    # A pod that finds no place, if even the best order leaves one.
    unschedulable: Pod | None


class EvictionOrder:
    """Orders evictions. `fit` must show the taints and new nodes that the scheduler will see."""

    def __init__(self, snapshot: Snapshot, leaving: Collection[str], fit: ClusterFit) -> None:
        snapshot = as_recreated(snapshot)
        self._recreated = snapshot.pods
        self._pending = [pod for pod in snapshot.movable_on("") if not pod.unschedulable_since]
        going = {name for name, node in snapshot.nodes.items() if is_leaving(node, snapshot)}
        going.update(leaving)
        self._removing = dict.fromkeys(it for name, it in fit.hosts.items() if name in going)
        self._state = ClusterState(
            fit, lambda host: host.name not in going and can_receive_pods(host.node, snapshot)
        )

    def first_unschedulable(self, pods: Sequence[Pod]) -> Pod | None:
        """The first pod that, evicted in this order, would be Pending or land on a leaving node."""
        state, by_key = self._state, {pod.key: pod for pod in pods}
        replacements = ((pod.key, self._shape_of(pod)) for pod in pods)
        with state.forked():
            self._place_pending()
            key = simulate_scheduling(state, replacements, self._removing)
        return None if key is None else by_key[key]

    def find_order(self, preferred: Sequence[Pod], first: Collection[str]) -> Ordering:
        """An order near `preferred` in which every pod has room. Nodes in `first` go first."""
        order = list(preferred)
        for _ in range(MAX_REORDERINGS):
            order.sort(key=lambda pod: pod.node_name not in first)
            unschedulable = self.first_unschedulable(order)
            if unschedulable is None or unschedulable is order[0]:
                return Ordering(order, unschedulable)
            order.remove(unschedulable)
            order.insert(0, unschedulable)
        return Ordering(order, unschedulable)

    def next_batch(self, order: Sequence[Pod], may_go: Collection[str]) -> list[Pod]:
        """Which of the pods with keys in `may_go` go now. They overtake only if that is safe."""
        ready = [pod for pod in order if pod.key in may_go]
        waiting = [pod for pod in order if pod.key not in may_go]
        in_turn = list(order[: order.index(waiting[0])]) if waiting else ready
        if len(in_turn) < len(ready) and self.first_unschedulable([*ready, *waiting]) is None:
            return self._safe_together(ready, waiting)
        return self._safe_together(in_turn, order[len(in_turn) :])

    def _safe_together(self, batch: list[Pod], rest: Sequence[Pod]) -> list[Pod]:
        """The batch, unless the others could take the room of a StatefulSet's pod in it.

        Such a pod is created again only once it has terminated, and so is placed last. It then
        goes alone: now if that leaves the others room, or else after those that precede it.
        """
        late = [pod for pod in batch if pod.in_stateful_set]
        if not late or len(batch) == 1:
            return batch
        early = [pod for pod in batch if not pod.in_stateful_set]
        orders = ([*early, *each, *rest] for each in (late, late[::-1]))
        unsure = [pod for pod in late if not self._is_sure_of_room(pod, batch)]
        if not unsure and not any(map(self.first_unschedulable, orders)):
            return batch
        first = (unsure or late)[0]
        others = [pod for pod in batch if pod is not first]
        if first is batch[0] or self.first_unschedulable([first, *others, *rest]) is None:
            return [first]
        turn = batch.index(first)
        return self._safe_together(batch[:turn], [*batch[turn:], *rest])

    def _is_sure_of_room(self, pod: Pod, batch: Sequence[Pod]) -> bool:
        """Whether it has room wherever the others land. The scheduler breaks ties at random."""
        state, shapes = self._state, [self._shape_of(each) for each in batch]
        cpu, memory = sum(it.cpu for it in shapes), sum(it.memory for it in shapes)
        with state.forked():
            self._place_pending()
            state.unbind(pod.key)
            hosts = islice(state.tightest(self._shape_of(pod)), len(batch))
            slots = [state.slots[host] for host in hosts]
            # Each of the others can spoil only one node.
            return len(slots) == len(batch) or any(
                state.cpu[it] >= cpu and state.memory[it] >= memory and state.pods[it] >= len(batch)
                for it in slots
            )

    def _shape_of(self, pod: Pod) -> PodShape:
        """That of its replacement."""
        return self._state.fit.shape_of(self._recreated[pod.key])

    def _place_pending(self) -> None:
        """Pods that are waiting for the scheduler get their room before ours do."""
        for pod in self._pending:
            simulate_scheduling(self._state, [(pod.key, self._state.fit.shape_of(pod))])
