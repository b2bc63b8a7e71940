"""Takes a function, a range and an error, and returns the cheapest approximant that keeps within the error."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from slotwise.base.arrays import Array, peak
from slotwise.compiler.approximate import sign
from slotwise.compiler.approximate.chebyshev import ChebyshevSeries, chebyshev_nodes, evaluate_at_nodes, fit_points
from slotwise.compiler.approximate.enclosures import Enclosure
from slotwise.compiler.approximate.error_proofs import SeriesProof, bound_distance_to_kink
from slotwise.fhe.approximant import POINTS, Approximant, Stage

Function = Callable[[Array], Array]

MAX_POINTS = 512  # of a function of integers
TABLE_SLOPE = 4.0  # the steepest that such a function's approximant may be at an integer, over its largest value
_LIMIT_OFFSET = 1e-12
_PROOF_ATTEMPTS = 3
_KINK_SLACK = 1e-10  # of a function's values, by which it may be off two straight lines
_LOPSIDED = 0.25  # of its radius: a step that far from the middle of its range may be cheaper with an uneven series
_LEVEL_COST, _TERM_COST = 10.0, 0.03  # in products


class Domain(NamedTuple):
    """The range of a curve's argument.

    Values lie between `low` and `high`. Errors may carry them as far as `least` and `most`.
    """

    least: float
    low: float
    high: float
    most: float


class Fit(NamedTuple):
    """What replaces a curve: `approximant(x) + offset`."""

    approximant: Approximant | None
    offset: float = 0.0

    def __call__(self, x: Array) -> Array:
        return (self.approximant(x) if self.approximant else np.zeros_like(x)) + self.offset

    @property
    def depth(self) -> int:
        return self.approximant.depth if self.approximant else 0

    @property
    def cost(self) -> float:
        if not (approximant := self.approximant):
            return 0.0
        return _LEVEL_COST * approximant.depth + approximant.products + _TERM_COST * approximant.terms


class ContinuousFunction:
    """A function on a domain. Its fit is one series, or for two straight lines that meet, a composition if cheaper.

    A fit is found from the values at the nodes, and returned only once its error is proven on the whole domain.
    """

    def __init__(self, function: Function, domain: Domain) -> None:
        self.function = function
        self.domain, self.middle = domain, (domain.least + domain.most) / 2
        self.radius = (domain.most - domain.least) / 2
        self.x = np.clip(self.middle + self.radius * chebyshev_nodes(), domain.least, domain.most)
        self.values = evaluate_with_limits(function, self.x)
        self.finite = bool(np.isfinite(self.values).all())

    def fit_within(self, error: float, most_degree: int) -> Fit | None:
        if not self.finite:
            return None
        options = [self.fit_series(error, most_degree), self._fit_kink(error)]
        return min((fit for fit in options if fit is not None), key=lambda fit: fit.cost, default=None)

    @cached_property
    def series(self) -> ChebyshevSeries:
        return ChebyshevSeries(self.values)

    @cached_property
    def enclosure(self) -> Enclosure:
        return Enclosure(self.function, self.domain.least, self.domain.most)

    @cached_property
    def _proof(self) -> SeriesProof:
        return SeriesProof(self.enclosure, self.x, self.values)

    def _find_proven_series(self, error: float, most_degree: int) -> Array | None:
        aim = error
        for _ in range(_PROOF_ATTEMPTS):
            if aim <= 0 or (series := self.series.fit_within(aim, most_degree)) is None:
                break
            if (bound := self._proof.bound_error(series, error)) <= error:
                return series
            # The next one leaves room for what lies between the nodes, and a little more.
            aim = self.series.estimate_error(series) - (bound - error) - error / 100
        return None

    def _move_onto_extremes(self, points: Array, series: Array) -> None:
        """Moves a point to where the series is largest, least and steepest, which in a long one may lie between two."""
        inside = (self.domain.low <= self.x) & (self.x <= self.domain.high)
        values, slopes = (evaluate_at_nodes(each)[inside] for each in (series, chebyshev.chebder(series)))
        places = self.x[inside][[values.argmax(), values.argmin(), np.abs(slopes).argmax()]]
        free = np.arange(1, len(points) - 1)
        for place in places:
            nearest = np.abs(points[free] - place).argmin()
            points[free[nearest]], free = place, np.delete(free, nearest)

    def fit_series(self, error: float, most_degree: int) -> Fit | None:
        if (series := self._find_proven_series(error, most_degree)) is None:
            return None
        low, high = self.domain.low, self.domain.high
        points = (low + high) / 2 + (high - low) / 2 * np.sin(np.linspace(-np.pi / 2, np.pi / 2, POINTS - 1))
        if len(series) > POINTS // 16 and low < high:
            self._move_onto_extremes(points, series)
        if self._kink and low < self._kink[0] < high:
            points = np.append(points, self._kink[0])
        return _build_fit([series], self.middle, self.radius, points)

    @cached_property
    def _kink(self) -> tuple[float, float, float, float] | None:
        """The place and the height of its kink, the mean of the two slopes, and half their difference."""
        x, y, near = self.x, self.values, len(self.x) // 64
        with np.errstate(all="ignore"):
            right, left = (y[0] - y[near]) / (x[0] - x[near]), (y[-near] - y[-1]) / (x[-near] - x[-1])
            place = (y[0] - y[-1] + left * x[-1] - right * x[0]) / (left - right)
            height, mean, half = y[0] + right * (place - x[0]), (right + left) / 2, (right - left) / 2
            deviation = peak(height + mean * (x - place) + half * np.abs(x - place) - y)
        return (place, height, mean, half) if x[-1] < place < x[0] and deviation <= _KINK_SLACK * peak(y) else None

    @cached_property
    def _distance_to_kink(self) -> float:
        """A proven bound on how far it is from the two lines that its nodes show."""
        assert self._kink
        place, height, mean, half = self._kink

        def lines(x: Array) -> Array:
            return np.asarray(height + mean * (x - place) + half * np.abs(x - place))

        return bound_distance_to_kink(self.enclosure, lines, place, _KINK_SLACK * peak(self.values))

    def _fit_kink(self, error: float) -> Fit | None:
        if not self._kink or (error := error - self._distance_to_kink) <= 0:
            return None
        (place, height, mean, half), domain = self._kink, self.domain
        radius = max(domain.most - place, place - domain.least)
        offset = height if abs(height) > error / 1e6 else 0
        if not (stages := sign.fit_sign_for_abs((error - abs(height - offset)) / abs(half * radius))):
            return None
        last = stages[-1] * half * radius
        last[0] = mean * radius
        sides = [_points_toward(place, end, error / abs(half) / 4) for end in (domain.low, domain.high)]
        approximant = _build_fit([*stages[:-1], last], place, radius, np.concatenate(sides)).approximant
        assert approximant
        *first, final = approximant.stages
        return Fit(replace(approximant, stages=(*first, replace(final, factor=0))), offset)


def fit_step(domain: Domain, start: float, end: float, error: float) -> Fit | None:
    """Fits a step that is 0 up to `start` and 1 from `end` on."""
    if domain.most <= start or domain.least >= end:
        return Fit(None, float(domain.least >= end))
    middle, half = (start + end) / 2, (end - start) / 2
    radius = max(domain.most - middle, middle - domain.least, 4 * half)
    low, high = min(domain.low, start - half), max(domain.high, end + half)
    points = np.concatenate([_points_toward(start, low, half / 16), _points_toward(end, high, half / 16)])

    def build(stages: sign.Composition | None, middle: float, radius: float) -> Fit | None:
        if not stages:
            return None
        last = stages[-1] / 2
        last[0] = 0.5
        return _build_fit([*stages[:-1], last], middle, radius, points)

    options = [build(sign.fit_sign(half / radius, 2 * error), middle, radius)]
    least, most = min(domain.least, float(points.min())), max(domain.most, float(points.max()))
    centre, reach = (least + most) / 2, (most - least) / 2
    if abs(middle - centre) > _LOPSIDED * reach:
        stages = sign.fit_lopsided_sign((start - centre) / reach, (end - centre) / reach, 2 * error)
        options.append(build(stages, centre, reach))
    return min(filter(None, options), key=lambda fit: fit.cost, default=None)


def fit_table(first: int, values: Array, error: float) -> Fit | None:
    """Fits a function of the integers from `first` on."""
    if not np.ptp(values):
        return Fit(None, float(values[0]))
    points = first + np.arange(len(values), dtype=float)
    middle, radius = float(points.mean()), len(values) / 2
    series = fit_points((points - middle) / radius, values, error, TABLE_SLOPE * peak(values) * radius)
    return None if series is None else _build_fit([series], middle, radius, points)


def evaluate_with_limits(function: Function, x: Array) -> Array:
    """Returns the function's values, and where one is 0 / 0 or the like, the value just beside it."""
    with np.errstate(all="ignore"):
        values = np.array(function(x), float)
        if (holes := np.isnan(values)).any():
            values[holes] = function(
                x[holes] + np.where(x[holes] < x.max(), _LIMIT_OFFSET, -_LIMIT_OFFSET) * (np.ptp(x) or 1)
            )
    return values


def _build_fit(series: Sequence[Array], middle: float, radius: float, points: Array) -> Fit:
    if not series[0][1:].any():
        return Fit(None, float(series[0][0]))
    stages = tuple(Stage(np.trim_zeros(each, "b"), source) for source, each in enumerate(series))
    return Fit(Approximant(stages, np.unique((points - middle) / radius), 1 / radius, -middle / radius))


def _points_toward(start: float, end: float, finest: float) -> Array:
    """Returns half of an approximant's points, from `start` to `end` and crowded near the start."""
    length, count = max(abs(end - start), 2 * finest), POINTS // 4
    distances = np.append(np.geomspace(finest, length, count), np.linspace(0, length, count))
    return np.asarray(start + np.sign(end - start) * distances)
