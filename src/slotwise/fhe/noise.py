"""How much noise each primitive adds, at one root of unity.

A polynomial with independent coefficients of deviation `d` has there a complex Gaussian value with root mean square
`d * sqrt(N)`, which is its *size* here. A product of polynomials has the product of their values.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slotwise.base.arrays import Array
from slotwise.fhe.parameters import Parameters, Ring, Switching

ERROR_DEVIATION = 3.24  # SEAL's; Lattigo's is 3.2
_GAUSSIAN_TAIL = 8.5  # passed with a chance of 2^-55
_RESULTS = 8192  # more get more deviations


def error(ring_degree: int) -> float:
    """Returns the size of the Gaussian error in a fresh encryption or in a key."""
    return ERROR_DEVIATION * math.sqrt(ring_degree)


def uniform(ring_degree: int) -> float:
    """Returns the size of coefficients that are uniform from -1/2 to 1/2: a rounding, or a residue over its modulus."""
    return math.sqrt(ring_degree / 12)


def secret(ring_degree: int) -> float:
    """Returns the size of a dense ternary secret."""
    return math.sqrt(2 * ring_degree / 3)


def digits(sizes: Sequence[float], switching: Switching, width: int, rotation: bool) -> float:
    """Returns the bits of a key switch's digits together, for primes of the given bits.

    The special primes divide that.
    """
    bits = switching.digits(sizes, width)
    if switching.rounds and rotation:
        del bits[0]
    largest = max(bits)
    return largest + math.log2(math.hypot(*(2 ** (each - largest) for each in bits)))


def rounded_digit_size(switching: Switching, width: int) -> float:
    """Returns the size of a digit that would add as much noise as rounding the lowest digit away does.

    That noise meets the secret and no key, so all shifts share it.
    """
    return switching.rounds * 2.0**width * secret(1) / error(1)


def key_switch_ratio(parameters: Parameters, level: int, width: int, rotation: bool) -> float:
    """Returns the size of a key switch's digits over the special primes."""
    bits = digits(parameters.sizes[: level + 1], parameters.switching, width, rotation)
    return float(2 ** (bits - math.log2(math.prod(parameters.special_primes))))


def halves(ring_degree: int, generator: int) -> Array:
    """Returns the polynomial whose coefficients are all 1/2, in each slot: the mean of a residue that is not centred.

    It is near `N / pi` in slot 0 and near 1 in most others. Slots are in the order of the generator's powers.
    """
    exponents = np.array([pow(generator, slot, 2 * ring_degree) for slot in range(ring_degree // 2)])
    return np.asarray(0.5 / np.abs(np.sin(np.pi * exponents / (2 * ring_degree))))


@dataclass(frozen=True)
class SlotNoise:
    """The deviations that CKKS adds to the real part of a slot, times the scale.

    Most noise is a product of two Gaussians, whose tail is exponential. A source that is itself Gaussian counts for
    less, by the ratio of the tails.
    """

    ring: Ring

    def tail(self, results: int = 1) -> float:
        """Returns the deviations that one of so many results passes with a chance under 2^-40."""
        return math.log(max(results, _RESULTS) * 2**40) * self._part

    @property
    def rounding(self) -> float:
        """The deviation that a division by a prime adds."""
        return uniform(self._width) * math.hypot(1, secret(self._width)) * self._part

    @property
    def digit(self) -> float:
        """The deviation that a key switch adds, for digits of size 1."""
        return uniform(self._width) * error(self._width) * self._part

    def fresh(self, public_key: bool) -> float:
        return math.hypot(error(self._width) * self._part * self._gaussian, self.rounding * public_key)

    def encoding(self, period: int) -> float:
        """Returns the deviation that encoding adds.

        A real row rounds as many coefficients as its period, and each counts twice.
        """
        return math.sqrt(period / 6) * self._gaussian

    def halves(self, slots: int, generator: int) -> Array:
        """Returns what uncentred residues add to each slot of a period, in units of `digit` or `rounding`."""
        largest = halves(self._width, generator).reshape(-1, slots).max(axis=0)
        return np.asarray(largest / uniform(self._width) * self._gaussian)

    @property
    def _width(self) -> int:
        """The conjugate-invariant ring is the real part of a ring of twice the degree."""
        return 2 * self.ring.slots

    @property
    def _part(self) -> float:
        return 1.0 if self.ring.full else math.sqrt(0.5)

    @property
    def _gaussian(self) -> float:
        return _GAUSSIAN_TAIL / self.tail()
