"""The kinds of value in a policy. msgspec checks their types and ranges, and describes them."""

import re
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from enum import StrEnum
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from karpweb.core.model.errors import InputError
from karpweb.core.policy import AUTO
from karpweb.core.policy.durations import format_duration, parse_duration

# What null means for a field that cannot be off.
TAKES_DEFAULT, REFUSED = object(), object()
# Where null means off, so does this word, since `kubectl apply` drops a null.
NEVER = "never"

_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")
_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

_DURATION = r"0|([0-9]*\.?[0-9]+\s*[A-Za-z]+\s*)+"
Duration = Annotated[str, Meta(pattern=rf"^\s*({_DURATION})$")] | Literal[0]
_NEVER, _PERCENT = "[Nn]ever", r"[0-9]*\.?[0-9]+\s*%?\s*"
Never = Annotated[str, Meta(pattern=f"^{_NEVER}$")]
_DurationOrNever = Annotated[str, Meta(pattern=rf"^\s*({_NEVER}|{_DURATION})$")] | Literal[0]
_DurationOrAuto = Annotated[str, Meta(pattern=rf"^\s*({AUTO}|{_NEVER}|{_DURATION})$")] | Literal[0]
_Percent = Annotated[float, Meta(ge=0, le=100)]
_PercentText = Annotated[str, Meta(pattern=rf"^\s*{_PERCENT}$")]
_PercentOrNever = Annotated[str, Meta(pattern=rf"^\s*({_NEVER}|{_PERCENT})$")]
_Usd = Annotated[float, Meta(ge=0, le=1_000_000)]
_InstanceType = Annotated[str, Meta(pattern=r"^\s*[A-Za-z0-9_.-]{1,63}\s*$")]


class Kind(NamedTuple):
    name: str
    # The msgspec type of the value in a file, from which the schemas are made.
    type: Any
    read: Callable[[Any], Any]
    when_null: object
    write: Callable[[Any], Any] = msgspec.to_builtins
    choices: tuple[str, ...] = ()


def convert(value: object, to: Any, expected: str) -> Any:
    """Checks a value against a msgspec type. `expected` says in words what would pass."""
    try:
        return msgspec.convert(value, to)
    except (msgspec.ValidationError, UnicodeError):
        raise InputError(f"{shown(value)} is not {expected}") from None


def list_of(value: object, read: Callable[[Any], Any], limit: int, what: str) -> tuple[Any, ...]:
    if not isinstance(value, list | tuple):
        raise InputError(f"must be a list of {what}, not {shown(value)}")
    if len(value) > limit:
        raise InputError(f"has more than {limit} {what}")
    return tuple(read_field(f"[{index}]", read, item) for index, item in enumerate(value))


def read_field(name: str, read: Callable[[Any], Any], value: object) -> Any:
    """Calls `read`, and puts `name` in front of the field of any error."""
    try:
        return read(value)
    except InputError as error:
        raise InputError(error.cause, field=_joined(name, error.field)) from None


def fields_of(
    value: object, known: Collection[str], path: str = "", hints: Mapping[str, str] | None = None
) -> Mapping[str, object]:
    """Returns the mapping if all its keys are known. An error suggests the nearest known one."""
    if not isinstance(value, Mapping):
        raise InputError(f"must be a mapping of fields, not {shown(value)}", field=path)
    for name in (str(key)[:80] for key in value if key not in known):
        by_letters = {each.lower(): each for each in known}
        close = get_close_matches(re.sub(r"[-_ ]", "", name.lower()), by_letters, n=1)
        advice = f"did you mean {by_letters[close[0]]}?" if close else f"use {', '.join(known)}"
        advice = (hints or {}).get(name, advice)
        raise InputError(f"unknown field; {advice}", field=_joined(path, name))
    return value


def shown(value: object) -> str:
    """Describes a value in few enough characters for a message."""
    if isinstance(value, Mapping | list | tuple):
        return "a mapping" if isinstance(value, Mapping) else "a list"
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _joined(outer: str, inner: str) -> str:
    return f"{outer}.{inner}" if outer and inner and inner[0] != "[" else outer + inner


def _number(value: object, prefix: str = "", suffix: str = "") -> object:
    """Turns text such as `65%` into a number, and leaves anything else to be checked."""
    text = str(value).strip().removeprefix(prefix).removesuffix(suffix).strip()
    return _plain(float(text)) if isinstance(value, str) and _NUMBER.fullmatch(text) else value


def _plain(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def is_never(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() == NEVER


def _read_duration(value: object) -> float:
    if is_never(value):
        raise InputError(
            "cannot be Never; give a duration, or use mode: observe to turn karpweb off"
        )
    return parse_duration(value)


def _read_duration_or_auto(value: object) -> float | str:
    return AUTO if str(value).strip().lower() == AUTO else _read_duration(value)


def _write_duration_or_auto(value: float | str) -> str:
    return value if isinstance(value, str) else format_duration(value)


def _read_timeout(value: object) -> float:
    if (seconds := _read_duration(value)) < 1:
        raise InputError("must be at least 1s")
    return seconds


def _read_percent(value: object) -> Any:
    expected = "a percentage from 0 to 100, such as 65 or 65%"
    return convert(_number(value, suffix="%"), _Percent, expected)


def _read_threshold(value: object) -> Any:
    # Cluster Autoscaler writes its threshold as 0.5, which here would keep every node.
    if 0 < (number := _read_percent(value)) < 1 and "%" not in str(value):
        raise InputError(f"{number:g} is ambiguous; write {number * 100:g}% or {number:g}%")
    return number


def _write_threshold(percent: float) -> object:
    return f"{percent}%" if 0 < percent < 1 else _plain(percent)


def _read_usd(value: object) -> Any:
    expected = "an amount in USD from 0 to 1000000, such as 0.02"
    return convert(_number(value, prefix="$"), _Usd, expected)


def _read_flag(value: object) -> Any:
    return convert(_WORDS.get(str(value).strip().lower(), value), bool, "true or false")


def _read_instance_types(value: object) -> tuple[str, ...]:
    def read(item: object) -> Any:
        return convert(item, _InstanceType, "an instance type, such as m5.large").strip()

    return tuple(dict.fromkeys(list_of(value, read, 1000, "instance types")))


def count(least: int = 0) -> Kind:
    whole = Annotated[int, Meta(ge=least, le=1_000_000)]
    expected = f"a whole number from {least} to 1000000"
    return Kind(
        "count", whole | Never, lambda v: convert(_plain(_number(v)), whole, expected), None
    )


def choice(enum: type[StrEnum]) -> Kind:
    words = tuple(member.value for member in enum)

    def read(value: object) -> Any:
        word = value.strip().lower() if isinstance(value, str) else value
        return convert(word, enum, f"one of {', '.join(words)}")

    return Kind("choice", Literal[words], read, TAKES_DEFAULT, choices=words)


TIMER = Kind("duration", Duration, _read_duration, 0.0, format_duration)
DURATION = Kind("duration", _DurationOrNever, _read_duration, None, format_duration)
DURATION_OR_AUTO = Kind(
    "duration", _DurationOrAuto, _read_duration_or_auto, None, _write_duration_or_auto
)
TIMEOUT = Kind("duration", Duration, _read_timeout, REFUSED, format_duration)
PERCENT = Kind("percent", _Percent | _PercentText, _read_percent, 0.0, _plain)
THRESHOLD = Kind("percent", _Percent | _PercentOrNever, _read_threshold, None, _write_threshold)
USD = Kind("USD", _Usd, _read_usd, 0.0, _plain)
FLAG = Kind("boolean", bool, _read_flag, False)
INSTANCE_TYPES = Kind(
    "list", Annotated[list[str], Meta(max_length=1000)], _read_instance_types, (), list
)
