"""Loads YAML with PyYAML, under our limits and our reading of keys and scalars."""

import re
from functools import partial
from typing import Any

import yaml

from karpweb.core.model.errors import InputError
from karpweb.files.documents import MAX_DEPTH, is_same, is_too_deep

# How many values the aliases of one file may stand for, in all.
MAX_ALIASED_VALUES = 1_000_000
# Without a weight for long text, a few aliases could stand for gigabytes.
CHARACTERS_PER_VALUE = 100

_BaseLoader: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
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
_TEXT_TAGS = {_STANDARD_TAG + name for name in ("str", "timestamp", "binary")}
_OTHER_TAGS = {_STANDARD_TAG + name for name in ("null", "bool", "int", "float", "map", "seq")}
# YAML's name for the tag of a scalar that was given none.
_NO_TAG = "?"
_TAGS = {_NO_TAG, *_TEXT_TAGS, *_OTHER_TAGS}
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
_BAD_KEY = "a key must be plain text; is this an unrendered template?"
_NO_ANCHOR = "an alias has no anchor before it; quote it if it is text"
_REWORDED = {
    "found undefined alias": _NO_ANCHOR,
    "found unconstructable recursive node": _NO_ANCHOR,
    "second occurrence": "this anchor is defined twice in one document; rename one",
}
# Each file that `cat` joined may bring its own byte order mark.
_INNER_MARK = re.compile("^\ufeff", re.MULTILINE)


def load_yaml_documents(text: str, scalars_as_text: bool) -> list[Any]:
    loader: Any = partial(_Loader, scalars_as_text=scalars_as_text)
    try:
        documents = yaml.load_all(_INNER_MARK.sub("", text), loader)
        return [document for document in documents if document is not None]
    except yaml.MarkedYAMLError as error:
        place = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(part for part in (error.context, error.problem) if part)
        problem = _REWORDED.get(str(error.problem), problem)
        raise InputError(f"not valid YAML or JSON{place}: {problem}") from error
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"not valid YAML or JSON: {str(error).splitlines()[0]}") from error


class _Loader(_BaseLoader):  # type: ignore[misc]
    """Adds limits to PyYAML's loader, which expands aliases and recurses in C without bound."""

    DEFAULT_SCALAR_TAG = _NO_TAG

    def __init__(self, text: str, scalars_as_text: bool) -> None:
        super().__init__(text)
        self._scalars_as_text = scalars_as_text
        self._depth = self._aliased_values = 0
        # Equal keys share one string, which saves memory on a dump.
        self._keys: dict[str, str] = {}

    def descend_resolver(self, parent: Any, index: Any) -> None:
        """Runs before each node is composed, and constructs the one before it.

        PyYAML would keep the whole document as nodes, which take 35 times the size of a dump.
        """
        if self._depth > MAX_DEPTH:
            raise _at(parent, _TOO_DEEP)
        if isinstance(index, yaml.CollectionNode):  # now, before the template breaks the syntax
            raise _at(index, _BAD_KEY)
        if isinstance(parent, yaml.SequenceNode) and parent.value:
            parent.value[-1] = self.construct_document(parent.value[-1])
        elif parent and parent.value and index is None:
            key, value = parent.value[-1]
            parent.value[-1] = key, self.construct_document(value)
        self._depth += 1

    def ascend_resolver(self) -> None:
        self._depth -= 1

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if not hasattr(node, "tag"):  # descend_resolver has constructed it
            return node
        if node.end_mark is None:  # it is still being composed, so this alias is inside it
            raise _at(node, _NO_ANCHOR)
        if hasattr(node, "constructed"):
            self._check_alias(node)
            return node.constructed
        if node.tag not in _TAGS:
            raise _at(node, f"the tag {node.tag} is not supported")
        if self._depth >= MAX_DEPTH and node.id != "scalar":
            raise _at(node, _TOO_DEEP)
        self._depth += 1
        node.constructed = super().construct_object(node)
        self._depth -= 1
        return node.constructed

    def _check_alias(self, node: Any) -> None:
        self._aliased_values += _size(node.constructed)
        if self._aliased_values > MAX_ALIASED_VALUES:
            raise _at(node, f"aliases expand to more than {MAX_ALIASED_VALUES:,} values")
        if is_too_deep(node.constructed, MAX_DEPTH - self._depth):
            raise _at(node, _TOO_DEEP)

    def construct_scalar(self, node: Any) -> Any:
        text = node.value
        if node.tag in _TEXT_TAGS or (node.style and node.tag == _NO_TAG):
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

    def construct_mapping(self, node: Any) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key_node, value_node in node.value:
            if key_node.id != "scalar" or hasattr(key_node, "constructed"):
                raise _at(key_node, _BAD_KEY)
            key = key_node.constructed = self._keys.setdefault(key_node.value, key_node.value)
            value = self.construct_object(value_node)
            if key in mapping and not is_same(mapping[key], value):
                raise _at(key_node, f"the key {key!r} appears twice; is a `---` line missing?")
            if key != "<<" or key_node.style:
                mapping[key] = value
                continue
            for parent in value if isinstance(value, list) else [value]:
                if not isinstance(parent, dict):
                    raise _at(key_node, "only mappings can be merged with <<")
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


def _at(node: Any, cause: str) -> InputError:
    return InputError(f"line {node.start_mark.line + 1}: {cause}")
