from collections.abc import Sequence
from typing import Any

from django.db.models import QuerySet
from django.http import Http404
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, viewsets
from rest_framework.decorators import action
from rest_framework.generics import GenericAPIView
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.access import Role, access_of
from apps.capacity import prices, refreshing
from apps.capacity.api import serializers as shapes
from apps.capacity.models import Discount, PriceSource
from apps.capacity.overview import DiscountUse, describe_prices
from apps.capacity.tasks import refresh_source
from apps.clusters.api.scope import CLUSTER_PARAMETER, requested_cluster
from apps.clusters.models import Cluster
from apps.clusters.services import load_catalog
from karpweb.api.parsers import BoundedJSONParser
from karpweb.api.serializers import validated
from karpweb.celery import wake


class ClusterListView(GenericAPIView[Any]):
    """Pages a list that is worked out for one cluster, not queried."""

    filter_backends = ()

    def items(self, cluster: Cluster) -> Sequence[Any]:
        raise NotImplementedError

    def get(self, request: Request) -> Response:
        return paged(self, self.items(requested_cluster(request)))


def paged(view: GenericAPIView[Any], items: Any) -> Response:
    page = view.paginate_queryset(items)
    return view.get_paginated_response(view.get_serializer(page, many=True).data)


def lists(shape: type[shapes.Shape], *parameters: Any) -> Any:
    schema = extend_schema(parameters=[CLUSTER_PARAMETER, *parameters], responses=shape(many=True))
    return extend_schema_view(get=schema)


def administered(request: Request, cluster: Cluster) -> str:
    """Requires an admin of the whole cluster, and returns the actor's name.

    Prices decide evictions in every pool, and a source makes our workers call out.
    """
    access = access_of(request)
    access.require(Role.ADMIN, cluster.name)
    return access.actor


class PricesView(APIView):
    @extend_schema(parameters=[CLUSTER_PARAMETER], responses=shapes.PricesSerializer)
    def get(self, request: Request) -> Response:
        """Sources with their age, reservations, discounts, and the nodes that have no price."""
        return Response(shapes.PricesSerializer(describe_prices(requested_cluster(request))).data)


class PriceSourceViewSet(mixins.DestroyModelMixin, viewsets.ReadOnlyModelViewSet[PriceSource]):
    """Where prices come from: files, Karpenter's metrics and the AWS APIs."""

    queryset = PriceSource.objects.none()
    serializer_class = shapes.PriceSourceSerializer
    parser_classes = (BoundedJSONParser, MultiPartParser)
    lookup_value_regex = "[0-9]{1,18}"
    filter_backends = ()

    def get_queryset(self) -> QuerySet[PriceSource]:
        sources = PriceSource.objects.select_related("cluster").defer("facts")
        return access_of(self.request).visible(sources)

    @extend_schema(parameters=[CLUSTER_PARAMETER])
    def list(self, request: Request) -> Response:
        return paged(self, self.get_queryset().filter(cluster=requested_cluster(request)))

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


class DiscountViewSet(mixins.DestroyModelMixin, viewsets.GenericViewSet[Discount]):
    """Savings Plans and negotiated rates. Posting a family again replaces its discount."""

    queryset = Discount.objects.none()
    serializer_class = shapes.DiscountSerializer
    lookup_value_regex = "[0-9]{1,18}"
    filter_backends = ()

    def get_queryset(self) -> QuerySet[Discount]:
        return access_of(self.request).visible(Discount.objects.select_related("cluster"))

    @extend_schema(parameters=[CLUSTER_PARAMETER])
    def list(self, request: Request) -> Response:
        return paged(self, describe_prices(requested_cluster(request)).discounts)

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


@lists(shapes.ReservationSerializer)
class ReservationsView(ClusterListView):
    """Capacity reservations, their use, and what their idle slots cost."""

    serializer_class = shapes.ReservationSerializer

    def items(self, cluster: Cluster) -> Sequence[Any]:
        return describe_prices(cluster).reservations


@lists(shapes.OfferingSerializer, shapes.OfferingQuerySerializer)
class OfferingsView(ClusterListView):
    """The catalog that plans use."""

    serializer_class = shapes.OfferingSerializer

    def items(self, cluster: Cluster) -> Sequence[Any]:
        wanted = validated(shapes.OfferingQuerySerializer, self.request.query_params).items()
        offerings = load_catalog(cluster).offerings
        return [o for o in offerings if all(getattr(o, name) == value for name, value in wanted)]
