"""CKKS primes and scales, from a few sizes in bits.

Every resting ciphertext at a level has one scale and every product there has another, so any two can be added exactly.
Each prime is the one that brings its level's products nearest to the working scale, so the scales do not drift.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import islice

from slotwise.schemes.parameters import MAX_LOG_QP, Parameters
from slotwise.schemes.primes import nearest_prime, primes_below


@dataclass(frozen=True)
class Sizes:
    scale: int  # of a resting ciphertext
    weights: int  # of a plaintext factor, at a level where no two ciphertexts are multiplied
    base: int  # of each prime that is never dropped
    base_count: int
    special: int  # of the special prime, or 0 for none


@dataclass(frozen=True)
class Taper:
    """The bits that each level's scales give up. Noise that enters late passes fewer products, so it may be larger."""

    resting: tuple[int, ...]
    factors: tuple[int, ...]

    @staticmethod
    def of(bits: int, top: int, products: frozenset[int]) -> Taper:
        """`bits` for each product that has gone before. A resting scale costs no modulus unless it is squared."""
        factors = tuple(bits * sum(each > level for each in products) for level in range(top + 1))
        return Taper(tuple(own * (level in products) for level, own in enumerate(factors)), factors)

    def saved(self, level: int) -> int:
        """On the dropped primes, up to this level."""
        return sum(self.factors[1 : level + 1]) + self.resting[level] - self.resting[0]


@dataclass(frozen=True)
class Ladder:
    """Levels count the primes that can still be dropped."""

    parameters: Parameters
    resting: list[float]  # by level
    factors: list[float]  # by level: the scale that a product gains

    @staticmethod
    def build(sizes: Sizes, taper: Taper, products: frozenset[int], ring_degree: int, public_key: bool) -> Ladder:
        order, resting, factors, dropped = 2 * ring_degree, [2.0**sizes.scale], [], list[int]()
        for level in reversed(range(len(taper.factors))):
            factors.append(resting[-1] if level in products else 2.0 ** (sizes.weights - taper.factors[level]))
            if level:
                working = 2.0 ** (sizes.scale - taper.resting[level - 1])
                dropped.append(nearest_prime(resting[-1] * factors[-1] / working, order, dropped))
                resting.append(resting[-1] * factors[-1] / dropped[-1])
        base = islice((prime for prime in primes_below(sizes.base, order) if prime not in dropped), sizes.base_count)
        primes = (*base, *dropped[::-1])
        # A dropped prime may lie just above its size, and then the special prime gives way.
        spare = MAX_LOG_QP[ring_degree] - math.prod(primes).bit_length()
        bits = min(sizes.special, spare) if spare >= sizes.special - 2 else sizes.special
        special = islice((prime for prime in primes_below(bits, order) if prime not in primes), bool(sizes.special))
        return Ladder(Parameters("ckks", ring_degree, primes, (*special,), 0, public_key), resting[::-1], factors[::-1])
