"""Enumerates Rotom's seed layouts of a shape: every way to give the slots to its axes.

Each axis gets a power of two, and the axes come in any order.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, permutations

import numpy as np

from slotwise.base.arrays import Array, Shape
from slotwise.base.limits import require_shape
from slotwise.fhe.layout import Layout, power_of_two

COPIES, GAP = -1, -2  # in place of an axis

_SPREAD, _MOST_LISTED = 4, 512
_MOST_SEEDED_ELEMENTS = 1 << 16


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


def enumerate_seeds(shape: Shape, slots: int) -> Iterator[Seed]:
    """Yields every seed layout of the shape.

    Axes are padded to powers of two, and a tensor smaller than a ciphertext is repeated. Row-major comes first.
    """
    padded = tuple(map(power_of_two, shape))
    filled = min(slots, math.prod(padded))
    copies = [Dim(COPIES, slots // filled)] if filled < slots else []
    for extents in _enumerate_extents(padded, filled):
        pairs = list(enumerate(zip(padded, extents, strict=True)))
        outer = [Dim(axis, size // extent, extent) for axis, (size, extent) in pairs if extent < size]
        for inner in permutations(Dim(axis, extent) for axis, (_, extent) in pairs if extent > 1):
            yield Seed((*outer, *copies, *inner), slots)


def spread_seeds(shape: Shape, slots: int) -> list[Seed]:
    """Returns a few seeds that differ widely.

    Each takes long to weigh for a large tensor. That gets the first, and if it is a matrix, the one whose tiles are the
    nearest to squares: those are transposed with the fewest diagonals.
    """
    seeds = list(islice(enumerate_seeds(shape, slots), _MOST_LISTED))
    if math.prod(shape) <= _MOST_SEEDED_ELEMENTS:
        return pick_evenly(seeds, _SPREAD)
    squarest = min(seeds, key=lambda seed: seed.dims[-1].size + slots // seed.dims[-1].size)
    return [seeds[0], squarest][: 1 + (len(shape) == 2 and min(shape) ** 2 >= slots)]


def pick_evenly(seeds: Sequence[Seed], count: int) -> list[Seed]:
    return [seeds[pick] for pick in np.unique(np.linspace(0, len(seeds) - 1, count).round().astype(int))]


def _enumerate_extents(sizes: Shape, product: int) -> Iterator[Shape]:
    if not sizes:
        yield ()
        return
    least = max(1, product // math.prod(sizes[1:]))
    for bit in range(least.bit_length() - 1, min(sizes[0], product).bit_length()):
        yield from ((1 << bit, *rest) for rest in _enumerate_extents(sizes[1:], product >> bit))
