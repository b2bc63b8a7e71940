"""Finds the header and the rows in a CSV file whose cells may be text or empty, and leaves the cells as text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from slotwise.base.headers import Header
from slotwise.cli.csv_labels import (
    Note,
    Row,
    UnreadableError,
    count_label_columns,
    describe_choices,
    describe_titles,
    list_headers,
    normalize_text,
    split_headings,
)
from slotwise.cli.csv_numbers import (
    find_separator,
    parse_rows,
    require_clear_labels,
    require_rectangle,
    split_declaration,
)

_SEPARATORS = ",;\t| "
_SEARCHED_LINES = 40  # for the header


class Grid(NamedTuple):
    rows: Sequence[Row]  # of data, without any column of the rows' names that lacks a name itself
    separator: str
    notes: Sequence[Note]
    empty_lines: Sequence[int]  # under the header, those that have separators and nothing else
    header: Header = ()  # the line of names, with those that were looked for spelled as they were given
    header_line: int = 0
    headers: tuple[Header, ...] = ()  # as `list_headers` gives them, if no name was found
    skipped_lines: int = 0

    @property
    def width(self) -> int:
        return len(self.rows[0].cells)


def read_grid(text: str, names: Collection[str], words: Collection[str]) -> Grid:
    """Returns the table under the line that has the most of these names. With none, it is read as one of numbers is.

    `words` are cells that are known to be data.
    """
    declared, text = split_declaration(text)
    folded = {_fold(name).replace(" ", "_") for name in names}  # LightGBM writes a space as an underscore
    top = "\n".join(text.split("\n", _SEARCHED_LINES)[:_SEARCHED_LINES])
    found = [
        (len(folded & {_fold(cell).replace(" ", "_") for cell in row.cells}), separator, row.line)
        for separator in (declared or _SEPARATORS) * bool(names)
        for row in parse_rows(top, separator)
    ]
    count, separator, line = max(found, key=lambda each: each[0], default=(0, "", 0))
    if not count:
        grid = _read_by_position(text, declared, words)
        # Columns under other names are other columns, and may be in any order.
        return grid._replace(header=grid.headers[-1], notes=()) if names and grid.headers else grid
    lines = parse_rows(text, separator)
    at = [row.line for row in lines].index(line)
    titles, header, rows = lines[:at], lines[at], _require_rows(lines[at + 1 :])
    # R's write.table has no name for the rows' names. Between commas, a decimal comma would look the same.
    if separator != "," and len(rows[0].cells) == len(header.cells) + 1:
        rows = _drop_columns(rows, count_label_columns([header], rows, separator))
    require_rectangle([header, *rows])
    spelled = _respell(header.cells, names)
    return Grid(
        rows, separator, [*describe_titles(titles)], _find_empty(text, header.line, rows, separator), spelled, line
    )


def _fold(name: str) -> str:
    return normalize_text(name).casefold()


def _respell(cells: Sequence[str], names: Collection[str]) -> Header:
    """Returns a header with the names in place of the cells that spell them. Case counts only to tell two apart."""
    exact, counts = {normalize_text(name): name for name in names}, Counter(map(_fold, names))
    present = {*map(normalize_text, cells)}
    loose = {_fold(name): name for text, name in exact.items() if text not in present and counts[_fold(name)] == 1}
    return tuple(exact.get(normalize_text(cell), loose.get(_fold(cell), cell)) for cell in cells)


def _read_by_position(text: str, declared: str, words: Collection[str]) -> Grid:
    rows = parse_rows(text, separator := declared or find_separator(text))
    as_numbers = [
        row._replace(cells=["0" if normalize_text(cell) in words else cell for cell in row.cells]) for row in rows
    ]
    count = len(split_headings(as_numbers)[0])
    headings, rows = rows[:count], rows[count:]
    require_rectangle(rows)
    labels = require_clear_labels(headings, rows, separator, bool(declared))
    headers = list_headers(headings, len(rows[0].cells) - labels, labels)
    empty = _find_empty(text, headings[-1].line if headings else 0, rows, separator)
    notes = [*describe_choices(headings, rows, labels)]
    return Grid(_drop_columns(rows, labels), separator, notes, empty, headers=headers, skipped_lines=count)


def _require_rows(rows: Sequence[Row]) -> Sequence[Row]:
    if not rows:
        raise UnreadableError(0, "this file has a header and no rows", "Put one row on each line under it.")
    return rows


def _drop_columns(rows: Sequence[Row], count: int) -> Sequence[Row]:
    return [row._replace(cells=row.cells[count:]) for row in rows]


def _find_empty(text: str, header_line: int, rows: Sequence[Row], separator: str) -> list[int]:
    within_rows = {row.line + offset for row in rows for offset in range(row.text.count("\n") + 1)}
    lines = enumerate(text.split("\n")[header_line:], header_line + 1)
    return [number for number, line in lines if separator in line.strip(" ") and number not in within_rows]
