"""Follows the rows of a batch through a function in normal form, element by element."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import IntegerAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue

from slotwise.base.arrays import Array, Shape, join_flat, take
from slotwise.compiler.ir.dialects.functions import argument_attributes, inner_arguments, only_generic, terminator
from slotwise.compiler.ir.dialects.secret import plain_type
from slotwise.compiler.ir.dialects.tensor_ext import CODED, ContractOp, GatherOp, SortOp
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.ir.evaluate.elementwise import is_elementwise

NO_ROW = np.iinfo(np.int32).max


class BatchAxis(NamedTuple):
    """A first axis that all results share with some arguments, where row i of a result reads only row i of those."""

    rows: int = 0
    arguments: tuple[int, ...] = ()


def find_batch_axis(function: FuncOp, declares_batch: bool) -> BatchAxis:
    """Returns the function's batch axis, or one of no rows. A vector is one example, unless a batch is declared."""
    lengths = {shape_of(plain_type(type))[:1] for type in function.function_type.outputs}
    rows, shapes = next(iter(lengths.pop()), 0), [shape_of(plain_type(each.type)) for each in function.args]
    if lengths or rows < 2:
        return BatchAxis()
    candidates = [number for number, shape in enumerate(shapes) if shape[:1] == (rows,)]
    if not (declares_batch or any(len(shapes[number]) > 1 for number in candidates)):
        return BatchAxis()
    numbers = tuple(number for number in candidates if _keeps_rows_apart(function, number))
    is_batch = any(len(shapes[number]) > 1 or declares_batch for number in numbers)
    return BatchAxis(rows, numbers) if is_batch else BatchAxis()


def trace_first_rows(function: FuncOp, numbers: Iterable[int], sign: int = 1) -> dict[SSAValue, Array]:
    """Returns the first row of these arguments that each element depends on, or `NO_ROW`.

    With a `sign` of -1 it is the last row, negated. A value that depends on none of the arguments is left out.
    """
    generic, arguments, attributes = only_generic(function), inner_arguments(function), argument_attributes(function)
    least: dict[SSAValue, Array] = {
        arguments[at]: sign * _row_numbers(shape_of(arguments[at].type), _find_row_axis(attributes[at]))
        for at in numbers
    }
    for op in generic.body.block.ops:
        if not least.keys().isdisjoint(value for nested in op.walk() for value in nested.operands):
            operands = [least.get(value, np.broadcast_to(NO_ROW, shape_of(value.type))) for value in op.operands]
            least |= {
                result: np.broadcast_to(_propagate_least_row(op, operands), shape_of(result.type))
                for result in op.results
            }
    return least


def _keeps_rows_apart(function: FuncOp, number: int) -> bool:
    """Returns whether each row of the results reads only the same row of this argument."""
    results = terminator(only_generic(function).body.block).operands
    for sign in (1, -1):
        least = trace_first_rows(function, [number], sign)
        found = [least[value] for value in results if value in least]
        if not all(((rows == sign * _row_numbers(rows.shape)) | (rows == NO_ROW)).all() for rows in found):
            return False
    return True


def _find_row_axis(attributes: Mapping[str, Attribute]) -> int:
    return axis.value.data if isinstance(axis := attributes.get(CODED), IntegerAttr) else 0


def _row_numbers(shape: Shape, axis: int = 0) -> Array:
    return np.broadcast_to(np.indices(shape, np.int32, sparse=True)[axis], shape)


def _propagate_least_row(op: Operation, operands: list[Array]) -> Array:
    if isinstance(op, GatherOp):
        return take(join_flat(operands), op.index, NO_ROW)
    if isinstance(op, ContractOp):
        return reduce(np.minimum, (_least_row_of_factor(op, *pair) for pair in zip(operands, op.labels, strict=True)))
    if isinstance(op, SortOp):
        return np.asarray(operands[0].min(-1, keepdims=True))
    return reduce(np.minimum, operands) if is_elementwise(op) else np.asarray(-NO_ROW)


def _least_row_of_factor(op: ContractOp, least: Array, labels: list[int]) -> Array:
    loops, kept = sorted(set(labels)), len(shape_of(op.result.type))
    in_order = np.einsum(least, labels, loops)
    reduced = in_order.min(axis=tuple(axis for axis, loop in enumerate(loops) if loop >= kept))
    return np.asarray(reduced.reshape([op.sizes[loop] if loop in loops else 1 for loop in range(kept)]))
