"""Runs: the list, one run as it happens, and starting, approving and cancelling."""

from typing import Any
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST, require_safe

from apps.accounts.access import Role, access_of
from apps.clusters.api.scope import requested_cluster
from apps.clusters.models import Cluster
from apps.clusters.services import load_catalog
from apps.dashboard.navigation import page_url
from apps.dashboard.pools import PoolStatus, pool_statuses
from apps.dashboard.run_report import RunReport
from apps.dashboard.views.scope import inventory_page, paged, refusal_shown
from apps.insights.services import realised_savings
from apps.policies.services import LIFT_TIME, policy_in_force
from apps.runs import services
from apps.runs.models import RUN_STATUSES, Run, Step
from apps.runs.services import Inventory, load_inventory
from karpweb.core.policy.windows import window_state

# A run that no worker has taken in this long probably has no worker.
SLOW_START_SECONDS = 30
# Karpenter is still terminating nodes after a run ends, and the cost falls as they go.
AFTERMATH_SECONDS = 300


def listed_runs(cluster: Cluster) -> QuerySet[Run]:
    """A null saving is unknown only if the run has a plan, or steps; otherwise there is none."""
    return cluster.runs.defer("plan", "planned_nodes", "upcoming_steps", "fenced_at").annotate(
        has_plan=Q(plan__isnull=False), has_steps=Exists(Step.objects.filter(run=OuterRef("pk")))
    )


def start_context(pools: list[PoolStatus]) -> dict[str, Any]:
    """For the Consolidate now button and its dialogs."""
    operable = [pool for pool in pools if pool.may_operate]
    label = "Consolidate now" if any(pool.takes_a_trigger for pool in operable) else "Dry run"
    return {"operable_pools": operable, "start_label": label, "lift_time": LIFT_TIME}


@inventory_page
def runs(request: HttpRequest, cluster: Cluster, inventory: Inventory) -> HttpResponse:
    found = listed_runs(cluster)
    pools = pool_statuses(cluster, inventory, access_of(request))
    if (pool := request.GET.get("nodepool")) in inventory.pool_names:
        found = found.filter(nodepool=pool)
    if (status := request.GET.get("status")) in list(Run.Status):
        found = found.filter(status=status)
    context = {
        "inventory": inventory,
        "statuses": RUN_STATUSES,
        "page": paged(request, found),
    }
    return render(request, "dashboard/runs.html", context | start_context(pools))


@require_safe
def run(request: HttpRequest, run_id: UUID) -> HttpResponse:
    shown, now = _visible_run(request, run_id), timezone.now()
    request.shown_cluster = shown.cluster.name  # type: ignore[attr-defined]
    waited_seconds = (now - shown.created_at).total_seconds()
    ended_seconds_ago = (now - (shown.finished_at or now)).total_seconds()
    is_recent = not shown.dry_run and ended_seconds_ago < AFTERMATH_SECONDS
    context = {
        "run": shown,
        "report": RunReport(shown),
        "catalog": load_catalog(shown.cluster),
        "savings": realised_savings(shown) if shown.is_finished and not shown.dry_run else None,
        "inventory": load_inventory(shown.cluster) if is_recent else None,
        "refresh_seconds": 2 if not shown.is_finished else 5 if is_recent else None,
        "is_slow": shown.status == Run.Status.PENDING and waited_seconds > SLOW_START_SECONDS,
        "may_operate": access_of(request).allows(Role.OPERATOR, shown.cluster.name, shown.nodepool),
        "page": paged(request, shown.events.order_by("-id")),
    }
    if shown.dry_run and shown.is_finished and shown.planned_nodes:
        policy, _ = policy_in_force(shown.cluster, shown.nodepool)
        context["cannot_carry_out"] = services.refusal_to_carry_out(shown)
        context["is_closed"] = not window_state(policy.windows, now.timestamp()).is_open
    return render(request, "dashboard/run.html", context)


@require_POST
def start(request: HttpRequest) -> HttpResponse:
    cluster, access = requested_cluster(request), access_of(request)
    nodepool = request.POST.get("nodepool", "")
    access.require(Role.OPERATOR, cluster.name, nodepool)
    with refusal_shown(request, "No run was started."):
        started = services.request_run(
            cluster,
            nodepool,
            actor=access.actor,
            dry_run="dry_run" in request.POST,
            ignore_windows="ignore_windows" in request.POST,
        )
        return _to_run(started)
    return redirect(page_url("dashboard:overview", cluster.name))


@require_POST
def approve(request: HttpRequest, run_id: UUID) -> HttpResponse:
    waiting, actor = _run_to_change(request, run_id)
    with refusal_shown(request, "Nothing was approved."):
        services.approve_run(waiting, actor)
    return _to_run(waiting)


@require_POST
def carry_out(request: HttpRequest, run_id: UUID) -> HttpResponse:
    shown, actor = _run_to_change(request, run_id)
    with refusal_shown(request, "No run was started."):
        shown = services.carry_out(shown, actor, ignore_windows="ignore_windows" in request.POST)
    return _to_run(shown)


@require_POST
def cancel(request: HttpRequest, run_id: UUID) -> HttpResponse:
    running, actor = _run_to_change(request, run_id)
    with refusal_shown(request, "Nothing was cancelled."):
        services.cancel_run(running, actor)
    return _to_run(running)


def _visible_run(request: HttpRequest, run_id: UUID) -> Run:
    visible = access_of(request).visible(Run.objects.select_related("cluster").defer("plan"))
    return get_object_or_404(visible, pk=run_id)


def _run_to_change(request: HttpRequest, run_id: UUID) -> tuple[Run, str]:
    found = _visible_run(request, run_id)
    return found, access_of(request).require(Role.OPERATOR, found.cluster.name, found.nodepool)


def _to_run(shown: Run) -> HttpResponse:
    return redirect(page_url("dashboard:run", shown.cluster.name, shown.pk))
