"""Keeps the folds that add up a whole row of BGV or BFV slots from multiplying its noise.

Folds over every `k`-th rotation of a row are a trace: they clear most coefficients, and multiply the others by exactly
the number of rotations, noise and all. Dividing by that number modulo Q beforehand cancels the growth. It leaves the
values at a scale other than 1, so it is done only where nothing but decryption follows.
"""

from __future__ import annotations

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.compiler.ir.dialects import rlwe, slots
from slotwise.compiler.ir.dialects.functions import terminator
from slotwise.compiler.ir.dialects.interface import Interface
from slotwise.compiler.ir.dialects.rlwe_types import CiphertextType, state_of
from slotwise.compiler.ir.dialects.states import list_carried
from slotwise.compiler.ir.dialects.values import to_integers
from slotwise.compiler.parameters.fuse_rotations import is_fold
from slotwise.fhe.slot_rows import compose_shifts


def downscale_sums(function: FuncOp) -> None:
    """Puts an `rlwe.downscale` before the last folds of each result, where those are a trace."""
    count = Interface.of(function).slots
    for result in terminator(function.body.block).operands[len(list_carried(function)) :]:
        folds = _find_last_folds(result)
        if folds and (divisor := _trace_size(folds, count // slots.rows_of(folds[0]))) > 1:
            source = folds[0].inputs[0]
            state = state_of(source)._replace(scale=1 / divisor)
            divided = rlwe.DownscaleOp.of([source], [state], location=folds[0].location)
            Rewriter.insert_op(divided, InsertPoint.before(folds[0]))
            folds[0].connect([divided.result] * len(folds[0].inputs), ())
            for fold in folds:
                Rewriter.replace_value_with_new_type(fold.result, CiphertextType(state))
    function.update_function_type()


def _find_last_folds(value: SSAValue) -> list[rlwe.RotateSumOp]:
    """Returns the chain of folds that ends in a result, if nothing else reads them."""
    folds: list[rlwe.RotateSumOp] = []
    reads = 1
    while is_fold(op := value.owner) and len(list(value.uses)) == reads and not state_of(op.inputs[0]).extended:
        folds.insert(0, op)
        value, reads = op.inputs[0], len(op.inputs)
    return folds


def _trace_size(folds: list[rlwe.RotateSumOp], cycle: int) -> int:
    """Returns the most rotations of a row that the first few folds add up, each once and evenly spaced around it."""
    shifts, size = [0], 1
    for fold in folds:
        shifts = sorted(compose_shifts(a, b, cycle) for a in shifts for b in to_integers(fold.shifts))
        if len(shifts) > 2 * cycle:
            break
        within = [shift for shift in shifts if shift < cycle]
        even = within == list(range(0, cycle, max(cycle // max(len(within), 1), 1)))
        if even and shifts[len(within) :] in ([], [cycle + shift for shift in within]):
            size = len(within)
    return size
