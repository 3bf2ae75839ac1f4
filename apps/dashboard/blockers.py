"""What keeps nodes in the cluster, grouped by cause, by object and by namespace."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from apps.runs.services import AdviceReport, BlockerKey, Inventory, KnownCost, NodeRow
from karpweb.core.advice.blockers import UnblockedSavings
from karpweb.core.model.caching import cached_property
from karpweb.core.model.plan import Blocker


@dataclass(kw_only=True)
class BlockedNodes:
    """The nodes that something keeps. A node counts in full for everything that keeps it."""

    unblocked: UnblockedSavings
    # The blocker code, if the group has just one.
    code: str | None = None
    rows: dict[str, NodeRow] = field(default_factory=dict)
    # Those that nothing else keeps.
    sole: dict[str, NodeRow] = field(default_factory=dict)

    @property
    def nodes(self) -> list[str]:
        return list(self.rows)

    @cached_property
    def cost_per_hour(self) -> float | None:
        return KnownCost.of(self.rows.values()).per_hour

    @cached_property
    def savings_per_hour(self) -> float | None:
        """An estimate of the saving with all the blockers of these nodes cleared."""
        return self._estimate(self.rows.values(), None)

    @cached_property
    def sole_savings_per_hour(self) -> float | None:
        return self._estimate(self.sole.values(), self.code)

    def add(self, row: NodeRow, *, is_sole: bool) -> None:
        self.rows[row.node.name] = row
        if is_sole:
            self.sole[row.node.name] = row

    def rank(self) -> tuple[float, ...]:
        """Returns a sort key, best first. A node without a price does not sink the others."""
        kept = (row.assessment.lasting for row in self.rows.values())
        known = [node for node in kept if node and node.savings_per_hour]
        saved = self.unblocked.estimate(known) or 0.0
        cost = KnownCost.of(self.rows.values()).known_per_hour
        return -saved, -(self.sole_savings_per_hour or 0.0), -cost, -len(self.rows)

    def _estimate(self, rows: Iterable[NodeRow], code: str | None) -> float | None:
        return self.unblocked.estimate((row.assessment.lasting for row in rows), code)


@dataclass(kw_only=True)
class RankedBlocker(BlockedNodes):
    cause: BlockerKey
    # As said of the first of its nodes.
    example: Blocker


@dataclass(kw_only=True)
class BlockerGroup(BlockedNodes):
    """The blockers of one code, or of one namespace, best first."""

    # Empty for what belongs to none, such as a NodePool's budget.
    namespace: str = ""
    blockers: list[RankedBlocker] = field(default_factory=list)

    @property
    def codes(self) -> list[str]:
        return list(dict.fromkeys(blocker.cause.code for blocker in self.blockers))

    @property
    def example(self) -> Blocker:
        return self.blockers[0].example


class Ranking(NamedTuple):
    blockers: list[RankedBlocker]
    causes: list[BlockerGroup]
    namespaces: list[BlockerGroup]


def rank_blockers(inventory: Inventory, report: AdviceReport | None, nodepool: str = "") -> Ranking:
    """Ranks the blockers of one pool, or of all. Timers, windows and pauses are left out."""
    unblocked = report.unblocked if report else UnblockedSavings()
    blockers: dict[BlockerKey, RankedBlocker] = {}
    causes: dict[str, BlockerGroup] = {}
    namespaces: dict[str, BlockerGroup] = {}
    for row in inventory.blocked_rows():
        if nodepool not in ("", row.node.nodepool):
            continue
        found = dict(row.assessment.blocker_keys)
        for each, example in found.items():
            new = RankedBlocker(unblocked=unblocked, code=each.code, cause=each, example=example)
            blockers.setdefault(each, new).add(row, is_sole=len(found) == 1)
        for code in (codes := {each.code for each in found}):
            group = causes.setdefault(code, BlockerGroup(unblocked=unblocked, code=code))
            group.add(row, is_sole=len(codes) == 1)
        for name in (names := {each.namespace for each in found}):
            group = namespaces.setdefault(name, BlockerGroup(unblocked=unblocked, namespace=name))
            group.add(row, is_sole=len(names) == 1)
    in_order = sorted(blockers.values(), key=lambda each: (each.rank(), each.cause))
    for ranked in in_order:
        causes[ranked.cause.code].blockers.append(ranked)
        namespaces[ranked.cause.namespace].blockers.append(ranked)
    return Ranking(
        in_order,
        sorted(
            causes.values(), key=lambda it: (-(it.sole_savings_per_hour or 0), it.rank(), it.code)
        ),
        sorted(namespaces.values(), key=lambda it: (it.rank(), it.namespace)),
    )
