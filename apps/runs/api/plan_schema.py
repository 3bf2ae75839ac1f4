"""The plan's JSON in the OpenAPI schema, derived from the types that produce it."""

from typing import Any

import msgspec
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from karpweb.core.model.plan import Blocker, Due, Move, Plan, Step


def _field_of(kind: type, name: str) -> type[serializers.JSONField]:
    """Makes a field that shows a value of this type, or its stored JSON."""
    (schema,), components = msgspec.json.schema_components([kind], ref_template="{name}")

    @extend_schema_field(_as_openapi(schema, components), component_name=name)
    class Field(serializers.JSONField):
        def to_representation(self, value: Any) -> Any:
            return msgspec.to_builtins(value)

    return Field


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


PlanField = _field_of(Plan, "Plan")
StepField = _field_of(Step, "PlannedStep")
BlockerField = _field_of(Blocker, "Blocker")
DueField = _field_of(Due, "Due")
MoveField = _field_of(Move, "Move")
