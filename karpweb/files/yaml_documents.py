"""Builds plain values from the events of PyYAML's parser.

PyYAML's loaders first build a graph of the whole document, which on a cluster dump takes several
times the time and memory. They also expand aliases without bound and overflow the C stack on deep
nesting.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from karpweb.core.model.errors import InputError
from karpweb.files.documents import MAX_DEPTH, is_same, is_too_deep

# How many values the aliases of one file may stand for, in all.
MAX_ALIASED_VALUES = 1_000_000
# Without a weight for long text, a few aliases could stand for gigabytes.
CHARACTERS_PER_VALUE = 100

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
# Kubernetes reads YAML 1.1, in which `no` and `off` are false.
_BOOLEANS = {
    spelling: value
    for value, words in ((True, ("true", "yes", "on")), (False, ("false", "no", "off")))
    for word in words
    for spelling in (word, word.title(), word.upper())
}
# Decimal only: `22:00` is not 1320, and `010` is not 8.
_INTEGER = re.compile(r"[-+]?[0-9][0-9_]{0,99}(?<!_)")
_FLOAT = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")
_STANDARD_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = frozenset({"!", *(_STANDARD_TAG + name for name in ("str", "timestamp", "binary"))})
_TAGS = _TEXT_TAGS | {_STANDARD_TAG + n for n in ("null", "bool", "int", "float", "map", "seq")}
# Each file that `cat` joined may bring its own byte order mark.
_INNER_MARK = re.compile("^\ufeff", re.MULTILINE)


def load_yaml_documents(text: str, scalars_as_text: bool) -> list[Any]:
    try:
        return list(_Builder(_INNER_MARK.sub("", text), scalars_as_text).documents())
    except yaml.MarkedYAMLError as error:
        place = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(part for part in (error.context, error.problem) if part)
        raise InputError(f"not valid YAML or JSON{place}: {problem}") from error
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"not valid YAML or JSON: {str(error).splitlines()[0]}") from error


class _Builder:
    def __init__(self, text: str, scalars_as_text: bool) -> None:
        parser: Any = _Parser(text)
        self._next = parser.get_event
        self._scalars_as_text = scalars_as_text
        self._anchors: dict[str, Any] = {}
        self._aliased_values = 0
        # Equal keys share one string, which saves memory on a dump.
        self._keys: dict[str, str] = {}

    def documents(self) -> Iterator[Any]:
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.DocumentStartEvent):
                self._anchors.clear()
                if (document := self._value(self._next(), 1)) is not None:
                    yield document

    def _value(self, event: Any, depth: int) -> Any:
        if event.anchor is None:
            return self._build(event, depth)
        if type(event) is yaml.AliasEvent:
            return self._alias(event, depth)
        self._anchors[event.anchor] = value = self._build(event, depth)
        return value

    def _build(self, event: Any, depth: int) -> Any:
        if event.tag is not None and event.tag not in _TAGS:
            raise _at(event, f"the tag {event.tag} is not supported")
        if type(event) is yaml.ScalarEvent:
            return self._scalar(event)
        if depth > MAX_DEPTH:
            raise _at(event, f"nested more than {MAX_DEPTH} levels deep")
        if type(event) is yaml.MappingStartEvent:
            return self._mapping(depth + 1)
        items = []
        while type(item := self._next()) is not yaml.SequenceEndEvent:
            items.append(self._value(item, depth + 1))
        return items

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            cause = f"the alias *{event.anchor} has no anchor before it; quote it if it is text"
            raise _at(event, cause)
        value = self._anchors[event.anchor]
        self._aliased_values += _size(value)
        if self._aliased_values > MAX_ALIASED_VALUES:
            raise _at(event, f"aliases expand to more than {MAX_ALIASED_VALUES:,} values")
        if is_too_deep(value, MAX_DEPTH - depth + 1):
            raise _at(event, f"nested more than {MAX_DEPTH} levels deep")
        return value

    def _scalar(self, event: Any) -> Any:
        text = event.value
        if event.tag in _TEXT_TAGS or (event.style and event.tag is None):
            return text
        if text in _NULLS:
            return None
        if self._scalars_as_text:
            return text
        if _INTEGER.fullmatch(text):
            return int(text.replace("_", ""))
        if len(text) < 100 and _FLOAT.fullmatch(text):
            return float(text)
        return _BOOLEANS.get(text, text)

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            if type(event) is not yaml.ScalarEvent:
                raise _at(event, "a key must be plain text; is this an unrendered template?")
            key = self._keys.setdefault(event.value, event.value)
            value = self._value(self._next(), depth)
            if key in mapping and not is_same(mapping[key], value):
                raise _at(event, f"the key {key!r} appears twice; is a `---` line missing?")
            if key != "<<" or event.style:
                mapping[key] = value
                continue
            for parent in value if isinstance(value, list) else [value]:
                if not isinstance(parent, dict):
                    raise _at(event, "only mappings can be merged with <<")
                merged = parent | merged
        return merged | mapping if merged else mapping


def _size(value: Any) -> int:
    """Counts the values in `value`. Long text, in a key too, counts as several."""
    if isinstance(value, dict):
        return 1 + sum(
            _size(each) + len(key) // CHARACTERS_PER_VALUE for key, each in value.items()
        )
    if isinstance(value, list):
        return 1 + sum(map(_size, value))
    return 1 + (len(value) // CHARACTERS_PER_VALUE if isinstance(value, str) else 0)


def _at(event: Any, cause: str) -> InputError:
    return InputError(f"line {event.start_mark.line + 1}: {cause}")
