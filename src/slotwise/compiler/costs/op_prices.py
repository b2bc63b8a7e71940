"""Prices one op at a time for the layout search, which must compare plans long before any has its parameters.

So it takes a typical modulus for the program's depth, with a rescale after every product. The prices are `Tally`'s.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from functools import cache, cached_property
from typing import ClassVar, NamedTuple

from slotwise.compiler.costs.sketch import KernelCounts, Sketch
from slotwise.compiler.costs.tally import Moduli
from slotwise.executable import CiphertextState
from slotwise.fhe.bootstrapping import BootstrapDesign
from slotwise.fhe.parameters import BOOTSTRAPPING_RING, MAX_LOG_QP, MAX_PRIME_BITS, Switching
from slotwise.fhe.target import Target

# Typical values, for want of the true ones:
_PRIME_BITS = 45
_SINE_BITS = 56  # of the primes of a bootstrap's sine
_BOOTSTRAP_LEVELS = 12  # that a bootstrap gives


def design_usual_bootstrap(period: int) -> BootstrapDesign:
    """Returns the design to reckon with, before anything is known of the precision that is needed."""
    return BootstrapDesign.balanced(period, _SINE_BITS)


_BOOTSTRAP = design_usual_bootstrap(BOOTSTRAPPING_RING.slots)


class Priced(NamedTuple):
    """The sketch of some ops, and their price."""

    sketch: Sketch
    ms: float


class OpPrices:
    """Prices sketches in milliseconds. A value's `depth` is the most products on a path to it."""

    bootstraps: ClassVar[bool] = False

    def __init__(self, target: Target, total_depth: int) -> None:
        self.target, self.total_depth = target, total_depth  # the least that the program can have
        self._priced: dict[Hashable, Priced] = {}
        self.live_ms = cache(self._live_ms)

    @cached_property
    def moduli(self) -> Moduli:
        """The typical modulus.

        A ring that holds one large prime has no room for a special one. Integers of low depth need none.
        """
        target, library = self.target, self.target.library
        is_tight = MAX_LOG_QP.get(target.ring.degree, math.inf) <= MAX_PRIME_BITS
        special = int(
            not (library.chooses_digits and (is_tight or (target.scheme != "ckks" and self.total_depth <= 1)))
        )
        base = 1 if library.chooses_digits else 2
        width = 0 if special else math.ceil(_PRIME_BITS / (2 + (target.scheme == "ckks")))
        sizes = [_PRIME_BITS] * (base + self._level_at(1))
        return Moduli(sizes, special * _PRIME_BITS, Switching(special), lambda state: width, base)

    def price(self, draw: Callable[..., None], *arguments: Hashable) -> Priced:
        """Returns what `draw` adds to an empty sketch with these arguments, and its price."""
        if (priced := self._priced.get(key := (draw, *arguments))) is None:
            draw(sketch := Sketch(self.target), *arguments)
            priced = self._priced[key] = Priced(sketch, self._price_sketch(sketch))
        return priced

    def depth_penalty(self, depth: int) -> float:
        """Returns the factor on the price of everything, if the program turns out this deep."""
        primes = len(self.moduli.sizes) + 1
        return float(((primes + max(depth - self.total_depth, 0)) / primes) ** 1.5)

    def _live_ms(self, depth: int) -> float:
        """Returns the least that a ciphertext will yet cost: it will be worked on, or sent."""
        return self.price(Sketch.add_kernel, KernelCounts(rotations=1, outputs=1), depth).ms

    def _price_sketch(self, sketch: Sketch) -> float:
        tally = sketch.to_tally(lambda step: CiphertextState(self._level_at(step), 1.0), self._is_rescaled)
        return tally.price(self.target, self.moduli)

    def _level_at(self, step: int) -> int:
        return max(self.total_depth - 1 - (self.target.scheme != "bfv") * ((step - 1) // 2), 0)

    def _is_rescaled(self, depth: int) -> bool:
        return depth < self.total_depth and self.target.scheme != "bfv"


class _BootstrappingPrices(OpPrices):
    """Prices every op halfway between two bootstraps, since where they fall is not known yet.

    A ciphertext pays its share of a bootstrap for each level that it spends.
    """

    bootstraps = True

    @cached_property
    def moduli(self) -> Moduli:
        sizes, special = [*_BOOTSTRAP.below, *[_PRIME_BITS] * _BOOTSTRAP_LEVELS], _BOOTSTRAP.special
        return Moduli(sizes, special * _PRIME_BITS, Switching(special), base=len(_BOOTSTRAP.below))

    def depth_penalty(self, depth: int) -> float:
        return 1.0

    def _live_ms(self, depth: int) -> float:
        return self._bootstrap_ms

    def _price_sketch(self, sketch: Sketch) -> float:
        return super()._price_sketch(sketch) + sketch.count("level") * self._bootstrap_ms / _BOOTSTRAP_LEVELS

    def _level_at(self, step: int) -> int:
        return _BOOTSTRAP_LEVELS // 2

    @cached_property
    def _bootstrap_ms(self) -> float:
        return _BOOTSTRAP.ms(self.target.costs, len(self.moduli.sizes))


def make_op_prices(target: Target, total_depth: int) -> OpPrices:
    """Returns the prices for a program of this depth: between bootstraps, if the ring cannot hold it."""
    too_deep = target.bootstraps and total_depth * _PRIME_BITS > target.budget
    return (_BootstrappingPrices if too_deep else OpPrices)(target, total_depth)
