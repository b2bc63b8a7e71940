"""A builder with the few steps that every way to sort is made of."""

from __future__ import annotations

import numpy as np
from xdsl.dialects.builtin import IntegerAttr, i1, i64
from xdsl.ir import SSAValue

from slotwise.base.arrays import Array, element_numbers
from slotwise.compiler.approximate.integer_builder import IntegerBuilder
from slotwise.compiler.encode.casts import emit_assumption, emit_cast
from slotwise.compiler.ir.dialects.arith import CmpfOp
from slotwise.compiler.ir.dialects.nonlinear import BeatsOp
from slotwise.compiler.ir.dialects.values import is_float, shape_of


class SortBuilder(IntegerBuilder):
    def test(self, relation: str, a: SSAValue, b: SSAValue) -> SSAValue:
        """Appends `gt` or `eq` of integers or of floats, as a 0 or a 1 of i64."""
        if not is_float(a.type):
            return emit_cast(self, self.compare(relation, a, b), i64)
        predicate = IntegerAttr(CmpfOp.PREDICATES.index(f"o{relation}"), i64)
        return emit_cast(self, self.elementwise(CmpfOp.name, [a, b], i1, {"predicate": predicate}), i64)

    def is_under(self, ranks: SSAValue, limits: Array) -> SSAValue:
        """Appends a comparison of ranks that becomes a step, and never a table."""
        return emit_cast(self, self.elementwise(BeatsOp.name, [self.integers(limits), ranks], i1), i64)

    def spread(self, value: SSAValue, axis: int, count: int) -> SSAValue:
        """Repeats the value along a new axis."""
        return self.gather([value], np.expand_dims(element_numbers(shape_of(value.type)), axis).repeat(count, axis))

    def sum(self, value: SSAValue, axis: int) -> SSAValue:
        labels = range(len(shape_of(value.type)))
        return self.contract([value], [labels], [each for each in labels if each != labels[axis]])

    def assume(self, value: SSAValue, low: float, high: float) -> SSAValue:
        return emit_assumption(self, value, low, high)
