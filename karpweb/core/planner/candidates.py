"""Nodes that might go, and the pods that would have to move."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass

from karpweb.core.model import keys
from karpweb.core.model.caching import cached_property
from karpweb.core.model.objects import Pod
from karpweb.core.planner.preferences import Preferences
from karpweb.core.pricing.catalog import Offering
from karpweb.core.scheduling.model import NodeInfo, PodShape, TopologyCounter
from karpweb.core.scheduling.offerings.index import OfferingIndex, sample_host
from karpweb.core.scheduling.offerings.templates import NodeTemplate


@dataclass(eq=False, slots=True)
class MovablePod:
    """A pod that a drain would evict, with its size and the price of its eviction."""

    pod: Pod
    key: str
    shape: PodShape
    home: NodeInfo
    size: float = 0.0
    eviction_usd: float = 0.0
    # None where the policy ignores soft rules.
    preferences: Preferences | None = None

    @property
    def has_soft_rules(self) -> bool:
        """Whether its spec has any that the policy respects."""
        return bool(
            self.preferences and (self.soft_counters() or self.shape.spec.preferred_node_terms)
        )

    def loses_preference_on(self, host: NodeInfo) -> bool:
        return self.preferences is not None and self.preferences.loss_on(host) is not None

    def accepts(self, offerings: OfferingIndex, template: NodeTemplate) -> bool:
        """Whether such a new node meets the pod's rules, and its preferences as well as now."""
        may_lose = self.shape.spec.preferred_node_terms or template.pool.taints
        return offerings.suits(self.shape, template) and not (
            may_lose and self.preferences and self.preferences.loss_on_node(sample_host(template))
        )

    @property
    def node_wishes(self) -> Hashable:
        """Equal for pods that accept the same nodes, whatever else runs there."""
        spec = self.shape.spec
        compared_with = self.home if spec.preferred_node_terms or self.home.taints else None
        return self.shape.node_rules, spec.host_ports, spec.preferred_node_terms, compared_with

    @property
    def depends_on_order(self) -> bool:
        """Whether another pod's move may open a place for it."""
        shape = self.shape
        return bool(shape.spreads or shape.seeks or shape.avoids or self.soft_counters())

    def soft_counters(self) -> Collection[TopologyCounter]:
        return self.preferences.neighbors if self.preferences else ()

    def wide_keys(self) -> set[str]:
        """The topology keys, other than the hostname, of the rules that bind it."""
        shape = self.shape
        spread = (rule.counter for rule in shape.spreads)
        counters = (*shape.avoids, *shape.seeks, *spread, *self.soft_counters())
        return {counter.topology_key for counter in counters} - {keys.HOSTNAME}


@dataclass(eq=False)
class Candidate:
    """A node that a plan may remove."""

    host: NodeInfo
    nodepool: str
    offering: Offering | None
    # What its removal saves. None when unknown.
    usd_per_hour: float | None
    movables: list[MovablePod]
    # The price of its evictions and of its removal.
    drain_usd: float
    payback_seconds: float
    # Its pods, for each workload that has a daily limit.
    limited: Counter[str]
    # One of ROTATION_REASONS if it must go whether or not that pays.
    due_for: str = ""

    @property
    def name(self) -> str:
        return self.host.name

    @cached_property
    def demand(self) -> dict[str, int]:
        return demand_of(self.movables)

    @cached_property
    def sizes(self) -> Counter[tuple[int, int]]:
        """How many of its pods request each pair of CPU and memory."""
        return Counter([(movable.shape.cpu, movable.shape.memory) for movable in self.movables])


def shared_payback(sources: Sequence[Candidate]) -> float:
    """The payback time of one step for them all, in which each node's drain weighs by its price."""
    times = {source.payback_seconds for source in sources}
    if len(times) == 1 or not (drain_usd := sum(source.drain_usd for source in sources)):
        return min(times)
    return drain_usd / sum(source.drain_usd / source.payback_seconds for source in sources)


def largest_first(sources: Iterable[Candidate]) -> list[MovablePod]:
    movables = [movable for source in sources for movable in source.movables]
    return sorted(movables, key=lambda movable: (-movable.size, movable.key))


def demand_of(movables: Iterable[MovablePod]) -> dict[str, int]:
    shapes = [movable.shape for movable in movables]
    demand = {
        "cpu": sum([shape.cpu for shape in shapes]),
        "memory": sum([shape.memory for shape in shapes]),
        "pods": len(shapes),
    }
    for name, amount in [extra for shape in shapes for extra in shape.extras]:
        demand[name] = demand.get(name, 0) + amount
    return demand
