from typing import Any

import msgspec
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from apps.insights import export
from apps.insights.causes import Cause
from apps.insights.charts import CHARTS
from apps.insights.charts.money import MEASURES
from apps.insights.measures import KEEP_DISRUPTIONS_SECONDS
from apps.insights.reports import churn as churn_reports
from apps.insights.reports import savings, workloads
from apps.insights.reports.cost import GROUPINGS, cost_report
from apps.insights.reports.history import History, time_of
from apps.insights.reports.spot import spot_report
from apps.insights.services import choice_parameter, requested_history, text_parameter
from karpweb.core.model.errors import InputError

PAGE_SIZE = 25
LISTED = 10
REFRESH_SECONDS = 15


@require_safe
def churn(request: HttpRequest) -> HttpResponse:
    history = requested_history(request)
    context = {
        "summary": churn_reports.churn_summary(history),
        "disrupted": churn_reports.listed(churn_reports.most_disrupted(history)),
        "needed_again": churn_reports.needed_again(history),
    }
    return _page(request, "churn", history, context)


@require_safe
def spot(request: HttpRequest) -> HttpResponse:
    history = requested_history(request)
    report = spot_report(history)
    context = {
        "report": report,
        "measure": choice_parameter(request, "measure", MEASURES),
        "measures": MEASURES,
        "interruptions": sum(each.interruptions for each in report.interrupted),
        "interrupted": report.interrupted[:LISTED],
        "off_target": sum(share.drift != 0 for share in report.workloads),
        "page": Paginator(report.workloads, PAGE_SIZE).get_page(request.GET.get("page")),
    }
    return _page(request, "spot", history, context)


@require_safe
def cost(request: HttpRequest) -> HttpResponse:
    history = requested_history(request)
    report = cost_report(history, choice_parameter(request, "by", GROUPINGS), with_series=False)
    context = {
        "report": report,
        "groupings": GROUPINGS,
        "has_unpriced": any(report.unpriced_nodes) or report.unpriced_nodes_now,
        "runs": savings.describe_accounts(history, savings.accounts_in(history)[:LISTED]),
        "page": Paginator(report.by_namespace, 15).get_page(request.GET.get("page")),
    }
    return _page(request, "cost", history, context)


@require_safe
def cost_export(request: HttpRequest) -> HttpResponse:
    return export.cost_csv(requested_history(request), choice_parameter(request, "by", GROUPINGS))


@require_safe
def workload(request: HttpRequest) -> HttpResponse:
    history, name = requested_history(request), text_parameter(request, "name")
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
        return _page(request, "workloads", history, context)
    report, cause = workloads.workload_report(history, found), request.GET.get("cause")
    if cause in Cause.values:
        removals = removals.filter(cause=cause)
    page = Paginator(removals, PAGE_SIZE).get_page(number)
    ready = [count for count in report.replicas.fewest_ready if count is not None]
    context |= {
        "workload": found,
        "report": report,
        "cause": cause,
        "page": page,
        "removals": workloads.describe_removals(cluster, page),
        "fewest_ready": min(ready, default=None),
        "pod_starts": sum(filter(None, report.replicas.pod_starts)) if ready else None,
        "is_past_retention": history.period.now - history.period.start > KEEP_DISRUPTIONS_SECONDS,
    }
    return _page(request, "workload", history, context)


@require_safe
def chart(request: HttpRequest, name: str) -> HttpResponse:
    if name not in CHARTS:
        raise Http404("There is no such chart.")
    try:
        figure = CHARTS[name](requested_history(request), request)
    except InputError as error:
        return JsonResponse({"code": "invalid", "detail": str(error)}, status=400)
    return HttpResponse(msgspec.json.encode(figure), content_type="application/json")


def _page(request: HttpRequest, name: str, history: History, more: dict[str, Any]) -> HttpResponse:
    period = history.period
    context = {
        "history": history,
        "period": period,
        "start": time_of(period.start),
        "end": time_of(period.end if not period.label else period.now),
        "is_watched": bool(history.watched.any()),
        "refresh": REFRESH_SECONDS if period.label else None,
    }
    return render(request, f"insights/{name}.html", context | more)
