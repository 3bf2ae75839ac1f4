"""A range of a cluster's recorded past, as a scenario."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from statistics import median

from django.db.models import Max, Min, QuerySet
from msgspec.structs import replace

from apps.accounts.models import AuditEntry
from apps.clusters.blobs import unpacked
from apps.clusters.models import Cluster
from apps.clusters.services import load_catalog
from apps.policies.models import PolicyRevision
from apps.replays.models import RecordedStretch
from apps.runs.models import Run
from karpweb.core.model.errors import InputError
from karpweb.core.policy import DAY, MINUTE
from karpweb.core.policy.durations import format_duration, format_time
from karpweb.core.policy.spans import Span
from karpweb.simulation.cluster.conditions import Timings
from karpweb.simulation.replay.playing import check_prices
from karpweb.simulation.scenarios.demand import Control, Pause, Scenario, SetPolicy, Trigger
from karpweb.simulation.scenarios.demo import DEMO_TIMINGS
from karpweb.simulation.scenarios.library import MAX_DAYS
from karpweb.simulation.scenarios.recording import Stretch, joined

KEEP_SECONDS = (MAX_DAYS + 4) * DAY


def recorded_range(cluster: Cluster) -> Span | None:
    """The range of time for which a cluster's demand is recorded."""
    rows = RecordedStretch.objects.filter(cluster=cluster)
    start = rows.filter(has_keyframe=True).aggregate(at=Min("started_at"))["at"]
    return None if start is None else Span(start, rows.aggregate(at=Max("ended_at"))["at"])


def history_scenario(
    cluster: Cluster, start: float | None = None, end: float | None = None, seed: int = 1
) -> tuple[Scenario, list[str]]:
    """The recorded part of the range, by default the last week, as a scenario with notes."""
    start, end = _within_record(cluster, start, end)
    rows = RecordedStretch.objects.filter(cluster=cluster)
    first = rows.filter(has_keyframe=True, started_at__lte=start).last()
    assert first is not None
    stretches = list(rows.filter(started_at__gte=first.started_at, started_at__lt=end))
    stretches = stretches[stretches.index(first) :]
    snapshot, demand = joined(unpacked(row.data, Stretch) for row in stretches)
    scenario = Scenario(
        name="history",
        snapshot=snapshot,
        catalog=replace(load_catalog(cluster), setbacks=()),
        demand=[each for each in demand if each.at < end],
        end=end,
        seed=seed,
        timings=_timings(cluster, stretches),
        controls=sorted(_controls(cluster, snapshot.taken_at, end), key=lambda each: each.at),
        lead_in_seconds=start - snapshot.taken_at,
    )
    if not scenario.catalog.offerings:
        raise InputError("the cluster has no prices; load a catalog first", field="catalog")
    check_prices(scenario)
    return scenario, list(_notes(stretches, start, end))


def forget_before(cluster: Cluster, moment: float) -> None:
    """Deletes older recordings, but keeps the keyframe that `moment` is reached from."""
    rows = RecordedStretch.objects.filter(cluster=cluster)
    keyframes = rows.filter(has_keyframe=True, started_at__lte=moment)
    if (first_kept := keyframes.aggregate(at=Max("started_at"))["at"]) is not None:
        rows.filter(started_at__lt=first_kept).delete()


def _within_record(cluster: Cluster, start: float | None, end: float | None) -> Span:
    if start is not None and end is not None and end <= start:
        raise InputError("must be after the start", field="end")
    if (recorded := recorded_range(cluster)) is None:
        raise InputError("nothing is recorded yet; try a built-in scenario", field="source")
    end = recorded.end if end is None else min(end, recorded.end)
    start = max(end - 7 * DAY if start is None else start, recorded.start)
    if end - start < MINUTE:
        span = f"{format_time(recorded.start)} to {format_time(recorded.end)}"
        raise InputError(f"under a minute of this range is in the record, {span}", field="start")
    if end - start > MAX_DAYS * DAY:
        raise InputError(f"the range may span at most {MAX_DAYS} days", field="start")
    return Span(start, end)


def _timings(cluster: Cluster, stretches: Sequence[RecordedStretch]) -> Timings:
    if cluster.is_simulated:
        return DEMO_TIMINGS
    timings = Timings()
    if launches := [row.launch_seconds for row in stretches if row.launch_seconds is not None]:
        seconds = median(launches)
        timings = replace(
            timings,
            register_seconds=0.7 * seconds,
            initialize_seconds=seconds,
            terminate_seconds=min(seconds, timings.terminate_seconds),
        )
    if starts := [row.pod_start_seconds for row in stretches if row.pod_start_seconds is not None]:
        seconds = median(starts)
        stop_seconds = min(seconds, timings.pod_stop_seconds)
        timings = replace(timings, pod_start_seconds=seconds, pod_stop_seconds=stop_seconds)
    return timings


def _controls(cluster: Cluster, start: float, end: float) -> Iterator[Control]:
    since, until = (datetime.fromtimestamp(each, UTC) for each in (start, end))
    revisions: QuerySet[PolicyRevision] = PolicyRevision.objects.filter(policy__cluster=cluster)
    for revision in revisions.filter(created_at__lt=until).select_related("policy").order_by("id"):
        yield SetPolicy(
            revision.created_at.timestamp(), revision.policy.nodepool, revision.resolved
        )
    deletions = AuditEntry.objects.filter(cluster=cluster.name, action="policy.delete")
    for entry in deletions.filter(at__lt=until):
        yield SetPolicy(entry.at.timestamp(), entry.nodepool, None)
    for pause in cluster.pauses.filter(created_at__lt=until, expires_at__gt=since):
        yield Pause(*pause.span, pause.nodepool)
    triggered = Run.objects.filter(cluster=cluster, cause=Run.Cause.TRIGGER, dry_run=False)
    for run in triggered.filter(created_at__range=(since, until)).defer("plan", "planned_nodes"):
        yield Trigger(run.created_at.timestamp(), run.nodepool, run.ignore_windows)


def _notes(stretches: Sequence[RecordedStretch], start: float, end: float) -> Iterator[str]:
    seen = sum(max(0.0, min(row.ended_at, end) - max(row.started_at, start)) for row in stretches)
    if (missed := end - start - seen) > MINUTE:
        length = format_duration(missed // MINUTE * MINUTE)
        yield f"{length} of this range was not observed. Demand stands still through each gap."
    if end - start < DAY:
        yield "The range is shorter than a day, so it shows no whole daily cycle."
