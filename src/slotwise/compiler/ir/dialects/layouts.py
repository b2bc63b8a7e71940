"""Converts between a `Layout` and the attributes that hold it in the IR.

`tensor_ext.layout` is an affine map from an element's indices to its position. A layout that no such map describes, as
when it has several copies of an element, is a table of the element at each position, or -1. A matrix that is packed
by its diagonals has a dictionary of the fields of `Diagonals`. Each repeats with the least power of two that holds it,
unless `tensor_ext.layout_period` gives a longer period.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

import msgspec
import numpy as np
from xdsl.dialects.builtin import AffineMapAttr, DenseIntOrFPElementsAttr, DictionaryAttr, IntegerAttr, TensorType, i32
from xdsl.ir import Attribute, Operation
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.utils.hints import isa

from slotwise.base.arrays import Shape
from slotwise.compiler.ir.dialects.affine import evaluate_affine
from slotwise.compiler.ir.dialects.values import to_array, to_attribute
from slotwise.errors import SourceError
from slotwise.fhe.diagonals import Diagonals
from slotwise.fhe.layout import Layout, power_of_two

LAYOUT = "tensor_ext.layout"
SPACE_LAYOUT = "tensor_ext.space_layout"  # of the iteration space, on a contract of two secrets
PINNED = "tensor_ext.pinned"  # on a function's argument or result: the layout that every choice must give it
SHIFT_NETWORK = "tensor_ext.shift_network"  # on a permutation that is to be one: the bits of a shift in each round


def layout_attributes(layout: Layout, key: str = LAYOUT) -> dict[str, Attribute]:
    attributes = {key: _layout_to_attribute(layout)}
    if layout.period != layout.least_period:
        attributes[f"{key}_period"] = IntegerAttr(layout.period, 64)
    return attributes


def strip_layouts(attributes: Mapping[str, Attribute], *keys: str) -> dict[str, Attribute]:
    """Returns the attributes without `tensor_ext.layout`, the other layouts that are named, and their periods."""
    return {key: each for key, each in attributes.items() if not key.startswith((LAYOUT, *keys))}


def has_layouts(function: Operation) -> bool:
    """Returns whether any op has a layout.

    If so, each op's operands were chosen with them, and must not be rewritten.
    """
    return any(LAYOUT in op.attributes for op in function.walk())


def read_layout(attributes: Mapping[str, Attribute], shape: Shape, key: str = LAYOUT) -> Layout:
    attribute, given = attributes.get(key), attributes.get(f"{key}_period")
    if attribute is None:
        raise SourceError(f"a secret value has no {key}", "Run layout-search or layout-propagation first.")
    layout = _attribute_to_layout(attribute, shape, given.value.data if isa(given, IntegerAttr) else None)
    if layout and layout.least_period <= layout.period == power_of_two(layout.period):
        return layout
    raise SourceError(
        f"{str(attribute)[:200]} is not a layout of a tensor of shape {shape}",
        "Give each element a position of its own, within a period that is a power of two.",
    )


@lru_cache(8)
def _layout_to_attribute(layout: Layout) -> Attribute:
    if isinstance(layout.form, Diagonals):
        fields = vars(layout.form).items()
        return DictionaryAttr({name: IntegerAttr(int(value), 64) for name, value in fields if name != "shape"})
    if (digits := layout.digits()) is None:
        table = layout.table()
        dense: Attribute = to_attribute(table, TensorType(i32, table.shape))
        return dense
    position = AffineExpr.constant(0)
    for piece in digits.pieces:
        digit = AffineExpr.dimension(piece.axis)
        if piece.stride > 1:
            digit //= piece.stride
        if digits.wraps(piece):
            digit %= piece.size
        position += digit * piece.step
    return AffineMapAttr(AffineMap(len(layout.shape), 0, (position + digits.first,)))


@lru_cache(32)
def _attribute_to_layout(attribute: Attribute, shape: Shape, period: int | None) -> Layout | None:
    if isinstance(attribute, AffineMapAttr):
        if attribute.data.num_dims != len(shape) or len(attribute.data.results) != 1:
            return None
        positions = evaluate_affine(attribute.data.results[0], np.indices(shape, sparse=True))
        return Layout.fit(np.broadcast_to(positions, shape), period)
    if isinstance(attribute, DenseIntOrFPElementsAttr) and (table := to_array(attribute)).dtype.kind == "i":
        return Layout.from_table(shape, table.ravel(), period)
    if isinstance(attribute, DictionaryAttr):
        fields = {name: each.value.data for name, each in attribute.data.items() if isa(each, IntegerAttr)}
        with suppress(msgspec.ValidationError):
            return Layout.from_form(msgspec.convert(fields | {"shape": shape}, Diagonals, strict=False), period)
    return None
