"""Takes an expression and some cells, and returns its values at their ends and Taylor bounds throughout each."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array
from slotwise.compiler.approximate.expressions import Expression, evaluate_fused, find_conditions
from slotwise.compiler.approximate.polynomial_bounds import find_polynomials
from slotwise.compiler.approximate.removable_singularities import enclose_near_holes, find_holes
from slotwise.compiler.approximate.taylor import Taylor, choose
from slotwise.compiler.approximate.taylor_rules import enclose_op
from slotwise.compiler.ir.dialects.arith import CmpfOp
from slotwise.compiler.ir.dialects.values import is_float

# Each is defined on one interval, which reaches 0 or starts at 1.
_PARTIAL = {
    f"math.{name}" for name in ("sqrt", "rsqrt", "log", "log2", "log10", "log1p", "asin", "acos", "acosh", "atanh")
}


class _Value(NamedTuple):
    at_ends: Array
    series: Taylor
    is_nan: Array = np.zeros((), bool)  # throughout the cell


class ExpressionBounds:
    """Bounds one expression on cells between `low` and `high`, op by op."""

    def __init__(self, expression: Expression, low: float, high: float) -> None:
        self._expression, self._polynomials = expression, find_polynomials(expression)
        self._holes = find_holes(expression, low, high)
        self._last_readers = {operand: op for op in expression.ops for operand in op.operands}
        for polynomial in self._polynomials.values():
            self._last_readers.pop(polynomial.expression.variable, None)

    def __call__(self, x: Taylor) -> tuple[Array, Taylor]:
        expression, ends, near_holes = self._expression, x.values, {}
        if self._holes:
            points = np.tile(ends.ravel(), (2, 1))
            near_holes = enclose_near_holes(expression, self._holes, np.hstack([ends, points]), x.order)
        values: dict[SSAValue, _Value] = {expression.variable: _Value(ends, x)}
        constants = expression.constants
        for op in expression.ops:
            operands = [values.get(v) or _Value(constants[v], x.constant(constants[v])) for v in op.operands]
            (at_ends, series, is_nan), result = _apply(op, operands), op.results[0]
            if polynomial := self._polynomials.get(result):
                series = _clip_series(series, polynomial.enclose(values[polynomial.expression.variable].series).bounds)
            if is_float(result.type):
                if near_holes:
                    on_cells, *on_ends = np.split(near_holes[result], 3, axis=-1)
                    series = _clip_series(series, on_cells)
                    at_ends = np.array([_clip(at, hint[:, 0])[0] for at, hint in zip(at_ends, on_ends, strict=True)])
                series = _tighten(series, at_ends, ends[1] - ends[0])
            values[result] = _Value(at_ends, series, is_nan)
            for operand in (each for each in op.operands if self._last_readers.get(each) is op):
                values.pop(operand, None)
        return at_ends.astype(float), series


def _apply(op: Operation, operands: list[_Value]) -> _Value:
    """Applies an op. A comparison, `fmax` and `fmin` are defined even where an operand is not."""
    at_ends = evaluate_fused(op, [each.at_ends for each in operands])
    series, first, last = enclose_op(op, [each.series for each in operands]), operands[0], operands[-1]
    is_nan = first.is_nan | last.is_nan
    if op.name in _PARTIAL:
        inner = first.series.values
        is_nan = is_nan | (np.isnan(evaluate_fused(op, [inner])).all(axis=0) & (np.sign(inner).prod(axis=0) > 0))
    elif isinstance(op, CmpfOp):
        return _Value(at_ends, choose(is_nan, series.constant(at_ends[0]), series))
    elif op.name in ("arith.maxnumf", "arith.minnumf"):
        series = choose(first.is_nan, last.series, choose(last.is_nan, first.series, series))
        is_nan = first.is_nan & last.is_nan
    elif find_conditions(op):
        return _Value(at_ends, series)
    return _Value(at_ends, series, is_nan & np.isnan(at_ends).all(axis=0))


def _tighten(series: Taylor, at_ends: Array, widths: Array) -> Taylor:
    """Narrows the values by the mean value theorem. A function that is monotone is left with those at the ends."""
    fall, rise = np.minimum(series.bounds[0, 1], 0) * widths, np.maximum(series.bounds[1, 1], 0) * widths
    low = np.maximum(series.values[0], np.fmax(np.fmax(at_ends[0] + fall, at_ends[1] - rise), -np.inf))
    high = np.minimum(series.values[1], np.fmin(np.fmin(at_ends[0] + rise, at_ends[1] - fall), np.inf))
    least, most = np.fmin(*at_ends), np.fmax(*at_ends)
    return series.with_values(np.array([np.where(least < low, least, low), np.where(most > high, most, high)]))


def _clip_series(series: Taylor, bounds: Array) -> Taylor:
    return Taylor(_clip(series.bounds, bounds))


def _clip(values: Array, bounds: Array) -> Array:
    """Moves the values within the bounds, where there are any. Near a hole, rounding can leave them far outside."""
    clipped = np.where(np.isnan(values), bounds, np.clip(values, bounds[0], bounds[1]))
    return np.where(np.isfinite(bounds).all(axis=0), clipped, values)
