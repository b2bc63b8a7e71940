"""Finds what stands in for a NumPy function, and says why if nothing does."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from slotwise.building.builder import ONLY_POLYNOMIALS
from slotwise.dialects.syntax import SEE_SUPPORTED
from slotwise.errors import UnsupportedError, caller

# By function, ufunc, or ufunc and method. A handler takes first the traced array that NumPy dispatched on.
HANDLERS: dict[Any, Callable[..., Any]] = {}

# These depend on the order of values, so no sums and products give them.
_ORDERING = frozenset(("sort", "argsort", "partition", "median", "max", "min", "argmax", "argmin", "clip", "unique"))
_WITHOUT_EFFECT = ("subok", "casting", "optimize")


def unsupported(name: str, secret: bool) -> UnsupportedError:
    if secret and name.rpartition(".")[2] in _ORDERING:
        return UnsupportedError(f"{name} cannot run on a secret value", ONLY_POLYNOMIALS, caller())
    cause = f"{name} is not supported on {'a secret value' if secret else 'a public argument'}"
    return UnsupportedError(
        cause, f"Write it with other operations, or do it outside the function. {SEE_SUPPORTED}", caller()
    )


def call_handler(key: Any, name: str, this: Any, args: Sequence[Any], given: Mapping[str, Any]) -> Any:
    name = name.replace("numpy", "np", 1)
    if (handler := HANDLERS.get(key)) is None:
        raise unsupported(name, this.secret)
    kwargs = {
        word: value
        for word, value in given.items()
        if word not in _WITHOUT_EFFECT and not (word == "out" and value is None)
    }
    if not args:  # the arrays came by keyword
        bound = inspect.signature(key).bind(**kwargs)
        args, kwargs = bound.args[:1], dict(list(bound.arguments.items())[1:])
    try:
        _bind(handler, len(args), tuple(kwargs))
    except TypeError:
        options = ", ".join(f"{word}=" for word in kwargs) or "positional"
        raise UnsupportedError(
            f"{name} is not supported with these options ({options})", f"Leave some out. {SEE_SUPPORTED}"
        ) from None
    return handler(this, *args, **kwargs)


@cache
def _bind(handler: Callable[..., Any], positional: int, keywords: tuple[str, ...]) -> None:
    """Raises TypeError if the handler cannot take such arguments. A loop over elements asks this again and again."""
    inspect.signature(handler).bind(*range(1 + positional), **dict.fromkeys(keywords))
