"""The state that the simulated controllers share."""

from collections.abc import Callable
from hashlib import blake2b

from karpweb.core.model import keys
from karpweb.core.model.objects import Node, NodeClaim, Owner, Pod, Taint
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy.durations import parse_go_duration
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.scheduling import ClusterFit
from karpweb.simulation.cluster.conditions import Timings
from karpweb.simulation.cluster.events import EventQueue
from karpweb.simulation.cluster.kinds import Kinds, PodKind
from karpweb.simulation.cluster.meter import Meter, TerminationCause
from karpweb.simulation.cluster.store import Store

_NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789"


class SimReplicaSet:
    """The pods of one controller, or one bare pod."""

    def __init__(self, key: str, workload_key: str, template: Pod, kind: PodKind) -> None:
        self.key, self.workload_key, self.template = key, workload_key, template
        self.kind = kind
        self.desired = 0
        self.ready = 0
        # Those that are not terminating.
        self.members: dict[SimPod, None] = {}
        # Evicted StatefulSet pods, whose successors must wait for their names.
        self.awaited = 0

    @property
    def owner(self) -> Owner | None:
        return self.template.owner


class SimPod:
    """One pod, through all its versions."""

    __slots__ = ("group", "host", "is_gone", "kind", "on_gone", "origin", "pod")

    def __init__(self, pod: Pod, kind: PodKind, group: SimReplicaSet | None) -> None:
        self.pod, self.kind = pod, kind
        # None for a pod that lives and dies with its node.
        self.group = group
        self.host: SimNode | None = None
        self.is_gone = False
        self.on_gone: Callable[[SimPod], None] | None = None
        # The uid by which a recording knows this pod, whatever evictions it has been through.
        self.origin = pod.uid

    def is_protected(self, now: float) -> bool:
        """Karpenter's reading of do-not-disrupt, which is "true" or a duration."""
        value, started_at = self.pod.annotations.get(keys.DO_NOT_DISRUPT, ""), self.pod.started_at
        seconds = parse_go_duration(value) or 0.0
        is_running = seconds > 0 and (started_at is None or now < started_at + seconds)
        return value == "true" or is_running


class SimNode:
    """One machine, from its launch. Until it registers, `node` is what it will be."""

    def __init__(self, node: Node, claim: NodeClaim | None, price: float | None) -> None:
        self.name, self.nodepool = node.name, node.nodepool
        self.node, self.claim = node, claim
        # What it adds to the bill.
        self.price = price
        self.clear_room()
        # Every pod that takes up room, and those of them that a drain would have to move.
        self.members: dict[SimPod, None] = {}
        self.movable: dict[SimPod, None] = {}
        # Those of them that carry do-not-disrupt, and all of them by kind, largest first.
        self.protected: dict[SimPod, None] = {}
        self.batch: list[tuple[PodKind, int]] | None = None
        self.is_registered = self.is_initialized = self.is_drained = self.is_gone = False
        # What Karpenter reckons that removing it disturbs.
        self.disruption_cost = 1.0
        # Why it is being deleted, if it is.
        self.leaving: TerminationCause | None = None
        # Karpenter has chosen to disrupt it.
        self.is_marked = False
        self.last_pod_event_at = node.created_at
        self.nominated_until = 0.0
        # The taints that it has once started. Karpenter disregards the others.
        self.lasting_taints: tuple[Taint, ...] = node.taints
        # By `PodKind.needs_id`.
        self.meets: dict[int, bool] = {}

    def add_movable(self, member: SimPod) -> None:
        self.movable[member], self.batch = None, None
        self.disruption_cost += member.kind.disruption_cost
        if keys.DO_NOT_DISRUPT in member.pod.annotations:
            self.protected[member] = None

    def drop_movable(self, member: SimPod) -> None:
        if member in self.movable:
            del self.movable[member]
            self.protected.pop(member, None)
            self.batch = None
            self.disruption_cost = round(self.disruption_cost - member.kind.disruption_cost, 9)

    def clear_room(self) -> None:
        self.extras = dict(self.node.allocatable)
        self.cpu, self.memory = self.extras.pop("cpu", 0), self.extras.pop("memory", 0)
        self.slots = self.extras.pop("pods", 0)

    def take_room(self, kind: PodKind, count: int) -> None:
        self.cpu -= kind.cpu * count
        self.memory -= kind.memory * count
        self.slots -= count
        for name, amount in kind.extras:
            self.extras[name] = self.extras.get(name, 0) - amount * count


class Signal:
    """A list of callbacks, by which the simulated controllers notify each other."""

    def __init__(self) -> None:
        self._listeners: list[Callable[[], object]] = []

    def connect(self, listener: Callable[[], object]) -> None:
        self._listeners.append(listener)

    def send(self) -> None:
        for listener in self._listeners:
            listener()


class World:
    """The simulated cluster's objects, nodes, clock and seed."""

    def __init__(self, snapshot: Snapshot, catalog: Catalog, seed: int, timings: Timings) -> None:
        self.catalog, self.seed, self.timings = catalog, seed, timings
        self.event_queue = EventQueue(snapshot.taken_at)
        self.store = Store(snapshot)
        self.live = self.store.live
        self.fit = ClusterFit(snapshot)
        self.meter = Meter(snapshot.taken_at)
        self.kinds = Kinds(self.live)
        self.hosts: dict[str, SimNode] = {}
        self.members: dict[str, SimPod] = {}
        self.groups: dict[str, SimReplicaSet] = {}
        self.groups_made = 0
        self.unbound: dict[SimPod, None] = {}
        # Groups whose workloads' and PDBs' statuses are out of date.
        self.unsettled: dict[SimReplicaSet, None] = {}
        # A pod left a node, or a node became usable.
        self.room_freed = Signal()
        # Some pod needs a node that may not exist yet.
        self.room_wanted = Signal()
        # A PDB that allowed no eviction allows one again.
        self.budget_reopened = Signal()
        # Someone other than Karpenter wrote to a Node.
        self.node_edited = Signal()

    def draw(self, *subject: object) -> float:
        """A number in [0, 1) that only the seed and the subject decide, so restarts repeat it."""
        digest = blake2b(repr((self.seed, *subject)).encode(), digest_size=6).digest()
        return int.from_bytes(digest) / 2**48

    def new_suffix(self) -> str:
        """Five letters that look random. None repeats within 14 million writes."""
        self.store.version += 1
        number, base = (self.store.version + self.seed) * 7_368_787, len(_NAME_LETTERS)
        return "".join([_NAME_LETTERS[number // base**place % base] for place in range(5)])

    def new_uid(self) -> str:
        self.store.version += 1
        return f"sim-{int(self.event_queue.now)}-{self.store.version}"
