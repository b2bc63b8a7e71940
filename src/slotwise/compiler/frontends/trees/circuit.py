"""Adds up the leaves that rows reach, on traced arrays. Every split is tested, so the work depends on no row.

First all tests are decided, in blocks. One sparse matrix then takes them to the paths, in one of two ways:

- *Counts.* It counts each leaf's wrong turns. A table marks the leaves with none, and a second matrix has their values.
- *Products.* It gives each turn of a path, with the value already in the last one, and those are multiplied. That takes
  two levels less. But it takes slots for each turn and each score, so it is for shallow trees with few scores.

The matrix has about a diagonal for each test. So a large ensemble is cut into groups of leaves, which have their own
tests, lie side by side in the slots and share the diagonals.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from slotwise.base.arrays import Array, Shape
from slotwise.base.limits import ELEMENTS, TERMS
from slotwise.compiler.frontends.hints import Tensor, assume_range, hide_weights
from slotwise.compiler.frontends.trees.ensemble import Path, Split, Tree, tree_size_error
from slotwise.compiler.frontends.trees.turns import TestBlock, TestSource, Turn
from slotwise.fhe.layout import power_of_two

_MOST_FACTORS = 4
_MOST_PRODUCTS = 4  # for each leaf
_FEWEST_LEAVES = 32  # of a group
_FLAGS = -1  # among the sources
_USUAL_SLOTS = 1 << 14
_DIAGONALS_PER_BYTE = 0.085  # that cost as much as one test of one row, for each byte of the value


@dataclass(frozen=True)
class TreeCircuit:
    trees: Sequence[Tree]
    turns: Mapping[Split, Turn]
    sources: Sequence[TestSource]
    flags: Tensor = None

    @property
    def rows(self) -> int:
        return len(self.sources[0].values if self.sources else self.flags)

    def add_up(self, values: Array) -> Tensor:
        """Returns the sums as `[row, score]`, given `[leaf, score]` for the leaves of all the trees in their order."""
        return self.list_groupings(values)[0].add_up()

    def list_groupings(self, values: Array) -> list[_ProductGrouping | _CountGrouping]:
        """Returns the ways to group the leaves that are within the limits, the cheapest first."""
        depth = max(len(leaf.path) for tree in self.trees for leaf in tree)
        multiplies = depth <= _MOST_FACTORS and np.count_nonzero(values) <= _MOST_PRODUCTS * len(values)
        kind = _ProductGrouping if multiplies else _CountGrouping
        counts = (1 << bits for bits in range(1 + (len(values) // _FEWEST_LEAVES).bit_length()))
        options = [kind(self, values, count, depth) for count in counts]
        size = max((each.values.dtype.itemsize for each in self.sources), default=0)
        if not (possible := [each for each in options if each.count_weights() <= min(ELEMENTS, TERMS // self.rows)]):
            raise tree_size_error()
        return sorted(possible, key=lambda each: each.estimate_cost(self.rows, size))


class _Grouping:
    """The leaves in `count` groups, and the sparse matrix from each group's tests to its outputs."""

    shape: Shape  # of the outputs of one group

    def __init__(self, circuit: TreeCircuit, values: Array, count: int, depth: int) -> None:
        self.circuit, self.depth = circuit, depth
        leaves = [*zip((leaf.path for tree in circuit.trees for leaf in tree), values, strict=True)]
        # A tree's leaves need not stay together, so every group is as full.
        ends = np.linspace(0, len(leaves), count + 1).astype(int)
        self.groups: list[list[tuple[Path, Array]]] = [leaves[start:end] for start, end in pairwise(ends)]
        splits = [dict.fromkeys(split for path, _ in group for split, _ in path) for group in self.groups]
        tests = [[test for split in each for test, _ in circuit.turns[split].tests] for each in splits]
        self.blocks = {
            source: TestBlock([[test for test in each if test.source == source] for each in tests])
            for source in sorted({test.source for each in tests for test in each})
        }
        self._terms = defaultdict[int, list[tuple[Any, ...]]](list)  # by source: the group, the bit and the output
        self._weights = defaultdict[int, list[float]](list)

    def count_weights(self) -> int:
        flags = 0 if self.circuit.flags is None else self.circuit.flags.shape[1]
        return len(self.groups) * (flags + sum(each.size for each in self.blocks.values())) * math.prod(self.shape)

    def estimate_cost(self, rows: int, size: int) -> float:
        """Returns about what the tests and the matrix cost, in diagonals, for values of so many bytes."""
        count, tests = len(self.groups), power_of_two(max(sum(each.size for each in self.blocks.values()), 1))
        stride = max(tests, math.prod(map(power_of_two, self.shape)))
        diagonals = -(-rows * count * stride // _USUAL_SLOTS) * tests * (1 + (count > 1))
        steps = sum(len(path) for group in self.groups for path, _ in group)
        return min(diagonals, steps * -(-rows // _USUAL_SLOTS)) + _DIAGONALS_PER_BYTE * size * rows * count * tests

    def add_turn(self, constants: Array, output: tuple[int, ...], split: Split, is_right: bool, weight: Any) -> None:
        """Adds the weight to an output, whose first index is its group, wherever the split goes that way."""
        turn, side, (group, *within) = self.circuit.turns[split], weight if is_right else -weight, output
        constants[output] += weight * (not is_right) + side * turn.constant
        bits = [(test.source, self.blocks[test.source].locate(group, test), sign) for test, sign in turn.tests]
        for source, bit, sign in (*bits, *((_FLAGS, *each) for each in turn.flags)):
            self._terms[source].append((group, bit, *within))
            self._weights[source].append(side * sign)

    def apply_matrix(self, constants: Array) -> Tensor:
        """Returns the outputs as `[row, group, ...]`, from all that `add_turn` was given."""
        circuit = self.circuit
        outputs = np.broadcast_to(constants, (circuit.rows, *constants.shape))
        for source, terms in self._terms.items():
            bits = circuit.flags if source == _FLAGS else self.blocks[source].decide(circuit.sources[source])
            matrix = np.zeros((len(self.groups), bits.shape[-1], *self.shape), constants.dtype)
            np.add.at(matrix, tuple(np.transpose(terms)), self._weights[source])
            axes = "abc"[: len(self.shape)]
            subscripts = f"{'rt' if source == _FLAGS else 'rgt'},gt{axes}->rg{axes}"
            outputs = outputs + np.einsum(subscripts, bits.astype(constants.dtype), matrix)
        return outputs


class _CountGrouping(_Grouping):
    """Counts each leaf's wrong turns, and adds up the values of the leaves that have none."""

    def __init__(self, circuit: TreeCircuit, values: Array, count: int, depth: int) -> None:
        super().__init__(circuit, values, count, depth)
        self.shape = (max(map(len, self.groups)),)

    def add_up(self) -> Tensor:
        first = self.groups[0][0][1]
        wrong = np.zeros((len(self.groups), *self.shape), np.int64)
        values = np.zeros((*wrong.shape, len(first)), first.dtype)
        for group, leaves in enumerate(self.groups):
            for place, (path, value) in enumerate(leaves):
                values[group, place] = value
                for split, is_right in path:
                    self.add_turn(wrong, (group, place), split, not is_right, 1)
        marks = (assume_range(self.apply_matrix(wrong), 0, self.depth) == 0).astype(np.int64)
        return marks.reshape(len(marks), -1) @ hide_weights(values.reshape(-1, len(first)), marks)


class _ProductGrouping(_Grouping):
    """Multiplies the turns along each path, for each score of each *twig*: the one or two leaves below one split."""

    def __init__(self, circuit: TreeCircuit, values: Array, count: int, depth: int) -> None:
        super().__init__(circuit, values, count, depth)
        self._dtype, self._places = values.dtype, dict[tuple[int, int, Path, Split | None], int]()
        counts = np.zeros((count, values.shape[1]), int)
        for group, leaves in enumerate(self.groups):
            for path, value in leaves:
                for score in np.flatnonzero(value).tolist():
                    if (key := (group, score, *_find_twig(path))) not in self._places:
                        self._places[key] = counts[group, score]
                        counts[group, score] += 1
        self.shape = power_of_two(max(depth, 1)), values.shape[1], max(int(counts.max()), 1)

    def add_up(self) -> Tensor:
        constants, last = np.zeros((len(self.groups), *self.shape), self._dtype), self.shape[0] - 1
        for (group, score, stem, _), place in self._places.items():
            constants[group, len(stem) : last, score, place] = 1
            for factor, (split, is_right) in enumerate(stem):
                self.add_turn(constants, (group, factor, score, place), split, is_right, 1)
        for group, leaves in enumerate(self.groups):
            for path, value in leaves:
                for score in np.flatnonzero(value).tolist():
                    output = group, last, score, self._places[group, score, *_find_twig(path)]
                    if path:
                        self.add_turn(constants, output, *path[-1], value[score])
                    else:
                        constants[output] += value[score]
        factors = self.apply_matrix(constants)
        while half := factors.shape[2] // 2:
            factors = factors[:, :, :half] * factors[:, :, half:]
        return factors.sum(axis=(1, 2, 4))


def _find_twig(path: Path) -> tuple[Path, Split | None]:
    return path[:-1], path[-1][0] if path else None
