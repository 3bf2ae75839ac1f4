"""What the Spot strategies page says of every pod, worked out ahead by a worker."""

import uuid
from datetime import datetime, timedelta

from django.utils import timezone
from msgspec import Struct

from apps.capacity.models import StoredSurvey
from apps.capacity.repairs import ShareReport, report_shares
from apps.capacity.spot import narrow_choices_of
from apps.clusters.blobs import Blobs, packed
from apps.clusters.models import Cluster
from karpweb.core.spot_breadth import NarrowChoice

SURVEY_SECONDS = 30
# An older one means that no worker is surveying, so the page does it.
FRESH_FOR = timedelta(seconds=3 * SURVEY_SECONDS)
MOST_ROWS = 50


class Survey(Struct, kw_only=True):
    observed_at: datetime | None
    # Those with the most drift.
    shares: list[ShareReport]
    share_count: int
    narrow: list[NarrowChoice]


_surveys = Blobs(StoredSurvey, Survey)


def store_survey(cluster: Cluster) -> None:
    _surveys.store(cluster, uuid.uuid4().hex, packed(_survey(cluster)))


def recent_survey(cluster: Cluster) -> Survey:
    stored = _surveys.latest(cluster)
    if stored and stored.observed_at and timezone.now() - stored.observed_at <= FRESH_FOR:
        return stored
    return _survey(cluster)


def _survey(cluster: Cluster) -> Survey:
    shares = sorted(report_shares(cluster), key=lambda each: -each.status.drift)
    return Survey(
        observed_at=cluster.observed_at,
        shares=shares[:MOST_ROWS],
        share_count=len(shares),
        narrow=narrow_choices_of(cluster)[:MOST_ROWS],
    )
