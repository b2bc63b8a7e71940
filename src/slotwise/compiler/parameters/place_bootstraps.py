"""Puts `slots.bootstrap` into a packed function, where that takes the least predicted time."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.compiler.ir.dialects import slots
from slotwise.compiler.ir.dialects.interface import longest_period, packed_functions
from slotwise.compiler.ir.dialects.values import to_integers
from slotwise.compiler.parameters.bootstrap_cuts import CutGraph, Node, Placement
from slotwise.compiler.parameters.schedule import is_product, slot_ops
from slotwise.errors import InputError
from slotwise.fhe.bootstrapping import BootstrapDesign
from slotwise.fhe.costs import KEY_SWITCH, Costs, load_costs
from slotwise.fhe.parameters import BOOTSTRAPPING_RING

# In key switches.
_RESCALE, _DIAGONAL, _SCALAR = 0.2, 0.04, 0.015
_USUAL_SINE, _SPECIAL = 56, 4  # neither bears much on the placement
_HOPELESS = 1.3  # beside the cheapest placement, so that one with still fewer levels is not tried
_MOST_LEVELS = 64


@dataclass(frozen=True)
class PlaceBootstraps(ModulePass):
    name = "place-bootstraps"

    levels: int = 12  # the most products between two bootstraps

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not 1 <= self.levels <= _MOST_LEVELS:
            raise InputError(f"a bootstrap cannot give {self.levels} levels", f"Give from 1 to {_MOST_LEVELS}.")
        for function in packed_functions(op, slots.VectorType, "Run to-ciphertext-tensors first."):
            for old in (each for each in slot_ops(function) if isinstance(each, slots.BootstrapOp)):
                Rewriter.replace_op(old, [], [old.vector])
            placer = BootstrapPlacer(function, load_costs("lattigo"))
            Rewriter.replace_op(function, placer.insert_bootstraps(placer.place_with_levels(self.levels)))


class BootstrapPlacer:
    """Finds where to bootstrap one packed function, for any number of levels. Costs are in milliseconds."""

    def __init__(self, function: FuncOp, costs: Costs) -> None:
        self._function, self._costs, self._found = function, costs, dict[int, Placement]()
        self._design = BootstrapDesign.balanced(longest_period(function), _USUAL_SINE)
        inputs, ops = [each for each in function.args if isinstance(each.type, slots.VectorType)], slot_ops(function)
        self._values: list[SSAValue] = [*inputs, *(op.results[0] for op in ops)]
        numbers = {value: number for number, value in enumerate(self._values)}
        nodes = [
            Node((*(numbers[v] for v in op.operands if v in numbers),), is_product(op), _estimate_work(op))
            for op in ops
        ]
        self._cuts = CutGraph([Node(())] * len(inputs) + nodes)

    def place_with_levels(self, levels: int) -> Placement:
        """Returns the cheapest placement, if a bootstrap gives so many levels."""
        if levels not in self._found:
            below = len(self._design.below)
            level_costs = [self._switch_ms(below + level) for level in range(levels + 1)]
            self._found[levels] = self._cuts.find_cheapest(self._design.ms(self._costs, below + levels), level_costs)
        return self._found[levels]

    def find_cheapest(self, most_levels: int) -> Placement | None:
        """Returns the cheapest placement that has a bootstrap, with at most so many levels.

        Fewer levels make each one faster, and its keys smaller.
        """
        best = None
        for levels in range(most_levels, 0, -1):
            found = self.place_with_levels(levels)
            if best and found.cost > _HOPELESS * best.cost:
                break
            if found.users and (not best or found.cost < best.cost):
                best = found
        return best

    def guess_levels(self, budget: float, scale_bits: float) -> int:
        """Guesses the levels that fit between bootstraps, before anything is known of the precision that is needed."""
        return int((budget - self._design.above - sum(self._design.below)) / scale_bits)

    def insert_bootstraps(self, placement: Placement) -> FuncOp:
        """Returns a copy of the function with the placement's bootstraps."""
        copies: dict[SSAValue, SSAValue] = {}
        function = self._function.clone(copies)
        for number, users in placement.users.items():
            value, later = copies[self._values[number]], {copies[self._values[user]].owner for user in users}
            assert isinstance(value.owner, Operation)
            (bootstrap := slots.BootstrapOp(value)).location = value.owner.location
            Rewriter.insert_op(bootstrap, InsertPoint.after(value.owner))
            for use in [use for use in value.uses if use.operation in later]:
                use.operation.operands[use.index] = bootstrap.result
        return function

    def _switch_ms(self, primes: int) -> float:
        digits = math.ceil(primes / _SPECIAL)
        return sum(self._costs.ms(step, "ckks", BOOTSTRAPPING_RING, primes, _SPECIAL, digits) for step in KEY_SWITCH)


def _estimate_work(op: Operation) -> float:
    """Returns about the time of the op, in key switches."""
    match op:
        case slots.MulOp():
            return 1 + _RESCALE
        case slots.RotateOp():
            return 1
        case slots.LinearTransformOp():
            shifts = to_integers(op.shifts)
            rotations = len({pair for pair in zip(to_integers(op.sources), shifts, strict=True) if pair[1]})
            return (
                _RESCALE
                + len(shifts) * (_DIAGONAL if rotations else _SCALAR)
                + min(rotations, 1.5 * math.sqrt(rotations))
            )
    return _SCALAR
