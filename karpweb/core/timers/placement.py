"""A place for each of one node's pods, kept so that an event costs a check and not a search."""

from collections.abc import Iterable, Iterator, Mapping

from karpweb.core import keys
from karpweb.core.scheduling import ClusterFit
from karpweb.core.scheduling.filters import neighbor_refusal, node_refusal
from karpweb.core.scheduling.model import NodeInfo, PodShape, TopologyCounter
from karpweb.core.timers.replacement import Box, is_within
from karpweb.core.timers.rooms import Room, Rooms, room_on

_NOTHING = (0, 0, 0)


def minds_neighbors(shape: PodShape) -> bool:
    """Whether more than CPU, memory, pod slots and the node's own labels decide where it fits."""
    return bool(
        shape.avoids
        or shape.spreads
        or shape.seeks
        or shape.extras
        or shape.attachments
        or shape.spec.host_ports
    )


class Placement:
    """Each node's placement is made as if no other node were leaving."""

    def __init__(self, source: NodeInfo, pods: Mapping[str, PodShape], headroom: float) -> None:
        self.source = source
        self.spots: dict[str, NodeInfo] = {}
        # By receiver: the CPU, memory and pod slots that our pods would take there.
        self.needs: dict[NodeInfo, list[int]] = {}
        # The pods that mind their neighbors must be checked again.
        self.is_doubted = False
        # The counts that a pod on some other node than our receivers can change against us.
        self.distant_counters: list[TopologyCounter] = []
        self._pods = pods
        self._headroom = headroom

    def still_fits(self, host: NodeInfo) -> bool:
        (cpu, memory, slots), room = self.needs[host], room_on(host, self._headroom)
        return cpu <= room.cpu and memory <= room.memory and slots <= room.slots

    def withdraw(self, key: str) -> None:
        """Call it while the pod is still one of the node's."""
        if (host := self.spots.pop(key, None)) is not None:
            need, shape = self.needs[host], self._pods[key]
            need[0] -= shape.cpu
            need[1] -= shape.memory
            need[2] -= 1
            if not need[2]:
                del self.needs[host]

    def vacate(self, host: NodeInfo) -> None:
        del self.needs[host]
        self.spots = {key: spot for key, spot in self.spots.items() if spot is not host}

    def complete(self, fit: ClusterFit, rooms: Rooms) -> bool:
        """Find a place for each pod that has none, largest first. False if one is left over."""
        pods = self._pods
        homeless = sorted(pods.keys() - self.spots.keys(), key=self._by_size)
        if self.is_doubted or any(minds_neighbors(pods[key]) for key in homeless):
            self.is_doubted = False
            if not self._place_among_neighbors(fit, rooms):
                return False
        for key in homeless:
            shape = pods[key]
            if key not in self.spots and not self.place(
                key, rooms.holding(shape.cpu, shape.memory)
            ):
                return False
        return True

    def lodge_until(self, demand: list[int], box: Box, rooms: Rooms) -> bool:
        """Place only as many pods as it takes for the rest of `demand` to be within the box."""
        left = [
            total - sum(need[i] for need in self.needs.values()) for i, total in enumerate(demand)
        ]
        if is_within(left, box):
            return True
        for key in sorted(self._pods.keys() - self.spots.keys(), key=self._by_size):
            shape = self._pods[key]
            if self.place(key, rooms.holding(shape.cpu, shape.memory), among_neighbors=True):
                left = [left[0] - shape.cpu, left[1] - shape.memory, left[2] - 1]
                if is_within(left, box):
                    return True
        return False

    def may_be_bothered_on(self, host: NodeInfo) -> bool:
        pods = self._pods
        return any(spot is host and minds_neighbors(pods[key]) for key, spot in self.spots.items())

    def place(self, key: str, rooms: Iterable[Room], *, among_neighbors: bool = False) -> bool:
        """In the first of the rooms that takes it."""
        shape, needs, source = self._pods[key], self.needs, self.source
        cpu, memory = shape.cpu, shape.memory
        for free_cpu, free_memory, slots, host in rooms:
            need = needs.get(host, _NOTHING)
            if (
                need[0] + cpu <= free_cpu
                and need[1] + memory <= free_memory
                and need[2] < slots
                and host is not source
                and not node_refusal(shape.node_rules, host)
                and not (among_neighbors and _neighbors_refuse(shape, host))
            ):
                needs[host] = [need[0] + cpu, need[1] + memory, need[2] + 1]
                self.spots[key] = host
                return True
        return False

    def _place_among_neighbors(self, fit: ClusterFit, rooms: Rooms) -> bool:
        """Moves them in the model one by one, as a drain would, and then puts them back."""
        moved: list[str] = []
        minding = [key for key, shape in self._pods.items() if minds_neighbors(shape)]
        self.distant_counters = [each for key in minding for each in _distant(self._pods[key])]
        try:
            for key in sorted(minding, key=self._by_size):
                shape, _ = fit.unbind(key)
                if key in self.spots and _neighbors_refuse(shape, self.spots[key]):
                    self.withdraw(key)
                holding = () if key in self.spots else rooms.holding(shape.cpu, shape.memory)
                if key not in self.spots and not self.place(key, holding, among_neighbors=True):
                    fit.bind(key, shape, self.source)
                    return False
                fit.bind(key, shape, self.spots[key])
                moved.append(key)
            return True
        finally:
            for key in moved:
                fit.bind(key, fit.unbind(key)[0], self.source)

    def _by_size(self, key: str) -> tuple[int, int, str]:
        shape = self._pods[key]
        return -shape.cpu, -shape.memory, key


def _neighbors_refuse(shape: PodShape, host: NodeInfo) -> bool:
    lacks_extras = any(amount > host.free.get(name, 0) for name, amount in shape.extras)
    return lacks_extras or neighbor_refusal(shape, host) is not None


def _distant(shape: PodShape) -> Iterator[TopologyCounter]:
    yield from (rule.counter for rule in shape.spreads)
    yield from shape.seeks
    yield from (each for each in shape.avoids if each.topology_key != keys.HOSTNAME)
