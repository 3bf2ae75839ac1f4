"""/healthz: the process answers. /readyz: it can do its work."""

import time
from datetime import UTC, datetime
from functools import lru_cache

from django.conf import settings
from django.db import Error as DatabaseFailure
from django.http import HttpRequest, HttpResponse, JsonResponse

from apps.clusters.models import Cluster
from karpweb.database import describe_failure, write_failure


def healthz(request: HttpRequest) -> HttpResponse:
    return JsonResponse({"status": "ok"})


def readyz(request: HttpRequest) -> HttpResponse:
    if cause := _why_not_ready():
        return JsonResponse({"status": "not_ready", "detail": cause}, status=503)
    return JsonResponse({"status": "ok"})


def _why_not_ready() -> str:
    # The broker and the clusters do not count: a pause must be accepted while they are down.
    started_at = datetime.fromtimestamp(settings.SUPERVISED_SINCE, UTC)
    try:
        is_read = Cluster.objects.filter(name="default", observed_at__gte=started_at).exists()
    except DatabaseFailure as error:
        return describe_failure(error)
    if cause := _write_failure_at(int(time.monotonic())):
        return cause
    return "The cluster has not been read yet." if settings.SUPERVISED_SINCE and not is_read else ""


@lru_cache(maxsize=1)
def _write_failure_at(second: int) -> str:
    """Try one write a second at most, since anyone may call /readyz."""
    return write_failure()
