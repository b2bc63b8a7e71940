"""Finds the comparisons that codes can decide: of an argument with constants, with a public value or with another one.

Each is described by a *test*. A maximum, a minimum and an absolute value count too, since a comparison chooses their
result.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from slotwise.base.arrays import Array, Shape, element_numbers, widen
from slotwise.compiler.analysis.intervals import Interval
from slotwise.compiler.encode.argument_trails import Trail, Trails, pick
from slotwise.compiler.ir.building.folding import constant_of
from slotwise.compiler.ir.dialects.arith import CompareOp
from slotwise.compiler.ir.dialects.functions import only_generic, secret_values
from slotwise.compiler.ir.dialects.nonlinear import BeatsOp, DigitOp, LookupOp
from slotwise.compiler.ir.dialects.values import is_float, shape_of, to_array
from slotwise.compiler.ir.evaluate.elementwise import RELATIONS, ROUNDINGS
from slotwise.fhe.codes import Code
from slotwise.specs import Spec

# The relation under which each gives its first operand. An absolute value's second is the negative of its first.
CHOICES = {
    **{f"arith.max{kind}": "gt" for kind in ("si", "ui", "imumf", "numf")},
    **{f"arith.min{kind}": "lt" for kind in ("si", "ui", "imumf", "numf")},
    **dict.fromkeys(("math.absi", "math.absf"), "gt"),
}

_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
# The kink of a float within fewer tolerances is left to its polynomial, which is about as shallow and as right.
_WIDE_KINK = 1 << 14


@dataclass(frozen=True, eq=False)
class ThresholdTest:
    """A monotone function of an argument, in a relation to constants."""

    trail: Trail
    relation: str
    thresholds: Array
    gap: float  # from which the two always differ

    @property
    def is_equality(self) -> bool:
        """Whether it asks for one value of the argument."""
        return self.relation in ("eq", "ne") and self.trail.is_one_to_one


@dataclass(frozen=True, eq=False)
class PairTest:
    """Bits that depend only on which of two elements is the larger. The first is of a secret argument."""

    first: Trail
    second: Trail  # of a secret argument or of any public value
    outcomes: tuple[Array, Array, Array]  # if the first is less, equal and greater

    @property
    def shape(self) -> Shape:
        return np.broadcast_shapes(self.first.index.shape, self.second.index.shape)


@dataclass(frozen=True, eq=False)
class DigitTest:
    """Whether one digit of an argument exceeds some small numbers. Each answer is a plane of its code."""

    trail: Trail
    code: Code
    planes: Array


Test = ThresholdTest | PairTest | DigitTest


def find_tests(
    function: FuncOp, specs: Mapping[SSAValue, Spec], intervals: Mapping[SSAValue, Interval], tolerance: float
) -> dict[Operation, Test]:
    """Returns the test that decides each op, for those that have one."""
    block, secrets = only_generic(function).body.block, secret_values(function)
    finder = _TestFinder(secrets, specs, intervals, tolerance)
    tests = ((op, finder.find(op)) for op in block.ops if op.results and op.results[0] in secrets)
    return {op: test for op, test in tests if test}


def may_have_test(op: Operation) -> bool:
    """Tells whether the op is of a kind that codes can decide, whatever its operands are."""
    return isinstance(op, CompareOp | BeatsOp | LookupOp) or op.name in CHOICES


class _TestFinder:
    """Finds the test that decides an op, from the trails of its operands."""

    def __init__(
        self,
        secrets: Collection[SSAValue],
        specs: Mapping[SSAValue, Spec],
        intervals: Mapping[SSAValue, Interval],
        tolerance: float,
    ) -> None:
        self._secrets, self._specs, self._intervals, self._tolerance = secrets, specs, intervals, tolerance
        self._trails = Trails(secrets, intervals)

    def find(self, op: Operation) -> Test | None:
        if not may_have_test(op) or not all(self._trails.is_read_as_it_is(each, op) for each in op.operands):
            return None
        if isinstance(op, LookupOp):
            return self._find_in_table(op)
        relation = op.relation[-2:] if isinstance(op, CompareOp) else CHOICES.get(op.name, "gt")
        a, b = op.operands[0], op.operands[-1]
        if relation not in RELATIONS or (op.name in CHOICES and self._is_narrow_kink(op)):
            return None
        if len(op.operands) == 1:
            return self._compare_with_constants(a, relation, np.zeros((), int))
        if a not in self._secrets:
            a, b, relation = b, a, _MIRRORED[relation]
        if (constant := constant_of(b)) is not None:
            return self._compare_with_constants(a, relation, widen(pick(constant, element_numbers(constant.shape))))
        less, equal, greater = (np.asarray(RELATIONS[relation](np.asarray(side), np.zeros(()))) for side in (-1, 0, 1))
        return self._compare_pair(a, b, None, (less, equal, greater))

    def _is_narrow_kink(self, op: Operation) -> bool:
        ends = (self._intervals[each].bounds() for each in op.operands if constant_of(each) is None)
        return is_float(op.results[0].type) and sum(high - low for low, high in ends) < _WIDE_KINK * self._tolerance

    def _find_in_table(self, op: LookupOp) -> Test | None:
        """Reads a look-up that gives 1 for one index, and else 0, as the equality that it is."""
        (low, high), table = (int(end) - op.first for end in self._intervals[op.index].bounds()), to_array(op.table)
        if is_float(op.result.type) or low < 0 or high >= len(table):
            return None
        places = low + np.flatnonzero(table[low : high + 1])
        is_equality = table[places].tolist() == [1]
        return self._compare_with_constants(op.index, "eq", np.asarray(places[0] + op.first)) if is_equality else None

    def _compare_with_constants(self, value: SSAValue, relation: str, thresholds: Array) -> Test | None:
        source = self._trails.find_root(value).owner
        if isinstance(source, Block):
            trail = self._trails.follow(value)
            if (dtype := self._specs[trail.root].dtype).kind == "f":
                trail = replace(trail, epsilon=float(np.finfo(dtype).eps))
            # A last bit could become a whole number.
            is_unsure = trail.may_round and any(step.op.name in ROUNDINGS for step in trail.steps)
            return None if is_unsure else ThresholdTest(trail, relation, thresholds, self._tolerance)
        if isinstance(source, DigitOp):
            return self._read_digit(source, self._trails.follow(value), relation, thresholds)
        if source.name not in ("arith.subi", "arith.subf") or not self._are_codable(*source.operands):
            return None
        if not all(self._trails.is_read_as_it_is(each, source) for each in (*source.operands, *source.results)):
            return None
        # Within its range the trail is monotone. So if the least and the greatest lead give one answer, all do.
        trail, is_real = self._trails.follow(value), is_float(source.results[0].type)
        low, high = (pick(end, trail.index) for end in self._intervals[source.results[0]])
        least = np.finfo(float).smallest_subnormal if is_real else 1
        leads = (np.clip(lead, low, high) for lead in (-np.inf, -least, 0, least, np.inf))
        ends = [trail.evaluate(lead if is_real else lead.astype(np.int64)) for lead in leads]
        sides = [np.greater(end, thresholds).astype(int) - np.less(end, thresholds) for end in ends]
        answers = [np.asarray(RELATIONS[relation](side, np.zeros(()))) for side in sides]
        monotone = sides if relation in ("eq", "ne") else answers
        if (monotone[0] != monotone[1]).any() or (monotone[3] != monotone[4]).any():
            return None
        less, equal, greater = answers[1:4]
        a, b = source.operands
        if a in self._secrets:
            return self._compare_pair(a, b, trail.index, (less, equal, greater))
        return self._compare_pair(b, a, trail.index, (greater, equal, less))

    def _read_digit(self, op: DigitOp, digit: Trail, relation: str, thresholds: Array) -> Test | None:
        code = Code("thermometer", op.base.value.data, 1, op.lowest.value.data, unit=op.unit.value.data)
        trail = self._trails.follow(op.value, digit.index)
        is_plane = relation == "gt" and not digit.steps and 0 <= thresholds.min() <= thresholds.max() < code.planes
        return DigitTest(trail, code, thresholds) if is_plane and trail.is_from_argument and trail.sign == 1 else None

    def _are_codable(self, *values: SSAValue) -> bool:
        return all(isinstance(self._trails.find_root(each).owner, Block) for each in values if each in self._secrets)

    def _compare_pair(
        self, a: SSAValue, b: SSAValue, index: Array | None, outcomes: tuple[Array, Array, Array]
    ) -> Test | None:
        if not self._are_codable(a, b):
            return None
        first, (less, equal, greater) = self._trails.follow(a, index), outcomes
        if b in self._secrets:
            second = self._trails.follow(b, index)
        else:
            second = Trail(b, element_numbers(shape_of(b.type)) if index is None else index, ())
        if not first.sign or first.sign != second.sign:
            return None
        return PairTest(first, second, outcomes if first.sign > 0 else (greater, equal, less))
