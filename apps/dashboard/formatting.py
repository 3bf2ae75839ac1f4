"""Figures as people read them. An unknown figure reads "unknown", never zero."""

from datetime import UTC, datetime

from django.utils import timezone

UNKNOWN = "unknown"
HOURS_IN_30_DAYS = 720
_TIME_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
_BYTE_UNITS = (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10))


def usd(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    size = abs(round(amount, 9))
    if size == 0:
        return "$0.00"
    if size < 0.00005:
        return "<$0.0001"
    places = 0 if size >= 1000 else 2 if size >= 1 else 3 if size >= 0.01 else 4
    digits = f"{size:,.{places}f}"
    if places > 2:
        digits = digits.rstrip("0").ljust(len("0.00"), "0")
    return f"-${digits}" if amount < 0 else f"${digits}"


def usd_hourly(per_hour: float | None) -> str:
    return UNKNOWN if per_hour is None else f"{usd(per_hour)}/h"


def usd_monthly(per_hour: float | None) -> str:
    return usd(None if per_hour is None else per_hour * HOURS_IN_30_DAYS)


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    return "<1%" if 0 < share <= 0.005 else f"{round(share * 100)}%"


def duration(seconds: float | None) -> str:
    """Its largest unit, and the next one too from an hour up."""
    if seconds is None:
        return UNKNOWN
    whole = round(abs(seconds))
    for position, (unit, size) in enumerate(_TIME_UNITS[:-1]):
        if whole >= size:
            next_unit, next_size = _TIME_UNITS[position + 1]
            rest = whole % size // next_size if size > 60 else 0
            return f"{whole // size}{unit}" + (f" {rest}{next_unit}" if rest else "")
    return f"{whole}s"


def ago(age_seconds: float) -> str:
    if abs(round(age_seconds)) < 2:
        return "just now"
    return f"{duration(age_seconds)} ago" if age_seconds > 0 else f"in {duration(age_seconds)}"


def cores(millicores: float | None) -> str:
    return UNKNOWN if millicores is None else _trimmed(millicores / 1000, 2)


def byte_size(count: float | None) -> str:
    if count is None:
        return UNKNOWN
    unit, size = next((pair for pair in _BYTE_UNITS if count >= pair[1]), ("B", 1))
    return f"{_trimmed(count / size, 1)} {unit}"


def moment_of(value: datetime | float | str) -> datetime:
    """From a datetime, Unix seconds or RFC 3339, in the viewer's time zone."""
    if isinstance(value, str):
        value = datetime.fromisoformat(value)
    elif not isinstance(value, datetime):
        value = datetime.fromtimestamp(value, UTC)
    return timezone.localtime(value)


def clock_time(value: datetime | float | str) -> str:
    moment = moment_of(value)
    year = "" if moment.year == timezone.localtime().year else f" {moment.year}"
    return f"{moment:%a} {moment.day} {moment:%b}{year} {moment:%H:%M}"


def _trimmed(number: float, places: int) -> str:
    return f"{number:,.{places}f}".rstrip("0").removesuffix(".")
