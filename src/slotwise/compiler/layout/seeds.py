"""Reads the `rotom.seed` of a function's secret arguments, which is where every choice of layouts starts.

A seed *restricts* its argument to the layouts that it lists, unless it is marked `rotom.open`. A pin on an
argument (see `pins`) is read as a seed that restricts it to one layout.
"""

from __future__ import annotations

from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from slotwise.base.arrays import Shape
from slotwise.compiler.ir.dialects.functions import (
    argument_attributes,
    locate_errors_at,
    only_generic,
)
from slotwise.compiler.ir.dialects.layouts import PINNED, read_layout
from slotwise.compiler.ir.dialects.rotom import OPEN, SEED, SeedAttr
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.ir.seed_layouts import Seed
from slotwise.compiler.layout.seed_enumeration import pick_evenly
from slotwise.errors import SourceError
from slotwise.fhe.layout import Layout

_MOST_SEEDS = 64  # of one argument


class Seeds(NamedTuple):
    """The layouts that an argument starts from, and whether it must keep to them."""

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


def _to_layout(seed: Seed, shape: Shape, number: int) -> Layout:
    if any(dim.axis >= len(shape) for dim in seed.dims) or not (layout := seed.layout(shape)):
        raise SourceError(
            f"a layout in the {SEED} of arg{number} is not one of a tensor of shape {shape}",
            "Give it dims along that tensor's axes, which together reach every element.",
        )
    return layout
