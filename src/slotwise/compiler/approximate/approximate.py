"""Replaces the functions of secrets in a function in normal form: with polynomials, or for integers with look-ups."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import IntegerAttr, ModuleOp, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from slotwise.base.arrays import Array, peak
from slotwise.checks import Extent
from slotwise.compiler.analysis.intervals import Interval, all_intervals
from slotwise.compiler.approximate.accuracy import AccuracyCheck
from slotwise.compiler.approximate.curves import Skeleton
from slotwise.compiler.approximate.demands import Demands, Rigor
from slotwise.compiler.approximate.domains import (
    MAX_TABLE_SIZE,
    estimate_ranges,
    integers_between,
    prove_intervals,
)
from slotwise.compiler.approximate.empty_groups import assume_groups_are_not_empty
from slotwise.compiler.approximate.equalize import equalize
from slotwise.compiler.approximate.exact_decisions import make_decisions_exact
from slotwise.compiler.approximate.expressions import Expressions, is_nonlinear
from slotwise.compiler.approximate.fit_curves import fit_curves
from slotwise.compiler.approximate.fitters import OutOfReachError
from slotwise.compiler.approximate.isolate_curves import isolate_curves
from slotwise.compiler.approximate.near_ties import find_watched_steps, find_whole_results
from slotwise.compiler.approximate.scale_units import scale_units
from slotwise.compiler.approximate.separate_variables import separate_variables
from slotwise.compiler.approximate.softmax_max import drop_softmax_max
from slotwise.compiler.approximate.write_polynomials import write_polynomials
from slotwise.compiler.checks.witnesses import PlannedWitness
from slotwise.compiler.does_not_fit import DoesNotFit, Reason
from slotwise.compiler.ingest.domains import apply_domains, assume_domains
from slotwise.compiler.ingest.to_tensor_ext import ToTensorExt
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.building.folding import uniform_value_of
from slotwise.compiler.ir.dialects.arith import CmpfOp
from slotwise.compiler.ir.dialects.functions import (
    computes_floats,
    locate_errors_at,
    only_generic,
    secret_functions,
    secret_values,
)
from slotwise.compiler.ir.dialects.nonlinear import AssumeOp, LookupOp
from slotwise.compiler.ir.dialects.secret import plain_type
from slotwise.compiler.ir.dialects.values import dtype_of, element_of, location_of, shape_of, to_dense_attribute
from slotwise.compiler.normalize.balance_products import balance_products
from slotwise.errors import CapacityError
from slotwise.specs import Public, Secret, Spec, check_tolerance

POLYNOMIAL_SHARE = 0.75  # of the tolerance, for the polynomials. Noise takes the rest, since its bits are cheaper.
_AIMED_SHARE = 0.7  # of the tolerance, that they are fitted to
_INTEGER_TOLERANCE = 0.4  # for an integer result of a CKKS program


@dataclass(frozen=True)
class Approximate(ModulePass):
    name = "approximate"

    low: float = -1.0  # of every argument that has no domain of its own
    high: float = 1.0
    tolerance: float = 1e-3

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        check_tolerance(self.tolerance)
        for function in secret_functions(op):
            assume_domains(function)
        ToTensorExt().apply(ctx, op)
        for function in filter(needs_approximation, secret_functions(op)):
            secrets, types = secret_values(function), [plain_type(argument.type) for argument in function.args]
            kinds = [Secret if argument in secrets else Public for argument in function.args]
            with locate_errors_at(function):
                bare = [kind(shape_of(type), dtype_of(type)) for kind, type in zip(kinds, types, strict=True)]
                specs = [
                    type(spec)(spec.shape, spec.dtype, spec.bounds or (self.low, self.high))
                    for spec in apply_domains(function, bare)
                ]
                dtypes = [dtype_of(plain_type(type)) for type in function.function_type.outputs]
                tolerances = result_tolerances(dtypes, self.tolerance) if computes_floats(function) else None
                outcome = approximate_functions(function, Demands(specs, [], self.tolerance), tolerances)
                if isinstance(outcome, DoesNotFit):
                    raise outcome.refusal
                Rewriter.replace_op(function, outcome.function)


@dataclass(frozen=True)
class Approximation:
    """A function with polynomials or look-ups in place of all that is not a sum or a product."""

    function: FuncOp
    largest: float = np.inf  # a proven bound on the results of a program on integers
    accuracy: AccuracyCheck | None = None
    share: float = 0.0  # of the tolerance, that the polynomials may use up
    is_proven: bool = True  # whether their errors are bounded, or else were measured on the samples
    whole: tuple[int, ...] = ()  # the results that hold only whole numbers
    extents: tuple[Extent, ...] = ()
    witnesses: tuple[PlannedWitness, ...] = ()  # the function's last results
    witnessed: tuple[SSAValue, ...] = ()  # the arguments of the fits for `agreement`, which are between -1 and 1

    def blame_deepest(self, failure: DoesNotFit) -> DoesNotFit:
        """Moves a failure for depth or precision to the function whose polynomial takes the most levels."""
        if not self.accuracy or not (depths := {op: fit.depth for op, fit in self.accuracy.fits.items() if fit.depth}):
            return failure
        op, error = max(depths, key=depths.__getitem__), failure.refusal
        cause = f"{self.accuracy.fitters[op].describe()} takes {depths[op]} products in a row at this tolerance"
        # The tolerance that the parameters could meet takes no account of the polynomials, which it would change.
        advice = "Keep its argument to a narrower range." if failure.reason is Reason.PRECISION else error.way_out
        if (curve := self.accuracy.fitters[op].curve).is_step and curve.of_integers:
            cause = cause.replace("at this tolerance", "to be exact")
            advice = "Keep its operands to a narrower range, or pass them as floats to compare within the tolerance."
        refusal = CapacityError(f"{cause}, and {error.cause}", advice, location_of(op))
        return replace(failure, refusal=refusal, blamed_op=op)


def needs_approximation(function: FuncOp) -> bool:
    """Tells whether the function has a nonlinear op, an assumed domain, or an expression worth refitting."""
    secrets, block = secret_values(function), only_generic(function).body.block
    ops = (op for op in block.ops if secrets.intersection(op.results))
    return any(is_nonlinear(op) or isinstance(op, AssumeOp) for op in ops) or bool(
        Expressions(block, secrets).needlessly_deep
    )


def result_tolerances(dtypes: Sequence[np.dtype[Any]], tolerance: float, whole: Collection[int] = ()) -> Array:
    """Returns the error that each result may have in CKKS. A whole number must still round to the right one."""
    tolerances = np.array([tolerance if dtype.kind == "f" else _INTEGER_TOLERANCE for dtype in dtypes])
    return _tighten_whole(tolerances, whole)


def _tighten_whole(tolerances: Array, whole: Collection[int]) -> Array:
    return np.array([min(each, _INTEGER_TOLERANCE) if at in whole else each for at, each in enumerate(tolerances)])


def prepare_for_curves(original: FuncOp, demands: Demands) -> FuncOp:
    """Returns a copy of the function, after the rewrites that change no result and make its curves cheaper."""
    function, specs, samples = original.clone(), demands.specs, demands.samples
    make_decisions_exact(function, specs, samples, demands.tolerance)
    if not samples:
        assume_groups_are_not_empty(function, specs)
    drop_softmax_max(function, partial(estimate_ranges, function, specs, samples))
    separate_variables(function, partial(estimate_ranges, function, specs, samples), demands.tolerance)
    return function


def approximate_functions(original: FuncOp, demands: Demands, tolerances: Array | None) -> Approximation | DoesNotFit:
    """Returns a new function with polynomials for CKKS, or with look-ups if there are no `tolerances`.

    `tolerances` has one for each result, and the new function is then all floats.
    """
    function, specs, samples = prepare_for_curves(original, demands), demands.specs, demands.samples
    if tolerances is None:
        intervals = all_intervals(function, specs)
        try:
            return _build_lookups(isolate_curves(function, False, intervals, ()), specs, intervals)
        except OutOfReachError as error:
            return DoesNotFit(Reason.TABLE, CapacityError(error.cause, error.way_out, error.location))
    scale_units(function, specs, samples)
    outcome = _fit_fusing_curves(function, demands, tolerances)
    # Only now, since it holds each element to its own size in the samples.
    if isinstance(outcome, DoesNotFit) and equalize(function, samples):
        return _fit_fusing_curves(function, demands, tolerances)
    return outcome


def _fit_fusing_curves(function: FuncOp, demands: Demands, tolerances: Array) -> Approximation | DoesNotFit:
    """Fits each chain of ops on one variable as one curve, and takes apart those that prove out of reach."""
    intervals = all_intervals(function, demands.specs)
    unfused: set[Operation] = set()
    while True:
        skeleton = isolate_curves(function, True, intervals, unfused)
        outcome = fit_polynomials(skeleton, demands, intervals, tolerances)
        if not (isinstance(outcome, DoesNotFit) and outcome.blamed_op):
            return outcome
        if not (parts := skeleton.curves[outcome.blamed_op].parts):
            return outcome
        # What one line of the program cannot do in one round of a loop, it will hardly do in the next.
        places, curves = {(part.name, part.location) for part in parts}, skeleton.curves.values()
        unfused |= {op for curve in curves for op in curve.parts if (op.name, op.location) in places}
        demands = replace(demands, tolerance=min(demands.tolerance, _find_narrowest_window(parts) / 2))


def _find_narrowest_window(ops: Sequence[Operation]) -> float:
    """Returns the least distance between two constants that one value is compared with.

    Comparisons that tell operands apart only from a wider gap would lose all that happens in between.
    """
    thresholds: dict[SSAValue, list[float]] = {}
    for op in (op for op in ops if isinstance(op, CmpfOp)):
        for value, other in (op.operands, op.operands[::-1]):
            if (threshold := uniform_value_of(other)) is not None:
                thresholds.setdefault(value, []).append(threshold)
    return min((float(np.diff(np.unique(each)).min(initial=np.inf)) for each in thresholds.values()), default=np.inf)


def fit_polynomials(
    skeleton: Skeleton, demands: Demands, before: Mapping[SSAValue, Interval], tolerances: Array
) -> Approximation | DoesNotFit:
    """Shares the tolerance among the skeleton's curves, and replaces each with its polynomial."""
    whole = find_whole_results(skeleton)
    tolerances, watched = _tighten_whole(tolerances, whole), find_watched_steps(skeleton, whole)
    try:
        fitted = fit_curves(skeleton, demands, before, _AIMED_SHARE * tolerances, watched)
    except OutOfReachError as error:
        # A fitter finds this out in lazy properties, anywhere within the budget's rounds. From here on it is a value.
        refusal = CapacityError(error.cause, error.way_out, error.location)
        return DoesNotFit(Reason.APPROXIMATION, refusal, blamed_op=error.op)
    function, extents, witnesses, witnessed = write_polynomials(
        skeleton, fitted, demands.batch, demands.rigor > Rigor.UNCHECKED
    )
    allotment = fitted.allotment
    return Approximation(
        function,
        accuracy=AccuracyCheck(skeleton, fitted.fitters, allotment.fits, POLYNOMIAL_SHARE * tolerances, watched),
        # Where no bound holds for every call, the check in the clear lets one use the whole share.
        share=_AIMED_SHARE * allotment.error_ratio if allotment.is_proven and not watched else POLYNOMIAL_SHARE,
        is_proven=allotment.is_proven,
        whole=whole,
        extents=extents,
        witnesses=witnesses,
        witnessed=witnessed,
    )


def _build_lookups(skeleton: Skeleton, specs: Sequence[Spec], before: Mapping[SSAValue, Interval]) -> Approximation:
    """Replaces each of the skeleton's curves with a table over its argument's proven range."""
    intervals = prove_intervals(skeleton, specs, before)

    def write(builder: TensorBuilder, op: Operation, argument: SSAValue) -> SSAValue:
        (low, high), curve, type = intervals[op.operands[0]].bounds(), skeleton.curves[op], op.results[0].type
        with locate_errors_at(op):
            if not high - low < MAX_TABLE_SIZE:
                raise OutOfReachError(
                    f"this {curve.name} would need a table of {high - low + 1:.3g} integers, "
                    f"and the limit is {MAX_TABLE_SIZE}",
                    "Give the arguments tighter bounds.",
                    op,
                )
            table = np.asarray(curve.exact(integers_between(low, high)), np.int64)
        if not np.ptp(table):
            return builder.constant(np.full(shape_of(type), table[0]), element_of(type))
        properties = {"table": to_dense_attribute(table), "start": IntegerAttr(int(np.ceil(low)), i64)}
        return builder.append(LookupOp.create(operands=[argument], result_types=[type], properties=properties))

    largest = max(peak(intervals[value].magnitude()) for value in skeleton.results)
    return Approximation(balance_products(skeleton.replace_curves(write)), largest)
