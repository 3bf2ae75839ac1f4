"""Files as people save them, into bytes, text or documents. Every reader of a file starts here."""

import codecs
import gzip
import io
import json
import re
import sys
import zlib
from pathlib import Path
from typing import IO, Any

from karpweb.core.errors import InputError

MIB = 2**20
MAX_BYTES = 256 * MIB
MAX_DEPTH = 100
# Real files shrink up to about 100 times; a file made to exhaust memory, 1,000 times.
MAX_GZIP_RATIO = 400
STDIN = "-"
NO_MEMORY = "is too large for the memory that karpweb may use"

# UTF-32's little-endian mark begins with UTF-16's, so it must come first.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_JSON_START = re.compile(rb'\s*(\{\s*["}]|\[\s*[\[\]{"])')
_SPACE = re.compile(r"[\s\ufeff]*")


def source_name(path: str | Path) -> str:
    """How an error names the file."""
    return "standard input" if str(path) == STDIN else str(path)


def read_bytes(path: str | Path, max_bytes: int = MAX_BYTES) -> bytes:
    """The file's content, unzipped and as UTF-8 without a byte order mark. "-" is stdin."""
    source = source_name(path)
    try:
        if str(path) == STDIN:
            data = _read_within(sys.stdin.buffer, max_bytes, source)
        else:
            if Path(path).stat().st_size > max_bytes:
                raise _too_large(max_bytes, source)
            with open(path, "rb") as file:
                data = _read_within(file, max_bytes, source)
    except MemoryError:
        raise InputError(NO_MEMORY, source=source) from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise InputError(f"cannot be read: {cause}", source=source) from error
    return unpack(data, source, max_bytes)


def read_text(path: str | Path, max_bytes: int = MAX_BYTES) -> str:
    return decode_text(read_bytes(path, max_bytes), source_name(path))


def read_documents(path: str | Path, max_bytes: int = MAX_BYTES) -> list[Any]:
    return parse_documents(read_bytes(path, max_bytes), source_name(path), max_bytes=max_bytes)


def parse_documents(
    data: bytes, source: str, *, max_bytes: int = MAX_BYTES, scalars_as_text: bool = False
) -> list[Any]:
    """The JSON or YAML documents in `data`, without the empty ones.

    Keys are always strings, and so are YAML's timestamps. With `scalars_as_text`, YAML's numbers
    and booleans also stay as they were spelt, so that the label `1.10` does not become `1.1`.
    """
    data = unpack(data, source, max_bytes)
    text = decode_text(data, source)
    if not looks_like_json(data):
        return _parse_yaml(text, source, scalars_as_text)
    try:
        return _parse_json(text, source)
    except json.JSONDecodeError as error:
        if len(data) <= MIB:
            # JSON with comments, a last comma or `---` between documents is good YAML.
            try:
                return _parse_yaml(text, source, scalars_as_text)
            except InputError:
                pass
        raise InputError(_describe_json_error(error), source=source) from error


def looks_like_json(data: bytes) -> bool:
    return _JSON_START.match(data) is not None


def unpack(data: bytes, source: str, max_bytes: int = MAX_BYTES) -> bytes:
    """Undo gzip, UTF-16 and a byte order mark."""
    if len(data) > max_bytes:
        raise _too_large(max_bytes, source)
    if data.startswith(b"\x1f\x8b"):
        data = _gunzip(data, source, max_bytes)
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), None)
    if encoding is None and b"\0" in data[:2]:
        encoding = json.detect_encoding(data)
    if encoding is not None:
        data = decode_text(data, source, encoding).encode()
    return data.removeprefix(codecs.BOM_UTF8)


def decode_text(data: bytes, source: str, encoding: str = "utf-8") -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        cause = f"line {line} is not {encoding.upper()} text; save the file as UTF-8"
        raise InputError(cause, source=source) from error


def _read_within(file: IO[bytes], max_bytes: int, source: str) -> bytes:
    content = io.BytesIO()
    while chunk := file.read(MIB):
        if content.tell() + len(chunk) > max_bytes:
            raise _too_large(max_bytes, source)
        content.write(chunk)
    return content.getvalue()


def _too_large(max_bytes: int, source: str) -> InputError:
    size = f"{max_bytes // MIB:,} MiB" if max_bytes >= MIB else f"{max_bytes:,} bytes"
    return InputError(f"is larger than the limit of {size}", source=source)


def _gunzip(data: bytes, source: str, max_bytes: int) -> bytes:
    zipped, content = io.BytesIO(data), io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=zipped) as file:
            while chunk := file.read(MIB):
                size = content.tell() + len(chunk)
                limit = min(max_bytes, max(16 * MIB, MAX_GZIP_RATIO * zipped.tell()))
                if size > limit:
                    cause = f"unzipped, it {_too_large(limit, source).cause}"
                    raise InputError(cause, source=source)
                content.write(chunk)
        return content.getvalue()
    except MemoryError:
        raise InputError(NO_MEMORY, source=source) from None
    except (OSError, EOFError, zlib.error) as error:
        cause = f"the gzip data is cut short or damaged ({error})"
        raise InputError(cause, source=source) from error


def _parse_yaml(text: str, source: str, scalars_as_text: bool) -> list[Any]:
    # Imported here so that a command given only JSON starts sooner.
    from karpweb.files.yaml_documents import load_documents

    try:
        return load_documents(text, max_depth=MAX_DEPTH, scalars_as_text=scalars_as_text)
    except InputError as error:
        raise error.within(source) from error


def _parse_json(text: str, source: str) -> list[Any]:
    def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in pairs:
            if key in mapping:
                raise InputError(f"the key {key!r} appears twice", source=source)
            mapping[key] = value
        return mapping

    def refuse_constant(name: str) -> None:
        raise InputError(f"not valid JSON: {name} is not a number", source=source)

    decoder = json.JSONDecoder(object_pairs_hook=unique_keys, parse_constant=refuse_constant)
    too_deep = InputError(f"is nested more than {MAX_DEPTH} levels deep", source=source)
    documents, position = [], 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        try:
            document, position = decoder.raw_decode(text, space.end())
        except RecursionError:
            raise too_deep from None
        except json.JSONDecodeError:
            raise
        except ValueError as error:
            raise InputError("holds a number that is too long", source=source) from error
        if _is_too_deep(document):
            raise too_deep
        documents.append(document)
    return [document for document in documents if document is not None]


def _is_too_deep(document: Any) -> bool:
    level = [document] if isinstance(document, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return False
    return True


def _describe_json_error(error: json.JSONDecodeError) -> str:
    place = f"line {error.lineno}, column {error.colno}"
    if error.msg.startswith("Unterminated") or len(error.doc.rstrip()) - error.pos < 5:
        return f"not valid JSON: it ends too soon, at {place}; the file may be cut short"
    return f"not valid JSON at {place}: {error.msg.removesuffix(' at')}"
