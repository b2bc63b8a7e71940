"""Layouts as attributes.

`tensor_ext.layout` is an affine map from an element's indices to the position of its first copy. The copies repeat
with the least power of two that holds it, unless `tensor_ext.layout_period` gives a longer period.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from xdsl.dialects.builtin import AffineMapAttr, IntegerAttr
from xdsl.ir import Attribute
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.utils.hints import isa

from slotwise.arrays import Shape
from slotwise.dialects.affine import evaluate_affine
from slotwise.errors import SourceError
from slotwise.layout.layout import Layout, power_of_two

LAYOUT = "tensor_ext.layout"
SPACE_LAYOUT = "tensor_ext.space_layout"  # of the iteration space, on a contract of two secrets


def layout_attributes(layout: Layout, key: str = LAYOUT) -> dict[str, Attribute]:
    position = AffineExpr.constant(0)
    for piece in layout.pieces:
        digit = AffineExpr.dimension(piece.axis)
        if piece.stride > 1:
            digit //= piece.stride
        if piece.size * piece.stride < layout.shape[piece.axis]:
            digit %= piece.size
        position += digit * piece.step
    attributes: dict[str, Attribute] = {
        key: AffineMapAttr(AffineMap(len(layout.shape), 0, (position + layout.offset,)))
    }
    if layout.period != layout.least_period:
        attributes[f"{key}_period"] = IntegerAttr(layout.period, 64)
    return attributes


def read_layout(attributes: Mapping[str, Attribute], shape: Shape, key: str = LAYOUT) -> Layout:
    attribute, given = attributes.get(key), attributes.get(f"{key}_period")
    if attribute is None:
        raise SourceError(f"a secret value has no {key}", "Run layout-propagation first.")
    period = given.value.data if isa(given, IntegerAttr) else None
    if isinstance(attribute, AffineMapAttr) and (attribute.data.num_dims, len(attribute.data.results)) == (
        len(shape),
        1,
    ):
        positions = evaluate_affine(attribute.data.results[0], np.indices(shape, sparse=True))
        layout = Layout.fit(np.broadcast_to(positions, shape), period)
        if layout and layout.period == power_of_two(layout.period):
            return layout
    raise SourceError(
        f"{attribute} is not a layout of a tensor of shape {shape}",
        "Give each element a position of its own, within a period that is a power of two.",
    )
