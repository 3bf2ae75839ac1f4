"""The OpenAPI schema's shared parts: how to authenticate, and what errors look like."""

import threading
from typing import Any, ClassVar

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.generators import SchemaGenerator


class RememberingGenerator(SchemaGenerator):
    """Anyone may ask for the schema, and making it takes a second."""

    made: ClassVar[dict[str, Any]] = {}
    _lock = threading.Lock()

    def get_schema(self, request: Any = None, public: bool = False) -> dict[str, Any]:
        with self._lock:
            if not self.made:
                self.made.update(super().get_schema(None, public=True))  # type: ignore[no-untyped-call]
        return self.made


class BearerScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = "apps.accounts.api.authentication.BearerAuthentication"
    name = "bearerToken"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


PROBLEM = {
    "type": "object",
    "description": "Why a request was not carried out.",
    "properties": {"code": {"type": "string"}, "detail": {"type": "string"}},
    "required": ["code", "detail"],
}
INVALID = {
    "type": "object",
    "description": "Causes by field, or a problem when the body could not be parsed.",
    "additionalProperties": True,
}
COMMON_REPLIES = {
    "400": ("Invalid", "Bad input."),
    "401": ("Problem", "The token is missing, unknown, expired or revoked."),
    "403": ("Problem", "The role does not allow this."),
    "404": ("Problem", "It does not exist, or the caller may not see it."),
    "409": ("Problem", "The present state does not allow this."),
    "413": ("Problem", "The body is too large."),
    "415": ("Problem", "The body's media type is not accepted."),
    "502": ("Problem", "The cluster did not answer."),
    "503": ("Problem", "The database did not answer, or its disk is full."),
}


def add_common_replies(result: dict[str, Any], **_: Any) -> dict[str, Any]:
    schemas = result.setdefault("components", {}).setdefault("schemas", {})
    schemas.update(Problem=PROBLEM, Invalid=INVALID)
    for operations in result["paths"].values():
        for operation in operations.values():
            for status, (name, description) in COMMON_REPLIES.items():
                if status in ("413", "415") and "requestBody" not in operation:
                    continue
                body = {"application/json": {"schema": {"$ref": f"#/components/schemas/{name}"}}}
                reply = {"description": description, "content": body}
                operation["responses"].setdefault(status, reply)
    return result
