"""Builds arithmetic on 64-bit integers, and keeps the range of all that it emits."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from xdsl.dialects.builtin import IntegerAttr, i1, i64
from xdsl.ir import Block, Operation, SSAValue

from slotwise.base.arrays import Array, element_numbers
from slotwise.compiler.analysis.intervals import Interval, interval_of
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.dialects.arith import CmpiOp, cast_between
from slotwise.compiler.ir.dialects.values import element_of, shape_of
from slotwise.specs import Bounds

EXACT = 2**52  # below this, a double holds every integer


class IntegerBuilder(TensorBuilder):
    """A builder into a block of its own, which adds the interval of each new value to `intervals`."""

    def __init__(self, secrets: Iterable[SSAValue], intervals: dict[SSAValue, Interval]) -> None:
        super().__init__(Block(), secrets)
        self.intervals = intervals

    def append(self, op: Operation) -> SSAValue:
        value = super().append(op)
        if value not in self.intervals and isinstance(new := value.owner, Operation):
            self.intervals[value] = interval_of(new, [self.intervals[each] for each in new.operands])
        return value

    def bounds(self, value: SSAValue) -> Bounds:
        return self.intervals[value].bounds()

    def integers(self, values: Array | float) -> SSAValue:
        """Appends a constant of i64."""
        return self.constant(np.asarray(values), i64)

    def scale(self, value: SSAValue, factor: int) -> SSAValue:
        """Appends a product with a constant, or raises `OverflowError` if a double cannot hold that."""
        if abs(factor) >= EXACT:
            raise OverflowError
        return self.arithmetic("mul", value, self.integers(factor))

    def compare(self, relation: str, a: SSAValue, b: SSAValue) -> SSAValue:
        """Appends `eq`, `lt` and so on, for signed integers."""
        predicate = CmpiOp.PREDICATES.index(relation if relation in ("eq", "ne") else f"s{relation}")
        return self.elementwise(CmpiOp.name, [a, b], i1, {"predicate": IntegerAttr(predicate, i64)})

    def spread(self, value: SSAValue, axis: int, count: int) -> SSAValue:
        """Repeats the value along a new axis."""
        return self.gather([value], np.expand_dims(element_numbers(shape_of(value.type)), axis).repeat(count, axis))

    def sum(self, value: SSAValue, axis: int) -> SSAValue:
        """Appends the sum along one axis."""
        labels = range(len(shape_of(value.type)))
        return self.contract([value], [labels], [each for each in labels if each != labels[axis]])

    def cast_to_i64(self, value: SSAValue, unsigned: bool) -> SSAValue:
        element = element_of(value.type)
        return value if element == i64 else self.elementwise(cast_between(element, i64, unsigned), [value], i64)
