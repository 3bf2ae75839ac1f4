"""One workload's replicas over time, and who moved its pods."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from uuid import UUID

import numpy as np
from django.db.models import Q, QuerySet
from msgspec import Struct
from numpy.typing import NDArray

from apps.clusters.models import Cluster
from apps.insights import packing
from apps.insights.causes import EVICTION_CAUSES, Cause
from apps.insights.measures import DAY, MINUTE
from apps.insights.models import Disruption, ReplicaDay, TrackedWorkload
from apps.insights.periods import Period
from apps.insights.reports.history import Counts, Frame, History, Series, time_of
from apps.insights.reports.shares import share_series
from apps.runs.models import Run


class ReplicaSeries(Struct, kw_only=True):
    """`wanted` and `ready` are at the end of each step. Null also before the workload existed."""

    workload: str
    wanted: Counts
    ready: Counts
    fewest_ready: Counts
    pod_starts: Counts


class WorkloadReport(Frame, kw_only=True):
    workload: str
    replicas: ReplicaSeries
    pod_removals: dict[str, Counts]
    evictions: int
    removals_by_cause: dict[str, int]
    # `target` and `actual`, from 0 to 1. Empty if it asked for no spot share in the period.
    spot_share: dict[str, Series]


class PodRemoval(Struct, kw_only=True):
    at: datetime
    workload: str
    pod: str
    node: str
    nodepool: str | None
    cause: str
    reason: str | None
    # Null unless a run of ours is the cause and is still stored.
    run: UUID | None
    requested_by: str | None


def search(cluster: Cluster, text: str) -> QuerySet[TrackedWorkload]:
    """Finds the workloads whose `namespace/Kind/name` holds each word of the query."""
    found = TrackedWorkload.objects.filter(cluster=cluster)
    for word in text.replace("/", " ").split()[:8]:
        found = found.filter(key__icontains=word)
    return found.order_by("key")


def find(cluster: Cluster, text: str) -> TrackedWorkload | None:
    """The workload that someone means by its key, its name, or the name of one of its pods."""
    if exact := TrackedWorkload.objects.filter(cluster=cluster, key=text).first():
        return exact
    scope, _, name = text.strip().lower().rpartition("/")
    # A pod's name is its workload's, with a suffix or two.
    for stem in dict.fromkeys(name.rsplit("-", cuts)[0] for cuts in range(3)):
        matches = search(cluster, f"{scope}/{stem}")
        named = list(matches.filter(key__iendswith=f"/{stem}")[:2])
        if named := named or (list(matches[:2]) if stem == name else []):
            return named[0] if len(named) == 1 else None
    return None


def workload_report(history: History, workload: TrackedWorkload) -> WorkloadReport:
    period = history.period
    removals = removals_in(workload, period).order_by()
    by_cause = {cause: np.zeros(period.points, dtype=np.int64) for cause in Cause.values}
    for at, cause in removals.values_list("at", "cause"):
        by_cause[cause][period.index_of(at.timestamp())] += 1
    totals = {cause: int(by_cause[cause].sum()) for cause in Cause.values}
    return WorkloadReport(
        **history.frame(),
        workload=workload.key,
        replicas=replica_series(history, [workload])[0],
        pod_removals={cause: history.counts(by_cause[cause]) for cause in Cause.values},
        evictions=sum(totals[cause] for cause in EVICTION_CAUSES),
        removals_by_cause=totals,
        spot_share=share_series(history, workload.key),
    )


def removals_in(scope: Cluster | TrackedWorkload, period: Period) -> QuerySet[Disruption]:
    # Given both, SQLite would walk the whole cluster's index to find one workload's rows.
    owner = Q(cluster=scope) if isinstance(scope, Cluster) else Q(workload=scope)
    return Disruption.objects.filter(owner, period.holding("at")).select_related("workload")


def describe_removals(cluster: Cluster, rows: Iterable[Disruption]) -> list[PodRemoval]:
    rows = list(rows)
    runs = stored_runs(cluster, (row.run for row in rows))
    return [
        PodRemoval(
            at=time_of(row.at.timestamp()),
            workload=row.workload.key,
            pod=row.pod,
            node=row.node,
            nodepool=row.nodepool or None,
            cause=row.cause,
            reason=row.reason or None,
            run=UUID(row.run) if row.run in runs else None,
            requested_by=runs.get(row.run),
        )
        for row in rows
    ]


def stored_runs(cluster: Cluster, ids: Iterable[str]) -> dict[str, str]:
    """Who asked for each of these runs, for those that are still stored."""
    # One id that matches nothing, so that a page makes the same queries whatever it lists.
    wanted = {UUID(int=0)}
    for text in set(ids):
        with suppress(ValueError):
            wanted.add(UUID(text))
    runs = Run.objects.filter(cluster=cluster, pk__in=wanted).order_by()
    return {str(key): actor for key, actor in runs.values_list("pk", "requested_by")}


def replica_series(history: History, workloads: Sequence[TrackedWorkload]) -> list[ReplicaSeries]:
    start, end, *_ = history.period
    days = ReplicaDay.objects.filter(
        workload__in=[0, *(workload.pk for workload in workloads)],
        day__range=(int(start // DAY), int((end - 1) // DAY)),
    )
    entries = defaultdict(list)
    for workload, day, packed in days.order_by("day").values_list("workload", "day", "minutes"):
        rows = packing.unpack_rows(packed, packing.REPLICA_COLUMNS).astype(np.int64)
        rows[:, 0] = day * DAY + rows[:, 0] * MINUTE
        entries[workload].append(rows)
    return [_series(history, each.key, entries[each.pk]) for each in workloads]


def _series(history: History, key: str, days: list[NDArray[np.int64]]) -> ReplicaSeries:
    edges = np.array(history.period.edges)
    # An entry from before all time stands for "not known".
    unknown = np.array([[-DAY, -1, -1, -1, 0]])
    at, wanted, ready, fewest, starts = np.concatenate([unknown, *days]).T
    latest = np.searchsorted(at, edges) - 1
    last, opening = latest[1:], latest[:-1]
    # Every day on which the workload was seen has an entry of its own.
    is_known = (history.watched > 0) & (at[last] // DAY == edges[:-1] // DAY)

    inside = (at >= edges[0]) & (at < edges[-1])
    steps = np.searchsorted(edges, at[inside], side="right") - 1
    lowest = np.where(ready[opening] < 0, ready[last], ready[opening])
    np.minimum.at(lowest, steps, fewest[inside])
    started = np.bincount(steps, starts[inside], minlength=len(last))

    def masked(values: NDArray[np.int64] | NDArray[np.float64]) -> Counts:
        pairs = zip(values.tolist(), is_known.tolist(), strict=True)
        return [int(value) if known else None for value, known in pairs]

    return ReplicaSeries(
        workload=key,
        wanted=masked(wanted[last]),
        ready=masked(ready[last]),
        fewest_ready=masked(lowest),
        pod_starts=masked(started),
    )
