"""How much moved, and why."""

from datetime import datetime

from msgspec import Struct

from apps.insights.causes import EVICTION_CAUSES, Cause
from apps.insights.measures import LIFETIME_BOUNDS, Measure
from apps.insights.models import NodeLife, TrackedWorkload
from apps.insights.reports.history import Counts, Frame, History, Series, time_of, total
from apps.insights.reports.schedule import ClosedSpan, PausedSpan, closed_spans, paused_spans
from apps.insights.reports.workloads import ReplicaSeries, replica_series

LISTED = 10
CHARTED = 8


class ChurnSummary(Struct, kw_only=True):
    """Evictions are the pods taken off their nodes by anything but their own workload."""

    evictions: int
    evictions_by_cause: dict[str, int]
    rollout_removals: int
    scaling_removals: int
    pod_starts: int
    launches: int
    removals: int
    needed_again: int
    runs: int
    watched_share: float


class LifetimeClass(Struct):
    """The removed nodes that lived at least `from_seconds`, and less than `until_seconds`."""

    from_seconds: int
    until_seconds: int | None
    nodes: int


class DisruptedWorkload(Struct):
    workload: str
    evictions: int
    replicas: int | None


class NeededAgain(Struct, kw_only=True):
    node: str
    nodepool: str
    instance_type: str
    cause: str
    needed_again_at: datetime
    # Since its removal; 0 if it had not quite gone.
    after_seconds: int
    needed_again_as: str


class ChurnReport(Frame, kw_only=True):
    summary: ChurnSummary
    pod_starts: Counts
    pod_removals: dict[str, Counts]
    node_launches: Counts
    node_removals: dict[str, Counts]
    runs: Counts
    # Of the whole cluster, whatever the NodePool.
    wanted_replicas: Series
    ready_replicas: Series
    workloads: list[ReplicaSeries]
    pauses: list[PausedSpan]
    closed: list[ClosedSpan]
    lifetimes: list[LifetimeClass]
    most_disrupted: list[DisruptedWorkload]
    needed_again: list[NeededAgain]


def churn_report(history: History) -> ChurnReport:
    disrupted = most_disrupted(history)
    return ChurnReport(
        **history.frame(),
        summary=churn_summary(history),
        pod_starts=history.counts(history.sum(Measure.POD_STARTS)),
        pod_removals=removals_by_cause(history, Measure.POD_REMOVALS),
        node_launches=history.counts(history.sum(Measure.LAUNCHES)),
        node_removals=removals_by_cause(history, Measure.NODE_REMOVALS),
        runs=history.counts(history.sum(Measure.RUNS)),
        wanted_replicas=history.means(history.cluster_sum(Measure.WANTED_REPLICAS)),
        ready_replicas=history.means(history.cluster_sum(Measure.READY_REPLICAS)),
        workloads=replica_series(history, _charted(history, list(disrupted))),
        pauses=paused_spans(history),
        closed=closed_spans(history),
        lifetimes=lifetimes(history),
        most_disrupted=listed(disrupted),
        needed_again=needed_again(history),
    )


def churn_summary(history: History) -> ChurnSummary:
    sums = history.sums(Measure.POD_REMOVALS)
    removed = {cause: total(sums[cause]) if cause in sums else 0 for cause in Cause.values}
    evictions = {cause.value: removed[cause] for cause in EVICTION_CAUSES}
    return ChurnSummary(
        evictions=sum(evictions.values()),
        evictions_by_cause=evictions,
        rollout_removals=removed[Cause.ROLLOUT],
        scaling_removals=removed[Cause.SCALING],
        pod_starts=total(history.sum(Measure.POD_STARTS)),
        launches=total(history.sum(Measure.LAUNCHES)),
        removals=total(history.sum(Measure.NODE_REMOVALS)),
        needed_again=total(history.sum(Measure.NEEDED_AGAIN)),
        runs=total(history.sum(Measure.RUNS)),
        watched_share=history.watched_share,
    )


def removals_by_cause(history: History, measure: Measure) -> dict[str, Counts]:
    sums, none = history.sums(measure), history.add([])
    causes = EVICTION_CAUSES if measure == Measure.NODE_REMOVALS else Cause
    return {cause.value: history.counts(sums.get(cause, none)) for cause in causes}


def lifetimes(history: History) -> list[LifetimeClass]:
    sums, none = history.sums(Measure.LIFETIMES), history.add([])
    bounds = zip((0, *LIFETIME_BOUNDS), (*LIFETIME_BOUNDS, None), strict=True)
    return [
        LifetimeClass(least, most, total(sums.get(str(index), none)))
        for index, (least, most) in enumerate(bounds)
    ]


def most_disrupted(history: History) -> dict[TrackedWorkload, int]:
    ranked = history.evictions_by_workload(LISTED)
    workloads = TrackedWorkload.objects.in_bulk([0, *(key for key, _ in ranked)])
    return {workloads[key]: evictions for key, evictions in ranked if key in workloads}


def listed(disrupted: dict[TrackedWorkload, int]) -> list[DisruptedWorkload]:
    return [DisruptedWorkload(each.key, count, each.replicas) for each, count in disrupted.items()]


def needed_again(history: History) -> list[NeededAgain]:
    lives = history.of_pool(NodeLife.objects.filter(cluster=history.cluster))
    lives = lives.filter(history.period.holding("needed_again_at"))
    return [
        NeededAgain(
            node=life.name,
            nodepool=life.nodepool,
            instance_type=life.instance_type,
            cause=life.cause or Cause.CONSOLIDATION,
            after_seconds=_seconds_between(life.removed_at, life.needed_again_at),
            needed_again_at=time_of(life.needed_again_at.timestamp()),
            needed_again_as=life.needed_again_as,
        )
        for life in lives.order_by("-needed_again_at")[:LISTED]
        if life.needed_again_at is not None
    ]


def _seconds_between(earlier: datetime | None, later: datetime) -> int:
    return max(0, round((later - (earlier or later)).total_seconds()))


def _charted(history: History, disrupted: list[TrackedWorkload]) -> list[TrackedWorkload]:
    """Picks the workloads to chart, from any pool: the most disrupted, then the largest."""
    chosen = [workload for workload in disrupted if workload.replicas is not None]
    if history.nodepool is None:
        scaled = TrackedWorkload.objects.filter(cluster=history.cluster, replicas__gt=0)
        chosen += scaled.order_by("-replicas", "pk")[:CHARTED]
    return list(dict.fromkeys(chosen))[:CHARTED]
