"""One calendar for each pool: windows, pauses, Karpenter's budgets, expiries and rotations."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from apps.clusters.models import Cluster
from apps.clusters.services import load_machines
from apps.policies.models import Pause
from apps.policies.services import policies_of, preview_windows
from apps.runs.rotations import RotationStatus, rotation_statuses
from karpweb.core.eligibility.rotation import Outgoing
from karpweb.core.model.errors import InputError
from karpweb.core.model.expiry import expiries_in
from karpweb.core.model.objects import NodePool
from karpweb.core.model.snapshot import Snapshot
from karpweb.core.model.wording import counted
from karpweb.core.policy import DAY, DEFAULT_POLICY, Policy, budgets
from karpweb.core.policy.durations import format_duration, format_time
from karpweb.core.policy.spans import Span, clipped, merged, without
from karpweb.core.policy.windows import describe, open_spans, spans_of

MAX_SCHEDULE_SECONDS = 62 * DAY
MAX_ENTRIES_PER_KIND = 2000
KINDS = (
    "open",
    "allow",
    "deny",
    "pause",
    "budget",
    "zero-budget",
    "unbudgeted",
    "expiry",
    "rotation",
)


class ScheduleEntry(NamedTuple):
    """`open` is what the windows and pauses leave. An expiry ends as it starts."""

    kind: str
    start: datetime
    end: datetime
    description: str


class ScheduleWarning(NamedTuple):
    code: str
    message: str


class PoolSchedule(NamedTuple):
    nodepool: str
    mode: str
    entries: list[ScheduleEntry]
    warnings: list[ScheduleWarning]


def schedule_of(
    cluster: Cluster, start: datetime, end: datetime, nodepool: str | None = None
) -> list[PoolSchedule]:
    span = Span(start.timestamp(), end.timestamp())
    if not 0 < span.end - span.start <= MAX_SCHEDULE_SECONDS:
        raise InputError("must be after start, by 62 days at most", field="end")
    check_year(start)
    snapshot, policies = load_machines(cluster) or Snapshot(), policies_of(cluster)
    names = sorted({*snapshot.nodepools, *policies})
    if nodepool and nodepool not in names:
        raise InputError(f"cluster {cluster} has no NodePool {nodepool!r}", field="nodepool")
    pauses = list(Pause.objects.filter(cluster=cluster, created_at__lt=end, expires_at__gt=start))
    rotations = {each.nodepool: each for each in rotation_statuses(cluster, nodepool or "")}
    return [
        _pool_schedule(
            name, policies.get(name, DEFAULT_POLICY), snapshot, pauses, rotations.get(name), span
        )
        for name in ([nodepool] if nodepool else names)
    ]


def check_year(start: datetime) -> None:
    if not 1973 <= start.year <= 2999:
        raise InputError("must be in the years 1973 to 2999", field="start")


def _pool_schedule(
    name: str,
    policy: Policy,
    snapshot: Snapshot,
    pauses: list[Pause],
    rotation: RotationStatus | None,
    span: Span,
) -> PoolSchedule:
    entries = [*_window_entries(policy, span), *_pause_entries(name, pauses, span)]
    paused = merged(_span_of(each) for each in entries if each.kind == "pause")
    opened = [] if policy.fault else without(open_spans(policy.windows, *span), paused)
    entries += (_entry("open", each, "Open") for each in opened)
    warnings = [
        ScheduleWarning("windows", text) for text in preview_windows(policy, span.start).warnings
    ]
    frozen = without([span], opened)
    if (pool := snapshot.nodepools.get(name)) is not None:
        spans = budgets.budget_spans(pool, *span)
        gaps = budgets.unbudgeted_spans(pool, *span, budgets.UNDERUTILIZED)
        entries += map(_budget_entry, spans)
        entries += (_entry("unbudgeted", each, "No budget is active") for each in gaps)
        warnings += _budget_warnings(pool, span)
        frozen = merged([*frozen, *(each[:2] for each in spans if _is_freeze(each))])
    in_time = set()
    if rotation is not None:
        entries += _rotation_entries(rotation, span)
        warnings += (ScheduleWarning("rotation-late", text) for text in rotation.warnings)
        if policy.interval_seconds is not None:
            in_time = {
                node.name
                for node, window, fits in rotation.slots
                if window and fits and window.start < (node.claim.expires_at or 0)
            }
    for node, moment in expiries_in(snapshot, *span):
        if node.nodepool == name and node.name not in in_time:
            entries.append(_entry("expiry", Span(moment, moment), f"{node.name} expires"))
            if any(start <= moment < end for start, end in frozen):
                message = f"{node.name} expires at {format_time(moment)}, inside a freeze."
                remedy = "No hold stops that" + (
                    "." if policy.rotate_before_seconds else "; see rotateBefore."
                )
                warnings.append(ScheduleWarning("expiry-in-freeze", f"{message} {remedy}"))
    shown = _first_of_each_kind(entries)
    if len(shown) < len(entries):
        message = f"Only the first {MAX_ENTRIES_PER_KIND} entries of each kind are listed."
        warnings.append(ScheduleWarning("truncated", message))
    return PoolSchedule(name, policy.mode.value, shown, warnings)


def _window_entries(policy: Policy, span: Span) -> Iterator[ScheduleEntry]:
    for window in policy.windows:
        kind, label = "allow" if window.allow else "deny", describe(window)
        yield from (_entry(kind, each, label) for each in spans_of(window, *span))


def _rotation_entries(rotation: RotationStatus, span: Span) -> Iterator[ScheduleEntry]:
    """One for each stretch of work, which may be that of several nodes."""
    planned = sorted((it for it in rotation.slots if it.window), key=lambda it: it.window or ())
    batches: list[tuple[Span, list[Outgoing]]] = []
    for node, window, _ in planned:
        assert window is not None
        start, nodes = window.start, [node]
        if batches and start < batches[-1][0].end:
            (start, _), earlier = batches.pop()
            nodes += earlier
        end = min(window.end, start + rotation.timetable.seconds_for(len(nodes)))
        batches.append((Span(start, end), nodes))
    for whole, nodes in batches:
        counts = Counter(node.reason for node in nodes).items()
        label = "Replace " + " and ".join(counted(n, f"{reason} node") for reason, n in counts)
        yield from (_entry("rotation", each, label) for each in clipped([whole], *span))


def _pause_entries(nodepool: str, pauses: list[Pause], span: Span) -> Iterator[ScheduleEntry]:
    for pause in pauses:
        if pause.nodepool in ("", nodepool):
            label = f"Paused by {pause.owner}: {pause.reason}"
            yield from (_entry("pause", each, label) for each in clipped([pause.span], *span))


def _budget_warnings(pool: NodePool, span: Span) -> Iterator[ScheduleWarning]:
    if fault := budgets.budget_fault(pool):
        message = f"Karpenter cannot read a budget, so it allows no disruption: {fault}."
        yield ScheduleWarning("bad-budget", message)
    reasons_by_gaps: dict[tuple[Span, ...], list[str]] = {}
    for reason in budgets.REASONS:
        if gaps := tuple(budgets.unbudgeted_spans(pool, *span, reason)):
            reasons_by_gaps.setdefault(gaps, []).append(reason)
    for gaps, reasons in reasons_by_gaps.items():
        total = format_duration(-(-sum(end - start for start, end in gaps) // 60) * 60)
        yield ScheduleWarning(
            "no-active-budget",
            f"For {total} of this period, first at {format_time(gaps[0].start)}, no budget is "
            f"active for {', '.join(reasons)}: any number of nodes may go at once. "
            "Add a budget without a schedule.",
        )


def _budget_entry(span: budgets.BudgetSpan) -> ScheduleEntry:
    budget = span.budget
    stops = budgets.applies(budget, budgets.UNDERUTILIZED) and not budgets.scaled(budget.nodes, 1)
    reasons = f" ({', '.join(budget.reasons)})" if budget.reasons else ""
    label = f"At most {budget.nodes} of the nodes at once{reasons}"
    return _entry("zero-budget" if stops else "budget", Span(span.start, span.end), label)


def _is_freeze(span: budgets.BudgetSpan) -> bool:
    return bool(span.budget.schedule) and budgets.scaled(span.budget.nodes, 1) == 0


def _first_of_each_kind(entries: list[ScheduleEntry]) -> list[ScheduleEntry]:
    ordered = sorted(entries, key=lambda entry: entry.start)
    by_kind = ([entry for entry in ordered if entry.kind == kind] for kind in KINDS)
    return [entry for group in by_kind for entry in group[:MAX_ENTRIES_PER_KIND]]


def _entry(kind: str, span: Span, label: str) -> ScheduleEntry:
    start, end = (datetime.fromtimestamp(moment, UTC) for moment in span)
    return ScheduleEntry(kind, start, end, label)


def _span_of(entry: ScheduleEntry) -> Span:
    return Span(entry.start.timestamp(), entry.end.timestamp())
