"""Dispatches a NumPy call on a traced array to its handler, or raises an error that says why there is none."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from slotwise.compiler.ir.dialects.syntax import SEE_SUPPORTED
from slotwise.errors import UnsupportedError, caller

Handler = TypeVar("Handler", bound=Callable[..., Any])

# By function, ufunc, or ufunc and method. A handler takes first the traced array that NumPy dispatched on.
HANDLERS: dict[Any, Callable[..., Any]] = {}

_SIZED_BY_VALUES = "The size of its result would depend on the values. Do it after decrypting, or"
_WAYS_OUT = {
    "lexsort": "Join the keys into one integer, as in np.argsort(major * 1000 + minor).",
    "trim_zeros": f"{_SIZED_BY_VALUES} use np.where(mask, x, 0).",
    **dict.fromkeys(
        ("nonzero", "flatnonzero", "argwhere"),
        f"{_SIZED_BY_VALUES} use np.where(mask, x, 0). For the indices, that is np.where(mask, np.arange(n), -1).",
    ),
    **dict.fromkeys(
        ("unique", "unique_values", "unique_counts"),
        f"{_SIZED_BY_VALUES} count each integer from 0 to under n with np.bincount(x, minlength=n).",
    ),
}
_IGNORED_OPTIONS = ("subok", "casting", "optimize")


def handles(*keys: Any) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(keys, handler))
        return handler

    return register


def unsupported_error(name: str, secret: bool) -> UnsupportedError:
    if secret and (way_out := _WAYS_OUT.get(name.rpartition(".")[2])):
        return UnsupportedError(f"{name} cannot run on a secret value", way_out, caller())
    cause = f"{name} is not supported on {'a secret value' if secret else 'a public argument'}"
    return UnsupportedError(
        cause, f"Write it with other operations, or do it outside the function. {SEE_SUPPORTED}", caller()
    )


def call_handler(key: Any, name: str, tracer: Any, args: Sequence[Any], given: Mapping[str, Any]) -> Any:
    if (handler := HANDLERS.get(key)) is None:
        raise unsupported_error(name, tracer.secret)
    kwargs = {keyword: value for keyword, value in given.items() if keyword not in _IGNORED_OPTIONS}
    if not args:  # the arrays came by keyword
        bound = inspect.signature(key).bind(**kwargs)
        args, kwargs = bound.args[:1], dict(list(bound.arguments.items())[1:])
    require_options(handler, name, len(args), tuple(kwargs))
    return handler(tracer, *args, **kwargs)


@cache  # a loop over elements asks this again and again
def require_options(handler: Callable[..., Any], name: str, positional: int, keywords: tuple[str, ...]) -> None:
    """Refuses arguments that the handler cannot take after its first."""
    try:
        inspect.signature(handler).bind(*range(1 + positional), **dict.fromkeys(keywords))
    except TypeError:
        accepted = inspect.signature(handler).parameters
        options = ", ".join(f"{keyword}=" for keyword in keywords if keyword not in accepted) or "positional"
        raise UnsupportedError(
            f"{name} is not supported with these options ({options})", f"Leave some out. {SEE_SUPPORTED}"
        ) from None


def name_of(function: Any) -> str:
    """Returns the name that a user knows a function or a ufunc by."""
    module = getattr(function, "__module__", None) or ""
    return f"{module.replace('numpy', 'np', 1)}.{function.__name__}".lstrip(".")
