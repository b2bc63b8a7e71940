"""From scores to probabilities and labels, in the forms that polynomials approximate best."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy.special import logsumexp, softmax

from slotwise.arrays import Array
from slotwise.frontends.onnx.elementwise import sigmoid, softplus
from slotwise.frontends.onnx.graph import Axes, Call, Context, Ops, Tensor, is_known

_WIDEST = 4.0  # the range of the logarithm of a sum that one polynomial inverts
_MOST_SQUARINGS = 12


class _Plan(NamedTuple):
    centres: bool  # takes the mean off the scores first
    squarings: int
    level: float  # the middle of the logarithms of the first sums


def _plan(samples: Array | None, axes: Axes) -> _Plan:
    """The fewest squarings that keep the first sums within a range that is cheap to invert."""
    if samples is None:
        return _Plan(False, 0, 0.0)
    axes = tuple(axis % (samples.ndim - 1) + 1 for axis in axes)
    for squarings, centres in product(range(_MOST_SQUARINGS + 1), (False, True)):
        logs = logsumexp((samples - centres * samples.mean(axes, keepdims=True)) / 2**squarings, axes)
        if not np.ptp(logs) > _WIDEST:
            break
    return _Plan(centres, squarings, float(np.nan_to_num(logs.min() + logs.max())) / 2)


def _softmax_and_log_sum(context: Context, x: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    """Wide scores are divided by 2^k, and their softmax is then squared and normalised k times.

    Each of those sums lies between 1/n and 1. That takes fewer levels than to find the largest score and subtract it.
    """
    samples = context.sampled(x)
    if is_known(x):
        return softmax(x, axes), logsumexp(x, axes, keepdims=True)
    centres, squarings, level = _plan(samples, axes)
    mean = x.mean(axis=axes, keepdims=True) if centres else 0.0
    powers, log_sum = np.exp((x - mean) / 2**squarings - level), mean + level * 2**squarings
    for left in range(squarings, -1, -1):
        total = powers.sum(axis=axes, keepdims=True)
        shares, log_sum = powers * (1 / total), log_sum + 2**left * np.log(total)
        powers = shares * shares
    return shares, log_sum


def log_sum_exp(context: Context, x: Tensor, axes: Axes) -> Tensor:
    return _softmax_and_log_sum(context, x, axes)[1]


def _leads(x: Tensor, axes: Axes) -> Tensor:
    """By how much each score is above the other, if there are just two."""
    return x - np.flip(x, axes) if math.prod(x.shape[axis] for axis in axes) == 2 else None


def _softmax(context: Context, x: Tensor, axes: Axes) -> Tensor:
    return _softmax_and_log_sum(context, x, axes)[0] if (leads := _leads(x, axes)) is None else sigmoid(leads)


def _log_softmax(context: Context, x: Tensor, axes: Axes) -> Tensor:
    return x - log_sum_exp(context, x, axes) if (leads := _leads(x, axes)) is None else -softplus(-leads)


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
