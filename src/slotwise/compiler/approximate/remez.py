"""Finds the sum of some Chebyshev polynomials whose largest error on a grid is least, by Remez's exchange."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from slotwise.base.arrays import Array, peak

_MAX_ROUNDS = 24
_CONVERGED_RATIO = 1.01


def fit_minimax(angles: Array, values: Array, orders: Array, start: Array, evaluate: Callable[[Array], Array]) -> Array:
    """Returns the weights of the given orders, for the points `cos(angles)`. They are never worse than `start`."""
    best, error = start, values - evaluate(start)
    least = peak(error)
    for _ in range(_MAX_ROUNDS):
        if len(reference := _find_alternation(error, len(orders) + 1)) <= len(orders):
            break
        system = np.column_stack([np.cos(np.outer(angles[reference], orders)), np.sign(error[reference])])
        try:
            solution = np.linalg.solve(system, values[reference])
        except np.linalg.LinAlgError:
            break
        error = values - evaluate(solution[:-1])
        if peak(error) < least:
            best, least = solution[:-1], peak(error)
        if least <= _CONVERGED_RATIO * abs(solution[-1]):
            break
    return best


def _find_alternation(error: Array, count: int) -> Array:
    """Returns the places of at most so many of the largest extremes, with signs that alternate."""
    sizes, changes = np.abs(error), np.diff(error > 0, prepend=error[0] <= 0)
    runs = np.cumsum(changes) - 1
    tops = np.flatnonzero(sizes == np.maximum.reduceat(sizes, np.flatnonzero(changes))[runs])
    places: Array = tops[np.diff(runs[tops], prepend=-1) > 0]
    if len(places) > 4 * count + 64:
        return places[:0]  # only rounding is left
    while len(places) > count:
        heights, last = sizes[places], len(places) - 1
        if len(places) == count + 1 or (smallest := int(heights.argmin())) in (0, last):
            places = places[1:] if heights[0] < heights[last] else places[:-1]
        else:
            places = np.delete(
                places, [smallest, smallest + (1 if heights[smallest + 1] < heights[smallest - 1] else -1)]
            )
    return places
