"""What the pages, the API and the commands say about a cluster's prices and spot pools."""

import time
from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import NamedTuple

from apps.capacity.models import CatalogState, PriceSource
from apps.clusters.models import Cluster
from apps.clusters.services import load_catalog, load_machines
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.pricing import reservations, strategies
from karpweb.core.pricing.catalog import LINUX, Catalog, UnavailableReason, capacity_type_of, os_of
from karpweb.core.pricing.discounts import commitment_uses
from karpweb.core.pricing.notes import price_notes
from karpweb.core.pricing.reservations import ReservationUse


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


class Unpriced(NamedTuple):
    """The nodes of one description that have no price."""

    description: str
    nodes: int


class Prices(NamedTuple):
    cluster: str
    observed_at: datetime | None
    offerings: int
    sources: list[PriceSource]
    reservations: list[ReservationUse]
    idle_usd_per_hour: float
    discounts: list[DiscountUse]
    unpriced: list[Unpriced]
    notes: list[str]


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
    catalog, snapshot = load_catalog(cluster), load_machines(cluster) or Snapshot()
    sources = list(cluster.price_sources.defer("facts"))
    joining = CatalogState.objects.filter(cluster=cluster).values_list("notes", flat=True).first()
    reserved = reservations.report(catalog, snapshot, time.time())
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
        reservations=reserved,
        idle_usd_per_hour=sum(each.idle_usd_per_hour for each in reserved),
        discounts=_discounts(cluster, catalog, snapshot),
        unpriced=[Unpriced(*each) for each in unpriced.most_common()],
        notes=[f"{s.name}: {note}" for s in sources for note in s.notes]
        + (joining or [])
        + list(price_notes(catalog, snapshot)),
    )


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
