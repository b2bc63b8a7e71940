"""Reads the `rotom.seed` of a function's secret arguments, which is where every choice of layouts starts.

A seed *restricts* its argument to the layouts that it lists, unless it is marked `rotom.open`. So does
`tensor_ext.pinned`, to any one layout, and that may stand on a result too.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, SSAValue

from slotwise.base.arrays import Shape
from slotwise.compiler.ir.dialects.functions import (
    argument_attributes,
    inner_arguments,
    locate_errors_at,
    only_generic,
    terminator,
    to_dictionary_array,
)
from slotwise.compiler.ir.dialects.layouts import PINNED, layout_attributes, read_layout
from slotwise.compiler.ir.dialects.rotom import OPEN, SEED, SeedAttr
from slotwise.compiler.ir.dialects.states import find_states
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.ir.seed_layouts import Seed
from slotwise.compiler.layout.seed_enumeration import pick_evenly
from slotwise.errors import SourceError
from slotwise.fhe.layout import Layout

_MOST_SEEDS = 64  # of one argument


class Seeds(NamedTuple):
    layouts: list[Layout]
    restricts: bool


def read_seeds(function: FuncOp) -> dict[SSAValue, Seeds]:
    """Returns the seeds of each argument of the function's `secret.generic` that has any."""
    generic, found = only_generic(function), dict[SSAValue, Seeds]()
    attributes = argument_attributes(function)
    for outer, inner in zip(generic.inputs, generic.body.block.args, strict=True):
        number = function.args.index(outer)
        if PINNED in attributes[number]:
            found[inner] = Seeds([read_layout(attributes[number], shape_of(inner.type), PINNED)], restricts=True)
            continue
        if (attribute := attributes[number].get(SEED)) is None:
            continue
        with locate_errors_at(function):
            if not (isinstance(attribute, SeedAttr) and attribute.layouts):
                raise SourceError(
                    f"the {SEED} of arg{number} lists no layout", "Write #rotom.seed<layouts = [...]>, or leave it out."
                )
            seeds = pick_evenly([each.data for each in attribute.layouts], _MOST_SEEDS)
            layouts = [_to_layout(seed, shape_of(inner.type), number) for seed in seeds]
        found[inner] = Seeds(list(dict.fromkeys(layouts)), OPEN not in attributes[number])
    return found


def read_restrictions(function: FuncOp) -> dict[SSAValue, list[Layout]]:
    """Returns the only layouts that some arguments may have."""
    return {argument: seeds.layouts for argument, seeds in read_seeds(function).items() if seeds.restricts}


def pin_layouts(function: FuncOp, arguments: Mapping[int, Layout], results: Mapping[int, Layout]) -> None:
    """Leaves some arguments and results, by their numbers, only these layouts."""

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


def _to_layout(seed: Seed, shape: Shape, number: int) -> Layout:
    if any(dim.axis >= len(shape) for dim in seed.dims) or not (layout := seed.layout(shape)):
        raise SourceError(
            f"a layout in the {SEED} of arg{number} is not one of a tensor of shape {shape}",
            "Give it dims along that tensor's axes, which together reach every element.",
        )
    return layout
