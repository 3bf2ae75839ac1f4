"""What keeps nodes in the cluster, ranked by what clearing it could save."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from apps.runs.findings import Obstacle
from apps.runs.inventory import Cost, Inventory, NodeRow
from karpweb.core import money
from karpweb.core.plan import Blocker


@dataclass(kw_only=True)
class Holding:
    """The nodes that something keeps. A node counts in full for everything that keeps it."""

    rows: dict[str, NodeRow] = field(default_factory=dict)
    # Those that nothing else keeps.
    sole: dict[str, NodeRow] = field(default_factory=dict)

    @property
    def nodes(self) -> list[str]:
        return list(self.rows)

    @property
    def shared_nodes(self) -> int:
        return len(self.rows) - len(self.sole)

    @cached_property
    def cost_per_hour(self) -> float | None:
        return Cost.of(self.rows.values()).per_hour

    @cached_property
    def savings_per_hour(self) -> float | None:
        """An estimate: each node is judged alone, and they may compete for the same room."""
        return money.total(_savings(self.rows.values()))

    @cached_property
    def sole_savings_per_hour(self) -> float | None:
        return money.total(_savings(self.sole.values()))

    def add(self, row: NodeRow, *, is_sole: bool) -> None:
        self.rows[row.node.name] = row
        if is_sole:
            self.sole[row.node.name] = row

    def rank(self) -> tuple[float, ...]:
        """One node without a price must not sink what is known of the others."""
        saved = sum(filter(None, _savings(self.rows.values())))
        cost = Cost.of(self.rows.values()).known_per_hour
        return -saved, -(self.sole_savings_per_hour or 0.0), -cost, -len(self.rows)


@dataclass(kw_only=True)
class RankedBlocker(Holding):
    cause: Obstacle
    # As said of the first of its nodes.
    example: Blocker


@dataclass(kw_only=True)
class RankedNamespace(Holding):
    # Empty for what belongs to none, such as a NodePool's budget.
    namespace: str
    blockers: list[RankedBlocker] = field(default_factory=list)

    @property
    def codes(self) -> list[str]:
        return list(dict.fromkeys(blocker.cause.code for blocker in self.blockers))


class Ranking(NamedTuple):
    blockers: list[RankedBlocker]
    namespaces: list[RankedNamespace]


def rank_blockers(inventory: Inventory, nodepool: str) -> Ranking:
    """Timers, windows and pauses are left out, since they clear by themselves. "" is every pool."""
    blockers: dict[Obstacle, RankedBlocker] = {}
    namespaces: dict[str, RankedNamespace] = {}
    for row in inventory.blocked_rows():
        if nodepool not in ("", row.node.nodepool):
            continue
        causes = dict(row.finding.obstacles)
        for cause, example in causes.items():
            ranked = blockers.setdefault(cause, RankedBlocker(cause=cause, example=example))
            ranked.add(row, is_sole=len(causes) == 1)
        owners = {cause.namespace for cause in causes}
        for name in sorted(owners):
            namespace = namespaces.setdefault(name, RankedNamespace(namespace=name))
            namespace.add(row, is_sole=len(owners) == 1)
    in_order = sorted(blockers.values(), key=lambda each: (each.rank(), each.cause))
    for ranked in in_order:
        namespaces[ranked.cause.namespace].blockers.append(ranked)
    return Ranking(in_order, sorted(namespaces.values(), key=lambda n: (n.rank(), n.namespace)))


def _savings(rows: Iterable[NodeRow]) -> list[float | None]:
    kept = (row.finding.lasting for row in rows)
    return [node.savings_per_hour if node else None for node in kept]
