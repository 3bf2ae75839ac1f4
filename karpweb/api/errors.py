"""Our errors as HTTP replies."""

import logging
from typing import Any

from django.db import InterfaceError, InternalError, OperationalError
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.response import Response
from rest_framework.views import exception_handler

from karpweb.core.model.errors import ClusterError, InputError, Refused
from karpweb.database import describe_failure

logger = logging.getLogger(__name__)


def handle_exception(error: Exception, context: dict[str, Any]) -> Response | None:
    if isinstance(error, InputError):
        cause = f"{error.source}: {error.cause}" if error.source else error.cause
        return Response({error.field or "non_field_errors": [cause]}, status=400)
    if isinstance(error, Refused):
        return Response({"code": error.code, "detail": str(error)}, status=409)
    if isinstance(error, ClusterError):
        return Response({"code": "cluster_error", "detail": str(error)}, status=502)
    if isinstance(error, OperationalError | InterfaceError | InternalError):
        logger.error("The database failed: %s", error)
        body = {"code": "database_unavailable", "detail": describe_failure(error)}
        return Response(body, status=503, headers={"Retry-After": "5"})
    response = exception_handler(error, context)
    if response is not None and isinstance(response.data, list):
        response.data = {"non_field_errors": response.data}
    elif response is not None and hasattr(response.data.get("detail"), "code"):
        response.data = {"code": response.data["detail"].code, "detail": response.data["detail"]}
    return response


class JsonErrors(DefaultContentNegotiation):
    """For a view that gives text. A caller that accepts only that still gets its errors."""

    def select_renderer(self, request: Any, renderers: Any, format_suffix: Any = None) -> Any:
        return renderers[0], renderers[0].media_type
