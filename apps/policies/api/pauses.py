from django.db.models import QuerySet
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.access import Role, access_of
from apps.clusters.api.scope import CLUSTER_PARAMETER, requested_cluster
from apps.policies import pauses
from apps.policies.api import serializers as shapes
from apps.policies.models import Pause
from karpweb.api.serializers import validated
from karpweb.core.model.errors import InputError
from karpweb.core.policy.durations import parse_duration

KEY_HEADER = "Idempotency-Key"


class PauseViewSet(mixins.DestroyModelMixin, viewsets.ReadOnlyModelViewSet[Pause]):
    """Leases that stop karpweb's evictions and hold Karpenter. Deleting one ends it."""

    queryset = Pause.objects.none()
    serializer_class = shapes.PauseSerializer
    lookup_value_regex = "[0-9]{1,18}"

    def get_queryset(self) -> QuerySet[Pause]:
        return access_of(self.request).visible(Pause.objects.select_related("cluster"))

    @extend_schema(parameters=[CLUSTER_PARAMETER, shapes.PauseQuerySerializer])
    def list(self, request: Request) -> Response:
        cluster = requested_cluster(request)
        query = validated(shapes.PauseQuerySerializer, request.query_params.dict())
        if query["past"]:
            found = self.get_queryset().filter(cluster=cluster)
        else:
            found = pauses.active_pauses(cluster)
        if "nodepool" in query:
            found = found.filter(nodepool__in=("", query["nodepool"]))
        if query["mine"]:
            found = found.filter(owner=access_of(request).actor)
        page = self.paginate_queryset(found)
        return self.get_paginated_response(self.get_serializer(page, many=True).data)

    @extend_schema(
        request=shapes.NewPauseSerializer,
        parameters=[
            OpenApiParameter(KEY_HEADER, str, "header", description="As `idempotency_key`.")
        ],
        responses={201: shapes.PauseSerializer, 200: shapes.PauseSerializer},
    )
    def create(self, request: Request) -> Response:
        access, cluster = access_of(request), requested_cluster(request)
        if not access.allows_somewhere(Role.PAUSER):
            access.require(Role.PAUSER, cluster.name)
        fields = validated(shapes.NewPauseSerializer, _with_key(request))
        nodepool = fields.get("nodepool") or None
        access.require(Role.PAUSER, cluster.name, nodepool)
        pause, is_new = pauses.ensure_pause(
            cluster,
            nodepool,
            duration_seconds=parse_duration(fields["duration"], "duration"),
            duration_text=fields["duration"],
            reason=fields["reason"],
            owner=access.actor,
            idempotency_key=fields.get("idempotency_key", ""),
        )
        return Response(self.get_serializer(pause).data, status=201 if is_new else 200)

    @extend_schema(request=shapes.RenewalSerializer)
    @action(detail=True, methods=["post"])
    def renew(self, request: Request, pk: str) -> Response:
        """Makes the pause end `duration` from now. 409 if it is over."""
        pause = self.get_object()
        actor = self._actor_for(pause)
        fields = validated(shapes.RenewalSerializer, request.data)
        seconds = parse_duration(fields.get("duration", pause.duration), "duration")
        return Response(self.get_serializer(pauses.renew_pause(pause, seconds, actor)).data)

    def perform_destroy(self, instance: Pause) -> None:
        pauses.end_pause(instance, self._actor_for(instance))

    def _actor_for(self, pause: Pause) -> str:
        access = access_of(self.request)
        return access.require(*pauses.right_to_change(pause, access.actor))


def _with_key(request: Request) -> dict[str, object]:
    body, key = dict(request.data), request.headers.get(KEY_HEADER)
    if key and body.setdefault("idempotency_key", key) != key:
        raise InputError(f"differs from the {KEY_HEADER} header", field="idempotency_key")
    return body
