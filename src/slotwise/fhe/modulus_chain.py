"""CKKS scales and the primes that take one to the next.

Levels count the primes that can still be dropped. A ciphertext comes to a level *resting*, and each product there
raises its scale by a *gain*: the scale of the weights, or its own if it meets another ciphertext.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from slotwise.fhe.parameters import MAX_PRIME_BITS, Ring
from slotwise.fhe.primes import nearest_prime

LARGEST_PRIME_BITS = MAX_PRIME_BITS - 0.1


class Rung(NamedTuple):
    level: int
    products: int  # since the last rescale


def prime_order(ring: Ring) -> int:
    """Returns the number modulo which primes must be 1."""
    return 4 * ring.slots


def smallest_prime_bits(ring: Ring, count: int = 1) -> int:
    """Returns the fewest bits at which so many primes of the right form are still close together."""
    return prime_order(ring).bit_length() + 4 + max((count - 1).bit_length() - 1, 1)


@dataclass(frozen=True)
class Ladder:
    """The scales of each level in bits, from which the sizes of the primes follow."""

    resting: tuple[float, ...]
    weights: tuple[tuple[float | None, ...], ...]  # None for a product of ciphertexts, which can only come first

    @staticmethod
    def reaching(resting: Sequence[float], weights: Sequence[Sequence[float | None]], least: int) -> Ladder:
        """Returns the lowest scales from the given ones up at which every dropped prime has a size that exists."""
        rests, gains = list(resting), [list(each) for each in weights]

        def raised(level: int) -> float:
            return rests[level] + sum(rests[level] if gain is None else gain for gain in gains[level])

        for level in range(1, len(rests)):
            if (short := rests[level - 1] + least - raised(level)) > 0:
                rests[level] += short / 2
                if (first := gains[level][0]) is not None:
                    gains[level][0] = first + short / 2
        for level in reversed(range(1, len(rests))):
            rests[level - 1] = max(rests[level - 1], raised(level) - LARGEST_PRIME_BITS)
        return Ladder(tuple(rests), tuple(map(tuple, gains)))

    def gain(self, rung: Rung) -> float:
        """Returns the gain of the product that starts from the rung."""
        weight = self.weights[rung.level][rung.products]
        return self.resting[rung.level] if weight is None else weight

    def scale(self, rung: Rung) -> float:
        return self.resting[rung.level] + sum(self.gain(Rung(rung.level, each)) for each in range(rung.products))

    def raised(self, level: int) -> float:
        return self.scale(Rung(level, len(self.weights[level])))

    def dropped(self) -> list[float]:
        """Returns the bits of the primes, from level 1 up."""
        return [self.raised(level) - self.resting[level - 1] for level in range(1, len(self.resting))]

    def base(self, loads: Mapping[tuple[Rung, bool], float]) -> float:
        """Returns the bits of the primes that are never dropped, to hold so many bits at each rung or at its gain."""
        dropped = self.dropped()
        scales = [
            (rung.level, bits + (self.gain if gain else self.scale)(rung)) for (rung, gain), bits in loads.items()
        ]
        scales += [(level, self.raised(level) + 2) for level in range(len(self.resting))]
        return max(bits - sum(dropped[:level]) for level, bits in scales)

    def on_primes(self, ring: Ring) -> tuple[Ladder, list[int]]:
        """Returns the chain on real primes, and those.

        Each brings the next resting scale nearest to its aim, so the scales do not drift.
        """
        ladder, primes = self, list[int]()
        for level in reversed(range(1, len(self.resting))):
            raised = ladder.raised(level)
            primes.insert(0, nearest_prime(2 ** (raised - self.resting[level - 1]), prime_order(ring), primes))
            resting = (*ladder.resting[: level - 1], raised - math.log2(primes[0]), *ladder.resting[level:])
            ladder = Ladder(resting, self.weights)
        return ladder, primes

    def exact(self, dropped: Sequence[int]) -> dict[tuple[Rung, bool], float]:
        """Returns each rung's scale, and its gain, as the ciphertexts will have them.

        Sums of bits are 100 times as coarse.
        """
        scale, found = 2 ** self.resting[-1], {}
        for level in reversed(range(len(self.resting))):
            for products, weight in enumerate(self.weights[level]):
                found[Rung(level, products), False] = scale
                found[Rung(level, products), True] = gain = scale if weight is None else 2**weight
                scale *= gain
            found[Rung(level, len(self.weights[level])), False] = scale
            scale /= dropped[level - 1] if level else 1
        return found
