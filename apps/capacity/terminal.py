"""Tables and JSON for this app's commands."""

from collections.abc import Iterable, Sequence

import msgspec


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def as_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value, enc_hook=str)).decode()


def printable(text: str) -> str:
    """Makes a name from a file safe for a terminal and for a YAML comment."""
    return "".join(each if each.isprintable() else "?" for each in text)
