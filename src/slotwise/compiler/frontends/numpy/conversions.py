"""Builds the errors for a traced array that is used as a truth value, a number or an ordinary array.

Each says what to write instead.
"""

from __future__ import annotations

import sys
import traceback
from itertools import takewhile
from types import FrameType
from typing import Any

import numpy as np

from slotwise.base.arrays import Array
from slotwise.errors import UnsupportedError, caller, is_library

_LOOK_UP = "For TABLE[x] or np.take(TABLE, x), write sw.take(TABLE, x) or np.choose(x, TABLE)."
_ASSIGN = "To assign elements, start from np.zeros_like(x, shape=n)."
_SCIPY_REPLACEMENTS = {
    "softmax": "np.exp(x) / np.exp(x).sum(axis, keepdims=True)",
    "log_softmax": "x - np.log(np.exp(x).sum(axis, keepdims=True))",
    "logsumexp": "np.log(np.exp(x).sum(axis))",
    "softplus": "np.logaddexp(x, 0)",
}


def branch_error(description: str) -> UnsupportedError:
    return UnsupportedError(
        f"Python cannot branch on {description}",
        "Write np.where(condition, a, b) for an `if`, np.maximum or np.max for max, np.minimum or np.min for min, "
        "and &, | and ~ for `and`, `or` and `not`.",
        caller(),
    )


def number_error(description: str) -> UnsupportedError:
    return UnsupportedError(
        f"{description} cannot become a Python number or an index",
        f"Keep it an array, and use NumPy's functions in place of those of `math`. {_ASSIGN} {_LOOK_UP}",
        caller(),
    )


def array_error(description: str) -> UnsupportedError:
    cause = f"{description} cannot be put in an ordinary NumPy array"
    if scipy_frames := [each for each in _library_frames() if each.f_globals["__name__"].startswith("scipy.")]:
        name = scipy_frames[-1].f_code.co_name
        way_out = (
            f"Write {_SCIPY_REPLACEMENTS[name]}." if name in _SCIPY_REPLACEMENTS else "Write it with NumPy's functions."
        )
        return UnsupportedError(f"{cause}, as SciPy's {name} would do", way_out, caller())
    return UnsupportedError(
        cause,
        "Leave out np.array and np.asarray, join values with np.stack, and write W @ x for W.dot(x) and a = a + x for "
        f"a += x. {_ASSIGN} {_LOOK_UP}",
        caller(),
    )


def takes_proxy() -> bool:
    """Returns whether it is `np.polynomial` that asks for an ordinary array.

    Its classes convert their argument only to scale it, so there a proxy will do.
    """
    converter = next((each for each in _library_frames() if each.f_globals["__name__"].startswith("numpy.")), None)
    return converter is not None and converter.f_code is np.polynomial.polyutils.mapdomain.__code__


def make_proxy(traced: Any) -> Array:
    proxy = np.empty(()).view(_Proxy)
    proxy.traced = traced
    return proxy


class _Proxy(np.ndarray[Any, Any]):
    traced: Any

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return getattr(ufunc, method)(*(self.traced if each is self else each for each in inputs), **kwargs)


def _library_frames() -> list[FrameType]:
    """Returns the stack frames from here out to the function that the user's code called."""
    return list(takewhile(is_library, (frame for frame, _ in traceback.walk_stack(sys._getframe()))))
