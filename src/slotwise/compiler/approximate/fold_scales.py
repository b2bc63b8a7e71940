"""Moves the factor that brings a polynomial's argument between -1 and 1 into earlier weights, which saves its level."""

from __future__ import annotations

from collections import Counter

import numpy as np
from xdsl.dialects.builtin import FloatAttr, f64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.compiler.analysis.linear_ops import count_levels
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.building.folding import remove_dead
from slotwise.compiler.ir.dialects.functions import only_generic, secret_values
from slotwise.compiler.ir.dialects.nonlinear import PolynomialOp
from slotwise.compiler.ir.dialects.values import location_of
from slotwise.compiler.normalize.fold_factors import find_free_scaling

_MAX_DISTANCE = 4  # sums between a polynomial and the weights
_SUMS = ("arith.addf", "arith.subf")


def fold_scales(function: FuncOp) -> None:
    """Rewrites the function in place. Each polynomial stays the same op."""
    block, builder = only_generic(function).body.block, TensorBuilder(Block(), secret_values(function))
    depths: dict[SSAValue, int] = {}

    def record_depth(op: Operation) -> None:
        if builder.secrets.intersection(op.results):
            depths[op.results[0]] = max(depths.get(value, 0) for value in op.operands) + count_levels(
                op, builder.secrets
            )

    def scale_value(value: SSAValue, factor: float, depth: int, distance: int) -> SSAValue | None:
        """Returns `factor * value`, if that adds no depth.

        A term that is less deep than the sum, as a residual is, has a level to spare.
        """
        if scaling := find_free_scaling(Counter([value]), np.asarray(factor), builder.secrets):
            return scaling.build(builder)
        if value not in builder.secrets or depths.get(value, 0) < depth:
            return builder.arithmetic("mul", value, builder.constant(np.asarray(factor), f64))
        if distance and isinstance(op := value.owner, Operation) and op.name in _SUMS and value.has_one_use():
            terms = [term for operand in op.operands if (term := scale_value(operand, factor, depth, distance - 1))]
            return builder.elementwise(op.name, terms) if len(terms) == 2 else None
        return None

    for op in list(block.ops):
        record_depth(op)
        if isinstance(op, PolynomialOp) and op.approximant.scale % 1:
            builder.block, builder.location = Block(), location_of(op)
            if argument := scale_value(op.value, op.approximant.scale, depths.get(op.value, 0), _MAX_DISTANCE):
                op.operands, op.scale = [argument], FloatAttr(1.0, f64)
                for each in (*builder.block.ops, op):
                    record_depth(each)
                Rewriter.inline_block(builder.block, InsertPoint.before(op))
                remove_dead(block)
            else:
                builder.block.erase(safe_erase=False)
