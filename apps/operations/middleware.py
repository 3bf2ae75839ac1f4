from collections.abc import Callable

from django.http import HttpRequest, HttpResponse
from django.utils.cache import patch_cache_control

from apps.operations import health
from apps.operations.error_pages import problem
from karpweb.api.parsers import MAX_UPLOAD_BYTES

Handler = Callable[[HttpRequest], HttpResponse]
PROBES: dict[str, Handler] = {"/healthz": health.healthz, "/readyz": health.readyz}


def answer_probes(get_response: Handler) -> Handler:
    """Answer health probes before the host check, since they call the pod's own address."""
    return lambda request: PROBES.get(request.path.rstrip("/"), get_response)(request)


def limit_requests(get_response: Handler) -> Handler:
    def middleware(request: HttpRequest) -> HttpResponse:
        length = request.META.get("CONTENT_LENGTH") or "0"
        if length.isdecimal() and (len(length) > 18 or int(length) > MAX_UPLOAD_BYTES):
            detail = f"The body is larger than {MAX_UPLOAD_BYTES} bytes."
            return problem(request, 413, "too_large", detail)
        if "Transfer-Encoding" in request.headers and length == "0":
            # Django would read it as empty, and a pause of one pool would lose its fields.
            return problem(request, 411, "length_required", "Send a Content-Length header.")
        if "\0" in request.path or "%00" in request.META.get("QUERY_STRING", ""):
            return problem(request, 400, "invalid", "The address holds a NUL character.")
        response = get_response(request)
        if "Cache-Control" not in response:
            patch_cache_control(response, no_store=True)
        return response

    return middleware
