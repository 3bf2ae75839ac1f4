"""Reads CSV as spreadsheets save it: any separator, titles, and local number formats."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

import charset_normalizer

from karpweb.core.model.errors import InputError
from karpweb.kube.decode.values import parse_time

MAX_ROWS = 200_000
TOO_MANY_ROWS = f"has more than {MAX_ROWS:,} rows"
MAX_ROW_CHARACTERS = 1_000_000
# A header further down than this is not looked for.
MAX_TITLE_ROWS = 20
SEPARATORS = ",;\t|"
BLANKS = {"", "-", "n/a", "na", "#n/a", "null", "none"}
# cp1252 is Excel's plain CSV. Latin-1 fits any bytes, so a title in another code page does no harm.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]

# StringIO would copy the text, at four bytes a character.
_LINE = re.compile(r"(?!\Z)([^\r\n]*)(\r\n?|\n)?")
_CURRENCY_AND_SPACES = re.compile(r"^'|us\$|usd|\$|[\s'\u2019]")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?", re.ASCII)
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+(\D\d*)?") for mark in ".,"}


def decode_table(data: bytes) -> str:
    # The high threshold stops the library from refusing text for having too few words in it.
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False
    )
    return str(matches.best())


@dataclass
class Row:
    """One row's cells, by column name. Its errors name the line and the column."""

    table: "Table"
    line: int
    cells: dict[str, str]

    def text(self, column: str) -> str:
        cell = self.cells.get(column, "")
        return "" if cell.lower() in BLANKS else cell

    def number(self, column: str) -> float | None:
        cell = _bare_number(self.text(column))
        if not cell:
            return None
        mark = self.table.decimal_mark
        if mark is None and _AMBIGUOUS.fullmatch(cell):
            raise self.error(column, "could be a decimal or a number of thousands; add a last 0")
        mark = mark or "."
        grouping = "," if mark == "." else "."
        if _GROUPED[grouping].fullmatch(cell):
            cell = cell.replace(grouping, "")
        elif grouping in cell:
            raise self.error(column, f"is not a number in a file whose decimal mark is {mark!r}")
        cell = cell.replace(mark, ".")
        if not _PLAIN_NUMBER.fullmatch(cell):
            raise self.error(column, "is not a number")
        return float(cell)

    def whole_number(self, column: str) -> int | None:
        cell = _bare_number(self.text(column))
        if _AMBIGUOUS.fullmatch(cell) and not cell.endswith("000"):
            # As a decimal it would not be whole, so the mark groups thousands.
            return int(re.sub("[.,]", "", cell))
        number = self.number(column)
        if number is not None and not number.is_integer():
            raise self.error(column, "is not a whole number")
        return None if number is None else int(number)

    def time(self, column: str, example: str = "2027-03-01T12:00:00Z") -> float | None:
        """Reads an ISO 8601 time as Unix seconds. It is in UTC unless it has an offset."""
        try:
            return parse_time(self.text(column).upper().removesuffix(" UTC").replace("/", "-"))
        except InputError:
            raise self.error(column, f"is not a time such as {example}") from None

    def error(self, column: str, cause: str) -> InputError:
        cell = self.cells.get(column, "")
        cause = f"{cell[:40]!r} {cause}" if cell else cause
        return InputError(cause, field=f"line {self.line}, {column}")


class Table:
    def __init__(self, text: str, key_column: str, number_columns: Collection[str]) -> None:
        """`columns_of` must find `key_column`. `number_columns` tell the decimal mark."""
        self.separator, line, self.columns = _find_header(text, key_column)
        if repeated := [
            name for name, count in Counter(self.columns).items() if name and count > 1
        ]:
            raise InputError("the column appears twice", field=f"line {line}, {repeated[0]}")
        self._text, self._header_line = text, line
        self.decimal_mark = self._find_decimal_mark(number_columns)

    def rows(self) -> Iterator[Row]:
        """Reads them anew, so that a refusal need not hold them all."""
        for count, (line, cells) in enumerate(_records(self._text, self.separator)):
            if count > MAX_ROWS:
                raise InputError(TOO_MANY_ROWS)
            if line <= self._header_line or not any(cells) or cells[0].startswith("#"):
                continue
            if _names(cells[:1]) == self.columns[:1] and _names(cells) == self.columns:
                continue
            if any(cells[len(self.columns) :]):
                cause = f"has more cells than the header; quote a value with a {self.separator!r}"
                raise InputError(cause, field=f"line {line}")
            yield Row(self, line, dict(zip(self.columns, cells, strict=False)))

    def _find_decimal_mark(self, columns: Collection[str]) -> str | None:
        for row in self.rows() if columns else ():
            for column in columns:
                cell = _bare_number(row.text(column))
                marks = re.findall("[.,]", cell)
                if len(marks) > 1 and len(set(marks)) == 1:
                    return "," if marks[0] == "." else "."
                if marks and not _AMBIGUOUS.fullmatch(cell):
                    return str(marks[-1])
        return "." if self.separator == "," else None


def columns_of(text: str, key_column: str) -> list[str]:
    """The columns of the header that has `key_column`, or none if there is no such header."""
    return _find_header(text, key_column)[2]


def _find_header(text: str, key_column: str) -> tuple[str, int, list[str]]:
    """The separator, the header's line number and its columns."""
    head = "".join(line[0] for line in islice(_LINE.finditer(text[:100_000]), MAX_TITLE_ROWS))
    found = [
        (separator, line, _names(cells))
        for separator in SEPARATORS
        for line, cells in _records(head, separator, strict=False)
        if key_column in _names(cells)
    ]
    return max(found, key=lambda header: len(header[2]), default=("", 0, []))


def _records(text: str, separator: str, *, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    row_start = row_end = 0

    def lines() -> Iterator[str]:
        nonlocal row_end
        for line in _LINE.finditer(text):
            if (row_end := line.end()) - row_start > MAX_ROW_CHARACTERS:
                raise InputError(f"has a row of more than {MAX_ROW_CHARACTERS:,} characters")
            yield line[1] + "\n"

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            row_start = row_end
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"is not valid CSV: {error}", field=f"line {reader.line_num}") from None


def _names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s_-]+", "_", cell.strip("\ufeff").lower()) for cell in cells]


def _bare_number(cell: str) -> str:
    return _CURRENCY_AND_SPACES.sub("", cell.lower()).replace("\u2212", "-")
