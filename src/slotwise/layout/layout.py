"""Which element of a tensor sits in which slot.

Positions count through the ciphertexts laid end to end, so a layout does not depend on the slot count: position `p`
is slot `p % slots` of ciphertext `p // slots`. Where the period is less than the slot count, the whole ciphertext
repeats with that period, unused slots included. Rotations and products with plaintexts of that period preserve this.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from slotwise.arrays import Array, Shape

Places = dict[int, Array]  # for each ciphertext, the row-major number of the element in each slot of one period, or -1


def power_of_two(count: int) -> int:
    """The least power of two that is at least `count`."""
    return 1 << (count - 1).bit_length()


@dataclass(frozen=True)
class Piece:
    """One digit of a layout: it counts `size` steps of `stride` along `axis`, each `step` slots after the last."""

    axis: int
    size: int
    stride: int
    step: int


@dataclass(frozen=True)
class Layout:
    """An element's position is `offset` plus each piece's digit times its step."""

    shape: Shape
    pieces: tuple[Piece, ...]
    period: int
    offset: int = 0

    @staticmethod
    def row_major(shape: Shape) -> Layout:
        """Each axis is padded to a power of two, so that an axis is a field of bits and no row straddles a fold."""
        pieces: list[Piece] = []
        step = 1
        for axis in reversed(range(len(shape))):
            if shape[axis] > 1:
                pieces.insert(0, Piece(axis, shape[axis], 1, step))
            step *= power_of_two(shape[axis])
        return Layout(shape, tuple(pieces), step)

    @staticmethod
    def fit(positions: Array, period: int | None = None) -> Layout | None:
        """The layout that puts each element at the given position, if there is one. The period defaults to the least.

        Equal positions and periods give equal layouts, so layouts built here compare by meaning.
        """
        shape, offset = positions.shape, int(positions.flat[0])
        pieces = tuple(piece for axis in range(len(shape)) for piece in _digits(positions, axis))
        layout = Layout(shape, pieces, period or power_of_two(int(positions.max()) + 1), offset)
        if positions.min() < 0 or positions.max() >= layout.period or (layout.positions() != positions).any():
            return None
        return layout if np.diff(np.sort(positions, axis=None)).all() else None

    @property
    def least_period(self) -> int:
        return power_of_two(int(self.positions().max()) + 1)

    def positions(self) -> Array:
        """The position of the first copy of each element, in the tensor's shape."""
        axes = np.indices(self.shape, sparse=True)
        lines = [np.zeros_like(axis) for axis in axes]
        for piece in self.pieces:
            lines[piece.axis] += axes[piece.axis] // piece.stride % piece.size * piece.step
        return np.asarray(sum(lines, np.int64(self.offset)))

    def index(self, slots: int) -> Places:
        """Only the ciphertexts in use are listed."""
        positions = self.positions().ravel()
        order = np.argsort(positions, kind="stable")
        ciphertexts, starts = np.unique(positions[order] // slots, return_index=True)
        index = {}
        for ciphertext, elements in zip(ciphertexts.tolist(), np.split(order, starts[1:]), strict=True):
            index[ciphertext] = np.full(min(self.period, slots), -1)
            index[ciphertext][positions[elements] % slots] = elements
        return index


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
