"""Adds up the values of the leaves that are reached: as floats, or as integers in digits."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slotwise.base.arrays import Array, peak
from slotwise.compiler.frontends.trees.ensemble import Ensemble
from slotwise.compiler.frontends.trees.paths import Reached, Tensor, assume_range

# The least plaintext modulus of the larger rings holds a sum up to this, either way. Each bit more costs one a level.
_LARGEST_DIGIT_SUM = 1 << 15
_FINEST_ERROR = 2.0**-26  # of the largest value. Digits are so cheap that only a tolerance below this counts.


class Digits(NamedTuple):
    sums: Tensor  # as `[row, score, digit]`, from the lowest digit up
    base: int
    unit: float  # what the lowest digit counts
    error: float  # the most by which a score is off


@dataclass(frozen=True)
class LeafSums:
    ensemble: Ensemble
    reached: Reached

    def to_floats(self) -> Tensor:
        return self.reached.marks @ self._place(self._values) + self.ensemble.base

    def to_digits(self, tolerance: float) -> Digits:
        """Returns the scores in integers, which keeps the whole program in BGV with a small plaintext modulus.

        Each leaf is rounded to a unit and written in signed digits, which are added up without a carry.
        """
        values = np.concatenate([self._values, self.ensemble.base[None]])
        addends = 1 + int(np.sum([np.any([leaf.value for leaf in tree], 0) for tree in self.ensemble.trees], 0).max())
        error = min(tolerance, _FINEST_ERROR * (peak(values) or 1))
        unit = max(2.0 ** math.floor(math.log2(2 * error / addends)), 2.0**-60 * peak(values))
        base = 1 << max((2 * _LARGEST_DIGIT_SUM // addends).bit_length() - 1, 2)
        rest, digits = np.rint(values / unit).astype(np.int64), list[Array]()
        while rest.any() or not digits:
            rest, digit = np.divmod(rest + base // 2, base)
            digits.append(digit - base // 2)
        table = np.stack(digits, -1)
        sums = np.einsum("rl,lsd->rsd", self.reached.marks, self._place(table[:-1])) + table[-1]
        most = addends * base // 2
        return Digits(assume_range(sums, -most, most), base, unit, addends * unit / 2)

    @property
    def _values(self) -> Array:
        return np.array([leaf.value for tree in self.ensemble.trees for leaf in tree])

    def _place(self, values: Array) -> Array:
        placed = np.zeros((self.reached.marks.shape[1], *values.shape[1:]), values.dtype)
        placed[self.reached.places] = (values.T * self.reached.signs).T
        return placed
