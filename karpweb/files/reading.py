"""Reads files into bytes, text or JSON and YAML documents, within limits on size and nesting."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from karpweb.core.model.errors import InputError
from karpweb.files.documents import load_json_documents
from karpweb.files.yaml_documents import load_yaml_documents

MIB = 2**20
MAX_BYTES = 256 * MIB
# Real files shrink up to about 100 times; a file made to exhaust memory, 1,000 times.
MAX_GZIP_RATIO = 400
STDIN = "-"

_GZIP_START = b"\x1f\x8b"
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*[\[\]{"])', re.ASCII)


class Limit(NamedTuple):
    """A further limit on one kind of content, which is checked as the file is read."""

    most: int
    cause: str
    # The bytes that count toward it. Empty for all.
    counted: bytes = b""


# Chooses by the start of the content.
LimitOf = Callable[[bytes], Limit | None]


def source_name(path: str | Path) -> str:
    """The file's name, as errors give it."""
    return "standard input" if str(path) == STDIN else str(path)


@contextmanager
def errors_in(source: str) -> Iterator[None]:
    """Adds the file's name to any InputError that the block raises."""
    try:
        yield
    except InputError as error:
        raise error.within(source) from None
    except MemoryError:
        cause = "is too large for the memory that karpweb may use"
        raise InputError(cause, source=source) from None


def read_bytes(path: str | Path, max_bytes: int, limit_of: LimitOf | None = None) -> bytes:
    """Reads a file, or standard input for "-", and unzips it if it is gzipped."""
    with errors_in(source_name(path)):
        try:
            if str(path) == STDIN:
                return read_file(sys.stdin.buffer, max_bytes, limit_of)
            with open(path, "rb") as file:
                return read_file(file, max_bytes, limit_of, Path(path).stat().st_size)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot be read: {getattr(error, 'strerror', '') or error}") from None


def read_file(
    file: IO[bytes], max_bytes: int, limit_of: LimitOf | None = None, size: int = 0
) -> bytes:
    """Reads and unzips it. With its `size`, one that is too large is refused unread."""
    _check_size(size, max_bytes)
    data = _joined(iter(partial(file.read, MIB), b""), max_bytes, limit_of, size)
    return unzip(data, max_bytes, limit_of)


def unzip(data: bytes, max_bytes: int, limit_of: LimitOf | None = None) -> bytes:
    """Unzips gzip data and returns any other data as it is. Neither may exceed `max_bytes`."""
    _check_size(len(data), max_bytes)
    if not data.startswith(_GZIP_START):
        return data
    try:
        return _joined(_unzipped(data), max_bytes, limit_of, 0)
    except InputError as error:
        raise InputError(f"unzipped, it {error}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"the gzip data is cut short or damaged ({error})") from None


def decode_text(data: bytes) -> str:
    """Decodes JSON or YAML, which is UTF-8, UTF-16 or UTF-32, the way `json.loads` does."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        cause = f"line {line} is not {error.encoding.upper()} text; save the file as UTF-8"
        raise InputError(cause) from None


def looks_like_json(data: bytes) -> bool:
    start = data[:MIB].decode(json.detect_encoding(data), "ignore")
    return _JSON_START.match(start) is not None


def read_documents(path: str | Path, max_bytes: int = MAX_BYTES) -> list[Any]:
    return parse_documents(read_bytes(path, max_bytes), source_name(path), max_bytes=max_bytes)


def parse_documents(
    data: bytes, source: str, *, max_bytes: int = MAX_BYTES, scalars_as_text: bool = False
) -> list[Any]:
    """Parses the JSON or YAML documents in `data`, leaving out the empty ones.

    Keys are always strings, and so are YAML's timestamps. With `scalars_as_text`, YAML's numbers
    and booleans also stay as they were spelt, so that the label `1.10` does not become `1.1`.
    """
    with errors_in(source):
        text = decode_text(unzip(data, max_bytes))
        if not _JSON_START.match(text):
            return load_yaml_documents(text, scalars_as_text)
        try:
            return load_json_documents(text)
        except json.JSONDecodeError as error:
            # JSON with comments, a last comma or `---` between documents is valid YAML.
            if len(text) <= MIB:
                with suppress(InputError):
                    return load_yaml_documents(text, scalars_as_text)
            place = f"line {error.lineno}, column {error.colno}"
            if error.msg.startswith("Unterminated") or len(text.rstrip()) - error.pos < 5:
                cause = f"not valid JSON: it ends too soon, at {place}; the file may be cut short"
                raise InputError(cause) from None
            raise InputError(
                f"not valid JSON at {place}: {error.msg.removesuffix(' at')}"
            ) from None


def _unzipped(data: bytes) -> Iterator[bytes]:
    file = gzip.GzipFile(fileobj=(zipped := io.BytesIO(data)))
    while chunk := file.read(MIB):
        if file.tell() > max(16 * MIB, MAX_GZIP_RATIO * zipped.tell()):
            raise InputError(f"is over {MAX_GZIP_RATIO} times its zipped size; unzip it first")
        yield chunk


def _joined(chunks: Iterator[bytes], max_bytes: int, limit_of: LimitOf | None, size: int) -> bytes:
    content, limit, count = io.BytesIO(), None, 0
    for chunk in chunks:
        if limit_of and not content.tell() and not chunk.startswith(_GZIP_START):
            limit = limit_of(chunk)
        read = content.tell() + len(chunk)
        _check_size(read, max_bytes)
        if limit:
            count += sum(map(chunk.count, limit.counted))
            if (count if limit.counted else max(read, size)) > limit.most:
                raise InputError(limit.cause)
        content.write(chunk)
    return content.getvalue()


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        limit = f"{max_bytes // MIB:,} MiB" if max_bytes >= MIB else f"{max_bytes:,} bytes"
        raise InputError(f"is larger than the limit of {limit}")
