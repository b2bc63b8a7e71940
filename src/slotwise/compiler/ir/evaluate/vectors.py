"""Evaluates the `slots` and `rlwe` ops, on vectors in the clear. Levels and scales make no difference to the values."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
from xdsl.ir import Operation

from slotwise.base.arrays import Array, group_by
from slotwise.compiler.ir.dialects import rlwe, slots
from slotwise.compiler.ir.dialects.values import to_integers
from slotwise.fhe.packing import repeat_period
from slotwise.fhe.slot_rows import rotate_rows


def evaluate_vectors(op: Operation, operands: Sequence[Array]) -> list[Array]:
    if isinstance(op, rlwe.AllocOp):
        return [np.zeros(0)]
    first, last, rotate_by = operands[0], operands[-1], partial(rotate_rows, rows=slots.rows_of(op))
    match op:
        case slots.AddOp() | rlwe.AddOp():
            return [first + last]
        case slots.SubOp() | rlwe.SubOp():
            return [first - last]
        case slots.MulOp() | rlwe.MulOp():
            return [first * last]
        case slots.AddPlainOp() | rlwe.AddPlainOp():
            return [first + repeat_period(last[0], len(first))]
        case slots.SubPlainOp() | rlwe.SubPlainOp():
            return [first - repeat_period(last[0], len(first))]
        case slots.MulIntegerOp() | rlwe.MulIntegerOp() | rlwe.MulScaleOp():
            return [first * op.amount.value.data]
        case slots.RotateOp():
            return [rotate_by(first, op.amount.value.data)]
        case rlwe.RotateOp():
            return [rotate_by(first, shift) for shift in to_integers(op.shifts)]
        case rlwe.RotateSumOp():
            return [np.asarray(sum(map(rotate_by, operands, to_integers(op.shifts))))]
        case slots.LinearTransformOp():
            diagonals = zip(first, to_integers(op.sources), to_integers(op.shifts), strict=True)
            terms = (
                repeat_period(row, len(last)) * rotate_by(operands[1 + source], shift)
                for row, source, shift in diagonals
            )
            return [np.asarray(sum(terms))]
        case rlwe.EncodeOp():
            rows, shifts = first.copy(), np.array(to_integers(op.shifts))
            for alike in group_by(shifts):
                rows[alike] = rotate_by(first[alike], int(shifts[alike[0]]))
            return [rows]
        case rlwe.DotOp():
            pairs = zip(to_integers(op.rows), operands[1:], strict=True)
            return [np.asarray(sum(repeat_period(first[row], len(last)) * vector for row, vector in pairs))]
    return [first]
