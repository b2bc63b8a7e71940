"""Replaces a permutation with the rounds of a shift network, as a chain of layout conversions. Packing follows."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import IntegerAttr, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.utils.hints import isa

from slotwise.base.arrays import element_numbers
from slotwise.compiler.ir.dialects.functions import (
    argument_attributes,
    locate_errors_at,
    only_generic,
    secret_functions,
    secret_values,
)
from slotwise.compiler.ir.dialects.layouts import LAYOUT, SHIFT_NETWORK, layout_attributes, read_layout, strip_layouts
from slotwise.compiler.ir.dialects.slots import VectorType
from slotwise.compiler.ir.dialects.tensor_ext import ConvertLayoutOp, GatherOp
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.layout.shift_network import is_permutation, plan_shift_network
from slotwise.errors import InputError
from slotwise.fhe.layout import Layout


@dataclass(frozen=True)
class ImplementShiftNetwork(ModulePass):
    name = "implement-shift-network"

    slots: int = 4096
    bits: int = 1  # of each shift, in a round
    marked: bool = False  # only the permutations that the search has chosen a network for, and with its bits

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        VectorType.of(self.slots)
        if self.bits < 1:
            raise InputError(f"a round cannot shift by {self.bits} bits", "Give 1 or more.")
        for function in secret_functions(op):
            secrets = secret_values(function)
            for inner in list(only_generic(function).body.block.ops):
                mark = inner.attributes.pop(SHIFT_NETWORK, None)
                moves = isinstance(inner, GatherOp | ConvertLayoutOp) and len(inner.operands) == 1
                if moves and inner.results[0] in secrets and LAYOUT in inner.attributes and (mark or not self.marked):
                    with locate_errors_at(inner):
                        _route_through_network(
                            function, inner, self.slots, mark.value.data if isa(mark, IntegerAttr) else self.bits
                        )


def _route_through_network(function: FuncOp, op: Operation, slots: int, bits: int) -> None:
    """Replaces one move with a conversion for each round, if it is a permutation with three shifts or more."""
    result, source = op.results[0], _layout_of(function, op.operands[0])
    target = _layout_of(function, result)
    index = op.index if isinstance(op, GatherOp) else element_numbers(target.shape)
    if not is_permutation(index, target) or len(set((source.positions().ravel()[index] - target.positions()).flat)) < 3:
        return
    uses, value = list(result.uses), result
    for number, layout in enumerate([*plan_shift_network(index, source, target, slots, bits), target]):
        if number:
            Rewriter.insert_op(following := ConvertLayoutOp(value), InsertPoint.after(op))
            following.location, op, value = op.location, following, following.result
        op.attributes = strip_layouts(op.attributes) | layout_attributes(layout)
    for use in uses:
        use.operation.operands[use.index] = value


def _layout_of(function: FuncOp, value: SSAValue) -> Layout:
    if isinstance(value.owner, Operation):
        return read_layout(value.owner.attributes, shape_of(value.type))
    return read_layout(argument_attributes(only_generic(function))[value.owner.args.index(value)], shape_of(value.type))
