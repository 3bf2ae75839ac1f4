"""Kubernetes' quantities and times."""

import re
from datetime import UTC, datetime
from fractions import Fraction
from functools import lru_cache
from math import ceil

from karpweb.core.model.errors import InputError
from karpweb.core.model.objects import Resources

_QUANTITY = re.compile(
    r"\+?([0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE]([-+]?[0-9]{1,2})|([KMGTPE]i|[numkMGTPE]))?"
)
_MULTIPLIERS = {
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
    **{letter: Fraction(1000) ** power for power, letter in enumerate("num kMGTPE", -3)},
}
# Kubernetes caps a quantity here too.
_MAX_UNITS = 2**63 - 1


@lru_cache(maxsize=8192)
def parse_milli(quantity: str) -> int:
    """Parses a quantity into thousandths, rounded up as the API server does."""
    match = _QUANTITY.fullmatch(quantity.strip())
    if match is None:
        raise InputError(f"{quantity[:40]!r} is not a quantity, such as 250m, 2 or 512Mi")
    number, exponent, suffix = match.groups()
    scale = _MULTIPLIERS[suffix] if suffix else Fraction(10) ** int(exponent or 0)
    return ceil(Fraction(number) * scale * 1000)


def to_milli(quantities: dict[str, str]) -> Resources:
    return {name: parse_milli(quantity) for name, quantity in quantities.items()}


def from_milli(amounts: Resources) -> Resources:
    """Rounds thousandths up to whole units, except that CPU stays in millicores."""
    return {
        name: min(amount if name == "cpu" else -(-amount // 1000), _MAX_UNITS)
        for name, amount in amounts.items()
    }


def parse_resources(quantities: dict[str, str]) -> Resources:
    return from_milli(to_milli(quantities))


@lru_cache(maxsize=8192)
def parse_time(text: str | None) -> float | None:
    if not text:
        return None
    try:
        moment = datetime.fromisoformat(text.upper())
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        raise InputError(f"{text[:40]!r} is not a time, such as 2026-12-01T00:00:00Z") from None
