"""Lets a mean by group compile from bounds alone, though a group may be empty.

Its divisor is a count, which is 0 or at least 1. It is assumed to be at least 1, and a call that breaks this is
refused, as for any other assumption. NumPy's result would be NaN.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import f64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.compiler.analysis.intervals import all_intervals
from slotwise.compiler.approximate.integer_builder import IntegerBuilder
from slotwise.compiler.approximate.lattices import Lattices
from slotwise.compiler.ir.building.builder import FREE_CASTS
from slotwise.compiler.ir.building.folding import remove_dead
from slotwise.compiler.ir.dialects.functions import only_generic, secret_values
from slotwise.compiler.ir.dialects.nonlinear import AssumeOp
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import element_of, location_of
from slotwise.specs import Spec


def assume_groups_are_not_empty(function: FuncOp, specs: Sequence[Spec]) -> None:
    """Puts an assumption on each divisor that is a count, in place: that it is not zero."""
    block, secrets = only_generic(function).body.block, secret_values(function)
    divisions = [op for op in block.ops if op.name == "arith.divf" and op.operands[1] in secrets]
    if not (divisions := [op for op in divisions if element_of(op.results[0].type) == f64 and _is_sum(op.operands[1])]):
        return
    lattices = Lattices(builder := IntegerBuilder(secrets, all_intervals(function, specs)))
    for op in divisions:
        builder.location, (low, high) = location_of(op), builder.bounds(divisor := op.operands[1])
        if low == 0 < high and (ratio := lattices.find(divisor)) and not ratio.denominator:
            ends = (builder.constant(np.asarray(float(end)), f64) for end in (ratio.step, high))
            op.operands[1] = builder.elementwise(AssumeOp.name, [divisor, *ends])
        for new in list(builder.block.ops):
            Rewriter.insert_op(builder.block.detach_op(new), InsertPoint.before(op))
    remove_dead(block)


def _is_sum(value: SSAValue) -> bool:
    while isinstance(op := value.owner, Operation) and (op.name in FREE_CASTS or isinstance(op, GatherOp)):
        value = op.operands[0]
    return isinstance(value.owner, ContractOp)
