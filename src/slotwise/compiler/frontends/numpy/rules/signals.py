"""Traces differences, convolutions, integrals and interpolation along an axis."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from slotwise.compiler.frontends.numpy.composite import DType, composes
from slotwise.compiler.frontends.numpy.dispatch import handles
from slotwise.compiler.frontends.numpy.rules.reductions import axes_of
from slotwise.compiler.frontends.numpy.traced import Traced, fold_constants, holds_traced
from slotwise.errors import UnsupportedError


@composes(np.diff)
def _diff(
    dtype: DType, a: Traced, n: int = 1, axis: int = -1, prepend: Traced | None = None, append: Traced | None = None
) -> Any:
    edge = np.take(a, [0], axis).shape
    parts = [part if part.ndim else np.broadcast_to(part, edge) for part in (prepend, a, append) if part is not None]
    rows = a.lift(np.concatenate(parts, axis) if n else a).moveaxis(axis, -1)
    for _ in range(n):
        rows = rows[..., 1:] ^ rows[..., :-1] if dtype.kind == "b" else rows[..., 1:] - rows[..., :-1]
    return rows.moveaxis(-1, axis)


@composes(np.ediff1d)
def _ediff1d(dtype: DType, ary: Traced, to_end: Traced | None = None, to_begin: Traced | None = None) -> Any:
    parts = (to_begin, np.diff(ary.ravel()) if ary.size > 1 else None, to_end)
    return np.concatenate([part.astype(dtype).ravel() for part in parts if part is not None])


@handles(np.gradient)
def _gradient(tracer: Traced, f: Any, *spacings: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    x, spacings = tracer.lift(f), fold_constants(spacings)
    if holds_traced(spacings):
        raise UnsupportedError("the spacings of np.gradient must be constants", "Divide by the spacing afterwards.")
    np.gradient(np.zeros(x.shape), *spacings, axis=axis, edge_order=edge_order)  # NumPy's own complaints
    axes, dtype = axes_of(x, axis), x.dtype if x.dtype.kind == "f" else np.dtype(float)
    results = []
    for number, along in enumerate(axes):
        # Each result reads three neighbours at most, so three combs show all of NumPy's weights.
        length, spacing = x.shape[along], spacings[number:][:1] or spacings[:1]
        places, width = np.arange(length), min(3, x.shape[along])
        combs = np.gradient(np.eye(width)[places % width], *spacing, axis=0, edge_order=edge_order)
        neighbours = np.clip(places - 1, 0, length - width)[:, None] + np.arange(width)
        weights = np.take_along_axis(combs, neighbours % width, 1)
        rows = x.astype(dtype).moveaxis(along, -1)
        results.append(np.moveaxis(np.vecdot(rows[..., neighbours], weights).astype(dtype), -1, along))
    return results[0] if len(results) == 1 else tuple(results)


def _convolve_windows(dtype: DType, a: Any, v: Any, mode: Any, even_lead: int) -> Any:
    """Convolves two vectors, as windows over one times the other.

    `even_lead` is 1 where NumPy's "same" starts later for a kernel of even length.
    """
    shorter, longer = sorted((a.size, v.size))
    spans = {
        "full": (0, longer + shorter - 1),
        "same": ((shorter - 1 + even_lead) // 2, longer),
        "valid": (shorter - 1, longer - shorter + 1),
    }
    start, count = spans[("valid", "same", "full")[mode] if isinstance(mode, int) else mode]
    # Windows over the longer are the fewer terms, but those over a secret are never built.
    signal, kernel = sorted((a, v), key=lambda each: (each.secret, each.size), reverse=True)
    windows = sliding_window_view(np.pad(signal.astype(dtype).ravel(), kernel.size - 1), kernel.size)
    return windows[start : start + count] @ kernel.astype(dtype).ravel()[::-1]


@composes(np.convolve)
def _convolve(dtype: DType, a: Traced, v: Traced, mode: Any = "full") -> Any:
    return _convolve_windows(dtype, a, v, mode, 0)


@composes(np.correlate)
def _correlate(dtype: DType, a: Traced, v: Traced, mode: Any = "valid") -> Any:
    return _convolve_windows(dtype, a, v[::-1], mode, int(v.size > a.size))


@composes(np.trapezoid)
def _trapezoid(dtype: DType, y: Traced, x: Traced | None = None, dx: Any = 1.0, axis: int = -1) -> Any:
    if (rows := y.moveaxis(axis, -1)).shape[-1] == 1:
        return np.zeros_like(rows)
    if x is not None:
        dx = np.diff(x if x.ndim == 1 else x.moveaxis(axis % y.ndim - y.ndim, -1))
    elif np.ndim(dx):
        dx = np.moveaxis(np.reshape(dx, (1,) * (y.ndim - np.ndim(dx)) + np.shape(dx)), axis, -1)
    return np.vecdot(rows[..., 1:] + rows[..., :-1], dx * np.full(rows.shape[-1] - 1, 0.5))


@composes(np.interp)
def _interp(dtype: DType, x: Traced, xp: Any, fp: Traced, left: Any = None, right: Any = None) -> Any:
    if holds_traced(xp := fold_constants(xp)) or (np.diff(knots := np.asarray(xp, float)) <= 0).any():
        raise UnsupportedError("the knots of np.interp must be rising constants", "Sort them outside the function.")
    at, heights = x.astype(float), fp.astype(float)
    if (places := at.constant) is not None:
        position = np.interp(places, knots, np.arange(len(knots)))
        fraction, sides = position % 1, np.stack([np.floor(position), np.ceil(position)], -1).astype(int)
        result = np.vecdot(heights[sides], np.stack([1 - fraction, fraction], -1))
    else:
        # A ramp starts at each knot.
        slopes = np.pad(np.diff(heights) / np.diff(knots), 1) if len(knots) > 1 else np.zeros(2)
        bends = fold_constants(np.diff(slopes))
        result = sum((bend * np.maximum(at - knot, 0) for bend, knot in zip(bends, knots, strict=True)), heights[0])
    result = result if left is None else result + (at < knots[0]) * (left - heights[0])
    return result if right is None else result + (at > knots[-1]) * (right - heights[-1])


@composes(np.linspace)
def _linspace(dtype: DType, start: Traced, stop: Traced, num: int = 50, endpoint: bool = True, axis: int = 0) -> Any:
    fraction = np.linspace(0, 1, num, endpoint)
    points = np.moveaxis(start[..., None] * (1 - fraction) + stop[..., None] * fraction, -1, axis)
    return points if dtype.kind == "f" else np.floor(points)
