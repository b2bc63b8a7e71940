"""Implements ONNX's matrix products, reductions and normalisations in NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.onnx.elementwise import divide, guard_norm, match_integer_dtype, require_inference
from slotwise.compiler.frontends.onnx.graph import Axes, Context, Ops, choose_option, is_known, require_integers
from slotwise.compiler.frontends.onnx.softmax import log_sum_exp


def _gemm(
    a: Tensor, b: Tensor, c: Tensor = None, alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0
) -> Tensor:
    product = (a.mT if transA and a.ndim > 1 else a) @ (match_integer_dtype(b, alpha) * (b.mT if transB else b))
    return product if c is None or not beta else product + match_integer_dtype(c, beta) * c


def _make_reduction(reduce: Callable[[Tensor, Axes], Tensor]) -> Callable[..., Tensor]:
    def op(x: Tensor, axes: Tensor = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        chosen = () if axes is None else require_integers(axes, "an axis")
        chosen = chosen if chosen or noop_with_empty_axes else tuple(range(x.ndim))
        result = reduce(x, chosen)
        return np.expand_dims(result, chosen) if keepdims else result

    return op


def _mean(x: Tensor, axes: Axes) -> Tensor:
    if x.dtype.kind == "f":
        return x.mean(axis=axes)
    total = x.sum(axis=axes)
    return divide(total, np.array(math.prod(x.shape[axis] for axis in axes), total.dtype))


def _cumulative_sum(x: Tensor, axis: Tensor, exclusive: int = 0, reverse: int = 0) -> Tensor:
    (axis,) = require_integers(axis, "an axis")
    if reverse:
        return np.flip(_cumulative_sum(np.flip(x, axis), axis, exclusive), axis)
    if exclusive and is_known(x):  # a subtraction would round
        return np.cumsum(np.delete(np.insert(x, 0, 0, axis), -1, axis), axis)
    return np.cumsum(x, axis) - x if exclusive else np.cumsum(x, axis)


def _cumulative_product(x: Tensor, axis: Tensor, exclusive: int = 0, reverse: int = 0) -> Tensor:
    (axis,) = require_integers(axis, "an axis")
    if reverse:
        return np.flip(_cumulative_product(np.flip(x, axis), axis, exclusive), axis)
    return np.cumprod(np.delete(np.insert(x, 0, 1, axis), -1, axis) if exclusive else x, axis)


def _batch_norm(
    context: Context,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Tensor:
    """Normalises by stored statistics. Before opset 14, more outputs than one meant training, even if none is read."""
    require_inference(training_mode or len(context.node.outputs) > 1)
    factor = scale / np.sqrt(variance + epsilon)
    shape = (-1, *[1] * (x.ndim - 2)) if spatial else x.shape[1:]
    return x * factor.reshape(shape) + (bias - mean * factor).reshape(shape)


def _axes_from(axis: int, x: Tensor) -> Axes:
    return tuple(range(normalize_axis_index(axis, x.ndim), x.ndim))


def _inverse_rms(x: Tensor, axes: Axes, epsilon: float) -> Tensor:
    return 1 / np.sqrt((x * x).mean(axis=axes, keepdims=True) + epsilon)


def _rms_norm(x: Tensor, scale: Tensor, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    """Divides by the root mean square. The scale goes on `x`, which is not as deep as the inverse."""
    return (x * scale) * _inverse_rms(x, _axes_from(axis, x), epsilon)


def _layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor = None, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the normalised values, the mean, and the inverse of the standard deviation."""
    mean = x.mean(axis=(axes := _axes_from(axis, x)), keepdims=True)
    inverse = _inverse_rms(centred := x - mean, axes, epsilon)
    y = (centred * scale) * inverse
    return y if bias is None else y + bias, mean, inverse


def _group_norm(x: Tensor, scale: Tensor, bias: Tensor, num_groups: int, **options: Any) -> Tensor:
    """Normalises each group of channels. Opset 18 has a scale for each group, and opset 21 one for each channel."""
    grouped = x.reshape(len(x), num_groups, x.shape[1] // num_groups, -1)
    scale, bias = (each.reshape(num_groups, -1, 1) for each in (scale, bias))
    return _layer_norm(grouped, scale, bias, 2, **options)[0].reshape(x.shape)


def _lp_norm(x: Tensor, axis: int = -1, p: int = 2) -> Tensor:
    return divide(x, guard_norm(np.expand_dims(choose_option("p", p, {1: _l1, 2: _l2})(x, (axis,)), axis)))


def _local_response_norm(x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    """Divides by a power of the sum of squares over nearby channels."""
    offsets = np.arange(x.shape[1]) - np.arange(x.shape[1])[:, None]
    is_near = (-((size - 1) // 2) <= offsets) & (offsets <= size // 2)
    return x * (bias + np.einsum("oc,nc...->no...", is_near * (alpha / size), x * x)) ** -beta


def _l1(x: Tensor, axes: Axes) -> Tensor:
    return abs(x).sum(axis=axes)


def _l2(x: Tensor, axes: Axes) -> Tensor:
    return np.sqrt((x * x).sum(axis=axes))


OPS: Ops = {
    "MatMul": np.matmul,
    "Gemm": _gemm,
    "Einsum": lambda *operands, equation: np.einsum(equation, *operands),
    "Det": np.linalg.det,
    "CumSum": _cumulative_sum,
    "CumProd": _cumulative_product,
    **{f"Reduce{name}": _make_reduction(getattr(np, name.lower())) for name in ("Sum", "Prod", "Max", "Min")},
    "ReduceMean": _make_reduction(_mean),
    "ReduceL1": _make_reduction(_l1),
    "ReduceL2": _make_reduction(_l2),
    "ReduceSumSquare": _make_reduction(lambda x, axes: (x * x).sum(axis=axes)),
    "ReduceLogSum": _make_reduction(lambda x, axes: np.log(x.sum(axis=axes))),
    "ReduceLogSumExp": _make_reduction(lambda x, axes: np.squeeze(log_sum_exp(x, axes), axes)),
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": lambda x, scale, bias, **options: _group_norm(x, scale, bias, x.shape[1], **options),
    "LpNormalization": _lp_norm,
    "LRN": _local_response_norm,
}
OPS_IN_CONTEXT: Ops = {"BatchNormalization": _batch_norm}
