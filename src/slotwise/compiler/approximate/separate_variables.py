"""Rewrites the ops of two variables that come apart exactly, and those that are cheaper in another form.

It works in place, on a function in normal form. Its ops can then be fused with those around them.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from xdsl.dialects.builtin import IntegerAttr, f64, i1
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.base.arrays import Array, element_numbers
from slotwise.compiler.ir.building.builder import TensorBuilder, bit_cast
from slotwise.compiler.ir.building.folding import constant_of, remove_dead, uniform_value_of
from slotwise.compiler.ir.dialects.arith import CmpfOp
from slotwise.compiler.ir.dialects.functions import locate_errors_at, only_generic, secret_values
from slotwise.compiler.ir.dialects.nonlinear import AssumeOp
from slotwise.compiler.ir.dialects.tensor_ext import GatherOp
from slotwise.compiler.ir.dialects.values import element_of, location_of, shape_of
from slotwise.compiler.ir.evaluate.elementwise import FUNCTIONS, ROUNDINGS
from slotwise.compiler.normalize.fold_factors import cast_to_f64
from slotwise.errors import UnsupportedError
from slotwise.specs import Bounds

_OPPOSITES = {
    f"arith.{a}{kind}": f"arith.{b}{kind}" for a, b in (("min", "max"), ("max", "min")) for kind in ("imumf", "numf")
}
MAX_JUMPS = 256
_HIGHEST_POWER = 1 << 16


def separate_variables(
    function: FuncOp, ranges_of: Callable[[set[SSAValue]], dict[SSAValue, Bounds]], tolerance: float
) -> None:
    """Rewrites divisions, powers, clips and roundings in place.

    `ranges_of` gives the range of each secret that is rounded.
    """
    block = only_generic(function).body.block
    builder = TensorBuilder(Block(), secret_values(function))
    for op in [op for op in block.ops if isinstance(op, AssumeOp) and op.value not in builder.secrets]:
        op.result.replace_all_uses_with(op.value)
    ops = [op for op in block.ops if builder.secrets.intersection(op.results)]
    rounded = {op: op.operands[0] for op in ops if op.name in ROUNDINGS}
    found = ranges_of(set(rounded.values())) if rounded else {}
    ranges = {op: found[value] for op, value in rounded.items()}
    for op in ops:
        builder.block, builder.location = Block(), location_of(op)
        with locate_errors_at(op):
            value = _rewrite_rounding(builder, op, *ranges[op], tolerance) if op in ranges else _rewrite_op(builder, op)
        if value:
            Rewriter.inline_block(builder.block, InsertPoint.before(op))
            op.results[0].replace_all_uses_with(value)
        elif isinstance(op, AssumeOp):
            _propagate_assumption(op)
    remove_dead(block)


def _rewrite_op(builder: TensorBuilder, op: Operation) -> SSAValue | None:
    a, b = op.operands[0], op.operands[-1]
    match op.name:
        case "arith.divf":
            one = builder.constant(np.ones(()), element_of(b.type))
            inverse = _apply_before_broadcast(builder, b, lambda x: builder.arithmetic("div", one, x))
            return builder.arithmetic("mul", a, inverse)
        case "math.powf" | "math.fpowi" if (power := uniform_value_of(b)) is not None:
            return _emit_power(builder, a, int(power)) if 0 <= power <= _HIGHEST_POWER and not power % 1 else None
        case "math.powf" if uniform_value_of(a) is None:
            logarithm = builder.elementwise("math.log", [a])
            return builder.elementwise("math.exp", [builder.arithmetic("mul", b, logarithm)])
        case "arith.mulf":
            return _rewrite_choice_of_extreme(builder, a, b) or _rewrite_choice_of_extreme(builder, b, a)
        case name if name in _OPPOSITES:
            return _rewrite_clip(builder, op)
        case "math.copysign":
            negative = _emit_is_positive(builder, builder.arithmetic("negf", b), element_of(b.type))
            size = builder.arithmetic("abs", a)
            twice = builder.arithmetic("add", size, size)
            return builder.arithmetic("sub", size, builder.arithmetic("mul", twice, negative))
    return None


def _rewrite_choice_of_extreme(builder: TensorBuilder, bit: SSAValue, change: SSAValue) -> SSAValue | None:
    """Writes `(a > b) * (a - b)` as `max(a - b, 0)`, and so `where(a > b, a, b)` as a kink, which has no near ties."""
    test, difference = bit.owner, change.owner
    while isinstance(test, Operation) and test.name in ("arith.uitofp", "arith.extui", "arith.trunci"):
        test = test.operands[0].owner
    if not (isinstance(test, CmpfOp) and test.relation[-2] in "gl" and isinstance(difference, Operation)):
        return None
    if difference.name != "arith.subf" or {*difference.operands} != {*test.operands} or bit not in builder.secrets:
        return None
    keeps_positive = (test.relation[-2] == "g") == (difference.operands[0] is test.operands[0])
    zero = builder.constant(np.zeros(()), element_of(change.type))
    return builder.elementwise("arith.maximumf" if keeps_positive else "arith.minimumf", [change, zero])


def _rewrite_clip(builder: TensorBuilder, op: Operation) -> SSAValue | None:
    """Writes `min(max(x, low), high)` as `max(x, low) - max(x, high) + high`.

    Those two kinks take their levels side by side.
    """
    inner, last = sorted(op.operands, key=lambda value: value not in builder.secrets)
    if not (isinstance(inner.owner, Operation) and inner.owner.name == _OPPOSITES[op.name]):
        return None
    x, first = sorted(inner.owner.operands, key=lambda value: value not in builder.secrets)
    if (one := constant_of(first)) is None or (other := constant_of(last)) is None:
        return None
    if not (np.isfinite([one, other]).all() and (FUNCTIONS[op.name](one, other) == one).all()):
        return None
    beyond = builder.arithmetic("sub", builder.elementwise(inner.owner.name, [x, last]), last)
    return builder.arithmetic("sub", inner, beyond)


def _apply_before_broadcast(builder: TensorBuilder, value: SSAValue, apply: Callable[[SSAValue], SSAValue]) -> SSAValue:
    """Applies a function to the value, or to its source if it is a broadcast.

    A divisor is often broadcast. Inverting it first takes fewer slots, and joins the ops that it came from.
    """
    gather = value.owner
    if isinstance(gather, GatherOp) and gather.is_selection:
        source = gather.sources[0]
        if np.bincount(gather.index.ravel(), minlength=math.prod(shape_of(source.type))).all():
            return builder.gather([apply(source)], gather.index, value.type)
    return apply(value)


def _emit_power(builder: TensorBuilder, base: SSAValue, power: int) -> SSAValue:
    result = builder.constant(np.ones(shape_of(base.type)), element_of(base.type))
    for place, bit in enumerate(reversed(f"{power:b}")):
        base = builder.arithmetic("mul", base, base) if place else base
        result = builder.arithmetic("mul", result, base) if bit == "1" else result
    return result


def _rewrite_rounding(builder: TensorBuilder, op: Operation, low: float, high: float, tolerance: float) -> SSAValue:
    """Writes a rounding as a count of the thresholds that its operand has passed, all in one comparison."""
    rounded, element = ROUNDINGS[op.name], element_of(op.results[0].type)
    if not high - low < MAX_JUMPS:
        raise UnsupportedError(
            f"this rounds a secret float from {low:.3g} to {high:.3g}, which is over {MAX_JUMPS} integers",
            "Give tighter bounds, or samples in their place, or round after decrypting.",
        )
    halves = np.arange(math.floor(2 * low), math.ceil(2 * high) + 1) / 2
    below, at, above = (rounded(halves + side) for side in (-0.25, 0, 0.25))
    # A comparison rises just after its threshold, so that equal operands give false.
    thresholds: Array = (halves - min(tolerance, 0.25) * (at == above))[below != above]
    shape, least = shape_of(op.operands[0].type), builder.constant(below[0], element)
    ends = (builder.constant(np.asarray(end), f64) for end in (halves[0], halves[-1]))
    x = builder.elementwise(AssumeOp.name, [cast_to_f64(builder, op.operands[0]), *ends])
    if not len(thresholds):
        return builder.broadcast(least, shape)
    spread = builder.gather([x], np.broadcast_to(element_numbers(shape)[..., None], (*shape, len(thresholds))))
    passed = _emit_is_positive(builder, builder.arithmetic("sub", spread, builder.constant(thresholds, f64)), element)
    return builder.arithmetic("add", builder.contract([passed], [range(len(shape) + 1)], range(len(shape))), least)


def _emit_is_positive(builder: TensorBuilder, value: SSAValue, element: Attribute) -> SSAValue:
    """Emits 1 where the value is positive, and else 0."""
    zero, predicate = builder.constant(np.zeros(()), element_of(value.type)), CmpfOp.PREDICATES.index("ogt")
    bits = builder.elementwise(CmpfOp.name, [value, zero], i1, {"predicate": IntegerAttr(predicate, 64)})
    return builder.elementwise(bit_cast(element), [bits], element)


def _propagate_assumption(op: AssumeOp) -> None:
    """Makes what is assumed of a value for one op hold for the later ones too, which can then be fused with it."""
    op.value.replace_uses_with_if(op.result, lambda use: op.is_before_in_block(use.operation))
