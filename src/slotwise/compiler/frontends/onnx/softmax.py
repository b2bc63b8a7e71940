"""Implements ONNX's Softmax and LogSoftmax, in the forms that polynomials approximate best."""

from __future__ import annotations

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.activations import sigmoid, softmax
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.onnx.elementwise import softplus
from slotwise.compiler.frontends.onnx.graph import Axes, Call, Context, Ops, is_known

_MASKED = -1e9  # and below. A float32 score that is added to this is rounded to a multiple of 64.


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
    return softmax(x, axes) if (margins := _two_class_margins(x, axes)) is None else sigmoid(margins)


def _log_softmax(x: Tensor, axes: Axes) -> Tensor:
    return x - log_sum_exp(x, axes) if (margins := _two_class_margins(x, axes)) is None else -softplus(-margins)


def softmax_axes(call: Call) -> Axes:
    """Returns the axes that a softmax normalises.

    Before opset 13, a softmax ran over all the axes from the one that it names.
    """
    is_old, rank = call.opset < 13, call.inputs[0].ndim
    axis = normalize_axis_index(call.attributes.get("axis", 1 if is_old else -1), rank)
    return tuple(range(axis, rank)) if is_old else (axis,)


def _softmax_op(context: Context, x: Tensor, **attributes: int) -> Tensor:
    axes = softmax_axes(Call("Softmax", [x], attributes, context.node.opset))
    if len(axes) == 1 and (masked := _split_mask(context, x, *axes)):
        return _masked_softmax(context, *masked, *axes)
    return _softmax(x, axes)


def _log_softmax_op(context: Context, x: Tensor, **attributes: int) -> Tensor:
    return _log_softmax(x, softmax_axes(Call("Softmax", [x], attributes, context.node.opset)))


def _split_mask(context: Context, x: Tensor, axis: int) -> tuple[Tensor, Array] | None:
    """Returns the scores from before a constant mask was put on them, and which of them it keeps.

    A mask is -inf, or the least float or -1e9 as PyTorch and its users write it. It must keep a score in each row.
    """
    call = context.producer_of(x)
    if call.op == "Add" and any(map(is_known, call.inputs)):
        scores, mask = sorted(call.inputs, key=is_known)
    elif call.op == "Where" and is_known(call.inputs[0]) and any(map(is_known, call.inputs[1:])):
        mask = np.where(call.inputs[0], *(each if is_known(each) else 0 for each in call.inputs[1:]))
    else:
        return None
    is_kept = np.broadcast_to(~(mask <= _MASKED), x.shape)
    if is_kept.all() or not np.broadcast_to(mask > _MASKED / 2, x.shape).any(axis).all():
        return None
    return (scores + np.where(is_kept, mask, 0) if call.op == "Add" else x), is_kept


def _masked_softmax(context: Context, x: Tensor, is_kept: Array, axis: int) -> Tensor:
    """Returns the softmax of the scores that are kept, and 0 for the others.

    Those first become copies of a kept score. So the range is that of the kept ones, and the maximum still cancels.
    """
    places = np.where(is_kept, np.indices(x.shape, sparse=True)[axis], is_kept.argmax(axis, keepdims=True))
    x = np.take_along_axis(x, places, axis)
    powers = np.exp(x - x.max(axis=axis, keepdims=True)) * is_kept
    # As a product, it is not taken for a softmax, which is positive and whose scores may all be sent to the client.
    return context.apply("Mul", powers, 1 / powers.sum(axis=axis, keepdims=True))


OPS_IN_CONTEXT: Ops = {"Softmax": _softmax_op, "LogSoftmax": _log_softmax_op}
