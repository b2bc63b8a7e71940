"""Traces running totals, products and extremes, and every ufunc's `.accumulate`."""

from __future__ import annotations

from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from slotwise.compiler.frontends.numpy.composite import DType, compose_method, composes
from slotwise.compiler.frontends.numpy.rules.reductions import ASSOCIATIVE, BINARY
from slotwise.compiler.frontends.numpy.traced import Traced

_LONGEST_TRIANGLE = 64
_WINDOW_BITS = 5


def _scan(ufunc: np.ufunc, dtype: DType, a: Traced, axis: Any = None, include_initial: bool = False) -> Any:
    x = a.lift(a, dtype)
    rows = _scan_rows(ufunc, x.ravel() if axis is None or not x.ndim else x.moveaxis(axis, -1))
    if include_initial:
        rows = _pad_front(rows, 1, ufunc.identity)
    return np.moveaxis(rows, -1, axis or 0)


def _scan_rows(ufunc: np.ufunc, x: Any) -> Any:
    length = x.shape[-1]
    if ufunc not in ASSOCIATIVE:
        return np.stack(list(accumulate(np.unstack(x, axis=-1), ufunc)), -1)
    if ufunc is np.add and x.dtype.kind != "b":
        return _prefix_sum(x)
    if ufunc is np.logaddexp:
        return np.log(_prefix_sum(np.exp(x)))
    if ufunc.identity is not None and length <= _LONGEST_TRIANGLE:
        # One move, and then no round needs a mask.
        return ufunc.reduce(sliding_window_view(_pad_front(x, length - 1, ufunc.identity), length, -1), -1, x.dtype)
    for shift in (1 << step for step in range((length - 1).bit_length())):
        x = np.concatenate([x[..., :shift], ufunc(x[..., :-shift], x[..., shift:])], -1)
    return x


def _prefix_sum(x: Any) -> Any:
    """Computes running totals as sums over windows of r neighbours, then of r of those, and so on.

    Each round is one linear map, with a level and about 2 sqrt(r) rotations. Doubling would take a level for each bit
    of the length, and one triangular map 2 sqrt(n) rotations and n plaintexts.
    """
    length, stride = x.shape[-1], 1
    bits = (length - 1).bit_length()
    rounds = -(-bits // _WINDOW_BITS)
    for number in range(rounds):
        width = min(1 << (bits + number) // rounds, -(-length // stride))
        reach = (width - 1) * stride
        x = sliding_window_view(_pad_front(x, reach, 0), reach + 1, -1)[..., ::stride].sum(-1, x.dtype)
        stride *= width
    return x


def _pad_front(x: Any, count: int, fill: Any) -> Any:
    return np.pad(x, [*[(0, 0)] * (x.ndim - 1), (count, 0)], constant_values=fill)


for _ufunc in BINARY:
    compose_method(_ufunc, "accumulate", partial(_scan, _ufunc))

composes(np.cumsum, np.nancumsum, np.cumulative_sum)(partial(_scan, np.add))
composes(np.cumprod, np.nancumprod, np.cumulative_prod)(partial(_scan, np.multiply))
