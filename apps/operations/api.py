from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status, viewsets
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter

from apps.accounts import audit
from apps.accounts.access import Role, access_of
from apps.clusters.identity import refuse_duplicate
from apps.clusters.models import Cluster
from apps.clusters.registry import CLUSTER_NAME, register_cluster
from apps.clusters.removal import remove_cluster
from apps.clusters.uploads import seal_kubeconfig
from apps.policies.services import adopt_waiting_policies
from karpweb.api.serializers import validated
from karpweb.core.model.errors import Refused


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
        access_of(request).require(Role.ADMIN)
        given = validated(NewClusterSerializer, request.data)
        name = given["name"]
        if Cluster.objects.filter(name=name).exists():
            raise Refused("exists", f"There is a cluster named {name} already.")
        return Response(self._register(name, given, "create"), status.HTTP_201_CREATED)

    @extend_schema(request=CredentialsSerializer, responses=ClusterSerializer)
    def update(self, request: Request, name: str) -> Response:
        """Replace a cluster's credentials."""
        cluster = self.get_object()
        access_of(request).require(Role.ADMIN)
        given = validated(CredentialsSerializer, request.data)
        return Response(self._register(cluster.name, given, "update"))

    @extend_schema(parameters=[RemovalSerializer])
    def destroy(self, request: Request, name: str) -> Response:
        """Forget a cluster, its policies and its history."""
        cluster, access = self.get_object(), access_of(request)
        access.require(Role.ADMIN, cluster.name)
        given = validated(RemovalSerializer, request.query_params)
        remove_cluster(cluster, access.actor, force=given["force"])
        return Response(status=status.HTTP_204_NO_CONTENT)

    def _register(self, name: str, given: dict[str, Any], verb: str) -> dict[str, Any]:
        context = given["context"]
        sealed = seal_kubeconfig(given["kubeconfig"], context)
        address = {"connection": "uploaded", "kubeconfig": sealed, "context": context}
        refuse_duplicate(name, **address)
        with transaction.atomic():
            cluster = register_cluster(name, **address)
            adopt_waiting_policies(cluster)
            audit.record(access_of(self.request).actor, f"cluster.{verb}", name, cluster=name)
        return ClusterSerializer(cluster).data


router = SimpleRouter()
router.register("clusters", ClusterViewSet, basename="cluster")
urlpatterns = router.urls
