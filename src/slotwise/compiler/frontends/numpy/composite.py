"""Registers the rules that write a NumPy function in terms of simpler ones, and adapts each call to its rule.

NumPy's own function is first run on ones. That checks the arguments, and gives the result's dtype and shape. So a rule
need only give the right values in the right order, and never sees `dtype=` or `keepdims=`.
"""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from slotwise.base.arrays import Array
from slotwise.base.limits import require_shape
from slotwise.compiler.frontends.numpy.dispatch import HANDLERS, Handler, name_of, require_options
from slotwise.compiler.frontends.numpy.traced import Traced, fold_constants, holds_traced
from slotwise.errors import UnsupportedError

DType = np.dtype[Any]


def composes(*functions: Any) -> Callable[[Handler], Handler]:
    """Registers a rule for the functions.

    It takes the result's dtype, and then NumPy's arguments. Those annotated `Traced` are lifted to traced arrays.
    """

    def register(rule: Handler) -> Handler:
        HANDLERS.update({function: partial(_compose, function, rule) for function in functions})
        return rule

    return register


def compose_method(ufunc: np.ufunc, method: str, rule: Callable[..., Any]) -> None:
    """Registers a rule as `composes` does, for a ufunc's `reduce` or `accumulate`, whose axis is 0 unless given."""

    def handler(tracer: Traced, array: Any, axis: Any = 0, **options: Any) -> Any:
        return _compose(getattr(ufunc, method), rule, tracer, array, axis=axis, **options)

    HANDLERS[ufunc, method] = handler


def _compose(function: Any, rule: Callable[..., Any], tracer: Traced, /, *args: Any, **kwargs: Any) -> Any:
    ones = replace_with_ones(args)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        reference = function(*ones, **{keyword: replace_with_ones(value) for keyword, value in kwargs.items()})
    if ones and reference is ones[0]:  # as from `np.diff(x, 0)`, which then sees later writes to `x`
        return args[0]
    positional = _positional_names(function)
    if len(args) <= len(positional):
        args, kwargs = args[:1], {**dict(zip(positional[1:], args[1:], strict=False)), **kwargs}
    kwargs = {
        keyword: value
        for keyword, value in kwargs.items()
        if keyword not in ("dtype", "keepdims") and value is not None
    }
    require_options(rule, name_of(function), len(args), tuple(kwargs))
    bound = _signature(rule).bind((reference[0] if isinstance(reference, tuple) else reference).dtype, *args, **kwargs)
    for keyword, value in bound.arguments.items():
        if str(_signature(rule).parameters[keyword].annotation).startswith("Traced"):
            bound.arguments[keyword] = tracer.lift(value)
    return _match_reference(reference, rule(*bound.args, **bound.kwargs), tracer)


def replace_with_ones(value: Any) -> Any:
    """Returns the value, with ones in place of each traced array."""
    if isinstance(value, list | tuple):
        return tuple(map(replace_with_ones, value)) if isinstance(value, tuple) else [*map(replace_with_ones, value)]
    if not isinstance(value, Traced):
        return value
    require_shape(value.shape)
    return np.ones(value.shape, value.dtype)


def require_constant(what: str, given: Any) -> Array:
    if holds_traced(given := fold_constants(given)):
        raise UnsupportedError(f"{what} must be constants", "Compute them outside the function.")
    return np.asarray(given)


def _match_reference(reference: Any, result: Any, tracer: Traced) -> Any:
    if isinstance(reference, tuple):
        return tuple(_match_reference(*pair, tracer) for pair in zip(reference, result, strict=True))
    if isinstance(result, np.ndarray):  # a constant
        return result
    shaped = tracer.lift(result, reference.dtype).rearrange(lambda numbers: numbers.reshape(reference.shape)).copy()
    return shaped[()] if isinstance(reference, np.generic) else shaped


_signature = cache(inspect.signature)


@cache
def _positional_names(function: Any) -> list[str]:
    """Returns the names of the positional parameters.

    There are none for a function that has no signature, or takes any number of arguments.
    """
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
