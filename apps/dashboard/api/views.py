"""What the pages work out that no other endpoint gives."""

from functools import cache
from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import status
from rest_framework.generics import ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.access import Role, access_of
from apps.clusters.api.scope import CLUSTER_PARAMETER, requested_cluster
from apps.clusters.services import load_machines
from apps.dashboard.api import serializers as shapes
from apps.dashboard.blockers import Ranking, rank_blockers
from apps.dashboard.cluster_status import ClusterStatus, cluster_statuses
from apps.dashboard.models import PolicyPreview
from apps.dashboard.tasks import request_preview
from apps.runs.services import load_advice, load_inventory
from karpweb.api.derived import serializer_of
from karpweb.api.serializers import validated
from karpweb.core.model.errors import InputError, Refused
from karpweb.core.policy.documents import parse_spec

NODEPOOL_PARAMETER = OpenApiParameter("nodepool", str, description="Only this pool's nodes.")
NAMESPACE_PARAMETER = OpenApiParameter("namespace", str, description="Only this namespace's.")
PREVIEW_WAIT_SECONDS = 20


@extend_schema(parameters=[CLUSTER_PARAMETER, NODEPOOL_PARAMETER])
class RankingView(ListAPIView[Any]):
    def ranking(self) -> Ranking:
        cluster = requested_cluster(self.request)
        inventory = load_inventory(cluster)
        if inventory is None or inventory.plan_summary is None:
            raise Refused("not-assessed", f"Cluster {cluster} has not been assessed yet.")
        self.assessed_at = inventory.assessed_at
        nodepool = self.request.query_params.get("nodepool", "")
        return rank_blockers(inventory, load_advice(cluster), nodepool)


@extend_schema(parameters=[NAMESPACE_PARAMETER])
class BlockersView(RankingView):
    """What keeps nodes, the costliest first. Timers, windows and pauses are left out."""

    serializer_class = shapes.RankedBlockerSerializer

    def get_queryset(self) -> Any:
        namespace, ranked = self.request.query_params.get("namespace"), self.ranking().blockers
        return [each for each in ranked if namespace in (None, each.cause.namespace)]


class BlockerCausesView(RankingView):
    """The same blockers, grouped by code."""

    serializer_class = shapes.BlockerCauseSerializer

    def get_queryset(self) -> Any:
        return self.ranking().causes


class BlockingNamespacesView(RankingView):
    """The same blockers, summed for each namespace."""

    serializer_class = shapes.RankedNamespaceSerializer

    def get_queryset(self) -> Any:
        return self.ranking().namespaces


class AdviceView(APIView):
    """The changes of policy that would add most to the assessment's potential plan, best first."""

    @extend_schema(parameters=[CLUSTER_PARAMETER], responses=shapes.AdviceReportSerializer)
    def get(self, request: Request) -> Response:
        cluster = requested_cluster(request)
        if (report := load_advice(cluster)) is None:
            cause = f"Advice for the present policies of cluster {cluster} is not measured yet."
            raise Refused("not-assessed", cause)
        return Response(shapes.AdviceReportSerializer(report).data)


class ClusterStatusesView(ListAPIView[Any]):
    """Every cluster that you may see, with its problems and figures, the worst first."""

    serializer_class = serializer_of(
        ClusterStatus, doc=ClusterStatus.__doc__ or "", nested=cache(serializer_of)
    )

    def get_queryset(self) -> Any:
        return cluster_statuses(access_of(self.request))


class PolicyPreviewView(APIView):
    """What a run triggered now would do under the policy in force and under this one.

    Pauses, windows and idle timers are set aside. Nothing is saved. On a large cluster the
    reply may be 202: send the same request again until it is 200.
    """

    @extend_schema(
        request=shapes.PreviewRequestSerializer,
        responses={200: shapes.PreviewSerializer, 202: shapes.PendingPreviewSerializer},
    )
    def post(self, request: Request) -> Response:
        cluster = requested_cluster(request)
        asked = validated(shapes.PreviewRequestSerializer, request.data)
        nodepool = asked["nodepool"]
        access_of(request).require(Role.OPERATOR, cluster.name, nodepool)
        machines = load_machines(cluster)
        if machines is not None and nodepool not in machines.nodepools:
            raise InputError(f"cluster {cluster} has no NodePool {nodepool!r}", field="nodepool")
        policy = parse_spec(asked["spec"], asked.get("apiVersion"))
        answer = request_preview(cluster, nodepool, policy, wait_seconds=PREVIEW_WAIT_SECONDS)
        if isinstance(answer, PolicyPreview):
            pending = shapes.PendingPreviewSerializer(answer)
            return Response(pending.data, status.HTTP_202_ACCEPTED, headers={"Retry-After": "5"})
        where = {"cluster": cluster.name, "nodepool": nodepool}
        return Response(shapes.PreviewSerializer(vars(answer) | where).data)
