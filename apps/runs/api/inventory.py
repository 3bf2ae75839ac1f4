from typing import Any

from django.http import Http404
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.access import Role, access_of
from apps.clusters.api.scope import CLUSTER_PARAMETER, requested_cluster
from apps.runs import services
from apps.runs.api.descriptions import describe_nodes, describe_pools
from apps.runs.api.plan_schema import BlockerField, DueField, MoveField, PlanField
from apps.runs.assessment import load_assessment
from apps.runs.inventory import load_inventory
from karpweb.core.model.errors import Refused
from karpweb.core.policy import Mode

NAME_IN_PATH = OpenApiParameter("name", str, OpenApiParameter.PATH)


class ObservedSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    cluster = serializers.CharField()
    observed_at = serializers.DateTimeField(allow_null=True)
    usd_per_hour = serializers.FloatField(allow_null=True, help_text="Null when unknown.")


class NodePoolSerializer(ObservedSerializer):
    mode = serializers.ChoiceField([mode.value for mode in Mode])
    karpenter_consolidates = serializers.BooleanField()
    nodes = serializers.IntegerField()
    potential_savings_per_hour = serializers.FloatField(
        allow_null=True, help_text="Of the potential plan's steps whose nodes are all still there."
    )
    assessed_at = serializers.DateTimeField(allow_null=True, help_text="When that plan last held.")
    blockers = serializers.ListField(child=BlockerField(), help_text="What closes the whole pool.")
    failures_in_a_row = serializers.IntegerField()


class NodeSerializer(ObservedSerializer):
    nodepool = serializers.CharField(allow_blank=True)
    instance_type = serializers.CharField(allow_blank=True)
    capacity_type = serializers.CharField(allow_blank=True)
    zone = serializers.CharField(allow_blank=True)
    ready = serializers.BooleanField()
    held = serializers.BooleanField()
    allocatable = serializers.DictField(child=serializers.IntegerField())
    requested = serializers.DictField(
        child=serializers.IntegerField(), help_text="CPU in millicores, memory in bytes."
    )
    assessed_at = serializers.DateTimeField(
        allow_null=True, help_text="When the fields below were worked out; null for a new node."
    )
    removable = serializers.BooleanField(help_text="A run would remove it now.")
    blockers = serializers.ListField(child=BlockerField())
    due = DueField(allow_null=True, help_text="Why it has to be replaced.")
    savings_per_hour = serializers.FloatField(
        allow_null=True, help_text="What clearing its blockers would save."
    )
    moves = serializers.ListField(child=MoveField(), help_text="Where its pods would then go.")
    underutilized_since = serializers.CharField(allow_null=True)


class AssessmentSerializer(serializers.Serializer[Any]):
    made_at = serializers.DateTimeField()
    plan = PlanField(help_text="What a scheduled run would do now.")
    potential = PlanField(help_text="The plan with timers, windows and pauses out of the way.")


class NamedViewSet(viewsets.GenericViewSet[Any]):
    lookup_field = "name"
    lookup_value_regex = "[^/]+"


@extend_schema(parameters=[CLUSTER_PARAMETER])
class NodePoolViewSet(NamedViewSet):
    serializer_class = NodePoolSerializer

    def list(self, request: Request) -> Response:
        """The cluster's NodePools, and whether each may be consolidated now."""
        pools: Any = describe_pools(requested_cluster(request))
        page = self.paginate_queryset(pools)
        return self.get_paginated_response(NodePoolSerializer(page, many=True).data)

    @extend_schema(parameters=[NAME_IN_PATH])
    def retrieve(self, request: Request, name: str) -> Response:
        return Response(NodePoolSerializer(self._find(name)).data)

    @extend_schema(parameters=[NAME_IN_PATH], request=None, responses={204: None})
    @action(detail=True, methods=["post"], url_path="reset-breaker")
    def reset_breaker(self, request: Request, name: str) -> Response:
        """Let the pool run again after repeated failures."""
        cluster, access = requested_cluster(request), access_of(request)
        access.require(Role.OPERATOR, cluster.name, name)
        services.reset_breaker(cluster, self._find(name)["name"], access.actor)
        return Response(status=status.HTTP_204_NO_CONTENT)

    def _find(self, name: str) -> dict[str, Any]:
        for pool in describe_pools(requested_cluster(self.request)):
            if pool["name"] == name:
                return pool
        raise Http404("There is no such NodePool.")


@extend_schema(parameters=[CLUSTER_PARAMETER])
class NodeViewSet(NamedViewSet):
    serializer_class = NodeSerializer

    @extend_schema(parameters=[OpenApiParameter("nodepool", str)])
    def list(self, request: Request) -> Response:
        """The cluster's nodes, and why each is still there."""
        cluster, pool = requested_cluster(request), request.query_params.get("nodepool")
        inventory = load_inventory(cluster)
        nodes = inventory.machines.nodes if inventory else {}
        names: Any = sorted(name for name in nodes if not pool or nodes[name].nodepool == pool)
        page = [nodes[name] for name in self.paginate_queryset(names) or ()]
        described = describe_nodes(cluster, inventory, page) if inventory else []
        return self.get_paginated_response(NodeSerializer(described, many=True).data)

    @extend_schema(parameters=[NAME_IN_PATH])
    def retrieve(self, request: Request, name: str) -> Response:
        cluster = requested_cluster(request)
        inventory = load_inventory(cluster)
        if inventory is None or name not in inventory.machines.nodes:
            raise Http404("There is no such node.")
        (described,) = describe_nodes(cluster, inventory, [inventory.machines.nodes[name]])
        return Response(NodeSerializer(described).data)


class AssessmentView(APIView):
    @extend_schema(parameters=[CLUSTER_PARAMETER], responses=AssessmentSerializer)
    def get(self, request: Request) -> Response:
        """The latest plans for the whole cluster."""
        assessment = load_assessment(requested_cluster(request))
        if assessment is None:
            raise Refused("not-assessed", "The cluster has not been assessed yet.")
        return Response(AssessmentSerializer(assessment).data)
