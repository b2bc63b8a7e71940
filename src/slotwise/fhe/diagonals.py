"""The positions of a matrix that is packed by its diagonals, to be multiplied by a secret vector.

This is the layout of Halevi and Shoup, for a matrix of any size. Nothing here takes memory for each element.

The rows are cut into *tiles*, and each tile takes a ciphertext for each of its `count` diagonals. The vector repeats
along the slots, and diagonal `k` holds what meets it once it is rotated by `k`. For example, with 4 slots:

    vector      v0  v1  v0  v1
    diagonal 0  a00 a11 a20 a31
    diagonal 1  a01 a10 a21 a30     which meets v1 v0 v1 v0

The slots may be cut into *segments*, each of which holds the same rows and `count` of the columns. That fills a
ciphertext with fewer rows, and the segments are added up in the end.

Only the *baby step* `k % baby_steps` rotates the vector. The rest of `k`, the *giant step*, rotates a sum of products,
so each diagonal is packed that far ahead of its rows.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from slotwise.base.arrays import Array, Shape, unique


@dataclass(frozen=True)
class Diagonals:
    """A tensor packed by diagonals, as a matrix whose `columns` are its last axes, or its first if `transposed`."""

    shape: Shape
    columns: int
    transposed: bool
    slots: int
    segments: int
    count: int
    baby_steps: int
    wraps: bool  # whether a tile fills its segments. If not, it leaves room for the vector to be rotated within one.

    @property
    def rows(self) -> int:
        return math.prod(self.shape) // self.columns

    @property
    def segment_slots(self) -> int:
        return self.slots // self.segments

    @property
    def tile_rows(self) -> int:
        return self.segment_slots - (0 if self.wraps else self.count - 1)

    @property
    def tiles(self) -> int:
        return -(-self.rows // self.tile_rows)

    @property
    def is_valid(self) -> bool:
        """Whether each element has a position of its own."""
        if min(self.columns, self.slots, self.segments, self.count, self.baby_steps) < 1:
            return False
        divides = not (
            math.prod(self.shape) % self.columns or self.slots & (self.slots - 1) or self.slots % self.segments
        )
        fits = self.baby_steps <= self.count <= self.segment_slots and self.columns <= self.count * self.segments
        return divides and fits and not (self.wraps and self.segment_slots % self.count)

    @property
    def last_position(self) -> int:
        """The last slot of its last ciphertext."""
        return self.tiles * self.count * self.slots - 1

    def list_columns(self, shift: int = 0) -> Array:
        """Returns the vector's element in each slot, or -1, once it is rotated by the shift."""
        segment, within = np.divmod((np.arange(self.slots) + shift) % self.slots, self.segment_slots)
        columns = segment * self.count + within % self.count
        return np.where(columns < self.columns, columns, -1)

    def locate(self, elements: Array) -> Array:
        """Returns the positions of the elements with these row-major numbers."""
        row, column = np.divmod(elements, self.rows)[::-1] if self.transposed else np.divmod(elements, self.columns)
        tile, row = np.divmod(row.astype(np.int64), self.tile_rows)
        diagonal = (column - row) % self.count
        meeting = column // self.count * self.segment_slots + (row + diagonal) % self.segment_slots
        return np.asarray(
            (tile * self.count + diagonal) * self.slots + (meeting - diagonal % self.baby_steps) % self.slots
        )

    def find_elements(self, positions: Array) -> Array:
        """Returns the row-major number of the element at each position, or -1."""
        tile, diagonal = np.divmod(positions // self.slots, self.count)
        meeting = (positions + diagonal % self.baby_steps) & (self.slots - 1)
        within = meeting & (self.segment_slots - 1)
        column = meeting // self.segment_slots * self.count + within % self.count
        row = (within - diagonal) & (self.segment_slots - 1)
        held, row = (row < self.tile_rows) & (column < self.columns), tile * self.tile_rows + row
        numbers = column * self.rows + row if self.transposed else row * self.columns + column
        return np.where(held & (row < self.rows), numbers, -1)

    def list_ciphertexts(self, slots: int) -> Array:
        """Returns the numbers of the ciphertexts that hold any element. A tile of few rows may skip some diagonals."""
        tile, diagonal = np.divmod(numbers := np.arange(self.tiles * self.count), self.count)
        rows = np.minimum(self.rows - tile * self.tile_rows, self.tile_rows)
        numbers = numbers[(diagonal < self.columns) | (diagonal > self.count - rows)]
        if slots >= self.slots:
            return unique(numbers * self.slots // slots)
        starts = (
            start
            for number in numbers.tolist()
            for start in range(number * self.slots, (number + 1) * self.slots, slots)
        )
        return np.array([start // slots for start in starts if self.find_elements(start + np.arange(slots)).max() >= 0])
