"""The *features* that pass between the steps of a pipeline, each described by how it follows from the caller's table.

Most preprocessing works on one column at a time. Such a feature stays a `Number` or a `Lookup`, which costs nothing
until a model reads it, and which a tree can test exactly. Any other is a column of what a `Stage` computes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.hints import Tensor
from slotwise.tables import Category, Table


@dataclass(frozen=True, eq=False)
class Probe:
    """Runs a step that works column by column on chosen values."""

    step: Any
    data: Any  # what it got from the samples
    dtype: type[np.floating[Any]]

    def run(self, places: Sequence[int], values: Array) -> Array:
        """Returns what the step makes of a matrix of values, which stands at these places among its columns.

        It gives no infinity, which a later step would refuse.
        """
        cells = np.zeros((len(values), self.data.shape[1]), self.dtype)
        cells[:, places] = values
        results = np.asarray(self.step.transform(with_columns_of(self.data, cells)))[:, places]
        return np.where(results > -np.inf, np.minimum(results, np.finfo(results.dtype).max), np.nan)


class ProbedStep(NamedTuple):
    """A step that keeps the order of a feature's values, and the feature's place among that step's columns."""

    probe: Probe
    place: int


@dataclass(frozen=True)
class Number:
    """A function of one column that never decreases.

    Arithmetic uses `slope * x + offset`. A tree needs it to the last bit, and runs its `probed_steps`.
    """

    column: int
    missing: Any = math.nan  # what a missing cell has become. An imputer may make that text, for an encoder.
    slope: float = 1.0
    offset: float = 0.0
    probed_steps: tuple[ProbedStep, ...] = ()


@dataclass(frozen=True, eq=False)
class Lookup:
    """A function of one column's category."""

    column: int
    values: Mapping[Category, float]  # NaN where the feature is missing
    other: float | None = None  # for any other category, if the model takes one

    def value_of(self, category: Category) -> float | None:
        return self.values.get(category, None if category is None else self.other)


@dataclass(frozen=True, eq=False)
class Stage:
    """A step that runs under encryption, on a matrix of its input features."""

    inputs: Sequence[Feature]
    compute: Callable[[Tensor], Tensor]  # from matrix to matrix


@dataclass(frozen=True)
class Computed:
    """A feature that is one column of a stage's result."""

    stage: Stage
    place: int
    number: Number | None = None  # the same feature as a tree sees it, if it keeps the order of one column


Feature = Number | Lookup | Computed


class ColumnUse(NamedTuple):
    """One way in which a model reads a column, and the cells that it accepts there."""

    feature: Number | Lookup
    takes_missing: bool = False
    least: float = -math.inf  # of the column's values that the feature is defined for


def list_uses(features: Sequence[Feature]) -> Iterator[ColumnUse]:
    """Yields what computing these features reads."""
    yield from (ColumnUse(each) for each in features if not isinstance(each, Computed))
    for stage in dict.fromkeys(each.stage for each in features if isinstance(each, Computed)):
        yield from list_uses(stage.inputs)


def with_columns_of(data: Any, cells: Array) -> Any:
    """Returns the cells as a data frame with the same names, if the data is one."""
    return type(data)(cells, columns=data.columns) if hasattr(data, "columns") else cells


def is_nan(value: object) -> bool:
    return value is None or (isinstance(value, float | np.floating) and math.isnan(value))


class TracedTable:
    """The arguments of a circuit that takes a table, from which it makes features."""

    def __init__(self, table: Table, arguments: Sequence[Tensor]) -> None:
        self.table, self._stages = table, dict[Stage, Tensor]()
        self.numbers: Tensor = arguments[0] if table.numbers else None
        self.flags: Tensor = arguments[-1] if table.missing_flags or table.category_flags else None
        self.places = {column: at for at, column in enumerate(table.numbers)}
        self.missing_flags = {column: at for at, column in enumerate(table.missing_flags)}
        self._category_flags = {each: at for at, each in enumerate(table.category_flags, len(self.missing_flags))}

    def list_flags(self, column: int) -> list[tuple[Category, int]]:
        """Returns each category of a column, and the number of its flag."""
        return [(each, self._category_flags[column, each]) for each in self.table.columns[column].categories]

    def compute(self, features: Sequence[Feature]) -> Tensor:
        """Returns a matrix of floats with a column for each feature."""
        kinds = {kind: [at for at, each in enumerate(features) if isinstance(each, kind)] for kind in _KINDS}
        makers = (self._compute_numbers, self._compute_lookups, self._select_computed)
        pairs = zip(makers, kinds.values(), strict=True)
        parts = [make([features[at] for at in places]) for make, places in pairs if places]
        if len(parts) == 1:
            return parts[0]
        return np.concatenate(parts, 1)[:, np.argsort([at for places in kinds.values() for at in places])]

    def _compute_numbers(self, features: Sequence[Any]) -> Tensor:
        slopes, offsets = np.transpose([(each.slope, each.offset) for each in features])
        values = _select(self.numbers, [self.places[each.column] for each in features]).astype(float)
        values = values if (slopes == 1).all() else values * slopes
        values = values + offsets if offsets.any() else values
        corrections = np.zeros((len(self.missing_flags) + len(self._category_flags), len(features)))
        for at, each in enumerate(features):
            if (fill := self.table.columns[each.column].fill) is not None:
                corrections[self.missing_flags[each.column], at] = each.missing - (each.slope * fill + each.offset)
        return values + self.flags.astype(float) @ corrections if corrections.any() else values

    def _compute_lookups(self, features: Sequence[Any]) -> Tensor:
        others = np.array([each.other if self.table.columns[each.column].takes_others else 0.0 for each in features])
        weights = np.zeros((self.flags.shape[1], len(features)))
        for at, each in enumerate(features):
            for category, flag in self.list_flags(each.column):
                weights[flag, at] = each.value_of(category) - others[at]
        return self.flags.astype(float) @ weights + others

    def _select_computed(self, features: Sequence[Any]) -> Tensor:
        stages = [*dict.fromkeys(each.stage for each in features)]
        for stage in (each for each in stages if each not in self._stages):
            self._stages[stage] = stage.compute(self.compute(stage.inputs)).astype(float)
        matrices = [self._stages[each] for each in stages]
        starts = dict(zip(stages, np.cumsum([0] + [each.shape[1] for each in matrices]).tolist(), strict=False))
        joined = np.concatenate(matrices, 1) if len(matrices) > 1 else matrices[0]
        return _select(joined, [starts[each.stage] + each.place for each in features])


_KINDS = (Number, Lookup, Computed)


def _select(matrix: Tensor, columns: list[int]) -> Tensor:
    return matrix if columns == [*range(matrix.shape[1])] else matrix[:, columns]
