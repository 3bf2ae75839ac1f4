"""Places for a node's pods on other nodes, kept so that an event costs a check and not a search."""

from collections.abc import Callable, Mapping
from functools import cached_property

from karpweb.core.eligibility.timers.replacement import NOTHING, Amounts, add_requests, is_within
from karpweb.core.model import keys
from karpweb.core.scheduling import ClusterState
from karpweb.core.scheduling.filters import refusal
from karpweb.core.scheduling.model import NodeInfo, PodShape, TopologyCounter

# A node's pods, largest first: their negated CPU and memory, and their keys.
Order = list[tuple[int, int, str]]


class FreeRoom:
    """Remembers which nodes have room for each size of pod, while the cluster does not change."""

    def __init__(self, make_state: Callable[[], ClusterState]) -> None:
        self._make_state = make_state
        self._found: dict[tuple[object, ...], list[NodeInfo]] = {}

    @cached_property
    def state(self) -> ClusterState:
        return self._make_state()

    def fullest_first(self, shape: PodShape, headroom: float) -> list[NodeInfo]:
        """The nodes with room for the pod, fullest first: the scheduler fills those last."""
        if (key := (shape.cpu, shape.memory, shape.node_rules, headroom)) not in self._found:
            state = self.state
            state.keep_headroom(headroom)
            slots = state.with_room(shape)
            ranked = slots[state.cpu[slots].argsort(kind="stable")]
            self._found[key] = [state.hosts[slot] for slot in ranked.tolist()]
        return self._found[key]


class PartialPlacement:
    """Places as many of a node's pods as it takes for the rest to be within `bound`.

    With a bound of NOTHING it passes all of the scheduler's filters, as if no other node were
    leaving. Otherwise it is an estimate, in which the node's pods do not affect each other's rules.
    """

    def __init__(
        self, source: NodeInfo, pods: Mapping[str, PodShape], headroom: float, bound: Amounts
    ) -> None:
        """`pods` stay up to date. Call `withdraw` before one leaves."""
        self._source, self._pods, self._headroom, self.bound = source, pods, headroom, bound
        self.targets: dict[str, NodeInfo] = {}
        # The CPU, memory and pod slots that it takes on each target.
        self.needs: dict[NodeInfo, list[float]] = {}
        # The counts that a pod on any node can change against it.
        self.counters: set[TopologyCounter] = set()
        # Its pods' affinities, spreads and the like must be checked again.
        self.is_stale = True

    def fits(self, host: NodeInfo, cpu: int = 0, memory: int = 0, slots: int = 0) -> bool:
        """Whether the host has room for the pods placed there, and for this much more."""
        need, free = self.needs.get(host, NOTHING), host.free
        return (
            need[0] + cpu + self._headroom * host.size[0] <= free["cpu"]
            and need[1] + memory + self._headroom * host.size[1] <= free["memory"]
            and need[2] + slots <= free["pods"]
        )

    def add(self, key: str, host: NodeInfo) -> None:
        self.targets[key] = host
        add_requests(self.needs.setdefault(host, [0, 0, 0]), self._pods[key], 1)

    def withdraw(self, key: str) -> NodeInfo | None:
        if host := self.targets.pop(key, None):
            add_requests(self.needs[host], self._pods[key], -1)
            if not self.needs[host][2]:
                del self.needs[host]
        return host

    def vacate(self, host: NodeInfo) -> None:
        del self.needs[host]
        self.targets = {key: target for key, target in self.targets.items() if target is not host}

    def has_rules_on(self, host: NodeInfo) -> bool:
        return any(it is host and _has_rules(self._pods[key]) for key, it in self.targets.items())

    def complete(self, free_room: FreeRoom, order: Order, demand: Amounts) -> bool:
        """Finds places for more pods, in this order, until the rest of `demand` is in bounds."""
        if not self._add_by_size(free_room, order, demand):
            return False
        if self.bound is not NOTHING or not self.is_stale:
            return True
        # There is room. Moving pods in the model is slow, so only those with rules are moved.
        with_rules = [key for _, _, key in order if _has_rules(self._pods[key])]
        if not self._move(free_room.state, with_rules):
            return False
        for host in [host for host in self.needs if not self.fits(host)]:
            for key in [key for key, it in self.targets.items() if it is host]:
                if key not in with_rules:
                    self.withdraw(key)
        self.is_stale = False
        return self._add_by_size(free_room, order, demand)

    def _move(self, state: ClusterState, pod_keys: list[str]) -> bool:
        self.counters = set()
        state.keep_headroom(self._headroom)
        with state.forked():
            state.close(self._source)
            for key in pod_keys:
                shape = self._pods[key]
                if (host := state.move(key, shape, self.targets[key])) is None:
                    return False
                if host is not self.targets[key]:
                    self.withdraw(key)
                    self.add(key, host)
                self.counters.update(shape.seeks, [rule.counter for rule in shape.spreads])
                self.counters.update(it for it in shape.avoids if it.topology_key != keys.HOSTNAME)
        return True

    def _add_by_size(self, free_room: FreeRoom, order: Order, demand: Amounts) -> bool:
        if len(self.targets) == len(self._pods):
            return True
        bound, unplaced = self.bound, [0.0, 0.0, 0.0]
        rest = [
            total - sum(placed) for total, *placed in zip(demand, *self.needs.values(), strict=True)
        ]
        for key in (key for _, _, key in order if key not in self.targets):
            if is_within(rest, bound):
                break
            shape = self._pods[key]
            has_rules = _has_rules(shape)
            for host in free_room.fullest_first(shape, self._headroom):
                if (
                    host is not self._source
                    and self.fits(host, shape.cpu, shape.memory, 1)
                    and not (has_rules and bound is not NOTHING and refusal(shape, host))
                ):
                    self.add(key, host)
                    add_requests(rest, shape, -1)
                    self.is_stale |= has_rules
                    break
            else:
                add_requests(unplaced, shape, 1)
                if not is_within(unplaced, bound):
                    return False
        return True


def _has_rules(shape: PodShape) -> bool:
    """Whether more than CPU, memory, pod slots and the node's own labels decide where it fits."""
    return bool(shape.extras) or shape.depends_on_other_pods
