"""How much noise each primitive adds, at one root of unity.

A polynomial with independent coefficients of deviation `d` has there a complex Gaussian value with root mean square
`d * sqrt(N)`, and a product of polynomials has the product of their values.
"""

from __future__ import annotations

import math

import numpy as np

from slotwise.arrays import Array
from slotwise.schemes.parameters import Parameters

ERROR_DEVIATION = 3.24  # SEAL's; Lattigo's is 3.2


def error(ring_degree: int) -> float:
    return ERROR_DEVIATION * math.sqrt(ring_degree)


def uniform(ring_degree: int) -> float:
    """Coefficients spread evenly between -1/2 and 1/2: what rounding adds, or a residue over its modulus."""
    return math.sqrt(ring_degree / 12)


def secret(ring_degree: int) -> float:
    return math.sqrt(2 * ring_degree / 3)


def digits(parameters: Parameters, level: int) -> float:
    """The size of the digits of a key switch over the special primes, which divide their noise."""
    return math.hypot(*parameters.primes[: level + 1]) / math.prod(parameters.special_primes)


def halves(ring_degree: int) -> Array:
    """The polynomial whose coefficients are all 1/2, in each slot: the mean of a residue that is not centred.

    It is near `N / pi` in slot 0 and near 1 in most others. Slots are in the order of the powers of 3, as in SEAL.
    """
    exponents = np.array([pow(3, slot, 2 * ring_degree) for slot in range(ring_degree // 2)])
    return np.asarray(0.5 / np.abs(np.sin(np.pi * exponents / (2 * ring_degree))))
