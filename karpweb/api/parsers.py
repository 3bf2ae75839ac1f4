"""JSON bodies, refused before they can exhaust memory or upset the database."""

import codecs
import json
import math
from collections.abc import Mapping
from typing import IO, Any

from rest_framework.exceptions import APIException, ParseError
from rest_framework.parsers import JSONParser

from karpweb.api.limits import MAX_JSON_BYTES, MAX_JSON_DEPTH


class TooLarge(APIException):
    status_code = 413
    default_code = "too_large"


class BoundedJSONParser(JSONParser):
    max_bytes = MAX_JSON_BYTES

    def parse(
        self,
        stream: IO[Any],
        media_type: str | None = None,
        parser_context: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        body = stream.read(self.max_bytes + 1)
        if len(body) > self.max_bytes:
            raise TooLarge(f"The body is larger than {self.max_bytes} bytes.")
        try:
            text = body.removeprefix(codecs.BOM_UTF8).decode()
            document = json.loads(text, object_pairs_hook=_without_duplicates)
            _check(document, depth=1)
        except RecursionError:
            raise ParseError(f"The JSON is nested more than {MAX_JSON_DEPTH} deep.") from None
        except ValueError as error:
            raise ParseError(f"The body is not valid JSON: {error}") from None
        if not isinstance(document, dict):
            raise ParseError("The body must be a JSON object.")
        return document


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} appears twice")
        mapping[key] = value
    return mapping


def _check(value: object, depth: int) -> None:
    """Refuses what Python's parser accepts and PostgreSQL or our replies cannot hold."""
    if isinstance(value, str):
        value.encode()
        if "\0" in value:
            raise ValueError("a string holds a NUL character")
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError("a number is not finite")
    elif isinstance(value, dict | list):
        if depth > MAX_JSON_DEPTH:
            raise RecursionError
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            _check(item, depth + 1)
