"""Refuses a NumPy function that would make too large a tensor of a small one, before it does."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from slotwise.base.arrays import Shape
from slotwise.base.limits import require_shape


def _pad_sizes(shape: Shape, pad_width: Any, *args: Any, **kwargs: Any) -> Sequence[int]:
    widths = np.broadcast_to(pad_width, (len(shape), 2))
    return [size + sum(map(int, ends)) for size, ends in zip(shape, widths, strict=True)]


def _repeat_sizes(shape: Shape, repeats: Any, axis: int | None = None) -> Sequence[int]:
    length = math.prod(shape) if axis is None else shape[axis]
    return [math.prod(shape) // max(length, 1), int(np.broadcast_to(repeats, length).sum(dtype=float))]


# Each takes a shape in place of the array, and gives sizes whose product is that of the result.
_RESULT_SIZES: dict[Any, Callable[..., Sequence[int]]] = {
    np.pad: _pad_sizes,
    np.repeat: _repeat_sizes,
    np.tile: lambda shape, reps: [math.prod(shape), math.prod(np.ravel(reps).tolist())],
    np.resize: lambda shape, new_shape: np.ravel(new_shape).tolist(),
    np.diag: lambda shape, k=0: [shape[0] + abs(k)] * 2 if len(shape) == 1 else shape,
    np.diagflat: lambda shape, k=0: [math.prod(shape) + abs(k)] * 2,
}


def require_result_fits(function: Any, shape: Shape, *args: Any, **kwargs: Any) -> None:
    """Raises if the function's result would exceed the size limit. Bad arguments are left for NumPy to refuse."""
    if function in _RESULT_SIZES:
        with suppress(TypeError, ValueError, IndexError):
            require_shape(_RESULT_SIZES[function](shape, *args, **kwargs))


def require_index_fits(key: Any) -> None:
    """Raises if the key's index arrays, broadcast against each other, would exceed the size limit."""
    if type(key) is tuple and len(shapes := [each.shape for each in key if isinstance(each, np.ndarray)]) > 1:
        with suppress(ValueError):
            require_shape(np.broadcast_shapes(*shapes))
