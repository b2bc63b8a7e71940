"""Folds the monotone steps before a comparison into its thresholds, which become keys of the argument itself.

`(x - mean) / scale > 0.3` changes its answer at one key of `x`, which is found by bisection. Where the steps may round
otherwise than NumPy's, a value that is within that rounding of its threshold counts as equal to it.
"""

from __future__ import annotations

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.encode.argument_trails import pick
from slotwise.compiler.encode.choose_codes import Coding
from slotwise.compiler.encode.code_circuits import Selection
from slotwise.compiler.encode.comparisons import ThresholdTest
from slotwise.compiler.ir.evaluate.elementwise import RELATIONS
from slotwise.fhe.codes import from_keys, to_keys
from slotwise.specs import Spec


def fold_thresholds(test: ThresholdTest, coding: Coding, spec: Spec) -> list[Selection]:
    """Returns the test as one on keys. An equality that several keys may meet gives two, for `>=` and for `<=`."""
    search = _KeySearch(test, coding, spec)
    if test.relation not in ("eq", "ne"):
        return [search.find_turn(test.relation)]
    return [search.find_equal()] if test.is_equality else [search.find_turn(relation) for relation in ("ge", "le")]


class _KeySearch:
    """Bisects the keys of one argument, for the one at which a test changes its answer."""

    def __init__(self, test: ThresholdTest, coding: Coding, spec: Spec) -> None:
        self.test, self.float_bits = test, coding.code.float_bits
        self.lowest, self.highest = np.asarray(coding.code.lowest), coding.highest
        self.ends = [self.lowest, np.asarray(self.highest)]
        if test.trail.steps:  # which are monotone only within each element's own bounds
            ends = (np.broadcast_to(end, spec.shape) for end in spec.accepted_range())
            self.ends = [to_keys(pick(end, test.trail.index), self.float_bits) for end in ends]

    def find_turn(self, relation: str) -> Selection:
        """Returns a relation of order by the last key that gives the lowest one's answer."""
        first, span = self._evaluate(relation, self.lowest), self.highest - int(self.lowest)
        distances = np.zeros(first.shape, np.uint64)
        for bit in reversed(range(span.bit_length())):
            further = np.minimum(distances | np.uint64(1 << bit), np.uint64(span))
            distances = np.where(self._evaluate(relation, self._move_up(further)) == first, further, distances)
        return Selection(self._move_up(distances), 1 - 2 * first.astype(int), first.astype(int), False)

    def find_equal(self) -> Selection:
        """Returns the one key that can be equal: the first or the last for which `>=` holds."""
        turn, _, starts_true, _ = self.find_turn("ge")
        points = np.where(starts_true, turn, turn + (turn < self.highest))
        points = np.clip(np.where(self._evaluate("eq", self.lowest), self.lowest, points), *self.ends)
        is_met, is_negated = self._evaluate("eq", points), self.test.relation == "ne"
        return Selection(points, is_met * (1 - 2 * is_negated), np.full(points.shape, int(is_negated)), True)

    def _move_up(self, distances: Array) -> Array:
        with np.errstate(over="ignore"):  # which wraps to the true key
            return np.asarray(self.lowest + np.asarray(distances).astype(np.int64))

    def _evaluate(self, relation: str, keys: Array) -> Array:
        """Returns whether the relation holds for these keys, with as many axes as the test has."""
        test, elements = self.test, from_keys(np.clip(keys, *self.ends), self.float_bits)
        values = test.trail.evaluate(elements)
        if test.trail.may_round:
            low, high = test.trail.enclose(elements)
            is_tie = (low <= test.thresholds) & (test.thresholds <= high) & (abs(values - test.thresholds) < test.gap)
            values = np.where(is_tie, test.thresholds, values)
        return np.array(RELATIONS[relation](values, test.thresholds), ndmin=test.trail.index.ndim)
