"""The plan's JSON in the OpenAPI schema, derived from the types that produce it."""

from typing import Any

import msgspec
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from karpweb.core.model.plan import Blocker, Due, Move, Plan, Step


def schema_of(kind: type) -> dict[str, Any]:
    (schema,), components = msgspec.json.schema_components([kind], ref_template="{name}")
    inlined: dict[str, Any] = _as_openapi(schema, components)
    return inlined


def _as_openapi(part: Any, components: dict[str, Any]) -> Any:
    """OpenAPI 3.0 has `nullable` where JSON Schema has a null type."""
    if not isinstance(part, dict):
        return part
    if "$ref" in part:
        return _as_openapi(components[part["$ref"]], components)
    if "anyOf" in part:
        (kind,) = (each for each in part["anyOf"] if each != {"type": "null"})
        return _as_openapi(kind, components) | {"nullable": True}
    return {key: _as_openapi(value, components) for key, value in part.items() if value != []}


@extend_schema_field(schema_of(Plan), component_name="Plan")
class PlanField(serializers.JSONField):
    pass


@extend_schema_field(schema_of(Step), component_name="PlannedStep")
class StepField(serializers.JSONField):
    pass


@extend_schema_field(schema_of(Blocker), component_name="Blocker")
class BlockerField(serializers.JSONField):
    pass


@extend_schema_field(schema_of(Due), component_name="Due")
class DueField(serializers.JSONField):
    pass


@extend_schema_field(schema_of(Move), component_name="Move")
class MoveField(serializers.JSONField):
    pass
