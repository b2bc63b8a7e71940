"""Fits the curves of a CKKS program one at a time, and says how far off the argument of each may be."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from xdsl.ir import Block, Operation

from slotwise.base.arrays import Array, peak
from slotwise.compiler.approximate import polynomial_fits
from slotwise.compiler.approximate.curve_bounds import ModulusOfContinuity
from slotwise.compiler.approximate.curves import Curve, CurveOp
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

_RISE = (0.15, 0.85)  # where a step turns, in tolerances. What is left on either side is for errors in its argument.
_FINEST = 1e-6  # of a range: so far outside it, even the longest series is still tame
_WIDER = 8.0  # a proven range that is more than so many times the samples' is not tried
_LEVELS_FOR_BOUNDS = 3  # that are spent on covering all of an argument's bounds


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
        kind = StepFitter if curve.is_step else TableFitter if curve.of_integers else _SmoothFitter
        return kind(
            op, curve, proven_range, seen, tolerance, fit_domain or choose_domain(op, curve, proven_range, seen)
        )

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

    @property
    def width(self) -> float:
        """The gap from which operands are told apart. Equal ones are recognised too."""
        return 1.0 if self.curve.of_integers else self.tolerance

    @property
    def allowance(self) -> float:
        return 0.8 * _RISE[0] * self.width

    @property
    def spread(self) -> float:
        return 1.0

    def propagate_error(self, error: float) -> float:
        return 0.0

    def try_fit(self, error: float, most_degree: int) -> Fit | None:
        return polynomial_fits.fit_step(self.domain, _RISE[0] * self.width, _RISE[1] * self.width, error)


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


class _SmoothFitter(Fitter):
    """Fits a continuous function."""

    @cached_property
    def _on_domain(self) -> ContinuousFunction:
        if not (continuous := ContinuousFunction(self.curve.exact, self.domain)).finite:
            raise self.make_refusal("is undefined or infinite for some of them")
        return continuous

    @cached_property
    def _on_proven_range(self) -> ContinuousFunction | None:
        """The curve on its whole proven range, if the samples show only a part of it and the curve stays of a size."""
        width, sampled_width = self.proven_range[1] - self.proven_range[0], self.domain.high - self.domain.low
        if not sampled_width < width < (np.inf if self._levels_to_spend else _WIDER * sampled_width):
            return None
        whole = ContinuousFunction(self.curve.exact, choose_domain(self.op, self.curve, self.proven_range, None))
        return (
            whole if not self.curve.has_poles or peak(whole.values) <= _WIDER * peak(self._on_domain.values) else None
        )

    @property
    def _levels_to_spend(self) -> int:
        source = self.op.operands[0]
        while isinstance(op := source.owner, Operation) and len(op.operands) == 1 and not isinstance(op, CurveOp):
            source = op.operands[0]
        return _LEVELS_FOR_BOUNDS * isinstance(source.owner, Block)

    @property
    def allowance(self) -> float:
        (low, high), fit_domain = self.seen.bounds() if self.seen else self.proven_range, self.domain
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
        if (narrow := self._on_domain.fit_within(error, most_degree)) is None or not self._on_proven_range:
            return narrow
        whole = self._on_proven_range.fit_within(error, most_degree)
        return whole if whole and whole.depth <= narrow.depth + self._levels_to_spend else narrow
