"""Parses JSON bodies, and refuses those that would exhaust memory or that cannot be stored."""

import json
from typing import IO, Any

from rest_framework.exceptions import APIException, ParseError
from rest_framework.parsers import JSONParser

from karpweb.core.model.errors import InputError
from karpweb.files.documents import load_json_documents

# How much one request may hold; see docs/api.md.
MAX_JSON_BYTES = 1024 * 1024
MAX_JSON_DEPTH = 32
MAX_UPLOAD_BYTES = 64 * 1024 * 1024


class TooLarge(APIException):
    status_code = 413
    default_code = "too_large"


class BoundedJSONParser(JSONParser):
    def parse(self, stream: IO[Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
        body = stream.read(MAX_JSON_BYTES + 1)
        if len(body) > MAX_JSON_BYTES:
            raise TooLarge(f"The body is larger than {MAX_JSON_BYTES} bytes.")
        try:
            documents = load_json_documents(body.decode(), MAX_JSON_DEPTH)
            # PostgreSQL stores neither a lone surrogate, which fails here, nor a NUL.
            stored = json.dumps(documents, ensure_ascii=False).encode()
        except InputError as error:
            raise ParseError(f"The body is refused: {error}") from None
        except ValueError as error:
            raise ParseError(f"The body is not valid JSON: {error}") from None
        if rb"\u0000" in stored.replace(rb"\\", b""):
            raise ParseError("The body is refused: a string holds a NUL character")
        if len(documents) != 1 or not isinstance(documents[0], dict):
            raise ParseError("The body must be a JSON object.")
        return documents[0]
