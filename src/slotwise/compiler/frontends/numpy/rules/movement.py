"""NumPy's functions that only move elements. Each is run on the elements' numbers, which gives a gather's index."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from slotwise.base.arrays import Array, numbered
from slotwise.compiler.frontends.numpy.composite import stand_in
from slotwise.compiler.frontends.numpy.dispatch import HANDLERS, handles, name_of
from slotwise.compiler.frontends.numpy.growth import require_room
from slotwise.compiler.frontends.numpy.traced import Traced, holds_traced, joined, static
from slotwise.errors import UnsupportedError

_OF_ONE = (
    *(np.reshape, np.ravel, np.squeeze, np.expand_dims, np.broadcast_to, np.resize),
    *(np.transpose, np.matrix_transpose, np.linalg.matrix_transpose, np.swapaxes, np.moveaxis, np.rollaxis),
    *(np.roll, np.flip, np.fliplr, np.flipud, np.rot90, np.fft.fftshift, np.fft.ifftshift),
    *(np.tile, np.repeat, np.delete, sliding_window_view),
    *(np.diagonal, np.linalg.diagonal, np.diag, np.diagflat, np.triu, np.tril),
)
_OF_SEVERAL = (np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack)
_SPLITS = (np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit, np.unstack)
_OF_EACH = (np.atleast_1d, np.atleast_2d, np.atleast_3d, np.broadcast_arrays, np.meshgrid)
_OF_TYPES = (np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj, np.common_type, np.can_cast)
_OF_SHAPES = (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from)
_COPYING_PADS = ("constant", "edge", "reflect", "symmetric", "wrap")


def _with_options(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Callable[[Any], Any]:
    """The function of its first argument alone."""
    args, kwargs = static(args), {word: static(value) for word, value in kwargs.items()}
    options = [*args, *kwargs.values()]
    if holds_traced(options):
        raise UnsupportedError(
            f"only the first argument of {name_of(function)} can depend on the program's arguments",
            "Make the others constants, or index with an array of positions, as in x[(np.arange(n) - shift) % n].",
        )
    if any(isinstance(option, str) and option in "AKak" for option in options):
        raise UnsupportedError("the orders 'A' and 'K' are not supported here", "Leave them out.")
    return lambda first: function(first, *args, **kwargs)


def _of_one(function: Any, this: Traced, array: Any, *args: Any, **kwargs: Any) -> Traced:
    lifted = this.lift(array)
    move = _with_options(function, args, kwargs)
    require_room(function, lifted.shape, *static(args), **{word: static(value) for word, value in kwargs.items()})
    return lifted.reshaped(move) if function in (np.reshape, np.ravel) else lifted.moved(move)


def _split(function: Any, this: Traced, array: Any, *args: Any, **kwargs: Any) -> Any:
    split, lifted = _with_options(function, args, kwargs), this.lift(array)
    parts = split(numbered(lifted.shape))
    return type(parts)(lifted.moved(partial(_part, split, at)) for at in range(len(parts)))


def _part(split: Callable[[Array], Any], at: int, numbers: Array) -> Any:
    return split(numbers)[at]


def _of_each(function: Any, this: Traced, *arrays: Any, **kwargs: Any) -> Any:
    """Each result holds the elements of one argument."""
    lifted = [this.lift(array) for array in arrays]

    def move(at: int, numbers: Array) -> Any:
        results = function(*stand_in(lifted[:at]), numbers, *stand_in(lifted[at + 1 :]), **kwargs)
        return results if isinstance(results, np.ndarray) else results[at]

    results = tuple(each.moved(partial(move, at)) for at, each in enumerate(lifted))
    return results[0] if len(results) == 1 and function.__name__.startswith("atleast") else results


def _promoted(this: Traced, arrays: Any, dtype: Any = None) -> list[Any]:
    """An empty array takes part in promotion too."""
    parts = [array if isinstance(array, Traced) or holds_traced(array) else np.asanyarray(array) for array in arrays]
    parts = [part if isinstance(part, np.ndarray) and not part.size else this.lift(part) for part in parts]
    dtype = np.result_type(*(part.dtype for part in parts)) if dtype is None else np.dtype(dtype)
    return [this.lift(part, dtype) if part.size else part for part in parts]


def _of_several(function: Any, this: Traced, arrays: Any, *args: Any, dtype: Any = None, **kwargs: Any) -> Traced:
    return joined(_promoted(this, arrays, dtype), _with_options(function, args, kwargs))


for _handler, _functions in ((_of_one, _OF_ONE), (_of_several, _OF_SEVERAL), (_split, _SPLITS), (_of_each, _OF_EACH)):
    HANDLERS.update({function: partial(_handler, function) for function in _functions})


def _of_types(function: Any, this: Traced, *args: Any, **kwargs: Any) -> Any:
    hollow = (np.broadcast_to(each.dtype.type(), each.shape) if isinstance(each, Traced) else each for each in args)
    return function(*hollow, **kwargs)


HANDLERS.update({function: partial(_of_types, function) for function in (*_OF_TYPES, *_OF_SHAPES)})


@handles(np.append)
def _append(this: Traced, arr: Any, values: Any, axis: Any = None) -> Any:
    return joined(_promoted(this, [arr, values]), lambda ids: np.append(ids[0], ids[1], axis))


@handles(np.insert)
def _insert(this: Traced, arr: Any, obj: Any, values: Any, axis: Any = None) -> Traced:
    array = this.lift(arr)
    return joined([array, this.lift(values, array.dtype)], lambda ids: np.insert(ids[0], static(obj), ids[1], axis))


@handles(np.block)
def _block(this: Traced, arrays: Any) -> Traced:
    def leaves(nest: Any) -> list[Any]:
        return [leaf for each in nest for leaf in leaves(each)] if isinstance(nest, list) else [nest]

    def filled(nest: Any, ids: list[Array]) -> Any:
        return [filled(each, ids) for each in nest] if isinstance(nest, list) else ids.pop(0)

    return joined(_promoted(this, leaves(arrays)), lambda ids: np.block(filled(arrays, ids)))


@handles(np.compress)
def _compress(this: Traced, condition: Any, a: Any, axis: Any = None) -> Any:
    return np.take(this.lift(a), np.nonzero(static(condition))[0], axis)


@handles(np.pad)
def _pad(this: Traced, array: Any, pad_width: Any, mode: Any = "constant", constant_values: Any = 0) -> Traced:
    if mode not in _COPYING_PADS:
        raise UnsupportedError(f"np.pad cannot use the mode {mode!r} here", f"Use one of: {', '.join(_COPYING_PADS)}.")
    array = this.lift(array)
    if mode != "constant":
        return _of_one(np.pad, this, array, pad_width, mode)
    require_room(np.pad, array.shape, static(pad_width))
    parts = [array, this.lift(constant_values, array.dtype)]
    return joined(parts, lambda ids: np.pad(ids[0], pad_width, constant_values=ids[1]))


@handles(np.full_like)
def _full_like(
    this: Traced, array: Any, fill_value: Any, dtype: Any = None, order: Any = None, *, shape: Any = None
) -> Traced:
    like = this.lift(array)
    filled = this.lift(fill_value, like.dtype if dtype is None else np.dtype(dtype))
    return filled.moved(lambda numbers: np.broadcast_to(numbers, like.shape if shape is None else shape)).copy()


def _filled(fill: int, this: Traced, array: Any, dtype: Any = None, order: Any = None, *, shape: Any = None) -> Traced:
    return _full_like(this, array, fill, dtype, shape=shape)


handles(np.zeros_like, np.empty_like, np.imag)(partial(_filled, 0))
handles(np.ones_like)(partial(_filled, 1))
handles(np.copy)(lambda this, array, order=None: array[...].copy())
handles(np.real, np.real_if_close)(lambda this, array: array)
handles(np.astype)(lambda this, x, dtype, copy=True: x.astype(dtype, copy=copy))


@handles(np.apply_along_axis)
def _apply_along_axis(this: Traced, func1d: Any, axis: int, arr: Traced, *args: Any, **kwargs: Any) -> Any:
    rows = arr.moveaxis(axis, -1)
    results = [this.tape.call_back(partial(func1d, rows[at], *args, **kwargs)) for at in np.ndindex(rows.shape[:-1])]
    first = this.lift(results[0])
    stacked = np.stack([this.lift(each, first.dtype) for each in results]).reshape(rows.shape[:-1] + first.shape)
    return np.moveaxis(stacked, range(-first.ndim, 0), np.arange(first.ndim) + axis % arr.ndim).copy()
