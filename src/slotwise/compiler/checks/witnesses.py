"""Adds witnesses to a function in normal form, as results after its own.

A witness is a sum of terms that cannot be negative, one for each element of some values in between. So no term is
larger than the sum, and the client learns only that sum: one number for each row of a batch. Without a batch
the terms themselves become results, and `pack.totals` adds them up.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.checks import Witness, WitnessKind
from slotwise.compiler.analysis.row_index import RowIndex
from slotwise.compiler.analysis.rows import BatchAxis
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.building.folding import remove_dead
from slotwise.compiler.ir.building.results import set_results
from slotwise.compiler.ir.dialects.functions import only_generic, secret_values, terminator
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp
from slotwise.compiler.ir.dialects.values import location_of, shape_of

_TOTAL_LIMIT = 4.0  # a total is scaled down to this, about the size of a result, so that it asks for no more modulus


class Total(NamedTuple):
    """So many results of a function, whose elements are all added up when it is packed, and scaled by a factor."""

    terms: int
    factor: float


class PlannedWitness(NamedTuple):
    """A witness, and what it asks of the parameters."""

    witness: Witness
    tolerance: float  # the noise that it may have
    bound: float  # a proven one, or infinity
    total: Total | None  # without a batch. With one, the witness is a result as it stands.


class Term(NamedTuple):
    """What is added up, and the value that it speaks for, element by element."""

    value: SSAValue
    subject: SSAValue


class WitnessWriter:
    """Writes one witness. The caller makes its terms with `builder`, and then calls `finish`."""

    def __init__(self, function: FuncOp, batch: BatchAxis) -> None:
        self.builder, self.index = TensorBuilder(Block(), secret_values(function)), RowIndex(function, batch)
        self._function = function

    def move_to(self, subject: SSAValue) -> None:
        """Gives the ops that follow the source line of a value, so that `explain` charges that line for them."""
        self.builder.location = location_of(subject.owner if isinstance(subject.owner, Operation) else self._function)

    def finish(
        self, kind: WitnessKind, terms: Sequence[Term], limit: float, tolerance: float, bound: float = math.inf
    ) -> PlannedWitness:
        """Adds the terms' sum to the function's results. The client accepts a decrypted sum up to `limit`."""
        block, results = only_generic(self._function).body.block, [term.value for term in terms]
        total = None if self.index.rows else Total(len(terms), min(_TOTAL_LIMIT / limit, 1))
        if not total:
            results = [self.builder.broadcast(self._add_by_rows(terms), (self.index.rows,))]
        _insert_early(self.builder.block, block)
        set_results(self._function, [*terminator(block).operands, *results])
        factor = total.factor if total else 1.0
        return PlannedWitness(Witness(kind, limit * factor), tolerance * factor, bound * factor, total)

    def _add_by_rows(self, terms: Sequence[Term]) -> SSAValue:
        """Terms that share a layout are added before their elements are, which saves the rotations of all but one."""
        add, families = partial(self.builder.arithmetic, "add"), _number_families(self._function)
        groups: dict[tuple[object, bytes], list[Term]] = {}
        for term in terms:
            key = families.get(term.subject, term.subject), self.index.table_of(term.subject).tobytes()
            groups.setdefault(key, []).append(term)
        sums = [self._sum_rows(reduce(add, (term.value for term in each)), each[0].subject) for each in groups.values()]
        return reduce(add, sums)

    def _sum_rows(self, value: SSAValue, subject: SSAValue) -> SSAValue:
        builder, labels = self.builder, range(len(shape_of(value.type)))
        self.move_to(subject)
        if (axis := self.index.axis_of(subject)) is not None:
            return builder.contract([value], [labels], [axis])
        if len(table := self.index.table_of(subject)) == 1:
            return builder.contract([value], [labels], [])
        return builder.contract([builder.gather([value], table)], [range(2)], [0])


def _insert_early(new: Block, block: Block) -> None:
    """Moves each new op to just after its operands, so that the layout search prices it while it chooses theirs."""
    anchors = list(block.ops)
    places: dict[Operation | Block, int] = {op: place + 1 for place, op in enumerate(anchors)}
    for op in list(new.ops):
        places[op] = max((places.get(operand.owner, 0) for operand in op.operands), default=0)
        Rewriter.insert_op(new.detach_op(op), InsertPoint.before(anchors[places[op]]))


def _number_families(function: FuncOp) -> dict[SSAValue, int]:
    """Gives one number to values that will most likely share a layout: no sum or change of shape lies between them."""
    block, secrets = only_generic(function).body.block, secret_values(function)
    numbers: dict[SSAValue, int] = {argument: number for number, argument in enumerate(block.args)}
    for op in block.ops:
        for result in secrets.intersection(op.results):
            alike = (each for each in op.operands if shape_of(each.type) == shape_of(result.type) and each in numbers)
            source = None if isinstance(op, ContractOp) else max(alike, key=numbers.__getitem__, default=None)
            numbers[result] = numbers[source] if source else len(numbers)
    return numbers


def copy_without_witnesses(function: FuncOp, results: int, copies: dict[SSAValue, SSAValue]) -> FuncOp:
    """Returns a copy with only so many results. `copies` gets the copy of each value."""
    copy = function.clone(copies)
    set_results(copy, terminator(block := only_generic(copy).body.block).operands[:results])
    remove_dead(block)
    return copy
