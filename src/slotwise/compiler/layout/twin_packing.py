"""Finds a value that an op reads in two arrangements, such as `x` in `x + x.T`, and the layout that holds both.

If the value comes from arguments slot by slot, the client packs it both ways, and the server then moves nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array, take
from slotwise.compiler.ir.dialects.tensor_ext import GatherOp
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.layout.candidates import make_argument_layout, max_ciphertexts
from slotwise.fhe.layout import Layout
from slotwise.fhe.packing import repeat_period


def find_twin_layouts(
    value: SSAValue, layout: Layout, is_free: Callable[[SSAValue], bool], slots: int
) -> Iterator[tuple[SSAValue, Layout]]:
    """Yields each value under this one that is wanted in two arrangements, if this one has the given layout.

    It looks only through values that are free: secret, and without a layout so far.
    """
    index = layout.index(slots)
    wanted: dict[SSAValue, list[Array]] = {
        value: [np.concatenate([repeat_period(held, slots) for held in index.values()])]
    }
    for each in _list_users_first(value, is_free):
        tables, shape = wanted.pop(each, []), shape_of(each.type)
        if len(tables) == 2 and 2 * len(index) <= max_ciphertexts(shape, slots):
            if twin := make_argument_layout(shape, np.concatenate(tables), slots):
                yield each, twin
        elif len(tables) == 1 and isinstance(op := each.owner, Operation):
            moved = op.by_source() if isinstance(op, GatherOp) else ((operand, None) for operand in op.operands)
            for source, picks in (pair for pair in moved if is_free(pair[0])):
                table = tables[0] if picks is None else take(picks.ravel(), tables[0], -1)
                if not any(np.array_equal(table, other) for other in wanted.setdefault(source, [])):
                    wanted[source].append(table)


def may_have_twins(value: SSAValue, is_free: Callable[[SSAValue], bool]) -> bool:
    """Tells whether a gather under the value reads a tensor that something else under it reads too."""
    values = _list_users_first(value, is_free)
    readers = [
        (op, operand) for each in values if isinstance(op := each.owner, Operation) for operand in {*op.operands}
    ]
    operands = [operand for _, operand in readers]
    return any(
        isinstance(op, GatherOp)
        and is_free(operand)
        and operands.count(operand) > 1
        and math.prod(shape_of(operand.type)) > 1
        for op, operand in readers
    )


def _list_users_first(value: SSAValue, is_free: Callable[[SSAValue], bool]) -> list[SSAValue]:
    """Returns the value and the free ones under it, each before all that it reads."""
    order: dict[SSAValue, None] = {}
    stack = [(value, False)]
    while stack:
        each, is_ready = stack.pop()
        if is_ready:
            order[each] = None
        elif each not in order and is_free(each):
            operands = each.owner.operands if isinstance(each.owner, Operation) else ()
            stack += [(each, True), *((operand, False) for operand in operands)]
    return list(order)[::-1]
