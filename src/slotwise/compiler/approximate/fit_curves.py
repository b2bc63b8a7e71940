"""Takes a skeleton, and returns a polynomial for each curve, with what a client must check for them to hold.

With samples, the curves are first fitted on the samples' ranges, to errors measured on the samples. Each of those two
assumptions is then replaced by a proof, wherever that takes only a level or two more. What is left of the first is
checked at run time. What is left of the second is statistical. Last, error moves to where it saves most time.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from xdsl.ir import Block, Operation, SSAValue

from slotwise.base.arrays import Array
from slotwise.compiler.analysis.intervals import Interval
from slotwise.compiler.analysis.ranges import Arguments, draw_arguments
from slotwise.compiler.approximate.chebyshev import MAX_DEGREE
from slotwise.compiler.approximate.curves import CurveOp, Kink, Skeleton
from slotwise.compiler.approximate.demands import Demands, Rigor
from slotwise.compiler.approximate.domains import choose_domain, observe_samples, prove_intervals
from slotwise.compiler.approximate.error_budget import Allotment, ErrorBudget
from slotwise.compiler.approximate.fitters import Fitter, OutOfReachError, StepFitter
from slotwise.compiler.approximate.magnification import limit_magnification
from slotwise.compiler.approximate.near_ties import Verdicts, find_verdicts, narrow_transitions
from slotwise.compiler.approximate.range_checks import RangeCheck, plan_assumption_check, plan_fit_check
from slotwise.compiler.approximate.spend_tolerance import spend_tolerance
from slotwise.compiler.approximate.uniform_calls import make_uniform_calls
from slotwise.compiler.ir.dialects.functions import dependents
from slotwise.compiler.ir.dialects.nonlinear import AssumeOp
from slotwise.compiler.ir.dialects.values import is_float
from slotwise.specs import Bounds

# The levels that are spent on a proven range: for an argument, for a comparison, and for any other curve.
_ARGUMENT_LEVELS, _STEP_LEVELS, _CURVE_LEVELS = 3, 2, 0
_WIDER = 8.0  # a proven range, or the values on it, more than so many times the samples' are not tried
_PROOF_LEVELS, _PROOF_SHARE = 2, 0.15  # the larger is spent on proven errors: in all, or of the curves' depths
_HOPELESS_BITS = 20.0  # by which a proven error is smaller than the measured one, so that it is not even fitted
_LEAST_LEAD = 1e-10  # of a range. A smaller lead of one operand is only the rounding of its bounds.
_TYPICAL_CALLS = 32


@dataclass(frozen=True)
class FittedCurves:
    """The polynomials of a skeleton's curves, and what must be checked at run time for them to hold."""

    fitters: Mapping[Operation, Fitter]
    allotment: Allotment
    ranges: Mapping[Operation, RangeCheck]  # of each curve or assumption whose first operand must be checked
    factors: Mapping[SSAValue, RangeCheck]  # that must be checked, since they magnify the curves' errors
    verdicts: Verdicts | None
    deviation: float  # from 0 or 1, that a verdict may have


def fit_curves(
    skeleton: Skeleton,
    demands: Demands,
    before: Mapping[SSAValue, Interval],
    allowed: Array,
    watched: Collection[Operation],
) -> FittedCurves:
    """Fits the curves within the error that is `allowed` to each result, or raises `OutOfReachError`.

    `before` has the intervals of the function that the skeleton came from, and `watched` the steps that must not blend.
    """
    specs, samples, is_checked = demands.specs, demands.samples, demands.rigor > Rigor.UNCHECKED
    intervals, seen = prove_intervals(skeleton, specs, before), observe_samples(skeleton, samples) if samples else {}
    fitters = {}
    for op, curve in skeleton.curves.items():
        proven = intervals[op.operands[0]].bounds()
        fitters[op] = Fitter.of(op, curve, proven, seen.get(op), _choose_gap(proven, demands.tolerance))
    verdicts = _sharpen_steps(skeleton, fitters, watched, demands) if watched and is_checked else None
    allotment = _fit_first(skeleton, fitters, verdicts, allowed, samples, intervals)
    prover, factors = _RangeProver(skeleton, fitters, allotment, is_checked), dict[SSAValue, RangeCheck]()
    intervals = prove_intervals(skeleton, specs, before, prover.restrict)
    growth, uniform = 1.0, list[Arguments]()
    if fitters and samples:
        prove = partial(_prove_errors, ErrorBudget(skeleton, fitters, allowed, verdicts), demands.rigor)
        allotment = allotment._replace(fits=prover.fits)
        bounded = prove(allotment, intervals)
        if is_checked and not bounded:
            checks, growth = limit_magnification(skeleton, fitters, intervals, samples)
            factors |= checks
        if factors and demands.rigor is Rigor.PROVEN:
            limits = {value: check.edges for value, check in factors.items()}
            intervals = prove_intervals(skeleton, specs, before, prover.clip, limits)
            bounded = prove(allotment, intervals)
        if not bounded and (is_checked or prover.has_changed):
            uniform = make_uniform_calls(skeleton, fitters, specs, samples) if is_checked else []
            allotment = ErrorBudget(skeleton, fitters, allowed / growth).fit_to_samples(samples, uniform)
            bounded = prove(allotment, intervals)  # which may now be hardly deeper
        allotment = bounded or allotment
    if fitters and demands.make_prices:
        budget = ErrorBudget(skeleton, fitters, allowed if allotment.is_proven else allowed / growth, verdicts)
        if faster := spend_tolerance(allotment, fitters, budget.most_degree, demands.make_prices(skeleton.function)):
            confirmed = (
                budget.confirm_on_bounds(faster, intervals)
                if faster.is_proven
                else budget.confirm_on_samples(faster, samples, uniform)
            )
            allotment = confirmed or allotment
    deviation = min((allotment.errors[op] for op in watched), default=0.0)
    return FittedCurves(fitters, allotment, prover.checks if is_checked else {}, factors, verdicts, deviation)


def _fit_first(
    skeleton: Skeleton,
    fitters: Mapping[Operation, Fitter],
    verdicts: Verdicts | None,
    allowed: Array,
    samples: Sequence[Arguments],
    intervals: Mapping[SSAValue, Interval],
) -> Allotment:
    """Fits the curves to the samples, or else to the bounds. With many steps in each verdict, the bounds ask less."""
    if not fitters:
        return Allotment({}, {}, 0.0, is_proven=True)
    budget = ErrorBudget(skeleton, fitters, allowed, verdicts)
    try:
        return budget.fit_to_samples(samples) if samples else budget.fit_to_bounds(intervals)
    except OutOfReachError:
        if samples and verdicts:
            with suppress(OutOfReachError):
                return budget.fit_to_bounds(intervals)
        raise


def _choose_gap(proven: Bounds, tolerance: float) -> float:
    """Returns the gap from which a step tells its operands apart.

    In `abs(x - y) < 1e-6` one side never leads by more than 1e-6, so with a wider gap it could never win.
    """
    low, high = proven
    return min(high, tolerance) if high > _LEAST_LEAD * (high - low) else tolerance


def _sharpen_steps(
    skeleton: Skeleton, fitters: Mapping[Operation, Fitter], watched: Collection[Operation], demands: Demands
) -> Verdicts:
    """Makes the steps flat enough for a witness to tell a blend from their errors, and steep enough that few blend."""
    verdicts, transitions = find_verdicts(skeleton, watched), dict[Operation, float]()
    if demands.tie_share:
        of_floats = (op for op in (*watched, *verdicts.counted) if not skeleton.curves[op].of_integers)
        ranges = {op: fitters[op].domain.most - fitters[op].domain.least for op in of_floats}
        calls = demands.samples[:_TYPICAL_CALLS] or draw_arguments(demands.specs, _TYPICAL_CALLS)
        transitions = narrow_transitions(skeleton, verdicts, ranges, calls, demands.tie_share)
    share, steps = verdicts.error_share(demands.batch().rows), verdicts.steps
    inexact = dependents(op.results[0] for op in skeleton.curves)
    for op in (*steps, *verdicts.counted):
        fitter = fitters[op]
        assert isinstance(fitter, StepFitter)
        transition, middle = transitions.get(op, math.inf), math.inf
        if fitter.curve.decisive and not fitter.curve.of_integers:
            middle = verdicts.limit_ties(transition) if op.operands[0] in inexact else 0.0
        fitter.sharpen(share if op in steps else 1.0, transition, middle)
    return verdicts


def _prove_errors(
    budget: ErrorBudget, rigor: Rigor, sampled: Allotment, intervals: Mapping[SSAValue, Interval]
) -> Allotment | None:
    """Returns fits whose errors are bounded for every input that passes the checks, unless they are much deeper."""
    if rigor is not Rigor.PROVEN:
        return None
    least = sum(fit.depth for fit in sampled.fits.values())
    spare = max(_PROOF_LEVELS, _PROOF_SHARE * least)
    with suppress(OutOfReachError):
        errors, error_ratio = budget.allot_to_bounds(intervals)
        # Each bit costs a kink a level, while a level doubles the bits of any other curve.
        bits = {op: math.log2(sampled.errors[op] / max(error, 1e-300)) for op, error in errors.items()}
        kinks = (op for op, fitter in budget.fitters.items() if isinstance(fitter.curve.exact, Kink))
        if max(bits.values()) < _HOPELESS_BITS and sum(bits[op] - 1 for op in kinks) <= spare:
            proven = Allotment(budget.fit_curves(errors), errors, error_ratio, is_proven=True)
            return proven if sum(fit.depth for fit in proven.fits.values()) <= least + spare else None
    return None


class _RangeProver:
    """Settles, in the program's order, which curves cover all that their arguments can be, and which are checked.

    A check makes later proofs easier, since no value beyond its edges goes on. It replaces fitters as it goes.
    """

    def __init__(
        self, skeleton: Skeleton, fitters: dict[Operation, Fitter], allotment: Allotment, is_checked: bool
    ) -> None:
        self.fits, self.has_changed = dict(allotment.fits), False
        self._skeleton, self._fitters, self._errors, self._is_checked = skeleton, fitters, allotment.errors, is_checked
        self.checks: dict[Operation, RangeCheck] = {}
        self._assumed: dict[SSAValue, Bounds] = {}  # the proven range of each value that is assumed to be narrower

    def restrict(self, op: Operation, argument: Interval) -> Interval:
        """Returns what is known of the first operand of a curve or an assumption, in a call that passes the checks."""
        if isinstance(op, AssumeOp):
            if op.witnessed is not None:
                return argument
            is_fact = op.sampled is None and not is_float(self._skeleton.origins[op.result].type)
            if not is_fact and op.proven is None and (check := plan_assumption_check(op, argument.bounds())):
                self.checks[op], self._assumed[op.result] = check, argument.bounds()
            return argument
        proven, fitter = self._assumed.get(op.operands[0], argument.bounds()), self._fitters[op]
        if plan_fit_check(fitter, proven) and op.operands[0] not in self._assumed:
            fitter = self._fitters[op] = self._widen(fitter, proven) or fitter
        if self._is_checked:
            self.has_changed |= fitter.allow_for(proven)
        if not (check := plan_fit_check(fitter, proven)):
            return argument
        self.checks[op] = check
        if isinstance(source := op.operands[0].owner, AssumeOp):
            self.checks.pop(source, None)  # this check stands for it
        return self.clip(op, argument)

    def clip(self, op: Operation, argument: Interval) -> Interval:
        """Returns what `restrict` has returned, without settling anything again."""
        return argument.clip(self.checks[op].edges) if op in self.checks else argument

    def _widen(self, narrow: Fitter, proven: Bounds) -> Fitter | None:
        """Returns a fitter for the whole proven range, if its polynomial is hardly deeper."""
        op, (low, high) = narrow.op, narrow.fitted_range
        is_argument = _is_argument(op.operands[0])
        if not proven[1] - proven[0] < (math.inf if is_argument else _WIDER * (high - low)):
            return None
        with suppress(OutOfReachError):
            wide = narrow.move_to(proven, choose_domain(op, narrow.curve, proven, None))
            if narrow.curve.has_poles and wide.spread > _WIDER * narrow.spread:
                return None
            levels = _ARGUMENT_LEVELS if is_argument else _STEP_LEVELS if narrow.curve.is_step else _CURVE_LEVELS
            depth = self.fits[op].depth + levels
            fit = wide.try_fit(self._errors[op], min((1 << depth) - 1, MAX_DEGREE))
            if fit and fit.depth <= depth:
                self.fits[op], self.has_changed = fit, True
                return wide
        return None


def _is_argument(value: SSAValue) -> bool:
    """Returns whether the value is an argument, or only a cast or a rearrangement of one."""
    while isinstance(op := value.owner, Operation) and len(op.operands) == 1 and not isinstance(op, CurveOp):
        value = op.operands[0]
    return isinstance(value.owner, Block)
