"""`Seed`, a layout in Rotom's notation as the `rotom` attributes hold it, and its conversion to a `Layout`."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from slotwise.base.arrays import Array, Shape
from slotwise.base.limits import require_shape
from slotwise.fhe.layout import Layout

COPIES, GAP = -1, -2  # in place of an axis


@dataclass(frozen=True)
class Dim:
    """One digit of a position: it counts `size` steps of `stride` along `axis`."""

    axis: int
    size: int
    stride: int = 1


@dataclass(frozen=True)
class Seed:
    """The last `dims` count the `slots` of a ciphertext, and the others count ciphertexts."""

    dims: tuple[Dim, ...]
    slots: int
    rolls: tuple[tuple[int, int], ...] = ()  # the first dim's digit has the second one's added, modulo its size

    def table(self, shape: Shape) -> Array:
        """Returns the row-major number of the element at each position, or -1."""
        digits = list(np.indices([dim.size for dim in self.dims], sparse=True))
        for rolled, by in self.rolls:
            digits[rolled] = (digits[rolled] + digits[by]) % self.dims[rolled].size
        number, held = np.zeros([dim.size for dim in self.dims], np.int64), np.asarray(True)
        for axis, size in [*enumerate(shape), (GAP, 1)]:
            index = sum(digit * dim.stride for digit, dim in zip(digits, self.dims, strict=True) if dim.axis == axis)
            number, held = number * size + index, held & (index < size)
        return np.where(held, number, -1).ravel()

    def layout(self, shape: Shape) -> Layout | None:
        """Returns the seed as a `Layout`, or None if the dims do not reach every element."""
        if lines := self._list_lines(shape):
            return Layout.from_lines(0, lines)
        require_shape([dim.size for dim in self.dims])
        return Layout.from_table(shape, shortest_period(self.table(shape), self.slots))

    def _list_lines(self, shape: Shape) -> list[Array]:
        """Returns what each index adds to a position, for a seed of several ciphertexts whose dims are plain digits."""
        sizes, lines = [dim.size for dim in self.dims], [np.zeros(size, np.int64) for size in shape]
        if self.rolls or math.prod(sizes) <= self.slots or any(dim.axis < 0 for dim in self.dims):
            return []
        reached = [1] * len(shape)
        for at, dim in sorted(enumerate(self.dims), key=lambda pair: pair[1].stride):
            if dim.stride != reached[dim.axis]:
                return []
            reached[dim.axis] *= dim.size
            lines[dim.axis] += np.arange(shape[dim.axis]) // dim.stride % dim.size * math.prod(sizes[at + 1 :])
        return lines if all(map(int.__ge__, reached, shape)) else []


def shortest_period(table: Array, slots: int) -> Array:
    """Returns a table of one ciphertext, without its repeats."""
    while 1 < len(table) <= slots and len(table) % 2 == 0 and not np.diff(table.reshape(2, -1), axis=0).any():
        table = table[: len(table) // 2]
    return table
