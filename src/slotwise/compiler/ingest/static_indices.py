"""Reads the indices that must be known at compile time, and builds the errors for those that are not, or do not fit."""

from __future__ import annotations

import numpy as np
from xdsl.ir import SSAValue

from slotwise.base.arrays import Array, Shape
from slotwise.compiler.ir.building.folding import constant_of
from slotwise.errors import SourceError, UnsupportedError


def require_static(value: SSAValue) -> Array:
    """Returns an index, a size or a shift as integers, and raises if it is not a constant."""
    if (constant := constant_of(value)) is None:
        raise unknown_index_error()
    return constant.astype(np.int64)


def unknown_index_error() -> UnsupportedError:
    return UnsupportedError(
        "this index is not known at compile time",
        "Use a constant, or multiply by a one-hot tensor and add up the products.",
    )


def index_outside_error(shape: Shape) -> SourceError:
    return SourceError(f"an index is outside the shape {shape}", "Keep every index within the tensor.")
