"""Puts a constant in place of a maximum that no result depends on, as in `exp(x - x.max())` within a softmax.

In the clear that shift keeps `exp` from overflowing. Encrypted, it is several times as deep as all the rest.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.base.arrays import Array, element_numbers
from slotwise.compiler.ir.building.folding import constant_op, remove_dead, uniform_value_of
from slotwise.compiler.ir.dialects.functions import only_generic, secret_values
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.normalize.fold_factors import FLOAT_CASTS
from slotwise.specs import Bounds

_MAX_EXPONENT_RANGE = 12.0  # in an exponent. Beyond that, the sum's range costs more than the maximum.


class _Shift(NamedTuple):
    """How a value depends on the maximum `m`.

    A value is `f + rate * m[owners]`, or `f * exp(rate * m[owners])`, for an `f` that does not depend on `m`.
    """

    owners: Array
    rate: float = 1.0
    multiplies: bool = False


def drop_softmax_max(function: FuncOp, ranges_of: Callable[[set[SSAValue]], dict[SSAValue, Bounds]]) -> None:
    """Replaces the maxima in place, in a function in normal form. `ranges_of` gives the range of each maximum."""
    block, secrets = only_generic(function).body.block, secret_values(function)
    maxima = [op for op in block.ops if op.name in ("arith.maximumf", "arith.maxnumf") and op.results[0] in secrets]
    rates = {op.results[0]: rate for op in maxima if (rate := _rate_if_cancelled(op)) is not None}
    for value, (low, high) in (ranges_of(set(rates)) if rates else {}).items():
        if rates[value] * (high - low) <= _MAX_EXPONENT_RANGE:
            middle = constant_op(np.asarray((low + high) / 2), value.type)
            Rewriter.insert_op(middle, InsertPoint.at_start(block))
            value.replace_all_uses_with(middle.result)
    remove_dead(block)


def _rate_if_cancelled(maximum: Operation) -> float | None:
    """Returns the greatest rate at which the maximum enters an exponent, or None if a result may depend on it."""
    value, op = maximum.results[0], maximum
    shifts: dict[SSAValue, _Shift] = {value: _Shift(element_numbers(shape_of(value.type)))}
    unread = {use.operation for use in value.uses}
    while unread and (following := op.next_op):
        if (op := following) not in unread:
            continue
        unread.remove(op)
        if (shift := _propagate_shift(op, [shifts.get(operand) for operand in op.operands])) is None:
            return None
        if shift.rate:
            shifts[op.results[0]] = shift
            unread.update(use.operation for use in op.results[0].uses)
    return max((abs(shift.rate) for shift in shifts.values() if shift.multiplies), default=None)


def _propagate_shift(op: Operation, operands: list[_Shift | None]) -> _Shift | None:
    shift, *others = (each for each in operands if each)
    if any(each.multiplies != shift.multiplies or not np.array_equal(each.owners, shift.owners) for each in others):
        return None
    first, last = (each.rate if each else 0.0 for each in (operands[0], operands[-1]))
    if isinstance(op, GatherOp):
        return shift._replace(owners=np.asarray(shift.owners.ravel()[op.index])) if op.is_selection else None
    if isinstance(op, ContractOp):
        return None if others else _propagate_through_sum(op, shift, int(not operands[0]))
    match op.name, shift.multiplies:
        case ("arith.addf", False) | ("arith.mulf", True):
            return shift._replace(rate=first + last)
        case ("arith.subf", False) | ("arith.divf", True):
            return shift._replace(rate=first - last)
        case ("arith.mulf", False) if not others and (factor := uniform_value_of(op.operands[bool(first)])) is not None:
            return shift._replace(rate=shift.rate * factor)
        case ("arith.addf" | "arith.subf", True) if first == last:
            return shift
        case ("math.exp", False) | ("math.log", True):
            return shift._replace(multiplies=not shift.multiplies)
    return shift if op.name in FLOAT_CASTS else None


def _propagate_through_sum(op: ContractOp, shift: _Shift, factor: int) -> _Shift | None:
    """Returns the shift of a contract's result. A factor comes out of a sum whose terms all share it."""
    labels, shape = list(op.labels[factor]), shape_of(op.result.type)
    if not shift.multiplies or len(set(labels)) < len(labels):
        return None
    sizes = [size if loop in labels else 1 for loop, size in enumerate(op.sizes)]
    loops = shift.owners.transpose(np.argsort(labels)).reshape(sizes)
    least, most = (end(loops, axis=tuple(range(len(shape), loops.ndim))) for end in (np.min, np.max))
    return shift._replace(owners=np.broadcast_to(least, shape)) if np.array_equal(least, most) else None
