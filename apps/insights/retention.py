"""Deleting history that is past its time."""

from datetime import UTC, datetime
from typing import Any

from django.db.models import QuerySet

from apps.clusters.models import Cluster
from apps.insights import measures
from apps.insights.models import (
    Bucket,
    Disruption,
    Gap,
    NodeLife,
    ReplicaDay,
    RunAccount,
    TrackedWorkload,
)

# Small enough that no delete holds SQLite's one write lock for long.
_BATCH = 5000


def prune(cluster: Cluster, now: float) -> None:
    def ago(seconds: float) -> datetime:
        return datetime.fromtimestamp(now - seconds, UTC)

    for seconds, kept_for in measures.TIERS.items():
        tier = Bucket.objects.filter(cluster=cluster, seconds=seconds)
        _delete(tier.filter(start__lt=now - kept_for - seconds))
    first_day = (now - measures.KEEP_REPLICAS_SECONDS) // measures.DAY
    _delete(ReplicaDay.objects.filter(workload__cluster=cluster, day__lt=first_day))
    _delete(
        Disruption.objects.filter(cluster=cluster, at__lt=ago(measures.KEEP_DISRUPTIONS_SECONDS))
    )
    _delete(
        NodeLife.objects.filter(cluster=cluster, removed_at__lt=ago(measures.KEEP_NODES_SECONDS))
    )
    oldest = ago(measures.KEEP_SECONDS + measures.DAY)
    _delete(Gap.objects.filter(cluster=cluster, end__lt=oldest.timestamp()))
    _delete(RunAccount.objects.filter(cluster=cluster, opened_at__lt=oldest))
    _delete(TrackedWorkload.objects.filter(cluster=cluster, seen_at__lt=oldest))


def _delete(rows: QuerySet[Any]) -> None:
    batch = rows.model.objects.filter(pk__in=rows.order_by().values("pk")[:_BATCH])
    while batch.all().delete()[0]:
        pass
