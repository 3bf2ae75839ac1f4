"""Compares this host's clock with the Date on the API server's replies."""

import time
from contextlib import suppress
from email.utils import parsedate_to_datetime


class ServerClock:
    """It carries the server's time forward on the monotonic clock, and so sees a jump at once."""

    def __init__(self) -> None:
        # The least and the most that the server's time can exceed our monotonic time by.
        self._offsets: tuple[float, float] | None = None

    def note_reply(self, date: str, asked_at: float) -> None:
        """`asked_at` is the monotonic time before the request."""
        with suppress(ValueError):
            whole_second = parsedate_to_datetime(date).timestamp()
            self._offsets = whole_second - time.monotonic(), whole_second + 1 - asked_at

    def seconds_ahead(self) -> float:
        """How far our clock is surely ahead of the server's, or behind it if negative."""
        if self._offsets is None:
            return 0.0
        (least, most), ours = self._offsets, time.time() - time.monotonic()
        return ours - min(max(ours, least), most)
