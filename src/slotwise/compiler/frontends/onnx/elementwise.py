"""Implements ONNX's arithmetic and activations in NumPy.

A piecewise function is written with kinks, which cost far less than steps.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype
from scipy.special import erf

from slotwise.compiler.frontends.onnx.graph import Ops, Tensor, choose_option, is_known, require_known
from slotwise.errors import UnsupportedError

_UNBOUNDED = float(np.finfo(np.float32).max)


def convert(x: Tensor, dtype: np.dtype[Any]) -> Tensor:
    """Casts a tensor to a dtype. Every float is computed in double precision."""
    if dtype.kind in "OSUc":
        raise UnsupportedError("only real numbers can be encrypted", "Do this conversion after decrypting.")
    dtype = dtype if dtype.kind in "biu" else np.dtype(float)
    return x if x.dtype == dtype else x.astype(dtype)


def sigmoid(x: Tensor) -> Tensor:
    return 0.5 + 0.5 * np.tanh(0.5 * x)  # which overflows nowhere


def divide(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind != "f":
        return np.sign(a) * np.sign(b) * (abs(a) // abs(b))  # ONNX rounds toward zero
    # The inverse is taken before it is broadcast, where it is one function with what came before it.
    return a / b if is_known(b) or np.size(b) >= np.size(a) else a * (1 / b)


def _clip(x: Tensor, min: Tensor = None, max: Tensor = None) -> Tensor:
    for limit, bound, side in ((min, np.maximum, -1), (max, np.minimum, 1)):
        if limit is not None and not (is_known(limit) and side * limit >= _UNBOUNDED):
            x = bound(x, limit)
    return x


def _leaky_relu(x: Tensor, alpha: Tensor = 0.01) -> Tensor:
    return alpha * x + (1 - alpha) * np.maximum(x, 0)


def _elu(x: Tensor, alpha: float = 1.0, width: float = 1.0) -> Tensor:
    return np.maximum(x, 0) + alpha * (np.exp(np.minimum(x, 0) / width) - 1)


def _hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return _clip(alpha * x + beta, 0.0, 1.0)


def softplus(x: Tensor) -> Tensor:
    return np.logaddexp(x, 0.0)


def _gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if choose_option("approximate", approximate, {"none": False, "tanh": True}):
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return 0.5 * x * (1 + erf(x / math.sqrt(2)))


def _dropout(x: Tensor, ratio: Tensor = None, training_mode: Tensor = None, seed: int = 0) -> tuple[Tensor, Tensor]:
    require_inference(training_mode is not None and require_known(training_mode, "the training mode"))
    return x, np.ones(x.shape, bool)


def require_inference(training: Any) -> None:
    if training:
        raise UnsupportedError("this node is in training mode", "Call model.eval() before exporting.")


def _make_variadic(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda *values: reduce(function, values)


_AS_IN_NUMPY = "Abs Ceil Cos Cosh Exp Floor Log Sign Sin Sinh Sqrt Tan Tanh Equal Greater Less"

OPS: Ops = {
    **{name: getattr(np, name.lower()) for name in _AS_IN_NUMPY.split()},
    "Acos": np.arccos,
    "Asin": np.arcsin,
    "Atan": np.arctan,
    "Erf": erf,
    "Round": np.rint,
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": divide,
    "Neg": operator.neg,
    "Reciprocal": lambda x: 1 / x,
    "Pow": lambda x, power: convert(x**power, x.dtype),
    "Mod": lambda a, b, fmod=0: np.fmod(a, b) if fmod else a % b,
    "Sum": _make_variadic(operator.add),
    "Mean": lambda *values: reduce(operator.add, values) / len(values),
    "Max": _make_variadic(np.maximum),
    "Min": _make_variadic(np.minimum),
    "GreaterOrEqual": np.greater_equal,
    "LessOrEqual": np.less_equal,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "Not": np.logical_not,
    "Where": np.where,
    "IsNaN": lambda x: np.isnan(x) if is_known(x) else np.zeros(x.shape, bool),
    "Identity": lambda x: x,
    "Dropout": _dropout,
    "Cast": lambda x, to, saturate=1, round_mode="up": convert(x, np.dtype(tensor_dtype_to_np_dtype(to))),
    "CastLike": lambda x, like, saturate=1, round_mode="up": convert(x, like.dtype),
    "Clip": _clip,
    "Relu": lambda x: np.maximum(x, 0),
    "LeakyRelu": _leaky_relu,
    "PRelu": _leaky_relu,
    "ThresholdedRelu": lambda x, alpha=1.0: np.where(x > alpha, x, 0),
    "Elu": _elu,
    "Celu": lambda x, alpha=1.0: _elu(x, alpha, alpha),
    "Selu": lambda x, alpha=1.6732632423543772, gamma=1.0507009873554805: gamma * _elu(x, alpha),
    "Sigmoid": sigmoid,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6),
    "Swish": lambda x, alpha=1.0: x * sigmoid(alpha * x),
    "Gelu": _gelu,
    "Softplus": softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Mish": lambda x: x * np.tanh(softplus(x)),
}
