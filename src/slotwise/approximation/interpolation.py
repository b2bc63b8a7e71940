"""The polynomial that takes given values at 0, 1, 2 and so on, modulo a prime."""

from __future__ import annotations

import numpy as np

from slotwise.arrays import Array


def interpolated(table: Array, prime: int) -> Array:
    """Its coefficients, from the lowest power up, each the residue nearest to zero. It is built in Newton's form."""
    differences, newton, factorial = table.astype(object), [], 1
    for order in range(len(table)):
        newton.append(differences[0] * pow(factorial, -1, prime) % prime)
        differences, factorial = np.diff(differences) % prime, factorial * (order + 1) % prime
    coefficients = np.zeros(len(table), object)
    for node in reversed(range(len(table))):
        coefficients = (np.append(newton[node], coefficients[:-1]) - node * coefficients) % prime
    return np.asarray((coefficients + prime // 2) % prime - prime // 2, np.int64)
