"""Takes a last constant factor off each float result. CKKS applies it to the result's scale, for no level."""

from __future__ import annotations

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.building.folding import constant_of, remove_dead
from slotwise.compiler.ir.dialects.functions import only_generic, secret_values, terminator
from slotwise.compiler.ir.dialects.states import find_states
from slotwise.compiler.ir.dialects.values import element_of, location_of
from slotwise.compiler.normalize.fold_factors import FLOAT_CASTS, is_moderate_factor


def take_result_factors(function: FuncOp) -> list[float]:
    """Removes the factors from a function in normal form, and returns one for each result.

    Each is positive, and a sign stays behind. A State keeps its factor, since its scale must be its argument's.
    """
    block, secrets = only_generic(function).body.block, secret_values(function)
    states = len(find_states(function))
    factors = [1.0] * states + [_take_factor(value, secrets) for value in terminator(block).operands[states:]]
    remove_dead(block)
    return factors


def _take_factor(value: SSAValue, secrets: set[SSAValue]) -> float:
    op = value.owner
    if not (isinstance(op, Operation) and value in secrets and value.has_one_use()):
        return 1.0
    if op.name in FLOAT_CASTS:
        return _take_factor(op.operands[0], secrets)
    for number, operand in enumerate(op.operands if op.name == "arith.mulf" else ()):
        if (constant := constant_of(operand)) is None or (constant != (factor := float(constant.flat[0]))).any():
            continue
        if factor % 1 and is_moderate_factor(abs(factor)):
            builder = TensorBuilder(Block(), secrets)
            builder.location = location_of(op)
            op.operands[number] = builder.constant(np.sign(constant), element_of(operand.type))
            Rewriter.inline_block(builder.block, InsertPoint.before(op))
            return abs(factor)
    return 1.0
