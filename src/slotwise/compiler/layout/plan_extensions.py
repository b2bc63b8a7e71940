"""Takes a plan and the next op, and yields the plans that follow from it.

They differ in the result's layout, in the kernel, and in the packing of the arguments that the op reads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from copy import copy
from functools import cache, partial
from itertools import compress, islice, product, tee
from typing import TypeVar

from xdsl.ir import Block, Operation, SSAValue

from slotwise.compiler.analysis.linear_map import LinearMap
from slotwise.compiler.costs.work_budget import CALL
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.layout import aligned_kernel
from slotwise.compiler.layout.candidates import (
    list_layouts_with_rotated_copies,
    list_result_layouts,
    list_standard_layouts,
    make_argument_layout,
    max_ciphertexts,
)
from slotwise.compiler.layout.diagonal_plans import extend_by_diagonals, pack_for_later_products
from slotwise.compiler.layout.iteration_spaces import find_space_layouts
from slotwise.compiler.layout.plan import Plan
from slotwise.compiler.layout.planner import Planner
from slotwise.compiler.layout.slot_filling import list_slot_filling_layouts
from slotwise.compiler.layout.small_queries import find_small_queries, spread_query
from slotwise.compiler.layout.twin_packing import find_twin_layouts, may_have_twins
from slotwise.fhe.layout import Layout

T = TypeVar("T")

_MAX_PREFERRED_LAYOUTS = 6
_MAX_SEED_COMBINATIONS = 64
_RESULT_LAYOUTS = 6  # about as many as a kernel is offered
_MANY_ELEMENTS = 128  # on both sides of a linear map, from which fewer diagonals may pay for a level
_MANY_POINTS = 1 << 17  # a larger tensor or space is slow to lay out, so fewer layouts are tried
_MOST_POINTS = 1 << 21  # of a space that is laid out although the diagonal kernel would do


class PlanExtender:
    """Proposes the options for each op. The `Planner` adds one to a plan, and prices it."""

    def __init__(self, planner: Planner) -> None:
        self.planner, self.slots, self._memoize = planner, planner.slots, planner.memoize
        self._queries = find_small_queries(planner.block.args, planner.kept)

    def extend(self, plan: Plan, op: Operation) -> Iterator[Plan]:
        """Yields the plans with the op. Those that the client packs for it come first, in case time runs out."""
        for start in (
            each for seeded in self._pack_restricted(plan, op.operands) for each in self._look_ahead(seeded, op)
        ):
            if not isinstance(op, ContractOp):
                yield from self._place_value(start, op.results[0])
            elif len(self.planner.factors(op)) == 1:
                yield from self._extend_linear(start, op)
            else:
                yield from (by_diagonals := [*extend_by_diagonals(self.planner, start, op)])
                if not by_diagonals or math.prod(op.sizes) <= _MOST_POINTS:
                    yield from self._extend_aligned(start, op)

    def finish(self, plan: Plan, value: SSAValue) -> Iterator[Plan]:
        """Yields plans in which a result or an unused argument has a layout."""
        for start in self._pack_restricted(plan, [value]):
            for result, layout in self.planner.pinned_results:
                if result is value and value not in start.placed:
                    self.planner.require_layout(option := start.copy(), value, layout)
                    yield option
            yield from self._place_value(start, value)

    def _look_ahead(self, plan: Plan, op: Operation) -> list[Plan]:
        """Returns the plan with a matrix packed for a later product, and as it is unless that matrix is a large one."""
        packed = [*pack_for_later_products(self.planner, plan, op)]
        is_large = any(each.last and each.last.layout.size > _MOST_POINTS for each in packed)
        return packed + [plan] * (not is_large)

    def _pack_restricted(self, plan: Plan, values: Iterable[SSAValue]) -> Iterator[Plan]:
        """Yields the plan with the restricted arguments under the values in each combination of their seeds."""
        seeds = {argument: each.layouts for argument, each in self.planner.seeds.items() if each.restricts}
        unpacked = (each for value in values if seeds for each in self.planner.unpacked_arguments(plan, value))
        arguments = [each for each in dict.fromkeys(unpacked) if each in seeds]
        for layouts in islice(product(*(seeds[each] for each in arguments)), _MAX_SEED_COMBINATIONS):
            start = plan.copy() if arguments else plan
            for argument, layout in zip(arguments, layouts, strict=True):
                self.planner.pack(start, argument, layout)
            yield start

    def _place_value(self, plan: Plan, value: SSAValue) -> Iterator[Plan]:
        """Yields plans in which the value has a layout."""
        if value in plan.placed:
            yield plan
            return
        yield from self._pack_twice(plan, value)
        for start in self._starting_plans(plan, value):
            for layout in self._preferred_layouts(start, value):
                self.planner.require_layout(option := start.copy(), value, layout)
                yield option

    def _pack_twice(self, plan: Plan, value: SSAValue) -> Iterator[Plan]:
        """Yields the plans in which the client packs an argument under the value in two arrangements."""
        planner = self.planner

        def is_free(each: SSAValue) -> bool:
            return each in planner.secrets and each not in plan.placed

        if not (planner.unpacked_arguments(plan, value) and may_have_twins(value, is_free)):
            return
        for layout in self._standard_layouts(value)[:2]:
            planner.budget.spend(CALL + 32 * layout.size)
            option, twins = plan.copy(), list(find_twin_layouts(value, layout, is_free, self.slots))
            for pair in twins:
                planner.require_layout(option, *pair)
            if twins:
                planner.require_layout(option, value, layout)
                yield option

    def _starting_plans(self, plan: Plan, value: SSAValue) -> Iterator[Plan]:
        """Yields the plan, and the plan with the unpacked arguments under the value in each standard layout."""
        yield plan
        if not isinstance(value.owner, Block) and (arguments := self.planner.unpacked_arguments(plan, value)):
            lists = [self._standard_layouts(argument) for argument in arguments]
            if any(spread := [*map(self._spread_query, arguments)]):
                start = plan.copy()
                for argument, layout, layouts in zip(arguments, spread, lists, strict=True):
                    self.planner.pack(start, argument, layout or layouts[0])
                yield start
            # A large matrix has a third, which is in tiles.
            is_large = any(layouts[0].size > _MANY_POINTS // 2 for layouts in lists)
            for number in range(min(2 + is_large, max(map(len, lists)))):
                start = plan.copy()
                for argument, layouts in zip(arguments, lists, strict=True):
                    self.planner.pack(start, argument, layouts[min(number, len(layouts) - 1)])
                yield start

    def _spread_query(self, argument: SSAValue) -> Layout | None:
        """Returns the layout in which a small query is broadcast over a kept table with no work, if it is one."""
        op = argument.get_user_of_unique_use()
        if argument not in self._queries or not isinstance(op, GatherOp) or len(op.sources) > 1:
            return None
        move, target = self.planner.list_moves(op)[0][1], self._standard_layouts(op.result)[0]
        spread = partial(spread_query, move, target, shape_of(argument.type), self.slots)
        return self._memoize((argument, "spread"), target.size, spread)

    def _standard_layouts(self, value: SSAValue) -> list[Layout]:
        shape, planner = shape_of(value.type), self.planner
        limit = max_ciphertexts(shape, self.slots)

        def layouts() -> list[Layout]:
            seeded = planner.seeds[value].layouts if value in planner.seeds else ()
            return [each for each in list_standard_layouts(shape, seeded) if planner.ciphertexts_of(each) <= limit]

        return self._memoize((value, "standard"), 0, layouts)

    def _preferred_layouts(self, plan: Plan, value: SSAValue) -> list[Layout]:
        """Returns the layouts in which a value is cheap to have, given those of its operands."""

        @cache
        def layouts_of(value: SSAValue) -> list[Layout]:
            if value in plan.placed:
                return [plan.placed[value].layout]
            op, preferred = value.owner, []
            operands = self.planner.secret_operands(plan, op) if isinstance(op, Operation) else []
            for operand in (each for each in operands[:3] if layouts_of(each)):
                if isinstance(op, GatherOp):
                    preferred += self._gather_layouts(op, operand, layouts_of(operand)[0])
                else:
                    preferred += layouts_of(operand)
            return list(dict.fromkeys(preferred))[:_MAX_PREFERRED_LAYOUTS]

        return layouts_of(value) or self._standard_layouts(value)

    def _gather_layouts(self, op: GatherOp, operand: SSAValue, source: Layout) -> list[Layout]:
        move = next(move for value, move in self.planner.list_moves(op) if value is operand)
        if view := self.planner.view(move, source):
            return [view]
        return self._list_results(move, source)

    def _list_results(self, linear: LinearMap, source: Layout) -> list[Layout]:
        key, work = (linear.source.signature, source), _RESULT_LAYOUTS * linear.source.outputs
        return self._memoize(key, work, partial(list_result_layouts, linear, source, self.slots))

    def _extend_linear(self, plan: Plan, op: ContractOp) -> Iterator[Plan]:
        planner, (value, access) = self.planner, self.planner.factors(op)[0]
        linear, shape = planner.linear_map(op)[0], shape_of(value.type)

        def targets(source: Layout) -> list[Layout]:
            return self._list_results(linear, source)

        def option(start: Plan, source: Layout, target: Layout) -> Plan:
            planner.require_layout(result := start.copy(), value, source)
            planner.compute(result, op, target)
            return result

        def fill_slots() -> Iterator[tuple[Layout, Layout]]:
            for table, target in list_slot_filling_layouts(access, max_ciphertexts(shape, self.slots), self.slots):
                planner.budget.spend(CALL + 16 * len(table))
                if source := make_argument_layout(shape, table, self.slots):
                    yield source, target

        def rotate_copies() -> Iterator[tuple[Layout, Layout]]:
            for source in self._standard_layouts(value)[:2]:
                for target in sorted(targets(source), key=lambda target: option(plan, source, target).ms)[:2]:
                    for widened in list_layouts_with_rotated_copies(linear, source, target, self.slots):
                        planner.budget.spend(CALL + 16 * widened.size * widened.most_copies)
                        yield widened, target

        is_free = bool(planner.unpacked_arguments(plan, value))
        if is_free:
            yield from (option(plan, *pair) for pair in self._replay((op, "fill"), fill_slots))
        for start in self._place_value(plan, value):
            source = start.placed[value].layout
            yield from (option(start, source, target) for target in targets(source))
            # Each copy in the gaps does a share of the terms of a compact result. Junk there costs a level to mask.
            is_large = min(source.size, access.outputs) >= _MANY_ELEMENTS and not start.placed[value].clean
            is_compact = (start.placed[value].clean and each.period < source.period for each in targets(source))
            compact = targets(source) if is_large else [*compress(targets(source), is_compact)]
            if compact and (spread := self._memoize(source, source.size, partial(source.spread, self.slots))):
                for target in compact:
                    planner.convert_and_compute(result := start.copy(), op, spread, target)
                    yield result
        if is_free:
            yield from (option(plan, *pair) for pair in self._replay((op, "rotate"), rotate_copies))

    def _replay(self, key: Hashable, make: Callable[[], Iterator[T]]) -> Iterator[T]:
        """Yields what `make` does. Each item is made once, and only if it is read."""
        return copy(self._memoize(key, 0, lambda: tee(make(), 1)[0]))

    def _extend_aligned(self, plan: Plan, op: ContractOp) -> Iterator[Plan]:
        planner, (values, accesses) = self.planner, zip(*self.planner.factors(op), strict=True)
        shapes = [shape_of(value.type) for value in values]
        free = [bool(planner.unpacked_arguments(plan, value)) for value in values]
        limits = [max_ciphertexts(shape, self.slots) * is_free for shape, is_free in zip(shapes, free, strict=True)]
        points = accesses[0].terms * accesses[0].outputs
        count = 4 if points <= _MANY_POINTS else 2 if points <= 4 * _MANY_POINTS else 1

        def find_spaces() -> Iterator[tuple[Layout, Layout, list[Layout | None]]]:
            for space in find_space_layouts(accesses, limits, op.sizes, self.slots, count):
                planner.budget.spend(CALL + 32 * points)
                pairs = zip(shapes, space.factors, strict=True)
                yield (
                    space.layout,
                    space.result,
                    [
                        None if table is None else make_argument_layout(shape, table, self.slots)
                        for shape, table in pairs
                    ],
                )

        for space, result, packings in self._replay((op, *limits), find_spaces):
            option = plan.copy()
            for value, layout in zip(values, packings, strict=True):
                if value not in option.placed:
                    planner.require_layout(option, value, layout or self._preferred_layouts(option, value)[0])
            planner.compute(option, op, result, space)
            yield option
        for first in islice(self._place_value(plan, values[0]), count // 2):
            option = next(self._place_value(first, values[1])).copy()
            sources = [option.placed[value].layout for value in values]
            choose = partial(
                aligned_kernel.choose_layouts, list(zip(accesses, sources, strict=True)), op.sizes, self.slots
            )
            points_layout, result = self._memoize((op, *sources), _RESULT_LAYOUTS * points, choose)
            planner.compute(option, op, result, points_layout)
            yield option
