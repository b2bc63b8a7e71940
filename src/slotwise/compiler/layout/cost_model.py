"""Predicts the time of ops for the layout search, from the target and a depth, before the parameters are chosen."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from slotwise.compiler.layout.baby_giant import FORBIDDEN, HOISTED, SEPARATE, BabyStepCost
from slotwise.compiler.layout.op_counts import OpCounts
from slotwise.fhe.bootstrapping import BootstrapDesign
from slotwise.fhe.costs import CLIENT_SHARE, KEY_SWITCH, key_ms, sending_ms
from slotwise.fhe.parameters import BOOTSTRAPPING_RING, MAX_LOG_QP, MAX_PRIME_BITS
from slotwise.fhe.target import Target

# As a rule:
_PRIME_BITS = 45
_WIDE = 0.5  # the share of primes that are wide
_BOOTSTRAP = BootstrapDesign.balanced(BOOTSTRAPPING_RING.slots, 56)
_BOOTSTRAP_LEVELS = 12  # that it gives


@dataclass(frozen=True)
class CostModel:
    """Predicts times in milliseconds.

    A value's `depth` is the most products on a path to it, and each product drops one prime.
    """

    target: Target
    total_depth: int  # the least that the program can have

    bootstraps: ClassVar[bool] = False

    @cached_property
    def special_primes(self) -> int:
        """Returns how many special primes key switching has.

        A ring that holds one large prime has no room for a special one. Integers of low depth need none.
        """
        goes_without = MAX_LOG_QP.get(self.target.ring.degree, math.inf) <= MAX_PRIME_BITS or (
            self.target.scheme != "ckks" and self.total_depth <= 1
        )
        return int(not (goes_without and self.target.library.chooses_digits))

    def digits(self, depth: int) -> float:
        return self.primes(depth) * (1 if self.special_primes else 2 + (self.target.scheme == "ckks"))

    @property
    def baby_step_cost(self) -> BabyStepCost:
        if self.target.scheme == "ckks" and not self.special_primes:
            return FORBIDDEN
        return HOISTED if self.target.library.hoists else SEPARATE

    def primes(self, depth: int) -> float:
        dropped = 0 if self.target.scheme == "bfv" else max(depth - 1, 0)
        return self._base_primes + max(self.total_depth - 1 - dropped, 0)

    def op_ms(self, name: str, depth: int) -> float:
        if name in ("rotate", "relinearize"):
            return sum(self.op_ms(step, depth) for step in KEY_SWITCH)
        target, primes, digits = self.target, self.primes(depth), self.digits(depth)
        return target.costs.ms(name, target.scheme, target.ring, primes, self.special_primes, digits, _WIDE)

    def argument_ms(self) -> float:
        sending = sending_ms(self.target.ring.degree, _PRIME_BITS * self.primes(0))
        return CLIENT_SHARE * self.op_ms("encrypt", 0) + sending

    def result_ms(self, depth: int) -> float:
        sending = sending_ms(self.target.ring.degree, _PRIME_BITS * self.primes(depth))
        return CLIENT_SHARE * self.op_ms("decrypt", depth) + sending

    def rescale_ms(self, depth: int) -> float:
        """Returns the time to rescale a product, which is done before the next."""
        return self.op_ms("rescale", depth) if depth < self.total_depth and self.target.scheme != "bfv" else 0.0

    def level_ms(self) -> float:
        """Returns one ciphertext's share of a bootstrap, for each level that it spends."""
        return 0.0

    def after_product_ms(self, depth: int) -> float:
        """Returns the time for the rescale and the level that a product takes, for each ciphertext that it leaves."""
        return self.rescale_ms(depth) + self.level_ms()

    def live_ms(self, depth: int) -> float:
        """Returns the least that a ciphertext will yet cost: it will be worked on, or sent."""
        return self.op_ms("rotate", depth)

    def kernel_ms(self, counts: OpCounts, depth: int, has_late_weights: bool) -> float:
        """Returns the time of a linear kernel whose result has this `depth`. Late weights are encoded in every run."""
        primes, rotate, switch = self.primes(depth), self.op_ms("rotate", depth), self.op_ms("switch", depth)
        rotations = counts.inputs * self.op_ms("split", depth) + counts.babies * switch + counts.rotations * rotate
        diagonals = counts.diagonals * (self.op_ms("dot", depth) + has_late_weights * self.op_ms("encode", depth))
        keys = counts.babies / max(counts.inputs, 1) + min(counts.rotations + counts.folds, 12)
        fold = min(rotate, (rotate + 2 * switch) / 2) if self.target.library.extends else rotate  # at radix 4
        if self.target.library.extends and counts.babies:
            rotations += counts.outputs * self.op_ms("divide", depth) / 2
            diagonals *= 1 + self.special_primes / primes
        key = key_ms(self.target.ring.degree, _PRIME_BITS * (primes + self.special_primes), self.digits(depth))
        others = counts.additions * self.op_ms("add", depth) + keys * key
        return rotations + counts.folds * fold + diagonals + others

    def depth_penalty(self, depth: int) -> float:
        """Returns the factor on the cost of everything, if the program turns out this deep."""
        return float(((self.primes(0) + 1 + max(depth - self.total_depth, 0)) / (self.primes(0) + 1)) ** 1.5)

    @property
    def _base_primes(self) -> float:
        if self.target.library.chooses_digits:
            return 1.0
        return 1.5 if self.target.ring.degree < 8192 else 2.0


class _BootstrappingCostModel(CostModel):
    """Prices every op halfway between two bootstraps, since where they fall is not known yet."""

    bootstraps = True

    @cached_property
    def special_primes(self) -> int:
        return _BOOTSTRAP.special

    def digits(self, depth: int) -> float:
        return self.primes(depth) / self.special_primes

    def primes(self, depth: int) -> float:
        return len(_BOOTSTRAP.below) + _BOOTSTRAP_LEVELS / 2

    def level_ms(self) -> float:
        return self._bootstrap_ms / _BOOTSTRAP_LEVELS

    def live_ms(self, depth: int) -> float:
        return self._bootstrap_ms

    def kernel_ms(self, counts: OpCounts, depth: int, has_late_weights: bool) -> float:
        """Counts all weights as late: plaintexts of this size are too many to keep, so all are encoded in every run."""
        return super().kernel_ms(counts, depth, has_late_weights=True)

    def depth_penalty(self, depth: int) -> float:
        return 1.0

    @cached_property
    def _bootstrap_ms(self) -> float:
        return _BOOTSTRAP.ms(self.target.costs, len(_BOOTSTRAP.below) + _BOOTSTRAP_LEVELS)


def cost_model_for(target: Target, total_depth: int) -> CostModel:
    too_deep = target.bootstraps and total_depth * _PRIME_BITS > target.budget
    return (_BootstrappingCostModel if too_deep else CostModel)(target, total_depth)
