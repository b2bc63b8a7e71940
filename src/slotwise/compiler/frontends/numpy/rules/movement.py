"""Traces NumPy's functions that only move elements.

Each is run on the elements' numbers, which gives a gather's index.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from slotwise.base.arrays import Array, element_numbers
from slotwise.compiler.frontends.numpy.composite import replace_with_ones
from slotwise.compiler.frontends.numpy.dispatch import HANDLERS, handles, name_of
from slotwise.compiler.frontends.numpy.size_limits import require_result_fits
from slotwise.compiler.frontends.numpy.stand_ins import SIZE_QUERIES, TYPE_QUERIES
from slotwise.compiler.frontends.numpy.traced import Traced, fold_constants, holds_traced, join_arrays
from slotwise.errors import UnsupportedError

_SINGLE_ARRAY_MOVES = (
    *(np.reshape, np.ravel, np.squeeze, np.expand_dims, np.broadcast_to, np.resize),
    *(np.transpose, np.matrix_transpose, np.linalg.matrix_transpose, np.swapaxes, np.moveaxis, np.rollaxis),
    *(np.roll, np.flip, np.fliplr, np.flipud, np.rot90, np.fft.fftshift, np.fft.ifftshift),
    *(np.tile, np.repeat, np.delete, sliding_window_view),
    *(np.diagonal, np.linalg.diagonal, np.diag, np.diagflat, np.triu, np.tril),
)
_JOINS = (np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack)
_SPLITS = (np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit, np.unstack)
_PER_ARRAY_MOVES = (np.atleast_1d, np.atleast_2d, np.atleast_3d, np.broadcast_arrays, np.meshgrid)
_COPYING_PADS = ("constant", "edge", "reflect", "symmetric", "wrap")


def _bind_options(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Callable[[Any], Any]:
    """Binds all arguments but the first, which must be constants, and returns a function of the first alone."""
    args, kwargs = fold_constants(args), {keyword: fold_constants(value) for keyword, value in kwargs.items()}
    options = [*args, *kwargs.values()]
    if holds_traced(options):
        raise UnsupportedError(
            f"only the first argument of {name_of(function)} can depend on the program's arguments",
            "Make the others constants, or index with an array of positions, as in x[(np.arange(n) - shift) % n].",
        )
    if any(isinstance(option, str) and option in "AKak" for option in options):
        raise UnsupportedError("the orders 'A' and 'K' are not supported here", "Leave them out.")
    return lambda first: function(first, *args, **kwargs)


def _move_one(function: Any, tracer: Traced, array: Any, *args: Any, **kwargs: Any) -> Traced:
    lifted = tracer.lift(array)
    move = _bind_options(function, args, kwargs)
    require_result_fits(
        function,
        lifted.shape,
        *fold_constants(args),
        **{keyword: fold_constants(value) for keyword, value in kwargs.items()},
    )
    if lifted.is_scalar:  # some of these functions keep it one
        return lifted.rearrange(lambda number: move(number[()]))
    return lifted.reshape_with(move) if function in (np.reshape, np.ravel) else lifted.rearrange(move)


def _split(function: Any, tracer: Traced, array: Any, *args: Any, **kwargs: Any) -> Any:
    split, lifted = _bind_options(function, args, kwargs), tracer.lift(array)
    parts = split(element_numbers(lifted.shape))
    return type(parts)(lifted.rearrange(partial(_take_part, split, at)) for at in range(len(parts)))


def _take_part(split: Callable[[Array], Any], at: int, numbers: Array) -> Any:
    return split(numbers)[at]


def _move_each(function: Any, tracer: Traced, *arrays: Any, **kwargs: Any) -> Any:
    """Applies a function each of whose results holds the elements of one argument."""
    lifted = [tracer.lift(array) for array in arrays]

    def move(at: int, numbers: Array) -> Any:
        results = function(*replace_with_ones(lifted[:at]), numbers, *replace_with_ones(lifted[at + 1 :]), **kwargs)
        return results if isinstance(results, np.ndarray) else results[at]

    def move_array(at: int) -> Any:
        # A view of an ordinary array stays an ordinary one, since it must see later writes to that.
        if isinstance(given := arrays[at], np.ndarray) and np.may_share_memory(view := move(at, given), given):
            return view
        return lifted[at].rearrange(partial(move, at))

    results = tuple(map(move_array, range(len(arrays))))
    return results[0] if len(results) == 1 and function.__name__.startswith("atleast") else results


def _promote(tracer: Traced, arrays: Any, dtype: Any = None) -> list[Any]:
    """Casts the arrays to their common dtype. An empty array takes part in promotion too."""
    parts = [array if isinstance(array, Traced) or holds_traced(array) else np.asanyarray(array) for array in arrays]
    parts = [part if isinstance(part, np.ndarray) and not part.size else tracer.lift(part) for part in parts]
    dtype = np.result_type(*(part.dtype for part in parts)) if dtype is None else np.dtype(dtype)
    return [tracer.lift(part, dtype) if part.size else part for part in parts]


def _join(function: Any, tracer: Traced, arrays: Any, *args: Any, dtype: Any = None, **kwargs: Any) -> Traced:
    return join_arrays(_promote(tracer, arrays, dtype), _bind_options(function, args, kwargs))


for _handler, _functions in (
    (_move_one, _SINGLE_ARRAY_MOVES),
    (_join, _JOINS),
    (_split, _SPLITS),
    (_move_each, _PER_ARRAY_MOVES),
):
    HANDLERS.update({function: partial(_handler, function) for function in _functions})


def _query_metadata(function: Any, tracer: Traced, *args: Any, **kwargs: Any) -> Any:
    placeholders = (
        np.broadcast_to(each.dtype.type(), each.shape) if isinstance(each, Traced) else each for each in args
    )
    return function(*placeholders, **kwargs)


HANDLERS.update({function: partial(_query_metadata, function) for function in (*SIZE_QUERIES, *TYPE_QUERIES)})


@handles(np.append)
def _append(tracer: Traced, arr: Any, values: Any, axis: Any = None) -> Any:
    return join_arrays(_promote(tracer, [arr, values]), lambda ids: np.append(ids[0], ids[1], axis))


@handles(np.insert)
def _insert(tracer: Traced, arr: Any, obj: Any, values: Any, axis: Any = None) -> Traced:
    array = tracer.lift(arr)
    return join_arrays(
        [array, tracer.lift(values, array.dtype)], lambda ids: np.insert(ids[0], fold_constants(obj), ids[1], axis)
    )


@handles(np.block)
def _block(tracer: Traced, arrays: Any) -> Traced:
    def leaves(nest: Any) -> list[Any]:
        return [leaf for each in nest for leaf in leaves(each)] if isinstance(nest, list) else [nest]

    def fill(nest: Any, ids: list[Array]) -> Any:
        return [fill(each, ids) for each in nest] if isinstance(nest, list) else ids.pop(0)

    return join_arrays(_promote(tracer, leaves(arrays)), lambda ids: np.block(fill(arrays, ids)))


@handles(np.compress)
def _compress(tracer: Traced, condition: Any, a: Any, axis: Any = None) -> Any:
    return np.take(tracer.lift(a), np.nonzero(fold_constants(condition))[0], axis)


@handles(np.pad)
def _pad(tracer: Traced, array: Any, pad_width: Any, mode: Any = "constant", constant_values: Any = 0) -> Traced:
    if mode not in _COPYING_PADS:
        raise UnsupportedError(f"np.pad cannot use the mode {mode!r} here", f"Use one of: {', '.join(_COPYING_PADS)}.")
    array = tracer.lift(array)
    if mode != "constant":
        return _move_one(np.pad, tracer, array, pad_width, mode)
    require_result_fits(np.pad, array.shape, fold_constants(pad_width))
    parts = [array, tracer.lift(constant_values, array.dtype)]
    return join_arrays(parts, lambda ids: np.pad(ids[0], pad_width, constant_values=ids[1]))


@handles(np.full_like)
def _full_like(
    tracer: Traced, array: Any, fill_value: Any, dtype: Any = None, order: Any = None, *, shape: Any = None
) -> Traced:
    like = tracer.lift(array)
    filled = tracer.lift(fill_value, like.dtype if dtype is None else np.dtype(dtype))
    return filled.rearrange(lambda numbers: np.broadcast_to(numbers, like.shape if shape is None else shape)).copy()


def _fill_like(
    fill: int, tracer: Traced, array: Any, dtype: Any = None, order: Any = None, *, shape: Any = None
) -> Traced:
    return _full_like(tracer, array, fill, dtype, shape=shape)


handles(np.zeros_like, np.empty_like)(partial(_fill_like, 0))
handles(np.ones_like)(partial(_fill_like, 1))
handles(np.copy)(lambda tracer, array, order=None: array[...].copy())
handles(np.real)(lambda tracer, array: array)
handles(np.real_if_close)(lambda tracer, array: array[...] if array.is_scalar else array)
handles(np.astype)(lambda tracer, x, dtype, copy=True: x.astype(dtype, copy=copy))


@handles(np.imag)
def _imag(tracer: Traced, array: Traced) -> Any:
    zero = tracer.lift(0, array.dtype)
    return zero if array.is_scalar else np.broadcast_to(zero, array.shape)


@handles(np.apply_along_axis)
def _apply_along_axis(tracer: Traced, func1d: Any, axis: int, arr: Traced, *args: Any, **kwargs: Any) -> Any:
    rows = arr.moveaxis(axis, -1)
    calls = (partial(func1d, rows[at], *args, **kwargs) for at in np.ndindex(rows.shape[:-1]))
    results = [tracer.lift(tracer.tape.call_back(call)).copy() for call in calls]  # the next call may write to it
    first = results[0]
    stacked = np.stack([tracer.lift(each, first.dtype) for each in results]).reshape(rows.shape[:-1] + first.shape)
    return np.moveaxis(stacked, range(-first.ndim, 0), np.arange(first.ndim) + axis % arr.ndim).copy()
