"""Finds which leaves the rows reach, on traced arrays. Every split is tested, so the work depends on no row.

1. The tests stand in equal blocks, one for each column. A test of an argument is then decided exactly, from its code.
2. One public matrix takes the tests to the paths, with the flags of missing values and categories beside them.
3. A leaf is reached if no turn on its path is wrong.

The matrix has about a diagonal for each test. So a large ensemble is cut into groups of trees, which have their own
tests, lie side by side in the slots and share the diagonals.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from slotwise.base.arrays import Array
from slotwise.base.limits import ELEMENTS
from slotwise.compiler.frontends.numpy.stand_ins import is_stand_in, role_of
from slotwise.compiler.frontends.numpy.traced import Traced
from slotwise.compiler.frontends.trees.ensemble import Leaf, Split, Tree, size_error
from slotwise.compiler.ir.dialects.nonlinear import AssumeOp
from slotwise.fhe.layout import power_of_two

Tensor = Any  # a traced array, or one of NumPy's

# A product of the turns takes a level less than a table of their count, and as many times the slots as there are turns.
_MOST_MULTIPLIED_TURNS = 4
_USUAL_SLOTS = 1 << 14
_DIAGONALS_PER_TEST = 0.15  # that cost as much as deciding one test of one row


class Test(NamedTuple):
    """Whether a column of one of the source matrices is above a cut."""

    source: int
    column: int
    cut: float
    if_missing: int = 0  # is added where the column's flag is set, to correct what its stand-in has given


class Turn(NamedTuple):
    """1 where a split sends a row right and 0 elsewhere, as a constant and signed sums of tests and of flags."""

    constant: int
    tests: tuple[tuple[Test, int], ...] = ()
    flags: tuple[tuple[int, int], ...] = ()

    @staticmethod
    def of_cuts(source: int, column: int, cuts: Sequence[float], starts_right: bool, if_missing: int = 0) -> Turn:
        """Returns the turn that changes at each cut. `if_missing` is added to it where the column's flag is set."""
        signs = [(-1) ** (number + starts_right) for number in range(len(cuts))]
        changes = [if_missing * sign * (number == 0) for number, sign in enumerate(signs)]
        tests = (Test(source, column, *each) for each in zip(cuts, changes, strict=True))
        return Turn(int(starts_right), tuple(zip(tests, signs, strict=True)))


class Columns(NamedTuple):
    """A matrix with a row for each row, and one of the same shape that flags its missing values."""

    values: Tensor
    missing: Tensor = None


class Reached(NamedTuple):
    marks: Tensor  # by row and place: the leaf's sign for the one of each tree that the row reaches, and else 0
    places: Array  # of the leaves of all the trees, in their order. Other places hold anything.
    signs: Array


def reach_leaves(
    trees: Sequence[Tree], turns: Mapping[Split, Turn], sources: Sequence[Columns], flags: Tensor = None
) -> Reached:
    """Takes the sources and the flags that the turns name by their numbers."""
    rows = len(sources[0].values if sources else flags)
    counts = (1 << bits for bits in range(len(trees).bit_length()))
    options = [_Groups(_cut_evenly(trees, count), turns) for count in counts]
    groups = min(options, key=lambda each: each.estimate(rows) if each.size <= ELEMENTS else math.inf)
    if groups.size > ELEMENTS:
        raise size_error()
    return groups.reach(rows, sources, flags)


def assume_range(values: Tensor, low: int, high: int) -> Tensor:
    """States the range of traced integers, which intervals would take for far wider."""
    if is_stand_in(values):
        return role_of(values).runner.run(assume_range, values, low, high)
    return values.apply(AssumeOp.name, values.lift(low), values.lift(high)) if isinstance(values, Traced) else values


def _cut_evenly(trees: Sequence[Tree], count: int) -> list[list[Leaf]]:
    """Returns the leaves of so many runs of trees."""
    return [[leaf for at in run for leaf in trees[at]] for run in np.array_split(range(len(trees)), count)]


@dataclass(frozen=True)
class _Block:
    """The tests of one source, as `[group, rank, column]`."""

    columns: list[int]
    ranks: dict[tuple[int, Test], int]  # by group. They go by first use, so no layout depends on a threshold.

    @property
    def shape(self) -> tuple[int, int]:
        return 1 + max(self.ranks.values()), len(self.columns)

    def decide(self, source: Columns, groups: int) -> Tensor:
        """Returns the bits as `[row, group, test]`."""
        cuts, changes = np.zeros((groups, *self.shape)), np.zeros((groups, *self.shape), np.int64)
        for (group, test), rank in self.ranks.items():
            at = group, rank, self._places[test.column]
            cuts[at], changes[at] = test.cut, test.if_missing
        bits = (source.values[:, None, None, self.columns] > cuts).astype(np.int64)
        if source.missing is not None:
            bits = assume_range(bits + source.missing[:, None, None, self.columns] * changes, 0, 1)
        return bits.reshape(len(bits), groups, -1)

    def locate(self, group: int, test: Test) -> int:
        return self.ranks[group, test] * len(self.columns) + self._places[test.column]

    @cached_property
    def _places(self) -> dict[int, int]:
        return {column: place for place, column in enumerate(self.columns)}


class _Groups:
    def __init__(self, groups: Sequence[Sequence[Leaf]], turns: Mapping[Split, Turn]) -> None:
        self.groups, self.turns, self.width = groups, turns, max(map(len, groups))
        self.depth = max(len(leaf.path) for leaves in groups for leaf in leaves)
        self.factors = power_of_two(max(self.depth, 1)) if self.depth <= _MOST_MULTIPLIED_TURNS else 1
        self.places = np.concatenate([at * self.width + np.arange(len(each)) for at, each in enumerate(groups)])
        self.blocks = self._make_blocks()
        self.tests = sum(math.prod(block.shape) for block in self.blocks.values())
        self.size = len(groups) * self.tests * self.factors * self.width  # of the matrix

    def estimate(self, rows: int) -> float:
        """Returns about what the tests and the matrix cost, in diagonals."""
        count, tests = len(self.groups), power_of_two(max(self.tests, 1))
        stride = max(tests, self.factors * power_of_two(self.width))
        diagonals = -(-rows * count * stride // _USUAL_SLOTS) * tests * (1 + (count > 1))
        terms = sum(len(leaf.path) for leaves in self.groups for leaf in leaves)
        return min(diagonals, terms * -(-rows // _USUAL_SLOTS)) + _DIAGONALS_PER_TEST * rows * count * tests

    def reach(self, rows: int, sources: Sequence[Columns], flags: Tensor) -> Reached:
        lefts = np.array([sum(not way for _, way in leaf.path) for leaves in self.groups for leaf in leaves])
        if self.depth > _MOST_MULTIPLIED_TURNS:
            wrong = self._combine_turns(rows, sources, flags, lambda is_right: (1 - 2 * is_right, is_right), 0)
            marks = (assume_range(wrong, 0, self.depth) == 0).astype(np.int64)
            return Reached(marks.reshape(rows, -1), self.places, np.ones_like(lefts))
        # A left turn gives -1 and not 1. Without signs the matrix only moves the tests, and it is one gather.
        marks = assume_range(self._combine_turns(rows, sources, flags, lambda is_right: (1, is_right - 1), 1), -1, 1)
        while (half := marks.shape[2] // 2) > 0:
            marks = marks[:, :, :half] * marks[:, :, half:]
        return Reached(marks.reshape(rows, -1), self.places, (-1) ** lefts)

    def _make_blocks(self) -> dict[int, _Block]:
        ranks, counts = dict[int, dict[tuple[int, Test], int]](), dict[tuple[int, int, int], int]()
        for group, leaves in enumerate(self.groups):
            for split in dict.fromkeys(split for leaf in leaves for split, _ in leaf.path):
                for test, _ in self.turns[split].tests:
                    if (group, test) not in (known := ranks.setdefault(test.source, {})):
                        known[group, test] = counts.get(key := (group, test.source, test.column), 0)
                        counts[key] = known[group, test] + 1
        return {source: _Block(sorted({test.column for _, test in each}), each) for source, each in ranks.items()}

    def _combine_turns(
        self, rows: int, sources: Sequence[Columns], flags: Tensor, weigh: Callable[[bool], tuple[int, int]], empty: int
    ) -> Tensor:
        """Returns `[row, group, factor, leaf]`. One factor has the sum over a whole path, and each of several a step.

        Args:
            weigh: Gives the slope and the offset of a turn, by whether the path goes right there.
            empty: What a factor without a step holds.
        """
        count, outputs = len(self.groups), (self.factors, self.width)
        matrices = {
            at: np.zeros((count, math.prod(each.shape), *outputs), np.int16) for at, each in self.blocks.items()
        }
        of_flags = np.zeros((0 if flags is None else flags.shape[1], count, *outputs), np.int16)
        constants = np.full((count, *outputs), empty, np.int64)
        for group, leaves in enumerate(self.groups):
            for place, leaf in enumerate(leaves):
                for step, (split, is_right) in enumerate(leaf.path):
                    turn, factor, (side, offset) = self.turns[split], step % self.factors, weigh(is_right)
                    constants[group, factor, place] += offset + side * turn.constant - empty
                    for test, sign in turn.tests:
                        at = self.blocks[test.source].locate(group, test)
                        matrices[test.source][group, at, factor, place] += side * sign
                    for flag, sign in turn.flags:
                        of_flags[flag, group, factor, place] += side * sign
        terms = [
            np.einsum("rgt,gtfl->rgfl", block.decide(sources[at], count), matrices[at])
            for at, block in self.blocks.items()
        ]
        if of_flags.any():
            terms.append(np.einsum("rm,mgfl->rgfl", flags.astype(np.int64), of_flags))
        return sum(terms, np.broadcast_to(constants, (rows, *constants.shape)))
