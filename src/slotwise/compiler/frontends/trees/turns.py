"""Writes the way that each split sends a row as a sum of tests and flags, and decides all tests at once.

A *test* compares a column with a cut, under encryption. A *flag* is a bit that the client sends, for a category or a
missing cell.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from slotwise.compiler.frontends.hints import Tensor, hide_weights


class TestSource(NamedTuple):
    """A matrix that tests read, with a row for each example, and one of its shape that flags its missing values."""

    values: Tensor
    missing: Tensor = None


class Test(NamedTuple):
    """Whether a column of one of the sources is above a cut."""

    source: int
    column: int
    cut: float
    if_missing: int = 0  # is added where the value is missing, to correct what its stand-in has given


class Turn(NamedTuple):
    """1 where a split sends a row right and 0 elsewhere, as a constant and signed sums of tests and of flags."""

    constant: int
    tests: tuple[tuple[Test, int], ...] = ()
    flags: tuple[tuple[int, int], ...] = ()

    @staticmethod
    def of_cuts(source: int, column: int, cuts: Sequence[float], starts_right: bool, if_missing: int = 0) -> Turn:
        """Returns the turn that changes at each cut. `if_missing` is added to it where the value is missing."""
        signs = [(-1) ** (number + starts_right) for number in range(len(cuts))]
        changes = [if_missing * sign * (number == 0) for number, sign in enumerate(signs)]
        tests = (Test(source, column, *each) for each in zip(cuts, changes, strict=True))
        return Turn(int(starts_right), tuple(zip(tests, signs, strict=True)))


class TestBlock:
    """The tests of one source, as `[group, rank, column]`. Every column has as many, so its code needs only to repeat.

    Ranks go by first use, so no layout depends on a threshold.
    """

    def __init__(self, groups: Sequence[Iterable[Test]]) -> None:
        self._ranks, counts = dict[tuple[int, Test], int](), Counter[tuple[int, int]]()
        for group, tests in enumerate(groups):
            for test in dict.fromkeys(tests):
                self._ranks[group, test] = counts[group, test.column]
                counts[group, test.column] += 1
        self._columns = sorted({column for _, column in counts})
        self._places = {column: place for place, column in enumerate(self._columns)}
        self._shape = len(groups), max(counts.values()), len(self._columns)
        self.size = self._shape[1] * self._shape[2]  # for each group

    def locate(self, group: int, test: Test) -> int:
        return self._ranks[group, test] * len(self._columns) + self._places[test.column]

    def decide(self, source: TestSource) -> Tensor:
        """Returns the bits as `[row, group, test]`."""
        cuts, changes = np.zeros(self._shape), np.zeros(self._shape, np.int64)
        for (group, test), rank in self._ranks.items():
            at = group, rank, self._places[test.column]
            cuts[at], changes[at] = test.cut, test.if_missing
        bits = (source.values[:, None, None, self._columns] > cuts).astype(np.int64)
        if source.missing is not None:
            bits = bits + source.missing[:, None, None, self._columns].astype(np.int64) * hide_weights(changes, bits)
        return bits.reshape(len(bits), len(cuts), -1)
