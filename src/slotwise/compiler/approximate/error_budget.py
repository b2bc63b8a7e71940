"""Takes a skeleton and the error that its results may have, and returns a fit for each curve within its share of that.

Each curve is perturbed to see what error ratio that gives: the largest error over what is allowed. All start with equal
shares of the ratio, as if their errors were the worst and added up. In a long program they are far from that, so with
samples the shares then grow until the errors that are measured come near the tolerance.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array, peak
from slotwise.compiler.analysis.intervals import Interval
from slotwise.compiler.analysis.ranges import Arguments
from slotwise.compiler.approximate.chebyshev import MAX_DEGREE
from slotwise.compiler.approximate.curves import Skeleton
from slotwise.compiler.approximate.error_propagation import (
    Fitters,
    IdealRun,
    PerturbedRun,
    bound_error_ratio,
    measure_error_ratio,
)
from slotwise.compiler.approximate.fitters import OutOfReachError, StepFitter
from slotwise.compiler.approximate.near_ties import Verdicts
from slotwise.compiler.approximate.polynomial_fits import Fit
from slotwise.compiler.ir.dialects.functions import dependents, secret_values
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp
from slotwise.compiler.ir.dialects.values import shape_of

Fits = dict[Operation, Fit]

_MAX_RELATIVE_ERROR = 0.1  # of a curve's values
_PERTURBATION = 1e-7  # likewise
_MAX_GROUPS = 24  # of neighbouring curves, which are perturbed together
_MAX_ROUNDS = 8
_NEARLY_ALL, _NEAR_MISS = 0.99, 1.4
_MANY = 4  # curves, or samples to measure their errors on
_SAFETY_FACTOR = 2.5  # on measured errors, for inputs that are not among the samples
_UNIFORM_SAFETY_FACTOR = 1.5  # on those of uniform calls, which are already near the worst
_MAX_WORK = 4e8  # elements computed, for all the nudges
_LONG_PROGRAM_DEGREE = 255  # a longer series would not fit between two bootstraps


class Allotment(NamedTuple):
    """A fit for each curve, and the error that it was allowed."""

    fits: Fits
    errors: Mapping[Operation, float]
    error_ratio: float  # the share of the results' allowed error that the fits use
    is_proven: bool  # whether that is a bound, or else was measured on the hardest samples
    has_grown: bool = False  # whether the errors are beyond their worst-case shares, and rest on that measure alone


class ErrorBudget:
    """Shares the tolerance among the curves. `allowed` is the error that each result may have from the approximants."""

    def __init__(self, skeleton: Skeleton, fitters: Fitters, allowed: Array, verdicts: Verdicts | None = None) -> None:
        self.skeleton, self.fitters, self.allowed = skeleton, fitters, allowed
        self._verdicts = verdicts.sources if verdicts else {}
        self.most_degree = _LONG_PROGRAM_DEGREE if _count_curves_in_series(skeleton) > _MANY else MAX_DEGREE
        ops, size = list(fitters), -(-len(fitters) // _MAX_GROUPS)
        self.perturbations = [
            {op: _PERTURBATION * (fitters[op].spread or 1) for op in ops[start : start + size]}
            for start in range(0, len(ops), size)
        ]

    def fit_to_bounds(self, intervals: Mapping[SSAValue, Interval]) -> Allotment:
        """Fits the curves for any input that keeps to the intervals."""
        errors, error_ratio = self.allot_to_bounds(intervals)
        return Allotment(self.fit_curves(errors), errors, error_ratio, is_proven=True)

    def allot_to_bounds(self, intervals: Mapping[SSAValue, Interval]) -> tuple[dict[Operation, float], float]:
        """Returns the error that each curve may have, and the share of the allowed error that they can use."""
        bound = partial(
            bound_error_ratio, self.skeleton, self.fitters, intervals, self.allowed, verdicts=self._verdicts
        )
        ratios = [*map(bound, self.perturbations)]
        scale = 1.0
        for _ in range(_MAX_ROUNDS):
            errors = self._allot_errors(ratios, scale)
            if (ratio := bound(errors)) <= 1.001:
                # Equal shares waste some: a step passes no error on, and the watched ones take the least of theirs.
                if self._verdicts and ratio:
                    larger = self._allot_errors(ratios, _NEARLY_ALL * scale / ratio, grows_blends=True)
                    if (error_ratio := bound(larger)) <= 1:
                        return larger, error_ratio
                return errors, ratio
            scale /= 1.1 * min(ratio, 1e3)
        raise self._out_of_reach_error(ratios)

    def fit_to_samples(self, samples: Sequence[Arguments], uniform: Sequence[Arguments] = ()) -> Allotment:
        """Fits the curves for inputs like the samples. The errors are measured on the `uniform` calls too."""
        rows, runs = self._take_hardest(samples), _MAX_WORK / _estimate_work(self.skeleton)
        ratios = self._measure_error_ratios(rows[: int(np.clip(runs / (2 * len(self.perturbations)), 1, 16))])
        grows = min(len(self.fitters), len(rows)) >= _MANY
        best, good, bad, scale = None, 0.0, math.inf, 1.0
        for _ in range(_MAX_ROUNDS):
            fits = self.fit_curves(errors := self._allot_errors(ratios, scale))
            ratio, padded = self._measure_errors(fits, rows, uniform)
            if (padded if scale > 1 else ratio) <= 1:
                best, good = Allotment(fits, errors, ratio, is_proven=False, has_grown=scale > 1), scale
            else:
                bad = scale
            if best and (not grows or bad < 1.7 * good or good < 1 or (padded > 0.6 and scale == good)):
                break
            is_near_miss = not best and ratio < _NEAR_MISS  # which is mended as it would have passed: without padding
            aim = scale * float(np.clip(0.8 / max(ratio if is_near_miss else padded, 1e-9), 1 / 64, 64))
            scale = aim if 1.2 * good < aim < bad / 1.2 else math.sqrt(good * bad)
        if best is None:
            raise self._out_of_reach_error(ratios)
        return best

    def confirm_on_samples(
        self, changed: Allotment, samples: Sequence[Arguments], uniform: Sequence[Arguments]
    ) -> Allotment | None:
        """Returns an allotment whose fits were changed, if its errors pass as those of `fit_to_samples` have."""
        ratio, padded = self._measure_errors(changed.fits, self._take_hardest(samples), uniform)
        return changed._replace(error_ratio=ratio) if (padded if changed.has_grown else ratio) <= 1 else None

    def confirm_on_bounds(self, changed: Allotment, intervals: Mapping[SSAValue, Interval]) -> Allotment | None:
        """Returns an allotment whose fits were changed, if its errors are still bounded within what is allowed."""
        ratio = bound_error_ratio(self.skeleton, self.fitters, intervals, self.allowed, changed.errors, self._verdicts)
        return changed._replace(error_ratio=ratio) if ratio <= 1.001 else None

    def _take_hardest(self, samples: Sequence[Arguments]) -> list[Arguments]:
        count = int(np.clip(_MAX_WORK / _estimate_work(self.skeleton) / 4, _MANY, 64))
        return [samples[number] for number in _rank_samples(self.fitters, len(samples))[:count]]

    def _measure_errors(
        self, fits: Fits, rows: Sequence[Arguments], uniform: Sequence[Arguments]
    ) -> tuple[float, float]:
        """Returns the error ratio on these calls, and the same with safety factors."""
        typical, on_uniform = (
            measure_error_ratio(self.skeleton, self.fitters, calls, self.allowed, fits) for calls in (rows, uniform)
        )
        return max(typical, on_uniform), max(typical * _SAFETY_FACTOR, on_uniform * _UNIFORM_SAFETY_FACTOR)

    def _measure_error_ratios(self, rows: Sequence[Arguments]) -> list[float]:
        ratios = np.zeros(len(self.perturbations))
        for row in rows:
            ideal = IdealRun(self.skeleton, row, self.fitters)
            for random in (False, True):
                runs = (PerturbedRun(self.skeleton, row, ideal, each, random) for each in self.perturbations)
                ratios = np.maximum(ratios, [run.error_ratio(ideal, self.fitters, self.allowed) for run in runs])
        for number, group in enumerate(self.perturbations):
            # A blend is in one or two elements, wherever they weigh most. Errors in all of them may cancel instead.
            if self._verdicts and any(self.fitters[op].curve.reads_ranks for op in group):
                sizes = _measure_sizes(self.skeleton, rows)
                ratios[number] = bound_error_ratio(
                    self.skeleton, self.fitters, sizes, self.allowed, group, self._verdicts
                )
        return [*map(float, ratios)]

    def _allot_errors(
        self, ratios: Sequence[float], scale: float, grows_blends: bool = False
    ) -> dict[Operation, float]:
        coarsest = min(scale, 1) * _MAX_RELATIVE_ERROR / _PERTURBATION
        # Samples seldom blend, so what is measured on them says nothing of a step that a witness lets deviate.
        blending = {op for op, each in self.fitters.items() if isinstance(each, StepFitter) and each.error_share < 1}
        errors = {
            op: perturbation
            * min(
                (min(scale, 1) if op in blending and not grows_blends else scale) / max(len(ratios) * ratio, 1e-100),
                coarsest,
            )
            for group, ratio in zip(self.perturbations, ratios, strict=True)
            for op, perturbation in group.items()
        }
        # One witness adds up their errors, and its limit suits the strictest.
        return errors | dict.fromkeys(blending, min((errors[op] for op in blending), default=0.0))

    def fit_curves(self, errors: Mapping[Operation, float]) -> Fits:
        fits = {}
        for op, fitter in self.fitters.items():
            if fitter.curve.is_sharp:
                fits[op] = fitter.fit_within(errors[op], self.most_degree)
            else:
                fits[op] = fitter.try_fit(errors[op], self.most_degree) or fitter.fit_within(errors[op], MAX_DEGREE)
        return fits

    def _out_of_reach_error(self, ratios: Sequence[float]) -> OutOfReachError:
        """A fused curve that may jump is blamed first, since a jump magnifies even the least error before it."""
        inexact = dependents(op.results[0] for op in self.fitters)
        for op, fitter in self.fitters.items():
            if fitter.curve.is_sharp and fitter.curve.parts and op.operands[0] in inexact:
                return fitter.make_refusal("magnifies earlier errors too much")
        op = next(iter(self.perturbations[int(np.argmax(ratios))]))
        return self.fitters[op].make_refusal("makes errors that the rest of the program magnifies too much")


def _rank_samples(fitters: Fitters, count: int) -> list[int]:
    """Returns the samples' numbers, with those first on which most curves have their extremes."""
    seen = [fitter.seen for fitter in fitters.values() if fitter.seen]
    extremes = [number for each in seen for number in (np.argmin(each.lows), np.argmax(each.highs))]
    return list(np.argsort(-np.bincount(extremes, minlength=count), kind="stable"))


def _measure_sizes(skeleton: Skeleton, rows: Sequence[Arguments]) -> dict[SSAValue, Interval]:
    """Returns the range of each value on these calls. The elements of a secret one all get that of the largest."""
    values = [*skeleton.function.args, *(op.results[0] for op in skeleton.ops)]
    secrets = secret_values(skeleton.function)
    sizes = {value: np.zeros(shape_of(value.type)) for value in values}
    for row in rows:
        for value, array in zip(values, skeleton.run_exactly(row, values), strict=True):
            sizes[value] = np.maximum(sizes[value], peak(array) if value in secrets else np.abs(array, dtype=float))
    return {value: Interval(-size, size) for value, size in sizes.items()}


def _estimate_work(skeleton: Skeleton) -> float:
    """Estimates the elements computed in one run in the clear. An op takes as long as some thousands of elements."""
    sizes = (math.prod(op.sizes) / 20 if isinstance(op, ContractOp) else 0 for op in skeleton.ops)
    return sum(sizes) + sum(2e4 + 3 * math.prod(shape_of(op.results[0].type)) for op in skeleton.ops)


def _count_curves_in_series(skeleton: Skeleton) -> int:
    counts: dict[SSAValue, int] = {}
    for op in skeleton.ops:
        before = max((counts.get(value, 0) for value in op.operands), default=0)
        counts[op.results[0]] = before + (op in skeleton.curves)
    return max(counts.values())
