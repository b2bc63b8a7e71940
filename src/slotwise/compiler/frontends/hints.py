"""Tells the compiler what NumPy cannot: a range, or that weights must stay hidden. Plain arrays pass through."""

from __future__ import annotations

from typing import Any

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.numpy.stand_ins import is_stand_in, role_of
from slotwise.compiler.frontends.numpy.traced import Traced
from slotwise.compiler.ir.dialects.nonlinear import AssumeOp, OpaqueOp

Tensor = Any  # a NumPy array if it is known at compile time, and a traced one if not


def assume_range(values: Tensor, low: float, high: float) -> Tensor:
    """States a range. For integers it must be a fact, and for floats it is checked at each call."""
    if is_stand_in(values):
        return role_of(values).runner.run(assume_range, values, low, high)
    return values.apply(AssumeOp.name, values.lift(low), values.lift(high)) if isinstance(values, Traced) else values


def hide_weights(weights: Array, beside: Tensor) -> Tensor:
    """Returns the weights for a traced array, as a constant whose elements no layout or key may depend on."""
    if is_stand_in(beside):
        return role_of(beside).runner.run(hide_weights, weights, beside)
    return beside.lift(weights).apply(OpaqueOp.name) if isinstance(beside, Traced) else weights
