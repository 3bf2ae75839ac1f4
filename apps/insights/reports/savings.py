"""What our runs have saved, and apart from that, what the planner projects."""

from collections.abc import Iterable
from datetime import datetime
from uuid import UUID

from django.db.models import QuerySet
from django.utils import timezone
from msgspec import Struct

from apps.insights.measures import HOUR, Measure
from apps.insights.models import Recording, RunAccount
from apps.insights.reports.history import Array, History, Series, time_of
from apps.insights.reports.workloads import stored_runs
from apps.runs.services import Inventory, load_inventory

# An older plan means that no worker is assessing the cluster.
PLAN_FRESH_SECONDS = HOUR / 2


class Savings(Struct, kw_only=True):
    """`realised_usd` is `saved_usd` less `overlap_usd`. All are null if a price was unknown."""

    realised_usd: float | None
    saved_usd: float | None
    overlap_usd: float | None
    # From moving to spot, which is not credited to consolidation.
    spot_discount_usd: float | None
    saved_per_hour: Series
    overlap_per_hour: Series
    # What all runs save at present, less overlap, whatever the period.
    per_hour_now: float | None


class RunSavings(Struct, kw_only=True):
    """Since the run first acted. The amounts are null if a price was unknown."""

    # Null once the run itself is no longer stored.
    run: UUID | None
    nodepool: str
    started_at: datetime
    removed_nodes: int
    launched_nodes: int
    realised_usd: float | None
    overlap_usd: float | None
    spot_discount_usd: float | None
    # What it still saves, and what later launches have taken back. The saving is negative if the
    # run has launched more than it has removed.
    saving_per_hour: float | None
    taken_back_per_hour: float | None


class Projection(Struct, kw_only=True):
    """From the latest plan, with timers, windows and pauses out of the way."""

    savings_per_hour: float | None = None
    # For the whole cluster only.
    lower_bound_per_hour: float | None = None
    made_at: datetime | None = None


def savings(history: History) -> Savings:
    saved, overlap = history.sum(Measure.SAVED), history.sum(Measure.OVERLAP)
    unknown = history.sum(Measure.UNPRICED_RUNS) > 0
    is_known_now = history.is_current and not history.levels_now(Measure.UNPRICED_RUNS)

    def usd(sums: Array) -> float | None:
        is_known = history.watched.any() and not unknown.any()
        return round(float(sums.sum()) / HOUR, 9) if is_known else None

    return Savings(
        realised_usd=usd(saved - overlap),
        saved_usd=usd(saved),
        overlap_usd=usd(overlap),
        spot_discount_usd=usd(history.sum(Measure.SPOT_DISCOUNT)),
        saved_per_hour=history.means(saved, unknown),
        overlap_per_hour=history.means(overlap, unknown),
        per_hour_now=round(sum(saving_now(history).values()), 9) if is_known_now else None,
    )


def saving_now(history: History) -> dict[str, float]:
    """What runs save now, less overlap, by pool. A pool is left out while that is unknown."""
    if not history.is_current:
        return {}
    saved, overlap, unpriced = (
        history.levels_now(measure, "nodepool")
        for measure in (Measure.SAVED, Measure.OVERLAP, Measure.UNPRICED_RUNS)
    )
    pools = {*history.last_seen.nodepools, *saved, *overlap} - set(unpriced)
    return {pool: saved.get(pool, 0.0) - overlap.get(pool, 0.0) for pool in sorted(pools)}


def has_fresh_plan(inventory: Inventory) -> bool:
    at = inventory.assessed_at
    return at is not None and (timezone.now() - at).total_seconds() <= PLAN_FRESH_SECONDS


def possible_saving(inventory: Inventory, nodepool: str) -> float | None:
    """Unknown if a node has no price, since the plan cannot tell whether a cheaper one exists."""
    potential = inventory.still_to_save(nodepool) if has_fresh_plan(inventory) else None
    is_priced = all(row.usd_per_hour is not None for row in inventory.rows_in(nodepool))
    return potential.savings_per_hour if potential and is_priced else None


def projection(history: History) -> Projection:
    inventory = load_inventory(history.cluster)
    if not (inventory and inventory.plan_summary and has_fresh_plan(inventory)):
        return Projection()
    potential = inventory.still_to_save(history.nodepool)
    has_prices = bool(history.levels_now(Measure.COST))
    amount = potential.savings_per_hour if potential and has_prices else None
    bound = inventory.plan_summary.lower_bound_per_hour
    return Projection(
        savings_per_hour=None if amount is None else round(amount, 9),
        lower_bound_per_hour=bound if history.nodepool is None else None,
        made_at=inventory.assessed_at,
    )


def accounts_in(history: History) -> QuerySet[RunAccount]:
    """The runs that first acted in the period, the latest first."""
    rows = RunAccount.objects.filter(history.asked.holding("opened_at"), cluster=history.cluster)
    return history.of_pool(rows)


def describe_accounts(history: History, rows: Iterable[RunAccount]) -> list[RunSavings]:
    rows = list(rows)
    runs = stored_runs(history.cluster, (row.run for row in rows))
    return [describe_account(row, history.recording, row.run in runs) for row in rows]


def describe_account(row: RunAccount, recording: Recording | None, is_stored: bool) -> RunSavings:
    account = row.decoded()
    if recording is not None:
        account.settle(max(recording.watched_seconds, account.settled_to))

    def known(amount: float) -> float | None:
        return None if account.has_unknown_price else round(amount, 9)

    return RunSavings(
        run=UUID(row.run) if is_stored else None,
        nodepool=row.nodepool,
        started_at=time_of(row.opened_at.timestamp()),
        removed_nodes=account.removed_nodes + account.uncredited_removals,
        launched_nodes=len(account.replacements) + len(account.overlapping) + account.vain_launches,
        realised_usd=known(account.saved_usd - account.overlap_usd),
        overlap_usd=known(account.overlap_usd),
        spot_discount_usd=known(account.spot_discount_usd),
        saving_per_hour=known(account.rates().saved - account.rates().overlap),
        taken_back_per_hour=known(account.taken_back_per_hour),
    )
