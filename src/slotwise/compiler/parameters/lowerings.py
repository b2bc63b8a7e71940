"""Lowers a packed function to `rlwe` as a library allows, and lists the shapes of modulus that it could take."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from xdsl.dialects.func import FuncOp

from slotwise.compiler.costs.tally import Moduli, Tally
from slotwise.compiler.ir.dialects.interface import longest_period
from slotwise.compiler.parameters.downscale_sums import downscale_sums
from slotwise.compiler.parameters.fuse_rotations import defer_divisions, fuse_rotations
from slotwise.compiler.parameters.move_rescales import move_rescales
from slotwise.compiler.parameters.retyping import top_level
from slotwise.compiler.parameters.schedule import Rescaling
from slotwise.compiler.parameters.to_rlwe import ToRlwe
from slotwise.fhe.parameters import Switching
from slotwise.fhe.target import Target


class ModulusShape(NamedTuple):
    """How many primes of each kind a modulus has, whatever their sizes."""

    price: float  # with whole primes for digits, which is the least
    base: int  # the primes that are never dropped
    special: int


@dataclass(frozen=True)
class CostProfile:
    """What the price of a circuit depends on, whether it is written or only sketched."""

    target: Target
    tally: Tally
    top: int  # the highest level, which is the number of primes that are dropped

    @cached_property
    def least_price(self) -> float:
        """A lower bound on the price, with any parameters."""
        return self.list_shapes([1])[0].price

    def list_shapes(self, bases: Iterable[int]) -> list[ModulusShape]:
        """Returns the shapes that the library allows with these numbers of base primes, from the cheapest up."""
        target, keys, shapes = self.target, bool(self.tally.shifts), []
        for base in bases:
            for special in target.library.list_special_counts(self.top + base, keys, target.public_key):
                moduli = Moduli([1] * (self.top + base), 0, Switching(special), base=base)
                shapes.append(ModulusShape(self.tally.price(target, moduli), base, special))
        return sorted(shapes)


@dataclass(frozen=True)
class Lowering(CostProfile):
    """An `rlwe` function with nominal levels and scales."""

    function: FuncOp

    @staticmethod
    def of(
        packed: FuncOp, target: Target, rescale: Rescaling, baby_steps: bool = True, downscales: bool = True
    ) -> Lowering:
        """Lowers a packed function with all that the target's library offers. The packed one is left as it is."""
        library = target.library
        lazy = not (target.scheme == "bfv" and library.bfv_product_switches)
        to_rlwe = ToRlwe(target.scheme, rescale, library.hoists, baby_steps, library.extends, lazy)
        function = to_rlwe.lower_function(packed)
        if library.extends:
            move_rescales(function)
            fuse_rotations(function, target.ring.degree)
        if library.extends and target.scheme == "ckks":
            defer_divisions(function)
        if downscales and library.scales_integers and target.scheme != "ckks":
            downscale_sums(function)
        return Lowering(target, Tally.of(function), top_level(function), function)

    @cached_property
    def period(self) -> int:
        return longest_period(self.function)
