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
        addends = self.count_addends()
        bits = max((2 * _LARGEST_DIGIT_SUM // addends).bit_length() - 1, 2)
        span = 2.0 ** math.ceil(math.log2(3 * peak(values) or 1))  # signed digits reach a third of theirs either way
        needed = max(math.ceil(math.log2(addends * span / 2 / tolerance) / bits), _FEWEST_DIGITS)
        count, base = min(needed, _MOST_BITS // bits), 1 << bits
        table = split_signed_digits(values / (unit := span / base**count), base, count)
        return Digits(self.add_up_digits(table, addends * base // 2), base, unit, addends * unit / 2)

    def count_addends(self) -> int:
        """Returns the most terms of any score: a leaf of each tree that adds to it, and the base."""
        return 1 + int(np.sum([np.any([leaf.value for leaf in tree], 0) for tree in self.ensemble.trees], 0).max())

    def add_up_digits(self, table: Array, most: int) -> Tensor:
        """Returns the sums, which are at most `most`, given the digits of each leaf and then those of the base."""
        sums = self.circuit.add_up(table[:-1].reshape(len(table) - 1, -1)).reshape(-1, *table.shape[1:]) + table[-1]
        return assume_range(sums, -most, most)

    def _list_values(self) -> Array:
        return np.array([leaf.value for tree in self.ensemble.trees for leaf in tree])


def split_signed_digits(values: Array, base: int, count: int) -> Array:
    """Returns the digits of the rounded values along a new last axis, lowest first. The highest takes the rest."""
    rest, digits = np.rint(values).astype(np.int64), list[Array]()
    for _ in range(count - 1):
        rest, digit = np.divmod(rest + base // 2, base)
        digits.append(digit - base // 2)
    return np.stack([*digits, rest], -1)
