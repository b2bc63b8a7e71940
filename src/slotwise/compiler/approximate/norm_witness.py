"""Checks at run time that the argument of each fit for `agreement` is between -1 and 1.

Those fits have ranges so wide that nearly all their arguments `u` lie near the middle. So the witness adds up `u**8`,
which is next to nothing there, and over the limit for one element at an end.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from slotwise.compiler.analysis.depths import remaining_depths
from slotwise.compiler.analysis.rows import BatchAxis
from slotwise.compiler.checks.witnesses import PlannedWitness, Term, WitnessWriter
from slotwise.compiler.ir.dialects.functions import only_generic
from slotwise.compiler.ir.dialects.nonlinear import PolynomialOp
from slotwise.fhe.approximant import POINTS, Approximant, Stage

NORM_SQUARINGS, NORM_LIMIT = 3, 0.8  # of the units' witness. The rest up to 1 is for its noise.
# As a `polynomial` op it takes no level, masks any junk, and lets the schedule put off what follows to a lower level.
MASKING_IDENTITY = Approximant((Stage(np.array([0.0, 1.0])),), np.linspace(-1, 1, POINTS))
_LEVELS_TO_WAIT = 8  # that must follow a value, for its term to be put off


def add_norm_witness(function: FuncOp, batch: BatchAxis, values: Sequence[SSAValue]) -> PlannedWitness:
    """Adds the witness that every element of these values is between -1 and 1."""
    writer, terms = WitnessWriter(function, batch), []
    builder = writer.builder
    remaining = remaining_depths(only_generic(function).body.block, builder.secrets)
    for value in values:
        writer.move_to(value)
        power = _find_square(value) or builder.arithmetic("mul", value, value)
        if remaining[value] >= _LEVELS_TO_WAIT:
            power = builder.append(PolynomialOp(power, MASKING_IDENTITY))
        for _ in range(NORM_SQUARINGS - 1):
            power = builder.arithmetic("mul", power, power)
        terms.append(Term(power, value))
    return writer.finish("range", terms, NORM_LIMIT, 1 - NORM_LIMIT)


def _find_square(value: SSAValue) -> SSAValue | None:
    users = (use.operation for use in value.uses)
    return next((op.results[0] for op in users if op.name == "arith.mulf" and {*op.operands} == {value}), None)
