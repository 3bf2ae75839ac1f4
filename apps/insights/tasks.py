"""Deletes history that is past its time."""

import time
from datetime import UTC, datetime
from typing import Any

from django.db.models import QuerySet

from apps.clusters.models import Cluster
from apps.insights import measures, models
from karpweb.celery import HEAVY_QUEUE, periodic

# Small enough that no delete holds SQLite's one write lock for long.
_BATCH = 5000


@periodic(seconds=measures.HOUR, queue=HEAVY_QUEUE)
def prune_history() -> None:
    for cluster in Cluster.objects.all():
        prune(cluster, time.time())


def prune(cluster: Cluster, now: float) -> None:
    def ago(seconds: float) -> datetime:
        return datetime.fromtimestamp(now - seconds, UTC)

    for seconds in measures.TIERS:
        (first_kept, _), *month_starts = measures.kept_spans(seconds, now)
        old = models.Bucket.objects.filter(cluster=cluster, seconds=seconds, start__lt=first_kept)
        for start, end in month_starts:
            old = old.exclude(start__gte=start, start__lt=end)
        _delete(old)
    first_day = (now - measures.KEEP_REPLICAS_SECONDS) // measures.DAY
    _delete(models.ReplicaDay.objects.filter(workload__cluster=cluster, day__lt=first_day))
    _delete(models.SharePeriod.objects.filter(cluster=cluster, end__lt=first_day * measures.DAY))
    oldest_pod = ago(measures.KEEP_DISRUPTIONS_SECONDS)
    oldest_node = ago(measures.KEEP_NODES_SECONDS)
    _delete(models.Disruption.objects.filter(cluster=cluster, at__lt=oldest_pod))
    _delete(models.NodeLife.objects.filter(cluster=cluster, removed_at__lt=oldest_node))
    oldest = ago(measures.KEEP_SECONDS + measures.DAY)
    _delete(models.Gap.objects.filter(cluster=cluster, end__lt=oldest.timestamp()))
    _delete(models.RunAccount.objects.filter(cluster=cluster, opened_at__lt=oldest))
    _delete(models.TrackedWorkload.objects.filter(cluster=cluster, seen_at__lt=oldest))


def _delete(rows: QuerySet[Any]) -> None:
    batch = rows.model.objects.filter(pk__in=rows.order_by().values("pk")[:_BATCH])
    while batch.all().delete()[0]:
        pass
