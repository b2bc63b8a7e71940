"""Holds the layouts that a strategy has chosen, and writes them into a function as attributes and conversions."""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl.dialects.builtin import IntegerAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.compiler.ir.dialects.functions import (
    argument_attributes,
    only_generic,
    secret_values,
    to_dictionary_array,
)
from slotwise.compiler.ir.dialects.layouts import SHIFT_NETWORK, SPACE_LAYOUT, layout_attributes, strip_layouts
from slotwise.compiler.ir.dialects.tensor_ext import AssignLayoutOp, ContractOp, ConvertLayoutOp, GatherOp
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.layout.pins import read_result_pins
from slotwise.fhe.layout import Layout


@dataclass
class LayoutChoice:
    """The layouts of a function's secret values. A gather that only contracts read needs no layout."""

    layouts: dict[SSAValue, Layout] = field(default_factory=dict)
    spaces: dict[SSAValue, Layout] = field(default_factory=dict)  # for each product of two secrets, by its result
    # The moves by shift network, and the bits of a shift in each round.
    networks: dict[tuple[SSAValue, Layout], int] = field(default_factory=dict)
    reads: dict[SSAValue, Layout] = field(default_factory=dict)  # for each contract that converts its secret first

    @property
    def longest_period(self) -> int:
        return max(layout.period for layout in (*self.layouts.values(), *self.spaces.values()))

    def remap(self, values: dict[SSAValue, SSAValue]) -> LayoutChoice:
        """Returns the same choice for a clone of the function."""
        return LayoutChoice(
            {values[value]: layout for value, layout in self.layouts.items()},
            {values[value]: layout for value, layout in self.spaces.items()},
            {(values[value], layout): bits for (value, layout), bits in self.networks.items()},
            {values[value]: layout for value, layout in self.reads.items()},
        )


def apply_layouts(function: FuncOp, choice: LayoutChoice) -> None:
    """Records the layouts, and brings the operands of each elementwise op to that of its result."""
    generic, secrets, layouts = only_generic(function), secret_values(function), dict(choice.layouts)
    conversions: dict[tuple[SSAValue, Layout], SSAValue] = {}

    def record(op: Operation, value: SSAValue, layout: Layout) -> None:
        op.attributes |= layout_attributes(layout)
        if bits := choice.networks.get((value, layout)):
            op.attributes[SHIFT_NETWORK] = IntegerAttr(bits, 64)

    def convert(value: SSAValue, layout: Layout, user: Operation) -> SSAValue:
        if layouts.get(value) != layout and (value, layout) not in conversions:
            op = ConvertLayoutOp(value) if value in secrets else AssignLayoutOp(value)
            op.location, layouts[op.result], conversions[value, layout] = user.location, layout, op.result
            Rewriter.insert_op(op, InsertPoint.before(user))
            record(op, value, layout)
        return conversions.get((value, layout), value)

    def convert_source(value: SSAValue, layout: Layout, user: Operation) -> SSAValue:
        if not (isinstance(gather := value.owner, GatherOp) and len(gather.sources) == 1):
            return convert(value, layout, user)
        new_gather = GatherOp([convert(gather.sources[0], layout, user)], gather.index, value.type)
        new_gather.location = gather.location
        Rewriter.insert_op(new_gather, InsertPoint.before(user))
        return new_gather.result

    *ops, end = generic.body.block.ops
    for op in ops:
        if (layout := layouts.get(result := op.results[0])) is not None:
            record(op, result, layout)
            if result in choice.spaces:
                op.attributes |= layout_attributes(choice.spaces[result], SPACE_LAYOUT)
            if source := choice.reads.get(result):
                op.operands = [
                    convert_source(operand, source, op) if operand in secrets else operand for operand in op.operands
                ]
            if not isinstance(op, GatherOp | ContractOp):
                op.operands = [convert(operand, layout, op) for operand in op.operands]
    end.operands = [
        convert(value, pinned or layouts.get(value) or Layout.row_major(shape_of(value.type)), end)
        for value, pinned in zip(end.operands, read_result_pins(function), strict=True)
    ]
    for op in ops:
        if isinstance(op, GatherOp) and not op.result.first_use:
            Rewriter.erase_op(op)
    record_interface(function, [layouts[v] for v in generic.body.block.args], [layouts[v] for v in end.operands])


def record_interface(function: FuncOp, inputs: list[Layout], outputs: list[Layout]) -> None:
    """Puts the layouts of the secret arguments and of the results on the function and on its `secret.generic`."""
    generic, attributes = only_generic(function), [*map(layout_attributes, inputs)]
    by_argument = dict(zip(generic.inputs, attributes, strict=True))
    function.arg_attrs = to_dictionary_array(
        strip_layouts(existing) | by_argument.get(argument, {})
        for argument, existing in zip(function.args, argument_attributes(function), strict=True)
    )
    generic.arg_attrs = to_dictionary_array(attributes)
    function.res_attrs = generic.res_attrs = to_dictionary_array(map(layout_attributes, outputs))
