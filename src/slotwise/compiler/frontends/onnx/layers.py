"""Implements ONNX's matrix products, reductions and normalisations in NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from slotwise.compiler.frontends.onnx.convolutions import align_with_channels
from slotwise.compiler.frontends.onnx.elementwise import convert, divide, require_inference
from slotwise.compiler.frontends.onnx.graph import Axes, Ops, Tensor, choose_option, require_integers
from slotwise.compiler.frontends.onnx.softmax import log_sum_exp


def _gemm(
    a: Tensor, b: Tensor, c: Tensor = None, alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0
) -> Tensor:
    product = (a.mT if transA else a) @ (alpha * (b.mT if transB else b))
    return convert(product if c is None else product + beta * c, a.dtype)


def _make_reduction(reduce: Callable[[Tensor, Axes], Tensor]) -> Callable[..., Tensor]:
    def op(x: Tensor, axes: Tensor = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        chosen = () if axes is None else require_integers(axes, "an axis")
        chosen = chosen if chosen or noop_with_empty_axes else tuple(range(x.ndim))
        result = convert(reduce(x, chosen), x.dtype)
        return np.expand_dims(result, chosen) if keepdims else result

    return op


def _cumulative_sum(x: Tensor, axis: Tensor, exclusive: int = 0, reverse: int = 0) -> Tensor:
    (axis,) = require_integers(axis, "an axis")
    totals = np.flip(np.cumsum(np.flip(x, axis), axis), axis) if reverse else np.cumsum(x, axis)
    return convert(totals - x if exclusive else totals, x.dtype)


def _batch_norm(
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
    require_inference(training_mode or not spatial)
    factor = scale / np.sqrt(variance + epsilon)
    return x * align_with_channels(factor, x) + align_with_channels(bias - mean * factor, x)


def _axes_from(axis: int, x: Tensor) -> Axes:
    return tuple(range(normalize_axis_index(axis, x.ndim), x.ndim))


def _inverse_rms(x: Tensor, axes: Axes, epsilon: float) -> Tensor:
    return 1 / np.sqrt((x * x).mean(axis=axes, keepdims=True) + epsilon)


def _centre(x: Tensor, axes: Axes) -> Tensor:
    return x - x.mean(axis=axes, keepdims=True)


def _rms_norm(x: Tensor, scale: Tensor, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    """Divides by the root mean square. The scale goes on `x`, which is not as deep as the inverse."""
    return (x * scale) * _inverse_rms(x, _axes_from(axis, x), epsilon)


def _layer_norm(x: Tensor, scale: Tensor, bias: Tensor = None, axis: int = -1, **options: Any) -> Tensor:
    y = _rms_norm(_centre(x, _axes_from(axis, x)), scale, axis, **options)
    return y if bias is None else y + bias


def _group_norm(x: Tensor, scale: Tensor, bias: Tensor, num_groups: int, **options: Any) -> Tensor:
    """Normalises each group of channels. Opset 18 has a scale for each group, and opset 21 one for each channel."""
    grouped = x.reshape(len(x), num_groups, x.shape[1] // num_groups, -1)
    scale, bias = (each.reshape(num_groups, -1, 1) for each in (scale, bias))
    return _layer_norm(grouped, scale, bias, 2, **options).reshape(x.shape)


def _lp_norm(x: Tensor, axis: int = -1, p: int = 2) -> Tensor:
    return divide(x, np.expand_dims(choose_option("p", p, {1: _l1, 2: _l2})(x, (axis,)), axis))


def _l1(x: Tensor, axes: Axes) -> Tensor:
    return abs(x).sum(axis=axes)


def _l2(x: Tensor, axes: Axes) -> Tensor:
    return np.sqrt((x * x).sum(axis=axes))


OPS: Ops = {
    "MatMul": np.matmul,
    "Gemm": _gemm,
    "Einsum": lambda *operands, equation: np.einsum(equation, *operands),
    "CumSum": _cumulative_sum,
    **{f"Reduce{name}": _make_reduction(getattr(np, name.lower())) for name in ("Sum", "Mean", "Prod", "Max", "Min")},
    "ReduceL1": _make_reduction(_l1),
    "ReduceL2": _make_reduction(_l2),
    "ReduceSumSquare": _make_reduction(lambda x, axes: (x * x).sum(axis=axes)),
    "ReduceLogSum": _make_reduction(lambda x, axes: np.log(x.sum(axis=axes))),
    "ReduceLogSumExp": _make_reduction(lambda x, axes: np.squeeze(log_sum_exp(x, axes), axes)),
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": lambda x, scale, bias, **options: _group_norm(x, scale, bias, x.shape[1], **options),
    "LpNormalization": _lp_norm,
}
