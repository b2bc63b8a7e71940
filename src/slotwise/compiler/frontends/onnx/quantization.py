"""Implements in NumPy ONNX's ops on quantised tensors. Weights are quantised and dequantised at compile time."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from slotwise.base.arrays import Shape
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.onnx.dtypes import integer_limits, is_integer, to_dtype
from slotwise.compiler.frontends.onnx.graph import Context, Ops, is_known
from slotwise.errors import UnsupportedError


def _broadcast_parameter(parameter: Tensor, shape: Shape, axis: int, block_size: int) -> Tensor:
    """Returns a scale or a zero point so that it broadcasts. It is one for all, for each index, or for each block."""
    if parameter.size == 1 and not block_size:
        return parameter.reshape(())
    axis = normalize_axis_index(axis, len(shape))
    if not block_size:
        return parameter.reshape(shape[axis], *[1] * (len(shape) - axis - 1))
    if parameter.shape != (*shape[:axis], -(-shape[axis] // block_size), *shape[axis + 1 :]):
        raise ValueError(f"the scales are not for blocks of {block_size}")
    return np.take(parameter, np.arange(shape[axis]) // block_size, axis)


def _dequantize(
    x: Tensor, scale: Tensor, zero: Tensor = None, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    offset = 0 if zero is None else _broadcast_parameter(zero, x.shape, axis, block_size).astype(float)
    return (x.astype(float) - offset) * _broadcast_parameter(scale, x.shape, axis, block_size)


def _quantize(
    context: Context,
    x: Tensor,
    scale: Tensor,
    zero: Tensor = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """Rounds constants to integers, as a model that was trained with quantisation does to its weights."""
    if not all(map(is_known, (x, scale, zero))):
        raise UnsupportedError(
            "a value that depends on the model's inputs cannot be quantised",
            "Quantise only the weights, or export the model in float32.",
        )
    usual = np.dtype(np.uint8) if zero is None else context.input_dtypes[2]
    dtype = to_dtype(output_dtype) if output_dtype else usual
    if not is_integer(dtype) or (to_dtype(precision) if precision else context.input_dtypes[1]) != np.float32:
        raise UnsupportedError(
            "only a quantisation to integers, with a scale in float32, is supported", "Store the weights quantised."
        )
    steps = np.rint(x.astype(np.float32) / _broadcast_parameter(scale, x.shape, axis, block_size).astype(np.float32))
    offset = 0 if zero is None else _broadcast_parameter(zero, x.shape, axis, block_size)
    return np.clip(steps.astype(float) + offset, *integer_limits(dtype)).astype(np.int64).astype(dtype)


def _subtract_zero_point(x: Tensor, zero: Tensor, axes_after: int = 0) -> Tensor:
    """Subtracts the zero point in 32 bits. If it is a vector, it runs along the axis with this many after it."""
    if zero is None:
        return x.astype(np.int32)
    return x.astype(np.int32) - (zero.reshape(-1, *[1] * axes_after) if zero.ndim == 1 and zero.size > 1 else zero)


def _integer_product(a: Tensor, b: Tensor, a_zero: Tensor = None, b_zero: Tensor = None) -> Tensor:
    return _subtract_zero_point(a, a_zero, 1) @ _subtract_zero_point(b, b_zero)


def _integer_convolution(
    context: Context, x: Tensor, weights: Tensor, x_zero: Tensor = None, weights_zero: Tensor = None, **options: Any
) -> Tensor:
    return context.apply(
        "Conv",
        _subtract_zero_point(x, x_zero),
        _subtract_zero_point(weights, weights_zero, weights.ndim - 1),
        **options,
    )


OPS: Ops = {"DequantizeLinear": _dequantize, "MatMulInteger": _integer_product}
OPS_IN_CONTEXT: Ops = {"QuantizeLinear": _quantize, "ConvInteger": _integer_convolution}
