"""How much one request may hold; see docs/api.md."""

MAX_JSON_BYTES = 1024 * 1024
MAX_JSON_DEPTH = 32
MAX_UPLOAD_BYTES = 64 * 1024 * 1024
