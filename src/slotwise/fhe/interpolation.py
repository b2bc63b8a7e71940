"""The polynomial that takes given values at consecutive integers, modulo a prime."""

from __future__ import annotations

import numpy as np

from slotwise.base.arrays import Array, centre, residues


def interpolate(first: int, table: Array, prime: int) -> Array:
    """Returns the coefficients of the polynomial that is `table[i]` at `first + i`, by way of Newton's form.

    They go from the lowest power up, and are the residues nearest to zero.
    """
    differences, newton, factorial = residues(table, prime), [], 1
    for order in range(len(table)):
        newton.append(int(differences[0]) * pow(factorial, -1, prime) % prime)
        differences, factorial = np.diff(differences) % prime, factorial * (order + 1) % prime
    coefficients = residues(np.zeros(len(table), np.int64), prime)
    for node in reversed(range(len(table))):
        shifted = np.roll(coefficients, 1)
        shifted[0] = newton[node]
        coefficients = (shifted - (first + node) % prime * coefficients) % prime
    return np.asarray(centre(coefficients, prime), np.int64)
