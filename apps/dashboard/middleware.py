"""What every page needs around its view."""

from collections.abc import Callable
from urllib.parse import unquote
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from apps.clusters.api.scope import NoClusterChosen
from apps.dashboard.context import Shell
from karpweb.core.model.errors import ClusterError, InputError, KarpwebError, Refused

ZONE_COOKIE = "karpweb_zone"
_ERROR_PAGES = (
    (InputError, 400, "That request cannot be read"),
    (Refused, 409, "That is not possible now"),
    (ClusterError, 502, "The cluster did not answer"),
)


class PageMiddleware:
    """Shows times in the browser's zone, and expected failures as pages. REST stays in UTC."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if request.path_info.startswith("/api/"):
            return self.get_response(request)
        with timezone.override(_viewers_zone(request)):
            return self.get_response(request)

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if isinstance(error, NoClusterChosen):
            return _to_first_cluster(request)
        # A button on a page that has gone stale leads back to that page, as it is now.
        if isinstance(error, KarpwebError | Http404) and (page := Shell(request).posted_from):
            cause = "It no longer exists." if isinstance(error, Http404) else error
            messages.error(request, f"That was not done. {cause}")
            return redirect(page)
        for kind, status, title in _ERROR_PAGES:
            if isinstance(error, kind):
                context = {"title": title, "cause": str(error)}
                return render(request, "problem.html", context, status=status)
        return None


def _to_first_cluster(request: HttpRequest) -> HttpResponse:
    if not (clusters := Shell(request).clusters):
        return render(request, "dashboard/no_cluster.html")
    query = request.GET.copy()
    query["cluster"] = clusters[0].name
    return redirect(f"{request.path}?{query.urlencode()}")


def _viewers_zone(request: HttpRequest) -> ZoneInfo:
    try:
        return ZoneInfo(unquote(request.COOKIES.get(ZONE_COOKIE, "UTC"))[:64])
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo("UTC")
