"""Reads the numbers in a CSV file as people and spreadsheets save it, or says why that would be a guess."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from slotwise.base.arrays import Array
from slotwise.base.headers import Header
from slotwise.cli.csv_labels import (
    WORD,
    Row,
    UnreadableError,
    count_label_columns,
    describe_choices,
    list_headers,
    require_clear_first_row,
    require_clear_row_names,
    split_headings,
)
from slotwise.errors import InputError, Location


def _compile_number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}([{thousands} '\u2019\u00a0\u202f])\d{{3}}(?:\1\d{{3}})*"
    fraction = r"\.\d*" if decimal == "." else r",\d+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:{fraction})?|[{decimal}]\d+)(?:[eE][-+]?\d+)?", re.ASCII)


_NUMBERS = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}  # by decimal mark
_SPARE = {mark: re.compile(rf"[^-+\deE{mark}]") for mark in _NUMBERS}  # what parts the thousands
_MARKS = {".": "point", ",": "comma"}
_SPACED_THOUSANDS = re.compile(r"[-+]?\d{1,3}( \d{3})*(\.\d+)?")


class NumberTable(NamedTuple):
    values: Array  # a matrix: of int64 if every number is written as a whole one, and of float64 if not
    headers: tuple[Header, ...]
    skipped_lines: int  # above the data
    notes: Sequence[str]  # on what was skipped, and on what might have been


def read_table(text: str, file: str) -> NumberTable:
    """Returns the numbers of a CSV file, without its titles, its headers and the names of its rows."""
    with locating_lines(file):
        declared, text = split_declaration(text)
        separator = declared or find_separator(text)
        headings, rows = split_headings(parse_rows(text, separator))
        require_rectangle(rows)
        labels = require_clear_labels(headings, rows, separator, bool(declared))
        values = _parse_values(rows, labels, separator)
    notes = [f"{Location(file, line)}: {note}" for line, note in describe_choices(headings, rows, labels)]
    return NumberTable(values, list_headers(headings, values.shape[1], labels), len(headings), notes)


@contextmanager
def locating_lines(file: str) -> Iterator[None]:
    """Turns an `UnreadableError` into a refusal at its line of this file."""
    try:
        yield
    except UnreadableError as error:
        line, cause, way_out = error.args
        raise InputError(cause, way_out, Location(file, line)) from None


def split_declaration(text: str) -> tuple[str, str]:
    """Returns the separator that a first line such as `sep=;` declares, or "", and the text with that line blank."""
    declared = re.match(r'"?sep=(.)"?[,;\t]*(?=\n)', text)
    return declared[1] if declared else "", text[declared.end() if declared else 0 :].replace("\u2212", "-")


def require_clear_labels(headings: Sequence[Row], rows: Sequence[Row], separator: str, is_declared: bool) -> int:
    """Returns how many columns hold the rows' names, unless labels cannot be told from data."""
    labels = count_label_columns(headings, rows, separator)
    if not (is_declared or labels):
        _require_clear_separator(headings, rows, separator)
        require_clear_row_names(headings, rows, separator)
    if not headings:
        require_clear_first_row(rows)
    return labels


def find_separator(text: str) -> str:
    """Returns the character that parts the values of a table of numbers.

    A comma comes last, since it may be a decimal mark. Lines with words in them count only if all have some.
    """
    lines = [line.strip(" ") for line in text.split("\n") if line.strip()]
    numeric = "\n".join([line for line in lines if not WORD.search(line) and re.search(r"\d", line)] or lines[-1:])
    unquoted = re.sub(r'"[^"\n]*"', '""', numeric)
    return next((each for each in ";\t|, " if each in unquoted), ",")


def parse_rows(text: str, separator: str) -> list[Row]:
    """Returns the rows, without the blank lines and the empty columns at either side."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows, line, lines = [], 1, text.split("\n")
    try:
        for cells in reader:
            written = "\n".join(lines[line - 1 : reader.line_num]).rstrip(f" {separator}").lstrip(" ")
            if any(map(str.strip, cells)) or (cells == [""] and lines[line - 1].strip()):
                rows.append(Row(line, [cell.strip() for cell in cells], written))
            line = reader.line_num + 1
    except csv.Error as error:
        raise UnreadableError(line, f"cannot read this line: {error}", "Check its quotation marks.") from None
    filled = [column for row in rows for column, cell in enumerate(row.cells) if cell] or [0]
    columns = slice(min(filled), max(filled) + 1)
    return [row._replace(cells=row.cells[columns]) for row in rows]


def require_rectangle(rows: Sequence[Row]) -> None:
    for row in rows:
        if len(row.cells) != len(rows[0].cells):
            raise UnreadableError(
                row.line,
                f"this line has {len(row.cells)} values, but line {rows[0].line} has {len(rows[0].cells)}",
                "Give every row as many, and delete notes under the table. If the commas are decimal marks, "
                "part the values with semicolons, or put the line sep=; at the top.",
            )


def _require_clear_separator(headings: Sequence[Row], rows: Sequence[Row], separator: str) -> None:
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
        raise UnreadableError(
            rows[0].line,
            f"this line has {width} values, but the header on line {headings[-1].line} has {names}",
            'Name every column, with "" for one of row names, or delete the header. If commas are decimal marks, '
            "part the values with semicolons.",
        )
    if separator == ",":
        zeros = any(re.match(r"0\d", cell) for row in rows for cell in row.cells[1:])
        doubtful = (names == 1 or zeros) and any(all(map(each.fullmatch, lines)) for each in _NUMBERS.values())
    else:
        doubtful = separator == " " and all(map(_SPACED_THOUSANDS.fullmatch, lines))
    if doubtful:
        raise UnreadableError(
            rows[0].line,
            f"{lines[0]!r} could be one number or {width}",
            f"Put the line 'sep=;' at the top if it is one, or 'sep={separator}' if it is {width}.",
        )


def _parse_values(rows: Sequence[Row], labels: int, separator: str) -> Array:
    """Returns the numbers in all columns but the first `labels`."""
    cells = ((row.line, str(at), cell) for row in rows for at, cell in enumerate(row.cells[labels:], labels + 1))
    mark = find_decimal_mark(cells, separator)
    numbers = [[parse_number(cell, mark) for cell in row.cells[labels:]] for row in rows]
    return np.array(numbers, np.int64 if all(type(each) is int for row in numbers for each in row) else float)


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in _NUMBERS.values())


def parse_number(cell: str, mark: str) -> int | float:
    """Returns an integer if it is written as one and fits 64 bits."""
    digits = _SPARE[mark].sub("", cell).replace(",", ".")
    if len(digits) < 100 and digits.lstrip("+-").isdigit() and -(1 << 63) <= int(digits) < 1 << 63:
        return int(digits)
    return float(digits)


def find_decimal_mark(cells: Iterable[tuple[int, str, str]], separator: str) -> str:
    """Returns the mark of these numbers, each of which comes after its line and its column."""
    shown: dict[str, tuple[int, str]] = {}  # for each mark, a cell that can be read only with it
    either = None  # a cell that has a different value with each
    for line, column, cell in cells:
        marks = [mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(cell)]
        if not marks:
            raise UnreadableError(
                line,
                f"column {column} holds {cell[:40]!r}, which is not a number" if cell else f"column {column} is empty",
                "Write a plain number there, or delete the row or the column. If a header has numbers in it, "
                "put each of its names in double quotes.",
            )
        if len(marks) == 1:
            shown.setdefault(marks[0], (line, cell))
        elif "," in cell or ("." in cell and separator not in ", "):
            either = either or (line, cell)
    if len(shown) == 2:
        (mark, (line, cell)), (other, (later, odd)) = shown.items()
        raise UnreadableError(
            later,
            f"{odd!r} has a decimal {_MARKS[other]}, but {cell!r} on line {line} has a decimal {_MARKS[mark]}",
            "Write every number with the same decimal mark, and without thousands separators.",
        )
    if either and not shown:
        line, cell = either
        raise UnreadableError(
            line,
            f"{cell!r} could have a decimal mark or a thousands separator",
            f"Write it as {cell}0 if that is a decimal mark. If not, save the file without thousands separators.",
        )
    return next(iter(shown), ".")
