"""Copies each UTC day's totals out of history, which is pruned, into the report, which is not."""

from datetime import UTC, datetime, timedelta

import msgspec
from django.db.models import Max

from apps.clusters.models import Cluster
from apps.insights.models import Recording
from apps.insights.services import DAY, KEEP_SECONDS, totals_by_step
from apps.replays.models import ReportDay


def store_days(cluster: Cluster, now: float) -> None:
    if (recording := Recording.objects.filter(cluster=cluster).defer("present").first()) is None:
        return
    # The oldest day that history keeps may have lost its first hours.
    first = max(recording.since, now - KEEP_SECONDS + DAY)
    if last := ReportDay.objects.filter(cluster=cluster).aggregate(at=Max("start"))["at"]:
        # A day is corrected after its end, as when a node's cost is dated back to its NodeClaim.
        first = max(first, (last - timedelta(days=1)).timestamp())
    days = totals_by_step(cluster, int(first // DAY) * DAY, int(now // DAY + 1) * DAY, DAY)
    ReportDay.objects.bulk_create(
        (
            ReportDay(
                cluster=cluster,
                cluster_name=cluster.name,
                start=datetime.fromtimestamp(day.start, UTC),
                stored_at=datetime.fromtimestamp(now, UTC),
                watched_seconds=day.watched_seconds,
                pools=msgspec.to_builtins(day.pools),
            )
            for day in days
        ),
        batch_size=100,
        update_conflicts=True,
        unique_fields=["cluster", "start"],
        update_fields=["stored_at", "watched_seconds", "pools"],
    )
