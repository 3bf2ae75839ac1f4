from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.http import require_safe

from apps.accounts.access import access_of
from apps.insights.services import choice_parameter, csv_download, text_parameter
from apps.replays.monthly.export import TABLES
from apps.replays.monthly.report import MonthlyReport, monthly_report, stored_months


@require_safe
def page(request: HttpRequest) -> HttpResponse:
    report = _requested_report(request)
    zone = report.start.tzinfo
    context = {
        "report": report,
        "months": sorted({report.start, *stored_months(access_of(request), zone)}, reverse=True),
        "zone": str(zone),
        "zones": dict.fromkeys(("UTC", timezone.get_current_timezone_name(), str(zone))),
    }
    return render(request, "replays/monthly.html", context)


@require_safe
def export(request: HttpRequest) -> HttpResponse:
    report, table = _requested_report(request), choice_parameter(request, "table", TABLES)
    name = f"karpweb-report-{report.start:%Y-%m}-{report.start.tzinfo}-{table}"
    return csv_download(name, TABLES[table](report))


def _requested_report(request: HttpRequest) -> MonthlyReport:
    month, zone = (text_parameter(request, name) for name in ("month", "zone"))
    return monthly_report(access_of(request), month, zone)
