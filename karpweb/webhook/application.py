"""The webhook's HTTP routes."""

import re
from collections.abc import Iterable
from http import HTTPStatus
from wsgiref.types import StartResponse, WSGIEnvironment

from karpweb.core.model.errors import InputError
from karpweb.webhook.admission import answer
from karpweb.webhook.pod_cache import PodCache

# The API server takes no request over 3 MiB, and a review wraps one.
MAX_BODY_BYTES = 4 * 2**20
MAX_WAIT_SECONDS = 3.0
# Of the API server's own timeout, which it tells us in the query.
WAIT_FRACTION = 0.6

_TIMEOUT = re.compile(r"(?:^|&)timeout=([0-9]{1,3})s")


class Application:
    def __init__(self, cache: PodCache) -> None:
        self._cache = cache

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        status, body = self._route(environ)
        kind = "application/json" if body.startswith(b"{") else "text/plain; charset=utf-8"
        headers = [("Content-Type", kind), ("Content-Length", str(len(body)))]
        start_response(f"{status.value} {status.phrase}", headers)
        return [body]

    def _route(self, environ: WSGIEnvironment) -> tuple[HTTPStatus, bytes]:
        match environ["PATH_INFO"].rstrip("/"), environ["REQUEST_METHOD"]:
            case "/mutate", "POST":
                return self._mutate(environ)
            case "/mutate", _:
                return HTTPStatus.METHOD_NOT_ALLOWED, b"POST an AdmissionReview\n"
            case "/readyz", _ if not self._cache.is_current:
                return HTTPStatus.SERVICE_UNAVAILABLE, b"cannot read the cluster; see the log\n"
            case (("/readyz" | "/healthz"), _):
                return HTTPStatus.OK, b"ok\n"
        return HTTPStatus.NOT_FOUND, b"the routes are /mutate, /readyz and /healthz\n"

    def _mutate(self, environ: WSGIEnvironment) -> tuple[HTTPStatus, bytes]:
        body = environ["wsgi.input"].read(MAX_BODY_BYTES + 1)
        if len(body) > MAX_BODY_BYTES:
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE, b"the limit is 4 MiB\n"
        max_wait_seconds = MAX_WAIT_SECONDS
        if timeout := _TIMEOUT.search(environ.get("QUERY_STRING", "")):
            max_wait_seconds = min(max_wait_seconds, int(timeout[1]) * WAIT_FRACTION)
        try:
            return HTTPStatus.OK, answer(body, self._cache, max_wait_seconds)
        except InputError as error:
            return HTTPStatus.BAD_REQUEST, f"{error}\n".encode(errors="replace")
