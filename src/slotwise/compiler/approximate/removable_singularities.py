"""Bounds an expression near a *hole*: a place where a divisor vanishes and the dividend does too, as in `sin(x) / x`.

Interval arithmetic sees a pole there. But if `f(h) = 0`, the Taylor coefficients of `f(x) / (x - h)` on a cell that
holds `h` lie within those of `f`, one order up. So the common factor is divided out of both, which is l'Hopital's rule.
Two roots count as one if doubles cannot tell them apart.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array
from slotwise.compiler.approximate.expressions import Expression
from slotwise.compiler.approximate.taylor import Taylor
from slotwise.compiler.approximate.taylor_rules import enclose_op
from slotwise.compiler.ir.building.folding import uniform_value_of

_MAX_MULTIPLICITY = 4
_MAX_HOLES = 64
_PIECES, _ROUNDS = 256, 8
_WIDEST = 1e-6  # of the range: a divisor that is zero on more has no root there, but a gap
_AROUND_ZERO, _VANISHING = 1e-290, 1e-295


class _Laurent(NamedTuple):
    """The function `series / (x - hole)^pole`. The first cell of the series is the hole itself."""

    series: Taylor
    pole: int = 0


def find_holes(expression: Expression, low: float, high: float) -> list[Array]:
    """Returns the two ends of each hole between `low` and `high`, in order."""
    holes = []
    for place, op in enumerate(expression.ops):
        if op.name == "arith.divf" and uniform_value_of(divisor := op.operands[1]) is None:
            holes += _find_roots(Expression(expression.ops[:place], expression.variable), divisor, low, high)
    distinct = list(np.unique(holes, axis=0)) if 0 < len(holes) <= _MAX_HOLES else []
    return [hole for hole in distinct if _is_removable(expression, hole)]


def _is_removable(expression: Expression, hole: Array) -> bool:
    """Tells whether cancelling gives some value a bound at the place, which it lacks otherwise."""
    plain, cancelled = (_enclose_values(expression, hole[:, None], _MAX_MULTIPLICITY, each) for each in (False, True))
    return any(np.isfinite(cancelled[v].bounds[:, :1]).all() and not np.isfinite(plain[v].bounds).all() for v in plain)


def _find_roots(expression: Expression, value: SSAValue, low: float, high: float) -> list[Array]:
    runs = np.array([[low, high]])
    for _ in range(_ROUNDS):
        edges = np.linspace(runs[:, 0], runs[:, 1], _PIECES + 1, axis=1)
        cells = np.stack([edges[:, :-1].ravel(), edges[:, 1:].ravel()])
        least, most = _enclose_values(expression, cells, 0, cancels=False)[value].values
        starts, ends = cells[:, (least <= 0) & (most >= 0)]
        if not len(starts):
            return []
        apart = starts[1:] > ends[:-1]
        runs = np.column_stack([starts[np.append(True, apart)], ends[np.append(apart, True)]])
        if len(runs) > _MAX_HOLES:
            return []
    roots: list[Array] = []
    for run in runs[runs[:, 1] - runs[:, 0] <= _WIDEST * (high - low)]:
        # Each side of zero is a hole of its own, since many functions have a kink there.
        sides = np.array([[-_AROUND_ZERO, 0], [0, _AROUND_ZERO]])
        roots.extend(sides if run[0] <= 0 <= run[1] else [run + np.spacing(abs(run)) * [-2, 2]])
    return roots


def enclose_near_holes(expression: Expression, holes: list[Array], cells: Array, order: int) -> dict[SSAValue, Array]:
    """Returns Taylor bounds on each op's result, which hold from each cell as far as the hole that is nearest to it."""
    shape = (2, order + 1, cells.shape[1])
    found: dict[SSAValue, Array] = {op.results[0]: np.empty(shape) for op in expression.ops}
    places = np.mean(holes, axis=1)
    nearest = np.searchsorted((places[1:] + places[:-1]) / 2, cells.mean(axis=0))
    for number in np.unique(nearest):
        hole, (starts, ends) = holes[number], cells[:, nearest == number]
        hulls = np.column_stack([hole, [np.minimum(starts, hole[0]), np.maximum(ends, hole[1])]])
        series = _enclose_values(expression, hulls, order + _MAX_MULTIPLICITY, cancels=True)
        for value, bounds in found.items():
            bounds[:, :, nearest == number] = series[value].bounds[:, : order + 1, 1:]
    return found


def _enclose_values(expression: Expression, cells: Array, order: int, cancels: bool) -> dict[SSAValue, Taylor]:
    """Bounds every value. If it `cancels`, the first cell is a hole that all the others hold."""
    x = Taylor.of_variable(cells, order)
    distance = x - x.constant(cells[:, :1])
    values = {value: _Laurent(x.constant(number)) for value, number in expression.constants.items()}
    values[expression.variable] = _Laurent(x)
    for op in expression.ops:
        operands = [values[each] for each in op.operands]
        values[op.results[0]] = (
            _apply_cancelling(op, operands, distance)
            if cancels
            else _Laurent(enclose_op(op, [each.series for each in operands]))
        )
    return {value: series * np.nan if pole else series for value, (series, pole) in values.items()}


def _apply_cancelling(op: Operation, operands: list[_Laurent], distance: Taylor) -> _Laurent:
    series, poles = [each.series for each in operands], [each.pole for each in operands]
    match op.name:
        case "arith.divf":
            divisor = _cancel(_Laurent(series[1], _MAX_MULTIPLICITY))
            series[1], pole = divisor.series, poles[0] - poles[1] + _MAX_MULTIPLICITY - divisor.pole
        case "arith.mulf" | "arith.negf" | "arith.extf" | "arith.truncf":
            pole = sum(poles)
        case "arith.addf" | "arith.subf":
            pole = max(poles)
            series = [
                each.series * distance ** (pole - each.pole) if each.pole < pole else each.series for each in operands
            ]
        case _:
            series, pole = [each.series * np.nan if each.pole else each.series for each in operands], 0
    result = enclose_op(op, series)
    return _cancel(_Laurent(result, pole)) if pole >= 0 else _Laurent(result * distance**-pole)


def _cancel(value: _Laurent) -> _Laurent:
    """Lowers the pole for as long as the series vanishes at the hole."""
    bounds, pole = value.series.bounds, value.pole
    while pole and bounds[0, 0, 0] <= _VANISHING and bounds[1, 0, 0] >= -_VANISHING:
        bounds, pole = np.concatenate([bounds[:, 1:], bounds[:, :1] * np.nan], axis=1), pole - 1
    return _Laurent(Taylor(bounds), pole)
