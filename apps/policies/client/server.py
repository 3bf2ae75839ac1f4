"""Requests to a running karpweb, found by KARPWEB_URL and KARPWEB_TOKEN."""

import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any

import requests

from karpweb import environment
from karpweb.core.model.errors import InputError, KarpwebError, Refused

TIMEOUT_SECONDS = (5, 30)
# The pauses before each further try, enough to outlast a restart of the web process.
RETRY_SECONDS = (0.5, 1, 2, 4)

Json = dict[str, Any]


class Unavailable(KarpwebError):
    """No answer, or a fault on the server. The request may or may not have taken effect."""


class Server:
    def __init__(self) -> None:
        address, self._token = environment.url("URL", ("http", "https")), environment.text("TOKEN")
        if not address:
            raise environment.refuse(
                "URL", "is not set; give karpweb's address, as in https://host"
            )
        if not self._token:
            raise environment.refuse("TOKEN", "is not set; `karpweb token create` makes one")
        if not (self._token.isascii() and self._token.isprintable()):
            raise environment.refuse("TOKEN", "holds characters that no token has")
        self._root = address.rstrip("/").removesuffix("/api/v1") + "/api/v1/"

    def call(
        self,
        method: str,
        path: str,
        *,
        body: Json | None = None,
        query: Json | None = None,
        repeatable: bool = True,
    ) -> Json:
        for pause_seconds in RETRY_SECONDS if repeatable else ():
            try:
                return self._send(method, path, body, query)
            except Unavailable:
                time.sleep(pause_seconds)
        return self._send(method, path, body, query)

    def results(self, path: str, query: Json) -> Iterator[Json]:
        """Those of every page of a list."""
        for page in count(1):
            reply = self.call("GET", path, query=query | {"page": page})
            yield from reply["results"]
            if not reply["next"]:
                return

    def _send(self, method: str, path: str, body: Json | None, query: Json | None) -> Json:
        try:
            # A redirect would turn a POST into a GET, which looks like success.
            response = requests.request(
                method,
                self._root + path,
                json=body and {name: value for name, value in body.items() if value is not None},
                params=query,
                auth=self._authorize,
                timeout=TIMEOUT_SECONDS,
                allow_redirects=False,
            )
        except requests.exceptions.SSLError:
            advice = "set REQUESTS_CA_BUNDLE if a private CA signed its certificate"
            raise KarpwebError(f"TLS with KARPWEB_URL failed; {advice}") from None
        except requests.Timeout:
            raise Unavailable("karpweb did not answer in time at KARPWEB_URL") from None
        except requests.RequestException:
            # Its text would repeat the address, which may hold a password.
            raise Unavailable("karpweb cannot be reached at KARPWEB_URL") from None
        return _reply_of(response)

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Given as `auth`, since an entry in .netrc would replace a plain header."""
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request


def _reply_of(response: requests.Response) -> Json:
    status = response.status_code
    if status == 204:
        return {}
    if status >= 500 or status == 429:
        cause = f"karpweb answered {status} {response.reason}"
        with suppress(ValueError, TypeError, KeyError):  # a proxy's reply has no detail
            cause += f": {response.json()['detail']}"
        raise Unavailable(cause)
    try:
        reply = response.json()
    except ValueError:
        reply = None
    if not isinstance(reply, dict):
        what = "a redirect" if response.is_redirect else "something other than JSON"
        raise environment.refuse("URL", f"answered {status} with {what}; is it karpweb's address?")
    if status < 300:
        return reply
    if status == 400 and "detail" not in reply:
        field, causes = next(iter(reply.items()), ("", "bad input"))
        raise InputError(str(causes[0] if isinstance(causes, list) else causes), field=field)
    detail = str(reply.get("detail", f"karpweb answered {status}"))
    if status == 409:
        raise Refused(str(reply.get("code")), detail)
    raise KarpwebError(f"KARPWEB_TOKEN: {detail}" if status in (401, 403) else detail)
