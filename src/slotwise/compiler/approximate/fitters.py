"""Fits the curves of a CKKS program one at a time, and says how far off the argument of each may be."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from xdsl.ir import Operation

from slotwise.base.arrays import Array, peak
from slotwise.compiler.approximate import polynomial_fits
from slotwise.compiler.approximate.curve_bounds import ModulusOfContinuity
from slotwise.compiler.approximate.curves import Curve, Kink
from slotwise.compiler.approximate.domains import SampleStatistics, choose_domain, integers_between
from slotwise.compiler.approximate.polynomial_fits import (
    MAX_POINTS,
    TABLE_SLOPE,
    ContinuousFunction,
    Domain,
    Fit,
    evaluate_with_limits,
)
from slotwise.compiler.ir.dialects.values import location_of
from slotwise.errors import CapacityError
from slotwise.specs import Bounds

_TRANSITION = 0.7  # in which a step turns, in tolerances. What is left on either side is for errors in its argument.
_BARE_TRANSITION = 0.9  # where that has no error but noise
_NARROWEST = 2.0**-10  # of that, for a step that is sharpened
_FINEST = 1e-6  # of a range: so far outside it, even the longest series is still tame
_TABLE_EDGE = 0.75  # beyond a table's last integer, so that the next one is outside


class OutOfReachError(CapacityError):
    """No approximant keeps this curve within its share of the tolerance."""

    def __init__(self, cause: str, way_out: str, op: Operation) -> None:
        super().__init__(cause, way_out, location_of(op))
        self.op = op


class Fitter(ABC):
    """Fits one curve, which is an elementwise function of one variable, to any error that is asked for.

    It takes the proven range of the argument, what the samples show of it, and the range to fit on.
    """

    def __init__(
        self,
        op: Operation,
        curve: Curve,
        proven_range: Bounds,
        seen: SampleStatistics | None,
        tolerance: float,
        fit_domain: Domain,
    ) -> None:
        self.op, self.curve, self.proven_range, self.seen, self.tolerance = op, curve, proven_range, seen, tolerance
        self.domain = fit_domain
        self.reach = seen.bounds() if seen else proven_range  # where its argument gets to, but for errors
        if not np.isfinite(self.domain).all():
            raise self.make_refusal("has no proven range: an earlier divisor may be zero, or a function undefined")

    @staticmethod
    def of(
        op: Operation,
        curve: Curve,
        proven_range: Bounds,
        seen: SampleStatistics | None,
        tolerance: float,
        fit_domain: Domain | None = None,
    ) -> Fitter:
        """Returns the kind of fitter that suits the curve: for a step, a table of integers or a smooth function."""
        fit_domain = fit_domain or choose_domain(op, curve, proven_range, seen)
        # A kink of more integers than a table holds is fitted as that of floats is.
        width = min(proven_range[1] - proven_range[0], fit_domain.high - fit_domain.low)
        is_table = curve.of_integers and not (isinstance(curve.exact, Kink) and width >= MAX_POINTS)
        kind = StepFitter if curve.is_step else TableFitter if is_table else SmoothFitter
        return kind(op, curve, proven_range, seen, tolerance, fit_domain)

    def move_to(self, proven_range: Bounds, fit_domain: Domain) -> Fitter:
        """Returns a fitter like this one for another range."""
        return Fitter.of(self.op, self.curve, proven_range, self.seen, self.tolerance, fit_domain)

    def allow_for(self, proven: Bounds) -> bool:
        """Lets the argument reach each end of a proven range that is fitted, since nothing checks it there.

        Returns whether that leaves less room for its errors.
        """
        before, (low, high) = self.allowance, self.fitted_range
        self.reach = proven[0] if low <= proven[0] else self.reach[0], proven[1] if proven[1] <= high else self.reach[1]
        return self.allowance < before

    @property
    def fitted_range(self) -> Bounds:
        """The arguments that its polynomial is for."""
        return self.domain.low, self.domain.high

    @property
    def edges(self) -> Bounds:
        """The arguments beyond which a call must be refused. The polynomial holds a little further."""
        least, low, high, most = self.domain
        return (least + low) / 2, (high + most) / 2

    def fit_within(self, error: float, most_degree: int) -> Fit:
        """Returns an approximant that is within `error` of the curve, or raises `OutOfReachError`."""
        if (fit := self.try_fit(error, most_degree)) is None:
            raise self.make_refusal(f"cannot be approximated to within {error:.1g}")
        return fit

    def make_refusal(self, problem: str) -> OutOfReachError:
        """Returns the error that says what `problem` the curve has, and what to do about it."""
        way_out = (
            "Keep the argument to a narrower range, away from any pole."
            if self.seen
            else "Give tighter bounds, or pass samples: ranges proven from bounds alone are far wider than true ones."
        )
        return OutOfReachError(f"{self.describe()} {problem}", way_out, self.op)

    def describe(self) -> str:
        """Names the curve and its range, to open a sentence."""
        ends = f", on values from {self.domain.low:.3g} to {self.domain.high:.3g},"
        return f"this {self.curve.name}{ends if np.isfinite(self.domain).all() else ''}"

    def ideal(self, x: Array) -> Array:
        """Returns what its approximant aims at, for an argument that may be a little off."""
        return np.asarray(self.curve.exact(x), float)

    @property
    @abstractmethod
    def allowance(self) -> float:
        """How far off its argument may be."""

    @property
    @abstractmethod
    def spread(self) -> float:
        """The size of its values."""

    @abstractmethod
    def propagate_error(self, error: float) -> float:
        """Returns the most that an error in its argument changes its value."""

    @abstractmethod
    def try_fit(self, error: float, most_degree: int) -> Fit | None: ...


class StepFitter(Fitter):
    """Fits the step from 0 to 1 that a comparison is."""

    error_share = 1.0  # of the error that it is given, which its polynomial may use. The rest is for a blend.
    transition, middle = _TRANSITION, 0.5  # the length of its turn and the place, as shares of its width

    def sharpen(self, error_share: float, transition: float, middle: float) -> None:
        """Makes it flatter, and makes it turn within at most so wide a range of its argument, at most so far from zero.

        What lies below the turn is left for errors in the argument. A `middle` of 0 says that it has none but noise.
        """
        self.error_share, widest = error_share, _TRANSITION if middle else _BARE_TRANSITION
        self.transition = min(max(transition / self.width, _NARROWEST * _TRANSITION), widest)
        self.middle = min(max(middle / self.width, self.transition / widest / 2), 0.5)

    def move_to(self, proven_range: Bounds, fit_domain: Domain) -> Fitter:
        moved = StepFitter(self.op, self.curve, proven_range, self.seen, self.tolerance, fit_domain)
        moved.error_share, moved.transition, moved.middle = self.error_share, self.transition, self.middle
        return moved

    @property
    def width(self) -> float:
        """The gap from which operands are told apart. Equal ones are recognised too."""
        return 1.0 if self.curve.of_integers else self.tolerance

    @property
    def allowance(self) -> float:
        return 0.8 * (1 - _TRANSITION) * self.middle * self.width

    @property
    def spread(self) -> float:
        return 1.0

    def propagate_error(self, error: float) -> float:
        return 0.0

    def try_fit(self, error: float, most_degree: int) -> Fit | None:
        start, end = (self.width * (self.middle + side * self.transition / 2) for side in (-1, 1))
        return polynomial_fits.fit_step(self.domain, start, end, error * self.error_share)


class TableFitter(Fitter):
    """Fits a function of integers, by its values at those integers alone."""

    @cached_property
    def points(self) -> Array:
        low, high = (
            self.proven_range
            if self.proven_range[1] - self.proven_range[0] < MAX_POINTS
            else (self.domain.low, self.domain.high)
        )
        if high - low >= MAX_POINTS:
            raise self.make_refusal(
                f"takes more than {MAX_POINTS} different integers, the most in a program with floats"
            )
        return integers_between(low, high)

    @property
    def fitted_range(self) -> Bounds:
        low, high = self.points[[0, -1]].tolist()
        return low - _TABLE_EDGE / 2, high + _TABLE_EDGE / 2

    @property
    def edges(self) -> Bounds:
        low, high = self.points[[0, -1]].tolist()
        return low - _TABLE_EDGE, high + _TABLE_EDGE

    @cached_property
    def values(self) -> Array:
        if not np.isfinite(values := np.asarray(self.curve.exact(self.points), float)).all():
            raise self.make_refusal("is undefined or infinite for some of them")
        return values

    @property
    def allowance(self) -> float:
        return 0.02

    @property
    def spread(self) -> float:
        return peak(self.values)

    def ideal(self, x: Array) -> Array:
        return np.asarray(super().ideal(np.rint(x)) + TABLE_SLOPE * self.spread * np.abs(x - np.rint(x)))

    def propagate_error(self, error: float) -> float:
        return 1.25 * TABLE_SLOPE * self.spread * error

    def try_fit(self, error: float, most_degree: int) -> Fit | None:
        return polynomial_fits.fit_table(int(self.points[0]), self.values, error)


class SmoothFitter(Fitter):
    """Fits a continuous function."""

    @cached_property
    def _on_domain(self) -> ContinuousFunction:
        if not (continuous := ContinuousFunction(self.curve.exact, self.domain)).finite:
            raise self.make_refusal("is undefined or infinite for some of them")
        return continuous

    @property
    def allowance(self) -> float:
        (low, high), fit_domain = self.reach, self.domain
        return max(
            min(low - fit_domain.least, fit_domain.most - high) / 2, _FINEST * (fit_domain.most - fit_domain.least)
        )

    @property
    def spread(self) -> float:
        return float(np.ptp(self._on_domain.values))

    def ideal(self, x: Array) -> Array:
        """Returns the curve's values, carried on flat where it is undefined just outside its range, as a root is."""
        if np.isfinite(values := evaluate_with_limits(self.curve.exact, x)).all():
            return values
        inside = np.clip(x, self.domain.least, self.domain.most)
        return evaluate_with_limits(self.curve.exact, np.where(np.abs(x - inside) <= self.allowance, inside, x))

    def propagate_error(self, error: float) -> float:
        return self._modulus(error) if error else 0.0

    @cached_property
    def _modulus(self) -> ModulusOfContinuity:
        return ModulusOfContinuity(self._on_domain.enclosure)

    def try_fit(self, error: float, most_degree: int) -> Fit | None:
        return self._on_domain.fit_within(error, most_degree)

    def try_series(self, error: float, most_degree: int) -> Fit | None:
        """Returns a fit that is one series, even where a composition would take fewer products."""
        return self._on_domain.fit_series(error, most_degree)

    def estimate_series_error(self, depth: int, most: float) -> float:
        """Returns about the least error of one series of this depth. One far over `most` may be overstated."""
        return self._on_domain.series.estimate_least_error(depth, most)
