"""Which stored buckets make up a period."""

from collections.abc import Iterator
from math import ceil, floor

from django.db.models import Q, QuerySet, Sum

from apps.clusters.models import Cluster
from apps.insights.measures import COARSEST, TIERS
from apps.insights.models import Bucket
from apps.insights.periods import Period


def as_recorded(cluster: Cluster, period: Period) -> Period:
    """Moves each end to the nearest edge of a bucket, so that adjacent periods still meet."""

    def nearest(moment: float) -> float:
        if moment % period.bucket_seconds == 0:
            return moment
        size = _finest_stored(cluster, moment)
        return size * (ceil(moment / size) if moment >= period.now else round(moment / size))

    start, end = nearest(period.start), nearest(period.end)
    if start >= end:
        # It is shorter than the buckets of its time.
        size = _finest_stored(cluster, period.start)
        start, end = floor(period.start / size) * size, ceil(period.end / size) * size
    return period._replace(start=start, end=end)


def buckets_in(cluster: Cluster, period: Period) -> QuerySet[Bucket]:
    """Whole steps are read from large buckets, and what is left at each end from smaller ones."""
    sizes = [size for size in reversed(TIERS) if size <= period.bucket_seconds]
    pieces = (
        Q(cluster=cluster, seconds=size, start__gte=first, start__lt=last)
        for size, first, last in _pieces(period.start, period.end, sizes)
    )
    return Bucket.objects.filter(Q(*pieces, _connector=Q.OR))


def _pieces(start: float, end: float, sizes: list[int]) -> Iterator[tuple[int, int, int]]:
    if start >= end:
        return
    size, *finer = sizes
    first, last = ceil(start / size) * size, floor(end / size) * size
    if first < last:
        yield size, first, last
    yield from _pieces(start, min(first, end), finer)
    yield from _pieces(max(first, last), end, finer)


def _finest_stored(cluster: Cluster, moment: float) -> int:
    """Asks the record and not `kept_spans`, since an earlier release kept less."""
    first = int(moment // COARSEST) * COARSEST
    around = Bucket.objects.filter(
        cluster=cluster, seconds__in=TIERS, start__gte=first, start__lt=first + COARSEST
    )
    watched = dict(around.values_list("seconds").annotate(Sum("watched_seconds")))
    return min(size for size in TIERS if watched.get(size, 0) > watched.get(COARSEST, 0) - 0.001)
