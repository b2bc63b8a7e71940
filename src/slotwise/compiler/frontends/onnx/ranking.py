"""Implements in NumPy ONNX's ArgMax, ArgMin, TopK, Hardmax and OneHot."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from slotwise.base.limits import require_shape
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.onnx.graph import Call, Context, Ops, is_known, require_integers
from slotwise.compiler.frontends.onnx.softmax import softmax_axes
from slotwise.errors import UnsupportedError


def _top_k(x: Tensor, k: Tensor, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    """Returns the values and their indices. Of equal values, the one with the lower index comes first."""
    (count,), size = require_integers(k, "the number of elements to keep"), x.shape[axis]
    if not 0 < count <= size:
        raise ValueError(f"it cannot keep {count} of {size} elements")
    if count > 1 and not sorted:
        raise UnsupportedError("runtimes disagree on the order of an unsorted TopK", "Export it with sorted=1.")
    # Reversed twice, the order is descending and still stable. Negating would wrap some integers.
    x, kept = (np.flip(x, axis), size - 1 - np.arange(count)) if largest else (x, np.arange(count))
    values, indices = (np.take(sort(x, axis, kind="stable"), kept, axis) for sort in (np.sort, np.argsort))
    return values, size - 1 - indices if largest else indices


def _hardmax(context: Context, x: Tensor, **attributes: int) -> Tensor:
    axes = softmax_axes(Call("Hardmax", [x], attributes, context.node.opset))
    first, size = axes[0], math.prod(x.shape[axis] for axis in axes)
    rows = x if len(axes) == 1 else x.reshape(*x.shape[:first], size)
    winner = context.apply("ArgMax", rows, axis=first)
    return (winner == np.arange(size).reshape(size, *[1] * (rows.ndim - first - 1))).reshape(x.shape)


def _one_hot(context: Context, indices: Tensor, depth: Tensor, values: Tensor, axis: int = -1) -> Tensor:
    """Marks each index on a new axis. A negative one counts from the end, and one out of range marks nothing."""
    (count,), (off, on) = require_integers(depth, "the number of classes"), values
    require_shape([*indices.shape, count])
    if context.node.opset < 11 and not (is_known(indices) and indices.min() >= 0):
        raise UnsupportedError(
            "before opset 11, runtimes disagree on an index that may be negative",
            "Export with opset 11 or a newer one.",
        )
    gaps = indices.astype(np.int64)[..., None] - np.arange(count)
    return np.moveaxis(np.where((gaps == 0) | (gaps == -count), on, off), -1, axis)


def _arg_extreme(
    choose: Callable[..., Tensor], x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    index = x.shape[axis] - 1 - choose(np.flip(x, axis), axis) if select_last_index else choose(x, axis)
    return np.expand_dims(index, axis) if keepdims else index


OPS: Ops = {"ArgMax": partial(_arg_extreme, np.argmax), "ArgMin": partial(_arg_extreme, np.argmin), "TopK": _top_k}
OPS_IN_CONTEXT: Ops = {"Hardmax": _hardmax, "OneHot": _one_hot}
