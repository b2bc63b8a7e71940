"""Tries a choice of degrees on the samples: fits each curve in turn, and counts the labels that are kept.

A curve is fitted on the argument that the earlier fits give it, so its ranges are those of the cheaper program. The
curves that jump, such as comparisons, are *kept* as they are. The *scores* are the last values that errors reach before
a jump: the float results, and the arguments of the kept curves.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation

from slotwise.base.arrays import Array
from slotwise.compiler.agreement.labels import Agreement, Goal
from slotwise.compiler.agreement.stacked_runs import run_stacked
from slotwise.compiler.agreement.unit_fits import CurveRows, UnitFits, UnitFitter
from slotwise.compiler.approximate.curves import Skeleton
from slotwise.compiler.ir.dialects.functions import dependents
from slotwise.compiler.ir.dialects.values import location_of
from slotwise.errors import InputError

Degrees = Mapping[Operation, int]
Change = Callable[[Array, Array], Array]  # takes a score and the true one, and gives the one to go on with

# The labels must hold with errors this many times as large. A model is surer of the rows that it was trained on, which
# the samples mostly are, than of new ones.
_SAFETY_FACTOR = 2.5
_NOISE_SHARE = 0.25  # of the labels that may change, if every score is off by up to the whole tolerance
_TOLERANCES = 2.0 ** -np.arange(5, 15)  # of the scores' deviation


class Trial(NamedTuple):
    """The fits of one choice of degrees."""

    fits: Mapping[Operation, UnitFits]
    padded_share: float  # of the labels that are kept, with the safety factor on the errors
    strains: Array  # how near each sample comes to the end of a range


@dataclass(frozen=True, eq=False)
class Trials:
    """A skeleton and its samples, which have a first axis as in `run_stacked`."""

    skeleton: Skeleton
    arguments: Sequence[Array]
    rows: Mapping[Operation, CurveRows]  # of each curve that is fitted
    goal: Goal
    whole: Collection[int]  # the results that hold only whole numbers

    def fit(self, degrees: Degrees) -> Trial:
        fits, strains = dict[Operation, UnitFits](), [np.zeros(len(self.arguments[0]))]

        def fit_curve(op: Operation, x: Array) -> Array:
            if not (fitter := UnitFitter(self.skeleton.curves[op], self.rows[op], x)).is_finite:
                return x
            fits[op] = fitter.fit(degrees[op])
            strains.append(fitter.strains)
            return fits[op](x)

        kept = self._compare_labels(self._run(fit_curve, lambda x, true: true + _SAFETY_FACTOR * (x - true)))
        share = min(kept[self._unseen].mean(), kept[self._distinct].mean()) if len(fits) == len(self.rows) else 0.0
        return Trial(fits, float(share), np.max(strains, axis=0))

    def measure(self, fits: Mapping[Operation, UnitFits], step: float) -> Agreement:
        """Returns the agreement on the unseen rows, with float results rounded to a step, as a client's are."""
        results = self._run(lambda op, x: fits[op](x), lambda x, true: x)
        rounded = [each if at in self.whole else np.rint(each / step) * step for at, each in enumerate(results)]
        kept = self._compare_labels(rounded)[self._unseen]
        return Agreement(float(kept.mean()), len(kept), tuple(each.degree for each in fits.values()))

    def choose_tolerance(self) -> float:
        """Returns an error that noise may add to every score, or a gap within which a comparison may go either way."""
        scores = [*(self._exact_run[0][op] for op in self._inexact_curves), *self._float_results]
        deviation = min((each for each in map(np.std, scores) if each > 0), default=1.0)
        for tolerance in 2.0 ** math.floor(math.log2(deviation)) * _TOLERANCES:
            if 1 - self._count_kept_with_noise(tolerance) <= _NOISE_SHARE * (1 - self.goal.share):
                break
        return float(tolerance)

    def list_errors(self, ladders: Mapping[Operation, Sequence[int]]) -> dict[Operation, list[float]]:
        """Returns the mean square error of each curve at each of its degrees, if the other curves are exact."""
        errors = {}

        def fit_curve(op: Operation, x: Array) -> Array:
            fitter = UnitFitter(self.skeleton.curves[op], self.rows[op], x)
            errors[op] = [fitter.measure_error(fitter.fit(degree)) for degree in ladders[op]]
            return self._apply_exactly(op, x)

        self._run(fit_curve, lambda x, true: true)
        return errors

    def measure_damage(self, degrees: Degrees) -> float:
        """Returns the scores' mean square error over their variance, if only these curves are fitted."""
        damages = []

        def fit_curve(op: Operation, x: Array) -> Array:
            if op not in degrees:
                return self._apply_exactly(op, x)
            return UnitFitter(self.skeleton.curves[op], self.rows[op], x).fit(degrees[op])(x)

        def record(x: Array, true: Array) -> Array:
            damages.append(np.nanmean((x - true) ** 2) / (true.var() or 1))
            return true

        self._run(fit_curve, record)
        return float(np.nan_to_num(sum(damages), nan=1.0, posinf=1.0))

    def _count_kept_with_noise(self, tolerance: float) -> float:
        random, (arguments, results) = np.random.default_rng(0), self._exact_run

        def add_noise(x: Array, true: Array) -> Array:
            return np.asarray(x + random.uniform(-tolerance, tolerance, x.shape))

        if arguments:
            results = self._run(self._apply_exactly, add_noise)
        else:
            results = [each if at in self.whole else add_noise(each, each) for at, each in enumerate(results)]
        return float(self._compare_labels(results)[self._distinct].mean())

    def _run(self, apply: Callable[[Operation, Array], Array], change: Change) -> list[Array]:
        """Returns the results, with `apply` for the fitted curves on `[sample, element]`, and each score changed."""
        arguments, true_results = self._exact_run

        def curve(op: Operation, x: Array) -> Array:
            if op in self.rows:
                return apply(op, x.reshape(len(x), -1)).reshape(x.shape)
            return self._apply_exactly(op, change(x, arguments[op]) if op in arguments else x)

        pairs = enumerate(zip(run_stacked(self.skeleton, self.arguments, curve), true_results, strict=True))
        with np.errstate(all="ignore"):
            return [np.rint(each) if at in self.whole else change(each, true) for at, (each, true) in pairs]

    def _apply_exactly(self, op: Operation, x: Array) -> Array:
        curve = self.skeleton.curves[op]
        return np.asarray(curve.exact(np.rint(x) if curve.of_integers else x), float)

    @cached_property
    def _inexact_curves(self) -> list[Operation]:
        """The kept curves of floats that the fits' errors reach."""
        inexact = dependents(op.results[0] for op in self.rows)
        kept = (op for op, curve in self.skeleton.curves.items() if op not in self.rows and not curve.of_integers)
        return [op for op in kept if op.operands[0] in inexact]

    @cached_property
    def _exact_run(self) -> tuple[dict[Operation, Array], list[Array]]:
        """The true arguments of those curves, and the true results."""
        arguments = {}

        def curve(op: Operation, x: Array) -> Array:
            if op in self._inexact_curves:
                arguments[op] = x
            if not np.isfinite(values := self._apply_exactly(op, x)).all():
                cause = f"this {self.skeleton.curves[op].name} gives NaN or infinity on a sample"
                raise InputError(cause, "Remove that sample, or keep the argument away from there.", location_of(op))
            return values

        return arguments, run_stacked(self.skeleton, self.arguments, curve)

    @property
    def _float_results(self) -> list[Array]:
        return [each for at, each in enumerate(self._exact_run[1]) if at not in self.whole]

    @cached_property
    def _labels(self) -> Array:
        results = [np.rint(each) if at in self.whole else each for at, each in enumerate(self._exact_run[1])]
        return self.goal.label_rows(results, self._unseen.shape[1])

    @property
    def _unseen(self) -> Array:
        return next(iter(self.rows.values())).unseen

    @property
    def _distinct(self) -> Array:
        return np.asarray(next(iter(self.rows.values())).seen | self._unseen)

    def _compare_labels(self, results: Sequence[Array]) -> Array:
        """Returns as `[sample, row]` the share of each row's labels that are the true ones."""
        with np.errstate(all="ignore"):
            return np.asarray((self.goal.label_rows(results, self._unseen.shape[1]) == self._labels).mean(axis=2))
