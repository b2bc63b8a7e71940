"""Traces reductions along axes: sums, products, extremes, `any` and `all`, and every ufunc's `.reduce`."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from slotwise.compiler.frontends.numpy.composite import DType, compose_method, composes
from slotwise.compiler.frontends.numpy.rules.contractions import contract
from slotwise.compiler.frontends.numpy.traced import Traced

IDEMPOTENT = (np.maximum, np.minimum, np.fmax, np.fmin, np.bitwise_and, np.bitwise_or, np.logical_and, np.logical_or)
ASSOCIATIVE = (*IDEMPOTENT, np.add, np.multiply, np.bitwise_xor, np.logical_xor, np.hypot, np.logaddexp, np.logaddexp2)
BINARY = (*ASSOCIATIVE, np.subtract, np.divide)
_ON_BITS: dict[Any, str] = {
    **dict.fromkeys((np.logical_and, np.bitwise_and, np.multiply, np.minimum, np.fmin), "arith.andi"),
    **dict.fromkeys((np.logical_or, np.bitwise_or, np.add, np.maximum, np.fmax), "arith.ori"),
    **dict.fromkeys((np.logical_xor, np.bitwise_xor), "arith.xori"),
}


def axes_of(array: Traced, axis: Any) -> tuple[int, ...]:
    return normalize_axis_tuple(range(array.ndim) if axis is None else axis, array.ndim) if array.ndim else ()


def merge_axes_last(array: Traced, axes: tuple[int, ...]) -> Traced:
    """Returns the array, with these axes as one last axis."""
    kept = [size for axis, size in enumerate(array.shape) if axis not in axes]
    return array.rearrange(lambda numbers: np.moveaxis(numbers, axes, range(-len(axes), 0)).reshape(*kept, -1))


def _reduce(ufunc: np.ufunc, dtype: DType, a: Traced, axis: Any = None, initial: Any = None, where: Any = True) -> Any:
    x: Any = a.lift(a, dtype)
    if where is not True:
        x = np.where(where, x, a.lift(initial if ufunc.identity is None else ufunc.identity, dtype))
    result = _reduce_axes(ufunc, x, axes_of(a, axis))
    return result if initial is None else ufunc(result, a.lift(initial, dtype))


def _reduce_axes(ufunc: np.ufunc, x: Traced, axes: tuple[int, ...]) -> Any:
    if x.dtype.kind == "b":
        return x.from_bits(x.tape.product(_ON_BITS[ufunc], x.bits, axes))
    if ufunc is np.add:
        total = contract(x, [x], [range(x.ndim)], [axis for axis in range(x.ndim) if axis not in axes])
        # NumPy's sums start from 0.0, so not even that of one term is -0.0.
        return total + 0 if x.dtype.kind == "f" and total.size == x.size and not x.secret else total
    if ufunc is np.multiply:
        return x.make_result(
            x.tape.product("arith.mulf" if x.dtype.kind == "f" else "arith.muli", x.value, axes), x.dtype
        )
    rows: Any = merge_axes_last(x, axes)
    if ufunc is np.logaddexp:
        return np.log(np.exp(rows).sum(-1))
    if ufunc is np.hypot:
        return np.sqrt((rows * rows).sum(-1))
    while (count := rows.shape[-1]) > 1:
        half = count // 2
        if ufunc in IDEMPOTENT:  # the halves may overlap, which needs no join
            rows = ufunc(rows[..., : count - half], rows[..., half:])
        else:
            rows = np.concatenate([ufunc(rows[..., :half], rows[..., count - half :]), rows[..., half:-half]], -1)
    return rows[..., 0]


def _reduce_in_order(ufunc: np.ufunc, dtype: DType, a: Traced, axis: Any = None) -> Any:
    return reduce(ufunc, np.unstack(merge_axes_last(a.lift(a, dtype), axes_of(a, axis)), axis=-1))


for _ufunc in BINARY:
    compose_method(_ufunc, "reduce", partial(_reduce if _ufunc in ASSOCIATIVE else _reduce_in_order, _ufunc))

# The functions that skip a NaN are the plain ones, since `special_values` rules it out.
composes(np.sum, np.nansum)(partial(_reduce, np.add))
composes(np.prod, np.nanprod)(partial(_reduce, np.multiply))
composes(np.max, np.amax, np.nanmax)(partial(_reduce, np.maximum))
composes(np.min, np.amin, np.nanmin)(partial(_reduce, np.minimum))
composes(np.any)(partial(_reduce, np.logical_or))
composes(np.all)(partial(_reduce, np.logical_and))
composes(np.count_nonzero)(lambda dtype, a, axis=None: a.astype(bool).sum(axis))
composes(np.ptp)(lambda dtype, a, axis=None: a.max(axis) - a.min(axis))
composes(np.linalg.trace)(lambda dtype, x, offset=0: np.trace(x, offset, -2, -1, dtype))


@composes(np.trace)
def _trace(dtype: DType, a: Traced, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return a.diagonal(offset, axis1, axis2).sum(-1, dtype)
