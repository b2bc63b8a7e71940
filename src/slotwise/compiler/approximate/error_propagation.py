"""Finds what errors in the curves do to a skeleton's results: bounded from intervals, or measured on samples.

Either gives an *error ratio*: the largest error of a result or of a curve's argument, over what that one is allowed.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array, peak
from slotwise.compiler.analysis.intervals import Interval
from slotwise.compiler.analysis.ranges import Arguments
from slotwise.compiler.approximate.curves import Skeleton
from slotwise.compiler.approximate.fitters import Fitter, StepFitter, TableFitter
from slotwise.compiler.approximate.near_ties import find_counted_steps
from slotwise.compiler.approximate.polynomial_fits import Fit
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.ir.evaluate.interpreter import einsum
from slotwise.compiler.ir.evaluate.movement import evaluate_movement

Fitters = Mapping[Operation, Fitter]
Errors = Mapping[Operation, float]


class _Pool(NamedTuple):
    """A bound on a value's errors: each element's is within its `rest`, and a share of one `total` for each row."""

    total: float
    rest: Array


def bound_error_ratio(
    skeleton: Skeleton,
    fitters: Fitters,
    intervals: Mapping[SSAValue, Interval],
    allowed: Array,
    given: Errors,
    verdicts: Mapping[SSAValue, Collection[Operation]],
) -> float:
    """Bounds the error ratio for any input within the bounds, if each curve is off by at most the given amount.

    A witness holds each of the `verdicts` to the error of one of its steps, however many of those it is the product of.
    That is a limit on the errors of all its elements together, so a sum of them gains little error.
    """
    errors: dict[SSAValue, Array] = {}
    pools: dict[SSAValue, _Pool] = {}
    ratios = [0.0]
    for op in skeleton.ops:
        if op not in given and errors.keys().isdisjoint(op.operands):
            continue
        result = op.results[0]
        operand_errors = [errors.get(value, np.zeros(shape_of(value.type))) for value in op.operands]
        if op in fitters:
            ratios.append(peak(operand_errors[0]) / fitters[op].allowance)
            error = np.asarray(given.get(op, 0) + fitters[op].propagate_error(peak(operand_errors[0])))
        elif result in skeleton.extremes:
            a, b, curve = skeleton.extremes[result]
            error = np.maximum(errors.get(a, 0), errors.get(b, 0)) + given.get(curve, 0)
        else:
            sizes = [intervals[value].magnitude() for value in op.operands]
            with np.errstate(all="ignore"):
                error = _propagate_error(op, operand_errors, sizes)
                if not pools.keys().isdisjoint(op.operands):
                    pools[result] = pool = _propagate_pools(op, pools, operand_errors, sizes)
                    error = np.fmin(error, pool.rest + pool.total)
        if held := [given[step] for step in verdicts.get(result, ()) if step in given]:
            error, pools[result] = np.minimum(error, max(held)), _Pool(max(held), np.zeros(shape_of(result.type)))
        errors[result] = np.broadcast_to(np.nan_to_num(error, nan=np.inf), shape_of(result.type))
    pairs = zip(skeleton.results, allowed, strict=True)
    return max(ratios + [peak(errors[value]) / limit for value, limit in pairs if value in errors])


def _propagate_error(op: Operation, errors: list[Array], sizes: list[Array]) -> Array:
    if isinstance(op, GatherOp):
        return evaluate_movement(op, errors)
    if isinstance(op, ContractOp) and len(errors) == 2:
        return np.asarray(einsum(op, [errors[0], sizes[1] + errors[1]]) + einsum(op, [sizes[0], errors[1]]))
    if isinstance(op, ContractOp):
        return einsum(op, errors)
    if op.name == "arith.mulf":
        return np.asarray(errors[0] * (sizes[1] + errors[1]) + sizes[0] * errors[1])
    return np.asarray(sum(errors))


def _propagate_pools(op: Operation, pools: Mapping[SSAValue, _Pool], errors: list[Array], sizes: list[Array]) -> _Pool:
    found = [pools.get(value, _Pool(0.0, error)) for value, error in zip(op.operands, errors, strict=True)]
    reaches = [size + error for size, error in zip(sizes, errors, strict=True)]
    total = sum(pool.total * _bound_fan_out(op, place, reaches) for place, pool in enumerate(found) if pool.total)
    return _Pool(total, _propagate_error(op, [pool.rest for pool in found], reaches))


def _bound_fan_out(op: Operation, place: int, sizes: list[Array]) -> float:
    """Bounds how far one element of an operand moves the result's elements, all added up, for each unit it moves."""
    if isinstance(op, GatherOp):
        return float(np.bincount(op.index[op.index >= 0]).max(initial=0))
    multiplies = isinstance(op, ContractOp) or op.name == "arith.mulf"
    gain = peak(sizes[1 - place]) if multiplies and len(sizes) == 2 else 1.0
    if isinstance(op, ContractOp):
        return gain * math.prod(size for loop, size in enumerate(op.sizes) if loop not in op.labels[place])
    return gain


class SkeletonRun(ABC):
    """One run of the program in the clear, which keeps the argument and the value of each curve."""

    def __init__(self, skeleton: Skeleton, arguments: Arguments, checks: bool = False) -> None:
        self.arguments: dict[Operation, Array] = {}
        self.values: dict[Operation, Array] = {}
        self.results = skeleton.run(arguments, self._record_curve, checks)

    @abstractmethod
    def value(self, op: Operation, x: Array) -> Array: ...

    def errors(self, other: SkeletonRun) -> Array:
        """Returns the largest difference in each result."""
        with np.errstate(all="ignore"):
            return np.nan_to_num([peak(a - b) for a, b in zip(self.results, other.results, strict=True)], nan=np.inf)

    def error_ratio(self, other: SkeletonRun, fitters: Fitters, allowed: Array) -> float:
        with np.errstate(all="ignore"):
            inner = [peak(x - other.arguments[op]) / fitters[op].allowance for op, x in self.arguments.items()]
            return float(np.nan_to_num([*inner, *self.errors(other) / allowed], nan=np.inf).max())

    def _record_curve(self, op: Operation, x: Array) -> Array:
        self.arguments[op], self.values[op] = x, self.value(op, x)
        return self.values[op]


class FittedRun(SkeletonRun):
    """A run with the polynomials in place of the curves."""

    def __init__(self, skeleton: Skeleton, arguments: Arguments, fits: Mapping[Operation, Fit]) -> None:
        self.fits = fits
        super().__init__(skeleton, arguments)

    def value(self, op: Operation, x: Array) -> Array:
        return self.fits[op](x)


class IdealRun(SkeletonRun):
    """A run with the curves that the polynomials aim at.

    A comparison of operands within the tolerance gives what it does in the `fitted_run`, if that is between its
    answers. With `watched`, a run is strict: those steps and the counted ones give the nearer answer, and any other
    decisive one the true answer. In format 1 nothing else would notice an argmax without a winner.

    `checks` is as for `Skeleton.run`.
    """

    def __init__(
        self,
        skeleton: Skeleton,
        arguments: Arguments,
        fitters: Fitters,
        fitted_run: SkeletonRun | None = None,
        watched: Collection[Operation] | None = None,
        checks: bool = False,
    ) -> None:
        self.fitters, self.fitted_run, self.watched = fitters, fitted_run, watched
        self.counted = find_counted_steps(skeleton, watched or ())
        super().__init__(skeleton, arguments, checks)

    def value(self, op: Operation, x: Array) -> Array:
        fitter = self.fitters[op]
        if self.fitted_run and self.watched is None and isinstance(fitter, TableFitter):
            return np.where(x % 1 != 0, self.fitted_run.values[op], fitter.ideal(x))
        is_true = self.watched is not None and fitter.curve.decisive and op not in self.counted
        if not (self.fitted_run and isinstance(fitter, StepFitter)) or is_true:
            return fitter.ideal(x)
        near = (np.abs(x) < fitter.width) & ((x % 1 != 0) | (not fitter.curve.of_integers))
        blend = np.clip(self.fitted_run.values[op], 0, 1)
        is_rounded = op in (self.watched or ()) or op in self.counted
        return np.where(near, np.rint(blend) if is_rounded else blend, fitter.ideal(x))


class PerturbedRun(SkeletonRun):
    """A run in which some curves are off by an amount, at random or always upward. Comparisons stay as they were."""

    def __init__(self, skeleton: Skeleton, arguments: Arguments, ideal: IdealRun, errors: Errors, random: bool) -> None:
        self.ideal, self.perturbations, self.signs = ideal, errors, np.random.default_rng(0) if random else None
        super().__init__(skeleton, arguments)

    def value(self, op: Operation, x: Array) -> Array:
        fitter = self.ideal.fitters[op]
        values = self.ideal.values[op] if isinstance(fitter, StepFitter) else fitter.ideal(x)
        if op not in self.perturbations:
            return values
        return np.asarray(values + self.perturbations[op] * (self.signs.choice([-1, 1], x.shape) if self.signs else 1))


def measure_error_ratio(
    skeleton: Skeleton, fitters: Fitters, rows: Sequence[Arguments], allowed: Array, fits: Mapping[Operation, Fit]
) -> float:
    """Returns the largest error ratio that the fits give on these calls."""
    runs = ((row, FittedRun(skeleton, row, fits)) for row in rows)
    ratios = (run.error_ratio(IdealRun(skeleton, row, fitters, run), fitters, allowed) for row, run in runs)
    return max(ratios, default=0.0)
