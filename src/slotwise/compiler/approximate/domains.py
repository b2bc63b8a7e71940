"""Finds the range on which each curve of a skeleton is approximated: a proven one, or the samples' with a margin."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array, peak
from slotwise.compiler.analysis.intervals import Interval, all_intervals, interval_of
from slotwise.compiler.analysis.ranges import Arguments
from slotwise.compiler.approximate.curve_bounds import bound_image
from slotwise.compiler.approximate.curves import Curve, Skeleton, require_nonzero_divisor
from slotwise.compiler.approximate.enclosures import Enclosure
from slotwise.compiler.approximate.polynomial_fits import Domain, evaluate_with_limits
from slotwise.compiler.ir.dialects.functions import locate_errors_at, secret_values
from slotwise.compiler.ir.dialects.nonlinear import AssumeOp
from slotwise.compiler.ir.dialects.values import dtype_of, is_float, location_of, shape_of
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from slotwise.errors import InputError
from slotwise.specs import Bounds, Spec, integer_range

MAX_TABLE_SIZE = 4096
_MARGIN, DEVIATIONS = 0.25, 6.0  # of the samples' range, and from their mean
_FEW_VALUES = 8  # values, which say little about their spread
_SLACK = 0.01  # of the range, for the errors in a curve's argument
# Beyond the proven range of a step of integers. Ranks need that much, and more would slow a turn near the end.
_INTEGER_SLACK = 0.3
_SHARE_TOWARD_POLE = 0.7
_POLE_HEIGHT = 30.0  # times the largest value on the samples


def prove_intervals(
    skeleton: Skeleton,
    specs: Sequence[Spec],
    before: Mapping[SSAValue, Interval],
    restrict: Callable[[Operation, Interval], Interval] | None = None,
    limits: Mapping[SSAValue, Bounds] | None = None,
) -> dict[SSAValue, Interval]:
    """Returns bounds on every value. Those of the function that it came from may be tighter, as for a maximum.

    `restrict` may narrow the first operand of each curve and each assumption, and `limits` are checked ranges.
    """
    found: dict[SSAValue, Interval] = dict(zip(skeleton.function.args, map(Interval.of, specs), strict=True))
    secrets = secret_values(skeleton.function)
    for op in skeleton.ops:
        result, operands = op.results[0], [found[operand] for operand in op.operands]
        for place, ends in enumerate(map(limits.get, op.operands) if limits else ()):
            operands[place] = operands[place].clip(ends) if ends else operands[place]
        if restrict and (op in skeleton.curves or isinstance(op, AssumeOp)):
            operands[0] = restrict(op, operands[0])
        with locate_errors_at(op):
            image = _image_of(skeleton.curves[op], operands[0]) if op in skeleton.curves else None
        low, high = image or interval_of(op, operands, result in secrets)
        # A table holds an integer as it has wrapped, and the original's bounds are on it before that.
        earlier = before.get(skeleton.origins.get(result, result))
        if earlier and result in secrets and _fits_type(earlier, skeleton.origins[result]):
            low, high = np.maximum(low, earlier.low), np.minimum(high, earlier.high)
        found[result] = Interval(*(np.broadcast_to(end, shape_of(result.type)) for end in (low, high)))
    return found


def _fits_type(bounds: Interval, value: SSAValue) -> bool:
    least, most = (-np.inf, np.inf) if is_float(value.type) else integer_range(dtype_of(value.type))
    return least <= bounds.bounds()[0] and bounds.bounds()[1] <= most


def _image_of(curve: Curve, argument: Interval) -> Interval:
    low, high = argument.bounds()
    if curve.is_step:
        return Interval(np.zeros(()), np.ones(()))
    if not high - low < (MAX_TABLE_SIZE if curve.of_integers else np.inf):
        return Interval(np.asarray(-np.inf), np.asarray(np.inf))
    if not curve.of_integers:
        return Interval(*map(np.asarray, bound_image(Enclosure(curve.exact, low, high))))
    values = evaluate_with_limits(curve.exact, integers_between(low, high))
    if not np.isfinite(values).all():
        return Interval(np.asarray(-np.inf), np.asarray(np.inf))
    return Interval(np.asarray(values.min()), np.asarray(values.max()))


def integers_between(low: float, high: float) -> Array:
    """Returns the integers from `low` to `high`, with both ends."""
    return np.arange(int(np.ceil(low)), int(np.floor(high)) + 1)


@dataclass
class SampleStatistics:
    """The extremes and the moments of one value, on each sample."""

    lows: list[float] = field(default_factory=list)
    highs: list[float] = field(default_factory=list)
    moments: list[tuple[float, float]] = field(default_factory=list)
    count: int = 0

    def record(self, values: Array) -> None:
        self.lows.append(float(values.min()))
        self.highs.append(float(values.max()))
        self.moments.append((float(values.mean()), float(values.var())))
        self.count += values.size

    def bounds(self) -> Bounds:
        return min(self.lows), max(self.highs)

    def extrapolate(self, proven_bounds: Bounds) -> Bounds:
        """Returns the samples' range with a margin, within the proven bounds.

        A few values, such as a sum for each sample, have not shown their tails yet.
        """
        (low, high), (means, variances) = self.bounds(), np.transpose(self.moments)
        margin = _MARGIN * (high - low)
        if self.count < _FEW_VALUES or low == high:
            margin = max(margin, abs(low), abs(high)) or 1.0
        spread = DEVIATIONS * np.sqrt(means.var() + variances.mean())
        low, high = min(low - margin, means.mean() - spread), max(high + margin, means.mean() + spread)
        return max(low, proven_bounds[0]), min(high, proven_bounds[1])


def observe_samples(skeleton: Skeleton, samples: Sequence[Arguments]) -> dict[Operation, SampleStatistics]:
    """Runs the samples, and returns the statistics of each curve's argument."""
    seen = {op: SampleStatistics() for op in skeleton.curves}

    def exact(op: Operation, x: Array) -> Array:
        seen[op].record(x)
        if not np.isfinite(values := skeleton.curves[op].exact(x)).all():
            require_nonzero_divisor(op, skeleton.curves[op], x)
            raise InputError(
                f"this {skeleton.curves[op].name} gives NaN or infinity on a sample, "
                f"at {x[~np.isfinite(values)][0]:.6g}",
                "Remove that sample, or keep the argument away from there.",
                location_of(op),
            )
        return np.asarray(values, float)

    for sample in samples:
        skeleton.run(sample, exact, checks=True)
    return seen


def choose_domain(op: Operation, curve: Curve, proven_bounds: Bounds, seen: SampleStatistics | None) -> Domain:
    """Returns the range to fit the curve on. A range that the program's author gave is taken as it is."""
    low, high = proven_bounds
    is_given = isinstance(source := op.operands[0].owner, AssumeOp) and source.proven is None
    if seen and not is_given:
        low, high = _extend_range(curve, seen.bounds(), seen.extrapolate(proven_bounds))
    slack = max(_SLACK * (high - low or max(abs(high), 1)), _INTEGER_SLACK * curve.reads_ranks)
    least, most = (
        _extend_range(curve, (low, high), (low - slack, high + slack), 0.25) if np.isfinite(slack) else proven_bounds
    )
    if curve.is_step and curve.of_integers and not is_given:
        least = max(least, low - _INTEGER_SLACK) if low <= proven_bounds[0] else least
        most = min(most, high + _INTEGER_SLACK) if high >= proven_bounds[1] else most
    return Domain(least, low, high, most)


def _extend_range(curve: Curve, core: Bounds, wanted: Bounds, share: float = _SHARE_TOWARD_POLE) -> Bounds:
    """Extends `core` as far as is wanted, but stops well short of any place where the curve is undefined or soars."""
    if curve.of_integers or curve.is_step:
        return wanted
    ceiling = (
        _POLE_HEIGHT * max(peak(evaluate_with_limits(curve.exact, np.linspace(*core, 256))), 0.01)
        if curve.has_poles
        else np.inf
    )
    ends = []
    for start, end in zip(core, wanted, strict=True):
        steps = (end - start) / share * 2 ** np.linspace(-40, 0, 2561)
        with np.errstate(all="ignore"):
            clear = np.logical_and.accumulate(np.abs(curve.exact(start + steps)) < ceiling)
        ends.append(end if clear.all() else start + share * float(steps[clear][-1] if clear.any() else 0))
    return ends[0], ends[1]


def estimate_ranges(
    function: FuncOp, specs: Sequence[Spec], samples: Sequence[Arguments], values: Collection[SSAValue]
) -> dict[SSAValue, Bounds]:
    """Returns the ranges of a few values of a function in normal form, which are needed before there are curves."""
    intervals = all_intervals(function, specs)
    seen = {value: SampleStatistics() for value in values if isinstance(value.owner, Operation)}
    for sample in samples if seen else ():
        evaluate(function, sample, lambda value, array: seen[value].record(array) if value in seen else None)
    found = {value: intervals[value].bounds() for value in values}
    return found | {value: each.extrapolate(found[value]) for value, each in seen.items() if samples}
