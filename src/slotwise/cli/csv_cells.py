"""Turns the text of a CSV file's cells into the numbers and the categories that a model's columns hold."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from slotwise.base.arrays import Array
from slotwise.cli.csv_grids import Grid
from slotwise.cli.csv_labels import UnreadableError, normalize_text
from slotwise.cli.csv_numbers import find_decimal_mark, is_number, parse_number
from slotwise.tables import Category, Column

# What pandas, R, databases and spreadsheets write for a missing value. A category that is spelled so comes first.
_MISSING = frozenset(["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "#N/A", "<NA>"])
_BOOLEANS = {"true": True, "false": False}

_Lines = Mapping[str, int]  # the first line of each distinct cell in a column


def spell_categories(column: Column) -> dict[str, list[Category]]:
    """Returns the categories that are text, by the cell that stands for them."""
    spellings: dict[str, list[Category]] = {}
    for category in column.categories:
        if isinstance(category, str):
            spellings.setdefault(normalize_text(category), []).append(category)
    return spellings


def parse_columns(grid: Grid, wanted: Mapping[int, Column | None]) -> dict[int, Array]:
    """Returns the values at these positions. Where the model's column is not known, the cells show their own type."""
    lines = {at: {row.cells[at]: row.line for row in reversed(grid.rows)} for at in wanted}
    columns = {at: column or _guess_column(lines[at]) for at, column in wanted.items()}
    labels = {at: repr(grid.header[at]) if grid.header else str(at + 1) for at in wanted}
    cells = sorted(
        (lines[at][cell], labels[at], cell) for at in wanted for cell in _list_numbers(columns[at], lines[at])
    )
    mark = find_decimal_mark(cells, grid.separator)
    parsed = {}
    for at, column in columns.items():
        values = dict(_parse_cells(column, lines[at], labels[at], mark))
        has_text = any(isinstance(each, str) for each in values.values())
        is_exact = has_text or bool(column.categories) or _mixes_booleans(values.values())
        parsed[at] = np.array([values[row.cells[at]] for row in grid.rows], object if is_exact else None)
    return parsed


def _guess_column(cells: _Lines) -> Column:
    is_numeric = all(cell in _MISSING or cell.lower() in _BOOLEANS or is_number(cell) for cell in cells)
    return Column("", is_number=is_numeric)


def _takes_numbers(column: Column) -> bool:
    return column.is_number or any(isinstance(each, int | float) for each in column.categories)


def _list_numbers(column: Column, cells: _Lines) -> Iterable[str]:
    spellings = spell_categories(column)
    return (cell for cell in cells if cell not in spellings and is_number(cell)) if _takes_numbers(column) else ()


def _parse_cells(column: Column, cells: _Lines, label: str, mark: str) -> Iterator[tuple[str, Category]]:
    """Yields each cell with its value. What is no number and no category stays text, for the table to refuse."""
    spellings, takes_numbers = spell_categories(column), _takes_numbers(column)
    # A category of float32 is written with no more digits than tell it from other float32s.
    floats = {float(str(np.float32(each))): each for each in column.categories if _is_single(each)}
    for cell, line in cells.items():
        if spellings and (found := spellings.get(normalize_text(cell))):
            if len(found) > 1:
                cause = f"column {label} holds {cell!r}, which could be its category {found[0]!r} or {found[1]!r}"
                raise UnreadableError(line, cause, "Give the rows as JSON, which keeps the spaces around a value.")
            yield cell, found[0]
        elif cell in _MISSING:
            yield cell, np.nan
        elif takes_numbers and is_number(cell):
            number = parse_number(cell, mark)
            yield cell, number if number in column.categories else floats.get(number, number)
        elif takes_numbers and cell.lower() in _BOOLEANS:
            yield cell, _BOOLEANS[cell.lower()]
        elif "\ufffd" in cell:
            cause = f"this file is not UTF-8 text, so {reprlib.repr(cell)} in column {label} cannot be read"
            raise UnreadableError(line, cause, 'Save it as UTF-8. Excel calls that "CSV UTF-8".')
        elif column.is_number:
            cause = f"column {label} holds {reprlib.repr(cell)}, which is not a number"
            raise UnreadableError(line, cause, "Write a plain number there, or leave the cell empty if it is missing.")
        else:
            yield cell, cell


def _is_single(category: Category) -> bool:
    return isinstance(category, float) and abs(category) < 1e38 and float(np.float32(category)) == category


def _mixes_booleans(values: Iterable[Category]) -> bool:
    """Returns whether there are booleans among other values, where NumPy would make numbers of them."""
    return len({isinstance(each, bool) for each in values}) > 1
