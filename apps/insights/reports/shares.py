"""Workloads' spot shares as they were."""

import numpy as np
from django.db.models import Q

from apps.insights.models import SharePeriod
from apps.insights.present import SpotShare
from apps.insights.reports.history import Array, History, Series


def shares_at_end(history: History) -> list[SpotShare]:
    """At the last moment of the period that we watched, furthest from their target first."""
    if (moment := history.last_watched_at) is None:
        return []
    if history.recording and moment >= history.recording.until:
        return history.last_seen.shares
    lasted = Q(end=None) | Q(end__gte=moment)
    rows = SharePeriod.objects.filter(lasted, cluster=history.cluster, start__lt=moment)
    return sorted((row.decoded() for row in rows), key=SpotShare.rank)


def share_series(history: History, workload: str) -> dict[str, Series]:
    """The `target` and the `actual` share of the workload's pods, over each step."""
    period, until = history.period, history.recording.until if history.recording else 0.0
    lasted = Q(end=None) | Q(end__gt=period.start)
    rows = SharePeriod.objects.filter(
        lasted, cluster=history.cluster, workload=workload, start__lt=period.end
    ).order_by("start", "pk")
    if not rows:
        return {}
    shares = [row.decoded() for row in rows]
    spans = np.array([(row.start, row.end or max(row.start, until)) for row in rows])

    def pod_seconds(field: str) -> Array:
        each = np.diff(spans)[:, 0] * [getattr(share, field) for share in shares]
        so_far = np.repeat([0, *each.cumsum()], 2)[1:-1]
        at_edges: Array = np.interp(period.edges, spans.ravel(), so_far)
        return np.diff(at_edges)

    def ratios(spot: str, on_demand: str) -> Series:
        pairs = zip(pod_seconds(spot).tolist(), pod_seconds(on_demand).tolist(), strict=True)
        return [round(part / (part + rest), 6) if part + rest else None for part, rest in pairs]

    return {
        "target": ratios("wanted_spot", "wanted_on_demand"),
        "actual": ratios("spot", "on_demand"),
    }
