"""The scheduler's view of a cluster: hosts, shapes of identical pods, and counts by domain."""

from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple, TypeVar

from karpweb.core.model import keys
from karpweb.core.model.caching import cached_property
from karpweb.core.model.objects import (
    HostPort,
    Labels,
    Node,
    NodeTerm,
    Pod,
    PodSpec,
    Resources,
    Spread,
    Taint,
)
from karpweb.core.model.selectors import repelling_taint, wants_node
from karpweb.core.scheduling.schedulers import Scoring

K = TypeVar("K")

NOT_READY = Taint("node.kubernetes.io/not-ready", "NoSchedule")
CORDONED = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


class NodeInfo:
    """A node and what is on it."""

    __slots__ = (
        "attach_limits", "free", "hostname", "labels", "name", "node", "pods", "ports", "size",
        "taints", "unstated", "verdicts", "volumes", "zone",
    )  # fmt: skip

    def __init__(self, node: Node, attach_limits: dict[str, int | None] | None = None) -> None:
        self.name = node.name
        self.pods: dict[str, PodShape] = {}
        self.ports: list[HostPort] = []
        # By CSI driver, then volume: how many of the pods use it.
        self.volumes: dict[str, dict[str, int]] = {}
        # None when the node's CSINode is unknown.
        self.attach_limits = attach_limits
        # CPU and memory that scoring imputes to pods that request none.
        self.unstated = [0, 0]
        self.describe(node)

    def describe(self, node: Node) -> None:
        """Take on the node's properties. Its pods must not be counted at the time."""
        self.labels = node.labels
        self.hostname, self.zone = node.labels.get(keys.HOSTNAME, ""), node.zone
        self.free: Resources = {"cpu": 0, "memory": 0, "pods": 0} | node.allocatable
        # What scores divide by.
        self.size = self.free["cpu"] or 1, self.free["memory"] or 1
        self.take_state(node)

    def take_state(self, node: Node) -> None:
        """Takes on the taints and readiness of a node with the same labels and size."""
        self.node = node
        # The taints follow the node's state only after a delay.
        implied = (CORDONED,) * node.unschedulable + (NOT_READY,) * (not node.ready)
        self.taints = node.taints + implied
        self.verdicts: dict[NodeRules, str | None] = {}


@dataclass(eq=False)
class NodeRules:
    """What a pod asks of a node, whatever else is on it. Equal rules are one object."""

    spec: PodSpec
    # The nodes that each bound volume can reach.
    volume_terms: tuple[tuple[NodeTerm, ...], ...]

    @cached_property
    def label_keys(self) -> list[str]:
        """The labels that decide whether a node meets the rules."""
        terms = chain(self.spec.node_terms or (), *self.volume_terms)
        named = {each.key for term in terms for each in term.labels}
        return sorted(named | {key for key, _ in self.spec.node_selector})


@dataclass(eq=False, slots=True)
class Scope:
    """The nodes that a spread constraint counts, by domain."""

    topology_key: str
    required_keys: frozenset[str]
    # Holds only the node affinity and tolerations that the constraint honours.
    spec: PodSpec
    honors_taints: bool
    hosts: set[NodeInfo] = field(default_factory=set)
    domains: dict[str, int] = field(default_factory=dict)

    def domain_of(self, host: NodeInfo) -> str | None:
        """The host's domain, or None if the host does not count."""
        counts = (
            self.required_keys <= host.labels.keys()
            and wants_node(self.spec, host.labels, host.name)
            and not (self.honors_taints and repelling_taint(self.spec.tolerations, host.taints))
        )
        return host.labels[self.topology_key] if counts else None

    def enter(self, host: NodeInfo) -> None:
        if (domain := self.domain_of(host)) is not None:
            self.hosts.add(host)
            bump(self.domains, domain, 1)

    def leave(self, host: NodeInfo) -> None:
        if host in self.hosts:
            self.hosts.remove(host)
            bump(self.domains, host.labels[self.topology_key], -1)


@dataclass(eq=False, slots=True)
class TopologyCounter:
    """How many of a set of pods are in each domain. Empty domains have no entry."""

    topology_key: str
    scope: Scope | None = None
    counts: dict[str, int] = field(default_factory=dict)

    def add(self, host: NodeInfo, change: int) -> None:
        domain = host.labels.get(self.topology_key)
        if domain is not None and (self.scope is None or host in self.scope.hosts):
            bump(self.counts, domain, change)

    def beside(self, host: NodeInfo) -> int:
        domain = host.labels.get(self.topology_key)
        return 0 if domain is None else self.counts.get(domain, 0)


class SpreadRule(NamedTuple):
    constraint: Spread
    counter: TopologyCounter
    # 1 if the pod matches its own selector.
    own: int

    def fewest(self) -> int:
        assert self.counter.scope is not None
        domains, counts = len(self.counter.scope.domains), self.counter.counts
        if len(counts) < domains or domains < (self.constraint.min_domains or 1):
            return 0
        return min(counts.values())

    def skew_on(self, host: NodeInfo) -> int:
        """The skew if the pod joined the host."""
        return self.counter.beside(host) + self.own - self.fewest()


@dataclass(eq=False, slots=True)
class PodShape:
    """Pods that the scheduler cannot tell apart."""

    example: Pod
    spec: PodSpec
    labels: Labels
    node_rules: NodeRules
    # Without zeroes, and with the one of `pods`.
    requests: tuple[tuple[str, int], ...]
    cpu: int
    memory: int
    # The requests other than CPU, memory and `pods`.
    extras: tuple[tuple[str, int], ...]
    scoring: Scoring
    # Pairs of CSI driver and volume.
    attachments: tuple[tuple[str, str], ...]
    # For each ReadWriteOncePod claim, the count of its users.
    sole_claims: list[TopologyCounter] = field(default_factory=list)
    # How many of the pods are on each host, and in each zone.
    hosts: dict[NodeInfo, int] = field(default_factory=dict)
    zones: dict[str, int] = field(default_factory=dict)
    # The shapes with the same controller, this one included.
    siblings: list["PodShape"] = field(default_factory=list)
    counted_in: list[TopologyCounter] = field(default_factory=list)
    # Pods that it must not be beside, by its own anti-affinity or by theirs.
    avoids: list[TopologyCounter] = field(default_factory=list)
    seeks: list[TopologyCounter] = field(default_factory=list)
    spreads: list[SpreadRule] = field(default_factory=list)
    soft_spreads: list[SpreadRule] = field(default_factory=list)
    # Its own and others' preferred affinities, with weights that are negative for anti-affinity.
    weighted_affinities: list[tuple[TopologyCounter, int]] = field(default_factory=list)

    @property
    def depends_on_other_pods(self) -> bool:
        """Whether other pods can keep it off a host by more than their size."""
        rules = self.avoids or self.spreads or self.seeks
        return bool(rules or self.spec.host_ports or self.sole_claims or self.attachments)


def bump(counts: dict[K, int], key: K, change: int) -> None:
    if total := counts.get(key, 0) + change:
        counts[key] = total
    else:
        del counts[key]
