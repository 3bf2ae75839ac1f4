"""CSV as spreadsheets save it: any separator, titles above the header, local number formats."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from itertools import islice

from karpweb.core.errors import InputError

MOST_ROWS = 200_000
# A header further down than this is not looked for.
MOST_TITLE_ROWS = 20
SEPARATORS = ",;\t|"
BLANKS = {"", "-", "n/a", "na", "#n/a", "null", "none"}

_DRESSING = re.compile(r"^'|us\$|usd|\$|[\s'\u2019]")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?", re.ASCII)
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\D\d*)?") for mark in ".,"}


class Row:
    def __init__(self, table: "Table", line: int, cells: dict[str, str]) -> None:
        self.table, self.line, self.cells = table, line, cells

    def text(self, column: str) -> str:
        cell = self.cells.get(column, "")
        return "" if cell.lower() in BLANKS else cell

    def number(self, column: str) -> float | None:
        cell = _undressed(self.text(column))
        if not cell:
            return None
        mark = self.table.decimal_mark
        if mark is None and _EITHER_WAY.fullmatch(cell):
            raise self.error(column, "could be a decimal or a number of thousands; add a last 0")
        return self._parse(column, cell, mark or ".")

    def whole_number(self, column: str) -> int | None:
        cell = _undressed(self.text(column))
        if _EITHER_WAY.fullmatch(cell) and not cell.endswith("000"):
            # As a decimal it would not be whole, so the mark groups thousands.
            return int(re.sub("[.,]", "", cell))
        number = self.number(column)
        if number is not None and not number.is_integer():
            raise self.error(column, "is not a whole number")
        return None if number is None else int(number)

    def error(self, column: str, cause: str) -> InputError:
        cell = self.cells.get(column, "")
        cause = f"{cell[:40]!r} {cause}" if cell else cause
        return InputError(cause, field=f"line {self.line}, {column}")

    def _parse(self, column: str, cell: str, mark: str) -> float:
        grouping = "," if mark == "." else "."
        if _GROUPED[grouping].fullmatch(cell):
            cell = cell.replace(grouping, "")
        elif grouping in cell:
            raise self.error(column, f"is not a number in a file whose decimal mark is {mark!r}")
        cell = cell.replace(mark, ".")
        if not _PLAIN_NUMBER.fullmatch(cell):
            raise self.error(column, "is not a number")
        return float(cell)


class Table:
    def __init__(self, text: str, key_column: str, number_columns: Collection[str]) -> None:
        """`key_column` marks the header. The decimal mark is learnt from `number_columns`."""
        self.separator, header_line, self.columns = _find_header(text, key_column)
        named = [column for column in self.columns if column]
        if repeated := next((column for column in named if named.count(column) > 1), None):
            raise InputError("the column appears twice", field=f"line {header_line}, {repeated}")
        self.rows = list(self._read_rows(text, header_line))
        self.decimal_mark = self._find_decimal_mark(number_columns)

    def _read_rows(self, text: str, header_line: int) -> Iterator[Row]:
        for count, (line, cells) in enumerate(_records(text, self.separator)):
            if count > MOST_ROWS:
                raise InputError(f"has more than {MOST_ROWS:,} rows")
            if line <= header_line or not any(cells) or cells[0].startswith("#"):
                continue
            if _column_name(cells[0]) == self.columns[0] and _names(cells) == self.columns:
                continue
            if any(cells[len(self.columns) :]):
                cause = f"has more cells than the header; quote a value with a {self.separator!r}"
                raise InputError(cause, field=f"line {line}")
            yield Row(self, line, dict(zip(self.columns, cells, strict=False)))

    def _find_decimal_mark(self, columns: Collection[str]) -> str | None:
        for row in self.rows:
            for column in columns:
                cell = _undressed(row.text(column))
                marks = re.findall("[.,]", cell)
                if len(marks) > 1 and len(set(marks)) == 1:
                    return "," if marks[0] == "." else "."
                if marks and not _EITHER_WAY.fullmatch(cell):
                    return str(marks[-1])
        return "." if self.separator == "," else None


def has_column(text: str, column: str) -> bool:
    try:
        _find_header(text, column)
    except InputError:
        return False
    return True


def _find_header(text: str, key_column: str) -> tuple[str, int, list[str]]:
    head = "".join(islice(io.StringIO(text[:100_000], newline=None), MOST_TITLE_ROWS))
    found = [
        (separator, line, _names(cells))
        for separator in SEPARATORS
        for line, cells in _records(head, separator, strict=False)
        if key_column in _names(cells)
    ]
    if not found:
        raise InputError(f"has no header row with a column named {key_column}")
    return max(found, key=lambda header: len(header[2]))


def _records(text: str, separator: str, *, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"is not valid CSV: {error}", field=f"line {reader.line_num}") from None


def _names(cells: list[str]) -> list[str]:
    return [_column_name(cell) for cell in cells]


def _column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip("\ufeff").lower())


def _undressed(cell: str) -> str:
    return _DRESSING.sub("", cell.lower()).replace("\u2212", "-")
