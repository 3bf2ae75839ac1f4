"""Each cluster in one row, for the page of all clusters and for REST."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct

from apps.accounts.access import Access
from apps.capacity.models import PriceSource
from apps.clusters.models import Cluster
from apps.dashboard.pools import PoolStatus, pool_statuses
from apps.insights.services import has_fresh_plan, last_day_churn, possible_saving
from apps.policies.models import Pause
from apps.policies.services import active_pauses, hold_fault, steering_status
from apps.runs.services import (
    Inventory,
    KnownCost,
    RotationStatus,
    load_inventory,
    rotation_statuses,
)
from karpweb.core.eligibility import codes
from karpweb.core.model.wording import counted

ERROR, WARNING = "error", "warning"
_POOL_FAULTS = (
    codes.BAD_POLICY,
    codes.BREAKER,
    codes.NODEPOOL_NOT_READY,
    codes.NODEPOOL_MISSING,
    codes.UNREADABLE,
)


class ClusterProblem(Struct, frozen=True):
    """`severity` is `error` or `warning`."""

    severity: str
    message: str


class HourlyAmount(Struct, frozen=True):
    """`usd_per_hour` is null while any part is unknown. `known_usd_per_hour` adds the rest."""

    usd_per_hour: float | None = None
    known_usd_per_hour: float = 0.0

    @classmethod
    def of(cls, cost: KnownCost) -> "HourlyAmount":
        known = round(cost.known_per_hour, 6)
        return cls(None if cost.per_hour is None else known, known)

    @classmethod
    def total(cls, parts: list["HourlyAmount"]) -> "HourlyAmount":
        known = sum(part.known_usd_per_hour for part in parts)
        return cls.of(KnownCost(known, sum(part.usd_per_hour is None for part in parts)))


class ListedPause(Struct):
    id: int
    nodepool: str | None
    owner: str
    state: str
    expires_at: datetime


class RotationLeft(Struct):
    nodepool: str
    nodes_left: int
    nodes_blocked: int


class ClusterStatus(Struct, kw_only=True):
    """While a cluster is stale, its nodes, cost, saving, modes and rotations are unknown."""

    name: str
    observed_at: datetime | None
    # Errors first.
    problems: list[ClusterProblem]
    pauses: list[ListedPause]
    evictions_last_day: int | None
    watched_share_last_day: float
    nodes: int | None = None
    cost: HourlyAmount = HourlyAmount()
    possible_saving: HourlyAmount = HourlyAmount()
    has_list_prices: bool = False
    nodepools_by_mode: dict[str, int] | None = None
    rotations: list[RotationLeft] | None = None

    def count(self, severity: str) -> int:
        return sum(problem.severity == severity for problem in self.problems)


def cluster_statuses(access: Access) -> list[ClusterStatus]:
    """Those that the caller may see: most errors first, then warnings, then possible saving."""
    statuses = (_status(each, access) for each in access.visible(Cluster.objects.all(), "name"))
    return sorted(
        statuses,
        key=lambda it: (
            -it.count(ERROR),
            -it.count(WARNING),
            -it.possible_saving.known_usd_per_hour,
        ),
    )


def _status(cluster: Cluster, access: Access) -> ClusterStatus:
    pauses, churn = list(active_pauses(cluster).order_by("-expires_at")), last_day_churn(cluster)
    # Old figures would be added up as if they were the present ones.
    inventory = None if cluster.is_stale else load_inventory(cluster)
    status = ClusterStatus(
        name=cluster.name,
        observed_at=cluster.observed_at,
        problems=list(_cluster_problems(cluster, pauses, is_read=inventory is not None)),
        pauses=[
            ListedPause(it.pk, it.nodepool or None, it.owner, str(it.state), it.expires_at)
            for it in pauses
        ],
        evictions_last_day=churn.evictions if churn else None,
        watched_share_last_day=churn.watched_share if churn else 0.0,
    )
    if inventory is not None:
        pools, rotations = pool_statuses(cluster, inventory, access), rotation_statuses(cluster)
        savings = [possible_saving(inventory, pool.name) for pool in pools]
        status.nodes, status.cost = len(inventory.machines.nodes), HourlyAmount.of(inventory.cost)
        status.possible_saving = HourlyAmount.of(KnownCost.of_prices(savings))
        status.has_list_prices = inventory.catalog.list_prices is not None
        status.nodepools_by_mode = dict(Counter(sorted(pool.policy.mode.value for pool in pools)))
        status.rotations = [
            RotationLeft(it.nodepool, it.nodes_left, len(it.blocked))
            for it in rotations
            if it.nodes_left
        ]
        status.problems += [*_pool_problems(inventory, pools), *_rotation_problems(rotations)]
    status.problems.sort(key=lambda problem: problem.severity != ERROR)
    return status


def _cluster_problems(
    cluster: Cluster, pauses: list[Pause], *, is_read: bool
) -> Iterator[ClusterProblem]:
    if not is_read:
        state = "The data is stale." if cluster.observed_at else "It has not been read yet."
        cause = cluster.fault or "Check that `karpweb observer` is running."
        yield ClusterProblem(ERROR, f"{state} {cause}")
    if fault := hold_fault(cluster):
        yield ClusterProblem(ERROR, f"Karpenter is not held. {fault}")
    for cause in {it.cause: None for it in pauses if it.state == Pause.State.UNENFORCED}:
        yield ClusterProblem(ERROR, f"A pause is not enforced. {cause}")
    for notice in filter(None, (cluster.other_installation, steering_status(cluster)[0])):
        yield ClusterProblem(WARNING, notice)
    invalid = cluster.policies.exclude(resource_fault="")
    for name in invalid.values_list("nodepool", flat=True):
        yield ClusterProblem(WARNING, f"The latest change to the resource {name} is not in force.")
    failing = PriceSource.objects.filter(cluster=cluster).exclude(error="")
    for name in failing.values_list("name", flat=True):
        yield ClusterProblem(WARNING, f"The price source {name} cannot be refreshed.")


def _pool_problems(inventory: Inventory, pools: list[PoolStatus]) -> Iterator[ClusterProblem]:
    if inventory.machines.is_stopped:
        yield ClusterProblem(ERROR, "The emergency stop is set.")
    for pool in pools:
        for blocker in (each for each in pool.blockers if each.code in _POOL_FAULTS):
            yield ClusterProblem(ERROR, f"{pool.name}: {blocker.message}")
        if pool.awaits_approval:
            yield ClusterProblem(WARNING, f"{pool.name}: A plan awaits approval.")
    if unpriced := inventory.cost.unpriced_nodes:
        yield ClusterProblem(WARNING, f"There is no price for {counted(unpriced, 'node')}.")
    if not has_fresh_plan(inventory):
        yield ClusterProblem(WARNING, "No worker has assessed it lately.")


def _rotation_problems(rotations: list[RotationStatus]) -> Iterator[ClusterProblem]:
    for each in rotations:
        warnings = list(each.warnings)
        if each.blocked:
            warnings.append(f"The rotation is blocked on {counted(len(each.blocked), 'node')}.")
        if each.past_deadline:
            warnings.append(f"{counted(len(each.past_deadline), 'node')} passed `driftDeadline`.")
        yield from (ClusterProblem(WARNING, f"{each.nodepool}: {text}") for text in warnings)
