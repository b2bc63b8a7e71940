"""What the models of `ai.onnx.ml` share: their input, their label, and the transforms of their scores."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.onnx.dtypes import convert
from slotwise.compiler.frontends.onnx.graph import Context, choose_option

Floats = Sequence[float]


def to_floats(x: Tensor) -> Tensor:
    return convert(x, np.dtype(float))


def to_float_matrix(x: Tensor) -> Tensor:
    return to_floats(x[None] if x.ndim == 1 else x)


def read_labels(integers: Sequence[int], strings: Sequence[str]) -> Array:
    """Returns a classifier's labels. One that is a string becomes its place in the list."""
    return np.array(integers or range(len(strings)), np.int64)


def look_up_best_label(context: Context, labels: Array, scores: Tensor) -> Tensor:
    return context.apply("Gather", labels, context.apply("ArgMax", scores, axis=1, keepdims=0))


def apply_post_transform(context: Context, scores: Tensor, post_transform: str, is_live: Array | None = None) -> Tensor:
    """Applies a node's `post_transform` to its scores. `is_live` marks the columns that are not known to be 0."""
    live = np.ones(scores.shape[1], bool) if is_live is None else is_live
    transforms: dict[str, Callable[[], Tensor]] = {
        "NONE": lambda: scores,
        "LOGISTIC": lambda: context.apply("Sigmoid", scores),
        "SOFTMAX": lambda: context.apply("Softmax", scores, axis=1),
        "SOFTMAX_ZERO": lambda: _softmax_of_nonzero(scores, live),
        "PROBIT": lambda: _probit(scores),
    }
    return choose_option("post_transform", post_transform, transforms)()


def _softmax_of_nonzero(scores: Tensor, is_live: Array) -> Tensor:
    """Returns the softmax of the scores that are not 0, and 0 for the others.

    A column that is not live is left out at once. The others take a comparison, unless their range excludes 0.
    """
    live = scores[:, is_live]
    powers = np.exp(live - live.max(axis=1, keepdims=True)) * (live != 0)
    probabilities = powers * (1 / powers.sum(axis=1, keepdims=True))
    return probabilities[:, np.cumsum(is_live) - 1] * is_live


def _probit(p: Tensor) -> Tensor:
    """Computes the probit by Winitzki's formula for the inverse of erf, as onnxruntime has it."""
    x, a = 2 * p - 1, 0.147
    log = np.log(1 - x * x)
    middle = 2 / (math.pi * a) + log / 2
    return math.sqrt(2) * np.sign(x) * np.sqrt(np.maximum(np.sqrt(middle * middle - log / a) - middle, 0))
