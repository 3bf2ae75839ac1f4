"""`cached_property` as Python has it from 3.12 on."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

Cached = TypeVar("Cached")


class cached_property(functools.cached_property[Cached]):  # noqa: TID251
    """Computes each instance's value without waiting for another's."""

    def __init__(self, compute: Callable[[Any], Cached]) -> None:
        super().__init__(compute)
        # In 3.11 all instances share this lock, so one slow cluster would hold up every other.
        self.lock = nullcontext()
