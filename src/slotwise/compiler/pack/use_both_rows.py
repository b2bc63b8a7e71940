"""Fits a packed function to the two rows of BGV and BFV slots.

Packing takes a vector for one cycle. Its halves are really two, which rotate together and can be swapped. So a diagonal
whose slots come from both rows is split in two. A bare rotation has no weights to hide that in, and is taken only if
the slots that reach a result all stay in their row, or all change it, or would get a zero from either.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import IntegerAttr, ModuleOp, UnitAttr, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.base.arrays import Array, rotate_left
from slotwise.compiler.does_not_fit import DoesNotFit, Reason
from slotwise.compiler.ir.building.folding import constant_of
from slotwise.compiler.ir.dialects import slots
from slotwise.compiler.ir.dialects.functions import locate_errors_at, terminator
from slotwise.compiler.ir.dialects.interface import Interface, packed_functions
from slotwise.compiler.ir.dialects.states import list_carried
from slotwise.compiler.ir.dialects.tensor_ext import GatherOp
from slotwise.compiler.ir.dialects.values import element_of, integer_array, shape_of, shaped_type, to_integers
from slotwise.errors import CapacityError
from slotwise.fhe.packing import repeat_period
from slotwise.fhe.slot_rows import rotate_rows


@dataclass(frozen=True)
class UseBothRows(ModulePass):
    name = "use-both-rows"

    clean_slots: bool = False  # whether every slot of a result matters

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in packed_functions(op, slots.VectorType, "Run it just after to-ciphertext-tensors."):
            if not any(slots.TWO_ROWS in each.attributes for each in function.walk()):
                with locate_errors_at(function):
                    if failure := use_both_rows(function, self.clean_slots):
                        raise failure.refusal


def use_both_rows(function: FuncOp, clean_slots: bool) -> DoesNotFit | None:
    """Rewrites a packed function in place. If it does not fit, it is left half rewritten."""
    return _RowRewriter(function).run(clean_slots)


class _RowRewriter:
    """Walks a function from its results back, and rewrites each move for the slots that are live after it."""

    def __init__(self, function: FuncOp) -> None:
        self.function, self.interface = function, Interface.of(function)
        self.count, self.cycle = self.interface.slots, self.interface.slots // 2
        self.ops = [op for op in function.body.block.ops if op.dialect_name() == "slots"]
        self.mirrored = self._find_mirrored()
        self.live: dict[SSAValue, Array] = defaultdict(lambda: np.zeros(self.count, bool))
        self.supports: dict[SSAValue, Array] = {}  # found only if a rotation needs them

    def run(self, clean_slots: bool) -> DoesNotFit | None:
        held = (index >= 0 for packing in self.interface.results for index in packing.index)
        for value, marks in zip(terminator(self.function.body.block).operands, held, strict=True):
            self.live[value] |= np.pad(marks, (0, self.count - len(marks))) | clean_slots
        for _, value in list_carried(self.function):
            self.live[value] |= True
        for op in reversed(self.ops):
            live = self.live.pop(op.results[0], np.zeros(self.count, bool))
            if isinstance(op, slots.RotateOp):
                if failure := self._rewrite_rotation(op, live):
                    return failure
            elif isinstance(op, slots.LinearTransformOp) and moves_slots(op):
                self._rewrite_diagonals(op, live)
            else:
                for operand in (each for each in op.operands if isinstance(each.type, slots.VectorType)):
                    self.live[operand] |= live
        return None

    def _find_mirrored(self) -> set[SSAValue]:
        """Returns the vectors and the tables whose two halves are equal, so that either row will do."""
        packings = (each for each in self.interface.arguments if each for _ in range(each.ciphertexts))
        vectors = (argument for argument in self.function.args if isinstance(argument.type, slots.VectorType))
        mirrored: set[SSAValue] = {
            v for v, each in zip(vectors, packings, strict=True) if each.layout.period <= self.cycle
        }
        for op in self.ops:
            tables = (each for each in op.operands if not isinstance(each.type, slots.VectorType))
            mirrored.update(table for table in tables if shape_of(table.type)[1] <= self.cycle)
            if mirrored.issuperset(op.operands) or self._adds_the_rows(op):
                mirrored.add(op.results[0])
        return mirrored

    def _adds_the_rows(self, op: Operation) -> bool:
        swap = op.rhs.owner if isinstance(op, slots.AddOp) else None
        if not isinstance(swap, slots.RotateOp):
            return False
        return swap.vector is op.operands[0] and swap.amount.value.data == self.cycle

    def _split_shift(self, source: SSAValue, shift: int, live: Array) -> list[tuple[int, Array]]:
        """Returns each shift of the rows that serves some of the live slots, with those slots.

        It also marks the slots of the source that they read as live.
        """
        places = np.arange(self.count)
        crosses = ((((places + shift) % self.count) ^ places) >= self.cycle) & (source not in self.mirrored)
        parts = [(shift % self.cycle + swap * self.cycle, live & (crosses == swap)) for swap in (False, True)]
        for row_shift, marks in parts:
            self.live[source] |= rotate_rows(marks, (-row_shift % self.cycle) | (row_shift & self.cycle), 2)
        return [part for part in parts if part[1].any()] or parts[:1]

    def _rewrite_rotation(self, op: slots.RotateOp, live: Array) -> DoesNotFit | None:
        (shift, _), *others = self._split_shift(op.vector, op.amount.value.data, live)
        if others and (found := self._find_shift_past_zeros(op, live)) is not None:
            shift = found
        elif others:
            refusal = CapacityError("a rotation here moves slots across the rows", "Pack with half as many slots.")
            return DoesNotFit(Reason.ROWS, refusal)
        op.amount, op.attributes[slots.TWO_ROWS] = IntegerAttr(shift, i64), UnitAttr()
        return None

    def _find_shift_past_zeros(self, op: slots.RotateOp, live: Array) -> int | None:
        """Returns a shift of the rows that differs from the rotation only where both bring a zero, as in a gap."""
        if op.vector not in self.supports:
            self._find_supports(self.ops[: self.ops.index(op)])
        support, amount = self.supports.get(op.vector, np.ones(self.count, bool)), op.amount.value.data
        places = np.where(support, np.arange(self.count), -1)
        for shift in (amount % self.cycle, amount % self.cycle + self.cycle):
            if (rotate_rows(places, shift, 2) == rotate_left(places, amount))[live].all():
                self.live[op.vector] |= rotate_rows(live, (-shift % self.cycle) | (shift & self.cycle), 2)
                return shift
        return None

    def _find_supports(self, ops: Sequence[Operation]) -> None:
        """Marks the slots that may be other than zero, in the vectors of these ops, none of which is rewritten yet."""
        for op in ops:
            known = [self.supports.get(each, np.ones(self.count, bool)) for each in op.operands]
            if isinstance(op, slots.LinearTransformOp):
                self.supports[op.result] = repeat_period(_mark_weights(op).max(axis=0), self.count)
            elif isinstance(op, slots.RotateOp):
                self.supports[op.result] = rotate_left(known[0], op.amount.value.data)
            elif isinstance(op, slots.AddOp):
                self.supports[op.result] = known[0] | known[1]

    def _rewrite_diagonals(self, op: slots.LinearTransformOp, live: Array) -> None:
        table, has_weight, width = op.table, _mark_weights(op), shape_of(op.table.type)[1]
        sources, shifts, rows = [], [], []
        for at, (source, shift) in enumerate(zip(to_integers(op.sources), to_integers(op.shifts), strict=True)):
            entries = np.arange(at * width, (at + 1) * width, dtype=np.int32)
            row = repeat_period(np.where(has_weight[at], entries, -1), self.count)
            for row_shift, marks in self._split_shift(op.vectors[source], shift, live & (row >= 0)):
                sources.append(source)
                shifts.append(row_shift)
                rows.append(np.where(marks, row, -1))
        index, rows = np.array(rows), []
        gather = GatherOp([table], index, shaped_type(index.shape, element_of(table.type)))
        gather.location = op.location
        Rewriter.insert_op(gather, InsertPoint.before(op))
        op.operands = [gather.result, *op.vectors]
        op.properties |= {"sources": integer_array(sources), "shifts": integer_array(shifts)}
        op.attributes[slots.TWO_ROWS] = UnitAttr()


def _mark_weights(op: slots.LinearTransformOp) -> Array:
    """Marks the entries of its table that may be other than zero."""
    if isinstance(op.table.owner, GatherOp):
        return op.table.owner.index >= 0
    constant = constant_of(op.table)
    return np.broadcast_to(constant is None or constant != 0, shape_of(op.table.type))


def moves_slots(op: Operation) -> bool:
    """Tells whether the rows matter to the op: a rotation, or any linear transform but a weighted sum of vectors."""
    if isinstance(op, slots.LinearTransformOp):
        return shape_of(op.table.type)[1] > 1 or any(to_integers(op.shifts))
    return isinstance(op, slots.RotateOp)
