"""A light model of packing, for searches that try thousands of arrangements.

It knows sizes, which pod may go where, and limits per node. Rules that span nodes are reduced to
"stay in your domain". Whatever it proposes is checked against the full model before it is a step.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from karpweb.core import keys
from karpweb.core.fit.filters import neighbor_refusal, node_refusal, ports_clash
from karpweb.core.fit.model import Host, Tally
from karpweb.core.objects import HostPort
from karpweb.core.planner.floor import Floor
from karpweb.core.planner.shop import Shop
from karpweb.core.planner.sources import Mover
from karpweb.core.planner.supply.blueprints import Blueprint

_UNLIMITED = 1 << 62


@dataclass(eq=False, slots=True)
class Space:
    """The free room of a running node, or all the room of a kind of new node."""

    # One bit, which is set in the `places` of the parcels that may use it.
    bit: int
    host: Host
    cpu: float
    memory: float
    pods: int
    blueprint: Blueprint | None = None
    # Of a new node, with the priced launch.
    usd_per_hour: float = 0.0

    def room_for(self, resource: str) -> int:
        """An extended resource, or with a leading slash the volumes of a CSI driver."""
        host = self.host
        if not resource.startswith("/"):
            return (self.blueprint.room if self.blueprint else host.free).get(resource, 0)
        limit = None if host.attach_limits is None else host.attach_limits.get(resource[1:], 0)
        return _UNLIMITED if limit is None else limit - len(host.volumes.get(resource[1:], ()))


@dataclass(eq=False, slots=True)
class Parcel:
    mover: Mover
    cpu: int
    memory: int
    # What its requests cost on new nodes, in USD an hour.
    value: float
    places: int
    extras: tuple[tuple[str, int], ...]
    # How many pods of each tally may be on a node before it joins them.
    caps: tuple[tuple[Tally, int], ...]
    counted_in: list[Tally]
    ports: tuple[HostPort, ...]
    is_plain: bool

    def gets_on_with(self, others: Sequence["Parcel"], space: Space) -> bool:
        for tally, cap in self.caps:
            crowd = tally.beside(space.host)
            for other in others:
                crowd += tally in other.counted_in
            if crowd > cap:
                return False
        for name, amount in self.extras:
            taken = sum(n for other in others for each, n in other.extras if each == name)
            if amount + taken > space.room_for(name):
                return False
        return not any(
            ports_clash(mine, port) for mine in self.ports for it in others for port in it.ports
        )


class Load(NamedTuple):
    """Parcels in a space, and the room that they leave."""

    space: Space
    parcels: tuple[Parcel, ...]
    cpu: float
    memory: float
    pods: int
    value: float


def load_of(space: Space, parcels: Iterable[Parcel] = ()) -> Load:
    held = tuple(parcels)
    cpu, memory, value = space.cpu, space.memory, 0.0
    for parcel in held:
        cpu -= parcel.cpu
        memory -= parcel.memory
        value += parcel.value
    return Load(space, held, cpu, memory, space.pods - len(held), value)


def fill(load: Load, offered: Sequence[Parcel], tilt: float = 1.0) -> tuple[Load, list[Parcel]]:
    """Add what fits, in about the order offered, and return the rest in order.

    It draws on the parcels that are heavy in memory while the room left is, and on the others
    while it is not, so that CPU and memory run out together. `tilt` shifts the divide.
    """
    space, before, cpu, memory, pods, value = load
    if cpu < 0 or memory < 0:
        return load, list(offered)
    bit, divide = space.bit, tilt * (memory + 1) / (cpu + 1)
    heavy: list[Parcel] = []
    light: list[Parcel] = []
    for parcel in reversed(offered):
        if parcel.cpu <= cpu and parcel.memory <= memory and parcel.places & bit:
            (heavy if parcel.memory > divide * parcel.cpu else light).append(parcel)
    held = list(before)
    while pods > 0 and (heavy or light):
        parcel = (heavy if heavy and (memory > divide * cpu or not light) else light).pop()
        if (
            parcel.cpu <= cpu
            and parcel.memory <= memory
            and (parcel.is_plain or parcel.gets_on_with(held, space))
        ):
            held.append(parcel)
            cpu -= parcel.cpu
            memory -= parcel.memory
            pods -= 1
            value += parcel.value
    if len(held) == len(before):
        return load, list(offered)
    taken = set(held)
    rest = [parcel for parcel in offered if parcel not in taken]
    return Load(space, tuple(held), cpu, memory, pods, value), rest


class Yard:
    """The spaces of one packing problem. It makes the parcels that go with them."""

    def __init__(
        self,
        floor: Floor,
        hosts: Sequence[Host],
        shop: Shop | None,
        blueprints: Sequence[Blueprint],
        launch_per_hour: float,
    ) -> None:
        self._floor, self._shop = floor, shop
        self.holes: list[Space] = []
        for host in hosts:
            slot = floor.slots[host]
            room = float(floor.cpu[slot]), float(floor.memory[slot]), int(floor.pods[slot])
            self.holes.append(Space(1 << len(self.holes), host, *room))
        self.kinds: list[Space] = []
        for index, each in enumerate(blueprints, start=len(hosts)):
            assert shop is not None
            cpu, memory = (shop.room_of(each, name) for name in ("cpu", "memory"))
            price = each.usd_per_hour + launch_per_hour
            self.kinds.append(
                Space(1 << index, shop.probe(each), cpu, memory, each.room["pods"], each, price)
            )
        self._spaces = [*self.holes, *self.kinds]
        self._suitable: dict[object, int] = {}
        self._domains: dict[tuple[str, str | None], int] = {}

    def leave_free(self, share: float) -> None:
        for space in self._spaces:
            space.cpu -= share * space.host.node.allocatable.get("cpu", 0)
            space.memory -= share * space.host.node.allocatable.get("memory", 0)

    def parcel(self, mover: Mover, rates: Mapping[str, float]) -> Parcel:
        shape = mover.shape
        extras = shape.extras
        if shape.attachments:
            extras += tuple(Counter(f"/{driver}" for driver, _ in shape.attachments).items())
        places = self._suitable_for(mover)
        caps: tuple[tuple[Tally, int], ...] = ()
        if mover.depends_on_order:
            places, caps = self._within_reach(mover, places), _caps(mover)
        value = sum(rates.get(name, 0.0) * amount for name, amount in shape.requests)
        ports = shape.spec.host_ports
        return Parcel(
            mover, shape.cpu, shape.memory, value, places, extras, caps, shape.counted_in, ports,
            is_plain=not (extras or caps or ports),
        )  # fmt: skip

    def _suitable_for(self, mover: Mover) -> int:
        spec = mover.shape.spec
        is_choosy = spec.preferred_node_terms or mover.home.taints
        taste = (spec.preferred_node_terms, mover.home) if is_choosy else None
        key = (mover.shape.node_rules, spec.host_ports, taste)
        if key not in self._suitable:
            suitable = (each for each in self._spaces if self._suits(mover, each))
            self._suitable[key] = sum(each.bit for each in suitable)
        return self._suitable[key]

    def _suits(self, mover: Mover, space: Space) -> bool:
        if space.blueprint and self._shop:
            return self._shop.suits(mover, space.blueprint)
        host, ports = space.host, mover.shape.spec.host_ports
        return not (
            node_refusal(mover.shape.node_rules, host)
            or any(ports_clash(mine, taken) for mine in ports for taken in host.ports)
            or (mover.comfort and mover.comfort.loss_on_node(host))
        )

    def _within_reach(self, mover: Mover, places: int) -> int:
        """Its own domains if it may stay in them, else the spaces that would take it now."""
        wide_keys = mover.wide_keys()
        if not wide_keys:
            return places
        at_home = places
        for key in wide_keys:
            at_home &= self._domain(key, mover.home.labels.get(key))
        with self._floor.journal.trial():
            self._floor.lift(mover.key)
            if at_home and _may_stay_in_domain(mover):
                return at_home
            return sum(
                each.bit
                for each in self._spaces
                if each.bit & places
                and not neighbor_refusal(mover.shape, each.host)
                and not mover.minds(each.host)
            )

    def _domain(self, key: str, value: str | None) -> int:
        if (key, value) not in self._domains:
            members = (each for each in self._spaces if each.host.labels.get(key) == value)
            self._domains[key, value] = sum(each.bit for each in members)
        return self._domains[key, value]


def _may_stay_in_domain(mover: Mover) -> bool:
    shape, home = mover.shape, mover.home
    return not any(
        tally.beside(home) for tally in shape.avoids if tally.topology_key != keys.HOSTNAME
    ) and all(
        rule.skew_on(home) <= rule.constraint.max_skew
        for rule in shape.spreads
        if rule.constraint.topology_key != keys.HOSTNAME
    )


def _caps(mover: Mover) -> tuple[tuple[Tally, int], ...]:
    """A node that is being drained has no pods, so spread over nodes is measured from zero."""
    shape = mover.shape
    caps = [(tally, 0) for tally in shape.avoids]
    caps += ((rule.tally, rule.constraint.max_skew - rule.own) for rule in shape.spreads)
    if mover.comfort:
        company = mover.comfort.company
        caps += ((it, company.get(it, 0)) for it, weight in shape.leanings if weight < 0)
        caps += (
            (rule.tally, max(rule.constraint.max_skew - rule.own, company.get(rule.tally, 0)))
            for rule in shape.soft_spreads
        )
    return tuple(cap for cap in caps if cap[0].topology_key == keys.HOSTNAME)
