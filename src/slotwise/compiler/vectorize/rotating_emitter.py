"""An emitter that reaches restricted elements by rotating whole tensors, wherever one rotation for each will do."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from xdsl.dialects import tensor
from xdsl.dialects.builtin import TensorType, i1
from xdsl.ir import SSAValue

from slotwise.base.arrays import Array, Shape
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.building.rotation_builder import RotationBuilder
from slotwise.compiler.ir.dialects.values import element_of, shape_of, size_of
from slotwise.compiler.vectorize.emitter import Emitter
from slotwise.compiler.vectorize.frames import rotation_amounts
from slotwise.compiler.vectorize.graph import Graph

_MAX_SELECTED = 4


class RotatingEmitter(Emitter):
    """Brings elements together by rotations, splats and extractions, and by a gather only where those cannot."""

    def __init__(self, graph: Graph, builder: TensorBuilder) -> None:
        super().__init__(graph, builder)
        self.rotations = RotationBuilder(builder)

    def gather_public(self, sources: Sequence[SSAValue], index: Array) -> SSAValue:
        if len(sources) == 1 and index.min() == index.max() >= 0:
            return self._splat(self.rotations.extract(sources[0], int(index.flat[0])), index.shape)
        return super().gather_public(sources, index)

    def gather_restricted(self, sources: Sequence[SSAValue], index: Array, wanted: Array) -> SSAValue:
        """Rotates each source into place, and chooses between them with public masks."""
        if not index.shape:
            return self.rotations.extract(sources[0], int(index))
        starts = np.cumsum([0, *(size_of(source.type) for source in sources)])
        masks = [(start <= index) & (index < end) for start, end in pairwise(starts)]
        placed = []
        for source, start, mask in zip(sources, starts, masks, strict=False):
            if (
                len(sources) > _MAX_SELECTED
                or (value := self._rotate_into_place(source, index[mask] - start, mask)) is None
            ):
                return super().gather_restricted(sources, index, wanted)
            placed.append((mask, value))
        zeros = (wanted & (index < 0)).any()
        result = self.builder.constant(np.zeros(index.shape), element_of(sources[0].type)) if zeros else placed.pop()[1]
        for mask, value in placed:
            result = self.builder.elementwise("arith.select", [self.builder.constant(mask, i1), value, result])
        return result

    def emit_reduction_chain(self, kind: str, terms: SSAValue, places: Array) -> SSAValue:
        """Emits the terms at these places as a chain of extractions.

        `rotate-and-reduce` turns that into log n rotations.
        """
        return self.rotations.chain(kind, [self.rotations.extract(terms, place) for place in places.tolist()])

    def _rotate_into_place(self, source: SSAValue, places: Array, mask: Array) -> SSAValue | None:
        """Moves the source as a whole so that its elements at `places` land where the mask is set, if possible."""
        if not shape_of(source.type):
            return self._splat(self.rotations.extract(source, 0), mask.shape)
        if shape_of(source.type) != mask.shape:
            return None
        flat, by_axis = (rotation_amounts(places, np.flatnonzero(mask), mask.shape, each) for each in (False, True))
        if (flat == flat[0]).all():
            return self.rotations.rotate(source, int(flat[0]), 0)
        if (by_axis != by_axis[0]).any():
            return None
        for axis, amount in reversed(list(enumerate(np.unravel_index(by_axis[0], mask.shape)))):
            source = self.rotations.rotate(source, int(amount) * math.prod(mask.shape[axis + 1 :]), axis)
        return source

    def _splat(self, scalar: SSAValue, shape: Shape) -> SSAValue:
        if not shape:
            return scalar
        return self.builder.append(tensor.SplatOp(scalar, [], TensorType(scalar.type, shape)))
