"""Traces sorts, partitions and quantiles. Each is one `sort` op, of which the compiler computes only what is read."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from slotwise.compiler.frontends.numpy.composite import DType, composes, require_constant
from slotwise.compiler.frontends.numpy.dispatch import handles
from slotwise.compiler.frontends.numpy.rules.reductions import axes_of, merge_axes_last
from slotwise.compiler.frontends.numpy.traced import Traced

_POSITION_DIGITS = 9  # to which a quantile's position is rounded, so that 2999.7 is a short fraction again


def _sort_along(indices: bool, a: Traced, axis: int | None) -> Any:
    rows = a.reshape(-1) if axis is None or not a.ndim else a.moveaxis(axis, -1)
    result = Traced(a.tape, a.tape.sort(rows.exact_value, indices), np.dtype(np.intp) if indices else a.dtype)
    return result if axis is None or not a.ndim else result.moveaxis(-1, axis).copy()


def _sort(indices: bool, tracer: Traced, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a = tracer.lift(a)
    (np.argsort if indices else np.sort)(np.ones(a.shape, bool), axis, kind, stable=stable)  # NumPy's own complaints
    return _sort_along(indices, a, axis)


def _partition(indices: bool, tracer: Traced, a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect") -> Any:
    """Partitions by sorting, since NumPy promises no order within the parts."""
    a = tracer.lift(a)
    np.partition(np.ones(a.shape, bool), require_constant("the positions of a partition", kth), axis, kind)
    return _sort_along(indices, a, axis)


handles(np.sort)(partial(_sort, False))
handles(np.argsort)(partial(_sort, True))
handles(np.partition)(partial(_partition, False))
handles(np.argpartition)(partial(_partition, True))


def _interpolate(dtype: DType, a: Traced, axis: Any, find_positions: Any) -> Any:
    """Returns the sorted elements at some positions, which may lie between two. Those come first in the result.

    `find_positions` is NumPy's own function, which gives a position when each element is its own.
    """
    ordered = _sort_along(False, merge_axes_last(a, axes_of(a, axis)), -1).moveaxis(-1, 0)
    positions = np.round(find_positions(np.arange(len(ordered), dtype=float)), _POSITION_DIGITS)
    below, above = (ordered[end(positions).astype(int)].astype(dtype) for end in (np.floor, np.ceil))
    shares = np.round(positions % 1, _POSITION_DIGITS).reshape(np.shape(positions) + (1,) * (ordered.ndim - 1))
    return below * (1 - shares) + above * shares if shares.any() else below


@composes(np.median, np.nanmedian)
def _median(dtype: DType, a: Traced, axis: Any = None, overwrite_input: bool = False) -> Any:
    return _interpolate(dtype, a, axis, np.median)


def _quantile(
    function: Any,
    dtype: DType,
    a: Traced,
    q: Any,
    axis: Any = None,
    overwrite_input: bool = False,
    method: Any = "linear",
) -> Any:
    return _interpolate(dtype, a, axis, partial(function, q=require_constant("the quantiles", q), method=method))


composes(np.quantile, np.nanquantile)(partial(_quantile, np.quantile))
composes(np.percentile, np.nanpercentile)(partial(_quantile, np.percentile))
