from collections.abc import Callable
from functools import wraps
from typing import Any
from urllib.parse import urlencode

import msgspec
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_safe

from apps.insights import export
from apps.insights.causes import Cause
from apps.insights.charts import CHARTS
from apps.insights.charts.money import MEASURES
from apps.insights.measures import KEEP_DISRUPTIONS_SECONDS, MINUTE
from apps.insights.periods import zoneless_times
from apps.insights.reports import churn as churn_reports
from apps.insights.reports import savings, workloads
from apps.insights.reports.cost import GROUPINGS, Amount, CostLine, cost_report
from apps.insights.reports.history import History, time_of
from apps.insights.reports.shares import shares_at_end
from apps.insights.reports.spot import spot_report
from apps.insights.services import (
    PERIOD_FIELDS,
    choice_parameter,
    requested_history,
    text_parameter,
)
from karpweb.core.model.errors import InputError

PAGE_SIZE = 25
LISTED = 10
REFRESH_SECONDS = 15

# The name of a template, and its context.
Content = tuple[str, dict[str, Any]]


def _history_page(
    content_of: Callable[[HttpRequest, History], Content],
) -> Callable[[HttpRequest], HttpResponse]:
    @require_safe
    @wraps(content_of)
    def view(request: HttpRequest) -> HttpResponse:
        try:
            history = requested_history(request)
        except InputError as error:
            if error.field not in PERIOD_FIELDS:
                raise
            return render(request, "insights/page.html", {"error": error}, status=400)
        # So that the address shows everyone the same instants.
        if instants := zoneless_times(request.GET.dict()):
            return redirect(f"{request.path}?{urlencode(request.GET.dict() | instants, safe=':')}")
        name, context = content_of(request, history)
        return render(request, f"insights/{name}.html", _period_context(history) | context)

    return view


def _period_context(history: History) -> dict[str, Any]:
    period, asked = history.period, history.asked
    return {
        "history": history,
        "period": period,
        "start": time_of(period.start),
        "end": time_of(period.now if period.label else period.end),
        "is_rounded": max(abs(period.start - asked.start), abs(period.end - asked.end)) >= MINUTE,
        "is_watched": bool(history.watched.any()),
        "refresh": None if period.is_past else REFRESH_SECONDS,
    }


@_history_page
def churn(request: HttpRequest, history: History) -> Content:
    return "churn", {
        "summary": churn_reports.churn_summary(history),
        "disrupted": churn_reports.listed(churn_reports.most_disrupted(history)),
        "needed_again": churn_reports.needed_again(history),
    }


@_history_page
def spot(request: HttpRequest, history: History) -> Content:
    report = spot_report(history)
    return "spot", {
        "report": report,
        "measure": choice_parameter(request, "measure", MEASURES),
        "measures": MEASURES,
        "interruptions": sum(each.interruptions for each in report.interrupted),
        "interrupted": report.interrupted[:LISTED],
        "had_slots": any(report.used_reserved_slots + report.idle_reserved_slots),
        "off_target": sum(share.drift != 0 for share in report.workloads_at_end),
        "page": Paginator(report.workloads_at_end, PAGE_SIZE).get_page(request.GET.get("page")),
    }


@_history_page
def cost(request: HttpRequest, history: History) -> Content:
    report = cost_report(history, choice_parameter(request, "by", GROUPINGS), with_series=False)

    def shown(lines: list[CostLine]) -> list[CostLine]:
        """Leaves out of a past range what came only after it."""
        return [it for it in lines if not history.period.is_past or it.spent != Amount(0, 0)]

    return "cost", {
        "report": report,
        "by_nodepool": shown(report.by_nodepool),
        "by_capacity_type": shown(report.by_capacity_type),
        "groupings": GROUPINGS,
        "had_unpriced": any(report.unpriced_nodes),
        "unpriced_now": 0 if history.period.is_past else report.unpriced_nodes_now,
        "runs": savings.describe_accounts(history, savings.accounts_in(history)[:LISTED]),
        "page": Paginator(shown(report.by_namespace), 15).get_page(request.GET.get("page")),
    }


@require_safe
def cost_export(request: HttpRequest) -> HttpResponse:
    return export.cost_csv(requested_history(request), choice_parameter(request, "by", GROUPINGS))


@_history_page
def workload(request: HttpRequest, history: History) -> Content:
    name = text_parameter(request, "name")
    cluster, number = history.cluster, request.GET.get("page")
    found = workloads.find(cluster, name) if name else None
    removals = workloads.removals_in(found or cluster, history.period)
    context: dict[str, Any] = {"name": name}
    if found is None:
        if name:
            context["page"] = Paginator(workloads.search(cluster, name), PAGE_SIZE).get_page(number)
        else:
            context["disrupted"] = churn_reports.listed(churn_reports.most_disrupted(history))
            context["removals"] = workloads.describe_removals(cluster, removals[:PAGE_SIZE])
        return "workloads", context
    report, cause = workloads.workload_report(history, found), request.GET.get("cause")
    if cause in Cause.values:
        removals = removals.filter(cause=cause)
    page = Paginator(removals, PAGE_SIZE).get_page(number)
    wanted = [count for count in report.replicas.wanted if count is not None]
    ready = [count for count in report.replicas.fewest_ready if count is not None]
    return "workload", context | {
        "workload": found,
        "report": report,
        "cause": cause,
        "page": page,
        "removals": workloads.describe_removals(cluster, page),
        "share": next((it for it in shares_at_end(history) if it.workload == found.key), None),
        "wanted": wanted[-1] if wanted else None,
        "fewest_ready": min(ready, default=None),
        "pod_starts": sum(filter(None, report.replicas.pod_starts)) if ready else None,
        "is_past_retention": history.period.now - history.period.start > KEEP_DISRUPTIONS_SECONDS,
    }


@require_safe
def chart(request: HttpRequest, name: str) -> HttpResponse:
    if name not in CHARTS:
        raise Http404("There is no such chart.")
    try:
        figure = CHARTS[name](requested_history(request), request)
    except InputError as error:
        return JsonResponse({"code": "invalid", "detail": str(error)}, status=400)
    return HttpResponse(msgspec.json.encode(figure), content_type="application/json")
