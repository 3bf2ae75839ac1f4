"""The types of value in a policy: how each is read, written and described in JSON Schema."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from enum import StrEnum
from typing import Any, Protocol

from karpweb.core.durations import format_duration, parse_duration
from karpweb.core.errors import InputError

Schema = dict[str, Any]

DURATION_SCHEMA: Schema = {
    "anyOf": [
        {"type": "string", "pattern": r"^\s*(0|([0-9]*\.?[0-9]+\s*[A-Za-z]+\s*)+)$"},
        {"const": 0},
    ]
}
_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?"
_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class ValueType(Protocol):
    @property
    def name(self) -> str: ...

    def parse(self, value: object, field: str) -> Any: ...

    def dump(self, value: Any) -> Any: ...

    def schema(self) -> Schema: ...


@dataclass(frozen=True)
class Duration:
    least_seconds: float = 0.0
    name: str = "duration"

    def parse(self, value: object, field: str) -> float:
        if isinstance(value, str) and value.strip().lower() == "never":
            cause = "cannot be Never; null turns a limit off, and mode: observe turns karpweb off"
            raise InputError(cause, field=field)
        seconds = parse_duration(value, field)
        if seconds < self.least_seconds:
            raise InputError(f"must be at least {self.dump(self.least_seconds)}", field=field)
        return seconds

    def dump(self, value: float) -> str:
        return format_duration(value)

    def schema(self) -> Schema:
        return DURATION_SCHEMA


@dataclass(frozen=True)
class Percent:
    # Cluster Autoscaler writes its threshold as 0.5, which here would keep every node.
    refuses_fractions: bool = False
    name: str = "percent"

    def parse(self, value: object, field: str) -> float:
        has_sign = isinstance(value, str) and value.strip().endswith("%")
        bare = str(value).strip().removesuffix("%") if has_sign else value
        number = _number(bare, field, "a percentage, such as 65 or 65%", most=100)
        if self.refuses_fractions and not has_sign and 0 < number < 1:
            cause = f"{number:g} is ambiguous; write {number * 100:g}% or {number:g}%"
            raise InputError(cause, field=field)
        return number

    def dump(self, value: float) -> float | str:
        return f"{value}%" if self.refuses_fractions and 0 < value < 1 else _plain(value)

    def schema(self) -> Schema:
        text = {"type": "string", "pattern": r"^\s*[0-9]*\.?[0-9]+\s*%?\s*$"}
        return {"anyOf": [{"type": "number", "minimum": 0, "maximum": 100}, text]}


@dataclass(frozen=True)
class Usd:
    name: str = "USD"

    def parse(self, value: object, field: str) -> float:
        bare = value.strip().removeprefix("$") if isinstance(value, str) else value
        return _number(bare, field, "an amount in USD, such as 0.02", most=1_000_000)

    def dump(self, value: float) -> float:
        return _plain(value)

    def schema(self) -> Schema:
        return {"type": "number", "minimum": 0, "maximum": 1_000_000}


@dataclass(frozen=True)
class Count:
    least: int = 0
    name: str = "count"

    def parse(self, value: object, field: str) -> int:
        number = _number(value, field, "a whole number", least=self.least, most=1_000_000)
        if not number.is_integer():
            raise InputError(f"{shown(value)} is not a whole number", field=field)
        return int(number)

    def dump(self, value: int) -> int:
        return value

    def schema(self) -> Schema:
        return {"type": "integer", "minimum": self.least, "maximum": 1_000_000}


@dataclass(frozen=True)
class Flag:
    name: str = "boolean"

    def parse(self, value: object, field: str) -> bool:
        word = str(value).strip().lower() if isinstance(value, str | bool) else ""
        if word not in _WORDS:
            raise InputError(f"{shown(value)} is not true or false", field=field)
        return _WORDS[word]

    def dump(self, value: bool) -> bool:
        return value

    def schema(self) -> Schema:
        return {"type": "boolean"}


@dataclass(frozen=True)
class Choice:
    enum: type[StrEnum]
    name: str = "choice"

    @property
    def choices(self) -> list[str]:
        return [member.value for member in self.enum]

    def parse(self, value: object, field: str) -> StrEnum:
        return self.enum(one_of(value, self.choices, field))

    def dump(self, value: StrEnum) -> str:
        return str(value)

    def schema(self) -> Schema:
        return {"enum": self.choices}


@dataclass(frozen=True)
class InstanceTypes:
    name: str = "list"

    def parse(self, value: object, field: str) -> tuple[str, ...]:
        if not isinstance(value, list | tuple) or len(value) > 1000:
            raise InputError("must be a list of at most 1000 instance types", field=field)
        for index, each in enumerate(value):
            if not (isinstance(each, str) and re.fullmatch(r"[\w.-]{1,63}", each.strip(), re.A)):
                cause = f"{shown(each)} is not an instance type, such as m5.large"
                raise InputError(cause, field=f"{field}[{index}]")
        return tuple(dict.fromkeys(each.strip() for each in value))

    def dump(self, value: tuple[str, ...]) -> list[str]:
        return list(value)

    def schema(self) -> Schema:
        return {"type": "array", "items": {"type": "string"}, "maxItems": 1000}


def one_of(value: object, choices: Collection[str], field: str) -> str:
    word = value.strip().lower() if isinstance(value, str) else ""
    if word not in choices:
        raise InputError(f"{shown(value)} is not one of {', '.join(choices)}", field=field)
    return word


def fields_of(
    value: object, known: Collection[str], path: str, hints: Mapping[str, str] | None = None
) -> Mapping[str, object]:
    """The mapping itself, once every key is known to be one of ours."""
    if not isinstance(value, Mapping):
        raise InputError(f"must be a mapping of fields, not {shown(value)}", field=path)
    for key in value:
        if key not in known:
            name = str(key)[:80]
            advice = (hints or {}).get(name) or _suggestion(name, known)
            raise InputError(f"unknown field; {advice}", field=joined(path, name))
    return value


def joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def shown(value: object) -> str:
    """Short enough for a message, whatever was sent."""
    if isinstance(value, Mapping | list | tuple):
        return "a mapping" if isinstance(value, Mapping) else "a list"
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    text = repr(value) if isinstance(value, str) else str(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def _suggestion(name: str, known: Collection[str]) -> str:
    by_letters = {each.lower(): each for each in known}
    close = get_close_matches(re.sub(r"[-_ ]", "", name.lower()), by_letters, n=1)
    return f"did you mean {by_letters[close[0]]}?" if close else f"use {', '.join(known)}"


def _number(value: object, field: str, expected: str, *, most: int, least: int = 0) -> float:
    if isinstance(value, str) and len(value) < 40 and re.fullmatch(_NUMBER, value.strip()):
        value = float(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise InputError(f"{shown(value)} is not {expected}", field=field)
    if not least <= value <= most or math.isnan(value):
        raise InputError(f"must be from {least} to {most}", field=field)
    return float(value)


def _plain(value: float) -> float:
    return int(value) if value == int(value) else value
