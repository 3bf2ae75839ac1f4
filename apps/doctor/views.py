from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from apps.clusters.api.scope import requested_cluster
from apps.doctor.examination import examine_cluster
from karpweb.core.doctor.facts import Severity

TONES = {
    Severity.PROBLEM: "bad",
    Severity.WARNING: "warn",
    Severity.NOTE: "info",
    Severity.OK: "ok",
}


@require_safe
def report(request: HttpRequest) -> HttpResponse:
    cluster = requested_cluster(request)
    result = examine_cluster(cluster)
    rows = [(finding, TONES[finding.severity]) for finding in result.findings]
    context = {"report": result, "rows": rows, "is_simulated": cluster.is_simulated}
    return render(request, "doctor/report.html", context)
