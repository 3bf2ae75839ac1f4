"""Every node with its price, how full it is, and what the latest assessment says of it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from django.db import models

from apps.clusters.models import Cluster
from apps.clusters.services import load_catalog, load_snapshot
from apps.runs.assessment import load_assessment
from apps.runs.models import Assessment
from karpweb.core import budgets, keys
from karpweb.core.catalog import Catalog, capacity_type_of
from karpweb.core.gates import codes
from karpweb.core.gates.usage import requests_of
from karpweb.core.objects import Node, Resources
from karpweb.core.plan import Blocker, KeptNode, Plan
from karpweb.core.planner.outcomes import Cause
from karpweb.core.snapshot import Snapshot

# These say that a node earns its keep, so there is nothing to clear.
EARNS_ITS_KEEP = frozenset(
    {
        Cause.NO_ROOM,
        Cause.NOT_CHEAPER,
        Cause.RECEIVES_PODS,
        Cause.ROOM_NEEDED,
        Cause.RESERVED,
        Cause.SCHEDULER,
    }
)

_ONLY_WHEN_TRIGGERED = Blocker(
    codes.NOT_UNDERUTILIZED,
    "A full plan can remove it, but its idle timer is not running.",
    remedy="Trigger a run, which skips the timers.",
)


class Standing(models.TextChoices):
    REMOVABLE = "removable", "Removable"
    WAITING = "waiting", "Waiting"
    BLOCKED = "blocked", "Blocked"
    NEEDED = "needed", "Needed"
    IN_RUN = "in-run", "In a run"
    LEAVING = "leaving", "Leaving"
    UNMANAGED = "unmanaged", "Unmanaged"
    UNASSESSED = "unassessed", "Not assessed"


_TONES_AND_MEANINGS = {
    Standing.REMOVABLE: ("ok", "A run would remove it now."),
    Standing.WAITING: ("info", "It can go once its timers, windows and pauses allow."),
    Standing.BLOCKED: ("warn", "It stays until someone changes something."),
    Standing.NEEDED: ("plain", "Its pods have no cheaper place."),
    Standing.IN_RUN: ("info", "A run is draining it, or is about to."),
    Standing.LEAVING: ("plain", "It is being removed."),
    Standing.UNMANAGED: ("plain", "Karpenter does not manage it."),
    Standing.UNASSESSED: ("plain", "The latest assessment did not reach it."),
}


@dataclass(frozen=True)
class Cost:
    """What the priced nodes cost, and how many have no price."""

    known_per_hour: float
    unpriced_nodes: int

    @classmethod
    def of(cls, rows: Iterable["NodeRow"]) -> "Cost":
        prices = [row.usd_per_hour for row in rows]
        return cls(sum(filter(None, prices)), prices.count(None))

    @property
    def per_hour(self) -> float | None:
        return None if self.unpriced_nodes else self.known_per_hour


@dataclass
class NodeRow:
    node: Node
    usd_per_hour: float | None
    requested: Resources
    pod_count: int
    standing: Standing
    # Why it stays now; and why it would still stay with timers, windows and pauses aside.
    now: KeptNode | None
    lasting: KeptNode | None

    @property
    def capacity_type(self) -> str:
        return capacity_type_of(self.node)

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
    def tone(self) -> str:
        return _TONES_AND_MEANINGS[self.standing][0]

    @property
    def meaning(self) -> str:
        return _TONES_AND_MEANINGS[self.standing][1]

    @property
    def blockers(self) -> list[Blocker]:
        """Those that waiting will not clear come first."""
        if self.now is None or self.standing in (Standing.IN_RUN, Standing.LEAVING):
            return []
        lasting = self.lasting.blockers if self.lasting else ()
        blockers = dict.fromkeys((*lasting, *self.now.blockers))
        # The timers' quick search finds less than the planner, whose word on room stands.
        found = [each for each in blockers if each.code != codes.NOT_UNDERUTILIZED]
        if len(found) < len(blockers) and self.standing == Standing.WAITING:
            found.append(_ONLY_WHEN_TRIGGERED)
        return found

    @cached_property
    def tile(self) -> tuple[str, str, str, Standing, int, int]:
        """All that the packing map shows of it."""
        fill = round(100 * self.cpu_share), round(100 * self.memory_share)
        return self.node.name, self.node.instance_type, self.capacity_type, self.standing, *fill

    def _share(self, resource: str) -> float:
        allocatable = self.node.allocatable.get(resource)
        return self.requested.get(resource, 0) / allocatable if allocatable else 0.0


@dataclass(eq=False)
class Inventory:
    snapshot: Snapshot
    catalog: Catalog
    assessment: Assessment | None

    @cached_property
    def plan(self) -> Plan:
        return self.assessment.plan if self.assessment else Plan()

    @cached_property
    def potential(self) -> Plan:
        return self.assessment.potential if self.assessment else Plan()

    @cached_property
    def rows(self) -> dict[str, NodeRow]:
        kept_now, kept_later = ({n.name: n for n in p.nodes} for p in (self.plan, self.potential))
        planned = dict.fromkeys(self.potential.removed_nodes, Standing.WAITING)
        planned |= dict.fromkeys(self.plan.removed_nodes, Standing.REMOVABLE)
        rows = {}
        for name, node in sorted(self.snapshot.nodes.items()):
            pods = self.snapshot.pods_on(name)
            lasting = kept_later.get(name)
            standing = self._evident(node) or planned.get(name) or _why_kept(lasting)
            price, requested = self.catalog.price_of(node), requests_of(pods)
            rows[name] = NodeRow(
                node, price, requested, len(pods), standing, kept_now.get(name), lasting
            )
        return rows

    @cached_property
    def rows_by_pool(self) -> dict[str, list[NodeRow]]:
        """Every NodePool, the largest first, and "" last for any nodes outside them."""
        pools: dict[str, list[NodeRow]] = {name: [] for name in self.snapshot.nodepools}
        for row in self.rows.values():
            pools.setdefault(row.node.nodepool, []).append(row)
        return dict(sorted(pools.items(), key=lambda pool: (not pool[0], -len(pool[1]), pool[0])))

    @cached_property
    def cost(self) -> Cost:
        return Cost.of(self.rows.values())

    @cached_property
    def capacity_types(self) -> list[tuple[str, int]]:
        return Counter(row.capacity_type or "unknown" for row in self.rows.values()).most_common()

    def requested_share(self, resource: str) -> float | None:
        rows = self.rows.values()
        allocatable = sum(row.node.allocatable.get(resource, 0) for row in rows)
        requested = sum(row.requested.get(resource, 0) for row in rows)
        return requested / allocatable if allocatable else None

    def still_to_save(self, nodepool: str | None = None) -> Plan | None:
        """The assessment's best plan, less the steps that have been carried out since."""
        if self.assessment is None:
            return None
        return Plan(
            steps=tuple(
                step
                for step in self.potential.steps
                if nodepool in (None, step.nodepool)
                and all(name in self.snapshot.nodes for name in step.remove)
            )
        )

    def destinations_from(self, row: NodeRow) -> dict[str, str]:
        """By pod: where the assessment would put it, if the node went."""
        for plan in (self.plan, self.potential):
            for step in plan.steps:
                if row.node.name in step.remove:
                    return {m.pod: m.to for m in step.moves if m.source == row.node.name}
        return {move.pod: move.to for move in row.lasting.moves} if row.lasting else {}

    def _evident(self, node: Node) -> Standing | None:
        if budgets.is_leaving(node, self.snapshot):
            return Standing.LEAVING
        if node.has_taint(keys.CONSOLIDATING_TAINT):
            return Standing.IN_RUN
        return None if node.nodepool else Standing.UNMANAGED


def _why_kept(lasting: KeptNode | None) -> Standing:
    if lasting is None or any(each.code == Cause.NOT_EVALUATED for each in lasting.blockers):
        return Standing.UNASSESSED
    is_needed = all(blocker.code in EARNS_ITS_KEEP for blocker in lasting.blockers)
    return Standing.NEEDED if is_needed else Standing.BLOCKED


_latest: dict[int, Inventory] = {}


def load_inventory(cluster: Cluster) -> Inventory | None:
    """None until the cluster is first read. Open pages share one until its sources change."""
    snapshot = load_snapshot(cluster)
    if snapshot is None:
        return None
    fresh = Inventory(snapshot, load_catalog(cluster), load_assessment(cluster))
    known = _latest.get(cluster.pk)
    if (
        known is not None
        and known.snapshot is snapshot
        and known.catalog is fresh.catalog
        and _plans_of(known.assessment) == _plans_of(fresh.assessment)
    ):
        known.assessment = fresh.assessment
        return known
    _latest[cluster.pk] = fresh
    return fresh


def _plans_of(assessment: Assessment | None) -> tuple[str, str] | None:
    return (assessment.plan_json, assessment.potential_json) if assessment else None
