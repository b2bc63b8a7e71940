"""Registers the rules for ufuncs, and adds what they all share: NumPy's type promotion, and `.outer`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from slotwise.compiler.frontends.numpy.dispatch import HANDLERS, Handler, handles
from slotwise.compiler.frontends.numpy.infinities import apply_around_infinities
from slotwise.compiler.frontends.numpy.traced import Traced

_MOST_CONSTANTS = 64


def elementwise(*ufuncs: np.ufunc) -> Callable[[Handler], Handler]:
    """Registers a rule for the ufuncs. It takes traced arrays, cast to the dtypes that NumPy would compute in."""

    def register(rule: Handler) -> Handler:
        for ufunc in ufuncs:
            handles_with_outer(ufunc)(partial(_call, ufunc, rule))
        return rule

    return register


def handles_with_outer(ufunc: np.ufunc) -> Callable[[Handler], Handler]:
    """Registers a handler as `handles` does, for a ufunc and its `.outer`."""
    HANDLERS[ufunc, "outer"] = partial(_outer, ufunc)
    return handles(ufunc)


def op_by_dtype(floats: str | None, signed: str | None = None, unsigned: str | None = None) -> Callable[..., Traced]:
    """Returns a rule that applies one op, chosen by the first operand's dtype.

    Only a uint64 needs an unsigned one, since narrower integers are held in 64 bits.
    """

    def rule(x: Traced, *others: Traced) -> Traced:
        name = floats if x.dtype.kind == "f" else (unsigned if x.dtype == np.uint64 else None) or signed
        assert name
        return x.apply(name, *others)

    return rule


def for_each_constant(rule: Callable[[Traced, Traced], Traced]) -> Callable[[Traced, Traced], Traced]:
    """Applies the rule separately for each value of a constant second operand.

    Each part is a function of one variable.
    """

    def apply_by_value(x: Traced, y: Traced) -> Traced:
        if (
            not x.secret
            or (constant := y.constant) is None
            or not 1 < len(values := np.unique(constant)) <= _MOST_CONSTANTS
        ):
            return rule(x, y)
        parts = x.lift([rule(x, x.lift(value, y.dtype)) for value in values])
        which = np.searchsorted(values, constant)
        return parts.rearrange(lambda numbers: numbers[(which, *np.indices(x.shape, sparse=True))])

    return apply_by_value


def promotion_type_of(tracer: Traced, operand: Any) -> Any:
    """Returns the operand's dtype, or the type of a Python number, which promotes weakly."""
    if type(operand) in (int, float):
        return type(operand)
    return (operand if isinstance(operand, Traced | np.ndarray | np.generic) else tracer.lift(operand)).dtype


def common_dtype(tracer: Traced, operands: Any) -> np.dtype[Any]:
    return np.result_type(
        *(each if type(each) in (int, float) else promotion_type_of(tracer, each) for each in operands)
    )


@cache
def loop_dtypes(ufunc: np.ufunc, kinds: tuple[Any, ...], dtype: Any = None) -> tuple[np.dtype[Any], ...]:
    """Returns the dtypes that NumPy resolves for the operands and the results."""
    signature = (*[None] * ufunc.nin, *[dtype] * ufunc.nout)
    return ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), signature=signature)


def _call(ufunc: np.ufunc, rule: Callable[..., Any], tracer: Traced, *given: Any, dtype: Any = None) -> Any:
    kinds = tuple(promotion_type_of(tracer, operand) for operand in given)
    dtypes = loop_dtypes(ufunc, kinds, None if dtype is None else np.dtype(dtype))
    # A Python integer goes through NumPy's scalar type, which refuses one that does not fit.
    operands = [
        tracer.lift(loop_dtype.type(operand) if kind is int and loop_dtype.kind in "iu" else operand, loop_dtype)
        for operand, kind, loop_dtype in zip(given, kinds, dtypes, strict=False)
    ]
    if ufunc.nout == 1:
        return tracer.lift(apply_around_infinities(ufunc, rule, operands), dtypes[-1])
    return tuple(map(tracer.lift, rule(*operands), dtypes[ufunc.nin :]))


def _outer(ufunc: np.ufunc, tracer: Traced, a: Any, b: Any, dtype: Any = None) -> Any:
    a, b = tracer.lift(a), tracer.lift(b)
    return ufunc(a[(..., *[None] * b.ndim)], b, **({} if dtype is None else {"dtype": dtype}))
