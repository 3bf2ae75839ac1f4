"""Raw JSON calls to an API server, with short timeouts and our own errors. Thread-safe."""

import math
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from typing import Any
from urllib.parse import unquote, urlencode

import msgspec
import urllib3
from urllib3.exceptions import HTTPError

from karpweb.core.model.errors import (
    ClusterConflict,
    ClusterError,
    ClusterForbidden,
    ClusterRejected,
    ClusterUnavailable,
)
from karpweb.kube.credentials import Credentials, Endpoint, load_credentials
from karpweb.kube.server_clock import ServerClock
from karpweb.kube.write_limit import WriteLimit

CONNECT_SECONDS = 5.0
READ_SECONDS = 15.0
MAX_RETRY_AFTER_SECONDS = 60.0
# The kernel then notices within about 11 seconds that the other end of an idle watch is gone.
KEEPALIVE = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3}

Query = Mapping[str, str | int]
NO_QUERY: Query = {}


class NotFound(ClusterConflict):
    """404: no such object, or no such kind."""


class Expired(ClusterUnavailable):
    """410: the server has forgotten that resource version, so the kind must be listed again."""


class Throttled(ClusterUnavailable):
    """429: from the server's flow control, or from a PDB."""

    retry_after_seconds = 1.0


_ERROR_OF_STATUS: dict[int, type[ClusterError]] = {
    401: ClusterForbidden,
    403: ClusterForbidden,
    404: NotFound,
    408: ClusterUnavailable,
    409: ClusterConflict,
    410: Expired,
    429: Throttled,
}


def error_for(status: int, message: str) -> ClusterError:
    if status == 401:
        message = "The API server does not accept our credentials"
    fallback = ClusterRejected if 400 <= status < 500 else ClusterUnavailable
    return _ERROR_OF_STATUS.get(status, fallback)(message or f"The API server answered {status}")


class Stream:
    """The lines of a watch. `hang_up` may be called from another thread."""

    def __init__(self, response: urllib3.BaseHTTPResponse) -> None:
        self._response = response

    def __iter__(self) -> Iterator[bytes]:
        rest = b""
        try:
            for chunk in self._response.stream(2**16):
                *lines, rest = (rest + chunk).split(b"\n")
                yield from filter(None, lines)
        except (HTTPError, OSError) as error:
            raise ClusterUnavailable(f"The watch broke off: {_cause_of(error)}") from None
        finally:
            self._response.close()

    def hang_up(self) -> None:
        with suppress(OSError, RuntimeError, ValueError):  # it has ended already
            self._response.shutdown()


class KubeClient:
    """An API server's client, in-cluster if `kubeconfig` is None. It connects on first use."""

    def __init__(self, kubeconfig: str | None = None, context: str | None = None) -> None:
        self._kubeconfig, self._context = kubeconfig, context or None
        self._lock, self._writes = threading.Lock(), WriteLimit()
        self.server_clock = ServerClock()
        self._session: tuple[Credentials, urllib3.PoolManager] | None = None
        self._headers = {
            "Accept": "application/json",
            "User-Agent": f"karpweb/{version('karpweb')}",
        }

    @property
    def host(self) -> str:
        return self._current_session(None)[0].endpoint.host

    def json(self, method: str, path: str, *, body: object = None, query: Query = NO_QUERY) -> Any:
        try:
            return msgspec.json.decode(self.request(method, path, body=body, query=query))
        except msgspec.DecodeError:
            raise ClusterUnavailable(f"The reply to {method} {path} is not JSON") from None

    def get_with_server_time(self, path: str, timeout_seconds: float) -> tuple[Any, float]:
        """A JSON object, and the time by the server's clock at which it was sent."""
        reply = self._send(
            "GET", path, NO_QUERY, None, urllib3.Timeout(total=timeout_seconds), streaming=False
        )
        try:
            sent_at = parsedate_to_datetime(reply.headers.get("Date", ""))
            return msgspec.json.decode(reply.data), sent_at.timestamp()
        except (msgspec.DecodeError, ValueError):
            raise ClusterUnavailable(f"The reply to GET {path} is not dated JSON") from None

    def request(
        self,
        method: str,
        path: str,
        *,
        body: object = None,
        query: Query = NO_QUERY,
        timeout_seconds: float = READ_SECONDS,
        is_hold: bool = False,
    ) -> bytes:
        """Sends one call. PATCH is a merge patch. A write that may have landed is never resent."""
        timeout = urllib3.Timeout(total=timeout_seconds, connect=CONNECT_SECONDS)
        # The server gives up when we do, which bounds how late a write can land: IN_DOUBT_SECONDS.
        query = {**query, "timeout": f"{timeout_seconds:g}s"}
        if method != "GET" and (seconds := self._writes.admit(is_hold=is_hold)):
            raise Throttled(f"The API server has asked us to wait {math.ceil(seconds)}s more")
        try:
            return self._send(method, path, query, body, timeout, streaming=False).data
        except Throttled as refusal:
            # A PDB's refusal is about one pod, and not about the server's load.
            if method != "GET" and "disruption budget" not in str(refusal):
                self._writes.back_off(refusal.retry_after_seconds, is_hold=is_hold)
            raise

    def stream(self, path: str, query: Query, silence_seconds: float) -> Stream:
        timeout = urllib3.Timeout(connect=CONNECT_SECONDS, read=silence_seconds)
        return Stream(self._send("GET", path, query, None, timeout, streaming=True))

    def _send(
        self,
        method: str,
        path: str,
        query: Query,
        body: object,
        timeout: urllib3.Timeout,
        *,
        streaming: bool,
    ) -> urllib3.BaseHTTPResponse:
        headers = self._headers | ({} if streaming else {"Accept-Encoding": "gzip"})
        if body is not None:
            form = "merge-patch+json" if method == "PATCH" else "json"
            headers["Content-Type"] = f"application/{form}"
        refused = None
        for is_last_attempt in (False, True):
            credentials, pool = self._current_session(refused)
            if credentials.authorization:
                headers["Authorization"] = credentials.authorization
            asked_at = time.monotonic()
            try:
                response = pool.urlopen(
                    method,
                    f"{credentials.endpoint.server}{path}?{urlencode(query)}",
                    body=None if body is None else msgspec.json.encode(body),
                    headers=headers,
                    timeout=timeout,
                    retries=False,
                    redirect=False,
                    preload_content=not streaming,
                )
                if response.status < 300:
                    self.server_clock.note_reply(response.headers.get("Date", ""), asked_at)
                    return response
                failure = error_for(response.status, _message_in(response.data))
                asked = response.headers.get("Retry-After", "")
                if isinstance(failure, Throttled) and asked.isdecimal():
                    failure.retry_after_seconds = min(max(int(asked), 1), MAX_RETRY_AFTER_SECONDS)
            except (HTTPError, OSError) as error:
                pool.clear()  # its idle connections are likely dead too
                host = credentials.endpoint.host
                failure = ClusterUnavailable(f"Cannot reach {host}: {_cause_of(error)}")
                was_dropped = isinstance(error, urllib3.exceptions.ProtocolError)
                if method == "GET" and was_dropped:
                    continue
                break
            # A 401 means that nothing was done, so even a write may be sent again.
            if response.status != 401 or is_last_attempt:
                break
            refused = credentials
        raise failure

    def _current_session(
        self, refused: Credentials | None
    ) -> tuple[Credentials, urllib3.PoolManager]:
        with self._lock:
            old = self._session
            if old and old[0] is not refused and time.time() < old[0].renew_at:
                return old
            credentials = load_credentials(self._kubeconfig, self._context)
            # A certificate may have been replaced in its file, which only a new connection reads.
            endpoint = credentials.endpoint
            if old and old[0].endpoint == endpoint and not endpoint.tls["cert_file"]:
                self._session = (credentials, old[1])
            else:
                self._session = (credentials, _pool_for(endpoint))
            return self._session


def _pool_for(endpoint: Endpoint) -> urllib3.PoolManager:
    keepalive = [
        (socket.IPPROTO_TCP, getattr(socket, name), value)
        for name, value in KEEPALIVE.items()
        if hasattr(socket, name)
    ]
    always = [
        (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
        (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    ]
    options: dict[str, Any] = {"maxsize": 32, "socket_options": always + keepalive, **endpoint.tls}
    if not endpoint.proxy:
        return urllib3.PoolManager(**options)
    login = urllib3.util.parse_url(endpoint.proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=unquote(login)) if login else None
    return urllib3.ProxyManager(endpoint.proxy, proxy_headers=headers, **options)


def _message_in(reply: bytes) -> str:
    """The message of a Status. Anything else is some proxy's page, and is not repeated."""
    with suppress(msgspec.DecodeError, TypeError, KeyError):
        return str(msgspec.json.decode(reply)["message"])[:1000]
    return ""


def _cause_of(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    if isinstance(error, TimeoutError):
        return "timed out"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
