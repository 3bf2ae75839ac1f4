"""What the pages, the API and the commands say about a cluster's prices and spot pools."""

import time
from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import asdict, replace

from apps.capacity.models import CatalogState, PriceSource
from apps.clusters.models import Cluster
from apps.clusters.services import load_catalog, load_machines
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing import reservations, strategies
from karpweb.core.pricing.catalog import (
    LINUX,
    Catalog,
    Offering,
    UnavailableReason,
    capacity_type_of,
    os_of,
)
from karpweb.core.pricing.discounts import commitment_uses
from karpweb.core.pricing.notes import price_notes
from karpweb.core.pricing.reservations import ReservationUse, hours_left_of_30_days


class DiscountUse(NamedTuple):
    id: int
    cluster: str
    family: str
    percent: float
    commitment_usd_per_hour: float | None
    used_usd_per_hour: float
    is_overdrawn: bool

    @property
    def credit_usd_per_hour(self) -> float:
        """What a used-up commitment takes off the list prices that we then show."""
        if not (self.is_overdrawn and self.commitment_usd_per_hour):
            return 0.0
        return self.commitment_usd_per_hour * self.percent / (100 - self.percent)


class Reservation(ReservationUse, frozen=True, kw_only=True):
    # Up to its end, if that comes sooner.
    idle_usd_next_30_days: float
    source: str


class Unpriced(NamedTuple):
    """The nodes of one description that have no price."""

    description: str
    nodes: int


class Prices(NamedTuple):
    cluster: str
    observed_at: datetime | None
    offerings: int
    sources: list[PriceSource]
    # Under "" those that are built in, or were joined before the sources were noted.
    offerings_by_source: dict[str, int]
    reservations: list[Reservation]
    idle_usd_per_hour: float
    idle_usd_next_30_days: float
    discounts: list[DiscountUse]
    unpriced: list[Unpriced]
    notes: list[str]
    warnings: list[str]

    def in_use_from(self, source: PriceSource) -> int | None:
        counts = self.offerings_by_source
        return None if "" in counts else counts.get(source.name, 0)


class TroubledPool(NamedTuple):
    """A capacity pool's recent interruptions and failed launches."""

    instance_type: str
    zone: str
    capacity_type: str
    # The only NodePool that avoids it. Empty for all.
    nodepool: str
    interruptions: int
    failed_launches: int
    last_at: datetime
    backed_off_until: datetime | None


def describe_prices(cluster: Cluster) -> Prices:
    catalog = load_catalog(cluster)
    snapshot = replace(load_machines(cluster) or Snapshot(), taken_at=time.time())
    sources = list(cluster.price_sources.defer("facts"))
    state = CatalogState.objects.filter(cluster=cluster).first() or CatalogState()
    reserved = _reservations(catalog, snapshot, snapshot.taken_at)
    unpriced = Counter(
        f"{capacity_type_of(node) or 'unlabelled'} {node.instance_type or 'untyped'}"
        + ("" if os_of(node) == LINUX else f" {os_of(node).capitalize()}")
        for node in snapshot.nodes.values()
        if catalog.price_of(node) is None
    )
    return Prices(
        cluster=cluster.name,
        observed_at=cluster.observed_at,
        offerings=len(catalog.offerings),
        sources=sources,
        offerings_by_source=Counter(each.source for each in catalog.offerings),
        reservations=reserved,
        idle_usd_per_hour=sum(each.idle_usd_per_hour for each in reserved),
        idle_usd_next_30_days=sum(each.idle_usd_next_30_days for each in reserved),
        discounts=_discounts(cluster, catalog, snapshot),
        unpriced=[Unpriced(*each) for each in unpriced.most_common()],
        notes=[f"{s.name}: {note}" for s in sources for note in s.notes]
        + state.notes
        + list(price_notes(catalog, snapshot)),
        warnings=state.warnings,
    )


def offerings_matching(cluster: Cluster, text: str) -> list[Offering]:
    """Those whose type starts with `text`. Without it, those that the nodes run on, or else all."""
    catalog, snapshot = load_catalog(cluster), load_machines(cluster) or Snapshot()
    running = (
        set() if text else set(filter(None, map(catalog.offering_of, snapshot.nodes.values())))
    )
    start = text.lower()
    found = running or [
        it for it in catalog.offerings if it.instance_type.lower().startswith(start)
    ]
    return sorted(found, key=lambda each: (each.instance_type, each.capacity_type, each.zone))


def troubled_pools(cluster: Cluster) -> list[TroubledPool]:
    """The pools that lost nodes or refused a launch in the last week, latest first."""
    catalog, now = load_catalog(cluster), time.time()
    recent = [s for s in catalog.setbacks if now - s.at < strategies.UNAVAILABLE_MEMORY_SECONDS]
    by_pool = defaultdict(list)
    for each in recent:
        by_pool[each.instance_type, each.zone, each.capacity_type, each.nodepool].append(each)
    pools = []
    for (name, zone, capacity_type, nodepool), failures in by_pool.items():
        met = catalog.unavailability_in(name, capacity_type, zone)
        until = strategies.backoff_ends_at(met, now, nodepool)
        counts = Counter(each.kind for each in failures)
        pools.append(
            TroubledPool(
                instance_type=name,
                zone=zone,
                capacity_type=capacity_type,
                nodepool=nodepool,
                interruptions=counts[UnavailableReason.INTERRUPTION],
                failed_launches=counts[UnavailableReason.FAILED_LAUNCH],
                last_at=datetime.fromtimestamp(failures[-1].at, UTC),
                backed_off_until=datetime.fromtimestamp(until, UTC) if until else None,
            )
        )
    return sorted(pools, key=lambda pool: pool.last_at, reverse=True)


def _reservations(catalog: Catalog, snapshot: Snapshot, now: float) -> list[Reservation]:
    return [
        Reservation(
            **asdict(use),
            idle_usd_next_30_days=use.idle_usd_per_hour * hours_left_of_30_days(use.ends_at, now),
            source=catalog.reservations[use.reservation_id].source,
        )
        for use in reservations.report(catalog, snapshot, now)
    ]


def _discounts(cluster: Cluster, catalog: Catalog, snapshot: Snapshot) -> list[DiscountUse]:
    lines = {line.discount.family: line for line in commitment_uses(catalog, snapshot)}
    return [
        DiscountUse(
            id=row.pk,
            cluster=cluster.name,
            family=row.family,
            percent=row.percent,
            commitment_usd_per_hour=row.commitment_usd_per_hour,
            used_usd_per_hour=lines[row.family].used_usd_per_hour if row.family in lines else 0.0,
            is_overdrawn=row.family in lines and lines[row.family].is_overdrawn,
        )
        for row in cluster.discounts.all()
    ]
