"""OpenAPI descriptions derived from the reports' own types, so that the two cannot differ."""

from functools import cache
from typing import Any

from drf_spectacular.utils import OpenApiParameter
from msgspec import inspect
from rest_framework import serializers

from apps.clusters.api.scope import CLUSTER_PARAMETER

_SCALARS: dict[type[inspect.Type], type[serializers.Field[Any, Any, Any, Any]]] = {
    inspect.BoolType: serializers.BooleanField,
    inspect.IntType: serializers.IntegerField,
    inspect.FloatType: serializers.FloatField,
    inspect.StrType: serializers.CharField,
    inspect.DateTimeType: serializers.DateTimeField,
    inspect.UUIDType: serializers.UUIDField,
}

PERIOD_PARAMETERS = [
    CLUSTER_PARAMETER,
    OpenApiParameter("range", str, description="Up to now, such as `7d`. The default is `24h`."),
    OpenApiParameter("start", str, description="RFC 3339, in place of `range`."),
    OpenApiParameter("end", str, description="RFC 3339. Omitted, it is now."),
    OpenApiParameter(
        "step",
        str,
        enum=["1m", "5m", "15m", "1h", "6h", "1d"],
        description="Omitted, the finest that gives 200 points or fewer.",
    ),
]
POOL_PARAMETERS = [*PERIOD_PARAMETERS, OpenApiParameter("nodepool", str)]


@cache
def serializer_of(struct: type) -> type[serializers.Serializer[Any]]:
    described = inspect.type_info(struct)
    assert isinstance(described, inspect.StructType)
    fields = {field.name: _field(field.type) for field in described.fields}
    members = {"__doc__": struct.__doc__ or "", "__module__": __name__, **fields}
    return type(f"History{struct.__name__}Serializer", (serializers.Serializer,), members)


def _field(kind: inspect.Type, **options: Any) -> serializers.Field[Any, Any, Any, Any]:
    if isinstance(kind, inspect.UnionType):
        (inner,) = (each for each in kind.types if not isinstance(each, inspect.NoneType))
        return _field(inner, allow_null=True)
    if isinstance(kind, inspect.ListType):
        return serializers.ListField(child=_field(kind.item_type), **options)
    if isinstance(kind, inspect.DictType):
        return serializers.DictField(child=_field(kind.value_type), **options)
    if isinstance(kind, inspect.StructType):
        return serializer_of(kind.cls)(**options)
    return _SCALARS[type(kind)](**options)
