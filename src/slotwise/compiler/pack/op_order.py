"""Puts the ops of a packed function in an order that keeps few vectors live.

Each op comes just before its first use. But a server holds a kept input from the first op that reads it to the last,
and there may be more of those than fit its memory. So the ops that read one come together, where little else is
needed for that, each followed by the sum that takes its result. A table that meets several queries is then read once.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from xdsl.ir import Block, Operation, SSAValue

from slotwise.compiler.ir.dialects import slots

_FEW_OPS = 4  # that may be brought forward for one


def append_in_order(block: Block, results: Sequence[SSAValue], kept: Collection[SSAValue]) -> None:
    """Appends the ops that the results need, which must belong to no block."""
    order = [*_list_missing(results)]
    needed, unread = set(order), set(kept)

    def bring_forward(op: Operation) -> bool:
        if op not in needed or op.parent or len(ops := [*islice(_list_missing(op.results), _FEW_OPS + 1)]) > _FEW_OPS:
            return False
        block.add_ops(ops)
        return True

    for op in (op for op in order if op.parent is None):
        block.add_op(op)
        for value in (each for each in op.operands if each in unread):
            unread.remove(value)
            for reader in [use.operation for use in value.uses][::-1]:
                if bring_forward(reader) and isinstance(
                    user := reader.results[0].get_user_of_unique_use(), slots.AddOp
                ):
                    bring_forward(user)


def _list_missing(values: Sequence[SSAValue]) -> Iterator[Operation]:
    """Yields the ops without a block that the values need, each just before its first use."""
    stack, done = [(value, False) for value in reversed(values)], set[Operation]()
    while stack:
        value, ready = stack.pop()
        if isinstance(op := value.owner, Operation) and op.parent is None and op not in done:
            if ready:
                done.add(op)
                yield op
            else:
                stack += [(value, True), *((operand, False) for operand in reversed(op.operands))]
