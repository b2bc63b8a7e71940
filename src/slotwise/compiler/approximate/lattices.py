"""Computes a float that lies on a lattice as an integer: `a / 4 + b / 3` is `3 * a + 4 * b`, in steps of 1 / 12."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import i64
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array, peak
from slotwise.compiler.approximate.integer_builder import EXACT, IntegerBuilder
from slotwise.compiler.approximate.polynomial_fits import MAX_POINTS
from slotwise.compiler.ir.building.folding import constant_of
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import is_float, shape_of

_MAX_DENOMINATOR = 10_000  # that all the elements of a constant share
_ROUNDING = 1e-15  # by which a constant may be off its fraction, as 3 * 0.1 is
_EXTREMES = {f"arith.{name}{kind}": name for name in ("max", "min") for kind in ("imumf", "numf")}


class Ratio(NamedTuple):
    """The number `step * numerator / denominator`. The step is not negative, and the denominator is positive."""

    numerator: SSAValue
    step: Fraction = Fraction(1)
    denominator: SSAValue | None = None


class Lattices:
    """Emits the integers for float values, each once."""

    def __init__(self, builder: IntegerBuilder) -> None:
        self._builder = builder
        self._ratios: dict[SSAValue, Ratio | None] = {}
        self.kinked: set[SSAValue] = set()  # the values that depend on a maximum, a minimum or an absolute value

    def find(self, value: SSAValue) -> Ratio | None:
        """Returns the value as a ratio of integers, if it is one."""
        stack = [value]
        while stack:
            op = (top := stack[-1]).owner
            floats = [each for each in op.operands if is_float(each.type)] if isinstance(op, Operation) else []
            if missing := [each for each in floats if each not in self._ratios]:
                stack += missing
            elif stack.pop() not in self._ratios:
                parts = [ratio for each in floats if (ratio := self._ratios[each])]
                known = isinstance(op, Operation) and len(parts) == len(floats)
                self._ratios[top] = self._attempt(lambda: self._convert(top, parts)) if known else None  # noqa: B023
                self.kinked.update([top] if self.kinked.intersection(floats) else [])
        return self._ratios[value]

    def subtract(self, a: Ratio, b: Ratio) -> Ratio | None:
        return self._attempt(lambda: self._combine([a, b], lambda x, y: self._builder.arithmetic("sub", x, y)))

    def _attempt(self, convert: Callable[[], Ratio | None]) -> Ratio | None:
        """Returns the ratio, unless an integer in it grows too large."""
        try:
            ratio = convert()
        except OverflowError:
            return None
        values = (ratio.numerator, ratio.denominator) if ratio else ()
        return ratio if all(peak(np.array(self._builder.bounds(each))) < EXACT for each in values if each) else None

    def _convert(self, value: SSAValue, parts: list[Ratio]) -> Ratio | None:
        builder, op = self._builder, value.owner
        assert isinstance(op, Operation)
        if (constant := constant_of(value)) is not None:
            return self._convert_constant(constant.astype(float))
        if isinstance(op, GatherOp | ContractOp):
            return self._convert_movement(op, parts)
        match op.name:
            case "arith.sitofp" | "arith.uitofp":
                return Ratio(builder.cast_to_i64(op.operands[0], unsigned=op.name == "arith.uitofp"))
            case "arith.extf" | "arith.truncf":
                return parts[0]
            case "arith.negf":
                return parts[0]._replace(numerator=builder.scale(parts[0].numerator, -1))
            case "arith.addf" | "arith.subf":
                return self._combine(parts, lambda a, b: builder.arithmetic(op.name[6:9], a, b))
            case "arith.select":
                return self._combine(parts, lambda a, b: builder.elementwise(op.name, [op.operands[0], a, b]))
            case "arith.mulf":
                return self._multiply(*parts)
            case "arith.divf":
                return self._multiply(parts[0], inverse) if (inverse := self._invert(parts[1])) else None
            case "math.absf":
                self.kinked.add(value)
                numerator = parts[0].numerator
                return parts[0]._replace(numerator=self._take_extreme("abs", numerator, builder.scale(numerator, -1)))
            case name if name in _EXTREMES:
                self.kinked.add(value)
                return self._combine(parts, lambda a, b: self._take_extreme(_EXTREMES[name], a, b))
        return None

    def _convert_constant(self, values: Array) -> Ratio | None:
        if not np.isfinite(values).all() or not (denominator := _find_denominator(values)):
            return None
        numerators = np.rint(values * denominator)
        if peak(numerators) >= EXACT:
            return None
        factor = int(np.gcd.reduce(numerators.astype(np.int64), axis=None))
        return Ratio(
            self._builder.constant(np.asarray(numerators // (factor or 1)), i64), Fraction(factor, denominator)
        )

    def _convert_movement(self, op: GatherOp | ContractOp, parts: list[Ratio]) -> Ratio | None:
        builder, (numerator, step, denominator) = self._builder, parts[0]
        if isinstance(op, GatherOp) and denominator and op.is_selection:
            return Ratio(builder.gather([numerator], op.index), step, builder.gather([denominator], op.index))
        if any(each.denominator for each in parts):
            return None
        if isinstance(op, GatherOp):
            numerators, step, _ = self._align(parts)
            return Ratio(builder.gather(numerators, op.index), step)
        kept = range(len(shape_of(op.result.type)))
        total = builder.contract([each.numerator for each in parts], op.labels, kept)
        return Ratio(total, math.prod((each.step for each in parts), start=Fraction(1)))

    def _combine(self, parts: Sequence[Ratio], apply: Callable[[SSAValue, SSAValue], SSAValue]) -> Ratio:
        numerators, step, denominator = self._align(parts)
        return Ratio(apply(*numerators), step, denominator)

    def _align(self, parts: Sequence[Ratio]) -> tuple[list[SSAValue], Fraction, SSAValue | None]:
        """Returns the numerators for a common step and a common denominator, and those two."""
        steps = [each.step for each in parts]
        step = Fraction(math.gcd(*(s.numerator for s in steps)) or 1, math.lcm(*(s.denominator for s in steps)))
        denominators = [*dict.fromkeys(each.denominator for each in parts if each.denominator)]
        numerators = [
            reduce(
                self._product,
                (other for other in denominators if other is not each.denominator),
                self._builder.scale(each.numerator, int(each.step / step)),
            )
            for each in parts
        ]
        return numerators, step, reduce(self._product, denominators) if denominators else None

    def _multiply(self, a: Ratio, b: Ratio) -> Ratio:
        denominators = [each.denominator for each in (a, b) if each.denominator]
        denominator = reduce(self._product, denominators) if denominators else None
        return Ratio(self._product(a.numerator, b.numerator), a.step * b.step, denominator)

    def _invert(self, ratio: Ratio) -> Ratio | None:
        builder, (low, high) = self._builder, self._builder.bounds(ratio.numerator)
        top = ratio.denominator or builder.constant(np.ones(shape_of(ratio.numerator.type)), i64)
        if (divisors := constant_of(ratio.numerator)) is not None and divisors.all():
            if (common := math.lcm(*np.unique(divisors).tolist())) >= EXACT:
                return None
            return Ratio(
                self._product(top, builder.constant(np.asarray(common // divisors), i64)), 1 / (ratio.step * common)
            )
        if low <= 0 <= high or not ratio.step:
            return None
        sign = 1 if low > 0 else -1
        return Ratio(builder.scale(top, sign), 1 / ratio.step, builder.scale(ratio.numerator, sign))

    def _product(self, a: SSAValue, b: SSAValue) -> SSAValue:
        return self._builder.arithmetic("mul", a, b)

    def _take_extreme(self, kind: str, a: SSAValue, b: SSAValue) -> SSAValue:
        """Emits a `max`, a `min`, or the `abs` of `a`, with `b = -a`. If no table holds it, a comparison selects it."""
        builder = self._builder
        low, high = builder.bounds(a if kind == "abs" else builder.arithmetic("sub", a, b))
        if high - low < MAX_POINTS:
            return builder.arithmetic(kind, *([a] if kind == "abs" else [a, b]))
        return builder.elementwise("arith.select", [builder.compare("lt" if kind == "min" else "gt", a, b), a, b])


def _find_denominator(values: Array) -> int | None:
    """Returns the least number that makes all the values whole, if it is small or they are all its reciprocal."""
    if (size := peak(values)) and (np.abs(values) == size).all() and _is_whole(np.asarray(1 / size)):
        return round(1 / size)
    denominator = 1
    while len(rest := values[~_is_whole(values * denominator)]):
        factor = Fraction(float(rest[0]) * denominator).limit_denominator(_MAX_DENOMINATOR).denominator
        if factor == 1 or (denominator := denominator * factor) > _MAX_DENOMINATOR:
            return None
    return denominator


def _is_whole(values: Array) -> Array:
    return np.asarray(np.abs(values - np.rint(values)) <= _ROUNDING * np.abs(values))
