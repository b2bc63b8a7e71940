"""Writes `slots` ops, each at most once, and tracks which slots are known to be zero.

That knowledge is what lets a kernel go without a mask, and so without a level. A vector's *support* marks the slots
that may be other than zero. If that of `x` is the first 4 of 8 slots, `x + rotate(x, 4)` copies it with no mask.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import xxhash
from xdsl.dialects.builtin import i8
from xdsl.ir import Block, Operation, SSAValue

from slotwise.base.arrays import Array, rotate_left
from slotwise.base.limits import PLAINTEXT_NUMBERS, plaintexts_error
from slotwise.compiler.analysis.linear_map import MOST_BARE_ROTATIONS
from slotwise.compiler.does_not_fit import DoesNotFit, Reason
from slotwise.compiler.ir.building.folding import constant_of, constant_op
from slotwise.compiler.ir.dialects import slots
from slotwise.compiler.ir.dialects.tensor_ext import GatherOp
from slotwise.compiler.ir.dialects.values import element_of, location_attribute, shaped_type
from slotwise.compiler.layout import linear_kernel
from slotwise.compiler.pack.op_order import append_in_order
from slotwise.errors import Location
from slotwise.fhe.packing import repeat_period

_MOST_ZERO_SLOTS = 8


@dataclass(frozen=True, eq=False)
class Vector:
    """A vector of slots, and which of them may be other than zero. A vector of zeros has no value."""

    value: SSAValue | None
    support: Array

    def find_zero_slots(self) -> tuple[int, ...]:
        """Returns a few slots outside the support, all within one of its periods."""
        support = self.support
        while len(support) > 1 and (support == rotate_left(support, len(support) // 2)).all():
            support = support[: len(support) // 2]
        return tuple(np.flatnonzero(~support)[:_MOST_ZERO_SLOTS].tolist())


class SlotBuilder:
    """Builds ops on vectors of `count` slots. They belong to no block until `finish` appends those in use."""

    def __init__(self, count: int, any_input: SSAValue) -> None:
        self.count = count
        self.location: Location | None = None
        self.zero = Vector(None, np.zeros(count, bool))
        # Set once the plaintexts pass their limit. No more are made then, so what is built after that is of no use.
        self.failure: DoesNotFit | None = None
        self._any_input = any_input
        self._ops: dict[Hashable, Operation] = {}
        self.table_entries = 0

    def value(self, vector: Vector) -> SSAValue:
        """Returns the vector's SSA value. For a vector of zeros, that is an input times 0."""
        return vector.value or self.emit(slots.MulIntegerOp(self._any_input, 0))

    def add(self, a: Vector, b: Vector) -> Vector:
        if a.value is None or b.value is None:
            return b if a.value is None else a
        return Vector(self.emit(slots.AddOp(a.value, b.value)), a.support | b.support)

    def sub(self, a: Vector, b: Vector) -> Vector:
        if a.value is None or b.value is None:
            return self.add(a, self.mul_integer(b, -1))
        if a.value is b.value:
            return self.zero
        return Vector(self.emit(slots.SubOp(a.value, b.value)), a.support | b.support)

    def mul(self, a: Vector, b: Vector) -> Vector:
        if a.value is None or b.value is None:
            return self.zero
        return Vector(self.emit(slots.MulOp(a.value, b.value)), a.support & b.support)

    def mul_integer(self, a: Vector, amount: int) -> Vector:
        if a.value is None or amount == 0:
            return self.zero
        return a if amount == 1 else Vector(self.emit(slots.MulIntegerOp(a.value, amount)), a.support)

    def rotate(self, a: Vector, shift: int) -> Vector:
        if a.value is None or not shift % self.count:
            return a
        return Vector(self.emit(slots.RotateOp(a.value, shift % self.count)), rotate_left(a.support, shift))

    def add_public(self, a: Vector, public: SSAValue, index: Array, subtract: bool = False) -> Vector:
        """Adds `public.flat[index[slot]]` to each slot of a period."""
        if index.max() < 0 or (table := self._emit_table(public, index[None])) is None:
            return a
        op = (slots.SubPlainOp if subtract else slots.AddPlainOp)(self.value(a), table)
        return Vector(self.emit(op), a.support | repeat_period(index >= 0, self.count))

    def mul_public(self, a: Vector, public: SSAValue | None, index: Array) -> Vector:
        """Multiplies each slot of a period by `public.flat[index[slot]]`."""
        zero = np.zeros(1, np.int64)
        return self._emit_diagonals({0: a}, zero, zero, index[None], public)

    def emit_kernel(
        self, block: linear_kernel.OutputKernel, vectors: Mapping[int, Vector], weights: SSAValue | None, last: int
    ) -> Vector:
        """Emits one output ciphertext of the linear kernel.

        If it needs plaintexts, the rotation by `last` follows them.
        """
        shifts, factors = np.unique(block.shifts), None
        if np.count_nonzero(shifts) <= MOST_BARE_ROTATIONS:
            constants = np.ones(1) if weights is None else constant_of(weights)
            factors = None if constants is None else block.integer_weights(constants)
        if factors is not None and not block.needs_masks({n: vectors[n].support for n in block.sources.tolist()}):
            result = self.zero
            for shift in shifts.tolist():
                rows = np.flatnonzero(block.shifts == shift)
                alike = [self.mul_integer(vectors[block.sources[row]], factors[row]) for row in rows]
                result = self.add(result, self.rotate(reduce(self.add, alike), shift))
        else:
            table = rotate_left(block.table, -last) if last else block.table
            result = self._emit_diagonals(vectors, block.sources, (block.shifts - last) % self.count, table, weights)
            result = self.rotate(result, last)
        for shift in block.folds:
            result = self.add(result, self.rotate(result, shift))
        return result

    def check_table_limit(self, more: float) -> None:
        """Fails if the tables so far pass their limit, or would pass it twice over with about so many more entries."""
        if max(self.table_entries, (self.table_entries + more) / 2) > PLAINTEXT_NUMBERS:
            self.failure = self.failure or DoesNotFit(Reason.LIMIT, plaintexts_error(PLAINTEXT_NUMBERS, self.location))

    def emit(self, op: Operation) -> SSAValue:
        """Returns the op's result, or that of an equal op that was emitted before."""
        key = (op.name, *op.operands, *op.properties.items(), *op.result_types)
        return self._intern(key, op)

    def finish(self, block: Block, results: Sequence[SSAValue], kept: Collection[SSAValue]) -> None:
        """Appends the ops that the results need. `kept` are the inputs that a server reads as they are needed."""
        append_in_order(block, results, kept)
        for op in self._ops.values():
            if op.parent is None:
                op.drop_all_references()

    def _emit_diagonals(
        self, vectors: Mapping[int, Vector], sources: Array, shifts: Array, table: Array, weights: SSAValue | None
    ) -> Vector:
        """Emits a `slots.linear_transform`, without the diagonals that meet only zeros."""
        support, rows = self.zero.support, []
        for row, (source, shift) in enumerate(zip(sources.tolist(), shifts.tolist(), strict=True)):
            reached = rotate_left(vectors[source].support, shift) & repeat_period(table[row] >= 0, self.count)
            if reached.any():
                support = support | reached
                rows.append(row)
        if not rows:
            return self.zero
        table = table if len(rows) == len(table) else table[rows]
        if weights is not None and constant_of(weights) is not None and not shifts[rows].any():
            table = self._narrow_to_scalars(table, (vectors[source].support for source in sources[rows].tolist()))
        if (diagonals := self._emit_table(weights, table)) is None:
            return self.zero
        used, sources = np.unique(sources[rows], return_inverse=True)
        inputs = [self.value(vectors[source]) for source in used.tolist()]
        op = slots.LinearTransformOp(diagonals, inputs, sources, shifts[rows])
        return Vector(self.emit(op), support)

    def _narrow_to_scalars(self, table: Array, supports: Iterable[Array]) -> Array:
        """Returns one column, if each diagonal has one weight wherever its source may be other than zero.

        So it is with the rows of a batch in the slots. A scalar needs no plaintext to be kept.
        """
        firsts = table.max(axis=1, keepdims=True)
        pairs = zip(supports, table, firsts, strict=True)
        differs = any((support & repeat_period(row != first, self.count)).any() for support, row, first in pairs)
        return table if differs else firsts

    def _emit_table(self, public: SSAValue | None, index: Array) -> SSAValue | None:
        """Returns the table `public.flat[index]`, or None if it would pass the limit on plaintexts.

        It is evaluated late. Without `public` it is a table of masks.
        """
        key = (public, index.shape, xxhash.xxh3_128_digest(np.ascontiguousarray(index, np.int32).data))
        if key in self._ops:
            return self._ops[key].results[0]
        self.table_entries += index.size
        self.check_table_limit(0)
        if self.failure:
            return None
        if public is None:
            return self._intern(key, constant_op(index >= 0, shaped_type(index.shape, i8)))
        return self._intern(key, GatherOp([public], index, shaped_type(index.shape, element_of(public.type))))

    def _intern(self, key: Hashable, op: Operation) -> SSAValue:
        if (first := self._ops.setdefault(key, op)) is op:
            op.location = location_attribute(self.location)
        else:
            op.drop_all_references()
        return first.results[0]
