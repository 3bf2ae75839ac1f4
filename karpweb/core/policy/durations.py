"""Reads and writes durations and times."""

import re
from datetime import UTC, datetime

from karpweb.core.model.errors import InputError

MAX_DURATION_SECONDS = 3650 * 86400

_UNITS = {
    name: seconds
    for seconds, names in (
        (0.001, "ms"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
        (604800, "w week weeks"),
    )
    for name in names.split()
}
_GO_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_PART = re.compile(rf"({_NUMBER})\s*([A-Za-z]+)\s*")
_GO_PART = re.compile(rf"({_NUMBER})(ns|us|µs|μs|ms|s|m|h)")
_MAX_LENGTH = 64
_EXAMPLES = "such as 90s, 1h30m or 2d"


def parse_duration(value: object, field: str = "") -> float:
    """Reads a duration as seconds. A number other than 0 needs a unit."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise InputError(f"must be a duration, {_EXAMPLES}", field=field)
    text = str(value).strip()
    if len(text) > _MAX_LENGTH:
        raise InputError(f"is too long for a duration, {_EXAMPLES}", field=field)
    if text.startswith("-"):
        raise InputError(f"{text!r} is negative", field=field)
    if re.fullmatch(_NUMBER, text):
        if float(text) == 0:
            return 0.0
        raise InputError(f"{text} needs a unit, as in {text}s or {text}m", field=field)
    parts = _PART.findall(text)
    if not parts or _PART.sub("", text) or any(unit.lower() not in _UNITS for _, unit in parts):
        raise InputError(f"{text!r} is not a duration, {_EXAMPLES}", field=field)
    if any(unit == "M" for _, unit in parts):
        raise InputError(f"{text!r} could mean months; write m for minutes", field=field)
    seconds = round(sum(float(number) * _UNITS[unit.lower()] for number, unit in parts), 3)
    if seconds > MAX_DURATION_SECONDS:
        raise InputError(f"{text!r} is longer than ten years", field=field)
    return seconds


def parse_go_duration(text: str) -> float | None:
    """Reads a duration as Go and Karpenter do, in seconds. None if it is negative or invalid."""
    text = text.removeprefix("+")
    if text == "0":
        return 0.0
    if not text or len(text) > _MAX_LENGTH or _GO_PART.sub("", text):
        return None
    seconds = sum(float(number) * _GO_UNITS[unit] for number, unit in _GO_PART.findall(text))
    return seconds if seconds < 2**63 / 1e9 else None


def format_duration(seconds: float) -> str:
    """Writes the shortest exact form, which `parse_duration` reads back."""
    left_ms = max(0, round(seconds * 1000))
    text = ""
    for unit in ("d", "h", "m", "s", "ms"):
        count, left_ms = divmod(left_ms, round(_UNITS[unit] * 1000))
        text += f"{count}{unit}" if count else ""
    return text or "0s"


def format_time(moment: float) -> str:
    """Writes RFC 3339 in UTC, to the second."""
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
