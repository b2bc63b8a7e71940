"""The sign of a number between -1 and 1, as a composition of odd polynomials.

One polynomial that turns within a gap of `g` needs a degree of some `1 / g`. Here each stage but the last only widens
the gap, by almost its degree, and the last one flattens what lies outside it. So the products add up, where the degrees
multiply.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache, lru_cache

import numpy as np
from numpy.polynomial import chebyshev

from slotwise.base.arrays import Array, peak
from slotwise.compiler.approximate.remez import minimax

Composition = tuple[Array, ...]

_DEEPEST_STAGE = 5
_DEEPEST = 40
# The least gap that a stage is fitted for, times its degree. With less it would dip near zero again further out.
_NARROWEST = 0.3
_INSIDE = 0.995  # keeps noise from carrying a value out of the next stage's range
_GRID = 2048
_STEPS_IN_A_BIT = 8  # gaps and errors are rounded down to these, so that results can be kept


def sign(gap: float, error: float) -> Composition | None:
    """Within the error of 1 from the gap up."""
    return _sign(_rounded(gap), _rounded(error))


def sign_for_product(error: float) -> Composition | None:
    """`x * sign(x)` is within the error of `abs(x)` everywhere."""
    return _sign_for_product(_rounded(error))


@lru_cache(256)
def _sign(gap: float, error: float) -> Composition | None:
    options = (_composed(gap, depths) for depths in _splits(-math.log2(gap)))
    return next((stages for stages, ripple in options if ripple <= error), None)


@lru_cache(256)
def _sign_for_product(error: float) -> Composition | None:
    for depths in _splits(-math.log2(error) - 1):
        # The error within the gap is about a tenth of it.
        for gap in error * np.array([6, 8, 11, 16]):
            stages, ripple = _composed(_rounded(gap), depths)
            if ripple <= error:
                x = np.linspace(0, min(gap, 1), 256)
                if peak(x * (1 - _applied(stages, x))) <= error:
                    return stages
                break
    return None


def _splits(least: float) -> Iterator[list[int]]:
    """The depths of the stages, for ever larger totals."""
    for total in range(max(int(least), 2), _DEEPEST):
        for last in range(2, min(total, _DEEPEST_STAGE) + 1):
            rest = total - last
            count = math.ceil(rest / _DEEPEST_STAGE)
            if rest != 1:
                yield [*((rest + number) // count for number in range(count)), last]


def _composed(gap: float, depths: list[int]) -> tuple[Composition, float]:
    """With its largest error outside the gap."""
    stages = []
    for depth in depths[:-1]:
        series, ripple = _flat(depth, max(_rounded(gap), _NARROWEST / 2**depth))
        stages.append(series * _INSIDE / (1 + ripple))
        gap = min(float(chebyshev.chebval(gap, series)), 1 - ripple) * _INSIDE / (1 + ripple)
    series, ripple = _flat(depths[-1], _rounded(gap))
    return (*stages, series), ripple


@cache
def _flat(depth: int, gap: float) -> tuple[Array, float]:
    """The odd series that is nearest to 1 from the gap up, and how near."""
    square = np.sin(np.linspace(0, np.pi / 2, _GRID)) ** 2
    angles, orders = np.arccos(np.sqrt(gap**2 + (1 - gap**2) * square).clip(0, 1)), np.arange(1, 1 << depth, 2)
    basis, ones = np.cos(np.outer(angles, orders)), np.ones(_GRID)
    weights = minimax(angles, ones, orders, np.linalg.lstsq(basis, ones, rcond=1e-13)[0], basis.dot)
    series = np.zeros(1 << depth)
    series[orders] = weights
    return series, 1.001 * peak(basis @ weights - 1)


def _applied(stages: Composition, x: Array) -> Array:
    for series in stages:
        x = chebyshev.chebval(x, series)
    return x


def _rounded(number: float) -> float:
    return float(2 ** (math.floor(math.log2(min(max(number, 1e-300), 0.5)) * _STEPS_IN_A_BIT) / _STEPS_IN_A_BIT))
