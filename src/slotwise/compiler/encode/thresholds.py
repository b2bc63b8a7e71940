"""Folds the monotone steps before a comparison into its thresholds, which become keys of the argument itself.

`(x - mean) / scale > 0.3` changes its answer at one key of `x`. That is found by bisection, running the steps as they
are written, so it is right to the last bit.
"""

from __future__ import annotations

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.encode.choose_codes import Coding
from slotwise.compiler.encode.code_circuits import Selection
from slotwise.compiler.encode.comparisons import ThresholdTest
from slotwise.compiler.ir.evaluate.elementwise import RELATIONS
from slotwise.fhe.codes import from_keys


def fold_thresholds(test: ThresholdTest, coding: Coding) -> list[Selection]:
    """Returns the test as one on keys. An equality that several keys may meet gives two, for `>=` and for `<=`."""
    if test.relation not in ("eq", "ne"):
        return [_find_turn(test, test.relation, coding)]
    if not test.is_equality:
        return [_find_turn(test, relation, coding) for relation in ("ge", "le")]
    turn, _, starts_true, _ = _find_turn(test, "ge", coding)
    # The key is the first or the last for which `>=` holds.
    points = np.where(starts_true, turn, turn + (turn < coding.highest))
    points = np.where(_evaluate(test, "eq", coding, np.asarray(coding.code.lowest)), coding.code.lowest, points)
    is_met, is_negated = _evaluate(test, "eq", coding, points), test.relation == "ne"
    return [Selection(points, is_met * (1 - 2 * is_negated), np.full(points.shape, int(is_negated)), True)]


def _find_turn(test: ThresholdTest, relation: str, coding: Coding) -> Selection:
    """Returns a relation of order by the last key that gives the lowest one's answer."""
    lowest, span = np.asarray(coding.code.lowest), coding.highest - coding.code.lowest
    first = _evaluate(test, relation, coding, lowest)
    distances = np.zeros(first.shape, np.uint64)

    def to_keys(distances: Array) -> Array:
        return np.asarray(np.add(lowest, np.asarray(distances).astype(np.int64)))  # which wraps to the true key

    with np.errstate(over="ignore"):
        for bit in reversed(range(span.bit_length())):
            further = np.minimum(distances | np.uint64(1 << bit), np.uint64(span))
            distances = np.where(_evaluate(test, relation, coding, to_keys(further)) == first, further, distances)
        return Selection(to_keys(distances), 1 - 2 * first.astype(int), first.astype(int), False)


def _evaluate(test: ThresholdTest, relation: str, coding: Coding, keys: Array) -> Array:
    """Returns whether the relation holds for these keys, with as many axes as the test has."""
    holds = RELATIONS[relation](test.trail.evaluate(from_keys(keys, coding.code.float_bits)), test.thresholds)
    return np.array(holds, ndmin=test.trail.index.ndim)
