"""Lowers a packed function to `rlwe`, with the cheapest secure parameters that the noise model accepts.

It runs `place-bootstraps`, `to-rlwe` and `fuse-rotations` in each way that suits the library, and prices them all. The
winner has true levels and scales in its types, and its primes in the attribute `rlwe.parameters`.

The ring is the one that has the function's slots. `compile` runs this for each ring and layout that it tries. It also
proves `largest`, models the noise on samples if it has any, and takes a result's last constant factor into its scale.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from slotwise.base.formatting import format_count
from slotwise.compiler.does_not_fit import DoesNotFit, Reason
from slotwise.compiler.ir.dialects import slots
from slotwise.compiler.ir.dialects.functions import locate_errors_at
from slotwise.compiler.ir.dialects.interface import Interface, modulus_of, packed_functions
from slotwise.compiler.ir.dialects.values import dtype_of, shape_of
from slotwise.compiler.ir.evaluate.plaintext_tables import PlaintextTables
from slotwise.compiler.pack.use_both_rows import moves_slots
from slotwise.compiler.parameters.ckks_parameters import choose_ckks_parameters
from slotwise.compiler.parameters.ckks_scenarios import ProvenScenario
from slotwise.compiler.parameters.integer_parameters import choose_integer_parameters, choose_plain_modulus
from slotwise.compiler.parameters.requirements import IntegerRequirement, Parameterized, RealRequirement, Requirement
from slotwise.compiler.parameters.schedule import slot_ops
from slotwise.errors import CapacityError, InputError
from slotwise.fhe.capabilities import find_library
from slotwise.fhe.costs import load_costs
from slotwise.fhe.parameters import MAX_LOG_QP, Ring, Scheme
from slotwise.fhe.target import Target
from slotwise.specs import Public, Secret, Spec, check_tolerance

Numbers = int | float | tuple[int | float, ...]  # one for all, or one for each


@dataclass(frozen=True)
class ChooseParameters(ModulePass):
    name = "choose-parameters"

    library: str = "lattigo"  # whose capabilities and table of costs hold
    scheme: Scheme | None = None  # by default ckks for floats, and bgv for integers
    full: bool = False  # take the ring with a slot for each coefficient, and not for every second one
    public_key: bool = False  # leave room for the noise of encrypting with one
    largest: int = 32767  # for BGV and BFV: a bound on the magnitude of every result
    low: Numbers = -1.0  # for CKKS: the bounds of all arguments, or of each, as in `low=0,-5`
    high: Numbers = 1.0
    tolerance: Numbers = 1e-3  # for CKKS: the error that noise may add to all results, or to each

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in packed_functions(op, slots.VectorType, "Run to-ciphertext-tensors first."):
            with locate_errors_at(function):
                target = self._make_target(function)
                _check_ops(function, target)
                chosen = choose_parameters(function, target, self._make_requirement(function, target))
                if isinstance(chosen, DoesNotFit):
                    raise _refuse_ring(chosen, target)
                Rewriter.replace_op(function, chosen.function)

    def _make_target(self, function: FuncOp) -> Target:
        interface, library = Interface.of(function), find_library(self.library)
        scheme = self.scheme or ("ckks" if interface.real else "bgv")
        if interface.real and scheme != "ckks":
            raise InputError(f"the function computes on floats, and {scheme} holds integers", "Use scheme=ckks.")
        if self.full and scheme == "ckks" and not library.real_ring:
            raise InputError(f"{self.library} has no full ring for CKKS", "Leave out full=true.")
        if self.public_key and not library.public_keys:
            raise InputError(f"{self.library} has no public keys here", "Leave out public_key=true.")
        ring = Ring(interface.slots * (1 if self.full else 2), self.full)
        rings = [Ring(degree, self.full) for degree in MAX_LOG_QP if degree <= library.max_ring_degree]
        if ring not in rings:
            raise InputError(
                f"{self.library} has no secure ring with {interface.slots} slots",
                f"Lay out and pack with {rings[0].slots} to {rings[-1].slots} slots.",
            )
        return Target(scheme, ring, library, load_costs(self.library), self.public_key)

    def _make_requirement(self, function: FuncOp, target: Target) -> Requirement:
        if target.scheme != "ckks":
            if not 0 <= self.largest < 1 << 64:
                raise InputError(f"{self.largest} is not the magnitude of a result", "Give largest from 0 to 2^64 - 1.")
            needed, packed_for = choose_plain_modulus(self.largest, target.ring.degree), modulus_of(function)
            if isinstance(needed, int) and packed_for not in (0, needed):
                raise InputError(
                    f"the look-ups here hold modulo {packed_for}, and results up to {self.largest} take {needed}",
                    f"Pack with plain_modulus={needed}.",
                )
            return IntegerRequirement(self.largest)
        specs, results = self._make_specs(function), len(Interface.of(function).results)
        tolerances = np.array([*map(check_tolerance, _broadcast("tolerance", self.tolerance, results, "result"))])
        return RealRequirement(
            lambda nominal: ProvenScenario(nominal, PlaintextTables(nominal), specs), tolerances, [1.0] * results
        )

    def _make_specs(self, function: FuncOp) -> list[Spec]:
        """Describes the arguments that the function had before it was packed, with their bounds."""
        packings = Interface.of(function).arguments
        lows = _broadcast("low", self.low, len(packings), "argument")
        highs = _broadcast("high", self.high, len(packings), "argument")
        public_types = (each.type for each in function.args if not isinstance(each.type, slots.VectorType))
        specs: list[Spec] = []
        for packing, bounds in zip(packings, zip(lows, highs, strict=True), strict=True):
            if packing:
                specs.append(Secret(packing.layout.shape, "float64", bounds))
            else:
                specs.append(Public(shape_of(type := next(public_types)), dtype_of(type), bounds))
        return specs


def choose_parameters(packed: FuncOp, target: Target, requirement: Requirement) -> Parameterized | DoesNotFit:
    """Returns a new `rlwe` function with the cheapest parameters that meet the requirement in the target's ring."""
    if isinstance(requirement, IntegerRequirement):
        return choose_integer_parameters(packed, target, requirement)
    return choose_ckks_parameters(packed, target, requirement)


def _check_ops(function: FuncOp, target: Target) -> None:
    """Refuses a function that earlier passes have prepared for another scheme or another kind of ring."""
    ops, two_rows = slot_ops(function), target.has_two_rows
    if any(isinstance(op, slots.BootstrapOp) for op in ops):
        raise InputError("choose-parameters places the bootstraps itself", "Leave out place-bootstraps.")
    if target.scheme == "ckks" and modulus_of(function):
        raise InputError("the look-ups here hold only modulo a prime", "Use scheme=bgv or scheme=bfv.")
    if not two_rows and any(slots.TWO_ROWS in op.attributes for op in ops):
        raise InputError("this ring has one row of slots", "Leave out use-both-rows, or use full=true with BGV or BFV.")
    if two_rows and any(moves_slots(op) and slots.TWO_ROWS not in op.attributes for op in ops):
        raise InputError("a full ring of BGV or BFV has two rows of slots", "Run use-both-rows first.")


def _broadcast(option: str, numbers: Numbers, count: int, noun: str) -> Sequence[float]:
    """Returns an option's value for each of so many arguments or results."""
    if not isinstance(numbers, tuple):
        return [numbers] * count
    if len(numbers) != count:
        raise InputError(
            f"{option} has {format_count(len(numbers), 'number')}, and the function has {format_count(count, noun)}",
            f"Give one number, or one for each {noun}.",
        )
    return numbers


def _refuse_ring(failure: DoesNotFit, target: Target) -> CapacityError:
    """Returns the refusal for one ring. That of the search speaks of the largest, which this need not be."""
    if failure.reason is not Reason.MODULUS or target.ring.degree == target.library.max_ring_degree:
        return failure.refusal
    return CapacityError(
        f"the function needs more than the {target.budget} bits of modulus that are secure at degree "
        f"{target.ring.degree}",
        "Lay out and pack with more slots.",
    )
