"""A policy's windows, as written."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from difflib import get_close_matches
from functools import cache
from typing import Any
from zoneinfo import available_timezones

from karpweb.core.cron import schedule_of
from karpweb.core.durations import format_duration
from karpweb.core.errors import InputError
from karpweb.core.policy import DAY, Window
from karpweb.core.policy_format.values import (
    DURATION_SCHEMA,
    Duration,
    Schema,
    fields_of,
    one_of,
    shown,
)
from karpweb.core.windows import clock_of, zone_named

MAX_WINDOWS = 50
MAX_WINDOW_SECONDS = 366 * DAY

_RECURRING, _FIXED = ("schedule", "duration"), ("from", "until")
_HINTS = {
    "start": "did you mean from?",
    "end": "did you mean until?",
    "to": "did you mean until?",
    "cron": "did you mean schedule?",
    "kind": "did you mean action?",
}


@dataclass(frozen=True)
class Windows:
    name: str = "windows"

    def parse(self, value: object, field: str) -> tuple[Window, ...]:
        if not isinstance(value, list | tuple):
            raise InputError(f"must be a list of windows, not {shown(value)}", field=field)
        if len(value) > MAX_WINDOWS:
            raise InputError(f"has more than {MAX_WINDOWS} windows", field=field)
        return tuple(_parse_window(each, f"{field}[{index}]") for index, each in enumerate(value))

    def dump(self, value: tuple[Window, ...]) -> list[dict[str, Any]]:
        return [_dump_window(window) for window in value]

    def schema(self) -> Schema:
        def form(properties: Schema) -> Schema:
            common = {"action": {"enum": ["allow", "deny"]}, "timeZone": {"type": "string"}}
            return {
                "type": "object",
                "properties": common | properties,
                "required": ["action", *properties],
                "additionalProperties": False,
            }

        recurring = form({"schedule": {"type": "string"}, "duration": DURATION_SCHEMA})
        fixed = form({"from": {"type": "string"}, "until": {"type": "string"}})
        return {"type": "array", "maxItems": MAX_WINDOWS, "items": {"oneOf": [recurring, fixed]}}


def _parse_window(value: object, path: str) -> Window:
    written = fields_of(value, ("action", *_RECURRING, "timeZone", *_FIXED), path, _HINTS)
    given = {name: each for name, each in written.items() if each is not None}
    is_fixed = any(name in given for name in _FIXED)
    if is_fixed and any(name in given for name in _RECURRING):
        raise InputError("give either schedule and duration, or from and until", field=path)
    for name in ("action", *(_FIXED if is_fixed else _RECURRING)):
        if name not in given:
            raise InputError("is required", field=f"{path}.{name}")
    allow = one_of(given["action"], ("allow", "deny"), f"{path}.action") == "allow"
    zone = _parse_zone(given["timeZone"], f"{path}.timeZone") if "timeZone" in given else None
    return (_fixed_window if is_fixed else _recurring_window)(given, allow, zone, path)


def _recurring_window(
    given: Mapping[str, object], allow: bool, zone: str | None, path: str
) -> Window:
    text = given["schedule"]
    try:
        if not isinstance(text, str):
            raise InputError(f'{shown(text)} is not a cron schedule, such as "0 22 * * 1-5"')
        if not schedule_of(text).ever_starts():
            raise InputError(f"{text!r} never starts")
    except InputError as error:
        raise InputError(error.cause, field=f"{path}.schedule") from None
    seconds = Duration(least_seconds=1).parse(given["duration"], f"{path}.duration")
    if seconds > MAX_WINDOW_SECONDS:
        raise InputError("must be at most 366d", field=f"{path}.duration")
    schedule = " ".join(text.split())
    return Window(allow=allow, schedule=schedule, duration_seconds=seconds, time_zone=zone or "UTC")


def _fixed_window(given: Mapping[str, object], allow: bool, zone: str | None, path: str) -> Window:
    start, end = (_parse_moment(given[name], zone, f"{path}.{name}") for name in _FIXED)
    if end.timestamp() <= start.timestamp():
        raise InputError("must be later than from", field=f"{path}.until")
    offset = timedelta() if zone else start.utcoffset() or timedelta()
    return Window(
        allow=allow,
        start=start.timestamp(),
        end=end.timestamp(),
        time_zone=zone or "UTC",
        utc_offset_minutes=offset // timedelta(minutes=1),
    )


def _parse_moment(value: object, zone: str | None, field: str) -> datetime:
    example = "such as 2026-12-24T00:00:00+01:00"
    # YAML turns an unquoted time into a date or a datetime.
    text = value.isoformat() if isinstance(value, date) else value
    try:
        moment = datetime.fromisoformat(text.strip().upper() if isinstance(text, str) else "")
    except ValueError:
        raise InputError(f"{shown(value)} is not a time, {example}", field=field) from None
    if not 1971 <= moment.year <= 2999:
        raise InputError("must be in the years 1971 to 2999", field=field)
    if moment.tzinfo is not None:
        return moment
    if zone is None:
        raise InputError(f"needs an offset, {example}, or the window a timeZone", field=field)
    return moment.replace(tzinfo=zone_named(zone))


def _parse_zone(value: object, field: str) -> str:
    name = value.strip().lower()[:80] if isinstance(value, str) else ""
    zones = _zones_by_lower_name()
    if name in zones:
        return zones[name]
    close = [each for each in zones if each.endswith(f"/{name}")] or get_close_matches(name, zones)
    advice = f"; did you mean {zones[close[0]]}?" if close else ", such as Europe/Berlin"
    raise InputError(f"{shown(value)} is not an IANA time zone{advice}", field=field)


@cache
def _zones_by_lower_name() -> dict[str, str]:
    # `localtime` would mean something else on each machine.
    return {name.lower(): name for name in sorted(available_timezones() - {"localtime"})}


def _dump_window(window: Window) -> dict[str, Any]:
    action = {"action": "allow" if window.allow else "deny"}
    zone = {"timeZone": window.time_zone}
    if window.start is None or window.end is None:
        duration = format_duration(window.duration_seconds)
        return action | {"schedule": window.schedule, "duration": duration} | zone
    start, end = (datetime.fromtimestamp(at, clock_of(window)) for at in (window.start, window.end))
    times = {"from": start.isoformat(), "until": end.isoformat()}
    return action | times | (zone if window.time_zone != "UTC" else {})
