"""Reads the numbers in a CSV file as people and spreadsheets save it, or says why that would be a guess."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slotwise.base.arrays import Array
from slotwise.errors import InputError, Location


def _number(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}([{thousands} '\u2019\u00a0\u202f])\d{{3}}(?:\1\d{{3}})*"
    fraction = r"\.\d*" if decimal == "." else r",\d+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:{fraction})?|[{decimal}]\d+)(?:[eE][-+]?\d+)?", re.ASCII)


_NUMBERS = {".": _number(".", ","), ",": _number(",", ".")}  # by decimal mark
_MARKS = {".": "point", ",": "comma"}
_WORD = re.compile(r"[^\W\d_eE]")
_MISSING = re.compile(r"[-+]?(nan|inf|infinity)|n/?a|null|none|true|false|\?|-|#n/a|#[a-z/0]+[!?]", re.I)
_SPACED_THOUSANDS = re.compile(r"[-+]?\d{1,3}( \d{3})*(\.\d+)?")


class _Row(NamedTuple):
    line: int
    cells: list[str]


class _Unreadable(Exception):
    """A refusal that lacks its file. Its arguments are the line, the cause and the way out."""


def read_table(text: str, file: str) -> tuple[Array, Sequence[str]]:
    """Returns a matrix and its header.

    It is of int64 if every number is written as a whole one, and of float64 if not.
    """
    try:
        declared = re.match(r'"?sep=(.)"?[,;\t]*(?=\n)', text)
        text = text[declared.end() if declared else 0 :].replace("\u2212", "-")
        separator = declared[1] if declared else _find_separator(text)
        headings, rows = _split_headings(_parse_rows(text, separator))
        _require_rectangle(rows)
        if not declared:
            _require_clear_separator(headings, rows, separator)
        return _parse_values(_drop_row_names(headings, rows), separator), headings[-1].cells if headings else ()
    except _Unreadable as error:
        line, cause, way_out = error.args
        raise InputError(cause, way_out, Location(file, line)) from None


def _find_separator(text: str) -> str:
    """Finds the separator.

    A comma comes last, since it may be a decimal mark. Lines with words in them count only if all have some.
    """
    lines = [line.strip(" ") for line in text.split("\n") if line.strip()]
    numeric = "\n".join([line for line in lines if not _WORD.search(line) and re.search(r"\d", line)] or lines[-1:])
    return next((each for each in ";\t|, " if each in numeric), ",")


def _parse_rows(text: str, separator: str) -> list[_Row]:
    """Returns the rows, without the blank lines and the empty columns at either side."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)) or (cells == [""] and text.split("\n")[line - 1].strip()):
                rows.append(_Row(line, [cell.strip() for cell in cells]))
            line = reader.line_num + 1
    except csv.Error as error:
        raise _Unreadable(line, f"cannot read this line: {error}", "Check its quotation marks.") from None
    filled = [column for row in rows for column, cell in enumerate(row.cells) if cell] or [0]
    columns = slice(min(filled), max(filled) + 1)
    return [_Row(row.line, row.cells[columns]) for row in rows]


def _is_value(cell: str) -> bool:
    """Returns whether it stands where a number would, even if it is not one."""
    return bool(_MISSING.fullmatch(cell) or (re.match(r"\W*\d", cell) and not _WORD.search(cell)))


def _split_headings(rows: Sequence[_Row]) -> tuple[Sequence[_Row], Sequence[_Row]]:
    """Returns the titles and headers, and the data.

    A line of both words and values is data, unless a header follows it.
    """
    only_values = (any(row.cells) and all(map(_is_value, filter(None, row.cells))) for row in rows)
    first = next((number for number, found in enumerate(only_values) if found), len(rows))
    if first == len(rows) and rows:
        first -= any(map(_is_value, rows[-1].cells))
    if first == len(rows):
        raise _Unreadable(0, "this file holds no numbers", "Put one row of numbers on each line.")
    while first and _may_be_data(rows[first - 1], len(rows[first].cells)):
        first -= 1
    return rows[:first], rows[first:]


def _may_be_data(row: _Row, width: int) -> bool:
    if row.cells[0].startswith("# ") or (len(row.cells) != width and _WORD.search(row.cells[0])):
        return False
    if width == 1 and re.search(r"^$|(?<![\w.])\d", row.cells[0]):
        return True  # such as "5 kg" or "about 5", which no neighbour gives away
    return any(map(_is_value, row.cells))


def _require_rectangle(rows: Sequence[_Row]) -> None:
    for row in rows:
        if len(row.cells) != len(rows[0].cells):
            raise _Unreadable(
                row.line,
                f"this line has {len(row.cells)} values, but line {rows[0].line} has {len(rows[0].cells)}",
                "Give every row as many, and delete notes under the table. If the commas are decimal marks, "
                "part the values with semicolons, or put the line sep=; at the top.",
            )


def _require_clear_separator(headings: Sequence[_Row], rows: Sequence[_Row], separator: str) -> None:
    """Refuses what may be one column, whose decimal commas or spaces were taken for separators."""
    lines, width = [separator.join(row.cells) for row in rows], len(rows[0].cells)
    names = len([*filter(None, headings[-1].cells)]) if headings else 0
    if width == 1 or names == width:
        return
    if (
        separator == ","
        and 1 < names < width
        and not headings[-1].cells[0].startswith("# ")
        and all(headings[-1].cells)
    ):
        raise _Unreadable(
            rows[0].line,
            f"this line has {width} values, but the header on line {headings[-1].line} has {names}",
            "Name every column, or delete the header. If commas are decimal marks, part the values with semicolons.",
        )
    if separator == ",":
        zeros = any(re.match(r"0\d", cell) for row in rows for cell in row.cells[1:])
        doubtful = (names == 1 or zeros) and any(all(map(each.fullmatch, lines)) for each in _NUMBERS.values())
    else:
        doubtful = separator == " " and all(map(_SPACED_THOUSANDS.fullmatch, lines))
    if doubtful:
        raise _Unreadable(
            rows[0].line,
            f"{lines[0]!r} could be one number or {width}",
            f"Put the line 'sep=;' at the top if it is one, or 'sep={separator}' if it is {width}.",
        )


def _drop_row_names(headings: Sequence[_Row], rows: Sequence[_Row]) -> Sequence[_Row]:
    """Drops the rows' names, which pandas and R write in a first column with no header, and numbered headers."""
    top, width = rows[0].cells, len(rows[0].cells)
    if headings:
        header = headings[-1].cells
        unnamed = len(header) == width > 1 and not header[0] and all(header[1:])
        return [_Row(row.line, row.cells[1:]) for row in rows] if unnamed else rows
    if top == ["", *map(str, range(width - 1))] and len(rows) > 1 and width > 1:
        return [_Row(row.line, row.cells[1:]) for row in rows[1:]]
    decimals = all("." in row.cells[0] for row in rows[1:])
    if top == [*map(str, range(width))] and len(rows) > 1 and (width > 1 or decimals):
        raise _Unreadable(
            rows[0].line,
            "this line could be data, or the numbers of the columns as pandas writes them",
            "Delete it if it is a header. If it is data, put a line of names above it.",
        )
    return rows


def _parse_values(rows: Sequence[_Row], separator: str) -> Array:
    mark = _find_decimal_mark(rows, separator)
    spare = re.compile(rf"[^-+\deE{mark}]")
    cells = [[spare.sub("", cell).replace(",", ".") for cell in row.cells] for row in rows]
    try:
        return np.array([[*map(int, row)] for row in cells], np.int64)
    except (ValueError, OverflowError):
        return np.array([[*map(float, row)] for row in cells])


def _find_decimal_mark(rows: Sequence[_Row], separator: str) -> str:
    shown: dict[str, tuple[int, str]] = {}  # for each mark, a cell that can be read only with it
    either = None  # a cell that has a different value with each
    for row in rows:
        for column, cell in enumerate(row.cells, 1):
            marks = [mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(cell)]
            if not marks:
                raise _Unreadable(
                    row.line,
                    f"column {column} holds {cell[:40]!r}, which is not a number"
                    if cell
                    else f"column {column} is empty",
                    "Write a plain number there, or delete the row or the column. A header must hold only words.",
                )
            if len(marks) == 1:
                shown.setdefault(marks[0], (row.line, cell))
            elif "," in cell or ("." in cell and separator not in ", "):
                either = either or (row.line, cell)
    if len(shown) == 2:
        (mark, (line, cell)), (other, (later, odd)) = shown.items()
        raise _Unreadable(
            later,
            f"{odd!r} has a decimal {_MARKS[other]}, but {cell!r} on line {line} has a decimal {_MARKS[mark]}",
            "Write every number with the same decimal mark, and without thousands separators.",
        )
    if either and not shown:
        line, cell = either
        raise _Unreadable(
            line,
            f"{cell!r} could have a decimal mark or a thousands separator",
            f"Write it as {cell}0 if that is a decimal mark. If not, save the file without thousands separators.",
        )
    return next(iter(shown), ".")
