"""Reads the columns of a table in whatever form a caller has it, without importing the library that made it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from slotwise.base.arrays import Array
from slotwise.errors import InputError

_FORMS = "Give a data frame, a 2-D array, a list of rows, or a dict of columns. One row is a dict, or [row]."


class Frame(NamedTuple):
    """A table whose cells are read only when their columns are selected."""

    names: Sequence[str] | None  # an array has none
    width: int
    select: Callable[[Sequence[int]], Array]  # the columns at these positions, as a matrix of numbers or of objects
    is_keyed: bool = False  # whether it is made of dicts, whose order may be an accident


def open_frame(given: Any) -> Frame:
    """Returns the table in a data frame, a series, a dict, a list of rows or of dicts, or a dense or sparse matrix."""
    if hasattr(given, "iloc"):
        if given.ndim == 1:
            return _open_matrix(given.to_numpy()[None], [*map(str, given.index)])
        return Frame(
            [*map(str, given.columns)], given.shape[1], lambda at: _to_numbers_or_objects(given.iloc[:, at].to_numpy())
        )
    if hasattr(given, "toarray"):
        return _open_matrix(given.toarray())
    if isinstance(given, Mapping):
        return _open_columns([*given], given.__getitem__, is_keyed=True)
    if isinstance(given, np.ndarray | np.void) and given.dtype.names:
        return _open_columns(given.dtype.names, given.__getitem__)
    if hasattr(given, "columns") and hasattr(given, "__getitem__"):
        return _open_columns([*getattr(given, "column_names", given.columns)], given.__getitem__)
    if isinstance(given, list | tuple) and given and all(hasattr(row, "keys") for row in given):
        records = [*map(dict, given)]
        keys = [*dict.fromkeys(chain(*records))]
        return _open_columns(keys, lambda key: [record.get(key) for record in records], is_keyed=True)
    return _open_matrix(_read_cells(given))


def copy_index(arguments: Iterable[Any], result: Any) -> Any:
    """Returns a result, or a tuple of them, in which each data frame has the index of the first among the arguments."""
    frames = [each for each in arguments if hasattr(each, "iloc") and each.ndim == 2]
    for each in result if isinstance(result, tuple) else [result]:
        if frames and hasattr(each, "iloc") and len(each) == len(frames[0]):
            each.index = frames[0].index
    return result


def detach(given: Any) -> Any:
    """Returns a PyTorch tensor as one that NumPy can read, and anything else as it is."""
    return given.detach().cpu() if hasattr(type(given), "detach") and hasattr(given, "cpu") else given


def is_missing(cell: object) -> bool:
    if isinstance(cell, float | np.floating | Decimal):
        return bool(cell != cell)
    pandas = sys.modules.get("pandas")
    return cell is None or (pandas is not None and (cell is pandas.NA or cell is pandas.NaT))


def _open_matrix(matrix: Array, names: Sequence[str] | None = None) -> Frame:
    if matrix.ndim != 2:
        if not matrix.ndim:
            raise InputError(f"the program takes a table, not {type(matrix.item()).__name__}", _FORMS)
        if matrix.size and isinstance(matrix.flat[0], list | tuple | np.ndarray):
            raise InputError("the rows of this table differ in their lengths", "Give each row every column.")
        raise InputError(f"the program takes a table of rows and columns, not the shape {matrix.shape}", _FORMS)
    return Frame(names, matrix.shape[1], lambda at: _to_numbers_or_objects(matrix[:, at]))


def _open_columns(keys: Sequence[Any], find_column: Callable[[Any], Any], is_keyed: bool = False) -> Frame:
    return Frame([*map(str, keys)], len(keys), partial(_stack_columns, keys, find_column), is_keyed)


def _stack_columns(keys: Sequence[Any], find_column: Callable[[Any], Any], positions: Sequence[int]) -> Array:
    """Returns these columns side by side. A single value stands for a column of one row."""
    columns = [np.atleast_1d(_read_cells(find_column(keys[at]))) for at in positions]
    for at, column in zip(positions, columns, strict=True):
        if column.ndim > 1:
            raise InputError(f"column {str(keys[at])!r} has the shape {column.shape}", "Give it one value a row.")
        require_same_length(str(keys[positions[0]]), len(columns[0]), str(keys[at]), len(column))
    return np.stack([*map(_to_numbers_or_objects, columns)], 1)


def require_same_length(name: str, rows: int, other_name: str, other_rows: int) -> None:
    if rows != other_rows:
        raise InputError(
            f"the columns differ in their rows: {name!r} has {rows}, and {other_name!r} has {other_rows}",
            "Give each as many.",
        )


def _read_cells(given: Any) -> Array:
    """Returns an array in which a list's cells keep their own types, and a masked cell is None."""
    try:
        if "numpy.ma" in sys.modules and np.ma.is_masked(given):
            return np.array(given.tolist(), object)
        return np.array(given, object) if isinstance(given, list | tuple) else np.asarray(detach(given))
    except (TypeError, ValueError) as error:
        raise InputError(f"this is not a table: {error}", _FORMS) from None


def _to_numbers_or_objects(cells: Array) -> Array:
    """Returns real numbers as they are, and all else as objects. A date would become a number, so it becomes text."""
    if cells.dtype.kind in "biuf":
        return cells
    return (cells.astype(str) if cells.dtype.kind in "mM" else cells).astype(object, copy=False)
