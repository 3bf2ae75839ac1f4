"""The rate at which one process writes to one API server."""

import threading
import time

WRITES_PER_SECOND = 100
BURST_SECONDS = 1.0


class WriteLimit:
    """Holds never wait for their turn. They use up the rate, so the other writes wait for them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._next_at = self._holds_refused_until = self._refused_until = 0.0

    def admit(self, *, is_hold: bool) -> float:
        """Waits for a turn and returns 0, or returns at once how long the server still refuses.

        A long wait would part a write from the checks that allowed it.
        """
        with self._lock:
            now = time.monotonic()
            refused_until = self._holds_refused_until if is_hold else self._refused_until
            if now < refused_until:
                return refused_until - now
            turn = max(self._next_at, now - BURST_SECONDS)
            if not is_hold or turn <= now:
                self._next_at = turn + 1 / WRITES_PER_SECOND
        if not is_hold and turn > now:
            time.sleep(turn - now)
        return 0.0

    def back_off(self, seconds: float, *, is_hold: bool) -> None:
        """Only the refusal of a hold stops other holds."""
        with self._lock:
            until = time.monotonic() + seconds
            self._refused_until = max(self._refused_until, until)
            if is_hold:
                self._holds_refused_until = until
