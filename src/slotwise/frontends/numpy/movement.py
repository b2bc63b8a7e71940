"""NumPy's functions that only move elements. Each is run on the elements' numbers, which gives a gather's index."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from slotwise.arrays import Array, numbered
from slotwise.errors import UnsupportedError
from slotwise.frontends.numpy.tape import Value
from slotwise.frontends.numpy.traced import Traced, holds_traced

_OF_ONE = (
    *(np.reshape, np.ravel, np.squeeze, np.expand_dims, np.broadcast_to),
    *(np.transpose, np.matrix_transpose, np.swapaxes, np.moveaxis),
    *(np.roll, np.flip, np.fliplr, np.flipud, np.rot90),
    *(np.tile, np.repeat, np.take, np.delete, np.diagonal, np.diag, np.triu, np.tril, sliding_window_view),
)
_OF_SEVERAL = (np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack)
_COPYING_PADS = ("constant", "edge", "reflect", "symmetric", "wrap")


def _check(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    options = [*args, *kwargs.values()]
    if holds_traced(options):
        raise UnsupportedError(
            f"only the first argument of np.{function.__name__} can depend on the program's arguments",
            "Make the others constants. To look up a table, multiply by a one-hot vector and add up the products.",
        )
    if kwargs.get("out") is not None or any(isinstance(option, str) and option in "AKak" for option in options):
        raise UnsupportedError("`out` and the orders 'A' and 'K' are not supported here", "Leave them out.")


def _of_one(function: Callable[..., Any], this: Traced, array: Any, *args: Any, **kwargs: Any) -> Traced:
    _check(function, args, kwargs)
    lifted = this.lift(array)
    move = lifted.reshaped if function in (np.reshape, np.ravel) else lifted.moved
    return move(lambda numbers: function(numbers, *args, **kwargs))


def _split(function: Callable[..., Any], this: Traced, array: Traced, *args: Any, **kwargs: Any) -> list[Traced]:
    _check(function, args, kwargs)
    count = len(function(numbered(array.shape), *args, **kwargs))
    return [array.moved(lambda numbers, at=at: function(numbers, *args, **kwargs)[at]) for at in range(count)]  # type: ignore[misc]


def _joined(parts: list[Traced], join: Callable[[list[Array]], Array]) -> Traced:
    ids = join([part.value.ids if part.size else numbered(part.shape) for part in parts])
    first = next((part for part in parts if part.size), parts[0])
    return Traced(first.tape, Value(ids, first.value.element), first.dtype)


def _of_several(
    function: Callable[..., Any], this: Traced, arrays: Any, *args: Any, dtype: Any = None, **kwargs: Any
) -> Traced:
    _check(function, args, kwargs)
    parts = [this.lift(array) for array in arrays]
    dtype = np.result_type(*(part.dtype for part in parts)) if dtype is None else np.dtype(dtype)
    return _joined(
        [this.lift(part, dtype) if part.size else part for part in parts],
        lambda numbers: function(numbers, *args, **kwargs),
    )


def _pad(this: Traced, array: Any, pad_width: Any, mode: Any = "constant", constant_values: Any = 0) -> Traced:
    _check(np.pad, [pad_width], {})
    if mode not in _COPYING_PADS:
        raise UnsupportedError(f"np.pad cannot use the mode {mode!r} here", f"Use one of: {', '.join(_COPYING_PADS)}.")
    array = this.lift(array)
    if mode != "constant":
        return this.lift(array).moved(lambda numbers: np.pad(numbers, pad_width, mode))
    parts = [array, this.lift(constant_values, array.dtype)]
    return _joined(parts, lambda numbers: np.pad(numbers[0], pad_width, constant_values=numbers[1]))


def _full_like(
    this: Traced, array: Any, fill_value: Any, dtype: Any = None, order: Any = None, *, shape: Any = None
) -> Traced:
    like = this.lift(array)
    filled = this.lift(fill_value, like.dtype if dtype is None else np.dtype(dtype))
    return filled.moved(lambda numbers: np.broadcast_to(numbers, like.shape if shape is None else shape)).copy()


def _filled(fill: int, this: Traced, array: Any, dtype: Any = None, order: Any = None, *, shape: Any = None) -> Traced:
    return _full_like(this, array, fill, dtype, shape=shape)


HANDLERS: dict[Any, Callable[..., Any]] = {
    **{function: partial(_of_one, function) for function in _OF_ONE},
    **{function: partial(_of_several, function) for function in _OF_SEVERAL},
    **{function: partial(_split, function) for function in (np.split, np.array_split)},
    np.pad: _pad,
    np.copy: lambda this, array, order=None: array.copy(),
    np.full_like: _full_like,
    **{
        function: partial(_filled, fill)
        for function, fill in ((np.zeros_like, 0), (np.empty_like, 0), (np.ones_like, 1))
    },
    np.shape: lambda this, array: array.shape,
    np.ndim: lambda this, array: array.ndim,
    np.size: lambda this, array, axis=None: array.size if axis is None else array.shape[axis],
}
