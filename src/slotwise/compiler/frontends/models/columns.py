"""Describes the table that a model takes, from what it reads of each column, and gives the numbers their bounds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.models.features import ColumnUse, Lookup, Number, is_nan
from slotwise.errors import UnsupportedError
from slotwise.tables import Column, Table

# A column's bounds reach so many times its range beyond the samples. That costs a linear model three bits.
_MARGIN = 3


def describe_columns(names: Sequence[str], uses: Iterable[ColumnUse]) -> tuple[Column, ...]:
    """Returns the table's columns. Each accepts only the cells that all its uses accept."""
    readers: list[list[ColumnUse]] = [[] for _ in names]
    for use in uses:
        readers[use.feature.column].append(use)
    columns = tuple(map(_describe_column, names, readers))
    if not any(column.is_read for column in columns):
        raise UnsupportedError("this model reads no column", "Fit a model whose result depends on its input.")
    return columns


def _describe_column(name: str, uses: Sequence[ColumnUse]) -> Column:
    numbers = [(feature, takes) for feature, takes, _ in uses if isinstance(feature, Number)]
    lookups = [(feature, takes) for feature, takes, _ in uses if isinstance(feature, Lookup)]

    def is_taken(value: float | None, takes_missing: bool) -> bool:
        return value is not None and (takes_missing or not is_nan(value))

    known = [*dict.fromkeys(category for feature, _ in lookups for category in feature.values)]
    categories = tuple(each for each in known if all(is_taken(f.value_of(each), takes) for f, takes in lookups))
    # A category that is known and not taken must be refused, and would pass for another one.
    takes_others = {*known} - {None} <= {*categories} and all(is_taken(f.other, takes) for f, takes in lookups)
    may_be_missing = bool(numbers) and all(takes or not is_nan(feature.missing) for feature, takes in numbers)
    return Column(name, bool(numbers), 0.0 if may_be_missing else None, categories, bool(lookups) and takes_others)


def bound_numbers(table: Table, arrays: Sequence[Array]) -> tuple[Array, Array]:
    """Returns a wide range for each number, given what the table makes of the samples.

    A column that hardly varies in the samples, as a pixel at the edge, gets the width of a typical one.
    """
    numbers = arrays[0].astype(float)
    if flagged := table.missing_flags:
        places = np.searchsorted(table.numbers, flagged)
        missing = arrays[1][:, : len(flagged)]
        numbers[:, places] = np.where(missing & ~missing.all(0), np.nan, numbers[:, places])
    lows, highs = np.nanmin(numbers, 0), np.nanmax(numbers, 0)
    widths = highs - lows
    typical = np.quantile(widths[widths > 0], 0.5, method="lower") if widths.any() else np.maximum(np.abs(highs), 1)
    widths = np.maximum(widths, typical)
    return lows - _MARGIN * widths, highs + _MARGIN * widths


def choose_fill_values(table: Table, lows: Array, highs: Array) -> Table:
    """Returns the table with a stand-in for each missing number that is within its bounds: 0, or else their middle."""
    columns = [*table.columns]
    for at, low, high in zip(table.numbers, lows.tolist(), highs.tolist(), strict=True):
        if columns[at].fill is not None and not low <= 0 <= high:
            columns[at] = replace(columns[at], fill=float(np.dtype(table.dtype).type((low + high) / 2)))
    return replace(table, columns=tuple(columns))
