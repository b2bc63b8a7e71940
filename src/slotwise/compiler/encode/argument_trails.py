"""Follows a value back to an argument, through gathers and ops that keep or reverse the order of elements."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from slotwise.base.arrays import Array, Shape, element_numbers, widen
from slotwise.compiler.analysis.intervals import INCREASING, Interval
from slotwise.compiler.approximate.expressions import FLOAT_EXTREMES
from slotwise.compiler.ir.building.builder import FREE_CASTS
from slotwise.compiler.ir.building.folding import constant_of
from slotwise.compiler.ir.dialects.tensor_ext import GatherOp
from slotwise.compiler.ir.dialects.values import dtype_of, is_float, shape_of
from slotwise.compiler.ir.evaluate.elementwise import ROUNDINGS, evaluate_elementwise, reads_unsigned
from slotwise.specs import integer_range

_MONOTONE = {
    *INCREASING,
    *FREE_CASTS,
    *(f"arith.{name}" for name in ("subi", "subf", "muli", "mulf", "negf", "fptosi")),
}
_MONOTONE_IN_FIRST = {f"arith.{name}" for name in ("divf", "divsi", "floordivsi", "ceildivsi", "shrsi")}
_DOUBLE_EPSILON = float(np.finfo(float).eps)
_EXACT = {*ROUNDINGS, *FLOAT_EXTREMES}


class Step(NamedTuple):
    """One elementwise op of a trail."""

    op: Operation
    operands: Sequence[Array | None]  # its constants, laid out as the trail's value is, and None for the variable

    @property
    def sign(self) -> int:
        """1 if it changes no value, -1 if it only negates, and otherwise 0."""
        first, last = self.operands[0], self.operands[-1]
        constant = last if first is None else first
        if constant is None:
            return 1 if self.op.name in FREE_CASTS else -1 if self.op.name == "arith.negf" else 0
        if self.op.name in ("arith.muli", "arith.mulf"):
            return -bool((constant == -1).all())
        return -(self.op.name in ("arith.subi", "arith.subf") and last is None and not constant.any())

    def may_round(self, is_narrow: bool) -> bool:
        """Tells whether NumPy may round otherwise: it divides where this multiplies, and keeps to float32."""
        if self.sign or not is_float(self.op.results[0].type) or self.op.name in _EXACT:
            return False
        if self.op.name == "arith.mulf":
            return any((np.abs(np.frexp(each)[0]) % 0.5).any() for each in self.operands if each is not None)
        return is_narrow


@dataclass(frozen=True, eq=False)
class Trail:
    """A value as a monotone function of the elements of `root`. The arrays broadcast to the value's shape."""

    root: SSAValue
    index: Array  # the element of the root that each one comes from
    steps: Sequence[Step]
    epsilon: float = _DOUBLE_EPSILON  # of the floats that NumPy would take the steps in

    @cached_property
    def _rounding(self) -> list[bool]:
        return [step.may_round(self.epsilon > _DOUBLE_EPSILON) for step in self.steps]

    @property
    def may_round(self) -> bool:
        return any(self._rounding)

    @property
    def is_from_argument(self) -> bool:
        return isinstance(self.root.owner, Block)

    @property
    def sign(self) -> int:
        """1 if it holds the root's elements, -1 if it holds their negatives, and otherwise 0."""
        return int(np.prod([step.sign for step in self.steps]))

    @property
    def is_one_to_one(self) -> bool:
        keeps_kind = self.is_float == is_float(self.root.type)  # large integers share a float
        return keeps_kind and all(step.sign or step.op.name in ("arith.addi", "arith.subi") for step in self.steps)

    @property
    def is_float(self) -> bool:
        return is_float((self.steps[-1].op.results[0] if self.steps else self.root).type)

    def is_broadcast_to(self, shape: Shape) -> bool:
        """Tells whether it takes all of its root in order, and more than once to fill this shape."""
        size = math.prod(shape_of(self.root.type))
        return self.index.size == size < math.prod(shape) and bool((self.index.ravel() == np.arange(size)).all())

    def evaluate(self, elements: Array) -> Array:
        """Returns the value, if each of its places had this element of the root."""
        for op, operands in self.steps:
            elements = evaluate_elementwise(op, [elements if each is None else each for each in operands])
        return elements

    def enclose(self, elements: Array) -> tuple[Array, Array]:
        """Returns bounds on what NumPy would give in place of `evaluate`."""
        low = high = elements
        for step, may_round in zip(self.steps, self._rounding, strict=True):
            ends = [Trail(self.root, self.index, [step]).evaluate(each) for each in (low, high)]
            low, high = np.fmin(*ends), np.fmax(*ends)
            if may_round:
                is_sum = step.op.name in ("arith.addf", "arith.subf")  # whose constant is rounded too
                extra = sum(np.abs(each) for each in step.operands if each is not None and is_sum)
                low, high = (end + side * self.epsilon * (abs(end) + extra) for end, side in ((low, -1), (high, 1)))
        return low, high


class Trails:
    """Follows the values of one function back to the roots of their trails."""

    def __init__(self, secrets: Collection[SSAValue], intervals: Mapping[SSAValue, Interval]) -> None:
        self._secrets, self._intervals = secrets, intervals

    def find_root(self, value: SSAValue) -> SSAValue:
        """Returns the root of the value's trail, without the work of following each element."""
        return self._walk_back(value)[0]

    def follow(self, value: SSAValue, index: Array | None = None) -> Trail:
        """Returns the trail of the value, or of those of its elements that the index names."""
        root, ops = self._walk_back(value)
        index, steps = element_numbers(shape_of(value.type)) if index is None else index, []
        for op in ops:
            if isinstance(op, GatherOp):
                index = pick(op.index, index).astype(np.int64)
            else:
                constants = map(constant_of, op.operands)
                steps.append(Step(op, [None if each is None else widen(pick(each, index)) for each in constants]))
        return Trail(root, index, steps[::-1])

    def is_read_as_it_is(self, value: SSAValue, reader: Operation) -> bool:
        """Tells whether the op sees the value's true size: it is finite, and has not wrapped."""
        low, high = self._intervals[value].bounds()
        if is_float(value.type):
            return bool(np.isfinite([low, high]).all())
        least, most = integer_range(dtype := dtype_of(value.type))
        # As a float, the greatest int64 is one too large. The bound of a computed one has some slack on top.
        is_greatest = high == float(most)
        return dtype.kind == "i" and (0 if reads_unsigned(reader) else least) <= low and (high <= most or is_greatest)

    def skip_wrap(self, value: SSAValue) -> SSAValue:
        """Returns the integer that was narrowed and widened again to give the value, if it lost nothing by that."""
        op = value.owner
        is_widened = isinstance(op, Operation) and op.name in ("arith.extsi", "arith.extui")
        narrowing = op.operands[0].owner if is_widened and isinstance(op, Operation) else None
        if not (isinstance(narrowing, Operation) and narrowing.name == "arith.trunci"):
            return value
        before = narrowing.operands[0]
        is_same = before.type == value.type and self._intervals[before].bounds() == self._intervals[value].bounds()
        return before if is_same else value

    def _walk_back(self, value: SSAValue) -> tuple[SSAValue, list[Operation]]:
        ops = []
        while isinstance(op := value.owner, Operation):
            if (unwrapped := self.skip_wrap(value)) is not value:
                value = unwrapped
            elif operand := self._find_variable(op):
                ops.append(op)
                value = operand
            else:
                break
        return value, ops

    def _find_variable(self, op: Operation) -> SSAValue | None:
        """Returns the one operand that is no constant, if the op only moves it or is monotone in it."""
        if isinstance(op, GatherOp):
            return op.sources[0] if op.is_selection else None
        variables = [each for each in op.operands if constant_of(each) is None]
        if len(variables) != 1 or variables[0] not in self._secrets:
            return None
        is_monotone = op.name in _MONOTONE or (op.name in _MONOTONE_IN_FIRST and variables[0] is op.operands[0])
        is_sound = is_monotone and all(self.is_read_as_it_is(each, op) for each in (variables[0], op.results[0]))
        return variables[0] if is_sound else None


def pick(values: Array, index: Array) -> Array:
    """Returns the elements with these numbers, with size 1 along each axis on which they only repeat."""
    picked = np.asarray(values.ravel()[index])
    for axis in range(picked.ndim):
        if (picked == (first := picked.take([0], axis))).all():
            picked = first
    return picked
