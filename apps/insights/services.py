"""History for other apps, and the history that a request asks for."""

from collections.abc import Collection
from datetime import UTC, datetime

from django.http import HttpRequest
from rest_framework.request import Request

from apps.clusters.api.scope import requested_cluster
from apps.clusters.models import Cluster
from apps.insights.causes import Cause
from apps.insights.export import as_text, csv_download
from apps.insights.measures import DAY, HOUR, KEEP_SECONDS
from apps.insights.models import NodeLife, Recording, RunAccount
from apps.insights.periods import period_of
from apps.insights.reports.churn import ChurnSummary, churn_summary
from apps.insights.reports.cost import NO_POOL
from apps.insights.reports.history import History
from apps.insights.reports.savings import (
    RunSavings,
    describe_account,
    has_fresh_plan,
    possible_saving,
    saving_now,
)
from apps.insights.reports.totals import PoolTotals, StepTotals, Summable, totals_by_step
from apps.runs.models import Run
from karpweb.core.model.errors import InputError

MAX_FILTER_LENGTH = 400
PERIOD_FIELDS = ("range", "start", "end", "step")


def last_day_churn(cluster: Cluster) -> ChurnSummary | None:
    """Summarizes the last 24 hours, or returns None if we did not watch at all."""
    history = History(cluster, period_of({"range": "24h"}))
    return churn_summary(history) if history.watched.any() else None


def realised_per_hour(cluster: Cluster) -> dict[str, float]:
    return saving_now(History(cluster, period_of({})))


def nodes_rotated_since(cluster: Cluster, nodepool: str, since: float) -> int:
    """How many of the pool's nodes our rotations, and Karpenter for drift, have removed."""
    lives = NodeLife.objects.filter(cluster=cluster, nodepool=nodepool)
    moment = datetime.fromtimestamp(since, UTC)
    return lives.filter(cause__in=(Cause.ROTATION, Cause.DRIFT), removed_at__gte=moment).count()


def realised_savings(run: Run) -> RunSavings | None:
    """Returns what a run has saved, or None until the recorder has seen it act."""
    row = RunAccount.objects.filter(cluster=run.cluster_id, run=str(run.pk)).first()
    recording = Recording.objects.filter(cluster=run.cluster_id).defer("present").first()
    return describe_account(row, recording, is_stored=True) if row else None


def requested_history(request: HttpRequest | Request) -> History:
    cluster = requested_cluster(request)
    query = {name: text_parameter(request, name) for name in PERIOD_FIELDS}
    return History(cluster, period_of(query), text_parameter(request, "nodepool") or None)


def text_parameter(request: HttpRequest | Request, name: str) -> str:
    text = request.GET.get(name, "").strip()
    if len(text) > MAX_FILTER_LENGTH or not text.isprintable():
        raise InputError(f"must be at most {MAX_FILTER_LENGTH} printable characters", field=name)
    return text


def choice_parameter(request: HttpRequest | Request, name: str, choices: Collection[str]) -> str:
    """Reads one of the choices. Omitted, it is the first."""
    text = text_parameter(request, name)
    if text and text not in choices:
        raise InputError(f"must be one of {', '.join(filter(None, choices))}", field=name)
    return text or next(iter(choices))
