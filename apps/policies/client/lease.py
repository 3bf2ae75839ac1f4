"""A pause from the side of whoever holds it."""

import time
import uuid
from collections.abc import Callable

from apps.policies.client.server import Json, Server, Unavailable
from karpweb.core.model.errors import KarpwebError, Refused
from karpweb.core.policy.durations import format_duration, parse_duration

POLL_SECONDS = 0.5
# So that two renewals can fail before the pause lapses.
RENEWALS_PER_DURATION = 3


class RenewedPause:
    def __init__(self, server: Server, request: Json, report: Callable[[str], None]) -> None:
        self._server, self._report = server, report
        # The key makes it safe to send the request again when a reply is lost.
        self._request = request | {
            "idempotency_key": request.get("idempotency_key") or uuid.uuid4().hex
        }
        self._period_seconds = parse_duration(request["duration"], "--for") / RENEWALS_PER_DURATION
        self.pause = server.call("POST", "pauses/", body=self._request)
        self._renew_at = time.monotonic() + self._period_seconds
        self._is_kept_up = True

    @property
    def path(self) -> str:
        return f"pauses/{self.pause['id']}/"

    def wait_until_holding(self, timeout_seconds: float) -> None:
        deadline, reported = time.monotonic() + timeout_seconds, ""
        while (state := self.pause["state"]) != "holding":
            name, cause = f"pause {self.pause['id']}", self.pause["cause"]
            if state != "pending":
                raise KarpwebError(f"{name} is {state}" + (f": {cause}" if cause else ""))
            if time.monotonic() >= deadline:
                waited = format_duration(timeout_seconds)
                raise KarpwebError(f"{name} is not holding after {waited}: {cause}")
            if self.pause["checked_at"] and cause != reported:
                self._report(f"waiting. {(reported := cause)}")
            time.sleep(min(POLL_SECONDS, self._period_seconds))
            self.keep_up()
            self.pause = self._server.call("GET", self.path)

    def keep_up(self) -> None:
        """Renew if it is time. Never raises, since a deploy under way is better finished."""
        if not self._is_kept_up or time.monotonic() < self._renew_at:
            return
        self._renew_at = time.monotonic() + self._period_seconds
        try:
            self._renew()
        except KarpwebError as error:
            self._report(f"could not renew pause {self.pause['id']}: {error}")
            self._is_kept_up = isinstance(error, Unavailable)
            self._renew_at = time.monotonic() + min(self._period_seconds, 10)

    def release(self) -> None:
        try:
            self._server.call("DELETE", self.path)
            self._report(f"ended pause {self.pause['id']}")
        except KarpwebError as error:
            self._report(f"could not end the pause, so it expires by itself: {error}")

    def _renew(self) -> None:
        try:
            self.pause = self._server.call("POST", f"{self.path}renew/", repeatable=False)
        except Refused:
            # One that a person ended stays ended.
            if self._server.call("GET", self.path)["state"] != "expired":
                raise
            self.pause = self._server.call("POST", "pauses/", body=self._request)
            self._report(f"the pause lapsed; pause {self.pause['id']} replaces it")
        if self.pause["state"] == "unenforced":
            self._report(f"pause {self.pause['id']} is unenforced: {self.pause['cause']}")
