"""Traces the smooth functions of NumPy and `scipy.special`.

Each is written as an expression in one variable where it can be, since that becomes one polynomial.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from slotwise.compiler.frontends.numpy.composite import DType, composes
from slotwise.compiler.frontends.numpy.signed_zeros import is_negative, require_signed
from slotwise.compiler.frontends.numpy.traced import Traced
from slotwise.compiler.frontends.numpy.ufuncs import elementwise, op_by_dtype


def _add_logarithms(softplus: Callable[[Any], Any], x: Any, y: Any) -> Any:
    """A secret takes one smooth curve. Public values may be far apart or infinite, so there the larger one leads."""
    if x.secret or y.secret:
        return y + softplus(x - y)
    return np.maximum(x, y) + softplus(np.where(x == y, 0, -abs(x - y)))


_TINY = 1e-300  # keeps a divisor or a logarithm's operand from zero, and changes no other number

for _name in "exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh".split():  # noqa: SIM905
    elementwise(getattr(np, _name))(op_by_dtype(f"math.{_name}"))
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    elementwise(getattr(np, f"arc{_name}"))(op_by_dtype(f"math.a{_name}"))
for _name in ("erf", "exp2", "expm1", "log1p", "cbrt"):
    elementwise(getattr(special, _name))(op_by_dtype(f"math.{_name}"))

elementwise(np.hypot)(lambda x, y: np.sqrt(x * x + y * y))
elementwise(np.logaddexp)(partial(_add_logarithms, lambda gap: np.log1p(np.exp(gap))))
elementwise(np.logaddexp2)(partial(_add_logarithms, lambda gap: np.log2(1 + np.exp2(gap))))
elementwise(special.exp10)(lambda x: np.exp(x * math.log(10)))
elementwise(special.erfc)(lambda x: 1 - special.erf(x))
elementwise(special.ndtr)(lambda x: (1 + special.erf(x / math.sqrt(2))) / 2)
elementwise(special.expit)(lambda x: 1 / (1 + np.exp(-x)))
elementwise(special.log_expit)(lambda x: -np.log1p(np.exp(-x)) if x.secret else -np.logaddexp(0, -x))
elementwise(special.logit)(lambda x: np.log(x / (1 - x)))


@elementwise(special.xlogy)
def _xlogy(x: Traced, y: Traced) -> Any:
    """Returns `x * log(y)`, or zero wherever `x` is.

    A secret `x` cannot be told from zero, so then only `y = x` may be zero too.
    """
    if x.tape.is_same(x.value, y.value):
        return x * np.log(y + _TINY)
    return x * np.log(y if x.secret else np.where(x == 0, 1, y))


elementwise(special.xlog1py)(lambda x, y: _xlogy(x, 1 + y))
elementwise(special.entr)(lambda x: -_xlogy(x, x))
elementwise(special.rel_entr)(lambda x, y: _xlogy(x, x) - _xlogy(x, y))
elementwise(special.kl_div)(lambda x, y: special.rel_entr(x, y) - x + y)
elementwise(special.pseudo_huber)(lambda delta, r: delta * (np.hypot(delta, r) - delta))
elementwise(special.huber)(lambda delta, r: (inner := np.clip(r, -delta, delta)) * (r - inner / 2))


@elementwise(np.arctan2)
def _arctan2(y: Traced, x: Traced) -> Any:
    if not (x.secret or y.secret):
        return y.apply("math.atan2", x)
    if (heights := require_signed(y).constant) is None or heights.all():
        return 2 * np.arctan(y / (np.hypot(x, y) + x))
    # On the negative axis that is 0 / 0, and the zero's sign says which half turn it is.
    on_axis = np.copysign(np.pi, heights) * is_negative(x)
    off_axis = _arctan2(y.lift(np.where(heights == 0, 1.0, heights), y.dtype), x) if heights.any() else 0
    return np.where(heights == 0, on_axis, off_axis)[()]


@composes(np.sinc)
def _sinc(dtype: DType, x: Traced) -> Any:
    angle = x.astype(dtype) * np.pi + _TINY
    return np.sin(angle) / angle
