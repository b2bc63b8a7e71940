"""Writes the `slots` ops of a polynomial or a look-up, for one ciphertext.

Constant terms are added only to the slots in use. So where the others hold zero they stay so, and the coefficients need
no masks.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import f64, i64
from xdsl.ir import SSAValue

from slotwise.base.arrays import Array
from slotwise.compiler.ir.building.folding import constant_op
from slotwise.compiler.ir.dialects import slots
from slotwise.compiler.ir.dialects.values import shaped_type, to_dense_attribute
from slotwise.compiler.layout.linear_kernel import OutputKernel
from slotwise.compiler.pack.slot_builder import SlotBuilder, Vector
from slotwise.fhe.approximant import Approximant
from slotwise.fhe.packing import repeat_period
from slotwise.fhe.polynomial_evaluation import evaluate_polynomial


def emit_polynomial(builder: SlotBuilder, vector: Vector, used: Array, approximant: Approximant) -> Vector:
    """Emits the approximant of the `used` slots of a vector, between two `slots.boundary` ops.

    Junk would grow without bound outside the polynomial's range, so it is masked first.
    """
    arithmetic, scale = _SlotArithmetic(builder, used), approximant.scale
    if (vector.support & ~repeat_period(used, builder.count)).any():
        vector = builder.mul_public(vector, arithmetic.constant(np.asarray(scale)), arithmetic.index)
    else:
        vector = arithmetic.weighted_sum([vector], np.array([scale]))
    vector = arithmetic.plus(vector, np.asarray(approximant.shift))
    opening = slots.BoundaryOp(builder.value(vector), to_dense_attribute(approximant.points))
    values = [Vector(builder.emit(opening), repeat_period(used, builder.count))]
    for stage in approximant.stages:
        series = evaluate_polynomial(stage.coefficients, values[stage.source], arithmetic, chebyshev=True)
        values.append(series if stage.factor is None else arithmetic.mul(series, values[stage.factor]))
    return Vector(builder.emit(slots.BoundaryOp(builder.value(values[-1]))), values[-1].support)


def emit_lookup(builder: SlotBuilder, vector: Vector, used: Array, coefficients: Array) -> Vector:
    """Emits a look-up, as the polynomial that interpolates its table. Junk does no harm modulo a prime."""
    return evaluate_polynomial(coefficients, vector, _SlotArithmetic(builder, used), chebyshev=False)


class _SlotArithmetic:
    """The operations that evaluating a polynomial takes, on vectors of which only some slots are in use."""

    def __init__(self, builder: SlotBuilder, used: Array) -> None:
        self.builder, self.index = builder, np.zeros(1, np.int64) if used.all() else np.where(used, 0, -1)
        self.mul, self.add, self.sub = builder.mul, builder.add, builder.sub

    def constant(self, values: Array) -> SSAValue:
        return self.builder.emit(
            constant_op(values, shaped_type((values.size,), f64 if values.dtype.kind == "f" else i64))
        )

    def plus(self, a: Vector, constant: Array) -> Vector:
        return self.builder.add_public(a, self.constant(constant), self.index) if constant else a

    def weighted_sum(self, values: Sequence[Vector], weights: Array) -> Vector:
        if not values:
            return self.builder.zero
        rows = np.arange(len(values))
        block = OutputKernel(rows, 0 * rows, rows[:, None], (), np.ones(1, bool))
        return self.builder.emit_kernel(block, dict(enumerate(values)), self.constant(weights), 0)
