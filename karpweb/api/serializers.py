from collections.abc import Mapping
from typing import Any

from rest_framework import serializers

from karpweb.core.model.errors import InputError
from karpweb.core.policy.values import fields_of


class StrictSerializer(serializers.Serializer[Any]):
    """Refuses unknown fields, since a misspelt limit would otherwise mean no limit."""

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping):
            try:
                fields_of(data, self.fields)
            except InputError as error:
                raise serializers.ValidationError({error.field: [error.cause]}) from None
        return super().to_internal_value(data)


def validated(shape: type[serializers.Serializer[Any]], data: Any) -> dict[str, Any]:
    """The fields of a body or query, or a 400 reply that says what is wrong with them."""
    serializer = shape(data=data)
    serializer.is_valid(raise_exception=True)
    return dict(serializer.validated_data)
