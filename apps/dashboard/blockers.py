"""What keeps nodes in the cluster, ranked by what clearing it could save."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from apps.dashboard.inventory import EARNS_ITS_KEEP, Cost, Inventory, NodeRow, Standing
from karpweb.core.gates import codes
from karpweb.core.plan import Blocker

# Their `object` is a PDB, whose name a pod may share.
_ABOUT_PDBS = (codes.PDB, codes.MULTIPLE_PDBS)


class Cause(NamedTuple):
    """What one change would clear: the pods of one workload count as one."""

    code: str
    namespace: str
    object: str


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
        return _savings(self.rows.values())

    @cached_property
    def sole_savings_per_hour(self) -> float | None:
        return _savings(self.sole.values())

    def add(self, row: NodeRow, *, is_sole: bool) -> None:
        self.rows[row.node.name] = row
        if is_sole:
            self.sole[row.node.name] = row

    def rank(self) -> tuple[float, ...]:
        """One node without a price must not sink what is known of the others."""
        saved = sum(_savings([row]) or 0.0 for row in self.rows.values())
        cost = Cost.of(self.rows.values()).known_per_hour
        return -saved, -(self.sole_savings_per_hour or 0.0), -cost, -len(self.rows)


@dataclass(kw_only=True)
class RankedBlocker(Holding):
    cause: Cause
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


@lru_cache(maxsize=2)
def rank_blockers(inventory: Inventory, nodepool: str) -> Ranking:
    """Timers, windows and pauses are left out, since they clear by themselves. "" is every pool."""
    blockers: dict[Cause, RankedBlocker] = {}
    namespaces: dict[str, RankedNamespace] = {}
    for row in inventory.rows.values():
        if row.standing != Standing.BLOCKED or nodepool not in ("", row.node.nodepool):
            continue
        causes = _causes_of(row, inventory)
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


def _causes_of(row: NodeRow, inventory: Inventory) -> dict[Cause, Blocker]:
    causes: dict[Cause, Blocker] = {}
    for blocker in row.lasting.blockers if row.lasting else ():
        if blocker.code not in EARNS_ITS_KEEP:
            pod = (
                None if blocker.code in _ABOUT_PDBS else inventory.snapshot.pods.get(blocker.object)
            )
            subject = inventory.snapshot.workload_key(pod) if pod else blocker.object
            namespace = subject.partition("/")[0] if "/" in subject else ""
            causes.setdefault(Cause(blocker.code, namespace, subject), blocker)
    return causes


def _savings(rows: Iterable[NodeRow]) -> float | None:
    savings = [row.lasting.savings_per_hour if row.lasting else None for row in rows]
    return None if None in savings else sum(filter(None, savings))
