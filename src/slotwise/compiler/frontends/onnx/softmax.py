"""Implements ONNX's softmax and argmax ops, in the forms that polynomials approximate best."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from slotwise.compiler.frontends.onnx.elementwise import sigmoid, softplus
from slotwise.compiler.frontends.onnx.graph import Axes, Call, Context, Ops, Tensor


def log_sum_exp(x: Tensor, axes: Axes) -> Tensor:
    """Returns `log(sum(exp(x)))` over the axes.

    Here and in a softmax, the pass `approximate` leaves out the maximum if the scores are narrow.
    """
    largest = x.max(axis=axes, keepdims=True)
    return np.log(np.exp(x - largest).sum(axis=axes, keepdims=True)) + largest


def _two_class_margins(x: Tensor, axes: Axes) -> Tensor:
    """Returns by how much each score is above the other if there are just two, and otherwise None."""
    return x - np.flip(x, axes) if math.prod(x.shape[axis] for axis in axes) == 2 else None


def _softmax(x: Tensor, axes: Axes) -> Tensor:
    if (margins := _two_class_margins(x, axes)) is not None:
        return sigmoid(margins)
    powers = np.exp(x - x.max(axis=axes, keepdims=True))
    return powers * (1 / powers.sum(axis=axes, keepdims=True))


def _log_softmax(x: Tensor, axes: Axes) -> Tensor:
    return x - log_sum_exp(x, axes) if (margins := _two_class_margins(x, axes)) is None else -softplus(-margins)


def softmax_axes(call: Call) -> Axes:
    """Returns the axes that a softmax normalises.

    Before opset 13, a softmax ran over all the axes from the one that it names.
    """
    is_old, rank = call.opset < 13, call.inputs[0].ndim
    axis = normalize_axis_index(call.attributes.get("axis", 1 if is_old else -1), rank)
    return tuple(range(axis, rank)) if is_old else (axis,)


def _apply_along_axes(function: Callable[..., Tensor], context: Context, x: Tensor, **attributes: int) -> Tensor:
    return function(x, softmax_axes(Call("Softmax", [x], attributes, context.node.opset)))


def _arg_extreme(
    choose: Callable[..., Tensor], x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    index = x.shape[axis] - 1 - choose(np.flip(x, axis), axis) if select_last_index else choose(x, axis)
    return np.expand_dims(index, axis) if keepdims else index


OPS: Ops = {"ArgMax": partial(_arg_extreme, np.argmax), "ArgMin": partial(_arg_extreme, np.argmin)}
OPS_IN_CONTEXT: Ops = {
    "Softmax": partial(_apply_along_axes, _softmax),
    "LogSoftmax": partial(_apply_along_axes, _log_softmax),
}
