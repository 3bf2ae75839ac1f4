"""Finds the events to notify about. They come from the database, so a crash loses none."""

from collections.abc import Iterator
from datetime import timedelta

from django.conf import settings
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from apps.clusters.models import Cluster
from apps.operations.notifications import Notice
from apps.policies.models import Pause
from apps.policies.services import active_pauses
from apps.runs.models import Eviction, PoolState, Run
from apps.runs.services import rotation_statuses
from karpweb.core.model.wording import counted, listed

# Older news is dropped, such as when notifications are first turned on.
RECENT = timedelta(hours=1)
# Longer than an observer's failover or a restart of the API server.
STALE_FOR = timedelta(minutes=5)
# Many a Job ends, and many a PDB opens, within a day.
BLOCKED_FOR = timedelta(days=1)


def current_notices() -> Iterator[Notice]:
    for cluster in Cluster.objects.all():
        yield from _of_staleness(cluster)
        yield from _of_pauses(cluster)
        yield from _of_runs(cluster)
        yield from _of_breakers(cluster)
        yield from _of_rotations(cluster)


def _link(cluster: Cluster, page: str = "dashboard:overview", *args: object) -> str:
    if not settings.PUBLIC_URL:
        return ""
    return f"\n{settings.PUBLIC_URL}{reverse(page, args=args, query={'cluster': cluster.name})}"


def _of_staleness(cluster: Cluster) -> Iterator[Notice]:
    since = cluster.observed_at or cluster.created_at
    if timezone.now() - since > STALE_FOR:
        cause = cluster.error or "No observer is following it."
        body = f"No run starts, and new nodes get no holds. {cause}{_link(cluster)}"
        subject = f"{cluster.pk}/{since.timestamp()}"
        yield Notice("cluster_stale", subject, "warning", f"{cluster} is not being read", body)


def _of_pauses(cluster: Cluster) -> Iterator[Notice]:
    for pause in active_pauses(cluster):
        where = f"{cluster}/{pause.nodepool}" if pause.nodepool else cluster.name
        about = f"By {pause.owner}, until {pause.expires_at:%Y-%m-%d %H:%M} UTC: {pause.reason}"
        about += _link(cluster)
        if timezone.now() - pause.created_at < RECENT:
            yield Notice("pause_created", str(pause.pk), "info", f"{where} is paused", about)
        if pause.state == Pause.State.UNENFORCED:
            title, body = f"A pause of {where} is not holding", f"{pause.cause}\n{about}"
            yield Notice("pause_unenforced", str(pause.pk), "failure", title, body)


def _of_runs(cluster: Cluster) -> Iterator[Notice]:
    ended = Q(status__in=(Run.Status.FAILED, Run.Status.SUCCEEDED))
    ended &= Q(finished_at__gte=timezone.now() - RECENT)
    runs = cluster.runs.filter(ended | Q(status=Run.Status.AWAITING_APPROVAL), dry_run=False)
    for run in runs.order_by("created_at"):
        where, link = f"{cluster}/{run.nodepool}", _link(cluster, "dashboard:run", run.pk)
        if run.status == Run.Status.FAILED:
            title = f"A run in {where} failed"
            yield Notice("run_failed", str(run.pk), "failure", title, run.message + link)
        elif run.status == Run.Status.SUCCEEDED:
            evicted = run.evictions.exclude(state=Eviction.State.INTENDED).count()
            body = f"Pods evicted: {evicted}. {_savings(run.realised_savings_per_hour)}{link}"
            yield Notice("run_succeeded", str(run.pk), "success", f"A run in {where} ended", body)
        elif plan := run.planned:
            title = f"A run in {where} awaits approval"
            body = f"Nodes to remove: {len(plan.removed_nodes)}. Pods to evict: {plan.evictions}. "
            body += _savings(run.planned_savings_per_hour) + link
            subject = f"{run.pk}/{run.approval_expires_at}"
            yield Notice("approval_needed", subject, "info", title, body)


def _savings(usd_per_hour: float | None) -> str:
    if usd_per_hour is None:
        return "Saving: unknown."
    return f"{'Added cost' if usd_per_hour < 0 else 'Saving'}: {abs(usd_per_hour):.3f} USD an hour."


def _of_breakers(cluster: Cluster) -> Iterator[Notice]:
    for state in PoolState.objects.filter(cluster=cluster, breaker_until__gt=timezone.now()):
        until = f"before {state.breaker_until:%Y-%m-%d %H:%M} UTC unless"
        title, subject = f"The breaker of {state} tripped", f"{state.pk}/{state.breaker_until}"
        if state.breaker.is_halted:
            until, subject = "until", f"{state.pk}/{state.failed_at}"
        body = f"{state.breaker_reason} No run starts {until} it is reset."
        yield Notice("breaker_tripped", subject, "warning", title, body + _link(cluster))


def _of_rotations(cluster: Cluster) -> Iterator[Notice]:
    """Each is repeated once a day for as long as it holds."""
    for each in () if cluster.is_stale else rotation_statuses(cluster):
        where, link = f"{cluster}/{each.nodepool}", _link(cluster)
        subject = f"{cluster.pk}/{each.nodepool}/{timezone.now():%Y-%m-%d}"
        if each.now - (each.blocked_since or each.now) > BLOCKED_FOR.total_seconds():
            title = f"{counted(len(each.blocked), 'node')} in {where} cannot be replaced"
            lines = (f"{node.name}: {node.blockers[0].message}" for node, _ in each.blocked[:5])
            yield Notice("rotation_blocked", subject, "warning", title, "\n".join(lines) + link)
        if each.warnings:
            title, body = f"Nodes in {where} may not be replaced in time", " ".join(each.warnings)
            yield Notice("rotation_late", subject, "warning", title, body + link)
        if late := each.past_deadline:
            title = f"{counted(len(late), 'node')} in {where} passed driftDeadline"
            body = f"Unless the pool is paused or stopped, Karpenter may replace {listed(late)}."
            yield Notice("drift_deadline_passed", subject, "warning", title, body + link)
