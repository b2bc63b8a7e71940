"""Approximates the sign of a number between -1 and 1 by a composition of odd polynomials, given a gap and an error.

One polynomial that turns within a gap of `g` needs a degree of some `1 / g`. Here each stage but the last only widens
the gap, by almost its degree, and the last one flattens what lies outside it. So the products add up, where the degrees
multiply.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import pairwise

import numpy as np
from numpy.polynomial import chebyshev

from slotwise.base.arrays import Array, peak
from slotwise.compiler.approximate.remez import fit_minimax

Composition = tuple[Array, ...]

_MAX_STAGE_DEPTH, _MAX_LOPSIDED_DEPTH = 5, 6
_MAX_DEPTH = 40
# The least gap that a stage is fitted for, times its degree. With less it would dip near zero again further out.
_MIN_GAP = 0.3
# The last stage is flatter for a wider gap, until its ripple is lost in the rounding of doubles.
_WIDEST_GAPS = (0.5, 0.6, 0.65, 0.8, 0.9)
# These keep noise from carrying a value out of the next stage's range, toward whose ends its terms are ever steeper.
# A step takes the least that costs no level.
_SHRINK_FACTORS = (0.9, 0.95, 0.995)
_GRID_POINTS = 2048
_STEPS_IN_A_BIT = 8  # gaps and errors are rounded down to these, so that results can be kept


def fit_sign(gap: float, error: float) -> Composition | None:
    """Returns a composition that is within the error of 1 from the gap up."""
    return _fit_sign(_round_down(gap), _round_down(error))


def fit_lopsided_sign(start: float, end: float, error: float) -> Composition | None:
    """Returns a composition that is within the error of -1 up to `start`, and of 1 from `end` on.

    Its first stage is not odd. A polynomial can turn fastest near the ends of its range, so a gap there takes about
    half the levels that it would in the middle. There is none for a gap that one stage hardly widens.
    """
    options: list[Composition] = []
    for depth in range(2, _MAX_LOPSIDED_DEPTH + 1):
        if (math.acos(start) - math.acos(end)) / 2 >= _MIN_GAP / 2**depth:
            series, floor = _fit_lopsided_stage(depth, start, end)
            for shrink in _SHRINK_FACTORS if floor > 0 else ():
                options += [(series * shrink, *rest)] if (rest := fit_sign(floor * shrink, error)) else []
    return min(options, key=lambda stages: (math.prod(map(len, stages)), sum(map(len, stages))), default=None)


def fit_sign_for_abs(error: float) -> Composition | None:
    """Returns a composition for which `x * sign(x)` is within the error of `abs(x)` everywhere."""
    return _fit_sign_for_abs(_round_down(error))


@lru_cache(256)
def _fit_sign(gap: float, error: float) -> Composition | None:
    for depths in _enumerate_depths(-math.log2(gap)):
        if _compose(gap, depths)[2] <= error:
            options = (_compose(gap, depths, shrink) for shrink in _SHRINK_FACTORS)
            return next(stages for stages, _, ripple in options if ripple <= error)
    return None


@lru_cache(256)
def _fit_sign_for_abs(error: float) -> Composition | None:
    for depths in _enumerate_depths(-math.log2(error) - 1):
        # The error within the gap is about a tenth of it.
        for gap in error * np.array([6, 8, 11, 16]):
            stages, floors, ripple = _compose(_round_down(gap), depths)
            if ripple <= error:
                if _bound_abs_error(stages, floors, gap) <= error:
                    return stages
                break
    return None


def _enumerate_depths(least: float) -> Iterator[list[int]]:
    """Yields the depths of the stages, for ever larger totals."""
    for total in range(max(int(least), 2), _MAX_DEPTH):
        for last in range(2, min(total, _MAX_STAGE_DEPTH) + 1):
            rest = total - last
            count = math.ceil(rest / _MAX_STAGE_DEPTH)
            if rest != 1:
                yield [*((rest + number) // count for number in range(count)), last]


def _compose(
    gap: float, depths: list[int], shrink: float = _SHRINK_FACTORS[-1]
) -> tuple[Composition, list[float], float]:
    """Returns a composition of stages with these depths, the floor of each, and its largest error outside the gap.

    A stage rises up to the gap that it was fitted for, and from there on stays above its *floor*.
    """
    stages, floors = [], []
    for depth in depths[:-1]:
        series, ripple = _fit_stage(depth, max(_round_down(gap), _MIN_GAP / 2**depth))
        stages.append(series * shrink / (1 + ripple))
        floors.append((1 - ripple) * shrink / (1 + ripple))
        gap = min(float(chebyshev.chebval(gap, stages[-1])), floors[-1])
    gaps = (_round_down(gap, most) for most in _WIDEST_GAPS)
    series, ripple = min((_fit_stage(depths[-1], each) for each in gaps), key=lambda fit: fit[1])
    return (*stages, series), [*floors, 1 - ripple], ripple


def _bound_abs_error(stages: Composition, floors: list[float], gap: float) -> float:
    """Bounds `x * (1 - sign(x))` within the gap. From each point up, the sign is at least what the floors allow."""
    x = least = np.linspace(0, min(gap, 1), _GRID_POINTS)
    for series, floor in zip(stages, floors, strict=True):
        least = np.minimum(chebyshev.chebval(least, series), floor)
    return peak(x[1:] * (1 - least[:-1]))


@cache
def _fit_stage(depth: int, gap: float) -> tuple[Array, float]:
    """Returns the odd series that is nearest to 1 from the gap up, and a proven bound on how near.

    It rises all the way from 0 to the gap, or else the bound is 1.
    """
    square = np.sin(np.linspace(0, np.pi / 2, _GRID_POINTS)) ** 2
    angles, orders = np.arccos(np.sqrt(gap**2 + (1 - gap**2) * square).clip(0, 1)), np.arange(1, 1 << depth, 2)
    basis, ones = np.cos(np.outer(angles, orders)), np.ones(_GRID_POINTS)
    weights = fit_minimax(angles, ones, orders, np.linalg.lstsq(basis, ones, rcond=1e-13)[0], basis.dot)
    series, values = np.zeros(1 << depth), basis @ weights
    series[orders] = weights
    # Its slope has one positive root less than it has terms. If all are beyond the gap, none is within.
    turns = np.count_nonzero(np.diff(np.diff(values) > 0))
    # Its square is a polynomial in x^2, and the grid is its Chebyshev nodes. So Ehlich and Zeller's bound holds.
    least, most = values.min() ** 2, values.max() ** 2
    between = (most - least) / 2 * (1 / math.cos(orders[-1] * np.pi / (2 * (_GRID_POINTS - 1))) - 1)
    if turns != len(orders) - 1 or values.min() <= 0 or least <= between:
        return series, 1.0
    return series, max(1 - math.sqrt(least - between), math.sqrt(most + between) - 1)


@lru_cache(256)
def _fit_lopsided_stage(depth: int, start: float, end: float) -> tuple[Array, float]:
    """Returns a series that keeps between -1 and 1, and a proven floor on its size outside the gap."""
    edges, orders = (0, math.acos(end), math.acos(start), math.pi), np.arange(1 << depth)
    spread = np.sin(np.linspace(0, np.pi / 2, _GRID_POINTS)) ** 2
    above, within, below = (first + (last - first) * spread for first, last in pairwise(edges))
    angles, signs = np.append(above, below), np.repeat([1.0, -1.0], _GRID_POINTS)
    basis = np.cos(np.outer(angles, orders))
    series = fit_minimax(angles, signs, orders, np.linalg.lstsq(basis, signs, rcond=1e-13)[0], basis.dot)
    values = basis @ series
    # By Bernstein's inequality, it leaves the chord between two points by at most this share of its peak.
    bulge = (orders[-1] * max(np.diff(each).max() for each in (above, within, below))) ** 2 / 8
    most = max(peak(values), peak(chebyshev.chebval(np.cos(within), series))) / (1 - bulge)
    return series / most, float((values * signs).min() / most - bulge)


def _round_down(number: float, most: float = 0.5) -> float:
    return float(2 ** (math.floor(math.log2(min(max(number, 1e-300), most)) * _STEPS_IN_A_BIT) / _STEPS_IN_A_BIT))
