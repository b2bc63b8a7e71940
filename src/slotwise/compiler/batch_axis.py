"""Finds a program's batch axis, so that a shorter batch can run as the first rows of a full one.

That is right if each row of every result comes from the same row of the batched arguments alone, and if the function
computes those rows in the same way when it is given no others. `x - x.mean(0)` fails the first test. `x / len(x)` and
`y[-1] = 0` fail the second, which `short_batches` makes for each row count.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, reduce
from itertools import groupby

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array, Shape, take
from slotwise.compiler.frontends.source import Source
from slotwise.compiler.ir.dialects.functions import only_generic, terminator
from slotwise.compiler.ir.dialects.secret import plain_type
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.ir.evaluate.elementwise import is_elementwise
from slotwise.compiler.short_batches import find_short_counts
from slotwise.signature import Batch

_NO_ROW = np.iinfo(np.int32).max


def make_batch_finder(source: Source, normalised: FuncOp) -> Callable[[], Batch]:
    """Returns a function that finds the program's short batches. It does its work at the first call."""
    lengths = {shape_of(plain_type(type))[:1] for type in normalised.function_type.outputs}
    rows = next(iter(lengths.pop()), 0)
    if lengths or rows < 2 or not source.function:
        return Batch
    specs, function = source.specs, normalised.clone()

    @cache
    def find_batch() -> Batch:
        candidates = (number for number, spec in enumerate(specs) if spec.shape[:1] == (rows,))
        numbers = tuple(number for number in candidates if _keeps_rows_apart(function, number))
        # A vector is one example, unless the program says otherwise.
        if not any(len(specs[number].shape) > 1 or source.declares_batch for number in numbers):
            return Batch()
        counts = find_short_counts(source, numbers, rows)
        return Batch(numbers, _list_gaps(counts, rows)) if counts else Batch()

    return find_batch


def _list_gaps(counts: set[int], rows: int) -> tuple[tuple[int, int], ...]:
    """Returns the first and the last of each run of row counts that are missing."""
    runs = ([*run] for is_shown, run in groupby(range(1, rows), counts.__contains__) if not is_shown)
    return tuple((run[0], run[-1]) for run in runs)


def _keeps_rows_apart(function: FuncOp, number: int) -> bool:
    """Returns whether each row of the results reads only the same row of this argument.

    It follows the first row that each element depends on, and then the last.
    """
    generic = only_generic(function)
    inner = dict(zip(generic.inputs, generic.body.block.args, strict=True))
    argument = inner.get(function.args[number], function.args[number])
    for sign in (1, -1):
        least: dict[SSAValue, Array] = {argument: sign * _row_numbers(shape_of(argument.type))}
        for op in generic.body.block.ops:
            if not least.keys().isdisjoint(value for nested in op.walk() for value in nested.operands):
                operands = [least.get(v, np.broadcast_to(_NO_ROW, shape_of(v.type))) for v in op.operands]
                least |= {
                    result: np.broadcast_to(_propagate_least_row(op, operands), shape_of(result.type))
                    for result in op.results
                }
        found = [least[value] for value in terminator(generic.body.block).operands if value in least]
        if not all(((rows == sign * _row_numbers(rows.shape)) | (rows == _NO_ROW)).all() for rows in found):
            return False
    return True


def _row_numbers(shape: Shape) -> Array:
    return np.broadcast_to(np.indices(shape, np.int32, sparse=True)[0], shape)


def _propagate_least_row(op: Operation, operands: list[Array]) -> Array:
    if isinstance(op, GatherOp):
        return take(np.concatenate([each.ravel() for each in operands]), op.index, _NO_ROW)
    if isinstance(op, ContractOp):
        return reduce(np.minimum, (_least_row_of_factor(op, *pair) for pair in zip(operands, op.labels, strict=True)))
    return reduce(np.minimum, operands) if is_elementwise(op) else np.asarray(-_NO_ROW)


def _least_row_of_factor(op: ContractOp, least: Array, labels: list[int]) -> Array:
    loops, kept = sorted(set(labels)), len(shape_of(op.result.type))
    in_order = np.einsum(least, labels, loops)
    reduced = in_order.min(axis=tuple(axis for axis, loop in enumerate(loops) if loop >= kept))
    return np.asarray(reduced.reshape([op.sizes[loop] if loop in loops else 1 for loop in range(kept)]))
