"""Puts `slots.bootstrap` into a packed function, where that takes the least predicted time."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.compiler.costs.op_prices import design_usual_bootstrap
from slotwise.compiler.costs.sketch import KernelCounts, Sketch
from slotwise.compiler.costs.tally import Moduli
from slotwise.compiler.ir.dialects import slots
from slotwise.compiler.ir.dialects.interface import longest_period, packed_functions
from slotwise.compiler.ir.dialects.states import list_carried
from slotwise.compiler.ir.dialects.values import to_integers
from slotwise.compiler.layout.baby_giant import HOISTED
from slotwise.compiler.layout.op_counts import count_transform
from slotwise.compiler.parameters.bootstrap_cuts import BootstrapPlacement, CutGraph, Node
from slotwise.compiler.parameters.schedule import is_product, slot_ops
from slotwise.errors import InputError
from slotwise.executable import CiphertextState
from slotwise.fhe.capabilities import LIBRARIES
from slotwise.fhe.costs import load_costs
from slotwise.fhe.parameters import BOOTSTRAPPING_RING, Switching
from slotwise.fhe.target import Target

USUAL_SCALE_BITS = 41
_SPECIAL, _USUAL_LEVEL = 4, 6  # the special primes, and a level. Neither bears much on the placement.
_ROTATION = KernelCounts(rotations=1, outputs=1)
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
            placer = BootstrapPlacer(
                function, Target("ckks", BOOTSTRAPPING_RING, LIBRARIES["lattigo"], load_costs("lattigo"))
            )
            Rewriter.replace_op(function, placer.insert_bootstraps(placer.place_with_levels(self.levels)))


class BootstrapPlacer:
    """Finds where to bootstrap one packed function, for any number of levels. Costs are in milliseconds.

    A State that is multiplied arrives at the lowest level, and is bootstrapped before anything else.
    """

    def __init__(self, function: FuncOp, target: Target) -> None:
        self._function, self._target, self._found = function, target, dict[int, BootstrapPlacement]()
        self._times: dict[tuple[KernelCounts, int], float] = {}
        self.design = design_usual_bootstrap(longest_period(function))
        inputs, ops = [each for each in function.args if isinstance(each.type, slots.VectorType)], slot_ops(function)
        self._values: list[SSAValue] = [*inputs, *(op.results[0] for op in ops)]
        numbers = {value: number for number, value in enumerate(self._values)}
        nodes = [
            Node((*(numbers[v] for v in op.operands if v in numbers),), is_product(op), self._weigh(op)) for op in ops
        ]
        # A State's result is rescaled, as a factor is.
        nodes += (Node((numbers[result],), product=True) for _, result in list_carried(function))
        self._cuts = CutGraph([Node(())] * len(inputs) + nodes)
        self._states = _find_multiplied_states(function)

    def place_with_levels(self, levels: int) -> BootstrapPlacement:
        """Returns the cheapest placement, if a bootstrap gives so many levels."""
        if levels not in self._found:
            bootstrap = self.design.ms(self._target.costs, len(self.design.below) + levels)
            level_costs = [self._predict_ms(_ROTATION, level) for level in range(levels + 1)]
            found = self._cuts.find_cheapest(bootstrap, level_costs)
            self._found[levels] = replace(found, cost=found.cost + bootstrap * len(self._states))
        return self._found[levels]

    def find_cheapest(self, most_levels: int) -> BootstrapPlacement | None:
        """Returns the cheapest placement that has a bootstrap, with at most so many levels.

        Fewer levels make each one faster, and its keys smaller.
        """
        best = None
        for levels in range(most_levels, 0, -1):
            found = self.place_with_levels(levels)
            if best and found.cost > _HOPELESS * best.cost:
                break
            if (found.users or self._states) and (not best or found.cost < best.cost):
                best = found
        return best

    def insert_bootstraps(self, placement: BootstrapPlacement) -> FuncOp:
        """Returns a copy of the function with the placement's bootstraps."""
        copies: dict[SSAValue, SSAValue] = {}
        function = self._function.clone(copies)
        for number, users in placement.users.items():
            value = copies[self._values[number]]
            later = {copies[self._values[user]].owner for user in users if user < len(self._values)}
            assert isinstance(value.owner, Operation)
            (bootstrap := slots.BootstrapOp(value)).location = value.owner.location
            Rewriter.insert_op(bootstrap, InsertPoint.after(value.owner))
            for use in [use for use in value.uses if use.operation in later]:
                use.operation.operands[use.index] = bootstrap.result
        for state in (copies[each] for each in self._states):
            uses = [use for use in state.uses if use.operation.results]
            (bootstrap := slots.BootstrapOp(state)).location = function.location
            Rewriter.insert_op(bootstrap, InsertPoint.at_start(function.body.block))
            for use in uses:
                use.operation.operands[use.index] = bootstrap.result
        return function

    def _weigh(self, op: Operation) -> float:
        """Returns the time of the op, in rotations. Their ratio hardly depends on the level."""
        kernel = _ROTATION if isinstance(op, slots.RotateOp | slots.MulOp) else KernelCounts(additions=1)
        if isinstance(op, slots.LinearTransformOp):
            sources, shifts = np.array(to_integers(op.sources)), np.array(to_integers(op.shifts))
            kernel = count_transform(sources, shifts, op.result.type.count.data, HOISTED)
        kernel = replace(kernel, levels=int(is_product(op)))
        return self._predict_ms(kernel, _USUAL_LEVEL) / self._predict_ms(_ROTATION, _USUAL_LEVEL)

    def _predict_ms(self, kernel: KernelCounts, level: int) -> float:
        if (kernel, level) not in self._times:
            (sketch := Sketch(self._target)).add_kernel(kernel, 1)
            sizes = [*self.design.below, *[USUAL_SCALE_BITS] * level]
            moduli = Moduli(sizes, _SPECIAL * USUAL_SCALE_BITS, Switching(_SPECIAL), base=len(self.design.below))
            tally = sketch.to_tally(lambda step: CiphertextState(level, 1.0), lambda depth: True)
            self._times[kernel, level] = tally.ms(self._target, moduli)
        return self._times[kernel, level]


def _find_multiplied_states(function: FuncOp) -> list[SSAValue]:
    """Returns the ciphertexts of States that reach a product."""
    if not (carried := list_carried(function)):
        return []
    factors: set[SSAValue] = set()
    for op in reversed(slot_ops(function)):
        if is_product(op) or op.results[0] in factors:
            factors.update(op.operands)
    return [argument for argument, _ in carried if argument in factors]
