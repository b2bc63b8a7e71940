"""Encryption parameters and their security."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

Scheme = Literal["bgv", "bfv", "ckks"]
SCHEMES: tuple[Scheme, ...] = ("bgv", "bfv", "ckks")

# The most bits of QP that give 128-bit security at each ring degree, with a dense ternary secret: table 5.2 of Bossuat
# et al., "Security Guidelines for Implementing Homomorphic Encryption", IACR ePrint 2024/463.
MAX_LOG_QP = {2048: 53, 4096: 106, 8192: 214, 16384: 430, 32768: 868, 65536: 1747}
# Files of format 1 were made under these older limits, and still open under them. Nothing is compiled for them.
FORMAT_1_MAX_LOG_QP = {2048: 54, 4096: 109, 8192: 218, 16384: 438, 32768: 881, 65536: 1761}
MAX_PRIME_BITS = 60


class Ring(NamedTuple):
    """A polynomial ring. A *full* one has a slot for each coefficient, and any other has half as many.

    For CKKS a full ring is the conjugate-invariant ring, whose slots are real. For BGV and BFV it is both rows of
    slots, where otherwise the second holds a copy of the first.
    """

    degree: int
    full: bool = False

    @property
    def slots(self) -> int:
        return self.degree if self.full else self.degree // 2


BOOTSTRAPPING_RING = Ring(65536)
_MAX_EPHEMERAL_LOG_QP = 121  # in that ring, with the ephemeral secret that the modulus is raised under

# Its noise was measured with these. Under an ephemeral secret of weight 32, a coefficient holds 13 multiples
# of the lowest prime once in 2^55, and more once in 2^69. Lattigo's usual sine reaches 15, but is 30 times worse at 13.
EPHEMERAL_WEIGHT, MOST_MULTIPLES = 32, 13
SINE_DEGREE, DOUBLE_ANGLES = 31, 3
NARROWING = 1 << 12  # the span of a first pass over that of a second


class Bootstrapping(NamedTuple):
    """The primes and settings of bootstrapping. `fhe.bootstrapping` says what the steps are."""

    period: int  # of all values, in slots
    lower: int  # the primes of Q, after the first, that take slots to coefficients
    gain: float  # which that step multiplies by
    upper: tuple[int, ...]  # the primes over Q: those of the sine, then those that take coefficients to slots
    special_primes: tuple[int, ...]  # of its own keys
    twice: bool = False  # whether a second pass takes the error of the first away
    few_keys: bool = False  # whether it has only the keys that the engine uses. Format 1 has all that Lattigo would.


class Switching(NamedTuple):
    """How a key switch splits a polynomial into digits. Fewer digits are faster, and smaller ones add less noise.

    With several special primes, a digit is as many primes as there are of those. Otherwise it is one prime, or at most
    `width` bits of one. Each op has a width of its own, since a higher scale hides more noise.
    """

    special: int = 1
    rounds: bool = False  # whether a rotation rounds the lowest digit away, which needs a modulus of one prime

    def digits(self, sizes: Sequence[float], width: int) -> list[float]:
        """Returns the bits of each digit, for primes of the given bits. A width of 0 leaves them whole."""
        if not width:
            group = max(self.special, 1)
            return [sum(sizes[start : start + group]) for start in range(0, len(sizes), group)]
        lower = [-(-round(size) // width) - 1 for size in sizes]
        return [
            each for size, count in zip(sizes, lower, strict=True) for each in (*[width] * count, size - count * width)
        ]


def clamp_digit_bits(digit_bits: int, sizes: Sequence[float]) -> int:
    """Returns the width that digits have in effect, for primes of the given bits. Keys with the same are alike.

    A digit that is as wide as every prime is a whole prime, as is one of width 0.
    """
    widest = max(map(round, sizes))
    return min(digit_bits or widest, widest)


@dataclass(frozen=True)
class Parameters:
    """The encryption parameters that a client and a server share."""

    scheme: Scheme
    ring: Ring
    primes: tuple[int, ...]  # Q, from the prime that is kept longest to the one that is dropped first
    special_primes: tuple[int, ...]  # P, which only keys use
    plain_modulus: int = 0  # t; CKKS has none
    public_key: bool = False
    rounds: bool = False  # as in `Switching`
    bootstrapping: Bootstrapping | None = None

    secret_weight: ClassVar[int] = 0  # the secret is always dense

    @property
    def ring_degree(self) -> int:
        return self.ring.degree

    @property
    def slots(self) -> int:
        return self.ring.slots

    @property
    def switching(self) -> Switching:
        return Switching(len(self.special_primes), self.rounds)

    @property
    def sizes(self) -> list[float]:
        """The bits of each prime of Q."""
        return [*map(math.log2, self.primes)]

    @property
    def log_qp(self) -> int:
        """The bits of the largest modulus under any key."""
        more = self.bootstrapping.upper + self.bootstrapping.special_primes if self.bootstrapping else ()
        return (math.prod(self.primes) * max(math.prod(self.special_primes), math.prod(more))).bit_length()

    @property
    def secure(self) -> bool:
        """Whether they give 128-bit security by the current guidelines."""
        return self.is_within(MAX_LOG_QP)

    def is_within(self, limits: Mapping[int, int]) -> bool:
        """Returns whether every modulus keeps to `limits`, which gives the most bits of QP for each ring degree."""
        if settings := self.bootstrapping:
            ephemeral = math.prod(self.primes[:1] + settings.special_primes[:1]).bit_length()
            if self.ring != BOOTSTRAPPING_RING or ephemeral > _MAX_EPHEMERAL_LOG_QP:
                return False
        return self.log_qp <= limits.get(self.ring_degree, 0)

    def modulus(self, level: int) -> int:
        return math.prod(self.primes[: level + 1])

    def stats(self) -> dict[str, int | str]:
        return {name: getattr(self, name) for name in ("scheme", "ring_degree", "log_qp", "secret_weight")}

    def centre(self, value: int) -> int:
        """Returns the residue modulo t that is nearest to zero. CKKS leaves the value as it is."""
        half = self.plain_modulus // 2
        return (value + half) % self.plain_modulus - half if half else value
