"""The interval analysis: proven lower and upper bounds on every element of a program in normal form.

A secret integer is held without wrapping, and wraps once, when it is decrypted. That is right as long as nothing reads
its bits in between, so a cast that widens one is refused unless it provably had not wrapped.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue

from slotwise.base.arrays import Array, compact, peak
from slotwise.compiler.ir.building.builder import FREE_CASTS, ON_SECRETS
from slotwise.compiler.ir.dialects.arith import CompareOp
from slotwise.compiler.ir.dialects.functions import locate_errors_at, only_generic, secret_values
from slotwise.compiler.ir.dialects.nonlinear import AssumeOp, BeatsOp, DigitOp, LookupOp, OpaqueOp, PolynomialOp
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, SortOp
from slotwise.compiler.ir.dialects.values import dtype_of, is_float, shape_of, to_array
from slotwise.compiler.ir.evaluate.elementwise import FUNCTIONS, reads_unsigned
from slotwise.compiler.ir.evaluate.interpreter import einsum
from slotwise.compiler.ir.evaluate.movement import DATA_OPERANDS, evaluate_movement
from slotwise.compiler.ir.evaluate.walk import walk
from slotwise.errors import UnsupportedError
from slotwise.specs import Bounds, Spec, integer_range

INCREASING = {
    *(f"arith.{name}" for name in ("addi", "addf", "maxsi", "minsi", "maximumf", "minimumf", "maxnumf", "minnumf")),
    *(f"math.{name}" for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "tanh", "erf")),
    *(f"math.{name}" for name in ("cbrt", "sinh", "asinh", "asin", "atan", "atanh", "acosh")),
    *(f"math.{name}" for name in ("floor", "ceil", "trunc", "round", "roundeven")),
}
_EXACT = 2.0**52  # below this, arithmetic on integers in float64 loses nothing


class Interval(NamedTuple):
    """Bounds on each element. Where many share theirs, the arrays are broadcast, and take neither time nor memory."""

    low: Array
    high: Array

    @staticmethod
    def of(spec: Spec) -> Interval:
        assert spec.bounds is not None
        return Interval(*(np.broadcast_to(np.asarray(end, float), spec.shape) for end in spec.bounds))

    def bounds(self) -> Bounds:
        """Returns one lower and one upper bound for all elements."""
        return float(compact(self.low).min()), float(compact(self.high).max())

    def clip(self, ends: Bounds) -> Interval:
        return Interval(*(np.broadcast_to(np.clip(compact(end), *ends), end.shape) for end in self))

    def magnitude(self) -> Array:
        return np.broadcast_to(np.maximum(*(np.abs(compact(end)) for end in self)), self.low.shape)


def result_intervals(function: FuncOp, specs: Sequence[Spec]) -> list[Interval]:
    """Returns bounds on the results of a wrapped function, given bounds on its arguments."""
    secrets, (*ops, end) = secret_values(function), only_generic(function).body.block.ops
    values = _argument_intervals(function, specs)
    return walk(ops, values, lambda op, operands: [interval_of(op, operands, op.results[0] in secrets)], end.operands)


def all_intervals(function: FuncOp, specs: Sequence[Spec]) -> dict[SSAValue, Interval]:
    """Returns bounds on every value of a wrapped function.

    An integer that may have wrapped before it is widened is not refused, and may be anything that its type holds.
    """
    secrets, values = secret_values(function), _argument_intervals(function, specs)
    for op in list(only_generic(function).body.block.ops)[:-1]:
        secret = op.results[0] in secrets and op.name not in FREE_CASTS - {"arith.trunci"}
        values[op.results[0]] = interval_of(op, [values[operand] for operand in op.operands], secret)
    return values


def _argument_intervals(function: FuncOp, specs: Sequence[Spec]) -> dict[SSAValue, Interval]:
    generic = only_generic(function)
    values: dict[SSAValue, Interval] = dict(zip(function.args, map(Interval.of, specs), strict=True))
    return values | dict(zip(generic.body.block.args, [values[value] for value in generic.inputs], strict=True))


def interval_of(op: Operation, operands: Sequence[Interval], secret: bool = False) -> Interval:
    """Returns bounds on the op's result. A float without a bound gets infinities."""
    type = op.results[0].type
    with locate_errors_at(op), np.errstate(all="ignore"):
        is_elementwise = op.name not in DATA_OPERANDS and not isinstance(op, ContractOp | SortOp)
        operands = [Interval(*map(compact, each)) for each in operands] if is_elementwise else operands
        low, high = (compact(np.asarray(end)) for end in _bound_before_wrapping(op, operands, secret))
        if not np.isfinite(low.sum() + high.sum()):
            low, high = np.nan_to_num(low, nan=-np.inf, neginf=-np.inf), np.nan_to_num(high, nan=np.inf, posinf=np.inf)
        low, high = np.broadcast_to(low, shape_of(type)), np.broadcast_to(high, shape_of(type))
        if is_float(type) or op.name in DATA_OPERANDS or isinstance(op, CompareOp | BeatsOp):
            return Interval(low, high)
        largest = max(peak(bound) for each in (*operands, (low, high)) for bound in each)
        if largest > _EXACT and op.name not in FREE_CASTS and not isinstance(op, AssumeOp):
            low, high = low - largest * 2.0**-40, high + largest * 2.0**-40
    return Interval(low, high) if secret else _wrap_to_type(Interval(low, high), type)


def _bound_before_wrapping(op: Operation, operands: Sequence[Interval], secret: bool) -> tuple[Array, Array]:
    if isinstance(op, arith.ConstantOp):
        values = to_array(op.value).astype(float, copy=False)
        return values, values
    lows, highs = [each.low for each in operands], [each.high for each in operands]
    if op.name in DATA_OPERANDS:
        return evaluate_movement(op, lows), evaluate_movement(op, highs)
    if isinstance(op, ContractOp):
        return _bound_contract(op, operands)
    if isinstance(op, SortOp):
        if op.indices:
            return np.zeros(()), np.asarray(lows[0].shape[-1] - 1.0)
        return np.sort(compact(lows[0])), np.sort(compact(highs[0]))
    if isinstance(op, DigitOp):
        return np.zeros(()), np.asarray(op.base.value.data - 1.0)
    if isinstance(op, OpaqueOp):
        return operands[0]
    if op.name in FREE_CASTS:
        return _bound_cast(op, operands[0], secret)
    if isinstance(op, LookupOp):
        table = to_array(op.table).astype(float)
        return table.min(), table.max()
    if isinstance(op, PolynomialOp):  # its argument is proven or checked to be within its range
        values = replace(approximant := op.approximant, scale=1.0, shift=0.0)(approximant.points)
        return values.min(), values.max()
    if isinstance(op, AssumeOp):
        return np.clip(lows[0], lows[1], highs[2]), np.clip(highs[0], lows[1], highs[2])
    if op.name not in ON_SECRETS and not is_float(op.operands[0].type):
        # Any other op reads its operands as they have wrapped.
        operands = [_wrap_to_type(*pair) for pair in zip(operands, op.operand_types, strict=True)]
        lows, highs = [each.low for each in operands], [each.high for each in operands]
    if isinstance(op, CompareOp | BeatsOp):
        return np.zeros(()), np.ones(())
    if op.name in INCREASING and dtype_of(op.results[0].type).kind != "b":
        return FUNCTIONS[op.name](*lows), FUNCTIONS[op.name](*highs)
    match op.name.partition(".")[2]:
        case "addi":
            return lows[0] + lows[1], highs[0] + highs[1]
        case "subi" | "subf":
            return lows[0] - highs[1], highs[0] - lows[1]
        case "negf":
            return -highs[0], -lows[0]
        case "muli" | "mulf":
            low, high = _bound_by_corners(np.multiply, *operands)
            return np.maximum(low, 0) if op.operands[0] is op.operands[1] else low, high
        case "divf" if (lows[1] * highs[1] > 0).all():
            return _bound_by_corners(np.divide, *operands)
        case "powf" | "fpowi" if (lows[0] > 0).all():
            return _bound_by_corners(np.power, *operands)
        case "rsqrt":
            return highs[0] ** -0.5, lows[0] ** -0.5
        case "absi" | "absf":
            return np.maximum(np.maximum(lows[0], -highs[0]), 0), operands[0].magnitude()
        case "sin" | "cos":
            return np.asarray(-1.0), np.asarray(1.0)
        case "select":
            return np.minimum(*lows[1:]), np.maximum(*highs[1:])
        case "divsi" | "floordivsi" | "ceildivsi" if (lows[1] * highs[1] > 0).all():
            low, high = _bound_by_corners(np.divide, *operands)
            return np.floor(low), np.ceil(high)
        case "divsi" | "floordivsi" | "ceildivsi" | "shrsi":
            return -operands[0].magnitude(), operands[0].magnitude()
        case "remsi":
            most = np.maximum(operands[1].magnitude() - 1, 0)
            return np.clip(lows[0], -most, 0), np.clip(highs[0], 0, most)
        case "andi" | "ori" | "xori" | "maxui" | "minui" | "divui" | "remui" | "shrui" if min(map(np.min, lows)) >= 0:
            return np.zeros(()), 2 ** np.ceil(np.log2(np.maximum(*highs) + 1)) - 1
        case "fptosi":
            return np.trunc(lows[0]), np.trunc(highs[0])
    return np.asarray(-np.inf), np.asarray(np.inf)


def _bound_by_corners(function: Callable[[Array, Array], Array], a: Interval, b: Interval) -> tuple[Array, Array]:
    corners = [function(x, y) for x in a for y in b]
    return reduce(np.minimum, corners), reduce(np.maximum, corners)


def _bound_contract(op: ContractOp, factors: Sequence[Interval]) -> tuple[Array, Array]:
    if len(factors) == 1:
        return einsum(op, [factors[0].low]), einsum(op, [factors[0].high])
    (a, da), (b, db) = map(_split_at_middle, factors)
    middle, radius = einsum(op, [a, b]), np.zeros(())
    if compact(db).any():
        radius = einsum(op, [_magnitude(a, da), db])
    if compact(da).any():
        radius = radius + einsum(op, [da, _magnitude(b, np.zeros(()))])
    # Midpoint and radius are exact if one factor is a point or is centred on zero, but not for two that are positive.
    if all(each.bounds()[0] >= 0 for each in factors):
        return einsum(op, [each.low for each in factors]), middle + radius
    if op.factors[0] is op.factors[1] and op.labels[0] == op.labels[1]:
        return np.maximum(middle - radius, 0), middle + radius
    return middle - radius, middle + radius


def _split_at_middle(value: Interval) -> tuple[Array, Array]:
    """Returns the middle and the radius. The middle of a constant is no copy."""
    low, high = map(compact, value)
    middle, radius = (low, np.zeros(())) if np.array_equal(low, high) else ((low + high) / 2, (high - low) / 2)
    return np.broadcast_to(middle, value.low.shape), np.broadcast_to(radius, value.low.shape)


def _magnitude(middle: Array, radius: Array) -> Array:
    size = np.abs(compact(middle))
    return np.broadcast_to(size + compact(radius) if compact(radius).any() else size, middle.shape)


def _bound_cast(op: Operation, value: Interval, secret: bool) -> Interval:
    source = op.operands[0].type
    widening = dtype_of(op.results[0].type).itemsize > dtype_of(source).itemsize or is_float(op.results[0].type)
    if is_float(source) or not (widening or dtype_of(source).kind == "b"):
        return value
    if secret:
        require_unwrapped(source, value, reads_unsigned(op), "widens")
    return _wrap_to_range(value, *_range_of(source, reads_unsigned(op)))


def require_unwrapped(type: Attribute, value: Interval, unsigned: bool, verb: str) -> None:
    (least, most), (low, high) = _range_of(type, unsigned), value.bounds()
    if not least <= low <= high <= most:
        raise UnsupportedError(
            f"this {verb} an integer that may already have wrapped: its type holds {least} to {most}, "
            f"but it ranges from {low:.0f} to {high:.0f}",
            "Convert to the wider type before the arithmetic, or give tighter bounds.",
        )


def _range_of(type: Attribute, unsigned: bool) -> tuple[int, int]:
    bits = 1 if dtype_of(type).kind == "b" else 8 * dtype_of(type).itemsize
    return (0, (1 << bits) - 1) if unsigned else (-(1 << bits - 1), (1 << bits - 1) - 1)


def _wrap_to_type(value: Interval, type: Attribute) -> Interval:
    return value if is_float(type) else _wrap_to_range(value, *integer_range(dtype_of(type)))


def _wrap_to_range(value: Interval, least: int, most: int) -> Interval:
    """Returns the interval after wrapping. Where a value may have wrapped, it may be anything that its type holds."""
    if least <= value.bounds()[0] and value.bounds()[1] <= most:
        return value
    fits = (least <= value.low) & (value.high <= most)
    return Interval(np.where(fits, value.low, float(least)), np.where(fits, value.high, float(most)))
