"""Traces reads and writes through masks and indices that are not constants, and the functions that write in place."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from slotwise.base.arrays import Array, element_numbers, ranks
from slotwise.compiler.frontends.numpy.conversion_errors import array_error
from slotwise.compiler.frontends.numpy.dispatch import HANDLERS, handles
from slotwise.compiler.frontends.numpy.rules.lookups import check_selected, one_hot
from slotwise.compiler.frontends.numpy.rules.reductions import BINARY
from slotwise.compiler.frontends.numpy.selection import Selection
from slotwise.compiler.frontends.numpy.traced import Traced, fold_constants, holds_traced, join_arrays
from slotwise.errors import UnsupportedError

_USE_WHERE = "Write it with np.where."


def _split_key(x: Traced, key: Any) -> tuple[list[Any], int, int]:
    """Returns the key's parts, the number of the one that is not a constant, and the first axis that it stands for."""
    parts = [x.lift(part) if holds_traced(part) else part for part in (key if isinstance(key, tuple) else (key,))]
    at, *others = (number for number, part in enumerate(parts) if isinstance(part, Traced))
    if others:
        raise UnsupportedError(
            "only one index can depend on the program's arguments", "Join them into one, as in x.ravel()[i * n + j]."
        )
    if parts[at].dtype.kind == "f":
        raise IndexError("an index must be an integer or a boolean: convert it with .astype(int)")
    if any(part is ... for part in parts[:at]):
        return parts, at, x.ndim - sum(map(_count_axes, parts[at:]))
    return parts, at, sum(map(_count_axes, parts[:at]))


def _count_axes(part: Any) -> int:
    if part is None or part is ...:
        return 0
    array = part if isinstance(part, Traced) else np.asarray(part)
    return array.ndim if array.dtype.kind == "b" else 1


def _key_with_full_mask(x: Traced, parts: list[Any], at: int, axis: int) -> tuple[Any, ...]:
    """Returns the key, with a mask that is true throughout."""
    shape = parts[at].shape
    if x.shape[axis : axis + len(shape)] != shape:
        raise IndexError(f"a mask of shape {shape} does not fit an array of shape {x.shape}")
    if any(isinstance(part, list | np.ndarray) for part in parts):
        raise UnsupportedError("a mask that is not a constant must be the only array in its index", _USE_WHERE)
    return (*parts[:at], np.ones(shape, bool), *parts[at + 1 :])


def _select_by_mask(x: Traced, parts: list[Any], at: int, axis: int) -> Selection:
    if at:
        raise UnsupportedError("a mask that is not a constant must be the first index", _USE_WHERE)
    return Selection(x[_key_with_full_mask(x, parts, at, axis)], parts[at].flatten())


@handles(operator.getitem)
def _getitem(x: Traced, key: Any) -> Any:
    if not holds_traced(key := fold_constants(key)):
        return x[key]
    parts, at, axis = _split_key(x, key)
    index, count = parts[at], x.shape[axis] if x.ndim else 1
    if index.dtype.kind == "b":
        return _select_by_mask(x, parts, at, axis)
    if all(isinstance(part, slice) and part == slice(None) for part in parts[:at] + parts[at + 1 :]):
        return np.take(x, index, axis)

    def with_index(array: Any, given: Array) -> Any:
        return array[(*parts[:at], given, *parts[at + 1 :])]

    # NumPy itself shows which element of the index each result goes by, and what it would be for each value.
    owners = with_index(
        np.indices((*x.shape[:axis], index.size, *x.shape[axis + 1 :]))[axis], element_numbers(index.shape)
    )
    options = np.stack([with_index(x, np.full(index.shape, value)) for value in range(count)], -1)
    return check_selected(np.vecdot(one_hot(index.ravel(), count, from_end=True)[owners], options))


@handles(operator.setitem)
def _setitem(x: Traced, key: Any, given: Any) -> None:
    if not holds_traced(key := fold_constants(key)):
        x[key] = given
        return
    parts, at, axis = _split_key(x, key)
    if parts[at].dtype.kind != "b":
        if parts[at].ndim:
            raise UnsupportedError(
                "an array of indices that is written through must be a constant",
                "Assign through a mask, or count with np.add.at or np.bincount.",
            )
        parts[at] = one_hot(parts[at], x.shape[axis], from_end=True)
    if isinstance(given, Selection) or np.ndim(given):
        given = _select_by_mask(x, parts, at, axis).rows_of(given)
    every = _key_with_full_mask(x, parts, at, axis)
    mask = np.broadcast_to(parts[at][(..., *[None] * (x.ndim - axis - parts[at].ndim))], x.shape)
    x[every] = np.where(mask[every], x.lift(given, x.dtype), x[every])


@handles(np.take_along_axis)
def _take_along_axis(tracer: Traced, arr: Any, indices: Any, axis: int | None = -1) -> Any:
    array, axis = (tracer.lift(arr).ravel(), 0) if axis is None else (tracer.lift(arr), axis)
    np.take_along_axis(np.empty(array.shape), np.zeros(indices.shape, indices.dtype), axis)  # NumPy's own complaints
    key: list[Any] = list(np.indices(array.shape, sparse=True))
    key[axis] = indices
    return array[tuple(key)]


def _require_traced(tracer: Traced, array: Any) -> Traced:
    if not isinstance(array, Traced):
        raise array_error(tracer.description)
    return array


def _write(tracer: Traced, array: Any, values: Any, write: Callable[[Array, Array], object]) -> None:
    """Writes to the array in place, by running NumPy's own function on the elements' ids."""

    def write_ids(ids: list[Array]) -> Array:
        write(written := ids[0].copy(), ids[1])
        return written

    _require_traced(tracer, array)[...] = join_arrays([array, tracer.lift(values, array.dtype)], write_ids)


@handles(np.put)
def _put(tracer: Traced, a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    _write(tracer, a, v, lambda ids, values: np.put(ids, fold_constants(ind), values, mode))


@handles(np.put_along_axis)
def _put_along_axis(tracer: Traced, arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    _write(tracer, arr, values, lambda ids, new: np.put_along_axis(ids, fold_constants(indices), new, axis))


@handles(np.fill_diagonal)
def _fill_diagonal(tracer: Traced, a: Any, val: Any, wrap: bool = False) -> None:
    _write(tracer, a, val, lambda ids, values: np.fill_diagonal(ids, values, wrap))


@handles(np.copyto)
def _copyto(tracer: Traced, dst: Any, src: Any, where: Any = True) -> None:
    _require_traced(tracer, dst)[...] = np.where(where, tracer.lift(src, dst.dtype), dst)


@handles(np.putmask)
def _putmask(tracer: Traced, a: Any, mask: Any, values: Any) -> None:
    _copyto(tracer, a, np.resize(tracer.lift(values), a.shape), np.reshape(mask, a.shape))


def _ufunc_at(ufunc: np.ufunc, tracer: Traced, a: Any, indices: Any, b: Any) -> None:
    array, indices = _require_traced(tracer, a), fold_constants(indices)
    if ufunc is np.add and isinstance(indices, Traced) and indices.dtype.kind in "iu":
        terms = np.broadcast_to(tracer.lift(b), indices.shape + array.shape[1:])
        hits = one_hot(indices, len(array), from_end=True)
        array[...] = array + check_selected(np.tensordot(hits, terms, (range(indices.ndim),) * 2))
        return
    places = np.asarray(element_numbers(array.shape)[indices])
    operands = np.broadcast_to(tracer.lift(b), places.shape).ravel()
    order = np.argsort(places, axis=None, kind="stable")
    targets, turns = places.ravel()[order], ranks(places.ravel()[order])
    if ufunc is np.add and array.dtype.kind != "b" and np.can_cast(operands.dtype, array.dtype, "same_kind"):
        table = np.zeros_like(operands, shape=(array.size, turns.max() + 1))
        table[targets, turns] = operands[order]
        array[...] = array + table.sum(1, np.result_type(array, table)).reshape(array.shape)
        return
    for turn in range(turns.max() + 1):
        key = np.unravel_index(targets[turns == turn], array.shape)
        array[key] = ufunc(array[key], operands[order[turns == turn]])


HANDLERS.update({(ufunc, "at"): partial(_ufunc_at, ufunc) for ufunc in BINARY})
