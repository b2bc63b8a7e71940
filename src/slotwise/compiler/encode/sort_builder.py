"""Builds the few steps that every way to sort is made of."""

from __future__ import annotations

from xdsl.dialects.builtin import IntegerAttr, i1, i64
from xdsl.ir import SSAValue

from slotwise.base.arrays import Array
from slotwise.compiler.approximate.integer_builder import IntegerBuilder
from slotwise.compiler.encode.casts import emit_assumption, emit_cast
from slotwise.compiler.ir.dialects.arith import CmpfOp
from slotwise.compiler.ir.dialects.nonlinear import BeatsOp
from slotwise.compiler.ir.dialects.values import is_float


class SortBuilder(IntegerBuilder):
    """An `IntegerBuilder` whose comparisons give integers, which can be counted."""

    def test(self, relation: str, a: SSAValue, b: SSAValue) -> SSAValue:
        """Appends `gt` or `eq` of integers or of floats, as a 0 or a 1 of i64."""
        if not is_float(a.type):
            return emit_cast(self, self.compare(relation, a, b), i64)
        predicate = IntegerAttr(CmpfOp.PREDICATES.index(f"o{relation}"), i64)
        return emit_cast(self, self.elementwise(CmpfOp.name, [a, b], i1, {"predicate": predicate}), i64)

    def is_under(self, ranks: SSAValue, limits: Array) -> SSAValue:
        """Appends a comparison of ranks that becomes a step, and never a table."""
        return emit_cast(self, self.elementwise(BeatsOp.name, [self.integers(limits), ranks], i1), i64)

    def assume(self, value: SSAValue, low: float, high: float) -> SSAValue:
        return emit_assumption(self, value, low, high)
