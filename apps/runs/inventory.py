"""Every node with its price, how full it is, and what the latest assessment says of it.

The pages and REST both read this, so they cannot disagree.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from apps.clusters.models import Cluster
from apps.clusters.services import load_catalog, load_summary
from apps.clusters.summary import NodeUsage, SnapshotSummary
from apps.runs.assessment_store import load_plan_summary
from apps.runs.plan_summary import NodeAssessment, PlanSummary, Standing, StepSummary
from karpweb.core.disruption.steering.levels import taint_count
from karpweb.core.eligibility import codes
from karpweb.core.model import keys, money
from karpweb.core.model.caching import cached_property
from karpweb.core.model.objects import Node
from karpweb.core.model.plan import Blocker
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.policy import budgets
from karpweb.core.pricing.catalog import Catalog, capacity_type_of

_UNASSESSED = NodeAssessment()


@dataclass(frozen=True)
class KnownCost:
    """What the priced nodes cost, and how many have no price."""

    known_per_hour: float
    unpriced_nodes: int

    @classmethod
    def of(cls, rows: Iterable["NodeRow"]) -> "KnownCost":
        return cls.of_prices([row.usd_per_hour for row in rows])

    @classmethod
    def of_prices(cls, prices: list[float | None]) -> "KnownCost":
        return cls(sum(filter(None, prices)), prices.count(None))

    @property
    def per_hour(self) -> float | None:
        return None if self.unpriced_nodes else self.known_per_hour


@dataclass(frozen=True)
class Potential:
    """What could be done with timers, windows and pauses out of the way."""

    steps: list[StepSummary]

    @property
    def removals(self) -> int:
        return sum(len(step.remove) for step in self.steps)

    @property
    def launches(self) -> int:
        return sum(step.launches for step in self.steps)

    @property
    def evictions(self) -> int:
        return sum(step.evictions for step in self.steps)

    @property
    def reserved_slots(self) -> list[str]:
        return [slot for step in self.steps for slot in step.reserved_slots]

    @cached_property
    def savings_per_hour(self) -> float | None:
        return money.total(step.savings_per_hour for step in self.steps)


@dataclass(slots=True)
class NodeRow:
    node: Node
    capacity_type: str
    usd_per_hour: float | None
    load: NodeUsage
    # The assessment's, unless the node itself shows otherwise.
    standing: Standing
    assessment: NodeAssessment

    @property
    def cpu_share(self) -> float:
        return self._share("cpu")

    @property
    def memory_share(self) -> float:
        return self._share("memory")

    @property
    def is_held(self) -> bool:
        return keys.HELD in self.node.annotations

    @property
    def steering_taints(self) -> int:
        return taint_count(self.node)

    @property
    def is_assessed(self) -> bool:
        return self.assessment is not _UNASSESSED

    @property
    def blockers(self) -> list[Blocker]:
        """Lists the node's blockers. Those that waiting will not clear come first."""
        now, lasting = self.assessment.now, self.assessment.lasting
        if now is None or self.standing in (Standing.IN_RUN, Standing.LEAVING):
            return []
        # The timers' quick search finds less than the planner, whose word on room stands.
        present = (each for each in now.blockers if each.code != codes.NOT_UNDERUTILIZED)
        return list(dict.fromkeys((*(lasting.blockers if lasting else ()), *present)))

    def _share(self, resource: str) -> float:
        allocatable = self.node.allocatable.get(resource)
        return self.load.requested.get(resource, 0) / allocatable if allocatable else 0.0


@dataclass(eq=False)
class Inventory:
    summary: SnapshotSummary
    catalog: Catalog
    # Both are None before the first assessment.
    plan_summary: PlanSummary | None = None
    assessed_at: datetime | None = None

    @property
    def machines(self) -> Snapshot:
        return self.summary.machines

    def row_of(self, node: Node) -> NodeRow:
        assessment = self._assessed.get(node.name, _UNASSESSED)
        return NodeRow(
            node,
            capacity_type_of(node),
            self.catalog.price_of(node),
            self.summary.loads[node.name],
            self._evident(node) or assessment.standing,
            assessment,
        )

    @cached_property
    def rows(self) -> dict[str, NodeRow]:
        nodes = self.machines.nodes
        return {name: self.row_of(nodes[name]) for name in sorted(nodes)}

    def blocked_rows(self) -> list[NodeRow]:
        nodes = self.machines.nodes
        names = (
            name for name, each in self._assessed.items() if each.blocker_keys and name in nodes
        )
        rows = (self.row_of(nodes[name]) for name in sorted(names))
        return [row for row in rows if row.standing == Standing.BLOCKED]

    @cached_property
    def pool_names(self) -> list[str]:
        """Lists the pools that exist or have nodes, the largest first."""
        machines = self.machines
        names = {*machines.nodepools, *(node.nodepool for node in machines.nodes.values())} - {""}
        return sorted(names, key=lambda name: (-len(machines.nodes_in(name)), name))

    def rows_in(self, nodepool: str) -> list[NodeRow]:
        return [self.rows[node.name] for node in self.machines.nodes_in(nodepool)]

    @cached_property
    def cost(self) -> KnownCost:
        return KnownCost.of_prices(
            [self.catalog.price_of(it) for it in self.machines.nodes.values()]
        )

    @cached_property
    def capacity_types(self) -> list[tuple[str, int]]:
        return Counter(row.capacity_type or "unknown" for row in self.rows.values()).most_common()

    def requested_share(self, resource: str) -> float | None:
        nodes, loads = self.machines.nodes.values(), self.summary.loads.values()
        allocatable = sum(node.allocatable.get(resource, 0) for node in nodes)
        requested = sum(load.requested.get(resource, 0) for load in loads)
        return requested / allocatable if allocatable else None

    def still_to_save(self, nodepool: str | None = None) -> Potential | None:
        """The assessment's best plan, less the steps that have been carried out since."""
        if self.plan_summary is None:
            return None
        steps = (step for step in self.plan_summary.steps if nodepool in (None, step.nodepool))
        nodes = self.machines.nodes
        return Potential([step for step in steps if all(name in nodes for name in step.remove)])

    @property
    def _assessed(self) -> dict[str, NodeAssessment]:
        return self.plan_summary.nodes if self.plan_summary else {}

    def _evident(self, node: Node) -> Standing | None:
        if budgets.is_leaving(node, self.machines):
            return Standing.LEAVING
        if node.has_taint(keys.CONSOLIDATING_TAINT):
            return Standing.IN_RUN
        return None if node.nodepool else Standing.UNMANAGED


def load_inventory(cluster: Cluster) -> Inventory | None:
    """Loads the inventory, or returns None until the cluster is first read."""
    if (summary := load_summary(cluster)) is None:
        return None
    return Inventory(summary, load_catalog(cluster), *load_plan_summary(cluster))
