"""Keeping one cluster from taking all of a worker's threads."""

import threading
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager


class Bulkhead:
    """Counts the threads of this process that work for each key."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside: Counter[Hashable] = Counter()

    @contextmanager
    def admit(self, key: Hashable, *, most: int) -> Iterator[bool]:
        """Never waits: yields False when `most` threads work for the key already."""
        with self._lock:
            is_admitted = self._inside[key] < most
            self._inside[key] += is_admitted
        try:
            yield is_admitted
        finally:
            with self._lock:
                self._inside[key] -= is_admitted
