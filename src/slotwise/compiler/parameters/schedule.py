"""Decides when each vector of a packed function is computed, and after which products it is rescaled.

The products on a path are its *stages*, counted from 1. Step `2 * s - 1` holds the factors of stage `s`, and step
`2 * s` holds its products. Each step has one level and one scale, so any two values of a step can be added.

A bootstrap ends a path at the factors of the last stage, and starts a new one as an input does.

A State enters no earlier than the step of the result that replaces it, which is then brought to that step. If products
lie between the two there is no such step: the State must be bootstrapped, or in BGV and BFV never be rescaled.

For example, `w * (x * x) + y` has two stages. `x` is at step 1, the square at step 2, and the product with `w` at
step 4, which is where `y` enters. With a rescale after each stage but the last, steps 1 and 2 are at level 1, and
steps 3 and 4 at level 0.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from slotwise.compiler.ir.dialects import slots
from slotwise.compiler.ir.dialects.states import group_carried, list_carried
from slotwise.executable import CiphertextState

NOMINAL_SCALE = 2.0  # after a rescale
_LEAST_DELAY = 8  # steps, for a polynomial to be worth bringing down

# With "pairs", a product with weights shares one prime with the product before it. That halves a network's primes.
Rescaling = Literal["each", "pairs", "never"]


@dataclass(frozen=True)
class Schedule:
    """The step of each vector, and where the rescales are."""

    steps: dict[SSAValue, int]
    rescaled: tuple[bool, ...]  # for each stage but the last, whether a rescale follows it

    @staticmethod
    def of(function: FuncOp, rescaling: Rescaling) -> Schedule:
        """Schedules a packed function.

        Each input enters as late as it can, so that it is encrypted, and worked on, at the lowest level. So does a
        polynomial with levels to spare, such as a witness's, unless its squares would then keep products from pairing.
        """
        ops, with_states = slot_ops(function), _assign_state_steps(function)
        earliest, carried = with_states or _assign_steps(function, {}), list_carried(function) if with_states else []
        ends = [earliest[op.vector] // 2 + 1 for op in ops if isinstance(op, slots.BootstrapOp)]
        count = max([max(earliest.values()) // 2, *ends])
        # The last stage may have no product, if only a State or a bootstrap ends there.
        latest = dict.fromkeys(earliest, max(*earliest.values(), 2 * count - 1))
        _limit_operand_steps(ops, latest, count)
        while late := [each for each in carried if latest[each.result] > latest[each.argument]]:
            for argument, result in late:
                latest[result] = min(latest[result], latest[argument])
            _limit_operand_steps(ops, latest, count)

        def start_at(starts: dict[SSAValue, int]) -> Schedule:
            steps = _assign_steps(function, starts)
            squaring = {steps[op.result] // 2 for op in ops if isinstance(op, slots.MulOp)}
            return replace(Schedule.for_stages(count, squaring, rescaling, bool(ends)), steps=steps)

        starts = {value: latest[value] for value in latest if isinstance(value.owner, Block | slots.BootstrapOp)}
        early = start_at(starts)
        openings = (op.result for op in ops if isinstance(op, slots.BoundaryOp) and op.points is not None)
        delays = {value: latest[value] for value in openings if latest[value] >= early.steps[value] + _LEAST_DELAY}
        if ends or carried or not delays:
            return early
        return min(start_at(starts | delays), early, key=lambda each: each.level(1))

    @staticmethod
    def for_stages(count: int, squaring: Container[int], rescaling: Rescaling, bootstraps: bool = False) -> Schedule:
        """Places the rescales among so many stages, of which those in `squaring` multiply two ciphertexts."""
        rescaled: list[bool] = []
        for stage in range(2, count + 1):
            shares = rescaling == "pairs" and stage not in squaring and (not rescaled or rescaled[-1])
            rescaled.append(rescaling != "never" and not (shares and (stage < count or not bootstraps)))
        return Schedule({}, tuple(rescaled))

    @property
    def bottom(self) -> int:
        """The step of the last stage's factors."""
        return 2 * len(self.rescaled) + 1

    def level(self, step: int) -> int:
        """Returns the number of rescales that are still to come at the step."""
        return sum(self.rescaled[(step - 1) // 2 :])

    def products(self, step: int) -> int:
        """Returns the number of products between the step and the last rescale before it."""
        stage, count = (step - 1) // 2, 1 - step % 2
        while stage and not self.rescaled[stage - 1]:
            stage, count = stage - 1, count + 1
        return count

    def nominal_state(self, step: int, is_ckks: bool) -> CiphertextState:
        """Returns the state at the step before there are parameters. A CKKS scale is squared by each product."""
        return CiphertextState(self.level(step), NOMINAL_SCALE**2 ** self.products(step) if is_ckks else 1.0)


def depth(function: FuncOp) -> int:
    """Returns the most products on a path through a packed function, or between its bootstraps."""
    return max(_assign_steps(function, {}).values()) // 2


def keeps_levels(function: FuncOp) -> bool:
    """Tells whether each State of a packed function can come back at the level that it entered at."""
    return _assign_state_steps(function) is not None


def _assign_state_steps(function: FuncOp) -> dict[SSAValue, int] | None:
    """Returns the earliest steps at which no State enters before its result, if there are any.

    Each round settles a State that depends only on settled ones.
    """
    starts, carried = dict[SSAValue, int](), list_carried(function)
    for _ in range(len(group_carried(function)) + 1):
        steps = _assign_steps(function, starts)
        if all(steps[result] <= steps[argument] for argument, result in carried):
            return steps
        starts = {argument: max(steps[argument], steps[result]) for argument, result in carried}
    return None


def _limit_operand_steps(ops: Sequence[Operation], latest: dict[SSAValue, int], count: int) -> None:
    """Lowers the latest step of each vector to what its readers need, among so many stages."""
    for op in reversed(ops):
        step = latest[op.results[0]]
        if isinstance(op, slots.BootstrapOp):
            latest[op.result], step = (step - 1) | 1, 2 * count - 1
        for operand in (each for each in op.operands if each in latest):
            latest[operand] = min(latest[operand], step // 2 * 2 - 1 if is_product(op) else step)


def _assign_steps(function: FuncOp, starts: dict[SSAValue, int]) -> dict[SSAValue, int]:
    """Gives each vector its earliest step. An input or a bootstrap starts at 1. `starts` may say later."""
    steps: dict[SSAValue, int] = {
        argument: starts.get(argument, 1) for argument in function.args if isinstance(argument.type, slots.VectorType)
    }
    for op in slot_ops(function):
        step = max(steps[operand] for operand in op.operands if operand in steps)
        step = starts.get(op.results[0], 1 if isinstance(op, slots.BootstrapOp) else step)
        steps[op.results[0]] = step // 2 * 2 + 2 if is_product(op) else step
    return steps


def slot_ops(function: FuncOp) -> list[Operation]:
    """Returns the ops on vectors of a packed function, without those that run in the clear."""
    return [op for op in function.body.block.ops if op.dialect_name() == "slots"]


def is_product(op: Operation) -> bool:
    """Tells whether the op takes a level: a product of ciphertexts, or one with plaintexts."""
    return isinstance(op, slots.MulOp | slots.LinearTransformOp)
