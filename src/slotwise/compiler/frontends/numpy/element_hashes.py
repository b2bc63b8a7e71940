"""Hashes how each element of a function's results is computed, from which elements of its arguments and constants.

Elements with one hash are the same expression, whatever the shapes of the arrays that they were traced in.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import reduce

import numpy as np
from xdsl.ir import Attribute, SSAValue

from slotwise.base.arrays import Array, Shape, element_numbers, widen
from slotwise.compiler.frontends.numpy.tape import Tape, Value
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.vectorize.graph import PLACE_BITS, PLACE_MASK, ZERO, group_by_node

_ODD = np.uint64(0x9E3779B97F4A7C15)


class HashingTape(Tape):
    """A tape that hashes each op as it is recorded, before the vectoriser can reorder any."""

    def __init__(self, builder: TensorBuilder) -> None:
        super().__init__(builder)
        self._hashes: dict[int, Array] = {ZERO: _mix("constant", np.zeros(1, np.uint64))}  # by node
        self.size = 0  # the elements of all nodes

    def hashes_of(self, value: Value) -> Array:
        ids, hashes = value.ids.ravel(), np.empty(value.ids.size, np.uint64)
        for number, where in group_by_node(ids):
            hashes[where] = self._hashes[number][ids[where] & PLACE_MASK]
        return hashes.reshape(value.ids.shape)

    def argument(self, value: SSAValue) -> Value:
        result = super().argument(value)
        return self._keep(result, ("argument", len(self._hashes)), element_numbers(result.ids.shape))

    def constant(self, values: Array, element: Attribute) -> Value:
        return self._keep(super().constant(values, element), "constant", widen(values).view(np.uint64))

    def elementwise(
        self, name: str, operands: Sequence[Value], element: Attribute | None = None, predicate: Attribute | None = None
    ) -> Value:
        result = super().elementwise(name, operands, element, predicate)
        joined = reduce(lambda first, second: _mix("operand", first) ^ second, map(self.hashes_of, operands))
        return self._keep(result, (name, result.element, predicate), joined)

    def contract(self, factors: Sequence[Value], labels: Sequence[Sequence[int]], kept: Sequence[int]) -> Value:
        total = _hash_sum([*map(self.hashes_of, factors)], labels, kept)
        return self._keep(super().contract(factors, labels, kept), ("contract", len(factors)), total)

    def contract_table(self, table: Array, value: Value, labels: Sequence[Sequence[int]], kept: Sequence[int]) -> Value:
        total = _hash_sum([_mix("constant", widen(table).view(np.uint64)), self.hashes_of(value)], labels, kept)
        return self._keep(super().contract_table(table, value, labels, kept), ("contract", 2), total)

    def product(self, name: str, value: Value, axes: Sequence[int]) -> Value:
        return self._keep(super().product(name, value, axes), name, self.hashes_of(value).sum(tuple(axes)))

    def sort(self, value: Value, indices: bool) -> Value:
        places = _mix("place", np.arange(value.ids.shape[-1]))
        rows = _mix("element", self.hashes_of(value) ^ places).sum(-1, keepdims=True)
        return self._keep(super().sort(value, indices), ("sort", indices), rows ^ places)

    def strip_wraps(self, value: Value, bits: int) -> Value:
        return value

    def record_store(self, ids: Array, shape: Shape, places: Array) -> Array:
        return ids

    def _keep(self, result: Value, salt: Hashable, numbers: Array) -> Value:
        """Gives the result's elements their hashes, unless the op only handed back earlier ones."""
        self._hashes.setdefault(int(result.ids.flat[0]) >> PLACE_BITS, _mix(salt, numbers).ravel())
        self.size += result.ids.size
        return result


def _hash_sum(factors: Sequence[Array], labels: Sequence[Sequence[int]], kept: Sequence[int]) -> Array:
    loops = list(dict.fromkeys(loop for each in labels for loop in each))
    operands: list[Array | list[int]] = []
    for hashes, each in zip(factors, labels, strict=True):
        operands += [hashes | np.uint64(1), [*map(loops.index, each)]]
    return np.asarray(np.einsum(*operands, [*map(loops.index, kept)]))


def _mix(salt: Hashable, numbers: Array) -> Array:
    """Scrambles 64-bit numbers one to one, in a way that depends on the salt."""
    mixed = np.array(numbers, np.uint64, order="C", ndmin=1) + np.uint64(hash(salt) % 2**64)
    for _ in range(3):
        mixed ^= mixed >> np.uint64(31)
        mixed *= _ODD
    return mixed.reshape(np.shape(numbers))
