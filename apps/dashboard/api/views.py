"""What the pages work out that no other endpoint gives."""

from collections.abc import Sequence
from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.generics import GenericAPIView
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.access import Role, access_of
from apps.clusters.api.scope import CLUSTER_PARAMETER, requested_cluster
from apps.clusters.services import load_snapshot
from apps.dashboard.api import serializers as shapes
from apps.dashboard.blockers import Ranking, rank_blockers
from apps.dashboard.inventory import load_inventory
from apps.dashboard.previews import preview_policy
from apps.policies.api.serializers import validated
from karpweb.core.errors import InputError, Refused
from karpweb.core.policy_format import parse_spec

NODEPOOL_PARAMETER = OpenApiParameter("nodepool", str, description="Only this pool's nodes.")
NAMESPACE_PARAMETER = OpenApiParameter("namespace", str, description="Only this namespace's.")


class RankingView(GenericAPIView[Any]):
    filter_backends = ()

    def ranking(self) -> Ranking:
        cluster = requested_cluster(self.request)
        inventory = load_inventory(cluster)
        if inventory is None or inventory.assessment is None:
            raise Refused("not-assessed", f"Cluster {cluster} has not been assessed yet.")
        self.assessed_at = inventory.assessment.made_at
        return rank_blockers(inventory, self.request.query_params.get("nodepool", ""))

    def reply(self, ranked: Sequence[Any]) -> Response:
        page = self.paginate_queryset(ranked)
        context = {"assessed_at": self.assessed_at}
        return self.get_paginated_response(
            self.get_serializer(page, many=True, context=context).data
        )


class BlockersView(RankingView):
    """What keeps nodes, the dearest first. Timers, windows and pauses are left out."""

    serializer_class = shapes.RankedBlockerSerializer

    @extend_schema(
        operation_id="blockers_list",
        parameters=[CLUSTER_PARAMETER, NODEPOOL_PARAMETER, NAMESPACE_PARAMETER],
        responses=shapes.RankedBlockerSerializer(many=True),
    )
    def get(self, request: Request) -> Response:
        namespace, ranked = request.query_params.get("namespace"), self.ranking().blockers
        return self.reply([each for each in ranked if namespace in (None, each.cause.namespace)])


class BlockingNamespacesView(RankingView):
    """The same blockers, summed for each namespace."""

    serializer_class = shapes.RankedNamespaceSerializer

    @extend_schema(
        operation_id="blockers_namespaces_list",
        parameters=[CLUSTER_PARAMETER, NODEPOOL_PARAMETER],
        responses=shapes.RankedNamespaceSerializer(many=True),
    )
    def get(self, request: Request) -> Response:
        return self.reply(self.ranking().namespaces)


class PolicyPreviewView(APIView):
    """What a run triggered now would do under the policy in force and under this one.

    Pauses, windows and idle timers are set aside. Nothing is saved.
    """

    @extend_schema(request=shapes.PreviewRequestSerializer, responses=shapes.PreviewSerializer)
    def post(self, request: Request) -> Response:
        cluster = requested_cluster(request)
        asked = validated(shapes.PreviewRequestSerializer, request.data)
        nodepool = asked["nodepool"]
        access_of(request).require(Role.OPERATOR, cluster.name, nodepool)
        snapshot = load_snapshot(cluster)
        if snapshot is not None and nodepool not in snapshot.nodepools:
            raise InputError(f"cluster {cluster} has no NodePool {nodepool!r}", field="nodepool")
        preview = preview_policy(cluster, nodepool, parse_spec(asked["spec"]))
        where = {"cluster": cluster.name, "nodepool": nodepool, "observed_at": cluster.observed_at}
        return Response(shapes.PreviewSerializer(vars(preview) | where).data)
