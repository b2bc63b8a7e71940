"""Appends the casts and the assumed ranges that both the circuits of codes and those of sorts need."""

from __future__ import annotations

import numpy as np
from xdsl.ir import Attribute, SSAValue

from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.dialects.arith import cast_between
from slotwise.compiler.ir.dialects.nonlinear import AssumeOp
from slotwise.compiler.ir.dialects.values import dtype_of, element_of
from slotwise.specs import integer_range


def emit_cast(builder: TensorBuilder, value: SSAValue, element: Attribute) -> SSAValue:
    """Returns the value with this element type. A boolean or an unsigned integer is widened with zeros."""
    if (source := element_of(value.type)) == element:
        return value
    return builder.elementwise(cast_between(source, element, dtype_of(source).kind in "bu"), [value], element)


def emit_assumption(builder: TensorBuilder, value: SSAValue, low: float, high: float) -> SSAValue:
    """States the range of an integer, which intervals would take for far wider. One beyond its type is left."""
    least, most = integer_range(dtype_of(value.type))
    if not least <= low <= high <= most:
        return value
    ends = (builder.constant(np.asarray(int(end)), element_of(value.type)) for end in (low, high))
    return builder.elementwise(AssumeOp.name, [value, *ends])
