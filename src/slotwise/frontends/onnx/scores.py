"""From scores to probabilities and labels, in the forms that polynomials approximate best."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy.special import logsumexp

from slotwise.frontends.onnx.elementwise import sigmoid
from slotwise.frontends.onnx.graph import Call, Context, Ops, Tensor, is_known

Axes = tuple[int, ...]

_WIDEST = 4.0  # the range of the logarithm of a sum that one polynomial inverts


def _shifted(context: Context, x: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    samples = context.sampled(x)
    if is_known(x) or (
        samples is not None and np.ptp(logsumexp(samples, tuple(a % x.ndim + 1 for a in axes))) > _WIDEST
    ):
        shift = x.max(axis=axes, keepdims=True)
        return x - shift, shift
    return x, 0.0


def log_sum_exp(context: Context, x: Tensor, axes: Axes) -> Tensor:
    x, shift = _shifted(context, x, axes)
    return np.log(np.exp(x).sum(axis=axes, keepdims=True)) + shift


def _leads(x: Tensor, axis: int) -> Tensor:
    """By how much each of two scores is above the other."""
    return x - np.flip(x, axis)


def _softmax(context: Context, x: Tensor, axes: Axes) -> Tensor:
    if len(axes) == 1 and x.shape[axes[0]] == 2:
        return sigmoid(_leads(x, axes[0]))
    powers = np.exp(_shifted(context, x, axes)[0])
    return powers * (1 / powers.sum(axis=axes, keepdims=True))


def _log_softmax(context: Context, x: Tensor, axes: Axes) -> Tensor:
    if len(axes) == 1 and x.shape[axes[0]] == 2:
        return -np.logaddexp(-_leads(x, axes[0]), 0.0)
    return x - log_sum_exp(context, x, axes)


def softmax_axes(call: Call) -> Axes:
    """Before opset 13, a softmax ran over all the axes from the one that it names."""
    is_old, rank = call.opset < 13, call.inputs[0].ndim
    axis = normalize_axis_index(call.attributes.get("axis", 1 if is_old else -1), rank)
    return tuple(range(axis, rank)) if is_old else (axis,)


def _along_axes(function: Callable[..., Tensor], context: Context, x: Tensor, **attributes: int) -> Tensor:
    return function(context, x, softmax_axes(Call("Softmax", [x], attributes, context.node.opset)))


def _arg(
    choose: Callable[..., Tensor], x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    index = x.shape[axis] - 1 - choose(np.flip(x, axis), axis) if select_last_index else choose(x, axis)
    return np.expand_dims(index, axis) if keepdims else index


OPS: Ops = {"ArgMax": partial(_arg, np.argmax), "ArgMin": partial(_arg, np.argmin)}
OPS_IN_CONTEXT: Ops = {"Softmax": partial(_along_axes, _softmax), "LogSoftmax": partial(_along_axes, _log_softmax)}
