"""Takes arrays of ids whose elements are all in tensors or constants, and emits the gathers and contracts for them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from xdsl.ir import Attribute, SSAValue

from slotwise.base.arrays import Array, element_numbers
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.dialects.values import element_of, shape_of
from slotwise.compiler.vectorize.graph import HOLE, PLACE_BITS, PLACE_MASK, ZERO, Graph, Node, node_numbers

_CHUNK_SIZE = 1 << 16  # of ids, so that windows take little more memory than their index


class Emitter:
    """Brings elements together in one tensor, by gathers."""

    def __init__(self, graph: Graph, builder: TensorBuilder) -> None:
        self.graph, self.builder = graph, builder

    def read(self, ids: Array, element: Attribute) -> SSAValue:
        """Returns a tensor of the elements. Floats are widened to `element` before they move."""
        graph, holes = self.graph, np.asarray(ids == HOLE)
        # Work in the clear must not fail in a hole, so that holds a copy of some element.
        ids = np.where(holes, ids.flat[holes.argmin()], ids) if holes.any() else ids
        numbers = node_numbers(ids)
        nodes = [graph.nodes[number] for number in numbers]
        if not (tensors := [node for node in nodes if node.constant is None]):
            return self._emit_constant(ids, nodes, element)
        sources = [self._widen(node, element) for node in tensors]
        index = _number_places(ids, numbers, nodes)
        constants = (node.constant for node in nodes if node.constant is not None)
        if any(each.any() or np.signbit(each).any() for each in constants):
            values = graph.constant_values(np.where(index >= 0, ZERO, ids))
            assert values is not None
            if (is_set := (values != 0) | np.signbit(values)).any():
                sources.append(self.builder.constant(values, element))
                index = np.where(is_set, element_numbers(ids.shape, sum(node.size for node in tensors)), index)
        if not any(node.restricted for node in nodes):
            return self.gather_public(sources, index)
        return self.gather_restricted(sources, np.where(holes, -1, index), ~holes)

    def gather_public(self, sources: Sequence[SSAValue], index: Array) -> SSAValue:
        """Emits a gather in the clear."""
        return self.builder.gather(sources, index)

    def gather_restricted(self, sources: Sequence[SSAValue], index: Array, wanted: Array) -> SSAValue:
        """Emits a gather of restricted elements, whose result matters only where it is `wanted`."""
        if len(sources) == 1 and shape_of(sources[0].type) == index.shape:
            identity = np.arange(index.size, dtype=index.dtype).reshape(index.shape)
            index = index if (wanted & (index != identity)).any() else identity
        return self.builder.gather(sources, index)

    def contract(self, tables: Sequence[Array], factors: Sequence[SSAValue]) -> SSAValue:
        """Sums the factors' product along the last axis. Each has the axes of its table that are longer than 1."""
        labels = [[axis for axis, size in enumerate(table.shape) if size > 1] for table in tables]
        shape = np.broadcast_shapes(*(table.shape for table in tables))[:-1]
        total = self.builder.contract(factors, labels, [axis for axis, size in enumerate(shape) if size > 1])
        return self.builder.gather([total], element_numbers(shape))

    def _emit_constant(self, ids: Array, nodes: Sequence[Node], element: Attribute) -> SSAValue:
        """Emits the elements as a constant. A whole constant is emitted once, however often it is used."""
        node = nodes[0]
        same_type = node.constant is not None and (node.constant.shape, node.kind.element) == (ids.shape, element)
        if same_type and len(nodes) == 1 and ids.ndim and (ids & PLACE_MASK == element_numbers(ids.shape)).all():
            node.value = node.value or self.builder.constant(np.asarray(node.constant), element)
            return node.value
        values = self.graph.constant_values(ids)
        assert values is not None
        return self.builder.constant(values, element)

    def _widen(self, node: Node, element: Attribute) -> SSAValue:
        assert node.value is not None
        if element_of(node.value.type) == element:
            return node.value
        return self.builder.elementwise("arith.extf", [node.value], element)


def _number_places(ids: Array, numbers: Sequence[int], nodes: Sequence[Node]) -> Array:
    """Returns each element's number in the tensors among its nodes, laid end to end, or -1 for that of a constant."""
    is_tensor = np.array([node.constant is None for node in nodes])
    starts = np.cumsum([0, *(node.size * (node.constant is None) for node in nodes)])
    flat, index = ids.ravel(), np.empty(ids.size, np.int32 if starts[-1] < 1 << 31 else np.int64)
    for chunk in (slice(start, start + _CHUNK_SIZE) for start in range(0, ids.size, _CHUNK_SIZE)):
        which = np.searchsorted(numbers, flat[chunk] >> PLACE_BITS)
        index[chunk] = np.where(is_tensor[which], starts[which] + (flat[chunk] & PLACE_MASK), -1)
    return index.reshape(ids.shape)
