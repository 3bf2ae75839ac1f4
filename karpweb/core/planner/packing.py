"""A light model of packing, for searches that try thousands of arrangements.

It knows sizes, which pod may go where, and limits per node. Rules that span nodes are reduced to
"stay in your domain". Whatever it proposes is checked against the full model before it is a step.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from karpweb.core.model import keys
from karpweb.core.model.objects import HostPort
from karpweb.core.planner.candidates import MovablePod
from karpweb.core.scheduling import OfferingIndex
from karpweb.core.scheduling.cluster_state import ClusterState
from karpweb.core.scheduling.filters import neighbor_refusal, node_refusal, ports_clash
from karpweb.core.scheduling.model import NodeInfo, TopologyCounter
from karpweb.core.scheduling.offerings.index import sample_host
from karpweb.core.scheduling.offerings.templates import NodeTemplate

_UNLIMITED = 1 << 62


@dataclass(eq=False, slots=True)
class Bin:
    """The free room of a running node, or all the room of a kind of new node."""

    # One bit, which is set in the `places` of the items that may use it.
    bit: int
    host: NodeInfo
    cpu: float
    memory: float
    pods: int
    template: NodeTemplate | None = None
    # Of a new node, with the priced launch.
    usd_per_hour: float = 0.0

    def room_for(self, resource: str) -> int:
        """The room for an extended resource, or with a leading slash for a CSI driver's volumes."""
        host = self.host
        if not resource.startswith("/"):
            return (self.template.room if self.template else host.free).get(resource, 0)
        limit = None if host.attach_limits is None else host.attach_limits.get(resource[1:], 0)
        return _UNLIMITED if limit is None else limit - len(host.volumes.get(resource[1:], ()))


@dataclass(eq=False, slots=True)
class Item:
    """A pod to be packed."""

    movable: MovablePod
    # Floats like a bin's room, since Python is far quicker with two numbers of one type.
    cpu: float
    memory: float
    # What its requests cost on new nodes, in USD an hour.
    value: float
    places: int
    extras: tuple[tuple[str, int], ...]
    # How many pods of each counter may be on a node before it joins them.
    caps: tuple[tuple[TopologyCounter, int], ...]
    counted_in: list[TopologyCounter]
    ports: tuple[HostPort, ...]
    is_plain: bool

    def fits_alone(self, space: Bin) -> bool:
        has_room = self.cpu <= space.cpu and self.memory <= space.memory
        return has_room and bool(self.places & space.bit) and self.is_compatible_with((), space)

    def is_compatible_with(self, others: Sequence["Item"], space: Bin) -> bool:
        for counter, cap in self.caps:
            crowd = counter.beside(space.host)
            for other in others:
                crowd += counter in other.counted_in
            if crowd > cap:
                return False
        for name, amount in self.extras:
            taken = sum(n for other in others for each, n in other.extras if each == name)
            if amount + taken > space.room_for(name):
                return False
        return not self.ports or not any(
            ports_clash(mine, port) for mine in self.ports for it in others for port in it.ports
        )


class PackedBin(NamedTuple):
    """The items in a bin, and the room that they leave."""

    space: Bin
    items: tuple[Item, ...]
    cpu: float
    memory: float
    pods: int
    value: float


def load_of(space: Bin, items: Iterable[Item] = ()) -> PackedBin:
    held = tuple(items)
    cpu, memory, value = space.cpu, space.memory, 0.0
    for item in held:
        cpu -= item.cpu
        memory -= item.memory
        value += item.value
    return PackedBin(space, held, cpu, memory, space.pods - len(held), value)


def fill(
    load: PackedBin, offered: Sequence[Item], tilt: float = 1.0
) -> tuple[PackedBin, list[Item]]:
    """Add what fits, in about the order offered, and return the rest in order.

    It draws on the items that are heavy in memory while the room left is, and on the others
    while it is not, so that CPU and memory run out together. `tilt` shifts the divide.
    """
    space, before, cpu, memory, pods, value = load
    if cpu < 0 or memory < 0:
        return load, list(offered)
    bit, divide = space.bit, tilt * (memory + 1) / (cpu + 1)
    heavy: list[Item] = []
    light: list[Item] = []
    for item in offered:
        if item.cpu <= cpu and item.memory <= memory and item.places & bit:
            (heavy if item.memory > divide * item.cpu else light).append(item)
    held = list(before)
    heavy_first, light_first = (queues := (iter(heavy), iter(light))), queues[::-1]
    while pods > 0:
        for item in chain(*(heavy_first if memory > divide * cpu else light_first)):
            if (
                item.cpu <= cpu
                and item.memory <= memory
                and (item.is_plain or item.is_compatible_with(held, space))
            ):
                break
        else:
            break
        held.append(item)
        cpu -= item.cpu
        memory -= item.memory
        pods -= 1
        value += item.value
    if len(held) == len(before):
        return load, list(offered)
    taken = set(held)
    rest = [item for item in offered if item not in taken]
    return PackedBin(space, tuple(held), cpu, memory, pods, value), rest


class BinPackingProblem:
    """The bins of one packing problem. It makes the items that go with them."""

    def __init__(
        self,
        state: ClusterState,
        hosts: Sequence[NodeInfo],
        offerings: Mapping[str, OfferingIndex],
        templates: Sequence[NodeTemplate],
        launch_per_hour: float,
    ) -> None:
        self._state, self._offerings = state, offerings
        self.running: list[Bin] = []
        for host in hosts:
            slot = state.slots[host]
            room = float(state.cpu[slot]), float(state.memory[slot]), int(state.pods[slot])
            self.running.append(Bin(1 << len(self.running), host, *room))
        self.kinds: list[Bin] = []
        for index, each in enumerate(templates, start=len(hosts)):
            cpu, memory = (
                float(offerings[each.pool.name].room_of(each, name)) for name in ("cpu", "memory")
            )
            price = each.usd_per_hour + launch_per_hour
            self.kinds.append(
                Bin(1 << index, sample_host(each), cpu, memory, each.room["pods"], each, price)
            )
        self._spaces = [*self.running, *self.kinds]
        self._suitable: dict[object, int] = {}
        self._domains: dict[tuple[str, str | None], int] = {}

    def leave_free(self, share: float) -> None:
        for space in self._spaces:
            space.cpu -= share * space.host.node.allocatable.get("cpu", 0)
            space.memory -= share * space.host.node.allocatable.get("memory", 0)

    def item(self, movable: MovablePod, rates: Mapping[str, float]) -> Item:
        shape = movable.shape
        extras = shape.extras
        if shape.attachments:
            extras += tuple(Counter(f"/{driver}" for driver, _ in shape.attachments).items())
        places = self._suitable_for(movable)
        caps: tuple[tuple[TopologyCounter, int], ...] = ()
        if movable.depends_on_order:
            places, caps = self._within_reach(movable, places), _caps(movable)
        value = sum(rates.get(name, 0.0) * amount for name, amount in shape.requests)
        ports = shape.spec.host_ports
        size, is_plain = (float(shape.cpu), float(shape.memory)), not (extras or caps or ports)
        return Item(movable, *size, value, places, extras, caps, shape.counted_in, ports, is_plain)

    def _suitable_for(self, movable: MovablePod) -> int:
        if (key := movable.node_wishes) not in self._suitable:
            suitable = (each for each in self._spaces if self._suits(movable, each))
            self._suitable[key] = sum(each.bit for each in suitable)
        return self._suitable[key]

    def _suits(self, movable: MovablePod, space: Bin) -> bool:
        if space.template:
            return movable.accepts(self._offerings[space.template.pool.name], space.template)
        host, ports = space.host, movable.shape.spec.host_ports
        return not (
            node_refusal(movable.shape.node_rules, host)
            or any(ports_clash(mine, taken) for mine in ports for taken in host.ports)
            or (movable.preferences and movable.preferences.loss_on_node(host))
        )

    def _within_reach(self, movable: MovablePod, places: int) -> int:
        """Narrows the bins to the pod's own domains, or else to those that would take it now."""
        wide_keys = movable.wide_keys()
        if not wide_keys:
            return places
        at_home = places
        for key in wide_keys:
            at_home &= self._domain(key, movable.home.labels.get(key))
        with self._state.forked():
            self._state.unbind(movable.key)
            if at_home and _may_stay_in_domain(movable):
                return at_home
            return sum(
                each.bit
                for each in self._spaces
                if each.bit & places
                and not neighbor_refusal(movable.shape, each.host)
                and not movable.loses_preference_on(each.host)
            )

    def _domain(self, key: str, value: str | None) -> int:
        if (key, value) not in self._domains:
            members = (each for each in self._spaces if each.host.labels.get(key) == value)
            self._domains[key, value] = sum(each.bit for each in members)
        return self._domains[key, value]


def _may_stay_in_domain(movable: MovablePod) -> bool:
    shape, home = movable.shape, movable.home
    return not any(
        counter.beside(home) for counter in shape.avoids if counter.topology_key != keys.HOSTNAME
    ) and all(
        rule.skew_on(home) <= rule.constraint.max_skew
        for rule in shape.spreads
        if rule.constraint.topology_key != keys.HOSTNAME
    )


def _caps(movable: MovablePod) -> tuple[tuple[TopologyCounter, int], ...]:
    """Per-node limits on the pod's neighbors. A drained node is empty, so skew counts from zero."""
    shape = movable.shape
    caps = [(counter, 0) for counter in shape.avoids]
    caps += ((rule.counter, rule.constraint.max_skew - rule.own) for rule in shape.spreads)
    if movable.preferences:
        neighbors = movable.preferences.neighbors
        caps += (
            (it, neighbors.get(it, 0)) for it, weight in shape.weighted_affinities if weight < 0
        )
        caps += (
            (rule.counter, max(rule.constraint.max_skew - rule.own, neighbors.get(rule.counter, 0)))
            for rule in shape.soft_spreads
        )
    return tuple(cap for cap in caps if cap[0].topology_key == keys.HOSTNAME)
