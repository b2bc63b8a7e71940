"""Writes and reads `tensor_ext.pinned`, which holds an argument or a result to one layout.

A State's result is pinned to the layout of its argument, and a program that is compiled `like` another to that one's.
"""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, SSAValue

from slotwise.compiler.ir.dialects.functions import (
    argument_attributes,
    inner_arguments,
    only_generic,
    terminator,
    to_dictionary_array,
)
from slotwise.compiler.ir.dialects.layouts import PINNED, layout_attributes, read_layout
from slotwise.compiler.ir.dialects.states import find_states
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.fhe.layout import Layout


def pin_layouts(function: FuncOp, arguments: Mapping[int, Layout], results: Mapping[int, Layout]) -> None:
    """Holds some arguments and results, given by their numbers, to these layouts."""

    def pin(layout: Layout | None) -> dict[str, Attribute]:
        return layout_attributes(layout, PINNED) if layout else {}

    attributes = enumerate(argument_attributes(function))
    function.arg_attrs = to_dictionary_array(each | pin(arguments.get(number)) for number, each in attributes)
    function.res_attrs = to_dictionary_array(pin(results.get(at)) for at in range(len(function.function_type.outputs)))


def read_result_pins(function: FuncOp) -> list[Layout | None]:
    """Returns the layout that each result must have, or None."""
    results = terminator(only_generic(function).body.block).operands
    if not function.res_attrs:
        return [None] * len(results)
    attributes = [each.data for each in function.res_attrs]
    pairs = zip(results, attributes, strict=True)
    return [read_layout(each, shape_of(value.type), PINNED) if PINNED in each else None for value, each in pairs]


def read_state_layouts(function: FuncOp) -> dict[SSAValue, Layout]:
    """Returns the layout of each value on a State's way, element by element, to the result that replaces it.

    Moving one of those would take a mask, and the State would then need a bootstrap to get that level back.
    """
    block, arguments, layouts = only_generic(function).body.block, inner_arguments(function), dict[SSAValue, Layout]()
    ops = [op for op in block.ops if op.results and not isinstance(op, GatherOp | ContractOp)]
    for number, result, layout in zip(
        find_states(function), terminator(block).operands, read_result_pins(function), strict=False
    ):
        after, before = {arguments[number]}, {result}
        for op in (op for op in ops if after.intersection(op.operands)):
            after.update(op.results)
        for op in (op for op in reversed(ops) if before.intersection(op.results)):
            before.update(op.operands)
        layouts |= dict.fromkeys(after & before, layout) if layout else {}
    return layouts
