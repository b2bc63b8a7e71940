"""Rotations of the two rows of BGV and BFV slots, which lie end to end in a vector.

A shift under `cycle`, the length of a row, rotates both rows. One that is larger by `cycle` also swaps them. Where a
vector is one row, `cycle` is its whole length.
"""

from __future__ import annotations

from slotwise.base.arrays import Array, rotated


def turned(values: Array, shift: int, rows: int) -> Array:
    """Rotates the last axis, which must be a whole vector."""
    if rows == 1:
        return rotated(values, shift)
    swap, shift = divmod(shift, values.shape[-1] // rows)
    both = rotated(values.reshape(*values.shape[:-1], rows, -1), shift)
    return (both[..., ::-1, :] if swap else both).reshape(values.shape)


def composed(a: int, b: int, cycle: int) -> int:
    return ((a + b) % cycle) | ((a ^ b) & cycle)
