from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.access import Role, access_of
from apps.clusters.api.scope import CLUSTER_PARAMETER, requested_cluster
from apps.replays import services
from apps.replays.api import serializers as shapes
from apps.replays.models import Replay
from karpweb.api.serializers import validated


class ReplayViewSet(viewsets.ReadOnlyModelViewSet[Replay]):
    """Policies tried on recorded or made-up demand. A replay changes nothing in a cluster."""

    queryset = Replay.objects.none()
    serializer_class = shapes.ReplayDetailSerializer
    lookup_value_regex = "[0-9]{1,18}"

    def get_queryset(self) -> QuerySet[Replay]:
        return services.visible_replays(access_of(self.request))

    @extend_schema(parameters=[CLUSTER_PARAMETER], responses=shapes.ReplaySerializer(many=True))
    def list(self, request: Request) -> Response:
        page = self.paginate_queryset(
            self.get_queryset().filter(cluster=requested_cluster(request))
        )
        return self.get_paginated_response(shapes.ReplaySerializer(page, many=True).data)

    @extend_schema(
        request=shapes.NewReplaySerializer, responses={202: shapes.ReplayDetailSerializer}
    )
    def create(self, request: Request) -> Response:
        access, cluster = access_of(request), requested_cluster(request)
        if not access.allows_somewhere(Role.OPERATOR):
            access.require(Role.OPERATOR, cluster.name)
        asked = shapes.NewReplaySerializer(data=request.data)
        asked.is_valid(raise_exception=True)
        access.require(Role.OPERATOR, cluster.name, asked.validated_data["nodepool"] or None)
        replay = services.start_replay(cluster, asked.request(), actor=access.actor)
        return Response(self.get_serializer(replay).data, status=202)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, pk: str) -> Response:
        """The policies that have finished keep their results."""
        replay = self.get_object()
        services.cancel_replay(replay, services.operator_of(replay, access_of(request)))
        return Response(self.get_serializer(self.get_object()).data)

    @extend_schema(
        request=shapes.ApplyRecommendationSerializer,
        responses=shapes.AppliedRecommendationSerializer,
    )
    @action(detail=True, methods=["post"])
    def apply(self, request: Request, pk: str) -> Response:
        """Saves the recommendation's `spec` as the pool's policy, which puts it in drive mode."""
        replay = self.get_object()
        services.operator_of(replay, access := access_of(request))
        expected = validated(shapes.ApplyRecommendationSerializer, request.data).get("revision")
        saved = services.apply_advice(replay, access, expected)
        return Response({"nodepool": replay.nodepool, "revision": saved.number, "spec": saved.spec})
