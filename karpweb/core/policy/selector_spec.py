"""Reads and writes the `nodePoolSelector` of a policy."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from karpweb.core.model.errors import InputError
from karpweb.core.model.objects import LabelSelector, Requirement
from karpweb.core.policy import values

_Key = Annotated[str, Meta(min_length=1, max_length=317)]
_Value = Annotated[str, Meta(max_length=63)]


class Expression(Struct, forbid_unknown_fields=True):
    key: _Key
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: Annotated[list[_Value], Meta(max_length=100)] = []


class SelectorSpec(Struct, rename="camel", forbid_unknown_fields=True):
    match_labels: dict[str, _Value] = {}
    match_expressions: Annotated[list[Expression], Meta(max_length=100)] = []


def _read(value: object) -> LabelSelector:
    given = values.fields_of(value, SelectorSpec.__struct_encode_fields__)
    try:
        spec = msgspec.convert({k: v for k, v in given.items() if v is not None}, SelectorSpec)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(str(error).replace("`$.", "`")) from None
    for index, each in enumerate(spec.match_expressions):
        if bool(each.values) != (each.operator in ("In", "NotIn")):
            cause = f"{each.operator} takes {'no values' if each.values else 'at least one value'}"
            raise InputError(cause, field=f"matchExpressions[{index}].values")
    labels = (Requirement(key, "In", (text,)) for key, text in spec.match_labels.items())
    others = (Requirement(it.key, it.operator, tuple(it.values)) for it in spec.match_expressions)
    # Sorted, so that equal selectors are equal however they were written.
    return LabelSelector(tuple(sorted({*labels, *others}, key=msgspec.structs.astuple)))


def _write(selector: LabelSelector) -> dict[str, Any]:
    labels: dict[str, str] = {}
    expressions = []
    for each in selector.requirements:
        if each.operator == "In" and len(each.values) == 1 and each.key not in labels:
            labels[each.key] = each.values[0]
        else:
            listed = {"values": list(each.values)} if each.values else {}
            expressions.append({"key": each.key, "operator": each.operator, **listed})
    written = {"matchLabels": labels, "matchExpressions": expressions}
    return {name: part for name, part in written.items() if part}


SELECTOR = values.Kind("selector", SelectorSpec | values.Never, _read, None, _write)
