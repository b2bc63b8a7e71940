"""Moves layout conversions toward the arguments, wherever that leaves fewer of them.

A value that is only wanted in another layout is computed in that layout instead. Its operands then want it too, and so
on back, until the conversion merges with another one or with a gather, or vanishes into an `assign_layout` or the
packing of an argument. Conversions of one value to one layout merge too.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from slotwise.compiler.ir.dialects.functions import (
    argument_attributes,
    locate_errors_at,
    only_generic,
    secret_functions,
    secret_values,
)
from slotwise.compiler.ir.dialects.layouts import LAYOUT, SPACE_LAYOUT, read_layout, strip_layouts
from slotwise.compiler.ir.dialects.slots import VectorType
from slotwise.compiler.ir.dialects.tensor_ext import AssignLayoutOp, ContractOp, ConvertLayoutOp, GatherOp
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.layout.candidates import max_ciphertexts
from slotwise.compiler.layout.choice import LayoutChoice, apply_layouts
from slotwise.compiler.layout.seeds import read_restrictions
from slotwise.fhe.layout import Layout


@dataclass(frozen=True)
class HoistConversions(ModulePass):
    name = "hoist-conversions"

    slots: int = 4096

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        VectorType.of(self.slots)
        for function in secret_functions(op):
            with locate_errors_at(function):
                apply_layouts(function, hoist_conversions(function, _extract_choice(function), self.slots))


def hoist_conversions(function: FuncOp, choice: LayoutChoice, slots: int) -> LayoutChoice:
    """Returns the choice with its conversions hoisted, for a function that is not laid out yet."""
    hoister = _Hoister(function, dict(choice.layouts), slots)
    for op in reversed(only_generic(function).body.block.ops):
        if _is_elementwise(op) and (layout := hoister.layouts.get(op.results[0])):
            for operand in op.operands:
                hoister.try_hoist(operand, layout)
    return replace(choice, layouts=hoister.layouts)


class _Hoister:
    """Changes `layouts` in place, one value and what feeds it at a time."""

    def __init__(self, function: FuncOp, layouts: dict[SSAValue, Layout], slots: int) -> None:
        self.secrets, self.layouts, self.slots = secret_values(function), layouts, slots
        self.restrictions = read_restrictions(function)

    def try_hoist(self, value: SSAValue, layout: Layout) -> None:
        """Moves to the layout the value and all that feeds only it, if fewer conversions and moves are then left."""
        moved: dict[SSAValue, Layout] = {}
        stack = [value]
        while stack:
            if self._can_move(value := stack.pop(), layout, moved):
                moved[value] = layout
                op = value.owner
                stack += op.operands if isinstance(op, Operation) and _is_elementwise(op) else ()
        touched = {
            *moved,
            *(each for member in moved if isinstance(member.owner, Operation) for each in member.owner.operands),
        }
        laid_out = touched & self.layouts.keys()
        if sum(self._count_moves(each, moved) - self._count_moves(each, {}) for each in laid_out) < 0:
            self.layouts.update(moved)

    def _can_move(self, value: SSAValue, layout: Layout, moved: dict[SSAValue, Layout]) -> bool:
        if value in moved or self.layouts.get(value, layout) == layout or isinstance(value.owner, ContractOp):
            return False
        if layout not in self.restrictions.get(value, [layout]):
            return False
        most = max(len(self.layouts[value].index(self.slots)), max_ciphertexts(layout.shape, self.slots))
        if len(layout.index(self.slots)) > most:
            return False
        # Any other user has its kernel for the layout that the value has now.
        users = [use.operation for use in value.uses if use.operation.results]
        return all(
            _is_elementwise(user) and (moved.get(user.results[0]) or self.layouts[user.results[0]]) == layout
            for user in users
        )

    def _count_moves(self, value: SSAValue, moved: dict[SSAValue, Layout]) -> int:
        """Counts the conversions of the value, and one more if it is a gather that moves elements."""

        def layout(each: SSAValue) -> Layout:
            return moved.get(each) or self.layouts[each]

        wanted = {layout(use.operation.results[0]) for use in value.uses if _is_elementwise(use.operation)}
        op = value.owner
        is_view = (
            isinstance(op, GatherOp)
            and len(op.sources) == 1
            and layout(op.sources[0]).view_through(op.index) == layout(value)
        )
        return len(wanted - {layout(value)}) + (isinstance(op, GatherOp) and not is_view)


def _is_elementwise(op: Operation) -> bool:
    return bool(op.results) and not isinstance(op, GatherOp | ContractOp)


def _extract_choice(function: FuncOp) -> LayoutChoice:
    """Removes the function's layouts and the ops that convert and assign them, and returns the layouts."""
    generic, secrets, choice = only_generic(function), secret_values(function), LayoutChoice()
    for argument, attributes in zip(generic.body.block.args, argument_attributes(generic), strict=True):
        choice.layouts[argument] = read_layout(attributes, shape_of(argument.type))
    for op in list(generic.body.block.ops)[:-1]:
        if isinstance(op, AssignLayoutOp | ConvertLayoutOp):
            Rewriter.replace_op(op, [], [op.value])
        elif op.results[0] in secrets and (LAYOUT in op.attributes or not isinstance(op, GatherOp)):
            choice.layouts[op.results[0]] = read_layout(op.attributes, shape_of(op.results[0].type))
            if isinstance(op, ContractOp) and SPACE_LAYOUT in op.attributes:
                choice.spaces[op.result] = read_layout(op.attributes, op.sizes, SPACE_LAYOUT)
            op.attributes = strip_layouts(op.attributes, SPACE_LAYOUT)
    return choice
