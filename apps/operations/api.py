from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from apps.accounts.access import Role, access_of
from apps.clusters.models import Cluster
from apps.clusters.registry import CLUSTER_NAME
from apps.clusters.removal import remove_cluster
from apps.dashboard.registration import add_cluster, upload_credentials
from karpweb.api.serializers import validated


class ClusterSerializer(serializers.ModelSerializer[Cluster]):
    stale = serializers.BooleanField(source="is_stale", read_only=True)
    error = serializers.CharField(source="fault", read_only=True, allow_blank=True)

    class Meta:
        model = Cluster
        fields = [
            "name",
            "connection",
            "context",
            "created_at",
            "observed_at",
            "stale",
            "error",
            "other_installation",
        ]
        read_only_fields = fields


class CredentialsSerializer(serializers.Serializer[Any]):
    kubeconfig = serializers.CharField(
        write_only=True,
        help_text="Its text, with a token or a client certificate. No exec plugin, no file paths.",
    )
    context = serializers.CharField(max_length=253, default="", allow_blank=True)  # type: ignore[assignment]


class NewClusterSerializer(CredentialsSerializer):
    name = serializers.RegexField(f"^{CLUSTER_NAME.pattern}$")


class RemovalSerializer(serializers.Serializer[Any]):
    force = serializers.BooleanField(
        default=False, help_text="Do not check for holds. For a cluster that is gone."
    )


class ClusterViewSet(viewsets.ReadOnlyModelViewSet[Cluster]):
    queryset = Cluster.objects.none()
    serializer_class = ClusterSerializer
    lookup_field = "name"
    lookup_value_regex = "[a-z0-9-]+"

    def get_queryset(self) -> QuerySet[Cluster]:
        return access_of(self.request).visible(Cluster.objects.all(), "name")

    @extend_schema(request=NewClusterSerializer, responses={201: ClusterSerializer})
    def create(self, request: Request) -> Response:
        """Add a cluster."""
        actor = access_of(request).require(Role.ADMIN)
        given = validated(NewClusterSerializer, request.data)
        cluster = add_cluster(actor=actor, **given)
        return Response(ClusterSerializer(cluster).data, status.HTTP_201_CREATED)

    @extend_schema(request=CredentialsSerializer, responses=ClusterSerializer)
    def update(self, request: Request, name: str) -> Response:
        """Replace a cluster's credentials."""
        cluster = self.get_object()
        actor = access_of(request).require(Role.ADMIN)
        given = validated(CredentialsSerializer, request.data)
        cluster = upload_credentials(cluster.name, actor=actor, **given)
        return Response(ClusterSerializer(cluster).data)

    @extend_schema(parameters=[RemovalSerializer])
    def destroy(self, request: Request, name: str) -> Response:
        """Forget a cluster, its policies and its history."""
        cluster, access = self.get_object(), access_of(request)
        access.require(Role.ADMIN, cluster.name)
        given = validated(RemovalSerializer, request.query_params)
        remove_cluster(cluster, access.actor, force=given["force"])
        return Response(status=status.HTTP_204_NO_CONTENT)
