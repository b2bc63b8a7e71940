"""The scores of an ensemble on traced rows: as floats, or as integers in digits."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slotwise.base.arrays import Array, peak
from slotwise.compiler.frontends.hints import Tensor, assume_range
from slotwise.compiler.frontends.trees.circuit import TreeCircuit
from slotwise.compiler.frontends.trees.ensemble import Ensemble

# The least plaintext modulus of the larger rings holds a sum up to this, either way. Each bit more costs one a level.
_LARGEST_DIGIT_SUM = 1 << 15
_FEWEST_DIGITS = 2  # so that a label is in doubt only for scores far closer than the tolerance
_MOST_BITS = 60


class Digits(NamedTuple):
    sums: Tensor  # as `[row, score, digit]`, from the lowest digit up
    base: int
    unit: float  # what the lowest digit counts
    error: float  # the most by which a score is off


@dataclass(frozen=True)
class LeafSums:
    ensemble: Ensemble
    circuit: TreeCircuit  # of the same paths

    def to_floats(self) -> Tensor:
        return self.circuit.add_up(self._list_values()) + self.ensemble.base

    def to_digits(self, tolerance: float) -> Digits:
        """Returns the scores in integers, which keeps the whole program in BGV with a small plaintext modulus.

        Each leaf is rounded to a unit and written in signed digits, which are added up without a carry.
        """
        values = np.concatenate([self._list_values(), self.ensemble.base[None]])
        addends = 1 + int(np.sum([np.any([leaf.value for leaf in tree], 0) for tree in self.ensemble.trees], 0).max())
        bits = max((2 * _LARGEST_DIGIT_SUM // addends).bit_length() - 1, 2)
        span = 2.0 ** math.ceil(math.log2(3 * peak(values) or 1))  # signed digits reach a third of theirs either way
        needed = max(math.ceil(math.log2(addends * span / 2 / tolerance) / bits), _FEWEST_DIGITS)
        count, base = min(needed, _MOST_BITS // bits), 1 << bits
        rest, digits = np.rint(values / (unit := span / base**count)).astype(np.int64), list[Array]()
        for _ in range(count):
            rest, digit = np.divmod(rest + base // 2, base)
            digits.append(digit - base // 2)
        table = np.stack(digits, -1)
        sums = self.circuit.add_up(table[:-1].reshape(len(table) - 1, -1)).reshape(-1, *table.shape[1:]) + table[-1]
        most = addends * base // 2
        return Digits(assume_range(sums, -most, most), base, unit, addends * unit / 2)

    def _list_values(self) -> Array:
        return np.array([leaf.value for tree in self.ensemble.trees for leaf in tree])
