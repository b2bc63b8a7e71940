"""Fits a short polynomial to each unit of one curve, by least squares on the values that the samples give it.

A unit's range is far wider than most of its values, so that hardly any call is refused. The fit is good where the
values lie. Elsewhere a light weight on the whole range keeps it near the curve.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev

from slotwise.base.arrays import Array
from slotwise.compiler.agreement.sample_rows import SampleRows
from slotwise.compiler.approximate.curves import Curve, Kink
from slotwise.compiler.approximate.norm_witness import NORM_LIMIT, NORM_SQUARINGS
from slotwise.compiler.approximate.polynomial_fits import evaluate_with_limits

_NARROWEST = 0.05  # of the median unit's range
_NODES = chebyshev.chebpts1(128)
_LEAST_WEIGHT, _PSEUDO_SAMPLES = 1e-4, 0.25  # the larger is the weight of the whole range, beside 1 for the samples
_REFUSED_CALLS, _REFUSED_ROWS = 1 / 400, 1e-4  # the shares that a range is made for
_LEAST_MARGIN, _MOST_MARGIN = 1.25, 3.0  # times the largest norm on the samples
_MARGIN_OF_FEW = 3.0  # more, over the root of the number of unseen rows
_LEAST_LEAD, _SMALLEST_LEAD = 0.25, 2.0**-12  # of the usual one, and of the unit's largest coefficient
_CHUNK = 1 << 15  # elements, which stay in the cache


@dataclass(frozen=True, eq=False)
class UnitFits:
    """A Chebyshev series for each unit, in `(x - middle) / radius`."""

    units: Array  # of each element
    middles: Array
    radii: Array
    coefficients: Array  # as `[degree, unit]`

    @property
    def degree(self) -> int:
        return len(self.coefficients) - 1

    @property
    def true_degree(self) -> int:
        """The degree without any last terms that are zero."""
        return int(np.flatnonzero(self.coefficients.any(axis=1)).max(initial=0))

    @property
    def is_monic(self) -> bool:
        """Whether its lead is applied apart from the series, which saves a degree that is a power of two a level."""
        return _is_monic(self.degree)

    @property
    def leads(self) -> Array:
        """The factor on each unit's series."""
        return np.asarray(2 * self.coefficients[-1] if self.is_monic else np.ones_like(self.radii))

    def __call__(self, x: Array) -> Array:
        """Returns the values, given the argument as `[sample, element]`."""
        middles, scales = self.middles[self.units], 1 / self.radii[self.units]
        coefficients = self.coefficients[:, self.units]
        return np.concatenate(
            [chebyshev.chebval((part - middles) * scales, coefficients, tensor=False) for part in _split(x)]
        )


class UnitFitter:
    """Finds the units' ranges from a curve's argument, which is `[sample, element]`, and then fits any degree."""

    def __init__(self, curve: Curve, rows: SampleRows, x: Array, targets: Array | None) -> None:
        """`targets` are the values to aim at where the rows are fitted, in place of the curve's."""
        self._curve, self._units = curve, rows.fitted_units
        values, self._owners = x[rows.picks], self._units[rows.picks[1]]
        self._counts = np.bincount(self._owners)
        self._lows, self._highs = np.full((2, len(self._counts)), [[np.inf], [-np.inf]])
        np.minimum.at(self._lows, self._owners, values)
        np.maximum.at(self._highs, self._owners, values)
        if is_even(curve):
            self._lows, self._highs = np.minimum(self._lows, -self._highs), np.maximum(-self._lows, self._highs)
        self._middles, halves = (self._lows + self._highs) / 2, (self._highs - self._lows) / 2
        halves = np.maximum(halves, _NARROWEST * np.median(halves[halves > 0]) if halves.any() else 1.0)
        norms = _measure_norms(x, self._middles[self._units], halves[self._units], rows)
        self._radii = halves * (stretch := _extend_norms(norms, rows) / NORM_LIMIT ** (0.5**NORM_SQUARINGS))
        self.range_usages = norms.max(axis=1) / stretch  # how near each sample comes to being refused
        self._u = (values - self._middles[self._owners]) / self._radii[self._owners]
        self._targets = self._evaluate(values) if targets is None else targets
        self._terms = np.ones_like(self._u), self._u
        self._moments, self._projections = list[Array](), list[Array]()

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self._radii).all())

    def fit(self, degree: int) -> UnitFits:
        """Returns the fits. If the degree is a power of two, no leading coefficient is near zero, so it can divide."""
        gram, projections = self._list_equations(degree)
        on_range = np.maximum(_LEAST_WEIGHT, _PSEUDO_SAMPLES / self._counts)[:, None] / len(_NODES)
        basis = chebyshev.chebvander(_NODES, degree)
        gram = gram + on_range[..., None] * (basis.T @ basis)
        projections = projections + on_range * (self._targets_on_range @ basis)
        if is_even(self._curve):
            is_used = np.arange(degree + 1) % 2 == 0
            gram, projections = np.where(np.outer(is_used, is_used), gram, np.eye(degree + 1)), projections * is_used
        sides = np.stack([projections, np.broadcast_to(np.arange(degree + 1) == degree, projections.shape)], axis=-1)
        best, response = np.linalg.solve(gram, sides).T
        if _is_monic(degree):
            best += response * (self._choose_leads(best) - best[-1]) / response[-1]  # the other terms make up for it
        return UnitFits(self._units, self._middles, self._radii, best)

    def measure_error(self, fits: UnitFits) -> float:
        """Returns the mean square of its errors on the values that were fitted on."""
        (gram, projections), series = self._list_equations(fits.degree), fits.coefficients.T
        explained = np.einsum("uk,uk->u", series, 2 * projections - np.einsum("ukl,ul->uk", gram, series))
        square = float(np.mean(self._targets**2))
        return max(square - float(np.average(explained, weights=self._counts)), 1e-14 * square, 1e-300)

    def _choose_leads(self, best: Array) -> Array:
        """Returns last coefficients that are not far smaller than the others, beside their units' sizes."""
        sizes = np.abs(best[1:]).max(axis=0)
        sizes = np.maximum(sizes, _NARROWEST * sizes.mean() or 1e-30)
        shares = best[-1] / sizes
        least = max(_LEAST_LEAD * math.sqrt(np.mean(shares**2)), _SMALLEST_LEAD)
        return np.asarray(np.copysign(np.maximum(np.abs(shares), least), shares) * sizes)

    def _list_equations(self, degree: int) -> tuple[Array, Array]:
        """Returns each unit's normal equations. A product of two Chebyshev polynomials is the mean of two others."""
        while len(self._moments) <= 2 * degree:
            term, following = self._terms
            self._moments.append(np.bincount(self._owners, term) / self._counts)
            self._projections.append(np.bincount(self._owners, term * self._targets) / self._counts)
            self._terms = following, 2 * self._u * following - term
        moments, (i, j) = np.transpose(self._moments), np.indices((degree + 1, degree + 1))
        return (moments[:, i + j] + moments[:, np.abs(i - j)]) / 2, np.transpose(self._projections[: degree + 1])

    @cached_property
    def _targets_on_range(self) -> Array:
        """The curve at each unit's nodes. One that may soar or be undefined is taken as flat beyond the samples."""
        x = self._middles[:, None] + self._radii[:, None] * _NODES
        if not self._curve.has_poles and np.isfinite(values := evaluate_with_limits(self._curve.exact, x)).all():
            return values
        return self._evaluate(np.clip(x, self._lows[:, None], self._highs[:, None]))

    def _evaluate(self, x: Array) -> Array:
        """Returns the curve's values, and zero where earlier fits have moved an argument to where it has none."""
        return np.asarray(np.nan_to_num(evaluate_with_limits(self._curve.exact, x), posinf=0.0, neginf=0.0))


def is_even(curve: Curve) -> bool:
    """Tells whether the curve is a multiple of `abs`, as in a pool. Its fits skip the odd terms, and their products."""
    return isinstance(curve.exact, Kink) and curve.exact.left == -curve.exact.right


def _is_monic(degree: int) -> bool:
    return degree > 1 and degree.bit_count() == 1


def _measure_norms(x: Array, middles: Array, halves: Array, rows: SampleRows) -> Array:
    """Returns as `[sample, row]` the norm that the witness takes, if the ranges had these middles and half widths."""
    sums = []
    for part in _split(x):
        powers = (part - middles) / halves
        for _ in range(NORM_SQUARINGS):
            powers *= powers
        sums.append(rows.add_rows(powers))
    return np.asarray(np.concatenate(sums) ** (0.5**NORM_SQUARINGS))


def _extend_norms(norms: Array, rows: SampleRows) -> float:
    """Returns a norm that hardly any new row passes, by Hill's estimate of the tail of the unseen rows."""
    fresh, largest = np.sort(norms[rows.unseen]), max(float(norms.max()), 1.0)
    count, chance = math.isqrt(len(fresh)) // 2 + 1, min(_REFUSED_ROWS, _REFUSED_CALLS / norms.shape[1])
    start = max(float(fresh[max(len(fresh) - count - 1, 0)]), largest / _MOST_MARGIN**2)
    index = float(np.log(np.maximum(fresh[-count:] / start, 1)).mean())
    extended = start * (count / len(fresh) / chance) ** index
    least = _LEAST_MARGIN + _MARGIN_OF_FEW / math.sqrt(len(fresh))
    return float(np.clip(extended, min(least, _MOST_MARGIN) * largest, _MOST_MARGIN * largest))


def _split(x: Array) -> list[Array]:
    step = _CHUNK // x.shape[1] + 1
    return [x[at : at + step] for at in range(0, len(x), step)]
