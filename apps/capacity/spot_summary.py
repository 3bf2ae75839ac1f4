"""What the Spot strategies page says of every pod, worked out ahead by a worker."""

import uuid
from datetime import datetime, timedelta

from django.utils import timezone
from msgspec import Struct

from apps.capacity.models import StoredSpotSummary
from apps.capacity.repairs import ShareReport, report_shares
from apps.capacity.spot import narrow_choices_of
from apps.clusters.blobs import Blobs, packed
from apps.clusters.models import Cluster
from karpweb.core.spot.spot_breadth import NarrowChoice

REFRESH_SECONDS = 30
# An older one means that no worker is refreshing it, so the page does it.
FRESH_FOR = timedelta(seconds=3 * REFRESH_SECONDS)
MAX_ROWS = 50


class SpotSummary(Struct, kw_only=True):
    observed_at: datetime | None
    # Those with the most drift.
    shares: list[ShareReport]
    share_count: int
    narrow: list[NarrowChoice]


_summaries = Blobs(StoredSpotSummary, SpotSummary)


def store_spot_summary(cluster: Cluster) -> None:
    _summaries.store(cluster, uuid.uuid4().hex, packed(_summarize(cluster)))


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
