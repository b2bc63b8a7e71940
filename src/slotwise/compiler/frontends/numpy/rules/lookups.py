"""Traces look-ups and counts by value: `take`, `choose`, `searchsorted`, `bincount` and `histogram`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from slotwise.base.arrays import Array, element_numbers, widen
from slotwise.compiler.frontends.numpy.composite import DType, composes, replace_with_ones, require_constant
from slotwise.compiler.frontends.numpy.dispatch import handles
from slotwise.compiler.frontends.numpy.selection import Selection
from slotwise.compiler.frontends.numpy.special_values import rule_out
from slotwise.compiler.frontends.numpy.stand_ins import is_stand_in, list_leaves, role_of
from slotwise.compiler.frontends.numpy.traced import Traced, element_type, fold_constants, holds_traced
from slotwise.compiler.frontends.numpy.ufuncs import common_dtype
from slotwise.compiler.ir.dialects.nonlinear import LookupOp
from slotwise.compiler.ir.dialects.values import to_dense_attribute
from slotwise.errors import UnsupportedError

_FEW_COLUMNS = 4


def take(table: Any, indices: Any, axis: int | None = 0) -> Any:
    """Returns `table[indices]`, for indices that may be secret. NumPy gives no other array type a say in that.

    It is `np.take`, but `axis` is 0 unless given, so a 2-D table gives rows. It works on ordinary arrays too.
    """
    if stand_ins := [leaf for leaf in list_leaves((table, indices)) if is_stand_in(leaf)]:
        return role_of(stand_ins[0]).runner.run(take, table, indices, axis)
    if isinstance(indices, Selection):
        return indices.map_rows(take, [1], table, indices, axis)
    table, indices = (
        np.stack(each) if isinstance(each, list) and holds_traced(each) else each for each in (table, indices)
    )
    return np.take(indices.lift(table) if isinstance(indices, Traced) else table, indices, axis)


def _look_up(table: Array, index: Traced, dtype: DType) -> Traced:
    value = index.tape.elementwise(
        LookupOp.name, [index.exact_value], element_type(dtype), to_dense_attribute(widen(table))
    )
    return Traced(index.tape, value, dtype)


def one_hot(index: Traced, count: int, from_end: bool) -> Any:
    """Returns the index one-hot on a new last axis.

    It is a look-up and not a comparison, so that an index out of range is refused.
    """
    least = -count if from_end else 0
    gaps = np.arange(least - count + 1, count)
    table = (gaps == 0) | (gaps == -count)
    return _look_up(table, index.astype(int)[..., None] - np.arange(count) - int(gaps[0]), np.dtype(bool))


def check_selected(product: Any) -> Any:
    """Returns a product with a one-hot index. An infinity that it does not select makes it NaN, which is ruled out."""
    rule_out("NaN", "a selection by index", product)
    return product


def _apply_index_mode(index: Traced, count: int, mode: str) -> Any:
    if index.dtype.kind == "f":
        raise IndexError("an index must be an integer: convert it with .astype(int)")
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"there is no mode {mode!r}")
    wide = index.astype(int)
    return wide % count if mode == "wrap" else wide.clip(0, count - 1) if mode == "clip" else wide


@handles(np.take)
def _take(tracer: Traced, a: Any, indices: Any, axis: int | None = None, mode: Any = "raise") -> Any:
    table, indices = tracer.lift(a), fold_constants(indices)
    if not holds_traced(indices):
        return table.rearrange(lambda numbers: np.take(numbers, indices, axis, mode=mode))
    table, axis = (table.ravel(), 0) if axis is None else (table, normalize_axis_index(axis, table.ndim))
    count = table.shape[axis]
    index, rows = _apply_index_mode(tracer.lift(indices), count, mode), table.moveaxis(axis, 0)
    if (constant := rows.constant) is not None and rows.size <= _FEW_COLUMNS * count:
        shifted, columns = index + count, np.tile(constant.reshape(count, -1).T, 2)
        found = np.stack([_look_up(column, shifted, table.dtype) for column in columns], -1)
    else:
        found = check_selected(np.tensordot(one_hot(index, count, from_end=True), rows, 1))
    found = found.reshape(index.shape + rows.shape[1:])
    return np.moveaxis(found, range(index.ndim), range(axis, axis + index.ndim)).copy()[()]


@handles(np.choose)
def _choose(tracer: Traced, a: Any, choices: Any, mode: Any = "raise") -> Any:
    dtype = common_dtype(tracer, choices)
    options = tracer.lift(np.stack(np.broadcast_arrays(*(tracer.lift(each, dtype) for each in choices))))
    index = _apply_index_mode(tracer.lift(a), len(options), mode)
    if (chosen := index.constant) is not None:
        if chosen.min() < 0:
            raise ValueError("invalid entry in choice array")
        return options[(chosen, *np.indices(options.shape[1:], sparse=True))][()]
    if options.ndim == 1 and (constant := options.constant) is not None:
        return _look_up(constant, index, dtype)
    return check_selected(np.vecdot(one_hot(index, len(options), from_end=False), options.moveaxis(0, -1)))


def _count_edges_passed(x: Traced, edges: Any, passes: np.ufunc) -> Any:
    if x.dtype.kind != "f" and not holds_traced(edges):
        # Edge by edge, the count stays a function of one variable.
        return sum((passes(x, edge) for edge in np.asarray(edges)), np.zeros_like(x, int))
    return passes.outer(x, edges).sum(-1)


@composes(np.searchsorted)
def _searchsorted(dtype: DType, a: Any, v: Traced, side: str = "left", sorter: Any = None) -> Any:
    return _count_edges_passed(v, fold_constants(a), np.greater if side == "left" else np.greater_equal)


@composes(np.digitize)
def _digitize(dtype: DType, x: Traced, bins: Any, right: bool = False) -> Any:
    edges = require_constant("the bins of np.digitize", bins)
    if edges[0] <= edges[-1]:
        return _count_edges_passed(x, edges, np.greater if right else np.greater_equal)
    return _count_edges_passed(x, edges, np.less_equal if right else np.less)


@composes(np.isin)
def _isin(dtype: DType, element: Traced, test_elements: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    if holds_traced(members := fold_constants(test_elements)):
        return np.equal.outer(element, element.lift(members).ravel()).any(-1) ^ invert
    return (_count_edges_passed(element, np.unique(members), np.equal) != 0) ^ invert


@handles(np.bincount)
def _bincount(tracer: Traced, x: Any, weights: Any = None, minlength: int = 0, *, where: Any = True) -> Any:
    """Counts each value. `where` is the mask of `x[mask]`, which NumPy itself never passes."""
    if where is True and not holds_traced(x := fold_constants(x)):
        totals = np.zeros_like(tracer, float, shape=np.bincount(x, minlength=minlength).shape)
        np.add.at(totals, x, weights)
        return totals
    if not minlength:
        raise UnsupportedError(
            "the length of np.bincount's result would depend on the values", "Give a minlength above the largest one."
        )
    np.bincount(*replace_with_ones([x, weights]))  # NumPy's own complaints
    hits = one_hot(tracer.lift(x), minlength, from_end=False)
    if weights is not None:
        return check_selected(tracer.lift(weights, np.dtype(float)) @ hits)
    return hits.sum(0) if where is True else where.astype(int) @ hits


@composes(np.histogram)
def _histogram(
    dtype: DType, a: Traced, bins: Any = 10, range: Any = None, density: bool = False, weights: Traced | None = None
) -> Any:
    if isinstance(bins, str) or (np.ndim(bins) == 0 and range is None):
        raise UnsupportedError("the bins of np.histogram would depend on the values", "Give their edges, or a range.")
    edges = np.histogram_bin_edges(replace_with_ones(a), require_constant("the bins of np.histogram", bins)[()], range)
    column, total = a.reshape(-1, 1), a.size if weights is None else weights.sum()

    def count(passed: Any) -> Any:
        return passed.sum(0) if weights is None else weights.ravel() @ passed

    # The last bin holds its upper edge.
    is_last, finite = element_numbers(edges.shape) == len(edges) - 1, np.nan_to_num(edges)
    if a.dtype.kind == "f":
        signs = np.where(is_last, 1, -1)
        below = is_last * total - signs * count(column * signs > finite * signs)
    else:
        *inner, last = finite.tolist()
        limits, int64 = np.array([*map(math.ceil, inner), math.floor(last) + 1], object), np.iinfo(np.int64)
        below = np.where(limits > int64.max, total, count(column < limits.clip(int64.min, int64.max).astype(int)))
    counts = np.diff(below)
    return counts / np.diff(edges) / counts.sum() if density else counts, edges
