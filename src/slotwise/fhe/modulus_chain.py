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


class ChainPosition(NamedTuple):
    level: int
    products: int  # since the last rescale


def prime_order(ring: Ring) -> int:
    """Returns the number modulo which primes must be 1."""
    return 4 * ring.slots


def smallest_prime_bits(ring: Ring, count: int = 1) -> int:
    """Returns the fewest bits at which so many primes of the right form are still close together."""
    return prime_order(ring).bit_length() + 4 + max((count - 1).bit_length() - 1, 1)


@dataclass(frozen=True)
class ModulusChain:
    """The scales of each level in bits, from which the sizes of the primes follow."""

    resting: tuple[float, ...]
    weights: tuple[tuple[float | None, ...], ...]  # None for a product of ciphertexts, which can only come first

    @staticmethod
    def from_least_scales(
        resting: Sequence[float], weights: Sequence[Sequence[float | None]], least: int, most: float
    ) -> ModulusChain:
        """Raises the given scales as little as it can, until each dropped prime has from `least` to `most` bits."""
        rests, gains = list(resting), [list(each) for each in weights]

        def top_scale(level: int) -> float:
            return rests[level] + sum(rests[level] if gain is None else gain for gain in gains[level])

        for level in range(1, len(rests)):
            if (short := rests[level - 1] + least - top_scale(level)) > 0:
                rests[level] += short / 2
                if (first := gains[level][0]) is not None:
                    gains[level][0] = first + short / 2
        for level in reversed(range(1, len(rests))):
            rests[level - 1] = max(rests[level - 1], top_scale(level) - most)
        return ModulusChain(tuple(rests), tuple(map(tuple, gains)))

    def gain(self, position: ChainPosition) -> float:
        """Returns the gain of the product that starts from the position."""
        weight = self.weights[position.level][position.products]
        return self.resting[position.level] if weight is None else weight

    def scale(self, position: ChainPosition) -> float:
        return self.resting[position.level] + sum(
            self.gain(ChainPosition(position.level, each)) for each in range(position.products)
        )

    def top_scale(self, level: int) -> float:
        """Returns the bits of the scale after the level's last product, just before its rescale."""
        return self.scale(ChainPosition(level, len(self.weights[level])))

    def dropped_bits(self) -> list[float]:
        """Returns the bits of the primes, from level 1 up."""
        return [self.top_scale(level) - self.resting[level - 1] for level in range(1, len(self.resting))]

    def base_bits(self, loads: Mapping[tuple[ChainPosition, bool], float]) -> float:
        """Returns the bits of the primes that are never dropped.

        `loads` has the bits of the largest value at each position, and under `True` those of its largest weight.
        """
        dropped = self.dropped_bits()
        scales = [
            (position.level, bits + (self.gain if gain else self.scale)(position))
            for (position, gain), bits in loads.items()
        ]
        scales += [(level, self.top_scale(level) + 2) for level in range(len(self.resting))]
        return max(bits - sum(dropped[:level]) for level, bits in scales)

    def choose_primes(self, ring: Ring) -> tuple[ModulusChain, list[int]]:
        """Returns the chain with the scales that actual primes give it, and those primes.

        Each brings the next resting scale nearest to its aim, so the scales do not drift.
        """
        chain, primes = self, list[int]()
        for level in reversed(range(1, len(self.resting))):
            raised = chain.top_scale(level)
            primes.insert(0, nearest_prime(2 ** (raised - self.resting[level - 1]), prime_order(ring), primes))
            resting = (*chain.resting[: level - 1], raised - math.log2(primes[0]), *chain.resting[level:])
            chain = ModulusChain(resting, self.weights)
        return chain, primes

    def compute_exact_scales(self, dropped: Sequence[int]) -> dict[tuple[ChainPosition, bool], float]:
        """Returns each position's scale, and its gain, as the ciphertexts will have them.

        They are multiplied out, since a sum of their logarithms is 100 times as coarse.
        """
        scale, found = 2 ** self.resting[-1], {}
        for level in reversed(range(len(self.resting))):
            for products, weight in enumerate(self.weights[level]):
                found[ChainPosition(level, products), False] = scale
                found[ChainPosition(level, products), True] = gain = scale if weight is None else 2**weight
                scale *= gain
            found[ChainPosition(level, len(self.weights[level])), False] = scale
            scale /= dropped[level - 1] if level else 1
        return found
