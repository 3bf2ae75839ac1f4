"""Finds places for a node's pods on the other nodes, as if no other node were leaving."""

from collections.abc import Iterable, Iterator, Mapping

from karpweb.core.eligibility.timers.node import TimedNode
from karpweb.core.eligibility.timers.replacement import NOTHING, Amounts, add_requests, is_within
from karpweb.core.scheduling import ClusterFit
from karpweb.core.scheduling.filters import node_refusal, refusal
from karpweb.core.scheduling.model import NodeInfo, PodShape


class FreeRoom:
    """The room on some hosts, less the headroom. It holds until the cluster changes.

    Moving a pod in the scheduler's model is slow, so only those with rules are moved there.
    """

    def __init__(self, fit: ClusterFit, hosts: Iterable[NodeInfo], headroom: float) -> None:
        self._fit = fit
        rooms = {host: _room_on(host, headroom) for host in hosts}
        # Fullest first: the scheduler fills those last, so places there last longest.
        self._rooms = dict(sorted(rooms.items(), key=lambda it: (it[1][0], it[0].name)))
        self._with_room: dict[tuple[object, ...], list[NodeInfo]] = {}

    def place(self, node: TimedNode, bound: Amounts, earlier: Mapping[str, str]) -> bool:
        """Gives the node targets for enough of its pods that the rest are within `bound`.

        A pod keeps its `earlier` target if it can. False, with nothing changed, if it fails.
        """
        fit, rooms, targets = self._fit, {node.host: NOTHING}, {}
        rest, unplaced = list(node.demand), [0.0, 0.0, 0.0]
        moved: list[str] = []
        for key, shape in sorted(node.pods.items(), key=_largest_first):
            if is_within(rest, bound) or not is_within(unplaced, bound):
                break
            if has_rules := shape.extras or shape.depends_on_other_pods:
                fit.unbind(key)
                moved.append(key)
            for host in self._hosts_for(shape, earlier.get(key, "")):
                cpu, memory, slots = rooms.get(host) or self._rooms[host]
                has_room = cpu >= shape.cpu and memory >= shape.memory and slots > 0
                if has_room and not (has_rules and refusal(shape, host)):
                    rooms[host] = cpu - shape.cpu, memory - shape.memory, slots - 1
                    targets[key] = host
                    break
            if key in targets:
                add_requests(rest, shape, -1)
            else:
                add_requests(unplaced, shape, 1)
            if has_rules:
                fit.bind(key, shape, targets.get(key, node.host))
        for key in moved:
            fit.bind(key, fit.unbind(key)[0], node.host)
        if is_placed := is_within(rest, bound):
            node.set_targets(targets)
        return is_placed

    def _hosts_for(self, shape: PodShape, preferred: str) -> Iterator[NodeInfo]:
        """The hosts whose labels, taints and room suit the pod, were it the only one."""
        cpu, memory, rules = size = shape.cpu, shape.memory, shape.node_rules
        host = self._fit.hosts.get(preferred)
        if host in self._rooms and not node_refusal(rules, host):
            yield host
        if size not in self._with_room:
            self._with_room[size] = [
                host
                for host, room in self._rooms.items()
                if room[0] >= cpu and room[1] >= memory and not node_refusal(rules, host)
            ]
        yield from self._with_room[size]


def _room_on(host: NodeInfo, headroom: float) -> Amounts:
    free, (cpu, memory) = host.free, host.size
    return free["cpu"] - headroom * cpu, free["memory"] - headroom * memory, free["pods"]


def _largest_first(pod: tuple[str, PodShape]) -> tuple[int, int, str]:
    key, shape = pod
    return -shape.cpu, -shape.memory, key
