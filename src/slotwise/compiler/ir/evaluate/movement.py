"""Evaluates the ops that only move elements.

Run on tensors of element numbers, each gives the index of its `gather`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from xdsl.dialects import tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Attribute, Operation

from slotwise.base.arrays import Array, Shape, join_flat, take
from slotwise.compiler.ir.dialects import tensor_ext
from slotwise.compiler.ir.dialects.values import shape_of, to_integers
from slotwise.errors import SourceError

# How many of the leading operands hold elements. The rest are indices and sizes. None stands for all of them.
DATA_OPERANDS: dict[str, int | None] = {
    "tensor.cast": 1,
    "tensor.collapse_shape": 1,
    "tensor.expand_shape": 1,
    "tensor.reshape": 1,
    "tensor.extract": 1,
    "tensor.extract_slice": 1,
    "tensor.splat": 1,
    "tensor.insert": 2,
    "tensor.insert_slice": 2,
    "tensor.concat": None,
    "tensor.from_elements": None,
    "tensor_ext.rotate": 1,
    "tensor_ext.gather": None,
    "tensor_ext.assign_layout": 1,
    "tensor_ext.convert_layout": 1,
}


def evaluate_movement(op: Operation, operands: Sequence[Array]) -> Array:
    shape = shape_of(op.results[0].type)
    try:
        return np.asarray(_move(op, operands, shape)).reshape(shape)
    except (ValueError, IndexError) as error:
        raise SourceError(f"{op.name} does not fit its types: {error}", "Correct its shapes or its indices.") from None


def evaluate_pad(op: tensor.PadOp, source: Array, sizes: Sequence[Array], border: Array) -> Array:
    """Returns `source` in the middle of `border`, which has the result's shape."""
    dynamic = iter(sizes)
    low, high = _merge_static_and_dynamic(op.static_low, dynamic), _merge_static_and_dynamic(op.static_high, dynamic)
    shape = shape_of(op.result.type)
    if [*shape] != [sum(parts) for parts in zip(low, source.shape, high, strict=False)] or min(low + high) < 0:
        raise SourceError(f"this padding does not give {op.result.type}", "Correct its sizes.")
    result = border.copy()
    result[tuple(slice(start, start + size) for start, size in zip(low, source.shape, strict=True))] = source
    return result


def _move(op: Operation, operands: Sequence[Array], shape: Shape) -> Array:
    first = operands[0]
    match op:
        case tensor_ext.GatherOp():
            return take(join_flat(operands), op.index)
        case tensor_ext.RotateOp():
            return np.roll(first, -int(operands[1]), axis=-1)
        case tensor.ConcatOp():
            return np.concatenate(operands, op.dim.value.data)
        case tensor.FromElementsOp():
            return np.stack(operands)
        case tensor.SplatOp():
            return np.broadcast_to(first, shape)
        case tensor.ExtractOp():
            return first[_check_indices(operands[1:], first.shape)]
        case tensor.ExtractSliceOp():
            return first[_slice_indices(op, operands[1:], first.shape)]
        case tensor.InsertOp():
            result = operands[1].copy()
            result[_check_indices(operands[2:], shape)] = first
            return result
        case tensor.InsertSliceOp():
            result, window = operands[1].copy(), _slice_indices(op, operands[2:], shape)
            result[window] = first.reshape(result[window].shape)
            return result
    return first


def _check_indices(indices: Sequence[Array], shape: Shape) -> tuple[Array, ...]:
    """Returns the indices, and raises if one is outside the shape. NumPy would count a negative index from the end."""
    if any(((index < 0) | (index >= size)).any() for index, size in zip(indices, shape, strict=True)):
        raise IndexError(f"an index is outside the shape {shape}")
    return tuple(indices)


def _slice_indices(
    op: tensor.ExtractSliceOp | tensor.InsertSliceOp, operands: Sequence[Array], shape: Shape
) -> tuple[Array, ...]:
    dynamic = iter(operands)
    parts = [
        _merge_static_and_dynamic(static, dynamic) for static in (op.static_offsets, op.static_sizes, op.static_strides)
    ]
    return _check_indices(
        np.ix_(*(start + step * np.arange(size) for start, size, step in zip(*parts, strict=True))), shape
    )


def _merge_static_and_dynamic(static: Attribute, dynamic: Iterator[Array]) -> list[int]:
    return [int(next(dynamic)) if value == DYNAMIC_INDEX else value for value in to_integers(static)]
