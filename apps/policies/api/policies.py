import re
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.accounts.access import Role, access_of
from apps.clusters.api.scope import CLUSTER_PARAMETER, requested_cluster
from apps.clusters.models import Cluster
from apps.policies import revisions
from apps.policies.api import serializers as shapes
from apps.policies.applying import apply_documents, cluster_name
from apps.policies.models import PolicyRevision
from karpweb.api.serializers import validated
from karpweb.core.model.errors import InputError
from karpweb.core.policy.documents import PolicyDocument, dump_spec, parse_document, parse_spec
from karpweb.core.policy.schema import NAME_PATTERN, json_schema
from karpweb.core.policy.values import list_of, read_field

MAX_DOCUMENTS = 1000

_ONE = [CLUSTER_PARAMETER, OpenApiParameter("nodepool", str, "path")]
_SAVED = {200: shapes.SavedPolicySerializer, 201: shapes.SavedPolicySerializer}


@extend_schema_view(
    list=extend_schema(parameters=[CLUSTER_PARAMETER]), retrieve=extend_schema(parameters=_ONE)
)
class PolicyViewSet(viewsets.ReadOnlyModelViewSet[PolicyRevision]):
    """One policy for each NodePool. A pool without one has the defaults, in observe mode."""

    queryset = PolicyRevision.objects.none()
    serializer_class = shapes.PolicySerializer
    lookup_field = "nodepool"
    lookup_value_regex = "[^/]+"

    def get_queryset(self) -> QuerySet[PolicyRevision]:
        return revisions.current_revisions(requested_cluster(self.request))

    def get_object(self) -> PolicyRevision:
        found = self.get_queryset().filter(policy__nodepool=self._nodepool()).first()
        if found is None:
            raise NotFound("This NodePool has no policy.")
        return found

    @extend_schema(request=shapes.NewPolicySerializer, responses=_SAVED)
    def create(self, request: Request) -> Response:
        """409 if the pool has another policy already."""
        fields = validated(shapes.NewPolicySerializer, request.data)
        cluster = self._cluster_to_change(fields["nodepool"])
        return self._save(cluster, fields["nodepool"], fields | {"revision": 0})

    @extend_schema(request=shapes.PolicyChangeSerializer, responses=_SAVED, parameters=_ONE)
    def update(self, request: Request, nodepool: str) -> Response:
        """Replaces the spec, so omitted fields take their defaults. Send the `revision` read."""
        cluster = self._cluster_to_change(nodepool)
        fields = validated(shapes.PolicyChangeSerializer, request.data)
        return self._save(cluster, nodepool, {"revision": 0} | fields)

    @extend_schema(
        request=shapes.PolicyChangeSerializer,
        responses=shapes.SavedPolicySerializer,
        parameters=_ONE,
    )
    def partial_update(self, request: Request, nodepool: str) -> Response:
        """Changes the fields of the spec that are given, and keeps the others."""
        cluster = self._cluster_to_change(nodepool)
        fields = validated(shapes.PolicyChangeSerializer, {"spec": {}} | dict(request.data))
        if not isinstance(fields["spec"], dict):
            raise InputError("must be a mapping of fields", field="spec")
        with transaction.atomic():
            revisions.lock_policy(cluster, self._nodepool())
            current = self.get_object()
            # A null takes the default of the body's version, not of the stored one.
            policy = parse_spec(current.full_spec | fields["spec"], fields.get("apiVersion"))
            kept = {"apiVersion": current.api_version}
            return self._save(cluster, nodepool, kept | fields | {"spec": dump_spec(policy)})

    @extend_schema(parameters=_ONE)
    def destroy(self, request: Request, nodepool: str) -> Response:
        """The pool goes to a policy that selects it, or else to observe mode. Revisions stay."""
        cluster = self._cluster_to_change(nodepool)
        self.get_object()
        revisions.require_right_to_save(access_of(request), cluster.name, nodepool)
        revisions.delete_policy(cluster, nodepool, actor=access_of(request).actor)
        return Response(status=204)

    @extend_schema(parameters=_ONE, responses=shapes.PolicyRevisionSerializer(many=True))
    @action(detail=True, url_path="revisions")
    def history(self, request: Request, nodepool: str) -> Response:
        """Newest first, those of a deleted policy included."""
        found = PolicyRevision.objects.filter(
            policy__cluster=requested_cluster(request), policy__nodepool=self._nodepool()
        )
        page: Any = self.paginate_queryset(found)
        return self.get_paginated_response(shapes.PolicyRevisionSerializer(page, many=True).data)

    def _nodepool(self) -> str:
        if not re.fullmatch(NAME_PATTERN, self.kwargs["nodepool"]):
            raise NotFound("That is not the name of a NodePool.")
        return str(self.kwargs["nodepool"])

    def _cluster_to_change(self, nodepool: str) -> Cluster:
        cluster = requested_cluster(self.request)
        access_of(self.request).require(Role.OPERATOR, cluster.name, nodepool)
        return cluster

    @transaction.atomic
    def _save(self, cluster: Cluster, nodepool: str, fields: dict[str, Any]) -> Response:
        before = revisions.lock_policy(cluster, nodepool).current
        policy = parse_spec(fields["spec"], fields.get("apiVersion"))
        revisions.require_right_to_save(access_of(self.request), cluster.name, nodepool, policy)
        saved = revisions.save_policy(
            cluster,
            nodepool,
            policy,
            actor=access_of(self.request).actor,
            expected_revision=fields.get("revision"),
        )
        changes = revisions.changes_between(before.settings if before else None, saved.settings)
        body = {
            **shapes.PolicySerializer(saved).data,
            "changes": [change._asdict() for change in changes],
            "dry_run": fields["dry_run"],
        }
        if fields["dry_run"]:
            transaction.set_rollback(True)
        return Response(body, status=200 if before or fields["dry_run"] else 201)


class ApplyView(APIView):
    """Saves whole policy documents, as `karpweb apply` does: all of them, or none."""

    @extend_schema(request=shapes.ApplySerializer, responses=shapes.AppliedListSerializer)
    def post(self, request: Request) -> Response:
        access = access_of(request)
        if not access.allows_somewhere(Role.OPERATOR):
            access.require(Role.OPERATOR)
        asked = validated(shapes.ApplySerializer, request.data)
        documents = read_field("documents", _parse_documents, asked.pop("documents"))
        for document in documents:
            name = cluster_name(document, asked["cluster"])
            revisions.require_right_to_save(access, name, document.nodepool, document.policy)
            if asked["prune"]:
                access.require(Role.OPERATOR, name)
        results = apply_documents(documents, actor=access.actor, **asked)
        return Response(shapes.AppliedListSerializer({"results": results}).data)


def _parse_documents(given: object) -> tuple[PolicyDocument, ...]:
    return list_of(given, parse_document, MAX_DOCUMENTS, "policies")


class PolicySchemaView(APIView):
    """The JSON Schema of a policy file, for editors and linters."""

    @extend_schema(responses=OpenApiTypes.OBJECT)
    def get(self, request: Request) -> Response:
        return Response(json_schema())
