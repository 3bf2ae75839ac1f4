"""The rules that every JSON or YAML document keeps, and the JSON decoder that applies them."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any

from karpweb.core.model.errors import InputError

MAX_DEPTH = 100

# Each file that `cat` joined may bring its own byte order mark.
_VALUE_START = re.compile(r"[^\s\ufeff]")
# About a MiB, and never up to the middle of an escape.
_PIECE = re.compile(rb".{1,1000000}\\*.?", re.DOTALL)
_ESCAPE = re.compile(rb'\\[\\"]')
_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def is_same(first: Any, second: Any) -> bool:
    """Compares as `==` does, except that `true` is not 1."""
    return first == second and json.dumps(first, sort_keys=True) == json.dumps(
        second, sort_keys=True
    )


def is_too_deep(document: Any, max_depth: int) -> bool:
    level: list[Any] = [[document]]
    for _ in range(max_depth + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return False
    return True


def check_json_depth(valid_json: bytes) -> None:
    """Checks a large file by its brackets, without building its values."""
    marks = b"".join(
        _ESCAPE.sub(b"", piece[0]).translate(_AS_BRACKETS, _NOT_STRUCTURE).replace(b'""', b"")
        for piece in _PIECE.finditer(valid_json)
    )
    brackets = b"".join(marks.split(b'"')[::2])
    for _ in range(MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"")
    if brackets:
        raise _too_deep(MAX_DEPTH)


def without_nulls(value: Any) -> Any:
    """Drops the fields that are null or "", which is how Go's SDKs write an absent field."""
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each not in (None, "")}
    return [without_nulls(each) for each in value] if isinstance(value, list) else value


def load_json_documents(text: str, max_depth: int = MAX_DEPTH) -> list[Any]:
    """Parses JSON documents that follow one another. Bad syntax raises JSONDecodeError."""
    decoder = json.JSONDecoder(
        object_pairs_hook=_unique_keys, parse_float=_finite, parse_constant=_finite
    )
    documents, position = [], 0
    while start := _VALUE_START.search(text, position):
        try:
            document, position = decoder.raw_decode(text, start.start())
        except RecursionError:
            raise _too_deep(max_depth) from None
        except json.JSONDecodeError:
            raise
        except ValueError:
            raise InputError("not valid JSON: a number is too long") from None
        if is_too_deep(document, max_depth):
            raise _too_deep(max_depth)
        documents.append(document)
    return [document for document in documents if document is not None]


def _too_deep(max_depth: int) -> InputError:
    return InputError(f"is nested more than {max_depth} levels deep")


def _unique_keys(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Builds a mapping. A key may be repeated only with the same value, as in AWS's examples."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping and not is_same(mapping[key], value):
            raise InputError(f"the key {key!r} appears twice, with different values")
        mapping[key] = value
    return mapping


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise InputError(f"not valid JSON: {text[:40]} is not a number, or not finite")
    return number
