"""Encryption parameters, their security, and what a library does with them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

Scheme = Literal["bgv", "bfv", "ckks"]
SCHEMES: tuple[Scheme, ...] = ("bgv", "bfv", "ckks")

# The most bits of QP that give 128-bit security at each ring degree, with a dense ternary secret.
MAX_LOG_QP = {2048: 54, 4096: 109, 8192: 218, 16384: 438, 32768: 881, 65536: 1761}
MAX_PRIME_BITS = 60


@dataclass(frozen=True)
class Parameters:
    scheme: Scheme
    ring_degree: int
    primes: tuple[int, ...]  # Q, from the prime that is kept longest to the one that is dropped first
    special_primes: tuple[int, ...]  # P, which only keys use
    plain_modulus: int = 0  # t; CKKS has none
    public_key: bool = False

    @property
    def slots(self) -> int:
        """The slots that rotate together. BGV and BFV have a second row of as many, which holds a copy."""
        return self.ring_degree // 2

    @property
    def log_qp(self) -> int:
        return math.prod(self.primes + self.special_primes).bit_length()

    @property
    def secure(self) -> bool:
        return self.log_qp <= MAX_LOG_QP.get(self.ring_degree, 0)

    def modulus(self, level: int) -> int:
        return math.prod(self.primes[: level + 1])

    def centred(self, value: int) -> int:
        """The residue modulo t that is nearest to zero."""
        half = self.plain_modulus // 2
        return (value + half) % self.plain_modulus - half


@dataclass(frozen=True)
class Capabilities:
    """How one library differs from another. Passes ask this table, and never for a backend by name."""

    max_ring_degree: int
    # Whether residues are lifted to (-q/2, q/2) when keys or moduli are switched. Lifting them to [0, q) adds a
    # constant polynomial, whose noise gathers in a few slots.
    centred_digits: bool
    # Whether a BFV product comes out divided by -Q modulo t, which must then be multiplied back in.
    bfv_product_is_scaled: bool
