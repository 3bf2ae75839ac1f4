"""What every page needs around its view."""

from collections.abc import Callable
from urllib.parse import unquote
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from karpweb.core.model.errors import ClusterError, InputError, Refused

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
        for kind, status, title in _ERROR_PAGES:
            if isinstance(error, kind):
                context = {"title": title, "cause": str(error)}
                return render(request, "problem.html", context, status=status)
        return None


def _viewers_zone(request: HttpRequest) -> ZoneInfo:
    try:
        return ZoneInfo(unquote(request.COOKIES.get(ZONE_COOKIE, "UTC"))[:64])
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return ZoneInfo("UTC")
