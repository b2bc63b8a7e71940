"""Builds the errors for a traced array that is used as a truth value, a number or an ordinary array.

Each says what to write instead.
"""

from __future__ import annotations

from slotwise.compiler.frontends.numpy.user_frames import list_library_frames
from slotwise.errors import UnsupportedError, caller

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
    if scipy_frames := [each for each in list_library_frames() if each.f_globals["__name__"].startswith("scipy.")]:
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
