"""Writes rotations and extractions, for the passes whose output is in those terms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np
from xdsl.dialects import tensor
from xdsl.dialects.builtin import IndexType, TensorType
from xdsl.ir import SSAValue

from slotwise.base.arrays import Shape, element_numbers
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.dialects.tensor_ext import RotateOp
from slotwise.compiler.ir.dialects.values import element_of, shape_of


class RotationBuilder:
    """Builds rotations and extractions, and writes each rotation only once."""

    def __init__(self, builder: TensorBuilder) -> None:
        self.builder = builder
        self._indices: dict[int, SSAValue] = {}
        self._rotations: dict[tuple[SSAValue, int, int], SSAValue] = {}

    def rotate(self, value: SSAValue, shift: int, axis: int = -1) -> SSAValue:
        """Rotates the axes from `axis` on, as if they were one, toward lower indices."""
        shape = shape_of(value.type)
        merged = (*shape[:axis], math.prod(shape[axis:]))
        if not (shift := shift % merged[-1]):
            return value
        if (key := (value, shift, len(merged))) not in self._rotations:
            flat = self.reshape(value, merged)
            rotated = self.builder.append(RotateOp(operands=[flat, self._index(shift)], result_types=[flat.type]))
            self._rotations[key] = self.reshape(rotated, shape)
        return self._rotations[key]

    def reshape(self, value: SSAValue, shape: Shape) -> SSAValue:
        return value if shape_of(value.type) == shape else self.builder.gather([value], element_numbers(shape))

    def extract(self, value: SSAValue, place: int) -> SSAValue:
        """Returns the element with this row-major number."""
        if not isinstance(value.type, TensorType):
            return value
        indices = [self._index(int(at)) for at in np.unravel_index(place, shape_of(value.type))]
        return self.builder.append(tensor.ExtractOp(value, indices, element_of(value.type)))

    def chain(self, kind: str, operands: Sequence[SSAValue]) -> SSAValue:
        """Returns the sum or the product of the operands, from left to right."""
        return reduce(partial(self.builder.arithmetic, kind), operands)

    def _index(self, number: int) -> SSAValue:
        if number not in self._indices:
            self._indices[number] = self.builder.constant(np.asarray(number), IndexType())
        return self._indices[number]
