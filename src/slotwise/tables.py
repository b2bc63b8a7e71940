"""The table that a fitted estimator takes, and the arrays that a client makes of it.

A circuit takes up to two: the *numbers*, and the *flags*, which are a bit for each number that may be missing and
then one for each category. Each cell is encoded by itself, with nothing but its column's type and categories.
"""

from __future__ import annotations

import difflib
import reprlib
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from slotwise.base.arrays import Array
from slotwise.base.data_frames import Frame, is_missing, open_frame, require_same_length
from slotwise.base.formatting import format_count, format_list
from slotwise.checks import RowError
from slotwise.errors import InputError

Category = bool | int | float | str | None  # None is a missing value

_OTHER = -1  # in place of the number of a category
_NOT_NUMBER = TypeError, ValueError, OverflowError


@dataclass(frozen=True)
class Column:
    """One of the columns that the model was fitted on. It is not read if it is no number and has no categories."""

    name: str
    is_number: bool = False
    fill: float | None = None  # what a missing number is sent as. Without one, it may not be missing.
    categories: tuple[Category, ...] = ()
    takes_others: bool = False  # whether the model takes any other category, which then sets no flag

    @property
    def is_read(self) -> bool:
        return self.is_number or bool(self.categories)


@dataclass(frozen=True)
class Table:
    """The columns that a model was fitted on, and how a client encodes their cells."""

    columns: tuple[Column, ...]
    is_named: bool  # or else the model was fitted on an array, and its columns go by position
    dtype: Literal["float32", "float64"] = "float64"  # of the numbers: trees of scikit-learn round them to float32
    takes_sparse: bool = True  # not if the model reads what a sparse matrix leaves out otherwise than it does a 0

    @property
    def numbers(self) -> list[int]:
        """The columns that are sent as numbers."""
        return [at for at, column in enumerate(self.columns) if column.is_number]

    @property
    def missing_flags(self) -> list[int]:
        """The column of each of the first flags."""
        return [at for at in self.numbers if self.columns[at].fill is not None]

    @property
    def category_flags(self) -> list[tuple[int, Category]]:
        """The column and the category of each of the other flags."""
        return [(at, each) for at, column in enumerate(self.columns) for each in column.categories]

    def encode(self, given: Any) -> list[Array]:
        """Returns the numbers and the flags of any number of rows, without the one of which there are none."""
        if not self.takes_sparse and hasattr(given, "toarray"):
            raise InputError(
                "this model takes what a sparse matrix leaves out for missing, and was compiled for dense rows",
                "Give an array, with NaN for each value that is missing.",
            )
        frame = open_frame(given)
        places, numbers, flags = self._find_columns(frame), [], []
        if columns := [self.columns[at] for at in self.numbers]:
            cells = frame.select([places[at] for at in self.numbers])
            values, missing = _encode_numbers(columns, cells, self.dtype)
            numbers.append(values)
            flags.append((columns[0].name, missing))
        for at, column in enumerate(self.columns):
            if column.categories:
                flags.append((column.name, _encode_categories(column, frame.select([places[at]])[:, 0])))
                require_same_length(flags[0][0], len(flags[0][1]), column.name, len(flags[-1][1]))
        joined = np.concatenate([each for _, each in flags], 1)
        return [*numbers, joined] if joined.shape[1] else numbers

    def holds_flags(self, number: int) -> bool:
        """Returns whether the array of `encode` with this number is the flags."""
        return bool(number or not self.numbers)

    def describe_cell(self, arrays: Mapping[int, Array], number: int, row: int, at: int) -> str:
        """Says what the caller's table holds, given one element of the arrays that were made of it."""
        value, missing = arrays[number][row, at], self.missing_flags
        if not self.holds_flags(number):
            name, column = self.columns[self.numbers[at]].name, self.numbers[at]
            if column in missing and arrays[1][row, missing.index(column)]:
                return f"column {name!r} is missing, and so stands for {value:.9g}"
            return f"column {name!r} holds {value:.9g}"
        column, category = (missing[at], None) if at < len(missing) else self.category_flags[at - len(missing)]
        if category is None:
            return f"column {self.columns[column].name!r} is {'missing' if value else 'not missing'}"
        return f"column {self.columns[column].name!r} {'holds' if value else 'does not hold'} {category!r}"

    def goes_by_name(self, frame: Frame) -> bool:
        """Returns whether the frame's columns are found by their names, and not by their positions."""
        if frame.names is None or self.is_named:
            return frame.names is not None
        return frame.is_keyed and not {column.name for column in self.columns}.isdisjoint(frame.names)

    def _find_columns(self, frame: Frame) -> dict[int, int]:
        """Returns the position in the frame of each column that is read."""
        wanted = {at: column.name for at, column in enumerate(self.columns) if column.is_read}
        if frame.names is None or not self.goes_by_name(frame):
            if frame.width != len(self.columns):
                names = format_list([repr(column.name) for column in self.columns])
                raise InputError(
                    f"this table has {format_count(frame.width, 'column')}, but the program takes {len(self.columns)}",
                    f"Give {names} in that order, or name the columns."
                    if self.is_named
                    else "Give the columns that the model was fitted on, in the same order.",
                )
            return {at: at for at in wanted}
        counts = Counter(frame.names)
        if absent := [name for name in wanted.values() if not counts[name]]:
            raise _absent_error(absent, [*counts.keys() - {column.name for column in self.columns}])
        if twice := next((name for name in wanted.values() if counts[name] > 1), None):
            raise InputError(f"this table has {counts[twice]} columns called {twice!r}", "Keep the right one.")
        positions = {name: at for at, name in enumerate(frame.names)}
        return {at: positions[name] for at, name in wanted.items()}


def format_categories(categories: Sequence[Category]) -> str:
    return format_list(["a missing value" if each is None else repr(each) for each in categories], "or")


def _absent_error(absent: Sequence[str], spare: Sequence[str]) -> InputError:
    plain = {name.casefold(): name for name in sorted(spare)}
    if alike := difflib.get_close_matches(absent[0].casefold(), plain, 1, 0.75):
        way_out = f"Columns are found by their names. If {plain[alike[0]]!r} is meant, call it {absent[0]!r}."
    else:
        way_out = "Columns are found by their names, in any order. Give each one that the model reads."
    return InputError(f"this table has no column {format_list([*map(repr, absent)], 'or')}", way_out)


def _encode_numbers(columns: Sequence[Column], cells: Array, dtype: str) -> tuple[Array, Array]:
    """Returns the numbers, and which are missing in the columns that have a flag for that."""
    exact = _read_numbers(columns, cells)
    missing, may_miss = np.isnan(exact), np.array([column.fill is not None for column in columns])
    with np.errstate(over="ignore"):
        values = np.where(missing, [column.fill or 0.0 for column in columns], exact).astype(dtype, order="C")
    if (faulty := np.isinf(values) | (missing & ~may_miss)).any():
        row, at = map(int, np.unravel_index(faulty.argmax(), faulty.shape))
        if missing[row, at]:
            raise _missing_error(columns[at], row)
        fault = "is not finite" if np.isinf(exact[row, at]) else f"is too large for {dtype}"
        raise RowError(row, f"column {columns[at].name!r} holds {exact[row, at]:.9g}, which {fault}", "Replace it.")
    return values, missing[:, may_miss]


def _read_numbers(columns: Sequence[Column], cells: Array) -> Array:
    """Returns a matrix of cells as floats, with NaN for a missing one. Text may spell a number, as in scikit-learn."""
    with suppress(*_NOT_NUMBER):
        return cells.astype(float, copy=False)
    if len(columns) > 1:
        return np.hstack([_read_numbers([column], cells[:, [at]]) for at, column in enumerate(columns)])
    values = np.empty(cells.shape)
    for row, cell in enumerate(cells[:, 0]):
        try:
            values[row] = np.nan if is_missing(cell) else float(cell)
        except _NOT_NUMBER:
            cause = f"column {columns[0].name!r} holds {reprlib.repr(cell)}, which is not a number"
            raise RowError(row, cause, "Give a number there.") from None
    return values


def _encode_categories(column: Column, cells: Array) -> Array:
    """Returns a row of flags for each cell."""
    codes = {category: at for at, category in enumerate(column.categories)}
    spellings = {str(category): category for category in codes if category is not None}

    def find_code(row: int, cell: Any) -> int:
        with suppress(TypeError):  # a list or an array in a cell is no category
            if (code := codes.get(None if is_missing(cell) else cell)) is not None:
                return code
            # Were '3' taken as some other category than 3, the result would be wrong without a word.
            if column.takes_others and str(cell) not in spellings:
                return _OTHER
        if is_missing(cell):
            raise _missing_error(column, row)
        shown = reprlib.repr(cell.item() if isinstance(cell, np.generic) else cell)
        raise RowError(
            row,
            f"column {column.name!r} holds {shown}, which is not one of its categories",
            f"Convert the column: that category is the {type(known).__name__} {known!r}."
            if (known := spellings.get(str(cell))) is not None
            else f"Give {format_categories(column.categories)}, or fit the model on this one too.",
        )

    found = np.array([find_code(row, cell) for row, cell in enumerate(cells.tolist())], int)
    return np.asarray(found[:, None] == [codes[category] for category in column.categories])


def _missing_error(column: Column, row: int) -> RowError:
    cause = f"column {column.name!r} is missing, and the model takes no missing value there"
    return RowError(row, cause, "Fill it in, or fit a model that does, such as a pipeline with an imputer.")
