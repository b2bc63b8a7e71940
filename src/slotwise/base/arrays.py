"""The array type that every layer passes around, and the two precisions that slotwise computes in."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


def widen(values: ArrayLike) -> Array:
    """Returns floats as float64, and integers and booleans as int64."""
    array = np.asarray(values)
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64, copy=False)


def residues(values: Array, modulus: int) -> Array:
    """Returns the residues, in a dtype that holds a sum of millions of their products."""
    return np.asarray(values.astype(np.int64 if modulus < 1 << 20 else object, copy=False) % modulus)


def centre(values: Array, modulus: int) -> Array:
    """Returns the residues that are nearest to zero."""
    return np.asarray((values + modulus // 2) % modulus - modulus // 2)


def element_numbers(shape: Shape, start: int = 0) -> Array:
    """Returns a tensor whose elements are their own row-major numbers, counted from `start`."""
    return np.arange(start, start + math.prod(shape)).reshape(shape)


def take(flat: Array, index: Array, missing: int = 0) -> Array:
    """Returns `flat[index]`, with `missing` wherever the index is negative."""
    taken = np.asarray(flat.take(index))
    np.putmask(taken, index < 0, missing)
    return taken


def join_flat(arrays: Sequence[Array]) -> Array:
    """Returns the elements of all the arrays in one row. That of a single array is no copy."""
    return np.concatenate([each.ravel() for each in arrays]) if len(arrays) > 1 else arrays[0].ravel()


def compact(values: Array) -> Array:
    """Returns a view that broadcasts to the array, with size 1 along each axis on which that is broadcast."""
    return np.asarray(values[tuple(slice(None) if stride else slice(1) for stride in values.strides)])


def peak(values: Array) -> float:
    """Returns the largest absolute value."""
    values = compact(np.asarray(values))
    return max(float(values.max()), -float(values.min()))


def list_row_slices(shape: Shape) -> list[slice]:
    """Returns slices of the first axis that each hold about a million elements, or else one row."""
    step = max((1 << 20) // math.prod(shape[1:]), 1)
    return [slice(start, start + step) for start in range(0, shape[0], step)]


def expand_ranges(starts: Array, ends: Array) -> tuple[Array, Array]:
    """Returns the numbers of all the ranges in turn, and for each the number of its range."""
    which = np.repeat(np.arange(len(starts)), lengths := ends - starts)
    return np.arange(len(which)) + (ends - np.cumsum(lengths))[which], which


def ranks(keys: Array) -> Array:
    """Returns for each of the sorted keys how many equal ones come before it."""
    places = np.arange(len(keys))
    return np.asarray(places - np.maximum.accumulate(np.where(np.diff(keys, prepend=keys[:1]) != 0, places, 0)))


def unique(numbers: Array) -> Array:
    """Returns the distinct numbers in order. They must not be negative. This is many times as fast as `np.unique`."""
    if numbers.size and numbers.max() < 16 * numbers.size:
        return np.flatnonzero(np.bincount(numbers.ravel()))
    numbers = np.sort(numbers, axis=None)
    return np.concatenate([numbers[:1], numbers[1:][numbers[1:] != numbers[:-1]]])


def all_distinct(numbers: Array) -> bool:
    return bool(np.diff(np.sort(numbers, axis=None)).all())


def group_by(*keys: Array) -> list[Array]:
    """Returns the places that agree in every key, in order, for each combination that occurs."""
    if not (count := len(keys[0])) or not (keys := tuple(key for key in keys if (key != key[0]).any())):
        return [np.arange(count)] if count else []
    order = np.lexsort(keys[::-1])
    return np.split(order, np.flatnonzero(np.any([np.diff(key[order]) != 0 for key in keys], axis=0)) + 1)


def find_roots(parent: Array) -> Array:
    """Returns the root of each vertex of a forest, in which a root is its own parent."""
    parent, moving = parent.copy(), np.flatnonzero(parent[parent] != parent)
    while len(moving):
        parent[moving] = parent[parent[moving]]
        moving = moving[parent[parent[moving]] != parent[moving]]
    return parent


def rotate_left(values: Array, shift: int) -> Array:
    """Moves the last axis toward lower indices. This takes a fraction of the time of `np.roll`."""
    shift %= values.shape[-1]
    return np.concatenate([values[..., shift:], values[..., :shift]], axis=-1)
