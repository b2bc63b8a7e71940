"""What the search expects work to cost, before the parameters are chosen."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from slotwise.compiler.layout.baby_giant import FORBIDDEN, HOISTED, SEPARATE, BabyPrice
from slotwise.compiler.layout.work import Work
from slotwise.fhe.bootstrapping import Design
from slotwise.fhe.costs import CLIENT_SHARE, KEY_SWITCH, key_ms, sending_ms
from slotwise.fhe.parameters import BOOTSTRAPPING_RING, MAX_LOG_QP, MAX_PRIME_BITS
from slotwise.fhe.target import Target

# As a rule:
_PRIME_BITS = 45
_BOOTSTRAP = Design.balanced(BOOTSTRAPPING_RING.slots, 56)
_BOOTSTRAP_LEVELS = 12  # that it gives


@dataclass(frozen=True)
class Prices:
    """In milliseconds. A value's `depth` is the most products on a path to it, and each product drops one prime."""

    target: Target
    total_depth: int  # the least that the program can have

    bootstraps: ClassVar[bool] = False

    @cached_property
    def special(self) -> int:
        """A ring that holds one large prime has no room for a special one. Integers of low depth need none."""
        alone = MAX_LOG_QP.get(self.target.ring.degree, math.inf) <= MAX_PRIME_BITS or (
            self.target.scheme != "ckks" and self.total_depth <= 1
        )
        return int(not (alone and self.target.library.chooses_digits))

    def digits(self, depth: int) -> float:
        return self.primes(depth) * (1 if self.special else 2 + (self.target.scheme == "ckks"))

    @property
    def babies(self) -> BabyPrice:
        if self.target.scheme == "ckks" and not self.special:
            return FORBIDDEN
        return HOISTED if self.target.library.hoists else SEPARATE

    def primes(self, depth: int) -> float:
        dropped = 0 if self.target.scheme == "bfv" else max(depth - 1, 0)
        return self._base + max(self.total_depth - 1 - dropped, 0)

    def op(self, name: str, depth: int) -> float:
        if name in ("rotate", "relinearize"):
            return sum(self.op(step, depth) for step in KEY_SWITCH)
        return self.target.costs.ms(
            name, self.target.scheme, self.target.ring, self.primes(depth), self.special, self.digits(depth)
        )

    def argument(self) -> float:
        return CLIENT_SHARE * self.op("encrypt", 0) + sending_ms(self.target.ring.degree, _PRIME_BITS * self.primes(0))

    def result(self, depth: int) -> float:
        sending = sending_ms(self.target.ring.degree, _PRIME_BITS * self.primes(depth))
        return CLIENT_SHARE * self.op("decrypt", depth) + sending

    def rescale(self, depth: int) -> float:
        """A product is rescaled before the next."""
        return self.op("rescale", depth) if depth < self.total_depth and self.target.scheme != "bfv" else 0.0

    def level(self) -> float:
        """One ciphertext's share of a bootstrap, for each level that it spends."""
        return 0.0

    def product(self, depth: int) -> float:
        """For each ciphertext that it leaves."""
        return self.rescale(depth) + self.level()

    def live(self, depth: int) -> float:
        """The least that a ciphertext will yet cost: it will be worked on, or sent."""
        return self.op("rotate", depth)

    def kernel(self, work: Work, depth: int, late: bool) -> float:
        """`depth` is that of its result. `late` weights are encoded in every run."""
        primes, rotate, switch = self.primes(depth), self.op("rotate", depth), self.op("switch", depth)
        rotations = work.inputs * self.op("split", depth) + work.babies * switch + work.rotations * rotate
        diagonals = work.diagonals * (self.op("dot", depth) + late * self.op("encode", depth))
        keys = work.babies / max(work.inputs, 1) + min(work.rotations + work.folds, 12)
        fold = min(rotate, (rotate + 2 * switch) / 2) if self.target.library.extends else rotate  # at radix 4
        if self.target.library.extends and work.babies:
            rotations += work.outputs * self.op("divide", depth) / 2
            diagonals *= 1 + self.special / primes
        key = key_ms(self.target.ring.degree, _PRIME_BITS * (primes + self.special), self.digits(depth))
        others = work.additions * self.op("add", depth) + keys * key
        return rotations + work.folds * fold + diagonals + others

    def deeper(self, depth: int) -> float:
        """The factor on the cost of everything, if the program turns out this deep."""
        return float(((self.primes(0) + 1 + max(depth - self.total_depth, 0)) / (self.primes(0) + 1)) ** 1.5)

    @property
    def _base(self) -> float:
        if self.target.library.chooses_digits:
            return 1.0
        return 1.5 if self.target.ring.degree < 8192 else 2.0


class _Bootstrapped(Prices):
    """Where the bootstraps fall is not known yet, so every op is priced halfway between two."""

    bootstraps = True

    @cached_property
    def special(self) -> int:
        return _BOOTSTRAP.special

    def digits(self, depth: int) -> float:
        return self.primes(depth) / self.special

    def primes(self, depth: int) -> float:
        return len(_BOOTSTRAP.below) + _BOOTSTRAP_LEVELS / 2

    def level(self) -> float:
        return self._bootstrap / _BOOTSTRAP_LEVELS

    def live(self, depth: int) -> float:
        return self._bootstrap

    def kernel(self, work: Work, depth: int, late: bool) -> float:
        """Plaintexts of this size are too many to keep, so all are encoded in every run."""
        return super().kernel(work, depth, late=True)

    def deeper(self, depth: int) -> float:
        return 1.0

    @cached_property
    def _bootstrap(self) -> float:
        return _BOOTSTRAP.ms(self.target.costs, len(_BOOTSTRAP.below) + _BOOTSTRAP_LEVELS)


def prices_for(target: Target, total_depth: int) -> Prices:
    too_deep = target.bootstraps and total_depth * _PRIME_BITS > target.budget
    return (_Bootstrapped if too_deep else Prices)(target, total_depth)
