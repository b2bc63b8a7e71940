"""Turns the splits of a tree model, which test its features, into tests of the caller's own table.

A threshold behind a scaler moves to the last value of the column that the scaler's own arithmetic keeps below it. So a
split is exact, and it takes no arithmetic under encryption.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import cast

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.models.computed_splits import ComputedSplits
from slotwise.compiler.frontends.models.features import (
    ColumnUse,
    Computed,
    Feature,
    Lookup,
    Number,
    TracedTable,
    is_nan,
    list_uses,
)
from slotwise.compiler.frontends.models.flow import Flow, read_category, to_dense
from slotwise.compiler.frontends.models.tree_models import TreeModel
from slotwise.compiler.frontends.trees.circuit import TreeCircuit
from slotwise.compiler.frontends.trees.ensemble import Split
from slotwise.compiler.frontends.trees.turns import TestSource, Turn
from slotwise.errors import UnsupportedError
from slotwise.fhe.codes import FloatBits, from_keys, to_keys

_LARGEST_PROBE = 1e15  # that a step is run on, so that it cannot overflow


class TreeInputs:
    """The features that a tree model splits on, and the circuit that tests them on the caller's table."""

    def __init__(self, model: TreeModel, flow: Flow) -> None:
        self._model, self._splits, self._data, features = model, model.ensemble.splits, flow.data, flow.features
        self._features = {
            at: self._resolve_feature(at, features[at]) for at in sorted({each.feature for each in self._splits})
        }

    @property
    def rounds_to_float32(self) -> bool:
        """Whether every number is rounded to float32 before anything else is done with it."""
        numbers = (each for each in self._features.values() if isinstance(each, Number))
        return self.only_compares and all(self._find_first_dtype(each) == "float32" for each in numbers)

    @property
    def only_compares(self) -> bool:
        return not any(isinstance(each, Computed) for each in self._features.values())

    def list_uses(self) -> Iterator[ColumnUse]:
        numbers = {at: each for at, each in self._features.items() if isinstance(each, Number) and each.probed_steps}
        least: dict[int, float] = {}
        for places in self._group_by_steps(numbers):  # a logarithm has no value below some number
            dtype, group = self._find_first_dtype(numbers[places[0]]), [numbers[at] for at in places]
            ends = self._bisect(group, np.full((1, len(places)), -math.inf), dtype)[0].astype(dtype)
            least |= {
                at: float(np.nextafter(end, np.inf)) for at, end in zip(places, ends, strict=True) if end > -math.inf
            }
        for at, each in self._features.items():
            use = (
                None
                if isinstance(each, Computed)
                else ColumnUse(each, self._model.takes_missing, least.get(at, -math.inf))
            )
            yield from [use] if use else list_uses([each])

    def make_circuit(self, traced: TracedTable) -> TreeCircuit:
        computed = [at for at, each in self._features.items() if isinstance(each, Computed)]
        sources, cuts = [], self._move_cuts(traced.table.dtype)
        if traced.numbers is not None:
            flags = [traced.missing_flags.get(column, 0) for column in traced.table.numbers]
            sources.append(TestSource(traced.numbers, traced.flags[:, flags] if traced.missing_flags else None))
        if computed:
            values = to_dense(self._data.iloc[:, computed] if hasattr(self._data, "iloc") else self._data[:, computed])
            tests = ComputedSplits(values, self._model, len(sources))
            sources += tests.make_sources(traced.compute([self._features[at] for at in computed]))

        def make_turn(split: Split) -> Turn:
            if isinstance(feature := self._features[split.feature], Computed):
                return tests.make_turn(computed.index(split.feature), split)
            if isinstance(feature, Lookup):
                return self._test_categories(split, feature, traced)
            return self._test_number(split, feature, cuts.get(split.feature, {}), traced)

        turns = {split: make_turn(split) for split in self._splits}
        return TreeCircuit(self._model.ensemble.trees, turns, sources, traced.flags)

    def _resolve_feature(self, place: int, feature: Feature) -> Feature:
        """Returns the feature as the trees see it."""
        feature = feature.number or feature if isinstance(feature, Computed) else feature
        if (known := self._model.codes.get(place)) is None:
            return feature
        codes = {read_category(each): float(at) for at, each in enumerate(known) if not is_nan(each)}
        other = math.nan if self._model.takes_others else None
        if isinstance(feature, Lookup):
            values = {each: codes.get(value, math.nan) for each, value in feature.values.items()}
            return Lookup(feature.column, values, None if feature.other is None else codes.get(feature.other, math.nan))
        if isinstance(feature, Computed) or feature.probed_steps:
            raise UnsupportedError("the model takes a computed feature for a category", "Pass that column through.")
        return Lookup(feature.column, codes | {None: codes.get(feature.missing, math.nan)}, other)

    def _goes_right(self, split: Split, value: float | None) -> bool:
        return split.goes_right(float(np.array(value, self._model.dtype)))

    def _test_categories(self, split: Split, feature: Lookup, traced: TracedTable) -> Turn:
        takes_others = traced.table.columns[feature.column].takes_others
        ways = [
            (flag, self._goes_right(split, feature.value_of(each))) for each, flag in traced.list_flags(feature.column)
        ]
        # Where one flag is always set, the commoner way needs no flags.
        usual = self._goes_right(split, feature.other) if takes_others else 2 * sum(way for _, way in ways) > len(ways)
        return Turn(int(usual), flags=tuple((flag, way - usual) for flag, way in ways if way != usual))

    def _test_number(self, split: Split, feature: Number, cuts: Mapping[float, float], traced: TracedTable) -> Turn:
        fill, missing_way = traced.table.columns[feature.column].fill, self._goes_right(split, feature.missing)
        if not feature.slope:
            way = self._goes_right(split, feature.offset)
            return Turn(
                int(way), flags=() if fill is None else ((traced.missing_flags[feature.column], missing_way - way),)
            )
        # A cut below every value is no test. It stays as one that never holds, which can still carry a missing value.
        moved, never = [cuts[each] for each in split.cuts], float(np.finfo(traced.table.dtype).max)
        starts_right = split.starts_right ^ bool(moved.count(-math.inf) % 2)
        moved = [each for each in moved if each > -math.inf] or [never]
        if_missing = 0 if fill is None else missing_way - Split(0, tuple(moved), False, starts_right).goes_right(fill)
        return Turn.of_cuts(0, traced.places[feature.column], moved, starts_right, if_missing)

    def _move_cuts(self, dtype: str) -> dict[int, dict[float, float]]:
        """Returns for each number, and each of its cuts, the cut on its column."""
        cuts = defaultdict[int, set[float]](set)
        for split in self._splits:
            cuts[split.feature].update(split.cuts)
        numbers = {at: each for at, each in self._features.items() if isinstance(each, Number) and each.slope}
        moved: dict[int, dict[float, float]] = {}
        for places in self._group_by_steps(numbers):
            table = np.zeros((max(1, *(len(cuts[at]) for at in places)), len(places)))
            for column, at in enumerate(places):
                table[: len(cuts[at]), column] = [*cuts[at]]
            found = self._bisect([numbers[at] for at in places], table, dtype)
            moved |= {
                at: dict(zip(cuts[at], each, strict=False)) for at, each in zip(places, found.T.tolist(), strict=True)
            }
        return moved

    def _find_first_dtype(self, feature: Number) -> str:
        return np.dtype(feature.probed_steps[0].probe.dtype).name if feature.probed_steps else self._model.dtype

    @staticmethod
    def _group_by_steps(numbers: Mapping[int, Number]) -> Iterable[list[int]]:
        """Returns the places of the numbers that pass through the same steps, which are probed together."""
        ways = defaultdict[object, list[int]](list)
        for at, each in numbers.items():
            ways[tuple(step.probe for step in each.probed_steps)].append(at)
        return ways.values()

    def _bisect(self, features: Sequence[Number], cuts: Array, dtype: str) -> Array:
        """Returns the greatest value of each column that is not above each cut, or minus infinity if there is none."""
        bits, largest = cast(FloatBits, 8 * np.dtype(dtype).itemsize), float(np.finfo(dtype).max)
        reach = _LARGEST_PROBE if features[0].probed_steps else largest

        def is_above(keys: Array) -> Array:
            values = from_keys(keys, bits).astype(dtype)
            for probed_steps in zip(*(each.probed_steps for each in features), strict=True):
                values = probed_steps[0].probe.run([each.place for each in probed_steps], values)
            return np.asarray(values.astype(self._model.dtype) > cuts)

        with np.errstate(all="ignore"):
            lows, highs = (np.full(cuts.shape, to_keys(end, bits)) for end in (-reach, reach))
            is_always, is_ever = is_above(lows), is_above(highs)
            for _ in range(bits):
                above = is_above(middles := (lows >> 1) + (highs >> 1) + (lows & highs & 1))
                lows, highs = np.where(above, lows, middles), np.where(above, middles, highs)
        return np.where(is_always, -math.inf, np.where(is_ever, from_keys(lows, bits), largest))
