"""The part of an `rlwe` function that runs in the clear: it computes the tables that become plaintexts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.functions import locate_errors_at
from slotwise.compiler.ir.dialects.rlwe_types import is_encrypted
from slotwise.compiler.ir.dialects.values import location_of
from slotwise.compiler.ir.evaluate.interpreter import evaluate_op
from slotwise.compiler.ir.evaluate.walk import walk
from slotwise.errors import InputError

T = TypeVar("T")


class Tables:
    """Tables are numbered in the order of their `rlwe.encode` ops, and their rows come already rotated."""

    def __init__(self, function: FuncOp) -> None:
        self._ops = list(function.body.block.ops)
        self._arguments = [argument for argument in function.args if not is_encrypted(argument.type)]
        self.encodes = rlwe.encode_ops(function)
        late: set[SSAValue] = set(self._arguments)
        for op in self._ops:
            if late.intersection(op.operands):
                late.update(op.results)
        self.late = [number for number, op in enumerate(self.encodes) if op.result in late]

    @cached_property
    def fixed(self) -> dict[int, Array]:
        """The tables that are known at compile time."""
        return self._require_finite(self._run(sorted(set(range(len(self.encodes))).difference(self.late)), {}, _step))

    def compute_late(self, public: Sequence[Array]) -> dict[int, Array]:
        """Returns the tables that depend on the public arguments."""
        return self._require_finite(self.run_late(public, _step)) if self.late else {}

    def run_late(self, public: Sequence[T], step: Callable[[Operation, list[T]], Sequence[T]]) -> dict[int, T]:
        return self._run(self.late, dict(zip(self._arguments, public, strict=True)), step)

    def _run(
        self, numbers: list[int], values: dict[SSAValue, T], step: Callable[[Operation, list[T]], Sequence[T]]
    ) -> dict[int, T]:
        wanted = [self.encodes[number].result for number in numbers]
        needed: set[SSAValue] = set(wanted)
        ops = []
        for op in reversed(self._ops if numbers else []):
            if needed.intersection(op.results):
                needed.update(op.operands)
                ops.append(op)
        return dict(zip(numbers, walk(ops[::-1], values, step, wanted), strict=True))

    def _require_finite(self, tables: dict[int, Array]) -> dict[int, Array]:
        for number, table in tables.items():
            if not np.isfinite(table).all():
                raise InputError(
                    "a public value here is NaN or infinite",
                    "Check the public arguments: only finite numbers can meet a secret value.",
                    location_of(self.encodes[number]),
                )
        return tables


def _step(op: Operation, operands: list[Array]) -> list[Array]:
    with locate_errors_at(op):
        return evaluate_op(op, operands)
