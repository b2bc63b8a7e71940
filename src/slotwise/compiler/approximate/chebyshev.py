"""Takes a function's values between -1 and 1, and returns one Chebyshev series that keeps within an error of those."""

from __future__ import annotations

from bisect import bisect_left
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev
from scipy.fft import dct

from slotwise.base.arrays import Array, peak
from slotwise.compiler.approximate.remez import fit_minimax
from slotwise.fhe.polynomial_evaluation import least_depth

MAX_DEGREE = 1023
_INTERVALS = 1 << 15
_BETWEEN_NODES = 0.2 / MAX_DEGREE  # of the error, for each degree: what a kink between two nodes can hide
_MINIMAX_GAIN = 2.6  # the most that it has over truncation, for a kink or a root
_NEGLIGIBLE = 1e-13


@cache
def chebyshev_nodes() -> Array:
    """Returns the sample points, from 1 down to -1 and crowded at the ends, where a polynomial changes fastest."""
    return np.sin(np.linspace(np.pi / 2, -np.pi / 2, _INTERVALS + 1))


class ChebyshevSeries:
    """The Chebyshev expansion of a function, from its values at the `chebyshev_nodes`."""

    def __init__(self, values: Array) -> None:
        self.values, self.floor = values, _NEGLIGIBLE * peak(values)
        self.coefficients = dct(values, type=1)[: MAX_DEGREE + 1] / _INTERVALS
        self.coefficients[0] /= 2
        self.coefficients[np.abs(self.coefficients) <= self.floor] = 0
        self._best: dict[int, Array] = {}

    def fit_within(self, error: float, most_degree: int) -> Array | None:
        """Returns the shallowest series whose estimated error is within this one, and of those a short one.

        The limit on the degree is of the form `2**k - 1`.
        """
        degrees = range(most_degree + 1)
        degree = bisect_left(
            degrees, True, key=lambda each: self.estimate_error(self.coefficients[: each + 1]) <= error
        )
        for depth in range(max(least_depth(degree) - 2, 1), least_depth(degree)):
            near = self.estimate_error(self.coefficients[: 1 << depth]) <= _MINIMAX_GAIN * error
            if near and self.estimate_error(best := self._fit_minimax((1 << depth) - 1)) <= error:
                return best
        return self.coefficients[: degree + 1] if degree <= most_degree else None

    def estimate_least_error(self, depth: int, most: float) -> float:
        """Returns about the least error of a series of this depth. One far over `most` may be overstated."""
        error = self.estimate_error(self.coefficients[: 1 << depth])
        is_near = most / _MINIMAX_GAIN**2 < error <= _MINIMAX_GAIN * most
        return min(error, self.estimate_error(self._fit_minimax((1 << depth) - 1))) if is_near else error

    def estimate_error(self, coefficients: Array) -> float:
        """Returns the largest error at the nodes, with a margin. It guides the search, and proves nothing."""
        return peak(self.values - evaluate_at_nodes(coefficients)) * (1 + _BETWEEN_NODES * len(coefficients))

    def _fit_minimax(self, degree: int) -> Array:
        if degree not in self._best:
            angles, start = np.linspace(0, np.pi, _INTERVALS + 1), self.coefficients[: degree + 1]
            best = fit_minimax(angles, self.values, np.arange(degree + 1), start, evaluate_at_nodes).copy()
            for parity in (2, 3):
                if not self.coefficients[parity::2].any():
                    best[parity::2] = 0
            self._best[degree] = best
        return self._best[degree]


def fit_points(points: Array, values: Array, error: float, steepest: float) -> Array | None:
    """Returns a series that is within the error at the points, and is nowhere near them steeper than allowed.

    Plain interpolation swings wildly between evenly spaced points. A longer series with small coefficients does not.
    """
    for depth in range(1, least_depth(MAX_DEGREE) + 1):
        for degree in sorted({min((1 << depth) - 1, len(points) - 1), (1 << depth) - 1}):
            weights = 1 / (1 + np.arange(degree + 1))
            basis = chebyshev.chebvander(points, degree) * weights
            coefficients = np.linalg.lstsq(basis, values, rcond=1e-9)[0] * weights
            tame = peak(chebyshev.chebval(points, chebyshev.chebder(coefficients))) <= steepest
            bounded = peak(evaluate_at_nodes(coefficients)) <= 4 * peak(values)
            if tame and bounded and peak(chebyshev.chebval(points, coefficients) - values) <= error:
                return np.asarray(np.where(np.abs(coefficients) > _NEGLIGIBLE * peak(values), coefficients, 0))
    return None


def evaluate_at_nodes(coefficients: Array) -> Array:
    """Returns a series' values at the `chebyshev_nodes`."""
    return np.fft.rfft(coefficients, 2 * _INTERVALS).real
