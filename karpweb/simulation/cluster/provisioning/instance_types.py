"""What a NodePool can launch. A set of shapes is an integer, whose lowest bit is the cheapest."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from karpweb.core.model import keys
from karpweb.core.model.objects import Node, NodePool, Requirement, Resources
from karpweb.core.model.selectors import matches
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing.catalog import Catalog, Offering
from karpweb.core.scheduling.offerings.daemons import Daemon
from karpweb.core.scheduling.offerings.instance_types import launchable_templates
from karpweb.simulation.cluster.kinds import PodKind

# AWS launches the first of these that a NodeClaim allows.
LAUNCH_ORDER = (keys.RESERVED, keys.SPOT, keys.ON_DEMAND)


class SimOffering(NamedTuple):
    """An offering in one zone, as the node that it would be."""

    offering: Offering
    node: Node
    daemons: tuple[Daemon, ...]
    # Allocatable, less the DaemonSets.
    room: Resources

    @property
    def price(self) -> float:
        return self.offering.added_usd_per_hour


class SimInstanceTypes:
    """The offerings that one NodePool can launch, cheapest first, queried as bit sets."""

    def __init__(self, pool: NodePool, snapshot: Snapshot, catalog: Catalog) -> None:
        self.pool = pool
        self.shapes = [
            SimOffering(it.offering, it.node("unlaunched"), it.daemons, it.room)
            for it in launchable_templates(pool, snapshot, catalog)
        ]
        self.everything = (1 << len(self.shapes)) - 1
        self._prices = [shape.price for shape in self.shapes]
        self._ladders: dict[str, tuple[list[int], list[int]]] = {}
        self._domains: dict[str, dict[str, int]] = {}
        self._suiting: dict[int, int] = {}

    def where(self, test: Callable[[SimOffering], bool]) -> int:
        return sum(1 << index for index, shape in enumerate(self.shapes) if test(shape))

    def each(self, shapes: int) -> Iterator[SimOffering]:
        while shapes:
            lowest = shapes & -shapes
            yield self.shapes[lowest.bit_length() - 1]
            shapes ^= lowest

    def shape_at(self, instance_type: str, zone: str, capacity_type: str) -> SimOffering | None:
        shapes = self.of_capacity_type(capacity_type) & self.domains(keys.ZONE).get(zone, 0)
        return next(
            self.each(shapes & self.domains(keys.INSTANCE_TYPE).get(instance_type, 0)), None
        )

    def cheaper_than(self, usd_per_hour: float) -> int:
        return (1 << bisect_left(self._prices, usd_per_hour - 1e-9)) - 1

    def holding(self, resource: str, amount: int) -> int:
        if resource not in self._ladders:
            self._ladders[resource] = self._build_ladder(resource)
        rungs, shapes = self._ladders[resource]
        return shapes[bisect_left(rungs, amount)]

    def allocating(self, resource: str, amount: int) -> int:
        """The shapes with at least this much allocatable, before DaemonSets take their part."""
        return self.where(lambda shape: shape.node.allocatable.get(resource, 0) >= amount)

    def suiting(self, kind: PodKind) -> int:
        """The shapes whose labels and taints the pod accepts."""
        if kind.needs_id not in self._suiting:
            self._suiting[kind.needs_id] = self.where(
                lambda shape: kind.needs.met_by(shape.node.labels, self.pool.taints)
            )
        return self._suiting[kind.needs_id]

    def domains(self, label: str) -> dict[str, int]:
        """The shapes by their value of the label."""
        if label not in self._domains:
            found: dict[str, int] = defaultdict(int)
            for index, shape in enumerate(self.shapes):
                if label in shape.node.labels:
                    found[shape.node.labels[label]] |= 1 << index
            self._domains[label] = dict(found)
        return self._domains[label]

    def of_capacity_type(self, capacity_type: str) -> int:
        return self.domains(keys.CAPACITY_TYPE).get(capacity_type, 0)

    def allowed_by(self, requirements: Iterable[Requirement]) -> int:
        """The shapes that meet the requirements. One on a label that no shape has is ignored."""
        shapes = self.everything
        for each in requirements:
            if domains := self.domains(each.key):
                met = sum(s for value, s in domains.items() if matches(each, {each.key: value}))
                unlabelled = self.everything & ~sum(domains.values())
                shapes &= met | (unlabelled if matches(each, {}) else 0)
        return shapes

    def preferred(self, shapes: int) -> int:
        """Narrows `shapes` to the capacity type that Karpenter would launch first."""
        by_type = (shapes & self.of_capacity_type(each) for each in LAUNCH_ORDER)
        return next((each for each in by_type if each), 0)

    def _build_ladder(self, resource: str) -> tuple[list[int], list[int]]:
        exactly: dict[int, int] = defaultdict(int)
        for index, shape in enumerate(self.shapes):
            exactly[shape.room.get(resource, 0)] |= 1 << index
        rungs, at_least = sorted(exactly), [0]
        for rung in reversed(rungs):
            at_least.append(at_least[-1] | exactly[rung])
        return rungs, at_least[::-1]
