"""Chooses every value's layout and every op's kernel together, for the least predicted time.

A beam search over the ops in order. A plan's state is the layout, the depth and the zero-or-junk status of each live
value, so a shared value is paid for once. The baseline's choice is always among the finalists.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from slotwise.compiler.ingest.to_tensor_ext import ToTensorExt
from slotwise.compiler.ir.dialects.functions import (
    blaming,
    computes_floats,
    only_generic,
    secret_functions,
    secret_values,
)
from slotwise.compiler.ir.dialects.slots import VectorType
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.layout.choice import Choice, lay_out
from slotwise.compiler.layout.hoist_conversions import hoisted
from slotwise.compiler.layout.layout_propagation import propagated
from slotwise.compiler.layout.options import Options
from slotwise.compiler.layout.planning import Plan, Planner, remaining_depths
from slotwise.compiler.layout.prices import prices_for
from slotwise.fhe.capabilities import library_named
from slotwise.fhe.costs import costs_named
from slotwise.fhe.parameters import Ring, Scheme
from slotwise.fhe.target import Target

_BEAM = 6
_DEEP_BEAM = 16  # for a program that takes minutes to run
_MOST_WAITING_OPS = 12  # in a row, between an argument and the op that decides its layout
_CLEAR_GAIN = 0.98


@dataclass(frozen=True)
class LayoutSearch(ModulePass):
    name = "layout-search"

    slots: int = 4096
    costs: str = "seal"  # the library whose capabilities and table of costs hold

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        VectorType.of(self.slots)
        ToTensorExt().apply(ctx, op)
        for function in secret_functions(op):
            scheme: Scheme = "ckks" if computes_floats(function) else "bgv"
            costs, library = costs_named(self.costs), library_named(self.costs)
            target = Target(scheme, Ring(2 * self.slots), library, costs)
            lay_out(function, finalists(function, target)[0].choice)


@dataclass(frozen=True, eq=False)
class Finalist:
    function: FuncOp
    choice: Choice
    ms: float  # estimated
    depth: int
    is_baseline: bool = False


def baseline(function: FuncOp, slots: int) -> Choice:
    return hoisted(function, propagated(function, slots), slots)


def least_depth(function: FuncOp) -> int:
    return max(remaining_depths(only_generic(function).body.block, secret_values(function)).values())


def finalists(function: FuncOp, target: Target, with_baseline: bool = True) -> list[Finalist]:
    """The best plan of each depth that no shallower one beats, and the baseline. The cheapest comes first."""
    prices = prices_for(target, least_depth(function))
    search = _Search(planner := Planner(function, prices))
    plans = search.run()
    if planner.permutes:
        bits = planner.slots.bit_length() - 1
        for per_round in sorted({-(-bits // rounds) for rounds in (2, 3)}):
            planner.network_bits = per_round
            plans += search.run()
        planner.network_bits = 0
    found: list[Finalist] = []
    for plan in sorted(plans, key=search.whole_cost):
        if not found or plan.depth < found[-1].depth:
            found.append(Finalist(function, plan.choice(), search.whole_cost(plan), plan.depth))
    if with_baseline:
        plan = search.replay(choice := baseline(function, planner.slots))
        found = [each for each in found if each.choice != choice]
        found.append(Finalist(function, choice, _CLEAR_GAIN * search.whole_cost(plan), plan.depth, is_baseline=True))
    # With bootstraps every depth fits, and a second finalist would take longer to compile than it could save.
    return sorted(found, key=lambda each: each.ms)[: 1 if prices.bootstraps else None]


class _Search:
    def __init__(self, planner: Planner) -> None:
        self.planner, self.prices, self.options = planner, planner.prices, Options(planner)
        *ops, self.end = planner.block.ops
        self.ops = [op for op in ops if op.results[0] in planner.secrets]
        self.results = [value for value in dict.fromkeys(self.end.operands) if value in planner.secrets]
        self.waiting = self._waiting_ops()
        self.dying = self._last_uses()

    def run(self) -> list[Plan]:
        beam = [Plan(depth=self.prices.total_depth)]
        for op in self.ops:
            if op not in self.waiting:
                with blaming(op):
                    extended = (each for plan in beam for each in self.options.of(plan, op))
                    beam = self._pruned(extended, self.dying.get(op, set()))
        with blaming(self.end):
            for value in self.results:
                beam = self._pruned((each for plan in beam for each in self.options.computed(plan, value)), set())
        for plan in beam:
            for argument in self.planner.block.args:
                if not argument.first_use:
                    self.planner.pack(plan, argument, self.planner.default(argument))
        return beam

    def replay(self, choice: Choice) -> Plan:
        plan = Plan()
        for argument in self.planner.block.args:
            self.planner.pack(plan, argument, choice.layouts[argument])
        for op in self.ops:
            if layout := choice.layouts.get(op.results[0]):
                self.planner.compute(plan, op, layout, choice.spaces.get(op.results[0]))
        return plan

    def whole_cost(self, plan: Plan) -> float:
        results = [plan.placed[value] for value in self.results]
        sent = sum(self.planner.ciphertexts(each.layout) * self.prices.result(each.depth) for each in results)
        return (plan.ms + sent) * self.prices.deeper(plan.depth)

    def _pruned(self, plans: Iterable[Plan], dead: set[SSAValue]) -> list[Plan]:
        """The best few, each in its own state. The shallowest stays too, in case no other fits the ring."""
        best: dict[object, tuple[float, Plan]] = {}
        for plan in plans:
            if dead:
                plan.placed = {value: placed for value, placed in plan.placed.items() if value not in dead}
                plan.converted = {key: placed for key, placed in plan.converted.items() if key[0] not in dead}
            ahead = sum(
                self.planner.ciphertexts(each.layout) * self.prices.live(each.depth) for each in plan.placed.values()
            )
            score, state = (plan.ms + ahead) * self.prices.deeper(plan.depth), self._state(plan)
            if score < best.get(state, (math.inf,))[0]:
                best[state] = score, plan
        ranked = [plan for _, plan in sorted(best.values(), key=lambda pair: pair[0])]
        if self.prices.bootstraps:
            return ranked[:_DEEP_BEAM]
        shallowest = min(ranked, key=lambda plan: plan.depth)
        return ranked[:_BEAM] + ([] if any(plan is shallowest for plan in ranked[:_BEAM]) else [shallowest])

    def _state(self, plan: Plan) -> Hashable:
        """Between bootstraps a level is paid for when it is spent, and so makes no difference later."""
        if self.prices.bootstraps:
            return frozenset((value, each.layout, each.clean) for value, each in plan.placed.items())
        return plan.depth, frozenset(plan.placed.items())

    def _waiting_ops(self) -> set[Operation]:
        """The ops whose first user gives them a layout: gathers, and a few elementwise ones after an argument."""
        heights: dict[SSAValue, float] = dict.fromkeys(self.planner.block.args, 0)
        for op in self.ops:
            height = 1 + max(heights.get(each, math.inf) for each in op.operands if each in self.planner.secrets)
            if height <= _MOST_WAITING_OPS and not isinstance(op, ContractOp):
                heights[op.results[0]] = height
        return {op for op in self.ops if isinstance(op, GatherOp) or op.results[0] in heights}

    def _last_uses(self) -> dict[Operation, set[SSAValue]]:
        """An operand of an op that waits stays live for as long as that op's result."""
        last = dict.fromkeys(self.results, len(self.ops))
        for number, op in reversed(list(enumerate(self.ops))):
            until = last.get(op.results[0], number) if op in self.waiting else number
            for operand in self.planner.secrets.intersection(op.operands):
                last[operand] = max(last.get(operand, 0), until)
        dying: dict[Operation, set[SSAValue]] = {}
        for value, number in last.items():
            if number < len(self.ops):
                dying.setdefault(self.ops[number], set()).add(value)
        return dying
