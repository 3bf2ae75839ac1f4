from collections.abc import Callable
from functools import partial
from typing import Any

from django.db.models import QuerySet
from django_filters import rest_framework as filters
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.access import Role, access_of
from apps.clusters.api.scope import CLUSTER_PARAMETER, requested_cluster
from apps.runs import services
from apps.runs.api import serializers as shapes
from apps.runs.models import Eviction, Run
from karpweb.api.serializers import validated


@extend_schema_view(list=extend_schema(parameters=[CLUSTER_PARAMETER]))
class RunViewSet(viewsets.ReadOnlyModelViewSet[Run]):
    queryset = Run.objects.none()
    filter_backends = [filters.DjangoFilterBackend]
    filterset_fields = ["nodepool", "status", "cause", "dry_run"]

    def get_queryset(self) -> QuerySet[Run]:
        runs = Run.objects.select_related("cluster")
        if self.action == "list":
            cluster = requested_cluster(self.request)
            return runs.filter(cluster=cluster).defer("plan", "planned_nodes")
        return access_of(self.request).visible(runs).prefetch_related("steps__nodes")

    def get_serializer_class(self) -> type[shapes.RunSerializer]:
        return shapes.RunSerializer if self.action == "list" else shapes.RunDetailSerializer

    @extend_schema(request=shapes.RunRequestSerializer, responses={202: shapes.RunDetailSerializer})
    def create(self, request: Request) -> Response:
        """Consolidate a NodePool now, or with `dry_run` only plan it.

        A trigger skips the idle timers and the delays, never a safety rule.
        """
        cluster = requested_cluster(request)
        asked = validated(shapes.RunRequestSerializer, request.data)
        actor = access_of(request).require(Role.OPERATOR, cluster.name, asked["nodepool"])
        asked.pop("cluster", None)
        run = services.request_run(cluster, actor=actor, **asked)
        return Response(shapes.RunDetailSerializer(run).data, status.HTTP_202_ACCEPTED)

    @extend_schema(request=None, responses={202: shapes.RunDetailSerializer})
    @action(detail=True, methods=["post"])
    def approve(self, request: Request, pk: str) -> Response:
        """Let a waiting plan run. It is checked again first."""
        return self._act(services.approve_run)

    @extend_schema(request=None, responses={202: shapes.RunDetailSerializer})
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, pk: str) -> Response:
        """Evict no more, take the taints off and delete unused replacements."""
        return self._act(services.cancel_run)

    @extend_schema(request=shapes.CarryOutSerializer, responses={202: shapes.RunDetailSerializer})
    @action(detail=True, methods=["post"], url_path="carry-out")
    def carry_out(self, request: Request, pk: str) -> Response:
        """Start a new run of this dry run's plan. It is checked again first."""
        asked = validated(shapes.CarryOutSerializer, request.data)
        return self._act(partial(services.carry_out, **asked))

    @extend_schema(responses=shapes.RunEventSerializer(many=True), filters=False)
    @action(detail=True)
    def events(self, request: Request, pk: str) -> Response:
        """All that the run did, oldest first."""
        events: Any = self.get_object().events.all()
        page: Any = self.paginate_queryset(events)
        return self.get_paginated_response(shapes.RunEventSerializer(page, many=True).data)

    def _act(self, service: Callable[[Run, str], Run]) -> Response:
        run = self.get_object()
        actor = access_of(self.request).require(Role.OPERATOR, run.cluster.name, run.nodepool)
        return Response(
            shapes.RunDetailSerializer(service(run, actor)).data, status.HTTP_202_ACCEPTED
        )


class EvictionFilter(filters.FilterSet):  # type: ignore[misc]
    run = filters.UUIDFilter()
    nodepool = filters.CharFilter("run__nodepool")
    workload = filters.CharFilter(help_text="`namespace/Kind/name`")
    node = filters.CharFilter()


@extend_schema_view(list=extend_schema(parameters=[CLUSTER_PARAMETER]))
class EvictionViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[Eviction]):
    """The evictions that karpweb made, newest first."""

    queryset = Eviction.objects.none()
    serializer_class = shapes.EvictionSerializer
    filter_backends = [filters.DjangoFilterBackend]
    filterset_class = EvictionFilter

    def get_queryset(self) -> QuerySet[Eviction]:
        rows = Eviction.objects.filter(run__cluster=requested_cluster(self.request))
        rows = rows.select_related("run__cluster").defer("run__plan", "run__planned_nodes")
        return rows.order_by("-at", "-id")
