"""What the receiving nodes have free at one moment, less the headroom."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from karpweb.core.scheduling.model import NodeInfo, PodShape


class Room(NamedTuple):
    cpu: int
    memory: int
    slots: int
    host: NodeInfo


class Rooms:
    def __init__(self, hosts: Iterable[NodeInfo], headroom: float) -> None:
        rooms = (room_on(host, headroom) for host in hosts)
        usable = (room for room in rooms if room.cpu >= 0 and room.memory >= 0 and room.slots > 0)
        self._rooms = sorted(usable, key=lambda room: room.cpu)
        self._cpus = [room.cpu for room in self._rooms]
        self._by_size: dict[tuple[int, int], list[Room]] = {}
        self._totals: dict[tuple[int, int], tuple[int, int]] = {}

    def holding(self, cpu: int, memory: int) -> list[Room]:
        """Tightest first. The scheduler fills those last, so a place there lasts longest."""
        if (cpu, memory) not in self._by_size:
            large = self._rooms[bisect_left(self._cpus, cpu) :]
            self._by_size[cpu, memory] = [room for room in large if room.memory >= memory]
        return self._by_size[cpu, memory]

    def may_hold(self, shapes: Iterable[PodShape]) -> bool:
        """Rules out most hopeless searches: pods above a size need room on hosts of that size."""
        cpu = memory = 0
        least_memory = None
        for size, count in sorted(Counter((s.cpu, s.memory) for s in shapes).items(), reverse=True):
            cpu, memory = cpu + count * size[0], memory + count * size[1]
            least_memory = size[1] if least_memory is None else min(least_memory, size[1])
            free_cpu, free_memory = self._total_for(size[0], least_memory)
            if cpu > free_cpu or memory > free_memory:
                return False
        return True

    def _total_for(self, cpu: int, memory: int) -> tuple[int, int]:
        if (cpu, memory) not in self._totals:
            rooms = self.holding(cpu, memory)
            self._totals[cpu, memory] = sum(r.cpu for r in rooms), sum(r.memory for r in rooms)
        return self._totals[cpu, memory]


def room_on(host: NodeInfo, headroom: float) -> Room:
    size, free = host.node.allocatable, host.free
    return Room(
        free["cpu"] - int(headroom * size.get("cpu", 0)),
        free["memory"] - int(headroom * size.get("memory", 0)),
        free["pods"],
        host,
    )
