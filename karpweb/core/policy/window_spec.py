"""Reads and writes the `windows` of a policy."""

from datetime import datetime, timedelta
from difflib import get_close_matches
from enum import StrEnum
from functools import cache
from typing import Annotated, Any
from zoneinfo import available_timezones

from msgspec import UNSET, Meta, Struct, UnsetType, field

from karpweb.core.model.errors import InputError
from karpweb.core.policy import DAY, Window, values
from karpweb.core.policy.cron import schedule_of
from karpweb.core.policy.durations import format_duration
from karpweb.core.policy.values import read_field, shown
from karpweb.core.policy.windows import clock_of, zone_named

MAX_WINDOWS = 50

_RECURRING, _FIXED = ("schedule", "duration"), ("from", "until")
_MEANT = {"start": "from", "end": "until", "to": "until", "cron": "schedule", "kind": "action"}
_HINTS = {wrong: f"did you mean {right}?" for wrong, right in _MEANT.items()}
_ONE_FORM = {
    "oneOf": [{"required": list(_RECURRING)}, {"required": list(_FIXED)}],
    "dependentRequired": {a: [b] for pair in (_RECURRING, _FIXED) for a, b in (pair, pair[::-1])},
}


class Action(StrEnum):
    ALLOW = "allow"
    DENY = "deny"


class WindowSpec(Struct, rename="camel", forbid_unknown_fields=True):
    action: Action
    schedule: str | UnsetType = UNSET
    duration: values.Duration | UnsetType = UNSET
    time_zone: str | UnsetType = UNSET
    start: str | UnsetType = field(default=UNSET, name="from")
    until: str | UnsetType = UNSET


def _read_window(value: object) -> Window:
    written = values.fields_of(value, WindowSpec.__struct_encode_fields__, hints=_HINTS)
    given = {name: each for name, each in written.items() if each is not None}
    is_fixed = any(name in given for name in _FIXED)
    if is_fixed and any(name in given for name in _RECURRING):
        raise InputError("give either schedule and duration, or from and until")
    for name in ("action", *(_FIXED if is_fixed else _RECURRING)):
        if name not in given:
            raise InputError("is required", field=name)
    allow = read_field("action", values.choice(Action).read, given["action"]) == Action.ALLOW
    zone = read_field("timeZone", _read_zone, given["timeZone"]) if "timeZone" in given else None
    if not is_fixed:
        schedule = read_field("schedule", _read_schedule, given["schedule"])
        seconds = read_field("duration", values.TIMEOUT.read, given["duration"])
        if seconds > 366 * DAY:
            raise InputError("must be at most 366d", field="duration")
        return Window(
            allow=allow, schedule=schedule, duration_seconds=seconds, time_zone=zone or "UTC"
        )
    start, end = (_read_moment(given[name], zone, name) for name in _FIXED)
    if end.timestamp() <= start.timestamp():
        raise InputError("must be later than from", field="until")
    offset = timedelta() if zone else start.utcoffset() or timedelta()
    return Window(
        allow=allow,
        start=start.timestamp(),
        end=end.timestamp(),
        time_zone=zone or "UTC",
        utc_offset_minutes=offset // timedelta(minutes=1),
    )


def _read_schedule(value: object) -> str:
    text = values.convert(value, str, 'a cron schedule, such as "0 22 * * 1-5"')
    if not schedule_of(text).ever_starts():
        raise InputError(f"{text!r} never starts")
    return " ".join(text.split())


def _read_moment(value: object, zone: str | None, name: str) -> datetime:
    example = "such as 2026-12-24T00:00:00+01:00"
    try:
        moment = datetime.fromisoformat(value.strip().upper() if isinstance(value, str) else "")
    except ValueError:
        raise InputError(f"{shown(value)} is not a time, {example}", field=name) from None
    if not 1971 <= moment.year <= 2999:
        raise InputError("must be in the years 1971 to 2999", field=name)
    if moment.tzinfo is not None:
        return moment
    if zone is None:
        raise InputError(f"needs an offset, {example}, or the window a timeZone", field=name)
    return moment.replace(tzinfo=zone_named(zone))


def _read_zone(value: object) -> str:
    name = value.strip().lower()[:80] if isinstance(value, str) else ""
    zones = _zones_by_lower_name()
    if name in zones:
        return zones[name]
    close = [each for each in zones if each.endswith(f"/{name}")] or get_close_matches(name, zones)
    advice = f"; did you mean {zones[close[0]]}?" if close else ", such as Europe/Berlin"
    raise InputError(f"{shown(value)} is not an IANA time zone{advice}")


@cache
def _zones_by_lower_name() -> dict[str, str]:
    # `localtime` would mean something else on each machine.
    return {name.lower(): name for name in sorted(available_timezones() - {"localtime"})}


def _write_window(window: Window) -> dict[str, Any]:
    action = {"action": "allow" if window.allow else "deny"}
    zone = {"timeZone": window.time_zone}
    if window.start is None or window.end is None:
        duration = format_duration(window.duration_seconds)
        return action | {"schedule": window.schedule, "duration": duration} | zone
    start, end = (datetime.fromtimestamp(at, clock_of(window)) for at in (window.start, window.end))
    times = {"from": start.isoformat(), "until": end.isoformat()}
    return action | times | (zone if window.time_zone != "UTC" else {})


_OneWindow = Annotated[WindowSpec, Meta(extra_json_schema=_ONE_FORM)]
WINDOWS = values.Kind(
    name="windows",
    type=Annotated[list[_OneWindow], Meta(max_length=MAX_WINDOWS)],
    read=lambda value: values.list_of(value, _read_window, MAX_WINDOWS, "windows"),
    when_null=(),
    write=lambda windows: [_write_window(window) for window in windows],
)
