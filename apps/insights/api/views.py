from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache
from typing import Any

import msgspec
from django.db.models import QuerySet
from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.exceptions import NotFound
from rest_framework.generics import GenericAPIView
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.clusters.api.scope import CLUSTER_PARAMETER, requested_cluster
from apps.insights import export
from apps.insights.causes import Cause
from apps.insights.reports import churn, cost, nodes, savings, spot, workloads
from apps.insights.services import choice_parameter, requested_history, text_parameter
from karpweb.api.derived import Derived, serializer_of
from karpweb.api.errors import JsonErrors
from karpweb.core.model.errors import InputError

PERIOD_PARAMETERS = [
    CLUSTER_PARAMETER,
    OpenApiParameter("range", str, description="Up to now, such as `7d`. The default is `24h`."),
    OpenApiParameter("start", str, description="RFC 3339, in place of `range`."),
    OpenApiParameter("end", str, description="RFC 3339. Omitted, it is now."),
    OpenApiParameter(
        "step",
        str,
        enum=["1m", "5m", "15m", "1h", "6h", "1d"],
        description="Omitted, the finest that gives 200 points or fewer.",
    ),
]
POOL_PARAMETERS = [*PERIOD_PARAMETERS, OpenApiParameter("nodepool", str)]
BY = OpenApiParameter("by", str, enum=list(cost.GROUPINGS), description="Omitted, `nodepool`.")
CAUSE = OpenApiParameter("cause", str, enum=Cause.values)
_CAUSE_OR_ANY = ("", *Cause.values)


class KnownWorkload(msgspec.Struct):
    workload: str
    replicas: int | None
    seen_at: datetime


@cache
def _described(struct: type) -> Derived:
    name, doc = f"History{struct.__name__}", struct.__doc__ or ""
    return serializer_of(struct, name, doc=doc, nested=_described)


def _documented(name: str, reply: Any, *parameters: OpenApiParameter) -> Callable[[Any], Any]:
    return extend_schema(operation_id=f"history_{name}", parameters=[*parameters], responses=reply)


class Churn(APIView):
    @_documented("churn", _described(churn.ChurnReport), *POOL_PARAMETERS)
    def get(self, request: Request) -> Response:
        """Replicas, evictions and node turnover. A step that we did not watch is null."""
        return Response(msgspec.to_builtins(churn.churn_report(requested_history(request))))


class Spot(APIView):
    @_documented("spot", _described(spot.SpotReport), *POOL_PARAMETERS)
    def get(self, request: Request) -> Response:
        """Capacity by type, interruptions, reservations and each workload's spot share."""
        return Response(msgspec.to_builtins(spot.spot_report(requested_history(request))))


class Cost(APIView):
    @_documented("cost", _described(cost.CostReport), *POOL_PARAMETERS, BY)
    def get(self, request: Request) -> Response:
        """Cost, with realised and projected savings. `by` chooses how the series is grouped."""
        history, by = requested_history(request), choice_parameter(request, "by", cost.GROUPINGS)
        return Response(msgspec.to_builtins(cost.cost_report(history, by)))


class CostExport(APIView):
    content_negotiation_class = JsonErrors

    @_documented("cost_export", {(200, "text/csv"): OpenApiTypes.STR}, *POOL_PARAMETERS, BY)
    def get(self, request: Request) -> HttpResponse:
        """Cost as CSV, one row for each step and group."""
        return export.cost_csv(
            requested_history(request), choice_parameter(request, "by", cost.GROUPINGS)
        )


class Workload(APIView):
    @_documented(
        "workload",
        _described(workloads.WorkloadReport),
        *PERIOD_PARAMETERS,
        OpenApiParameter("name", str, required=True, description="`namespace/Kind/name`"),
    )
    def get(self, request: Request) -> Response:
        """One workload's replicas, and its pods' removals by cause."""
        history, name = requested_history(request), text_parameter(request, "name")
        if not name:
            raise InputError("is required", field="name")
        if (found := workloads.find(history.cluster, name)) is None:
            raise NotFound("That names no recorded workload, or several.")
        history.nodepool = None
        return Response(msgspec.to_builtins(workloads.workload_report(history, found)))


class Listing(GenericAPIView[Any]):
    def paged(self, rows: QuerySet[Any], describe: Callable[[Sequence[Any]], Any]) -> Response:
        page = self.paginate_queryset(rows) or []
        return self.get_paginated_response(msgspec.to_builtins(describe(page)))


class Workloads(Listing):
    @_documented(
        "workloads",
        _described(KnownWorkload)(many=True),
        CLUSTER_PARAMETER,
        OpenApiParameter("search", str),
    )
    def get(self, request: Request) -> Response:
        """The workloads that have a history."""
        found = workloads.search(requested_cluster(request), text_parameter(request, "search"))
        return self.paged(
            found, lambda page: [KnownWorkload(w.key, w.replicas, w.seen_at) for w in page]
        )


class Removals(Listing):
    @_documented(
        "pod_removals",
        _described(workloads.PodRemoval)(many=True),
        *POOL_PARAMETERS,
        CAUSE,
        OpenApiParameter("workload", str, description="`namespace/Kind/name`"),
    )
    def get(self, request: Request) -> Response:
        """Each pod that was taken off its node, with the cause, the latest first."""
        history = requested_history(request)
        filters = {
            "workload__key": text_parameter(request, "workload"),
            "nodepool": history.nodepool,
            "cause": choice_parameter(request, "cause", _CAUSE_OR_ANY),
        }
        rows = workloads.removals_in(history.cluster, history.asked)
        rows = rows.filter(**{name: value for name, value in filters.items() if value})
        return self.paged(rows, lambda page: workloads.describe_removals(history.cluster, page))


class Nodes(Listing):
    @_documented("nodes", _described(nodes.NodeRecord)(many=True), *POOL_PARAMETERS, CAUSE)
    def get(self, request: Request) -> Response:
        """Each node that ran in the period, with its price, its lifetime and why it went."""
        rows = nodes.lives_in(requested_history(request))
        if cause := choice_parameter(request, "cause", _CAUSE_OR_ANY):
            rows = rows.filter(cause=cause)
        return self.paged(rows, lambda page: list(map(nodes.describe_life, page)))


class Savings(Listing):
    @_documented("savings", _described(savings.RunSavings)(many=True), *POOL_PARAMETERS)
    def get(self, request: Request) -> Response:
        """What each run that first acted in the period has saved since."""
        history = requested_history(request)
        rows = savings.accounts_in(history)
        return self.paged(rows, lambda page: savings.describe_accounts(history, page))
