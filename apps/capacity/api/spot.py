from collections.abc import Sequence
from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.capacity import spot
from apps.capacity.api import serializers as shapes
from apps.capacity.api.prices import ClusterListView, lists
from apps.capacity.overview import troubled_pools
from apps.capacity.repairs import report_shares
from apps.clusters.api.scope import CLUSTER_PARAMETER, requested_cluster
from apps.clusters.models import Cluster
from apps.clusters.services import load_catalog
from karpweb.api.serializers import validated


class SpotComparisonView(APIView):
    @extend_schema(
        parameters=[CLUSTER_PARAMETER, shapes.DemandSerializer],
        responses=shapes.SpotComparisonSerializer,
    )
    def get(self, request: Request) -> Response:
        """What each strategy would pick for a fleet. A model: EC2 makes the last choice."""
        catalog = load_catalog(requested_cluster(request))
        result = spot.compare_for(catalog, validated(shapes.DemandSerializer, request.query_params))
        return Response(shapes.SpotComparisonSerializer(result).data)


@lists(shapes.SpotShareSerializer)
class SpotSharesView(ClusterListView):
    """Each workload that has a spot share, its drift, and what its repair waits for."""

    serializer_class = shapes.SpotShareSerializer

    def items(self, cluster: Cluster) -> Sequence[Any]:
        return report_shares(cluster)


@lists(shapes.TroubledPoolSerializer)
class UnavailableOfferingsView(ClusterListView):
    """The pools that lost nodes or refused a launch in the last week."""

    serializer_class = shapes.TroubledPoolSerializer

    def items(self, cluster: Cluster) -> Sequence[Any]:
        return troubled_pools(cluster)


@lists(shapes.NarrowChoiceSerializer)
class NarrowChoicesView(ClusterListView):
    """Oversized spot nodes that Karpenter keeps because their NodePool allows too few types."""

    serializer_class = shapes.NarrowChoiceSerializer

    def items(self, cluster: Cluster) -> Sequence[Any]:
        return spot.narrow_choices_of(cluster)
