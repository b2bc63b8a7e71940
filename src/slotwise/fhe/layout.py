"""Which element of a tensor sits in which slot.

Positions count through the ciphertexts laid end to end, so a layout does not depend on the slot count: position `p`
is slot `p % slots` of ciphertext `p // slots`. Where the period is less than the slot count, the whole ciphertext
repeats with that period, unused slots included. Rotations and products with plaintexts of that period preserve this.
Within a period an element may have further copies, anywhere: that is how a layout is rolled, or holds windows.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from slotwise.base.arrays import Array, Shape, element_numbers, ranks

Places = dict[int, Array]  # for each ciphertext, the row-major number of the element in each slot of one period, or -1


def power_of_two(count: int) -> int:
    """Returns the least power of two that is at least `count`."""
    return 1 << (count - 1).bit_length()


def powers_up_to(limit: int) -> list[int]:
    return [1 << bit for bit in range(limit.bit_length())]


@dataclass(frozen=True)
class Piece:
    """One digit of a layout: it counts `size` steps of `stride` along `axis`, each `step` slots after the last."""

    axis: int
    size: int
    stride: int
    step: int


@dataclass(frozen=True)
class Layout:
    """Layouts compare by meaning. `copies[element]` lists its positions in order, the last repeated to fill the row."""

    shape: Shape
    copies: Array = field(compare=False, repr=False)
    period: int
    digest: bytes = field(repr=False)

    @staticmethod
    def of(shape: Shape, copies: Array, period: int | None = None) -> Layout:
        """Returns the layout with these copies. The period defaults to the least."""
        copies = np.ascontiguousarray(copies, np.int64).reshape(math.prod(shape), -1)
        digest = hashlib.sha1(copies.data, usedforsecurity=False).digest()
        return Layout(shape, copies, period or power_of_two(int(copies.max()) + 1), digest)

    @staticmethod
    @lru_cache(16)
    def row_major(shape: Shape) -> Layout:
        """Returns the layout that pads each axis to a power of two.

        An axis is then a field of bits, and no row straddles a fold.
        """
        padded = tuple(map(power_of_two, shape))
        steps = [math.prod(padded[axis + 1 :]) for axis in range(len(shape))]
        positions = sum((axis * step for axis, step in zip(np.indices(shape, sparse=True), steps, strict=True)), 0)
        return Layout.of(shape, np.asarray(positions), math.prod(padded))

    @staticmethod
    def unpadded(shape: Shape) -> Layout:
        return Layout.of(shape, element_numbers(shape))

    @staticmethod
    def fit(positions: Array, period: int | None = None) -> Layout | None:
        """Returns the layout with each element at the given position, if that is a mixed-radix form of its indices."""
        if positions.min() < 0 or (period and positions.max() >= period) or _pieces(positions) is None:
            return None
        return Layout.of(positions.shape, positions, period) if np.diff(np.sort(positions, axis=None)).all() else None

    @staticmethod
    def from_table(shape: Shape, table: Array, period: int | None = None) -> Layout | None:
        """Returns the layout with element `table[p]` at each position `p`, or none for -1, if it holds them all."""
        positions = np.flatnonzero(table >= 0)
        positions = positions[np.argsort(table[positions], kind="stable")]
        elements, size = table[positions], math.prod(shape)
        counts = np.bincount(elements, minlength=size)
        if len(counts) > size or not counts.all():
            return None
        copies = np.zeros((size, counts.max()), np.int64)
        copies[elements, ranks(elements)] = positions
        return Layout.of(shape, np.maximum.accumulate(copies, axis=1), period)

    @property
    def least_period(self) -> int:
        return power_of_two(int(self.copies.max()) + 1)

    def positions(self) -> Array:
        """Returns the position of the first copy of each element, in the tensor's shape."""
        return self.copies[:, 0].reshape(self.shape)

    def pieces(self) -> tuple[Piece, ...] | None:
        """Returns the digits that an element's position adds to that of the first, if the layout is one such number."""
        return _pieces(self.positions()) if self.copies.shape[1] == 1 else None

    def view_through(self, index: Array) -> Layout | None:
        """Returns the layout of a gather that moves no element, if it repeats none and adds no zero."""
        if index.min() < 0 or np.bincount(index.ravel()).max() > 1:
            return None
        copies = self.copies[index.ravel()]
        used = 1 + int(np.count_nonzero((copies[:, 1:] != copies[:, :-1]).any(axis=0)))
        return Layout.of(index.shape, copies[:, :used], self.period)

    def spread(self, slots: int) -> Layout | None:
        """Returns the layout with copies in its gaps: one for each value of the bits that no position has set."""
        first = self.copies[:, :1]
        gaps = (min(self.period, slots) - 1) & ~int(np.bitwise_or.reduce(first, axis=None))
        if not gaps or self.copies.shape[1] > 1:
            return None
        return Layout.of(self.shape, first + np.flatnonzero(np.arange(gaps + 1) & ~gaps == 0), self.period)

    @cached_property
    def copied_bits(self) -> int:
        """The bits along which it is spread, or 0 if it has no copies or others."""
        bits = int(self.copies[0, -1] - self.copies[0, 0])
        whole = self.copies.shape[1] == 1 << bits.bit_count() and np.diff(self.copies).all()
        return bits if whole and not ((self.copies - self.copies[:, :1]) & ~bits).any() else 0

    def table(self) -> Array:
        """Returns the element at each position, or -1, up to the last one in use."""
        table = np.full(int(self.copies.max()) + 1, -1)
        table[self.copies] = np.arange(len(self.copies))[:, None]
        return table

    def index(self, slots: int) -> Places:
        """Returns the element in each slot, for each ciphertext that is in use."""
        if slots not in self._indices:
            ciphertexts, within = np.divmod(self.copies, slots)
            used = np.bincount(ciphertexts.ravel()) > 0
            index = np.full((int(used.sum()), min(self.period, slots)), -1, np.int32)
            index[(np.cumsum(used) - 1)[ciphertexts], within] = np.arange(len(self.copies))[:, None]
            self._indices[slots] = dict(zip(np.flatnonzero(used).tolist(), index, strict=True))
        return self._indices[slots]

    @cached_property
    def _indices(self) -> dict[int, Places]:
        return {}


def _pieces(positions: Array) -> tuple[Piece, ...] | None:
    pieces = tuple(piece for axis in range(positions.ndim) for piece in _digits(positions, axis))
    axes: Sequence[Array] = np.indices(positions.shape, sparse=True)
    lines = [np.zeros_like(axis) for axis in axes]
    for piece in pieces:
        lines[piece.axis] += axes[piece.axis] // piece.stride % piece.size * piece.step
    return pieces if (sum(lines, positions.flat[0]) == positions).all() else None


def _digits(positions: Array, axis: int) -> list[Piece]:
    """Splits one axis wherever its positions stop being evenly spaced."""
    line = positions[tuple(slice(None) if other == axis else 0 for other in range(positions.ndim))]
    pieces, stride = [], 1
    while len(steps := np.diff(line[::stride])):
        breaks = np.flatnonzero(steps != steps[0])
        size = 1 + int(breaks[0] if len(breaks) else len(steps))
        pieces.append(Piece(axis, size, stride, int(steps[0])))
        stride *= size
    return pieces[::-1]
