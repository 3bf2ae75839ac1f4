"""Which cluster a request is about."""

from collections.abc import Mapping

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest
from drf_spectacular.utils import OpenApiParameter
from rest_framework.request import Request

from apps.accounts.access import Role, access_of
from apps.clusters.models import DEFAULT_CLUSTER, Cluster
from apps.clusters.services import get_cluster
from karpweb.core.model.errors import InputError

CLUSTER_PARAMETER = OpenApiParameter("cluster", str, description="Omitted, it is `default`.")


class NoClusterChosen(Exception):
    """A page's address names no cluster, and its viewer sees none named `default`."""


def requested_cluster(request: HttpRequest | Request) -> Cluster:
    body = request.data if isinstance(request, Request) else request.POST
    in_body = body.get("cluster") if isinstance(body, Mapping) else None
    in_query = request.GET.get("cluster")
    if in_body is not None and not isinstance(in_body, str):
        raise InputError("must be a cluster's name", field="cluster")
    if in_body and in_query and in_body != in_query:
        raise InputError("the query and the body name different clusters", field="cluster")
    name = in_body or in_query or DEFAULT_CLUSTER
    if isinstance(request, HttpRequest) and request.method != "POST" and not in_query:
        visible = access_of(request).visible(Cluster.objects.filter(name=name), "name")
        if default := visible.first():
            return default
        raise NoClusterChosen
    # Before the look-up, so that the reply does not tell which clusters exist.
    if not access_of(request).allows(Role.VIEWER, name):
        raise PermissionDenied("You have no role on this cluster.")
    return get_cluster(name)
