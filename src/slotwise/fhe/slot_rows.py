"""Rotations of the two rows of BGV and BFV slots, which lie end to end in a vector.

A shift under `cycle`, the length of a row, rotates both rows. One that is larger by `cycle` also swaps them. Where a
vector is one row, `cycle` is its whole length.
"""

from __future__ import annotations

from slotwise.base.arrays import Array, rotate_left


def rotate_rows(values: Array, shift: int, rows: int) -> Array:
    """Rotates the last axis, which must be a whole vector."""
    if rows == 1:
        return rotate_left(values, shift)
    swap, shift = divmod(shift, values.shape[-1] // rows)
    both = rotate_left(values.reshape(*values.shape[:-1], rows, -1), shift)
    return (both[..., ::-1, :] if swap else both).reshape(values.shape)


def compose_shifts(a: int, b: int, cycle: int) -> int:
    return ((a + b) % cycle) | ((a ^ b) & cycle)
