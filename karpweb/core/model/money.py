"""Sums of money, in which an unknown amount is None and never zero."""

import math
from collections.abc import Iterable


def total(amounts: Iterable[float | None], less: Iterable[float | None] = ()) -> float | None:
    """Adds the amounts. None if any is unknown."""
    terms = [*amounts, *(amount and -amount for amount in less)]
    return None if None in terms else math.fsum(filter(None, terms))
