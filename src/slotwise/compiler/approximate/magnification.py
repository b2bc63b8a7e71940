"""Limits how much more an unusual input can magnify the polynomials' errors than the samples do.

An error grows with each variable factor that it meets, and with the slope of each later curve. In `tanh(a) * b`, with
`b` up to 3 on the samples and up to 1000 by intervals, `b` is checked to stay under 6. The error of `tanh` then counts
twice as much as on the samples at most.

A sum also hides the worst element among the others. In `log(abs(x) + 0.01).mean()` few elements of a sample lie where
the logarithm is steep, and all those of a quiet input do. So up to a sum, the largest gain is set against the mean.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array, peak
from slotwise.compiler.analysis.intervals import Interval
from slotwise.compiler.analysis.ranges import Arguments
from slotwise.compiler.analysis.value_sizes import add_tail_margin
from slotwise.compiler.analysis.variable_factors import find_origin, variable_factors
from slotwise.compiler.approximate.curves import Kink, Skeleton
from slotwise.compiler.approximate.fitters import Fitter
from slotwise.compiler.approximate.range_checks import RangeCheck
from slotwise.compiler.ir.dialects.functions import dependents
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp

_EDGE = 1.5  # times the size that typical calls keep under
_WORTH_A_CHECK = 2.0  # times that edge, for a proven bound
_LEAST_SIZE = 0.25  # a smaller factor magnifies nothing
_MOST_GROWTH = 16.0  # along a long path, where the worst cases do not all come together
_MOST_GROWTH_IN_SUMS = 256.0  # likewise for the elements of a sum, which come together more easily
_SLOPE_POINTS = 256
_NUDGE = 1e-5  # of a curve's range, to find its slope
_MEAN_SAMPLES = 16


class Magnification(NamedTuple):
    """How much an accepted call can magnify an error, and the checks that hold it to that."""

    checks: Mapping[SSAValue, RangeCheck]  # on the factors that intervals do not hold near the samples' size
    growth: float  # of an error on the worst path, in a call that passes them


def limit_magnification(
    skeleton: Skeleton,
    fitters: Mapping[Operation, Fitter],
    intervals: Mapping[SSAValue, Interval],
    samples: Sequence[Arguments],
) -> Magnification:
    """Returns checks on the factors that errors meet, and how much more errors may grow than on the samples."""
    inexact = dependents(op.results[0] for op in skeleton.curves)
    pairs = {
        op: [*zip(factors, factors[::-1], strict=True)] for op in skeleton.ops if (factors := variable_factors(op))
    }
    gains = [*dict.fromkeys(find_origin(b) for each in pairs.values() for a, b in each if a in inexact)]
    checks, ratios, reaches = dict[SSAValue, RangeCheck](), dict[SSAValue, float](), dict[SSAValue, float]()
    for value, peaks in zip(gains, _measure_peaks(skeleton, gains, samples), strict=True):
        quiet, reach = max(add_tail_margin(peaks), _LEAST_SIZE), peak(intervals[value].magnitude())
        if not reach <= _WORTH_A_CHECK * (edge := _EDGE * quiet):
            checks[value], reach = RangeCheck((-quiet, quiet), (-edge, edge)), edge
        ratios[value], reaches[value] = max(reach / max(peaks.max(), _LEAST_SIZE), 1), reach
    growth: dict[SSAValue, float] = {}
    for op in (op for op in skeleton.ops if op.results[0] in inexact):
        passed = [growth[a] * ratios[find_origin(b)] for a, b in pairs.get(op, ()) if a in inexact]
        passed += (growth[each] for each in op.operands if each in inexact)
        steeper = _compare_slopes(fitters[op]) if op in fitters and passed else 1.0
        growth[op.results[0]] = max(passed, default=1.0) * steeper
    in_sums = _estimate_growth_in_sums(skeleton, fitters, pairs, reaches, samples[:_MEAN_SAMPLES])
    return Magnification(checks, max(min(max(growth.values()), _MOST_GROWTH), min(in_sums, _MOST_GROWTH_IN_SUMS)))


def _estimate_growth_in_sums(
    skeleton: Skeleton,
    fitters: Mapping[Operation, Fitter],
    pairs: Mapping[Operation, Sequence[tuple[SSAValue, SSAValue]]],
    reaches: Mapping[SSAValue, float],
    samples: Sequence[Arguments],
) -> float:
    """Returns how much more error a sum gets than on the samples, if all its terms are as bad as one can be.

    `pairs` has each product's factors in both orders, and `reaches` their largest magnitudes.
    """
    growth, worst = dict[SSAValue, float](), 1.0  # of each value that an error reaches with no sum in between
    ops = [op for op in skeleton.ops if op in fitters or op in pairs]
    wanted = [*dict.fromkeys(value for op in ops for value in op.operands)]
    runs = [dict(zip(wanted, skeleton.run_exactly(sample, wanted), strict=True)) for sample in samples]
    for op in skeleton.ops:
        passed = [growth[each] for each in op.operands if each in growth]
        if passed and op in pairs:
            means = {b: np.mean([np.abs(run[b]).mean() for run in runs]) for _, b in pairs[op]}
            gains = ((a, reaches[find_origin(b)] / max(means[b], _LEAST_SIZE)) for a, b in pairs[op] if a in growth)
            passed = [growth[a] * max(gain, 1) for a, gain in gains]
        if isinstance(op, ContractOp):
            worst = max([worst, *passed])
        elif op in fitters:
            gain = _compare_with_mean_slope(fitters[op], [run[op.operands[0]] for run in runs]) if passed else 0.0
            growth[op.results[0]] = max(max(passed, default=0.0) * gain, 1.0)
        elif passed:
            growth[op.results[0]] = max(passed)
    return worst


def _compare_with_mean_slope(fitter: Fitter, arguments: Sequence[Array]) -> float:
    """Returns a curve's steepest slope over its mean slope at these arguments. A step or a table passes no error on."""
    if fitter.curve.is_step or fitter.curve.of_integers:
        return 0.0
    nudge = _NUDGE * (fitter.domain.most - fitter.domain.least)
    with np.errstate(all="ignore"):
        mean = np.mean([np.nanmean(np.abs(fitter.ideal(x + nudge) - fitter.ideal(x))) for x in arguments])
        ratio = float(np.nan_to_num(fitter.propagate_error(nudge) / mean, nan=1.0))
    # A ReLU is flat for about half of its elements, which the margin on measured errors allows for.
    return max(ratio / 2, 1.0) if isinstance(fitter.curve.exact, Kink) else ratio


def _measure_peaks(skeleton: Skeleton, values: Sequence[SSAValue], samples: Sequence[Arguments]) -> Array:
    """Returns the largest magnitude of each value on each sample."""
    return np.transpose([[*map(peak, skeleton.run_exactly(sample, values))] for sample in samples if values])


def _compare_slopes(fitter: Fitter) -> float:
    """Returns how much steeper a smooth curve gets between its edges than on the samples."""
    if fitter.curve.is_step or fitter.curve.of_integers or not fitter.seen:
        return 1.0
    grids = (np.linspace(*ends, _SLOPE_POINTS) for ends in (fitter.edges, fitter.seen.bounds()))
    with np.errstate(all="ignore"):
        fitted, sampled = (np.abs(np.diff(fitter.ideal(x)) / np.diff(x)).max() for x in grids)
        return float(np.clip(np.nan_to_num(fitted / sampled, nan=1.0), 1, _MOST_GROWTH))
