from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from apps.accounts.access import access_of
from apps.insights.services import choice_parameter, csv_download
from apps.replays.monthly.export import TABLES
from apps.replays.monthly.report import monthly_report, stored_months


@require_safe
def page(request: HttpRequest) -> HttpResponse:
    access = access_of(request)
    report = monthly_report(access, request.GET.get("month", ""))
    months = sorted({report.start, *stored_months(access)}, reverse=True)
    return render(request, "replays/monthly.html", {"report": report, "months": months})


@require_safe
def export(request: HttpRequest) -> HttpResponse:
    report = monthly_report(access_of(request), request.GET.get("month", ""))
    table = choice_parameter(request, "table", TABLES)
    return csv_download(f"karpweb-report-{report.start:%Y-%m}-{table}", TABLES[table](report))
