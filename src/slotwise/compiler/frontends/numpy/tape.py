"""Records the ops of a traced function, and emits them as IR once it is clear which ones belong to loops.

Ops on single elements are vectorised, like the body of an MLIR loop. So are small ops that one place in the user's code
repeats, as in a loop over rows. Every other op is written as it is.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from xdsl.dialects.builtin import IntegerType, i64
from xdsl.ir import Attribute, Operation, SSAValue

from slotwise.base.arrays import Array, Shape, compact, element_numbers
from slotwise.base.limits import (
    ELEMENT_OPS,
    TRACED_ELEMENTS,
    UNROLLED_OPS,
    require_shape,
    require_terms,
    unrolling_error,
)
from slotwise.compiler.frontends.numpy.long_loops import UnrollingForecast
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.building.folding import constant_of
from slotwise.compiler.ir.dialects.tensor_ext import SortOp, find_loop_sizes
from slotwise.compiler.ir.dialects.values import element_of, shaped_type
from slotwise.compiler.vectorize.emitter import Emitter
from slotwise.compiler.vectorize.graph import HOLE, PLACE_BITS, PLACE_MASK, Graph, Kind, node_numbers
from slotwise.compiler.vectorize.vectorize_graph import vectorize
from slotwise.errors import Location, call_stack, caller, locating

T = TypeVar("T")
SpecialValue = Literal["NaN", "infinity"]

_FEWEST_REPEATS = 4
MOST_REPEATED_TERMS = 1 << 22
_LAYER_TERMS = 1 << 10  # smaller products in a row may be a filter, which is best solved as a whole
_CHUNK_SIZE = 1 << 20
_MOST_STORED = 1 << 12  # a larger write is not part of a loop over elements or rows


class Value(NamedTuple):
    """A tensor on a tape: the ids of its elements in the tape's `Graph`, and their type."""

    ids: Array
    element: Attribute


class _IdRange(NamedTuple):
    """A value whose ids are consecutive, which is kept without them."""

    first: int
    shape: Shape
    element: Attribute

    @staticmethod
    def shrink(value: Value) -> Value | _IdRange:
        ids, first = value.ids, int(value.ids.flat[0])
        chunks = (slice(start, start + _CHUNK_SIZE) for start in range(0, ids.size, _CHUNK_SIZE))
        flat = ids.ravel() if ids.flat[-1] == first + ids.size - 1 else None
        is_run = flat is not None and all(
            np.array_equal(part := flat[chunk], element_numbers(part.shape, first + chunk.start)) for chunk in chunks
        )
        return _IdRange(first, ids.shape, value.element) if is_run else value

    @property
    def ids(self) -> Array:
        return element_numbers(self.shape, self.first)


@dataclass
class _CallSite:
    """One place in the user's code, reached by one call stack, in one layer: a network's layers are no batch."""

    calls: set[int] = field(default_factory=set)
    terms: int = 0


@dataclass(frozen=True, eq=False)
class _DeferredOp:
    """An op on tensors that is not emitted yet. `build` writes it whole, and `record` hands it to the vectoriser."""

    result: _IdRange
    operands: Sequence[Value | _IdRange]
    build: Callable[[list[SSAValue]], SSAValue]
    record: Callable[[], Array] | None
    site: _CallSite
    location: Location | None


class Tape:
    """The ops of one trace, and what is known of their results, such as which are secret."""

    def __init__(self, builder: TensorBuilder) -> None:
        self.builder, self._graph = builder, Graph()
        self._emitter = Emitter(self._graph, builder)
        self._secret: set[int] = set()  # nodes
        self._run_time: set[int] = set()  # the public nodes that depend on an argument
        self._steps: list[_DeferredOp] = []
        self._sites: dict[Hashable, _CallSite] = {}
        self._layers: dict[int, int] = {}  # by node: the most large contracts on a path to it
        self._calls, self._in_call = 0, False
        self._deferred, self._elements = 0, 0  # the steps so far, and the elements of their results
        self._tensor_ops, self._element_ops = (
            UnrollingForecast(UNROLLED_OPS, "ops"),
            UnrollingForecast(ELEMENT_OPS, "ops on elements"),
        )
        self.infinities: dict[float, Array] = {}  # the ids of the constants that are inf, and of those that are -inf
        self.wrapped_scalars: dict[tuple[int, np.dtype[Any]], Value] = {}  # a single secret, wrapped to a dtype
        self.is_finite = True  # nothing so far can give NaN or infinity
        # The ids that must hold no such value, by the function that reads them and its line.
        self.ruled_out: dict[tuple[SpecialValue, str, Location | None], list[Array]] = {}
        self._signed_zeros: set[int] = set()  # the nodes that may hold a -0.0 of the program's own making

    def call(self, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Runs one call from the user's code into a traced array. The calls that it makes in turn are not a loop's."""
        if self._in_call:
            return work(*args, **kwargs)
        self._graph.location, self._in_call = caller(), True
        self._calls += 1
        try:
            if len(self._graph.nodes) > ELEMENT_OPS:
                raise unrolling_error(ELEMENT_OPS, "ops on elements")
            return work(*args, **kwargs)
        finally:
            self._in_call = False

    def call_back(self, function: Callable[[], T]) -> T:
        """Runs a function of the user's from within a call."""
        location, self._in_call = self._graph.location, False
        try:
            return function()
        finally:
            self._graph.location, self._in_call = location, True

    def argument(self, value: SSAValue) -> Value:
        secret = value in self.builder.secrets
        (self._secret if secret else self._run_time).add(len(self._graph.nodes))
        return Value(self._graph.tensor(value, secret), element_of(value.type))

    def constant(self, values: Array, element: Attribute) -> Value:
        """Records a constant. The values are copied, since the user may write to them later."""
        ids = self._graph.constant(values.copy(), element)
        if values.dtype.kind == "f" and not values.all() and np.signbit(values[values == 0]).any():
            self.mark_signed_zeros(ids)
        if not np.isfinite(values).all():
            self.is_finite = False
            for end in (np.inf, -np.inf):
                self.infinities[end] = np.append(self.infinities.get(end, HOLE), ids[values == end])
        return Value(ids, element)

    def is_secret(self, ids: Array) -> bool:
        if not ids.ndim:
            return int(ids) >> PLACE_BITS in self._secret
        return bool(ids.size) and not self._secret.isdisjoint(node_numbers(compact(ids)))

    def is_constant(self, value: Value) -> bool:
        return not self.is_secret(value.ids) and self._run_time.isdisjoint(node_numbers(value.ids))

    def constant_of(self, value: Value) -> Array | None:
        """Returns the value, if it is computed from constants alone."""
        if not self.is_constant(value):
            return None
        if (constant := self._graph.constant_values(value.ids)) is not None:
            return constant
        return constant_of(self.emit([value], self._graph.location)[0])

    def peek_constant(self, value: Value) -> Array | None:
        """Returns the value if it is a constant as it stands. Unlike `constant_of`, this never emits an op."""
        if value.ids.ndim:
            return self._graph.constant_values(value.ids)
        constant = self._graph.nodes[int(value.ids) >> PLACE_BITS].constant
        return None if constant is None else np.asarray(constant.flat[int(value.ids) & PLACE_MASK])

    def note_ruled_out(self, special: SpecialValue, name: str, value: Value) -> None:
        self.ruled_out.setdefault((special, name, self._graph.location), []).append(value.ids.ravel())

    def mark_signed_zeros(self, ids: Array) -> None:
        """Notes that a new constant or result may hold -0.0. So then may what is moved or chosen from it."""
        self._signed_zeros.add(int(ids.flat[0]) >> PLACE_BITS)

    def may_hold_signed_zero(self, value: Value) -> bool:
        return bool(self._signed_zeros) and not self._signed_zeros.isdisjoint(node_numbers(value.ids))

    def is_same(self, a: Value, b: Value) -> bool:
        """Returns whether the two are computed in the same way from the same values."""
        if a.ids.shape != b.ids.shape or self.is_secret(a.ids) != self.is_secret(b.ids):
            return False
        return bool((a.ids == b.ids).all()) or _are_equivalent(*self.emit([a, b], self._graph.location))

    def elementwise(
        self, name: str, operands: Sequence[Value], element: Attribute | None = None, predicate: Attribute | None = None
    ) -> Value:
        """Records an elementwise op.

        The operands broadcast as in NumPy. The result's element type defaults to the last operand's.
        """
        graph, (ids, types) = self._graph, zip(*operands, strict=True)
        kind = Kind(name, element or types[-1], types, predicate)
        graph.note_op(name)
        self.is_finite &= name == "math.fma" or not (name.startswith("math.") or name == "arith.divf")
        if name == "arith.select" and any(map(self.may_hold_signed_zero, operands)):
            self._signed_zeros.add(len(graph.nodes))
        if not any(each.ndim for each in ids):
            self._element_ops.note_op()
            return self._propagate_dependence(Value(graph.apply(kind, ids), kind.element), operands)
        shape = np.broadcast_shapes(*(each.shape for each in ids))
        return self._defer(
            operands,
            shape,
            kind.element,
            math.prod(shape),
            lambda values: kind.build(self.builder, values),
            lambda: graph.apply(kind, ids),
        )

    def contract(self, factors: Sequence[Value], labels: Sequence[Sequence[int]], kept: Sequence[int]) -> Value:
        """Sums the product of one or two factors over the loops that are not kept."""
        sizes, element = find_loop_sizes((value.ids.shape for value in factors), labels), factors[0].element
        if len(factors) == 1 and sorted(labels[0]) == sorted(kept):
            return Value(factors[0].ids.transpose([labels[0].index(loop) for loop in kept]), element)
        order = list(dict.fromkeys([*kept, *sizes]))
        numbers = [[order.index(loop) for loop in loops] for loops in labels]
        trips = tuple(sizes[loop] for loop in order)
        if math.prod(trips[len(kept) :]) > 1:
            require_terms(math.prod(trips), sum(self.is_secret(factor.ids) for factor in factors))
        return self._defer(
            factors,
            trips[: len(kept)],
            element,
            math.prod(trips),
            lambda values: self.builder.contract(values, labels, kept),
            lambda: self._graph.contract(
                [factor.ids.ravel() for factor in factors], numbers, trips, len(kept), element
            ),
            is_layer=math.prod(trips) >= _LAYER_TERMS,
        )

    def contract_table(self, table: Array, value: Value, labels: Sequence[Sequence[int]], kept: Sequence[int]) -> Value:
        """Does what `contract` does with a finite constant and a value, but gives the constant's elements no ids.

        It has over `MOST_REPEATED_TERMS` of them, so the vectoriser would never read any.
        """
        sizes = find_loop_sizes((table.shape, value.ids.shape), labels)
        require_terms(math.prod(sizes.values()), self.is_secret(value.ids))
        copy = table.copy()  # since the user may write to it later

        def build(values: list[SSAValue]) -> SSAValue:
            return self.builder.contract([self.builder.constant(copy, value.element), *values], labels, kept)

        shape = tuple(sizes[loop] for loop in kept)
        return self._defer([value], shape, value.element, math.prod(sizes.values()), build, None, is_layer=True)

    def product(self, name: str, value: Value, axes: Sequence[int]) -> Value:
        shape = tuple(size for axis, size in enumerate(value.ids.shape) if axis not in axes)
        rows = np.moveaxis(value.ids, axes, range(-len(axes), 0)).reshape(*shape, -1)
        if rows.shape[-1] == 1:
            return Value(rows[..., 0], value.element)
        return self._defer(
            [value],
            shape,
            value.element,
            rows.size,
            lambda values: self.builder.reduce(name, values[0], axes),
            lambda: self._graph.combine(Kind(name, value.element), rows),
        )

    def sort(self, value: Value, indices: bool) -> Value:
        """Records a sort along the last axis."""

        def build(values: list[SSAValue]) -> SSAValue:
            return self.builder.append(SortOp(values[0], indices))

        return self._defer([value], value.ids.shape, i64 if indices else value.element, value.ids.size, build, None)

    def strip_wraps(self, value: Value, bits: int) -> Value:
        """Returns an integer that agrees with the value in its low `bits`, and whose terms are not wrapped first.

        NumPy widens `out[i]` in `out[i] += wider`, and then narrows the sum. Without that, a loop of these is one sum.
        """
        nodes = self._graph.nodes

        def strip(id: int, depth: int) -> int:
            node = nodes[id >> PLACE_BITS]
            if not isinstance(node.operands, tuple) or id >> PLACE_BITS not in self._secret:
                return id
            if node.kind.name in ("arith.extsi", "arith.extui"):
                narrow = nodes[node.operands[0] >> PLACE_BITS]
                enough = isinstance(type := narrow.kind.element, IntegerType) and type.bitwidth >= bits
                return int(narrow.operands[0]) if narrow.kind.name == "arith.trunci" and enough else id
            if not depth or node.kind.name not in ("arith.addi", "arith.subi"):
                return id
            if (operands := tuple(strip(each, depth - 1) for each in node.operands)) == node.operands:
                return id
            self._secret.add(len(nodes))
            return int(self._graph.add(replace(node, operands=operands, computed_as=None), ()))

        return value if value.ids.ndim else Value(np.asarray(strip(int(value.ids), 3)), value.element)

    def record_store(self, ids: Array, shape: Shape, places: Array) -> Array:
        """Records a write to these places of an array, and returns the ids to put there."""
        if ids.size > _MOST_STORED or not self._secret.issuperset(node_numbers(ids)):
            return ids
        self._secret.add(len(self._graph.nodes))
        return self._graph.record_store(ids, shape, places)

    def emit(self, values: Sequence[Value], location: Location | None) -> list[SSAValue]:
        """Emits the ops that the values need, and returns their SSA values."""
        graph, builder = self._graph, self.builder
        steps, self._steps = self._steps, []
        for step in steps:
            graph.location = builder.location = step.location
            ids = step.result.ids
            if step.record and len(step.site.calls) >= _FEWEST_REPEATS and step.site.terms <= MOST_REPEATED_TERMS:
                recorded = step.record().reshape(ids.shape)
                graph.resolve(
                    ids, graph.record_store(recorded, ids.shape, element_numbers(ids.shape)) if ids.ndim else recorded
                )
            else:
                with locating(step.location):
                    value = step.build(self._vectorize(step.operands))
                graph.resolve_to_value(ids, value, value in builder.secrets)
        graph.location = builder.location = location
        return self._vectorize(values)

    def _vectorize(self, values: Sequence[Value | _IdRange]) -> list[SSAValue]:
        whole = [self._find_whole(value) for value in values]
        rest = [Value(value.ids, value.element) for value, found in zip(values, whole, strict=True) if not found]
        types = [shaped_type(ids.shape, element) for ids, element in rest]
        emitted = iter(vectorize(self._emitter, [ids for ids, _ in rest], types))
        return [found or next(emitted) for found in whole]

    def _find_whole(self, value: Value | _IdRange) -> SSAValue | None:
        """Returns the secret tensor that a run is all of. A large argument is then read without its ids."""
        if not isinstance(value, _IdRange) or value.first & PLACE_MASK:
            return None
        node = self._graph.nodes[value.first >> PLACE_BITS]
        is_whole = node.restricted and node.value and node.value.type == shaped_type(value.shape, value.element)
        return node.value if is_whole else None

    def _defer(
        self,
        operands: Sequence[Value],
        shape: Shape,
        element: Attribute,
        terms: int,
        build: Callable[[list[SSAValue]], SSAValue],
        record: Callable[[], Array] | None,
        is_layer: bool = False,
    ) -> Value:
        require_shape(shape)
        self._tensor_ops.note_op()
        self._deferred, self._elements = self._deferred + 1, self._elements + math.prod(shape)
        if self._deferred > UNROLLED_OPS:
            raise unrolling_error(UNROLLED_OPS, "ops")
        if self._elements > TRACED_ELEMENTS:
            raise unrolling_error(TRACED_ELEMENTS, "computed elements")
        nodes = (number for operand in operands for number in node_numbers(operand.ids)) if self._layers else ()
        layer = max((self._layers.get(number, 0) for number in nodes), default=0) + is_layer
        site = self._sites.setdefault((call_stack(), layer), _CallSite())
        site.calls.add(self._calls)
        site.terms += terms
        if layer:
            self._layers[len(self._graph.nodes)] = layer
        result = Value(self._graph.placeholders(shape), element)
        kept: Sequence[Value | _IdRange] = operands
        if site.terms > MOST_REPEATED_TERMS:  # it will be written whole, and its ids would only take memory until then
            record, kept = None, [*map(_IdRange.shrink, operands)]
        run = _IdRange(int(result.ids.flat[0]), shape, element)
        self._steps.append(_DeferredOp(run, kept, build, record, site, self._graph.location))
        return self._propagate_dependence(result, operands)

    def _propagate_dependence(self, value: Value, operands: Sequence[Value]) -> Value:
        if any(self.is_secret(operand.ids) for operand in operands):
            self._secret.add(int(value.ids.flat[0]) >> PLACE_BITS)
        elif any(not self._run_time.isdisjoint(node_numbers(operand.ids)) for operand in operands):
            self._run_time.add(int(value.ids.flat[0]) >> PLACE_BITS)
        return value


def _are_equivalent(a: SSAValue, b: SSAValue) -> bool:
    pending, seen = [(a, b)], set()
    while pending:
        pair = pending.pop()
        if pair[0] is pair[1] or pair in seen:
            continue
        seen.add(pair)
        first, second = (value.owner for value in pair)
        if not (isinstance(first, Operation) and isinstance(second, Operation)):
            return False
        first_key, second_key = ((op.name, op.properties, op.result_types, len(op.operands)) for op in (first, second))
        if first_key != second_key:
            return False
        pending += zip(first.operands, second.operands, strict=True)
    return True
