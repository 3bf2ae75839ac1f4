"""A place for each of one node's pods, kept so that an event costs a check and not a search."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from karpweb.core import keys
from karpweb.core.fit import ClusterFit
from karpweb.core.fit.filters import neighbor_refusal, node_refusal
from karpweb.core.fit.model import Host, Shape, Tally


def minds_neighbors(shape: Shape) -> bool:
    """Whether more than CPU, memory, pod slots and the node's own labels decide where it fits."""
    return bool(
        shape.avoids
        or shape.spreads
        or shape.seeks
        or shape.extras
        or shape.attachments
        or shape.spec.host_ports
    )


class Rooms:
    """The receivers' free CPU and memory, to rule out most hopeless searches in microseconds."""

    def __init__(self, hosts: Iterable[Host], headroom: float) -> None:
        margins = ((host, _margin(host, headroom)) for host in hosts)
        rooms = ((h.free["cpu"] - m[0], h.free["memory"] - m[1], h) for h, m in margins)
        self._rooms = [room for room in rooms if room[0] >= 0 and room[1] >= 0]
        self._places: dict[tuple[int, int], tuple[int, int, set[Host]]] = {}

    def may_hold(self, shapes: Iterable[Shape], source: Host) -> bool:
        """Pods of a size or larger need as much room on hosts that can take one of that size."""
        cpu = memory = 0
        least_memory = None
        for size, count in sorted(Counter((s.cpu, s.memory) for s in shapes).items(), reverse=True):
            cpu, memory = cpu + count * size[0], memory + count * size[1]
            least_memory = size[1] if least_memory is None else min(least_memory, size[1])
            free_cpu, free_memory, hosts = self._room_for((size[0], least_memory))
            if cpu > free_cpu or memory > free_memory or not hosts or hosts == {source}:
                return False
        return True

    def _room_for(self, size: tuple[int, int]) -> tuple[int, int, set[Host]]:
        if size not in self._places:
            rooms = [room for room in self._rooms if room[0] >= size[0] and room[1] >= size[1]]
            totals = (sum(room[index] for room in rooms) for index in (0, 1))
            self._places[size] = (*totals, {room[2] for room in rooms})
        return self._places[size]


class Placement:
    """Each node's placement is made as if no other node were leaving."""

    def __init__(self, source: Host, pods: Mapping[str, Shape], headroom: float) -> None:
        self.source = source
        self.spots: dict[str, Host] = {}
        # By receiver: the CPU, memory and pod slots that it must have free, with headroom.
        self.needs: dict[Host, list[int]] = {}
        # The pods that mind their neighbors must be checked again.
        self.is_doubted = False
        self.has_rules = False
        self._pods = pods
        self._headroom = headroom

    def still_fits(self, host: Host) -> bool:
        (cpu, memory, slots), free = self.needs[host], host.free
        return cpu <= free["cpu"] and memory <= free["memory"] and slots <= free["pods"]

    def withdraw(self, key: str) -> None:
        """Call it while the pod is still one of the node's."""
        if (host := self.spots.pop(key, None)) is not None:
            need, shape = self.needs[host], self._pods[key]
            need[0] -= shape.cpu
            need[1] -= shape.memory
            need[2] -= 1
            if not need[2]:
                del self.needs[host]

    def vacate(self, host: Host) -> None:
        del self.needs[host]
        self.spots = {key: spot for key, spot in self.spots.items() if spot is not host}

    def complete(self, fit: ClusterFit, receivers: Iterable[Host]) -> bool:
        """Find a place for each pod that has none, largest first. False if one is left over."""
        pods = self._pods
        homeless = sorted(pods.keys() - self.spots.keys(), key=self._by_size)
        if self.is_doubted or any(minds_neighbors(pods[key]) for key in homeless):
            self.is_doubted = False
            if not self._place_among_neighbors(fit, receivers):
                return False
        return all(key in self.spots or self.place(key, receivers) for key in homeless)

    def may_be_bothered_on(self, host: Host) -> bool:
        pods = self._pods
        return any(spot is host and minds_neighbors(pods[key]) for key, spot in self.spots.items())

    def place(self, key: str, hosts: Iterable[Host], *, among_neighbors: bool = False) -> bool:
        """On the first of the hosts that takes it."""
        shape, needs = self._pods[key], self.needs
        cpu, memory = shape.cpu, shape.memory
        for host in hosts:
            free = host.free
            if cpu > free["cpu"] or memory > free["memory"] or host is self.source:
                continue
            need = needs.get(host) or _margin(host, self._headroom)
            if (
                need[0] + cpu <= free["cpu"]
                and need[1] + memory <= free["memory"]
                and need[2] < free["pods"]
                and not node_refusal(shape.node_rules, host)
                and not (among_neighbors and _neighbors_refuse(shape, host))
            ):
                needs[host] = [need[0] + cpu, need[1] + memory, need[2] + 1]
                self.spots[key] = host
                return True
        return False

    def distant_tallies(self) -> Iterator[Tally]:
        """The counts that a pod on some other node than our receivers can change against us."""
        for shape in set(self._pods.values()):
            yield from (rule.tally for rule in shape.spreads)
            yield from shape.seeks
            yield from (each for each in shape.avoids if each.topology_key != keys.HOSTNAME)

    def _place_among_neighbors(self, fit: ClusterFit, receivers: Iterable[Host]) -> bool:
        """Moves them in the model one by one, as a drain would, and then puts them back."""
        moved: list[str] = []
        minding = [key for key, shape in self._pods.items() if minds_neighbors(shape)]
        self.has_rules = bool(minding)
        try:
            for key in sorted(minding, key=self._by_size):
                shape, _ = fit.unseat(key)
                if key in self.spots and _neighbors_refuse(shape, self.spots[key]):
                    self.withdraw(key)
                if key not in self.spots and not self.place(key, receivers, among_neighbors=True):
                    fit.seat(key, shape, self.source)
                    return False
                fit.seat(key, shape, self.spots[key])
                _hand_back_room(shape, self.spots[key], 1)
                moved.append(key)
            return True
        finally:
            for key in moved:
                shape, host = fit.unseat(key)
                _hand_back_room(shape, host, -1)
                fit.seat(key, shape, self.source)

    def _by_size(self, key: str) -> tuple[int, int, str]:
        shape = self._pods[key]
        return -shape.cpu, -shape.memory, key


def _neighbors_refuse(shape: Shape, host: Host) -> bool:
    lacks_extras = any(amount > host.free.get(name, 0) for name, amount in shape.extras)
    return lacks_extras or neighbor_refusal(shape, host) is not None


def _hand_back_room(shape: Shape, host: Host, sign: int) -> None:
    """`needs` already counts a pod that is seated on trial, so the host must not count it too."""
    host.free["cpu"] += sign * shape.cpu
    host.free["memory"] += sign * shape.memory
    host.free["pods"] += sign


def _margin(host: Host, headroom: float) -> tuple[int, int, int]:
    size = host.node.allocatable
    return int(headroom * size.get("cpu", 0)), int(headroom * size.get("memory", 0)), 0
