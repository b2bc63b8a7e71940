"""Writes the `slots` ops of the diagonal kernel."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce

from slotwise.compiler.layout.diagonal_kernel import DiagonalKernel
from slotwise.compiler.pack.slot_builder import SlotBuilder, Vector


def emit_diagonal_product(
    builder: SlotBuilder,
    kernel: DiagonalKernel,
    diagonals: Mapping[int, Vector],
    copies: Mapping[int, Vector],
    number: int,
) -> Vector:
    """Emits one ciphertext of the result, given those of the matrix and of the vectors."""
    matrix, total = kernel.matrix, builder.zero
    vector, tile = divmod(number, matrix.tiles)

    def multiply(diagonal: int) -> Vector:
        copy, shift = divmod(diagonal % matrix.baby_steps, kernel.copy_steps)
        rotated = builder.rotate(copies[vector * kernel.copies + copy], shift)
        return builder.mul(diagonals.get(tile * matrix.count + diagonal, builder.zero), rotated)

    for giant in reversed(range(0, matrix.count, matrix.baby_steps)):
        products = map(multiply, range(giant, min(giant + matrix.baby_steps, matrix.count)))
        total = reduce(builder.add, products, builder.rotate(total, matrix.baby_steps))
    for shift in kernel.folds:
        total = builder.add(total, builder.rotate(total, shift))
    return total
