"""Each chart of the history pages, by the name in its address."""

from collections.abc import Callable

from django.http import Http404, HttpRequest

from apps.insights.charts import churn, demand, money
from apps.insights.charts.drawing import Json
from apps.insights.charts.money import MEASURES
from apps.insights.models import TrackedWorkload
from apps.insights.reports.cost import GROUPINGS
from apps.insights.reports.history import History
from apps.insights.reports.workloads import WorkloadReport, workload_report
from apps.insights.services import choice_parameter, text_parameter


def _workload(history: History, request: HttpRequest) -> WorkloadReport:
    key = text_parameter(request, "name")
    workload = TrackedWorkload.objects.filter(cluster=history.cluster, key=key).first()
    if workload is None:
        raise Http404("No such workload has been recorded.")
    return workload_report(history, workload)


CHARTS: dict[str, Callable[[History, HttpRequest], Json]] = {
    "churn": lambda history, _: churn.timeline(history),
    "churn-causes": lambda history, _: churn.evictions(history),
    "pod-turnover": lambda history, _: churn.pod_turnover(history),
    "node-removals": lambda history, _: churn.node_removals(history),
    "consolidations": lambda history, _: churn.consolidations(history),
    "demand": lambda history, _: demand.demand(history),
    "lifetimes": lambda history, _: churn.lifetimes(history),
    "spot": lambda history, ask: money.capacity(
        history, choice_parameter(ask, "measure", MEASURES)
    ),
    "spot-share": lambda history, _: money.spot_share(history),
    "interruptions": lambda history, _: money.interruptions(history),
    "reservations": lambda history, _: money.reservations(history),
    "cost": lambda history, ask: money.cost(history, choice_parameter(ask, "by", GROUPINGS)),
    "savings": lambda history, _: money.realised_savings(history),
    "workload-replicas": lambda history, ask: churn.workload_replicas(_workload(history, ask)),
    "workload-share": lambda history, ask: churn.workload_share(_workload(history, ask)),
    "workload-removals": lambda history, ask: churn.workload_removals(_workload(history, ask)),
}
