"""The table that a fitted estimator takes, and the arrays that a client makes of it.

A circuit takes up to two: the *numbers*, and the *flags*, which are a bit for each number that may be missing and
then one for each category. Each cell is encoded by itself, with nothing but its column's type and categories.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from slotwise.base.arrays import Array

Category = bool | int | float | str | None  # None is a missing value


@dataclass(frozen=True)
class Column:
    """One of the columns that the model was fitted on. It is not read if it is no number and has no categories."""

    name: str
    is_number: bool = False
    fill: float | None = None  # what a missing number is sent as. Without one, it may not be missing.
    categories: tuple[Category, ...] = ()
    takes_others: bool = False  # whether the model takes any other category, which then sets no flag


@dataclass(frozen=True)
class Table:
    columns: tuple[Column, ...]
    is_named: bool  # or else the model was fitted on an array, and its columns go by position
    dtype: Literal["float32", "float64"] = "float64"  # of the numbers: trees of scikit-learn round them to float32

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
        is_frame = hasattr(given, "iloc")
        cells = [
            np.asarray(given[column.name] if is_frame and self.is_named else np.asarray(given)[:, at], object)
            for at, column in enumerate(self.columns)
        ]
        missing = [np.array([each is None or each != each for each in column]) for column in cells]
        numbers = [np.where(missing[at], self.columns[at].fill, cells[at]).astype(self.dtype) for at in self.numbers]
        flags = [missing[at] for at in self.missing_flags]
        flags += [missing[at] if each is None else cells[at] == each for at, each in self.category_flags]
        return [np.stack(each, 1) for each in (numbers, flags) if each]
