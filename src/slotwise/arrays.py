"""The array type that every layer passes around, and the two precisions that slotwise computes in."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


def widened(values: ArrayLike) -> Array:
    """Floats as float64, and integers and booleans as int64."""
    array = np.asarray(values)
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64, copy=False)


def numbered(shape: Shape, start: int = 0) -> Array:
    """A tensor whose elements are their own row-major numbers, counted from `start`."""
    return np.arange(start, start + int(np.prod(shape, dtype=np.int64))).reshape(shape)


def take(flat: Array, index: Array, missing: int = 0) -> Array:
    """`flat[index]`, with `missing` wherever the index is negative."""
    return np.where(index >= 0, flat[index], missing)


def peak(values: Array) -> float:
    """The largest absolute value."""
    return max(float(values.max()), -float(values.min()))
