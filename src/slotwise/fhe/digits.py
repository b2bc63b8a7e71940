"""The positions of a regular layout, as a number in mixed radix. Nothing here takes memory for each element.

For example, a 3 x 5 matrix with its rows padded to 8 slots has two pieces: 3 steps of 8 slots along axis 0, and 5 steps
of 1 along axis 1.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from slotwise.base.arrays import Array, Shape, unique

LAST_POSITION = 1 << 48  # that a layout may have, so that no sum of positions overflows

_CHUNK_SIZE = 1 << 20


@dataclass(frozen=True)
class Piece:
    """One digit of a layout: it counts `size` steps of `stride` along `axis`, each `step` slots after the last."""

    axis: int
    size: int
    stride: int
    step: int


@dataclass(frozen=True)
class Digits:
    """An element's position is that of the `first`, plus each of its digits times that piece's step."""

    shape: Shape
    first: int
    pieces: tuple[Piece, ...]

    @staticmethod
    def from_lines(first: int, lines: Sequence[Array]) -> Digits | None:
        """Returns the digits with which index `i` along an axis adds `lines[axis][i]`, if there are any."""
        pieces = tuple(piece for axis, line in enumerate(lines) for piece in _split_axis(line, axis))
        digits = Digits(tuple(map(len, lines)), first, pieces)
        return digits if all(map(np.array_equal, lines, digits.lines())) else None

    @staticmethod
    def from_positions(positions: Array) -> Digits | None:
        first, axes = int(positions.flat[0]), range(positions.ndim)
        lines = [positions[tuple(slice(None) if each == axis else 0 for each in axes)] - first for axis in axes]
        digits = Digits.from_lines(first, lines)
        return digits if digits and (positions.ndim < 2 or (add_lines(first, lines) == positions).all()) else None

    def lines(self) -> list[Array]:
        """Returns, for each axis, what each index along it adds to a position."""
        return [self._line(axis, np.arange(size)) for axis, size in enumerate(self.shape)]

    def _line(self, axis: int, indices: Array) -> Array:
        pieces = (piece for piece in self.pieces if piece.axis == axis)
        return sum((indices // each.stride % each.size * each.step for each in pieces), np.zeros_like(indices))

    def _cut_line(self, axis: int) -> Iterator[Array]:
        """Yields one of the lines in chunks, since one axis may be most of a tensor."""
        for start in range(0, size := self.shape[axis], _CHUNK_SIZE):
            yield self._line(axis, np.arange(start, min(start + _CHUNK_SIZE, size)))

    @property
    def last_position(self) -> int:
        return self.first + sum(
            max(int(each.max()) for each in self._cut_line(axis)) for axis in range(len(self.shape))
        )

    @property
    def is_valid(self) -> bool:
        """Whether the digits are nested, and those of each axis count all its indices and little more."""
        counted = [1] * len(self.shape)
        for piece in sorted(self.pieces, key=lambda piece: piece.stride):
            if not (0 <= piece.axis < len(counted) and counted[piece.axis] == piece.stride < self.shape[piece.axis]):
                return False
            if not (1 < piece.size <= self.shape[piece.axis] and piece.size * piece.step < LAST_POSITION):
                return False
            counted[piece.axis] *= piece.size
        covers = all(count >= size for count, size in zip(counted, self.shape, strict=True))
        return covers and 0 <= self.first < LAST_POSITION and self.are_nested

    @property
    def are_nested(self) -> bool:
        """Whether each step passes all that the smaller ones add up to, so that dividing gives the digits back."""
        reach = 0
        for piece in sorted(self.pieces, key=lambda piece: piece.step):
            if piece.step <= reach:
                return False
            reach += (piece.size - 1) * piece.step
        return True

    def locate(self, elements: Array) -> Array:
        """Returns the positions of the elements with these row-major numbers."""
        indices, positions = np.unravel_index(elements, self.shape), np.full(elements.shape, self.first)
        for piece in self.pieces:
            digit = indices[piece.axis] // piece.stride
            positions += (digit % piece.size if self.wraps(piece) else digit) * piece.step
        return positions

    def find_elements(self, positions: Array) -> Array:
        """Returns the row-major number of the element at each position, or -1. The digits must be nested."""
        rest, indices = positions - self.first, [np.zeros_like(positions) for _ in self.shape]
        held = rest >= 0
        for piece in sorted(self.pieces, key=lambda piece: -piece.step):
            digit = rest // piece.step
            rest, held = rest - digit * piece.step, held & (digit < piece.size)
            indices[piece.axis] += digit * piece.stride
        for index, size in zip(indices, self.shape, strict=True):
            held &= index < size
        numbers = sum(index * math.prod(self.shape[axis + 1 :]) for axis, index in enumerate(indices))
        return np.where(held & (rest == 0), numbers, -1)

    def list_ciphertexts(self, slots: int) -> Array:
        """Returns the numbers of the ciphertexts that hold any element. The digits must be nested.

        Of the indices that add less than a ciphertext apart, the least and the most reach all that the others do.
        """
        ends = []
        for axis in range(len(self.shape)):
            ends.append(np.concatenate([_list_ends(np.sort(line), slots) for line in self._cut_line(axis)]))
        return unique(add_lines(self.first, ends) // slots)

    def wraps(self, piece: Piece) -> bool:
        """Tells whether the piece has a higher digit of its axis above it."""
        return piece.size * piece.stride < self.shape[piece.axis]


def add_lines(first: int, lines: Sequence[Array]) -> Array:
    """Returns the position of every element."""
    return np.asarray(sum(np.ix_(*lines), np.int64(first)))


def _list_ends(line: Array, slots: int) -> Array:
    """Returns the least and the most of the sorted positions in each ciphertext."""
    changes = np.diff(line // slots, prepend=-1, append=-1) != 0
    return np.asarray(line[changes[:-1] | changes[1:]])


def _split_axis(line: Array, axis: int) -> list[Piece]:
    """Splits one axis wherever its positions stop being evenly spaced."""
    pieces, stride = [], 1
    while len(steps := np.diff(line[::stride])):
        size = 1 + (int((steps != steps[0]).argmax()) or len(steps))
        pieces.append(Piece(axis, size, stride, int(steps[0])))
        stride *= size
    return pieces[::-1]
