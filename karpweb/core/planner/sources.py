"""Nodes that might go, and the pods that would have to move."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from karpweb.core import keys
from karpweb.core.catalog import Offering
from karpweb.core.fit.model import Host, Shape, Tally
from karpweb.core.objects import Pod
from karpweb.core.planner.soft import Comfort


@dataclass(eq=False, slots=True)
class Mover:
    pod: Pod
    key: str
    shape: Shape
    home: Host
    size: float
    eviction_usd: float
    # None where the policy ignores soft rules.
    comfort: Comfort | None

    def minds(self, host: Host) -> bool:
        return self.comfort is not None and self.comfort.loss_on(host) is not None

    @property
    def depends_on_order(self) -> bool:
        """Another pod's move may open a place for it."""
        shape = self.shape
        return bool(shape.spreads or shape.seeks or shape.avoids or self.soft_tallies())

    def soft_tallies(self) -> list[Tally]:
        return list(self.comfort.company) if self.comfort else []

    def wide_keys(self) -> set[str]:
        """The topology keys, other than the hostname, of the rules that bind it."""
        shape = self.shape
        spread = (rule.tally for rule in shape.spreads)
        tallies = (*shape.avoids, *shape.seeks, *spread, *self.soft_tallies())
        return {tally.topology_key for tally in tallies} - {keys.HOSTNAME}


@dataclass(eq=False)
class Source:
    host: Host
    nodepool: str
    offering: Offering | None
    # What its removal saves. None when unknown.
    usd_per_hour: float | None
    movers: list[Mover]
    # The price of its evictions and of its removal.
    drain_usd: float
    # Its pods, for each workload that has a daily limit.
    limited: Counter[str]

    @property
    def name(self) -> str:
        return self.host.name

    @cached_property
    def demand(self) -> dict[str, int]:
        return demand_of(self.movers)

    @cached_property
    def sizes(self) -> Counter[tuple[int, int]]:
        """How many of its pods request each pair of CPU and memory."""
        return Counter([(mover.shape.cpu, mover.shape.memory) for mover in self.movers])


def largest_first(sources: Iterable[Source]) -> list[Mover]:
    movers = [mover for source in sources for mover in source.movers]
    return sorted(movers, key=lambda mover: (-mover.size, mover.key))


def demand_of(movers: Iterable[Mover]) -> dict[str, int]:
    shapes = [mover.shape for mover in movers]
    demand = {
        "cpu": sum([shape.cpu for shape in shapes]),
        "memory": sum([shape.memory for shape in shapes]),
        "pods": len(shapes),
    }
    for name, amount in [extra for shape in shapes for extra in shape.extras]:
        demand[name] = demand.get(name, 0) + amount
    return demand
