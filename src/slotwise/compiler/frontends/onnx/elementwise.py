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
from scipy.special import erf

from slotwise.compiler.frontends.activations import sigmoid
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.onnx.graph import Context, Ops, choose_option, is_known, require_known
from slotwise.errors import SourceError, UnsupportedError

_UNBOUNDED = float(np.finfo(np.float32).max)


def divide(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind != "f":
        return _divide_integers(a, b)
    # The inverse is taken before it is broadcast, where it is one function with what came before it.
    return a / b if is_known(b) or np.size(b) >= np.size(a) else a * (1 / b)


def _divide_integers(a: Tensor, b: Tensor) -> Tensor:
    """Divides, and rounds toward zero."""
    _require_divisor(b)
    if is_known(a) and is_known(b):
        return (a - np.fmod(a, b)) // b
    if a.dtype.kind == "u":
        return a // b
    a, b = a.astype(np.int64), b.astype(np.int64)  # in its own dtype, the least integer has no absolute value
    return np.sign(a) * np.sign(b) * (abs(a) // abs(b))


def _modulo(a: Tensor, b: Tensor, fmod: int = 0) -> Tensor:
    _require_divisor(b)
    return np.fmod(a, b) if fmod else a % b


def _require_divisor(b: Tensor) -> None:
    if is_known(b) and b.dtype.kind != "f" and not np.all(b):
        raise SourceError("this divides an integer by zero", "Correct the divisor, and export the model again.")


def match_integer_dtype(x: Tensor, number: Tensor) -> Tensor:
    """Returns a whole constant as an integer of `x`'s dtype if that is one, so that what they give stays exact."""
    if x.dtype.kind == "f" or not is_known(number):
        return number
    whole = np.asarray(number).astype(x.dtype)
    return whole if np.all(whole == number) else number


def _power(x: Tensor, power: Tensor) -> Tensor:
    return x ** match_integer_dtype(x, power)


def guard_norm(norm: Tensor) -> Tensor:
    """Returns a norm to divide by, with 1 for a constant 0. A division by a secret that may be 0 is refused later."""
    return np.where(norm == 0, 1.0, norm) if is_known(norm) else norm


def _clip(x: Tensor, min: Tensor = None, max: Tensor = None) -> Tensor:
    """Clips. On a traced value, a limit that only stands for "none" is left out."""
    for limit, bound, side in ((min, np.maximum, -1.0), (max, np.minimum, 1.0)):
        if limit is not None and (is_known(x) or not (is_known(limit) and side * limit >= _UNBOUNDED)):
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


def _dropout(
    context: Context, x: Tensor, ratio: Tensor = 0.5, training_mode: Tensor = None, seed: int = 0
) -> tuple[Tensor, ...]:
    """Returns `x`, and from opset 12 a mask that keeps everything. Before that, runtimes disagree on the mask."""
    if training_mode is not None and require_known(training_mode, "the training mode"):
        require_inference(ratio is None or require_known(ratio, "the ratio") != 0)
    return (x, np.ones(x.shape, bool)) if context.node.opset >= 12 else (x,)


def require_inference(training: Any) -> None:
    if training:
        raise UnsupportedError("this node is in training mode", "Call model.eval() before exporting.")


def _is_infinite(x: Tensor, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if detect_negative and detect_positive:
        return np.isinf(x)
    return np.isinf(x) & np.where(x > 0, bool(detect_positive), bool(detect_negative))


def _shift(x: Tensor, count: Tensor, direction: str) -> Tensor:
    return choose_option("direction", direction, {"LEFT": np.left_shift, "RIGHT": np.right_shift})(x, count)


def _make_variadic(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda *values: reduce(function, values)


_AS_IN_NUMPY = "Abs Ceil Cos Cosh Exp Expm1 Floor Log Log1p Sign Sin Sinh Sqrt Tan Tanh Equal Greater Less"

OPS: Ops = {
    **{name: getattr(np, name.lower()) for name in _AS_IN_NUMPY.split()},
    **{f"A{name}": getattr(np, f"arc{name}") for name in ("cos", "sin", "tan", "cosh", "sinh", "tanh")},
    **{f"Bitwise{name}": getattr(np, f"bitwise_{name.lower()}") for name in ("And", "Or", "Xor", "Not")},
    "BitShift": _shift,
    "Erf": erf,
    "Round": np.rint,
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": divide,
    "Neg": operator.neg,
    "Reciprocal": lambda x: 1 / x,
    "Pow": _power,
    "Mod": _modulo,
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
    "IsNaN": np.isnan,
    "IsInf": _is_infinite,
    "Identity": lambda x: x,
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
OPS_IN_CONTEXT: Ops = {"Dropout": _dropout}
