"""Lowers the quotients and selects that the builder deferred, since their operands come from integers."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.dialects.values import location_of


def lower_deferred_ops(block: Block, secrets: Iterable[SSAValue], kept: Collection[Operation] = ()) -> None:
    """Writes each deferred quotient and select as sums and products, in place, except those that are `kept`."""
    builder = TensorBuilder(Block(), secrets)
    for op in [op for op in block.ops if op not in kept and builder.can_lower(op.name, op.operands)]:
        builder.block, builder.location = Block(), location_of(op)
        value = builder.lower(op.name, op.operands)
        Rewriter.inline_block(builder.block, InsertPoint.before(op))
        Rewriter.replace_op(op, [], [value])
