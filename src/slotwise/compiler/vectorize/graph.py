"""Records how each element is computed from others. Loops and traced Python write a `Graph`, and `build_dag` reads it.

An element's id is its node's number and its place in that node. So a tensor is an array of ids, moving data is indexing
that array, and one node can stand for an op in every iteration of a loop nest.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import i64
from xdsl.ir import Attribute, Operation, SSAValue

from slotwise.base.arrays import Array, Shape, element_numbers, widen
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.building.folding import constant_of
from slotwise.compiler.ir.dialects.arith import ARITHMETIC
from slotwise.compiler.ir.dialects.nonlinear import LookupOp
from slotwise.compiler.ir.dialects.values import element_of, is_float, shape_of, size_of
from slotwise.compiler.ir.evaluate.elementwise import ROUNDINGS
from slotwise.errors import Location

PLACE_BITS = 32
PLACE_MASK = (1 << PLACE_BITS) - 1

ZERO = 0  # the id of a zero of any type
HOLE = -1  # stands where any value will do

# The kinds of node that are no elementwise op.
TENSOR, CONSTANT, COPY = "tensor", "constant", "copy"

_ROUNDING_OPS = ("arith.cmpf", *ROUNDINGS)


class Kind(NamedTuple):
    """What an element is computed by: an op's name and types. Only elements of one kind can share an op."""

    name: str
    element: Attribute
    operands: tuple[Attribute, ...] = ()  # their element types
    predicate: Attribute | None = None  # the only property that changes a result: a look-up's is its table

    @staticmethod
    def of(op: Operation) -> Kind:
        types = tuple(map(element_of, op.operand_types))
        return Kind(op.name, element_of(op.results[0].type), types, op.properties.get(_property_name(op.name)))

    def build(self, builder: TensorBuilder, operands: Sequence[SSAValue]) -> SSAValue:
        properties = {} if self.predicate is None else {_property_name(self.name): self.predicate}
        return builder.elementwise(self.name, operands, self.element, properties)


def _property_name(name: str) -> str:
    return "table" if name == LookupOp.name else "predicate"


_COPY = Kind(COPY, i64)


@dataclass(slots=True, eq=False)
class Node:
    """Elements of one kind, with consecutive ids: a tensor, a constant, a copy, or an op in every iteration."""

    kind: Kind
    size: int
    location: Location | None = None
    operands: Array | tuple[int, ...] = ()  # `[place, operand]`, or a tuple for a single element
    value: SSAValue | None = None  # of a tensor, and of a constant once it is written out
    restricted: bool = False  # of a tensor
    constant: Array | None = None
    stored_at: tuple[Shape, Array | int] | None = None  # of a copy: the shape of its tensor, and its places there
    computed_as: Array | int | None = None  # the ids of the tensors' elements that hold it already, or HOLE


class Graph:
    """The nodes that have been recorded, in order. The first is the constant whose id is `ZERO`."""

    def __init__(self) -> None:
        self.nodes = [Node(Kind(CONSTANT, i64), 1, constant=np.zeros((), np.int64))]
        self.location: Location | None = None
        # Rounding or comparing makes a whole of a float's last bit, so then even long public sums keep their order.
        self.keeps_order = False
        self._tensors: dict[SSAValue, int] = {}
        self._scalars: dict[tuple[Attribute, bytes], int] = {}

    def note_op(self, name: str) -> None:
        """Sets `keeps_order` if the op rounds. Every op of the program passes here, whether it is recorded or not."""
        self.keeps_order |= name in _ROUNDING_OPS

    def add(self, node: Node, shape: Shape) -> Array:
        self.nodes.append(node)
        return _node_ids(len(self.nodes) - 1, node.size, shape)

    def tensor(self, value: SSAValue, restricted: bool) -> Array:
        """Returns the element ids of a value that is computed already."""
        shape = shape_of(value.type)
        return _node_ids(self.first_id(value, restricted) >> PLACE_BITS, math.prod(shape), shape)

    def first_id(self, value: SSAValue, restricted: bool) -> int:
        if value not in self._tensors:
            self._tensors[value] = len(self.nodes)
            self.nodes.append(_tensor_node(value, restricted))
        return self._tensors[value] << PLACE_BITS

    def constant(self, values: Array, element: Attribute) -> Array:
        if values.size == 1:
            number = self._scalars.setdefault((element, widen(values).tobytes()), len(self.nodes))
            if number < len(self.nodes):
                return _node_ids(number, 1, values.shape)
        return self.add(Node(Kind(CONSTANT, element), values.size, constant=values), values.shape)

    def apply(self, kind: Kind, operands: Sequence[Array]) -> Array:
        """Records an elementwise op, and returns the ids of its results. The operands broadcast."""
        if not any(operand.ndim for operand in operands):
            return self.add(Node(kind, 1, self.location, tuple(map(int, operands))), ())
        return self.combine(kind, np.stack(np.broadcast_arrays(*operands), axis=-1))

    def combine(self, kind: Kind, operands: Array) -> Array:
        """Records an op whose operands lie along the last axis. An addition takes any number of them."""
        rows = operands.reshape(-1, operands.shape[-1])
        return self.add(Node(kind, len(rows), self.location, rows), operands.shape[:-1])

    def contract(
        self, factors: Sequence[Array], labels: Sequence[Sequence[int]], sizes: Shape, kept: int, element: Attribute
    ) -> Array:
        """Records a sum of products over all but the first `kept` loops. Each factor's last axis lists its elements."""
        grid = np.indices(sizes, sparse=True)
        terms = []
        for factor, factor_labels in zip(factors, labels, strict=True):
            places = element_numbers(tuple(sizes[loop] for loop in factor_labels))[
                tuple(grid[loop] for loop in factor_labels)
            ]
            terms.append(factor[..., np.broadcast_to(places, sizes)])
        add, mul = (Kind(ARITHMETIC[kind][is_float(element)], element, (element, element)) for kind in ("add", "mul"))
        products = self.apply(mul, terms) if len(terms) == 2 else terms[0]
        return self.combine(add, products.reshape(*products.shape[: -len(sizes)], math.prod(sizes[:kept]), -1))

    def record_store(self, ids: Array, shape: Shape, places: Array) -> Array:
        """Records that the elements are stored at these places of a tensor, and returns their new ids.

        They will be computed right there.
        """
        if ids.size == places.size == 1:
            return self.add(Node(_COPY, 1, None, (ids.item(),), stored_at=(shape, places.item())), ids.shape)
        ids, places = np.broadcast_arrays(ids, places)
        copies = self.combine(_COPY, ids[..., None])
        self.nodes[-1].stored_at = (shape, places.ravel())
        return copies

    def placeholders(self, shape: Shape) -> Array:
        """Returns the ids of new elements that `resolve` will equate with others."""
        return self.add(Node(_COPY, math.prod(shape)), shape)

    def resolve(self, placeholders: Array, ids: Array) -> None:
        node = self.nodes[int(placeholders.flat[0]) >> PLACE_BITS]
        node.operands = np.broadcast_to(ids, placeholders.shape).reshape(-1, 1)

    def resolve_to_value(self, placeholders: Array, value: SSAValue, restricted: bool) -> None:
        """Resolves the placeholders to the elements of a value that is computed already."""
        number = int(placeholders.flat[0]) >> PLACE_BITS
        self.nodes[number] = _tensor_node(value, restricted)

    def free_nodes(self, start: int) -> None:
        """Frees the nodes from this one on. Nothing may still need them, unless they are tensors or constants."""
        for node in self.nodes[start:]:
            node.operands, node.stored_at, node.computed_as = (), None, None

    def constant_values(self, ids: Array) -> Array | None:
        """Returns the elements' values, or None unless all are constants."""
        if self.nodes[int(ids.flat[0]) >> PLACE_BITS].constant is None:
            return None
        parts = []
        for number, where in group_by_node(ids.ravel()):
            if (constant := self.nodes[number].constant) is None:
                return None
            parts.append((where, widen(constant.ravel()[ids.ravel()[where] & PLACE_MASK])))
        values = np.empty(ids.size, np.result_type(*{part.dtype for _, part in parts}))
        for where, part in parts:
            values[where] = part
        return values.reshape(ids.shape)


def node_numbers(ids: Array) -> list[int]:
    """Returns the numbers of the nodes that the elements belong to, in order."""
    if ids.size == 1:
        return [int(ids.flat[0]) >> PLACE_BITS]
    least, most = int(ids.min()) >> PLACE_BITS, int(ids.max()) >> PLACE_BITS
    if least == most:
        return [least]
    numbers: list[int] = (np.flatnonzero(np.bincount((ids.ravel() >> PLACE_BITS) - least)) + least).tolist()
    return numbers


def group_by_node(ids: Array) -> list[tuple[int, Array | slice]]:
    """Returns each node that a flat array of ids refers to, and where."""
    if len(numbers := node_numbers(ids)) == 1:
        return [(numbers[0], slice(None))]
    order = np.argsort(ids >> PLACE_BITS, kind="stable")
    ends = np.searchsorted(ids[order] >> PLACE_BITS, numbers[1:])
    return list(zip(numbers, np.split(order, ends), strict=True))


def _tensor_node(value: SSAValue, restricted: bool) -> Node:
    constant, size = constant_of(value), size_of(value.type)
    kind = Kind(TENSOR if constant is None else CONSTANT, element_of(value.type))
    return Node(kind, size, value=value, restricted=restricted and constant is None, constant=constant)


def _node_ids(number: int, size: int, shape: Shape) -> Array:
    first = number << PLACE_BITS
    return np.arange(first, first + size).reshape(shape) if shape else np.asarray(first)
