"""Tries a choice of degrees on the samples: fits each curve in turn, and counts the labels that are kept.

A curve is fitted on the argument that the earlier fits give it, to the value that it has in the true program. So its
ranges are those of the cheaper program, and it makes up for some of the earlier errors. The curves that jump, such as
comparisons, are *kept* as they are. The *scores* are the last values that errors reach before a jump: the float
results, and the arguments of the kept curves.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array
from slotwise.compiler.agreement.labels import Agreement, Goal
from slotwise.compiler.agreement.refit_weights import Correction, DenseLayer
from slotwise.compiler.agreement.sample_rows import SampleRows
from slotwise.compiler.agreement.stacked_runs import build_factor, evaluate_stacked, run_stacked
from slotwise.compiler.agreement.unit_fits import UnitFits, UnitFitter
from slotwise.compiler.approximate.curves import Skeleton
from slotwise.compiler.approximate.polynomial_fits import Fit
from slotwise.compiler.ir.dialects.functions import dependents
from slotwise.compiler.ir.dialects.values import location_of
from slotwise.compiler.parameters.requirements import ROUNDING_SHARE
from slotwise.errors import InputError
from slotwise.signature import rounding_step

Degrees = Mapping[Operation, int]
Change = Callable[[Array, Array], Array]  # takes a score and the true one, and gives the one to go on with

# The samples are mostly the rows that a model was trained on, and few of those are as near a tie as new rows are. So
# the errors are also made this many times as large, and the labels that then change count for as many times less.
# Changes grow in proportion only while they are under a share of all labels, so a low goal has a smaller factor.
_MAGNIFICATION, _MOST_CHANGED = 6.0, 0.3
_NOISE_SHARE = 0.25  # of the labels that may change, if every score is off by up to the whole tolerance
_TOLERANCES = 2.0 ** -np.arange(5, 15)  # of the scores' deviation


@dataclass
class Trial:
    """What one choice of degrees changes in the program."""

    fits: dict[Operation, UnitFits] = field(default_factory=dict)
    corrections: dict[DenseLayer, Correction] = field(default_factory=dict)
    range_usages: list[Array] = field(
        default_factory=list
    )  # how near each sample comes to the end of each curve's range
    expected_share: float = 0.0  # of the labels of new rows that are kept, going by magnified errors


class _TrueRun(NamedTuple):
    arguments: Mapping[Operation, Array]  # of the kept curves that errors reach
    targets: Mapping[Operation, Array]  # each fitted curve's values where it is fitted, and each last layer's result
    results: Sequence[Array]


@dataclass(frozen=True, eq=False)
class Trials:
    """Runs trials of a skeleton on its samples, which have a first axis as in `run_stacked`."""

    skeleton: Skeleton
    arguments: Sequence[Array]
    rows: Mapping[Operation, SampleRows]  # of the result of each curve that is fitted, and of each last layer
    layers: Mapping[Operation, DenseLayer]
    goal: Goal
    whole: Collection[int]  # the results that hold only whole numbers

    def fit(self, degrees: Degrees) -> Trial:
        """Fits each curve to its degree, and estimates the share of labels that this keeps."""
        trial, factor = Trial(), max(_MOST_CHANGED / max(1 - self.goal.share, _MOST_CHANGED / _MAGNIFICATION), 1)
        results = self._run(trial, degrees, lambda x, true: true + factor * (x - true))
        if len(trial.fits) == len(degrees):
            kept = self._compare_labels(results)
            trial.expected_share = 1 - float(1 - kept[self._unseen].mean()) / factor
        return trial

    def measure(self, trial: Trial) -> Agreement:
        """Returns the agreement on the unseen rows, with float results rounded as a client's are."""
        kept = self._compare_rounded(self._run(trial, {}, lambda x, true: x))[self._unseen]
        return Agreement(float(kept.mean()), len(kept), tuple(each.true_degree for each in trial.fits.values()))

    def measure_polynomials(self, skeleton: Skeleton, fits: Mapping[Operation, Fit]) -> Agreement:
        """Returns the agreement on all rows of another skeleton of the same function, whose fits weigh no sample."""

        def step(op: Operation, operands: list[Array]) -> Array:
            return fits[op](operands[0]) if op in fits else evaluate_stacked(op, operands)

        kept = self._compare_rounded(run_stacked(skeleton, self.arguments, step))[self._distinct]
        return Agreement(float(kept.mean()), len(kept))

    @cached_property
    def tolerance(self) -> float:
        """An error that noise may add to every score, or a gap within which a comparison may go either way."""
        if self.goal.tolerance:
            return self.goal.tolerance
        true = self._true_run
        scores = [*true.arguments.values(), *(each for at, each in enumerate(true.results) if at not in self.whole)]
        deviation = min((each for each in map(np.std, scores) if each > 0), default=1.0)
        for tolerance in 2.0 ** math.floor(math.log2(deviation)) * _TOLERANCES:
            if 1 - self._count_kept_with_noise(tolerance) <= _NOISE_SHARE * (1 - self.goal.share):
                break
        return float(tolerance)

    def list_errors(self, degree_lists: Mapping[Operation, Sequence[int]]) -> dict[Operation, list[float]]:
        """Returns the mean square error of each curve at each of its degrees, if the other curves are exact."""
        errors = {}

        def step(op: Operation, operands: list[Array]) -> Array:
            if op in degree_lists:
                fitter = UnitFitter(self.skeleton.curves[op], self.rows[op], _flatten(operands[0]), None)
                errors[op] = [fitter.measure_error(fitter.fit(degree)) for degree in degree_lists[op]]
            return self._evaluate(op, operands)

        run_stacked(self.skeleton, self.arguments, step)
        return errors

    def measure_score_error(self, degrees: Degrees) -> float:
        """Returns the scores' mean square error over their variance, if only these curves are fitted."""
        score_errors = []

        def record(x: Array, true: Array) -> Array:
            score_errors.append(np.mean(np.nan_to_num(x - true) ** 2) / (true.var() or 1))
            return true

        self._run(Trial(), degrees, record)
        return float(np.nan_to_num(sum(score_errors), nan=1.0, posinf=1.0))

    def _count_kept_with_noise(self, tolerance: float) -> float:
        random, true = np.random.default_rng(0), self._true_run

        def add_noise(x: Array, true: Array) -> Array:
            return np.asarray(x + random.uniform(-tolerance, tolerance, x.shape))

        results = self._run(Trial(), {}, add_noise) if true.arguments else self._change_results(true.results, add_noise)
        return float(self._compare_labels(results)[self._distinct].mean())

    def _run(self, trial: Trial, degrees: Degrees, change: Change) -> list[Array]:
        """Returns the results of a trial, with each score changed. Given `degrees`, it is fitted on the way."""
        true, means = self._true_run, dict[SSAValue, Array]()

        def step(op: Operation, operands: list[Array]) -> Array:
            if op in degrees:
                targets = true.targets[op] - (means.pop(self._means[op]) if op in self._means else 0)
                fitter = UnitFitter(self.skeleton.curves[op], self.rows[op], _flatten(operands[0]), targets)
                if fitter.is_finite:
                    trial.fits[op] = fitter.fit(degrees[op])
                    trial.range_usages.append(fitter.range_usages)
            if op in trial.fits:
                return trial.fits[op](_flatten(operands[0])).reshape(operands[0].shape)
            if op in self.layers:
                return self._run_layer(self.layers[op], operands, trial, bool(degrees))
            value = self._evaluate(op, [change(operands[0], true.arguments[op])] if op in true.arguments else operands)
            means.update(self._pick_mean(op, value))
            return value

        return self._change_results(run_stacked(self.skeleton, self.arguments, step), change)

    def _run_layer(self, layer: DenseLayer, operands: list[Array], trial: Trial, is_fitting: bool) -> Array:
        op, place = layer.op, layer.place
        if is_fitting:
            errors = self._true_run.targets[op] - evaluate_stacked(op, operands)
            operand = build_factor(op.factors[1 - place], operands[1 - place])
            trial.corrections[layer] = layer.correct(operand, errors, self.rows[op].mark_seen().reshape(errors.shape))
        weights, offsets = trial.corrections.get(layer, (0.0, 0.0))
        return (
            evaluate_stacked(op, [each + weights if at == place else each for at, each in enumerate(operands)])
            + offsets
        )

    def _change_results(self, results: Sequence[Array], change: Change) -> list[Array]:
        pairs = enumerate(zip(results, self._true_run.results, strict=True))
        with np.errstate(all="ignore"):
            return [np.rint(each) if at in self.whole else change(each, true) for at, (each, true) in pairs]

    def _evaluate(self, op: Operation, operands: list[Array]) -> Array:
        """Returns the op's true value on these operands."""
        if not (curve := self.skeleton.curves.get(op)):
            return evaluate_stacked(op, operands)
        return np.asarray(curve.exact(np.rint(operands[0]) if curve.of_integers else operands[0]), float)

    @cached_property
    def _means(self) -> dict[Operation, SSAValue]:
        """What is added to each curve of a maximum or a minimum of two secrets. The curve makes up for its errors."""
        return {
            curve: next(each for each in result.owner.operands if each is not curve.results[0])
            for result, (_, _, curve) in self.skeleton.paired_extremes.items()
            if curve in self.rows and isinstance(result.owner, Operation)
        }

    def _pick_mean(self, op: Operation, value: Array) -> dict[SSAValue, Array]:
        """Returns the op's value where its curve is fitted, if it is one of those means."""
        curves = (curve for curve, mean in self._means.items() if mean is op.results[0])
        return {self._means[curve]: _flatten(value)[self.rows[curve].picks] for curve in curves}

    @cached_property
    def _true_run(self) -> _TrueRun:
        arguments, targets, means = dict[Operation, Array](), dict[Operation, Array](), dict[SSAValue, Array]()
        inexact = dependents(op.results[0] for op in self.rows)

        def step(op: Operation, operands: list[Array]) -> Array:
            value, curve = self._evaluate(op, operands), self.skeleton.curves.get(op)
            if curve and not np.isfinite(value).all():
                cause = f"this {curve.name} gives NaN or infinity on a sample"
                raise InputError(cause, "Remove that sample, or keep the argument away from there.", location_of(op))
            means.update(self._pick_mean(op, value))
            if op in self.layers:
                targets[op] = value
            elif op in self.rows:
                targets[op] = _flatten(value)[self.rows[op].picks] + (
                    means.pop(self._means[op]) if op in self._means else 0
                )
            elif curve and not curve.of_integers and op.operands[0] in inexact:
                arguments[op] = operands[0]
            return value

        return _TrueRun(arguments, targets, run_stacked(self.skeleton, self.arguments, step))

    @cached_property
    def _labels(self) -> Array:
        return self.goal.label_rows(
            self._change_results(self._true_run.results, lambda x, true: x), self._unseen.shape[1]
        )

    @property
    def _unseen(self) -> Array:
        return next(iter(self.rows.values())).unseen

    @property
    def _distinct(self) -> Array:
        return np.asarray(next(iter(self.rows.values())).seen | self._unseen)

    def _compare_rounded(self, results: Sequence[Array]) -> Array:
        step = rounding_step(self.tolerance * ROUNDING_SHARE)
        steps = (1 if at in self.whole else step for at in range(len(results)))
        return self._compare_labels([np.rint(each / by) * by for each, by in zip(results, steps, strict=True)])

    def _compare_labels(self, results: Sequence[Array]) -> Array:
        """Returns as `[sample, row]` the share of each row's labels that are the true ones."""
        with np.errstate(all="ignore"):
            return np.asarray((self.goal.label_rows(results, self._unseen.shape[1]) == self._labels).mean(axis=2))


def _flatten(values: Array) -> Array:
    """Returns the values as `[sample, element]`."""
    return values.reshape(len(values), -1)
