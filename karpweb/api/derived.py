"""Serializers of replies, derived from the types that they show, so that the two cannot differ."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

from msgspec import inspect
from rest_framework import serializers

AnyField = serializers.Field[Any, Any, Any, Any]
Derived = type[serializers.Serializer[Any]]

_SCALARS: dict[type[inspect.Type], Callable[..., AnyField]] = {
    inspect.BoolType: serializers.BooleanField,
    inspect.IntType: serializers.IntegerField,
    inspect.FloatType: serializers.FloatField,
    inspect.StrType: serializers.CharField,
    inspect.DateTimeType: serializers.DateTimeField,
    inspect.UUIDType: serializers.UUIDField,
    inspect.AnyType: partial(serializers.JSONField, allow_null=True),
}


def serializer_of(
    shown: type,
    name: str = "",
    /,
    *,
    doc: str = "",
    nested: Callable[[type], Derived] | None = None,
    **given: str | AnyField,
) -> Derived:
    """Derives the serializer of a Struct, a NamedTuple or a data class.

    `name` and `doc` go into the OpenAPI schema. Each of `given` is a field's help text, or a
    field to use in place of the derived one. `nested` derives the types inside this one.
    """

    def field_of(kind: inspect.Type, **options: Any) -> AnyField:
        match kind:
            case inspect.UnionType((inner, inspect.NoneType())):
                return field_of(inner, allow_null=True, **options)
            case inspect.CollectionType():
                return serializers.ListField(child=field_of(kind.item_type), **options)
            case inspect.DictType():
                return serializers.DictField(child=field_of(kind.value_type), **options)
            case inspect.EnumType():
                return serializers.ChoiceField([each.value for each in kind.cls], **options)
            case inspect.StructType() | inspect.NamedTupleType():
                return (nested or serializer_of)(kind.cls)(**options)
        return _SCALARS[type(kind)](**options)

    described: Any = inspect.type_info(shown)
    fields = {key: field for key, field in given.items() if not isinstance(field, str)}
    members = {
        each.name: fields.get(each.name) or field_of(each.type, help_text=given.get(each.name))
        for each in described.fields
    }
    # DRF orders fields by when they were made, so they are made again in this order.
    members = deepcopy(members | fields)
    title = f"{name or shown.__name__}Serializer"
    return type(title, (serializers.Serializer,), {"__doc__": doc, **members})
