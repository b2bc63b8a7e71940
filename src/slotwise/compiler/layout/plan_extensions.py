"""Takes a plan and the next op, and yields the plans that follow from it.

They differ in the result's layout, in the kernel, and in the packing of the arguments that the op reads.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from functools import cache, partial
from itertools import islice
from typing import TypeVar, cast

from xdsl.ir import Block, Operation, SSAValue

from slotwise.compiler.analysis.linear_map import Access, LinearMap
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.layout import aligned_kernel
from slotwise.compiler.layout.candidates import (
    argument_layout,
    layouts_with_rotated_copies,
    max_ciphertexts,
    result_layouts,
    standard_layouts,
)
from slotwise.compiler.layout.iteration_spaces import find_space_layouts
from slotwise.compiler.layout.planner import Plan, Planner
from slotwise.compiler.layout.slot_filling import slot_filling_layouts
from slotwise.fhe.layout import Layout

T = TypeVar("T")

_MAX_PREFERRED_LAYOUTS = 6
_MANY_POINTS = 1 << 17  # a larger tensor or space is slow to lay out, so fewer layouts are tried


class PlanExtender:
    def __init__(self, planner: Planner) -> None:
        self.planner, self.slots = planner, planner.slots
        self._memo: dict[Hashable, object] = {}

    def extend(self, plan: Plan, op: Operation) -> Iterator[Plan]:
        if not isinstance(op, ContractOp):
            yield from self.place_value(plan, op.results[0])
        elif len(self.planner.factors(op)) == 1:
            yield from self._extend_linear(plan, op)
        else:
            yield from self._extend_aligned(plan, op)

    def place_value(self, plan: Plan, value: SSAValue) -> Iterator[Plan]:
        """Yields plans in which the value has a layout."""
        if value in plan.placed:
            yield plan
            return
        for start in self._starting_plans(plan, value):
            for layout in self._preferred_layouts(start, value):
                self.planner.require_layout(option := start.copy(), value, layout)
                yield option

    def _starting_plans(self, plan: Plan, value: SSAValue) -> Iterator[Plan]:
        """Yields the plan, and the plan with the unpacked arguments under the value in each standard layout."""
        yield plan
        if not isinstance(value.owner, Block) and (arguments := self.planner.unpacked_arguments(plan, value)):
            lists = [self._standard_layouts(argument) for argument in arguments]
            for number in range(min(2, max(map(len, lists)))):
                start = plan.copy()
                for argument, layouts in zip(arguments, lists, strict=True):
                    self.planner.pack(start, argument, layouts[min(number, len(layouts) - 1)])
                yield start

    def _standard_layouts(self, value: SSAValue) -> list[Layout]:
        shape, planner = shape_of(value.type), self.planner
        limit = max_ciphertexts(shape, self.slots)

        def layouts() -> list[Layout]:
            return [each for each in standard_layouts(shape, self.slots) if planner.ciphertexts_of(each) <= limit]

        return self._memoize(shape, layouts)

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

        return layouts_of(value) or self._standard_layouts(value)[: None if isinstance(value.owner, Block) else 2]

    def _gather_layouts(self, op: GatherOp, operand: SSAValue, source: Layout) -> list[Layout]:
        def layouts() -> list[Layout]:
            index = next(index for value, index in op.by_source() if value is operand)
            if view := source.view_through(index):
                return [view]
            return result_layouts(LinearMap(Access.gather(index)), source, self.slots)

        return self._memoize((op, operand, source), layouts)

    def _extend_linear(self, plan: Plan, op: ContractOp) -> Iterator[Plan]:
        planner, (value, access) = self.planner, self.planner.factors(op)[0]
        linear, shape = planner.linear_map(op)[0], shape_of(value.type)

        def targets(source: Layout) -> list[Layout]:
            return self._memoize((access.signature, source), lambda: result_layouts(linear, source, self.slots))

        def option(start: Plan, source: Layout, target: Layout) -> Plan:
            planner.require_layout(result := start.copy(), value, source)
            planner.compute(result, op, target)
            return result

        def packings() -> list[tuple[Layout, Layout]]:
            tables = slot_filling_layouts(access, max_ciphertexts(shape, self.slots), self.slots)
            pairs = [
                (source, target) for table, target in tables if (source := argument_layout(shape, table, self.slots))
            ]
            for source in self._standard_layouts(value)[:2]:
                for target in sorted(targets(source), key=lambda target: option(plan, source, target).ms)[:2]:
                    pairs += [
                        (widened, target) for widened in layouts_with_rotated_copies(linear, source, target, self.slots)
                    ]
            return pairs

        for start in self.place_value(plan, value):
            source = start.placed[value].layout
            yield from (option(start, source, target) for target in targets(source))
            # Copies in gaps that hold zero take no level. Each does a share of the terms of a compact result.
            if start.placed[value].clean and (spread := self._memoize(source, partial(source.spread, self.slots))):
                for target in (each for each in targets(source) if each.period < source.period):
                    planner.convert_and_compute(result := start.copy(), op, spread, target)
                    yield result
        if planner.unpacked_arguments(plan, value):
            yield from (option(plan, *pair) for pair in self._memoize(op, packings))

    def _extend_aligned(self, plan: Plan, op: ContractOp) -> Iterator[Plan]:
        planner, (values, accesses) = self.planner, zip(*self.planner.factors(op), strict=True)
        shapes = [shape_of(value.type) for value in values]
        free = [bool(planner.unpacked_arguments(plan, value)) for value in values]
        limits = [max_ciphertexts(shape, self.slots) * is_free for shape, is_free in zip(shapes, free, strict=True)]
        points = len(accesses[0].taps) * accesses[0].rows.size
        count = 4 if points <= _MANY_POINTS else 2 if points <= 4 * _MANY_POINTS else 1
        find_spaces = partial(find_space_layouts, accesses, limits, op.sizes, self.slots, count)
        for space in self._memoize((op, *limits), lambda: list(find_spaces())):
            option = plan.copy()
            for value, shape, table in zip(values, shapes, space.factors, strict=True):
                if value not in option.placed:
                    layout = None if table is None else argument_layout(shape, table, self.slots)
                    planner.require_layout(option, value, layout or self._preferred_layouts(option, value)[0])
            planner.compute(option, op, space.result, space.layout)
            yield option
        for first in islice(self.place_value(plan, values[0]), count // 2):
            option = next(self.place_value(first, values[1])).copy()
            sources = [option.placed[value].layout for value in values]
            choose = partial(
                aligned_kernel.choose_layouts, list(zip(accesses, sources, strict=True)), op.sizes, self.slots
            )
            points_layout, result = self._memoize((op, *sources), choose)
            planner.compute(option, op, result, points_layout)
            yield option

    def _memoize(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._memo:
            self._memo[key] = make()
        return cast(T, self._memo[key])
