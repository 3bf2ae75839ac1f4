"""The overview, and the pauses and breakers that are handled from it."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from apps.accounts.access import Role, access_of
from apps.clusters.api.scope import requested_cluster
from apps.clusters.models import Cluster
from apps.dashboard.blockers import rank_blockers
from apps.dashboard.navigation import page_url
from apps.dashboard.pools import (
    next_opening,
    pool_statuses,
    rotation_progress,
    verdict_on,
)
from apps.dashboard.templatetags.ui import clock_time
from apps.dashboard.views.runs import listed_runs, start_context
from apps.dashboard.views.scope import refusal_shown
from apps.insights.services import last_day_churn
from apps.policies.models import Pause
from apps.policies.services import (
    CANNOT_STOP,
    active_pauses,
    create_pause,
    end_pause,
    hold_fault,
    right_to_change,
    steering_status,
)
from apps.runs import services as runs
from apps.runs.services import load_advice, load_inventory
from karpweb.core.model.errors import InputError
from karpweb.core.policy.durations import parse_duration

LIST_LENGTH = 5
PAUSE_DURATIONS = ("15m", "30m", "1h", "2h", "4h", "8h", "12h", "1d", "3d", "7d", "30d")


@require_safe
def overview(request: HttpRequest) -> HttpResponse:
    cluster = requested_cluster(request)
    access, inventory = access_of(request), load_inventory(cluster)
    pools = pool_statuses(cluster, inventory, access) if inventory else []
    is_stopped = inventory is not None and inventory.machines.is_stopped
    context = {
        "pools": pools,
        "verdict": verdict_on(cluster, pools, is_stopped=is_stopped),
        "next_opening": next_opening(pools),
        "pauses": [
            (pause, access.allows(*right_to_change(pause, access.actor)))
            for pause in active_pauses(cluster).order_by("-expires_at")
        ],
        "may_pause_cluster": access.allows(Role.PAUSER, cluster.name),
        "pausable_pools": [pool for pool in pools if pool.may_pause],
        "pause_durations": PAUSE_DURATIONS,
        "cannot_stop": CANNOT_STOP,
        "hold_fault": hold_fault(cluster),
        "steering_fault": steering_status(cluster)[0],
        **start_context(pools),
    }
    # Pauses work, and so are shown, even before the cluster is read.
    if inventory is None:
        return render(request, "dashboard/unread.html", context)
    report = load_advice(cluster)
    figures = {
        "inventory": inventory,
        "potential": inventory.still_to_save(),
        "cpu_share": inventory.requested_share("cpu"),
        "memory_share": inventory.requested_share("memory"),
        "rotations": rotation_progress(cluster),
        "churn": last_day_churn(cluster),
        "causes": rank_blockers(inventory, report).causes[:LIST_LENGTH],
        "report": report,
        "advice": report.advice if report else [],
        "runs": listed_runs(cluster)[:LIST_LENGTH],
    }
    return render(request, "dashboard/overview.html", context | figures)


@require_POST
def pause(request: HttpRequest) -> HttpResponse:
    cluster, access = requested_cluster(request), access_of(request)
    nodepool = request.POST.get("nodepool") or None
    access.require(Role.PAUSER, cluster.name, nodepool)
    with refusal_shown(request, "Nothing was paused."):
        seconds = parse_duration(request.POST.get("duration"), "duration")
        reason = request.POST.get("reason", "").strip()
        if not reason:
            raise InputError("is required, so that others know when to resume", field="reason")
        made = create_pause(
            cluster, nodepool, duration_seconds=seconds, reason=reason, owner=access.actor
        )
        messages.success(request, f"Paused until {clock_time(made.expires_at)}.")
    return _to_overview(cluster)


@require_POST
def resume(request: HttpRequest, pause_id: int) -> HttpResponse:
    access = access_of(request)
    ending = get_object_or_404(access.visible(Pause.objects.all()), pk=pause_id)
    end_pause(ending, access.require(*right_to_change(ending, access.actor)))
    if active_pauses(ending.cluster, ending.nodepool or None).exists():
        messages.warning(request, "That pause has ended, but another is still on.")
    else:
        messages.success(request, "The pause has ended.")
    return _to_overview(ending.cluster)


@require_POST
def reset_breaker(request: HttpRequest, nodepool: str) -> HttpResponse:
    cluster, access = requested_cluster(request), access_of(request)
    access.require(Role.OPERATOR, cluster.name, nodepool)
    get_object_or_404(cluster.pool_states.all(), nodepool=nodepool)
    runs.reset_breaker(cluster, nodepool, access.actor)
    messages.success(request, f"The breaker of {nodepool} is reset.")
    return _to_overview(cluster)


def _to_overview(cluster: Cluster) -> HttpResponse:
    return redirect(page_url("dashboard:overview", cluster.name))
