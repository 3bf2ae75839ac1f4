"""Tables and JSON for commands. Plain text, so that it survives a pipe or a paste."""

import io
import re
import sys
import textwrap
from collections.abc import Collection, Iterable, Sequence

import msgspec

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_CONTROLS_BUT_LAYOUT = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    right: Collection[int] = (),
    width: int = sys.maxsize,
) -> str:
    """Aligns the columns. The last one wraps, unless it has too little room to be read."""
    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    indent = sum(widths[:-1]) + 2 * len(widths[:-1])
    lines = []
    for row in cells:
        padded = [
            cell.rjust(size) if index in right else cell.ljust(size)
            for index, (cell, size) in enumerate(zip(row, widths, strict=True))
        ]
        line = "  ".join(padded).rstrip()
        if len(line) > width and width - indent >= 36:
            parts = textwrap.wrap(
                row[-1], width - indent, break_long_words=False, break_on_hyphens=False
            )
            line = line[:indent] + f"\n{' ' * indent}".join(parts)
        lines.append(line)
    return "\n".join(lines)


def as_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value, enc_hook=str)).decode()


def one_line(text: str) -> str:
    """Spells out control characters, so that users' text can forge no line of a message."""
    return _CONTROLS.sub(lambda found: repr(found[0])[1:-1], text)


def without_escapes(text: str) -> str:
    """Spells out what could drive a terminal, in the way that leaves JSON's meaning as it is."""
    return _CONTROLS_BUT_LAYOUT.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def printable(text: str) -> str:
    """Makes a name from a file safe for a terminal and for a YAML comment."""
    return "".join(each if each.isprintable() else "?" for each in text)


def write_utf8() -> None:
    """Makes standard output UTF-8, since a redirect on Windows would use a code page."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
