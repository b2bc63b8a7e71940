"""Chooses every value's layout and every op's kernel together, for the least predicted time.

A beam search over the ops in order. A plan's state is the layout, the depth and the zero-or-junk status of each live
value, so a shared value is paid for once. Each secret argument starts from its `rotom.seed`, and keeps to it if the
file has one. The search has a budget of work, and the baseline's choice is always among the finalists.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from slotwise.compiler.analysis.depths import remaining_depths
from slotwise.compiler.costs.op_prices import make_op_prices
from slotwise.compiler.costs.sketch import Sketch
from slotwise.compiler.costs.work_budget import Budget
from slotwise.compiler.ingest.to_tensor_ext import ToTensorExt
from slotwise.compiler.ir.dialects.functions import (
    computes_floats,
    locate_errors_at,
    only_generic,
    secret_functions,
    secret_values,
)
from slotwise.compiler.ir.dialects.slots import VectorType
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.layout.choice import LayoutChoice, apply_layouts
from slotwise.compiler.layout.hoist_conversions import hoist_conversions
from slotwise.compiler.layout.layout_propagation import propagate_layouts
from slotwise.compiler.layout.plan import Plan
from slotwise.compiler.layout.plan_extensions import PlanExtender
from slotwise.compiler.layout.planner import Planner, count_useful_slots
from slotwise.compiler.layout.rotom_seed_layout import remove_open_seeds, seed_arguments
from slotwise.fhe.capabilities import find_library
from slotwise.fhe.costs import load_costs
from slotwise.fhe.parameters import Ring, Scheme
from slotwise.fhe.target import Target

_BEAM_WIDTH = 6
_DEEP_BEAM_WIDTH = 16  # for a program that takes minutes to run
_MAX_DEFERRED_OPS = 12  # in a row, between an argument and the op that decides its layout
_BASELINE_DISCOUNT = 0.98
_WORK, _WORK_PER_OP = 3e8, 1e7  # the budget of one search: a few seconds, and a tenth of one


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
            costs, library = load_costs(self.costs), find_library(self.costs)
            target = Target(scheme, Ring(2 * self.slots), library, costs)
            choice = search_layouts(function, target)[0].choice
            remove_open_seeds(function)
            apply_layouts(function, choice)


@dataclass(frozen=True, eq=False)
class Finalist:
    """A complete choice of layouts that is worth compiling, with its estimated price."""

    function: FuncOp
    choice: LayoutChoice
    sketch: Sketch  # of its circuit
    ms: float  # estimated
    is_baseline: bool = False
    search_work: float = 0  # that it took to find
    bits: float = 0  # of the least modulus that it is estimated to need

    @cached_property
    def depth(self) -> int:
        return self.sketch.depth


def choose_baseline_layouts(function: FuncOp, slots: int) -> LayoutChoice:
    """Returns the layouts of `layout-propagation`, with their conversions hoisted."""
    return hoist_conversions(function, propagate_layouts(function, slots), slots)


def min_depth_of(function: FuncOp) -> int:
    """Returns the function's depth if no move takes a mask, which is the least that any layouts give."""
    return max(remaining_depths(only_generic(function).body.block, secret_values(function)).values())


def search_layouts(function: FuncOp, target: Target, with_baseline: bool = True) -> list[Finalist]:
    """Returns the best plan of each depth that no shallower one beats, and the baseline. The cheapest comes first.

    It leaves open seeds on the function's arguments.
    """
    seed_arguments(function, count_useful_slots(function, target.ring))
    prices, ops = make_op_prices(target, min_depth_of(function)), len(only_generic(function).body.block.ops)
    search = _BeamSearch(planner := Planner(function, prices, budget := Budget(allowed := _WORK + _WORK_PER_OP * ops)))
    plans = search.run()
    if plans[0].has_permutation:
        bits = planner.slots.bit_length() - 1
        for per_round in sorted({-(-bits // rounds) for rounds in (2, 3)}):
            planner.network_bits = per_round
            plans += search.run()
        planner.network_bits = 0
    found: list[Finalist] = []
    for plan in sorted(plans, key=search.total_ms):
        if not found or plan.depth < found[-1].depth:
            found.append(Finalist(function, plan.to_choice(), plan.to_sketch(target), search.total_ms(plan)))
    if with_baseline:
        plan = search.replay(choice := choose_baseline_layouts(function, planner.slots))
        found = [each for each in found if each.choice != choice]
        found.append(Finalist(function, choice, plan.to_sketch(target), search.total_ms(plan), is_baseline=True))
    # With bootstraps every depth fits, and a second finalist would take longer to compile than it could save.
    best = rank_finalists(found)[: 1 if prices.bootstraps else None]
    return [replace(each, search_work=allowed - budget.left) for each in best]


def rank_finalists(finalists: Iterable[Finalist]) -> list[Finalist]:
    """Sorts finalists from the cheapest up. The baseline wins a near tie."""
    return sorted(finalists, key=lambda each: each.ms * (_BASELINE_DISCOUNT if each.is_baseline else 1))


class _BeamSearch:
    """Extends a few plans by one op at a time, and keeps the best."""

    def __init__(self, planner: Planner) -> None:
        self.planner, self.prices, self.extender = planner, planner.prices, PlanExtender(planner)
        *ops, self.end = planner.block.ops
        self.ops = [op for op in ops if op.results[0] in planner.secrets]
        self.results = [value for value in dict.fromkeys(self.end.operands) if value in planner.secrets]
        # A deep program has many witnesses' terms. Plans that differed only in those would crowd out all others.
        unread = [value for value in self.results if all(use.operation is self.end for use in value.uses)]
        self.only_returned = set(unread[1:])
        self.deferred = self._find_deferred_ops()
        self.last_uses = self._find_last_uses()

    def run(self) -> list[Plan]:
        """Returns the plans that are left after the last op."""
        beam = [Plan(depth=self.prices.total_depth)]
        for op in self.ops:
            if op not in self.deferred:
                with locate_errors_at(op):
                    extended = (each for plan in beam for each in self.extender.extend(plan, op))
                    beam = self._prune(self._take_within_budget(extended), self.last_uses.get(op, set()))
        unused = [argument for argument in self.planner.block.args if not argument.first_use]
        with locate_errors_at(self.end):
            for value in (*self.results, *unused):
                extended = (each for plan in beam for each in self.extender.finish(plan, value))
                beam = self._prune(self._take_within_budget(extended), set())
        return [self._send_results(plan) for plan in beam]

    def replay(self, choice: LayoutChoice) -> Plan:
        """Returns the plan that makes a given choice, so that it is priced as the others are."""
        plan = Plan()
        for argument in self.planner.block.args:
            self.planner.pack(plan, argument, choice.layouts[argument])
        for op in self.ops:
            if layout := choice.layouts.get(op.results[0]):
                self.planner.compute(plan, op, layout, choice.spaces.get(op.results[0]))
        return self._send_results(plan)

    def total_ms(self, plan: Plan) -> float:
        return plan.ms * self.prices.depth_penalty(plan.depth)

    def _send_results(self, plan: Plan) -> Plan:
        for value, layout in self.planner.pinned_results:
            plan.depth = max(self.planner.require_layout(plan, value, layout).depth, plan.depth)
        for value in self.results:
            count = self.planner.ciphertexts_of(plan.placed[value].layout)
            plan.charge(self.prices.price(Sketch.add, "decrypt", plan.depth, count))
        return plan

    def _take_within_budget(self, plans: Iterable[Plan]) -> Iterator[Plan]:
        """Yields the first plan, and more until they have taken half of the budget that was left."""
        budget, floor = self.planner.budget, self.planner.budget.left / 2
        for plan in plans:
            yield plan
            if budget.is_spent or budget.left < floor:
                return

    def _prune(self, plans: Iterable[Plan], dead: set[SSAValue]) -> list[Plan]:
        """Keeps the best few plans, each in its own state. The shallowest stays too, in case no other fits the ring."""
        best: dict[object, tuple[float, Plan]] = {}
        for plan in plans:
            if dead:
                plan.placed = {value: placed for value, placed in plan.placed.items() if value not in dead}
                plan.converted = {key: placed for key, placed in plan.converted.items() if key[0] not in dead}
            ahead = sum(
                self.planner.ciphertexts_of(each.layout) * self.prices.live_ms(each.depth)
                for each in plan.placed.values()
            )
            score, state = (plan.ms + ahead) * self.prices.depth_penalty(plan.depth), self._state_of(plan)
            if score < best.get(state, (math.inf,))[0]:
                best[state] = score, plan
        ranked = [plan for _, plan in sorted(best.values(), key=lambda pair: pair[0])]
        if self.prices.bootstraps:
            return ranked[:_DEEP_BEAM_WIDTH]
        shallowest = min(ranked, key=lambda plan: plan.depth)
        return ranked[:_BEAM_WIDTH] + ([] if any(plan is shallowest for plan in ranked[:_BEAM_WIDTH]) else [shallowest])

    def _state_of(self, plan: Plan) -> Hashable:
        """Returns what tells plans apart for the ops to come.

        Between bootstraps a level is paid for when it is spent, and so makes no difference later.
        """
        placed = [(value, each) for value, each in plan.placed.items() if value not in self.only_returned]
        if self.prices.bootstraps:
            return frozenset((value, each.layout, each.clean) for value, each in placed)
        return plan.depth, frozenset(placed)

    def _find_deferred_ops(self) -> set[Operation]:
        """Returns the ops that their first user lays out: gathers, and a few elementwise ones after an argument."""
        heights: dict[SSAValue, float] = dict.fromkeys(self.planner.block.args, 0)
        for op in self.ops:
            height = 1 + max(heights.get(each, math.inf) for each in op.operands if each in self.planner.secrets)
            if height <= _MAX_DEFERRED_OPS and not isinstance(op, ContractOp):
                heights[op.results[0]] = height
        return {op for op in self.ops if isinstance(op, GatherOp) or op.results[0] in heights}

    def _find_last_uses(self) -> dict[Operation, set[SSAValue]]:
        """Returns the values that die at each op. An operand of a deferred op lives as long as that op's result."""
        last = dict.fromkeys(self.results, len(self.ops))
        for number, op in reversed(list(enumerate(self.ops))):
            until = last.get(op.results[0], number) if op in self.deferred else number
            for operand in self.planner.secrets.intersection(op.operands):
                last[operand] = max(last.get(operand, 0), until)
        dying: dict[Operation, set[SSAValue]] = {}
        for value, number in last.items():
            if number < len(self.ops):
                dying.setdefault(self.ops[number], set()).add(value)
        return dying
