"""Errors raised outside DRF: JSON under /api/, and a page elsewhere."""

import sys
from http import HTTPStatus

from django.core.exceptions import DisallowedHost
from django.db import InterfaceError, InternalError, OperationalError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.views import defaults

from karpweb.database import describe_failure


def _is_api(request: HttpRequest) -> bool:
    return request.path.startswith("/api/")


def problem(request: HttpRequest, status: int, code: str, detail: str) -> HttpResponse:
    if _is_api(request):
        return JsonResponse({"code": code, "detail": detail}, status=status)
    context = {"title": HTTPStatus(status).phrase, "cause": detail}
    return HttpResponse(render_to_string("problem.html", context), status=status)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    detail = "The request cannot be read, or is too large."
    if isinstance(exception, DisallowedHost):
        detail = "This host name is not in KARPWEB_PUBLIC_URL or KARPWEB_ALLOWED_HOSTS."
    return problem(request, 400, "invalid", detail)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if _is_api(request):
        return problem(request, 404, "not_found", "There is nothing at this address.")
    return defaults.page_not_found(request, exception)


def server_error(request: HttpRequest) -> HttpResponse:
    if isinstance(error := sys.exception(), OperationalError | InterfaceError | InternalError):
        return problem(request, 503, "database_unavailable", describe_failure(error))
    if _is_api(request):
        return problem(request, 500, "server_error", "Something went wrong. The log has the cause.")
    return defaults.server_error(request)
