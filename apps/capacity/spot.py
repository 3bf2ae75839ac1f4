"""Questions about spot that the page, the API and the command all ask."""

import time
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from django.utils import timezone
from msgspec import Struct

from apps.capacity.models import StoredSpotSummary
from apps.capacity.repairs import ShareReport, report_shares
from apps.clusters.blobs import Blobs
from apps.clusters.models import Cluster
from apps.clusters.services import load_catalog, load_snapshot
from apps.policies.services import policies_of
from karpweb.core.policy import DEFAULT_POLICY, Mode
from karpweb.core.pricing.catalog import Catalog
from karpweb.core.spot.spot_breadth import NarrowChoice, narrow_choices
from karpweb.core.spot.spot_comparison import Comparison, Demand, compare, parse_fleet, parse_types

REFRESH_SECONDS = 30
# An older one means that no worker is refreshing it, so the page does it.
FRESH_FOR = timedelta(seconds=3 * REFRESH_SECONDS)
MAX_ROWS = 50


class SpotSummary(Struct, kw_only=True):
    """What the Spot strategies page says of every pod, worked out ahead by a worker."""

    observed_at: datetime | None
    # Those with the most drift.
    shares: list[ShareReport]
    share_count: int
    narrow: list[NarrowChoice]


_summaries = Blobs(StoredSpotSummary, SpotSummary)


def compare_for(catalog: Catalog, fields: Mapping[str, Any]) -> Comparison:
    demand = Demand(
        nodes=fields["nodes"],
        vcpu=fields["vcpu"],
        memory_gib=fields["memory_gib"] or 0.0,
        arch=fields["arch"],
        instance_types=parse_types(fields["instance_types"]),
        priorities=parse_types(fields["priorities"]),
    )
    return compare(catalog, demand, time.time(), parse_fleet(fields["fleet"]))


def narrow_choices_of(cluster: Cluster) -> list[NarrowChoice]:
    """The narrow choices in the pools that Karpenter consolidates, largest saving first."""
    snapshot, policies = load_snapshot(cluster), policies_of(cluster)
    found = narrow_choices(snapshot, load_catalog(cluster)) if snapshot else []
    left = [
        each for each in found if policies.get(each.nodepool, DEFAULT_POLICY).mode != Mode.DRIVE
    ]
    return sorted(left, key=lambda each: -each.savings_per_hour)


def store_spot_summary(cluster: Cluster) -> None:
    _summaries.save(cluster, _summarize(cluster))


def recent_spot_summary(cluster: Cluster) -> SpotSummary:
    stored = _summaries.latest(cluster)
    if stored and stored.observed_at and timezone.now() - stored.observed_at <= FRESH_FOR:
        return stored
    return _summarize(cluster)


def _summarize(cluster: Cluster) -> SpotSummary:
    shares = sorted(report_shares(cluster), key=lambda each: -each.status.drift)
    return SpotSummary(
        observed_at=cluster.observed_at,
        shares=shares[:MAX_ROWS],
        share_count=len(shares),
        narrow=narrow_choices_of(cluster)[:MAX_ROWS],
    )
