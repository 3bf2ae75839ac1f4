"""What the nodes cost, by NodePool, capacity type and namespace."""

from typing import NamedTuple

from msgspec import Struct

from apps.insights.measures import HOUR, Measure
from apps.insights.reports.history import Array, Frame, History, Part, Series
from apps.insights.reports.savings import Projection, Savings, projection, savings

GROUPINGS = {"nodepool": "NodePool", "capacity_type": "Capacity type", "namespace": "Namespace"}
# No pool or namespace can have these names.
NO_POOL, IDLE = "(no NodePool)", "(idle)"


class Amount(Struct):
    """`usd` is null when a price is unknown. `known_usd` adds up the nodes that have one."""

    usd: float | None
    known_usd: float


class CostLine(Struct, kw_only=True):
    name: str
    # Null when the cluster is not being watched at present.
    per_hour_now: Amount | None
    # Over the watched part of the period. Null when there is none.
    spent: Amount | None
    mean_per_hour: Amount | None


class CostReport(Frame, kw_only=True):
    total: CostLine
    # The part of the nodes that no pod requests.
    idle: CostLine
    # Not part of the total, and of the whole cluster, whatever the NodePool.
    idle_reservations: CostLine
    unpriced_nodes_now: int
    by_nodepool: list[CostLine]
    by_capacity_type: list[CostLine]
    by_namespace: list[CostLine]
    # What `usd_per_hour` is grouped by. It leaves out the nodes in `unpriced_nodes`.
    by: str
    usd_per_hour: dict[str, Series]
    unpriced_nodes: Series
    savings: Savings
    projection: Projection


class CostGroup(NamedTuple):
    """Levels summed over each step, and as they are now."""

    cost: Array
    unpriced_nodes: Array
    cost_now: float
    unpriced_nodes_now: float

    def usd_per_hour(self, history: History) -> Series:
        return history.means(self.cost, unknown=(self.unpriced_nodes > 0) & (self.cost == 0))


def cost_report(history: History, by: str, *, with_series: bool = True) -> CostReport:
    groups = {grouping: cost_groups(history, grouping) for grouping in GROUPINGS}
    whole = _whole(history, Measure.COST)
    charted = groups[by] if with_series else {}
    return CostReport(
        **history.frame(),
        total=_line(history, "total", whole),
        idle=_line(history, "idle", _whole(history, Measure.IDLE_COST)),
        idle_reservations=_line(history, "idle reservations", _idle_reservations(history)),
        unpriced_nodes_now=round(whole.unpriced_nodes_now),
        by_nodepool=[_line(history, *each) for each in groups["nodepool"].items()],
        by_capacity_type=[_line(history, *each) for each in groups["capacity_type"].items()],
        by_namespace=[_line(history, *each) for each in groups["namespace"].items()],
        by=by,
        usd_per_hour={name: group.usd_per_hour(history) for name, group in charted.items()},
        unpriced_nodes=history.means(whole.unpriced_nodes),
        savings=savings(history),
        projection=projection(history),
    )


def cost_groups(history: History, by: str) -> dict[str, CostGroup]:
    """Groups the cost, most expensive first. By namespace, the idle part comes last."""
    groups = _namespaces(history) if by == "namespace" else _node_groups(history, by)
    order = sorted(groups, key=lambda name: (name == IDLE, -groups[name].cost.sum(), name))
    return {name: groups[name] for name in order}


def _node_groups(history: History, by: str) -> dict[str, CostGroup]:
    part: Part = "nodepool" if by == "nodepool" else "detail"
    cost, unpriced = history.sums(Measure.COST, part), history.sums(Measure.UNPRICED_NODES, part)
    cost_now = history.levels_now(Measure.COST, part)
    unpriced_now = history.levels_now(Measure.UNPRICED_NODES, part)
    none = history.add([])
    return {
        name or NO_POOL: CostGroup(
            cost.get(name, none),
            unpriced.get(name, none),
            cost_now.get(name, 0.0),
            unpriced_now.get(name, 0.0),
        )
        for name in {*cost, *unpriced, *cost_now, *unpriced_now}
    }


def _namespaces(history: History) -> dict[str, CostGroup]:
    """Groups by namespace. Any of them may have pods on a node without a price."""
    idle, none = _whole(history, Measure.IDLE_COST), history.add([])
    cost, cost_now = history.namespace_sums(), history.levels_now("")
    groups = {
        name: idle._replace(cost=cost.get(name, none), cost_now=cost_now.get(name, 0.0))
        for name in {*cost, *cost_now}
    }
    return groups | {IDLE: idle}


def _whole(history: History, measure: Measure) -> CostGroup:
    return CostGroup(
        history.sum(measure),
        history.sum(Measure.UNPRICED_NODES),
        sum(history.levels_now(measure).values()),
        sum(history.levels_now(Measure.UNPRICED_NODES).values()),
    )


def _idle_reservations(history: History) -> CostGroup:
    cost = history.cluster_sum(Measure.IDLE_SLOT_COST)
    cost_now = sum(use.idle_usd_per_hour for use in history.last_seen.reservations)
    return CostGroup(cost, history.add([]), cost_now, 0.0)


def _line(history: History, name: str, group: CostGroup) -> CostLine:
    now = _amount(group.cost_now, group.unpriced_nodes_now > 0)
    cost, has_unpriced = float(group.cost.sum()), bool(group.unpriced_nodes.any())
    watched = float(history.watched.sum())
    return CostLine(
        name=name,
        per_hour_now=now if history.is_current else None,
        spent=_amount(cost / HOUR, has_unpriced) if watched else None,
        mean_per_hour=_amount(cost / watched, has_unpriced) if watched else None,
    )


def _amount(known_usd: float, has_unpriced: bool) -> Amount:
    known_usd = round(float(known_usd), 9)
    return Amount(None if has_unpriced else known_usd, known_usd)
