"""The tests of features that mix columns, which only a polynomial can compare with a threshold.

Such a comparison is right if its two sides are equal, or a tolerance apart. So each feature gets a unit in which that
is a small share of its range, and each test is written so that a common value beside its threshold counts as equal.
"""

from __future__ import annotations

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.models.tree_models import TreeModel
from slotwise.compiler.frontends.trees.ensemble import Split, to_float64_cut
from slotwise.compiler.frontends.trees.turns import Test, TestSource, Turn

_LEAST_RANGE, _MOST_RANGE = 2.0**7, 2.0**13
_NEAR_ZERO = 1e-30  # LightGBM parts 0 from the negative values by a cut just below it


class ComputedSplits:
    """Turns splits on computed features into tests.

    Those read two sources, which are numbered from `first`: the scaled features, and their negatives.
    """

    def __init__(self, samples: Array, model: TreeModel, first: int) -> None:
        self._model, self._first = model, first
        ranges = np.where((widths := np.ptp(samples.astype(float), axis=0)) > 0, widths, 1)
        self._scales = 2.0 ** np.round(np.log2(np.clip(ranges, _LEAST_RANGE, _MOST_RANGE) / ranges))

    def make_sources(self, features: Tensor) -> list[TestSource]:
        return [TestSource(features * (sign * self._scales)) for sign in (1, -1)]

    def make_turn(self, column: int, split: Split) -> Turn:
        constant, tests = int(split.starts_right), []
        for number, cut in enumerate(split.cuts):
            sign = (-1) ** (number + split.starts_right)
            # `x > cut` is also `not -x >= -cut`. That form is sure of the values just above the cut.
            is_mirrored = self._model.splits_at_values or -_NEAR_ZERO < cut < 0
            moved = (to_float64_cut(cut) if self._model.dtype == "float32" else cut) * float(self._scales[column])
            if np.isfinite(moved):
                constant += sign * is_mirrored
                side = -1 if is_mirrored else 1
                tests.append((Test(self._first + is_mirrored, column, side * moved), side * sign))
        return Turn(constant, tuple(tests))
