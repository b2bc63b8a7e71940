"""Moves an activation that never falls to after the maxima that read it: `max(f(a), f(b))` is `f(max(a, b))`.

So a ReLU before a max-pool comes after it. The errors of the pool's fits then pass through the ReLU, which removes all
those below zero, and the pool no longer picks the largest of the ReLU's errors.
"""

from __future__ import annotations

from collections.abc import Collection

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.compiler.analysis.intervals import INCREASING
from slotwise.compiler.approximate.expressions import FLOAT_EXTREMES, is_nonlinear
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.building.folding import constant_of, remove_dead, uniform_value_of
from slotwise.compiler.ir.dialects.functions import only_generic, secret_values
from slotwise.compiler.ir.dialects.tensor_ext import GatherOp
from slotwise.compiler.ir.dialects.values import element_of, location_of


def pool_first(function: FuncOp) -> None:
    """Moves each activation that only a pool reads to after that pool, in place."""
    block, builder = only_generic(function).body.block, TensorBuilder(Block(), secret_values(function))
    while activation := next((op for op in block.ops if _can_move(op, builder.secrets)), None):
        # Each value that is made from the activation, and the same one made from its argument.
        before: dict[SSAValue, SSAValue] = {
            activation.results[0]: next(each for each in activation.operands if each in builder.secrets)
        }
        pooling = _list_pooling_ops(activation)
        for op in pooling:
            builder.block, builder.location = Block(), location_of(op)
            before[op.results[0]] = pooled = builder.append(op.clone(dict(before)))
            builder.location, result = location_of(activation), op.results[0]
            operands = [
                pooled if each in builder.secrets else _to_scalar(builder, each) for each in activation.operands
            ]
            if outside := [use for use in result.uses if use.operation not in pooling]:
                moved = builder.elementwise(activation.name, operands)
                for use in outside:
                    use.operation.operands[use.index] = moved
            Rewriter.inline_block(builder.block, InsertPoint.before(op))
        remove_dead(block)


def _can_move(op: Operation, secrets: Collection[SSAValue]) -> bool:
    """Tells whether the op is such an activation, and only a pool reads it."""
    if op.name not in INCREASING or not is_nonlinear(op) or sum(each in secrets for each in op.operands) != 1:
        return False
    if any(uniform_value_of(each) is None for each in op.operands if each not in secrets):
        return False
    pooling = _list_pooling_ops(op)
    return bool(pooling) and all(use.operation in pooling for use in op.results[0].uses)


def _list_pooling_ops(activation: Operation) -> list[Operation]:
    """Returns in order the extremes that read nothing but the activation, and the gathers between them.

    A gather that something else reads too ends the pool. It keeps the activation, so no extreme of it may move.
    """
    shared: set[Operation] = set()
    while True:
        ops = _follow_pool(activation, shared)
        extremes = {op for op in ops if op.name in FLOAT_EXTREMES}
        gathers = (op for op in ops if op not in extremes)
        if not (found := {op for op in gathers if any(use.operation not in extremes for use in op.results[0].uses)}):
            return ops
        shared |= found


def _follow_pool(activation: Operation, skipped: Collection[Operation]) -> list[Operation]:
    """Returns in order the extremes and the gathers that are made from the activation alone, by none of `skipped`."""
    values, ops = {activation.results[0]}, list[Operation]()
    later = activation.next_op
    while later:
        picks = isinstance(later, GatherOp) and later.index.min() >= 0 and later not in skipped
        if (picks or later.name in FLOAT_EXTREMES) and values.issuperset(later.operands):
            values.update(later.results)
            ops.append(later)
        later = later.next_op
    return ops


def _to_scalar(builder: TensorBuilder, value: SSAValue) -> SSAValue:
    constant = constant_of(value)
    assert constant is not None
    return builder.constant(constant.ravel()[:1].reshape(()), element_of(value.type))
