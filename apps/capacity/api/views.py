from typing import Any

from django.db.models import QuerySet
from django.http import Http404
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, viewsets
from rest_framework.decorators import action
from rest_framework.generics import ListAPIView
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.access import Role, access_of
from apps.capacity import prices, refreshing, spot
from apps.capacity.api import serializers as shapes
from apps.capacity.models import Discount, PriceSource
from apps.capacity.overview import DiscountUse, describe_prices, troubled_pools
from apps.capacity.repairs import report_shares
from apps.capacity.tasks import refresh_source
from apps.clusters.api.scope import CLUSTER_PARAMETER, requested_cluster
from apps.clusters.models import Cluster
from apps.clusters.services import load_catalog
from karpweb.api.parsers import BoundedJSONParser
from karpweb.api.serializers import validated
from karpweb.celery import wake

lists_a_cluster = extend_schema_view(list=extend_schema(parameters=[CLUSTER_PARAMETER]))


@extend_schema(parameters=[CLUSTER_PARAMETER])
class ClusterListView(ListAPIView[Any]):
    """Pages a list that `get_queryset` works out for one cluster."""


def administered(request: Request, cluster: Cluster) -> str:
    """Requires an admin of the whole cluster, and returns the actor's name.

    Prices decide evictions in every pool, and a source makes our workers call out.
    """
    return access_of(request).require(Role.ADMIN, cluster.name)


class PricesView(APIView):
    @extend_schema(parameters=[CLUSTER_PARAMETER], responses=shapes.PricesSerializer)
    def get(self, request: Request) -> Response:
        """Sources with their age, reservations, discounts, and the nodes that have no price."""
        return Response(shapes.PricesSerializer(describe_prices(requested_cluster(request))).data)


@lists_a_cluster
class PriceSourceViewSet(mixins.DestroyModelMixin, viewsets.ReadOnlyModelViewSet[PriceSource]):
    """Where prices come from: files, Karpenter's metrics and the AWS APIs."""

    queryset = PriceSource.objects.none()
    serializer_class = shapes.PriceSourceSerializer
    parser_classes = (BoundedJSONParser, MultiPartParser)
    lookup_value_regex = "[0-9]{1,18}"

    def get_queryset(self) -> QuerySet[PriceSource]:
        sources = PriceSource.objects.select_related("cluster").defer("facts")
        if self.action == "list":
            sources = sources.filter(cluster=requested_cluster(self.request))
        return access_of(self.request).visible(sources)

    @extend_schema(request=shapes.NewPriceSourceSerializer, responses={201: serializer_class})
    def create(self, request: Request) -> Response:
        cluster = requested_cluster(request)
        actor = administered(request, cluster)
        fields = validated(shapes.NewPriceSourceSerializer, request.data)
        if upload := fields.get("file"):
            source = prices.upload_price_file(cluster, upload, name=fields["name"], actor=actor)
        else:
            place = fields["kind"], fields["location"]
            source = prices.add_remote_source(cluster, *place, name=fields["name"], actor=actor)
            wake(refresh_source, source.pk)
        return Response(self.get_serializer(source).data, status=201)

    @extend_schema(request=None, responses={202: serializer_class})
    @action(detail=True, methods=["post"])
    def refresh(self, request: Request, pk: str) -> Response:
        """Asks a worker to fetch now. 409 for a file."""
        source = self.get_object()
        access_of(request).require(Role.OPERATOR, source.cluster.name)
        refreshing.ask_for_refresh(source)
        wake(refresh_source, source.pk)
        return Response(self.get_serializer(source).data, status=202)

    def perform_destroy(self, instance: PriceSource) -> None:
        prices.remove_source(instance, administered(self.request, instance.cluster))


@lists_a_cluster
class DiscountViewSet(mixins.DestroyModelMixin, viewsets.ReadOnlyModelViewSet[Discount]):
    """Savings Plans and negotiated rates. Posting a family again replaces its discount."""

    queryset = Discount.objects.none()
    serializer_class = shapes.DiscountSerializer
    lookup_value_regex = "[0-9]{1,18}"

    def get_queryset(self) -> Any:
        if self.action == "list":
            return describe_prices(requested_cluster(self.request)).discounts
        return access_of(self.request).visible(Discount.objects.select_related("cluster"))

    def retrieve(self, request: Request, pk: str) -> Response:
        return Response(shapes.DiscountSerializer(_use_of(self.get_object())).data)

    @extend_schema(request=shapes.NewDiscountSerializer, responses={201: serializer_class})
    def create(self, request: Request) -> Response:
        cluster = requested_cluster(request)
        actor = administered(request, cluster)
        fields = validated(shapes.NewDiscountSerializer, request.data)
        fields.pop("cluster", None)
        discount = prices.set_discount(cluster, actor=actor, **fields)
        return Response(shapes.DiscountSerializer(_use_of(discount)).data, status=201)

    def perform_destroy(self, instance: Discount) -> None:
        prices.remove_discount(instance, administered(self.request, instance.cluster))


def _use_of(discount: Discount) -> DiscountUse:
    for use in describe_prices(discount.cluster).discounts:
        if use.id == discount.pk:
            return use
    raise Http404


class ReservationsView(ClusterListView):
    """Capacity reservations, their use, and what their idle slots cost."""

    serializer_class = shapes.ReservationSerializer

    def get_queryset(self) -> Any:
        return describe_prices(requested_cluster(self.request)).reservations


@extend_schema(parameters=[shapes.OfferingQuerySerializer])
class OfferingsView(ClusterListView):
    """The catalog that plans use."""

    serializer_class = shapes.OfferingSerializer

    def get_queryset(self) -> Any:
        wanted = validated(shapes.OfferingQuerySerializer, self.request.query_params).items()
        offerings = load_catalog(requested_cluster(self.request)).offerings
        return [o for o in offerings if all(getattr(o, name) == value for name, value in wanted)]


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


class SpotSharesView(ClusterListView):
    """Each workload that has a spot share, its drift, and what its repair waits for."""

    serializer_class = shapes.SpotShareSerializer

    def get_queryset(self) -> Any:
        return report_shares(requested_cluster(self.request))


class UnavailableOfferingsView(ClusterListView):
    """The pools that lost nodes or refused a launch in the last week."""

    serializer_class = shapes.TroubledPoolSerializer

    def get_queryset(self) -> Any:
        return troubled_pools(requested_cluster(self.request))


class NarrowChoicesView(ClusterListView):
    """Oversized spot nodes that Karpenter keeps because their NodePool allows too few types."""

    serializer_class = shapes.NarrowChoiceSerializer

    def get_queryset(self) -> Any:
        return spot.narrow_choices_of(requested_cluster(self.request))
