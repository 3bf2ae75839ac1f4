"""A pause from the side of whoever holds it."""

import time
import uuid
from collections.abc import Callable, Sequence

from apps.policies.client.server import Json, Server, Unavailable
from karpweb.core.model.errors import KarpwebError, Refused
from karpweb.core.policy.durations import format_duration, parse_duration

POLL_SECONDS = 0.5
# So that two renewals can fail before the pause lapses.
RENEWALS_PER_DURATION = 3


class RenewedPause:
    def __init__(
        self, server: Server, request: Json, report: Callable[[str], None], label: str = ""
    ) -> None:
        """`label` starts each message, to tell this pause from others of the same command."""
        self._server, self._write, self._label = server, report, label
        # The key makes it safe to send the request again when a reply is lost.
        self._request = request | {
            "idempotency_key": request.get("idempotency_key") or uuid.uuid4().hex
        }
        self.period_seconds = parse_duration(request["duration"], "--for") / RENEWALS_PER_DURATION
        try:
            self.pause = server.call("POST", "pauses/", body=self._request)
        except KarpwebError as error:
            error.args = (f"{label}{error}",)
            raise
        self._renew_at = time.monotonic() + self.period_seconds
        self._is_kept_up, self._reported_cause = True, ""

    @property
    def path(self) -> str:
        return f"pauses/{self.pause['id']}/"

    def is_holding(self, timed_out_after: str) -> bool:
        """As last read. Raises if it will not hold, or if the wait is over."""
        state, name, cause = self.pause["state"], f"pause {self.pause['id']}", self.pause["cause"]
        if state == "holding":
            return True
        if state != "pending":
            raise KarpwebError(f"{self._label}{name} is {state}" + (f": {cause}" if cause else ""))
        if timed_out_after:
            raise KarpwebError(
                f"{self._label}{name} is not holding after {timed_out_after}: {cause}"
            )
        if self.pause["checked_at"] and cause != self._reported_cause:
            self._reported_cause = cause
            self.report(f"waiting. {cause}")
        return False

    def read_again(self) -> None:
        self.keep_up()
        self.pause = self._server.call("GET", self.path)

    def report(self, message: str) -> None:
        self._write(self._label + message)

    def keep_up(self) -> None:
        """Renew if it is time. Never raises, since a deploy under way is better finished."""
        if not self._is_kept_up or time.monotonic() < self._renew_at:
            return
        self._renew_at = time.monotonic() + self.period_seconds
        try:
            self._renew()
        except KarpwebError as error:
            self.report(f"could not renew pause {self.pause['id']}: {error}")
            self._is_kept_up = isinstance(error, Unavailable)
            self._renew_at = time.monotonic() + min(self.period_seconds, 10)

    def release(self) -> None:
        try:
            self._server.call("DELETE", self.path)
            self.report(f"ended pause {self.pause['id']}")
        except KarpwebError as error:
            self.report(f"could not end the pause, so it expires by itself: {error}")

    def _renew(self) -> None:
        try:
            self.pause = self._server.call("POST", f"{self.path}renew/", repeatable=False)
        except Refused:
            # One that a person ended stays ended.
            if self._server.call("GET", self.path)["state"] != "expired":
                raise
            self.pause = self._server.call("POST", "pauses/", body=self._request)
            self.report(f"the pause lapsed; pause {self.pause['id']} replaces it")
        if self.pause["state"] == "unenforced":
            self.report(f"pause {self.pause['id']} is unenforced: {self.pause['cause']}")


def wait_until_holding(leases: Sequence[RenewedPause], timeout_seconds: float) -> None:
    """Returns once all hold at the same time, and renews them meanwhile."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        waited = format_duration(timeout_seconds) if time.monotonic() >= deadline else ""
        # Every one is asked, so that a pause that has failed does not wait behind a slow one.
        if not [lease for lease in leases if not lease.is_holding(waited)]:
            return
        time.sleep(min(POLL_SECONDS, leases[0].period_seconds))
        for lease in leases:
            lease.read_again()
