"""The part of an `rlwe` function that runs in the clear: it computes the tables that become plaintexts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np
from xdsl.dialects.arith import ConstantOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.functions import locate_errors_at
from slotwise.compiler.ir.dialects.rlwe_types import is_encrypted
from slotwise.compiler.ir.dialects.tensor_ext import GatherOp
from slotwise.compiler.ir.dialects.values import location_of, to_array
from slotwise.compiler.ir.evaluate.interpreter import evaluate_op
from slotwise.compiler.ir.evaluate.walk import walk
from slotwise.errors import InputError

T = TypeVar("T")

_KEPT_BYTES = 1 << 26


class PlaintextTables:
    """Computes the tables that a function encodes as plaintexts.

    A table is *fixed* if it is known at compile time, and *late* if it depends on a public argument. Tables are
    numbered in the order of their `rlwe.encode` ops, and their rows come already rotated.
    """

    def __init__(self, function: FuncOp) -> None:
        self._arguments = [argument for argument in function.args if not is_encrypted(argument.type)]
        self.encodes = rlwe.encode_ops(function)
        late: set[SSAValue] = set(self._arguments)
        for op in function.body.block.ops if late else ():
            if late.intersection(op.operands):
                late.update(op.results)
        self.late = [number for number, op in enumerate(self.encodes) if op.result in late]

    @cached_property
    def fixed(self) -> Mapping[int, Array]:
        """The tables that are known at compile time. Each keeps its constant's dtype, so a mask takes little room."""
        late = set(self.late)
        return _FixedTables({number: op for number, op in enumerate(self.encodes) if number not in late})

    def compute_late(self, public: Sequence[Array]) -> dict[int, Array]:
        """Returns the tables that depend on the public arguments."""
        tables = self.run_late(public, _step) if self.late else {}
        return {number: _require_finite(table, self.encodes[number]) for number, table in tables.items()}

    def run_late(self, public: Sequence[T], step: Callable[[Operation, list[T]], Sequence[T]]) -> dict[int, T]:
        """Returns the late tables as `step` computes them, which may be on arrays or on intervals."""
        wanted = [self.encodes[number].result for number in self.late]
        values: dict[SSAValue, T] = dict(zip(self._arguments, public, strict=True))
        return dict(zip(self.late, walk(_list_needed_ops(wanted), values, step, wanted), strict=True))


class _FixedTables(Mapping[int, Array]):
    """Evaluates each table when it is read, and keeps only the first few. So large weights are held just once."""

    def __init__(self, encodes: Mapping[int, rlwe.EncodeOp]) -> None:
        self._encodes, self._kept, self._room = encodes, dict[int, Array](), _KEPT_BYTES

    def __getitem__(self, number: int) -> Array:
        if (table := self._kept.get(number)) is None:
            table = _require_finite(_evaluate_fixed(self._encodes[number]), self._encodes[number])
            if table.nbytes <= self._room:
                self._kept[number], self._room = table, self._room - table.nbytes
        return table

    def __contains__(self, number: object) -> bool:
        return number in self._encodes

    def __iter__(self) -> Iterator[int]:
        return iter(self._encodes)

    def __len__(self) -> int:
        return len(self._encodes)


def _evaluate_fixed(encode: rlwe.EncodeOp) -> Array:
    ops = _list_needed_ops([encode.result])
    only_moves = all(isinstance(op, ConstantOp | GatherOp | rlwe.EncodeOp) for op in ops)

    def step(op: Operation, operands: list[Array]) -> list[Array]:
        if only_moves and isinstance(op, ConstantOp) and (values := to_array(op.value)).dtype.kind in "if":
            return [values]
        return _step(op, operands)

    return walk(ops, {}, step, [encode.result])[0]


def _list_needed_ops(wanted: Sequence[SSAValue]) -> list[Operation]:
    """Returns the ops that compute the values, each after those that it reads."""
    ops: dict[Operation, None] = {}
    stack = [(value.owner, False) for value in reversed(wanted)]
    while stack:
        op, is_ready = stack.pop()
        if isinstance(op, Operation) and op not in ops:
            if is_ready:
                ops[op] = None
            else:
                stack += [(op, True), *((operand.owner, False) for operand in op.operands)]
    return list(ops)


def _require_finite(table: Array, encode: Operation) -> Array:
    if table.dtype.kind == "f" and not np.isfinite(table).all():
        raise InputError(
            "a public value here is NaN or infinite",
            "Check the public arguments: only finite numbers can meet a secret value.",
            location_of(encode),
        )
    return table


def _step(op: Operation, operands: list[Array]) -> list[Array]:
    with locate_errors_at(op):
        return evaluate_op(op, operands)
