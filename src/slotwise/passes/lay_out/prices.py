"""What the search expects work to cost, before the parameters are chosen."""

from __future__ import annotations

from dataclasses import dataclass

from slotwise.layout.work import Work
from slotwise.schemes.costs import Costs, key_ms, sending_ms
from slotwise.schemes.parameters import Scheme


@dataclass(frozen=True)
class Prices:
    """In milliseconds. A value's `depth` is the most products on a path to it, and each product drops one prime."""

    costs: Costs
    scheme: Scheme
    ring_degree: int
    total_depth: int  # the least that the program can have

    def primes(self, depth: int) -> float:
        dropped = 0 if self.scheme == "bfv" else max(depth - 1, 0)
        return self._base + max(self.total_depth - 1 - dropped, 0)

    def op(self, name: str, depth: int) -> float:
        return self.costs.ms(name, self.scheme, self.ring_degree, self.primes(depth))

    def argument(self) -> float:
        return self.op("encrypt", 0) + sending_ms(self.ring_degree, self.primes(0))

    def result(self, depth: int) -> float:
        return self.op("decrypt", depth) + sending_ms(self.ring_degree, self.primes(depth))

    def product(self, depth: int) -> float:
        """The share of each ciphertext that it leaves: a product is rescaled before the next."""
        return self.op("rescale", depth) if depth < self.total_depth and self.scheme != "bfv" else 0.0

    def kernel(self, work: Work, depth: int, late: bool) -> float:
        """`depth` is that of its result. `late` weights are encoded in every run."""
        rotations = work.inputs * self.op("hoist", depth) + work.babies * self.op("hoisted", depth)
        keys = (work.babies / max(work.inputs, 1) + min(work.rotations, 12)) * key_ms(
            self.ring_degree, self.primes(depth)
        )
        diagonals = work.diagonals * (self.op("dot", depth) + late * self.op("encode", depth))
        return (
            rotations
            + keys
            + diagonals
            + work.rotations * self.op("rotate", depth)
            + work.additions * self.op("add", depth)
        )

    def deeper(self, depth: int) -> float:
        """The factor on the cost of everything, if the program turns out this deep."""
        return float(((self.primes(0) + 1 + max(depth - self.total_depth, 0)) / (self.primes(0) + 1)) ** 1.5)

    @property
    def _base(self) -> float:
        return 1.5 if self.ring_degree < 8192 else 2.0
