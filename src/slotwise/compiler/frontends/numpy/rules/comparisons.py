"""Traces NumPy's comparisons, and the functions that choose by one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from xdsl.dialects.builtin import IntegerAttr, i1, i64

from slotwise.base.arrays import peak
from slotwise.compiler.frontends.numpy.composite import DType, composes
from slotwise.compiler.frontends.numpy.dispatch import handles
from slotwise.compiler.frontends.numpy.infinities import apply_around_infinities, find_infinities
from slotwise.compiler.frontends.numpy.selection import Selection
from slotwise.compiler.frontends.numpy.signed_zeros import is_negative
from slotwise.compiler.frontends.numpy.special_values import rule_out
from slotwise.compiler.frontends.numpy.traced import Traced, join_arrays
from slotwise.compiler.frontends.numpy.ufuncs import (
    common_dtype,
    elementwise,
    handles_with_outer,
    loop_dtypes,
    op_by_dtype,
    promotion_type_of,
)
from slotwise.compiler.ir.dialects.arith import CmpfOp, CmpiOp
from slotwise.errors import UnsupportedError

# For floats, for integers and for uint64.
_RELATIONS: dict[np.ufunc, tuple[str, str, str]] = {
    np.equal: ("oeq", "eq", "eq"),
    np.not_equal: ("une", "ne", "ne"),
    np.less: ("olt", "slt", "ult"),
    np.less_equal: ("ole", "sle", "ule"),
    np.greater: ("ogt", "sgt", "ugt"),
    np.greater_equal: ("oge", "sge", "uge"),
}


def _apply_predicate(relation: str, x: Traced, y: Traced) -> Traced:
    op = CmpfOp if x.dtype.kind == "f" else CmpiOp
    predicate = IntegerAttr(op.PREDICATES.index(relation), i64)
    return x.from_bits(x.tape.elementwise(op.name, [x.exact_value, y.exact_value], i1, predicate))


def _compare_as_integers(ufunc: np.ufunc, x: Traced, y: Traced) -> Any:
    """Compares a secret integer with constant floats exactly, and without making the program one of floats."""
    for integer, other, order in ((x, y, 1), (y, x, -1)):
        if (
            integer.secret
            and integer.dtype.kind != "f"
            and (limits := other.constant) is not None
            and peak(limits) < 2**50
        ):
            below, equal, above = (ufunc(*(side, 0)[::order]) for side in (-1, 0, 1))
            rounded = (np.ceil if equal == above else np.floor)(limits).astype(np.int64)
            result = ufunc(*(integer, rounded)[::order])
            return np.where(rounded == limits, result, above)[()] if below == above else result
    return None


def _compare(ufunc: np.ufunc, tracer: Traced, *given: Any) -> Any:
    dtype = loop_dtypes(ufunc, tuple(promotion_type_of(tracer, operand) for operand in given))[0]
    if dtype.kind == "f":
        # NumPy compares a float32 with a Python float in float32.
        lifted = [tracer.lift(dtype.type(each) if type(each) is float else each) for each in given]
        if (exact := _compare_as_integers(ufunc, *lifted)) is not None:
            return exact
        operands = [tracer.lift(each, np.dtype(float)) for each in lifted]
        return apply_around_infinities(ufunc, partial(_apply_predicate, _RELATIONS[ufunc][0]), operands)
    x, y = map(tracer.lift, given)
    if np.uint64 not in (x.dtype, y.dtype):
        return _apply_predicate(_RELATIONS[ufunc][1], x, y)
    if any(each.dtype.kind == "i" and (each.constant is None or each.constant.min() < 0) for each in (x, y)):
        # An unsigned sum is a uint64, but only a public one can be too large for an int64.
        if not all(each.secret for each in (x, y) if each.dtype == np.uint64):
            raise UnsupportedError("a uint64 cannot be compared with a signed integer", "Convert with .astype(int).")
        return ufunc(*(each.astype(np.uint32) + np.int64(0) if each.dtype == np.uint64 else each for each in (x, y)))
    return _apply_predicate(_RELATIONS[ufunc][2], x, y)


for _ufunc in _RELATIONS:
    handles_with_outer(_ufunc)(partial(_compare, _ufunc))


def _min_or_max(op: Callable[..., Traced], of_booleans: np.ufunc, x: Traced, y: Traced) -> Any:
    if x.dtype.kind == "b":
        return of_booleans(x, y)
    if not (result := op(x, y)).ndim:  # no casts then stand between the steps of a running maximum
        x.tape.wrapped_scalars[int(result.value.ids), x.dtype] = result.value
    return result


elementwise(np.maximum)(
    partial(_min_or_max, op_by_dtype("arith.maximumf", "arith.maxsi", "arith.maxui"), np.logical_or)
)
elementwise(np.fmax)(partial(_min_or_max, op_by_dtype("arith.maxnumf", "arith.maxsi", "arith.maxui"), np.logical_or))
elementwise(np.minimum)(
    partial(_min_or_max, op_by_dtype("arith.minimumf", "arith.minsi", "arith.minui"), np.logical_and)
)
elementwise(np.fmin)(partial(_min_or_max, op_by_dtype("arith.minnumf", "arith.minsi", "arith.minui"), np.logical_and))


@elementwise(np.absolute, np.fabs)
def _absolute(x: Traced) -> Any:
    return x[()].copy() if x.dtype.kind in "ub" else op_by_dtype("math.absf", "math.absi")(x)


elementwise(np.sign)(lambda x: (x > 0).astype(x.dtype) - (x < 0))
elementwise(np.signbit)(is_negative)
elementwise(np.copysign)(
    lambda x, y: abs(x) * (1 - 2 * is_negative(y)) if x.secret or y.secret else x.apply("math.copysign", y)
)
elementwise(np.heaviside)(lambda x, at_zero: (x > 0) * (1 - at_zero) + (x >= 0) * at_zero)


def _is_infinite(x: Traced) -> Any:
    """Tests by way of NaN, which the compiler refuses where it cannot rule it out. A fit would pass over a pole."""
    return np.isnan(x - x) & ~np.isnan(x)


elementwise(np.isfinite)(lambda x: ~(np.isnan(x) | np.isinf(x)))
elementwise(np.isinf)(lambda x: _all_false(x) if x.dtype.kind != "f" or x.tape.is_finite else _is_infinite(x))
elementwise(np.isnan)(
    lambda x: _all_false(x) if x.dtype.kind != "f" or x.tape.is_finite else _apply_predicate("uno", x, x)
)


def _all_false(x: Traced) -> Traced:
    return x.lift(np.zeros(x.shape, bool))


@handles(np.nan_to_num)
def _nan_to_num(tracer: Traced, x: Any, copy: Any = True, nan: Any = 0, posinf: Any = None, neginf: Any = None) -> Any:
    """Replaces the infinite constants among secrets, as a mask leaves them. Any other special value is ruled out."""
    x = tracer.lift(x)
    rule_out("infinity", "np.nan_to_num", x)
    result = x[...].copy() if copy or x.is_scalar else x
    for end, replacement in ((np.inf, posinf), (-np.inf, neginf)):
        if replacement is not None and x.tape.infinities and (is_end := find_infinities(x) == end).any():
            result[...] = np.where(is_end, replacement, result)
    return result if result.ndim else result[()]


@composes(np.clip)
def _clip(dtype: DType, a: Traced, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    result = a.astype(dtype)
    for ufunc, bound in ((np.maximum, min if a_min is None else a_min), (np.minimum, max if a_max is None else a_max)):
        beyond = type(bound) is int and dtype.kind in "iu" and not np.iinfo(dtype).min <= bound <= np.iinfo(dtype).max
        result = result if bound is None or beyond else ufunc(result, bound)
    return result


@composes(np.isclose)
def _isclose(dtype: DType, a: Traced, b: Traced, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    rule_out("infinity", "np.isclose", b)
    if equal_nan:
        rule_out("NaN", "np.isclose", b)
    gap = abs(a.astype(float) - b)
    return gap <= atol + rtol * abs(b.astype(float))


@handles(np.allclose)
def _allclose(tracer: Traced, a: Any, b: Any, *args: Any, **kwargs: Any) -> Any:
    return np.isclose(tracer.lift(a), b, *args, **kwargs).all()


@handles(np.array_equal)
def _array_equal(tracer: Traced, a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    if equal_nan:
        rule_out("NaN", "np.array_equal", tracer.lift(a1))
    return np.shape(a1) == np.shape(a2) and (tracer.lift(a1) == a2).all()


@handles(np.where)
def _where(tracer: Traced, condition: Any, *branches: Any) -> Any:
    if not branches:
        return np.nonzero(condition)
    dtype = common_dtype(tracer, branches)
    chosen = tracer.lift(condition, np.dtype(bool))
    if_true, if_false = (tracer.lift(each, dtype) for each in branches)
    if (mask := chosen.constant) is not None:
        result = join_arrays([if_true, if_false], lambda ids: np.where(mask, *ids))
    elif dtype.kind == "b":
        result = tracer.from_bits(tracer.tape.elementwise("arith.select", [chosen.bits, if_true.bits, if_false.bits]))
    else:
        result = tracer.make_result(
            tracer.tape.elementwise("arith.select", [chosen.bits, if_true.value, if_false.value]), dtype
        )
    return result[...]  # never a scalar


@composes(np.select)
def _select(dtype: DType, condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    pairs = reversed(list(zip(condlist, choicelist, strict=True)))
    return reduce(lambda rest, pair: np.where(pair[0], pair[1], rest), pairs, default)


@handles(np.piecewise)
def _piecewise(tracer: Traced, x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    x, masks = tracer.lift(x), tracer.lift(condlist, np.dtype(bool))
    conditions: list[Any] = [masks] if masks.ndim <= min(x.ndim, 1) else list(masks)
    if len(funclist) - len(conditions) not in (0, 1):
        raise ValueError(f"{len(conditions)} conditions take as many functions, or one more")

    def apply(number: int, piece: Any) -> Any:
        if not callable(piece):
            return x.lift(piece, x.dtype)
        mask = conditions[number] if number < len(conditions) else ~reduce(np.logical_or, conditions)
        return _apply_to_chosen(lambda chosen: piece(chosen, *args, **kwargs), x, mask)

    pieces = [apply(number, piece) for number, piece in enumerate(funclist)]
    conditions = [each[(..., *[None] * (x.ndim - each.ndim))] for each in conditions]  # a mask may choose rows
    default = pieces.pop() if len(pieces) > len(conditions) else x.dtype.type()
    # Here the last condition that holds counts.
    return np.broadcast_to(np.select(conditions[::-1], pieces[::-1], default), x.shape).copy()


def _apply_to_chosen(function: Callable[[Any], Any], x: Traced, mask: Traced) -> Traced:
    """Returns an array like `x` that holds `function(x[mask])` where the mask is set, and anything elsewhere."""
    if (known := mask.constant) is not None:
        result = x.lift(np.zeros(x.shape, x.dtype))
        if (known := known.astype(bool)).any():
            result[known] = x.tape.call_back(partial(function, x[known]))
        return result
    rows = x.reshape(-1, *x.shape[mask.ndim :])
    chosen = Selection(rows.copy(), np.broadcast_to(mask, x.shape[: mask.ndim]).flatten())
    values = x.lift(chosen.rows_of(x.tape.call_back(partial(function, chosen))), x.dtype)
    return x.lift(np.broadcast_to(values, rows.shape).reshape(x.shape))
