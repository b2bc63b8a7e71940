"""Limits how much more an unusual input can magnify the polynomials' errors than the samples do.

An error grows with each variable factor that it meets, and with the slope of each later curve. In `tanh(a) * b`, with
`b` up to 3 on the samples and up to 1000 by intervals, `b` is checked to stay under 6. The error of `tanh` then counts
twice as much as on the samples at most.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array, peak
from slotwise.compiler.analysis.factors import find_origin, variable_factors
from slotwise.compiler.analysis.intervals import Interval
from slotwise.compiler.analysis.ranges import Arguments, extend_tail
from slotwise.compiler.approximate.curves import Skeleton
from slotwise.compiler.approximate.fitters import Fitter
from slotwise.compiler.approximate.range_checks import RangeCheck
from slotwise.compiler.ir.dialects.functions import dependents

_EDGE = 1.5  # times the size that typical calls keep under
_WORTH_A_CHECK = 2.0  # times that edge, for a proven bound
_LEAST_SIZE = 0.25  # a smaller factor magnifies nothing
_MOST_GROWTH = 16.0  # along a long path, where the worst cases do not all come together
_SLOPE_POINTS = 256


class Magnification(NamedTuple):
    checks: Mapping[SSAValue, RangeCheck]  # on the factors that intervals do not hold near the samples' size
    growth: float  # of an error on the worst path, in a call that passes them


def limit_magnification(
    skeleton: Skeleton,
    fitters: Mapping[Operation, Fitter],
    intervals: Mapping[SSAValue, Interval],
    samples: Sequence[Arguments],
) -> Magnification:
    inexact = dependents(op.results[0] for op in skeleton.curves)
    pairs = {
        op: [*zip(factors, factors[::-1], strict=True)] for op in skeleton.ops if (factors := variable_factors(op))
    }
    gains = [*dict.fromkeys(find_origin(b) for each in pairs.values() for a, b in each if a in inexact)]
    checks, ratios = dict[SSAValue, RangeCheck](), dict[SSAValue, float]()
    for value, peaks in zip(gains, _measure_peaks(skeleton, gains, samples), strict=True):
        quiet, reach = max(extend_tail(peaks), _LEAST_SIZE), peak(intervals[value].magnitude())
        if not reach <= _WORTH_A_CHECK * (edge := _EDGE * quiet):
            checks[value], reach = RangeCheck((-quiet, quiet), (-edge, edge)), edge
        ratios[value] = max(reach / max(peaks.max(), _LEAST_SIZE), 1)
    growth: dict[SSAValue, float] = {}
    for op in (op for op in skeleton.ops if op.results[0] in inexact):
        passed = [growth[a] * ratios[find_origin(b)] for a, b in pairs.get(op, ()) if a in inexact]
        passed += (growth[each] for each in op.operands if each in inexact)
        steeper = _compare_slopes(fitters[op]) if op in fitters and passed else 1.0
        growth[op.results[0]] = max(passed, default=1.0) * steeper
    return Magnification(checks, min(max(growth.values()), _MOST_GROWTH))


def _measure_peaks(skeleton: Skeleton, values: Sequence[SSAValue], samples: Sequence[Arguments]) -> Array:
    """Returns the largest magnitude of each value on each sample."""

    def exact(op: Operation, x: Array) -> Array:
        return np.asarray(skeleton.curves[op].exact(x), float)

    runs = (skeleton.run(sample, exact, wanted=values) for sample in samples if values)
    return np.transpose([[*map(peak, run)] for run in runs])


def _compare_slopes(fitter: Fitter) -> float:
    """Returns how much steeper a smooth curve gets between its edges than on the samples."""
    if fitter.curve.is_step or fitter.curve.of_integers or not fitter.seen:
        return 1.0
    grids = (np.linspace(*ends, _SLOPE_POINTS) for ends in (fitter.edges, fitter.seen.bounds()))
    with np.errstate(all="ignore"):
        fitted, sampled = (np.abs(np.diff(fitter.ideal(x)) / np.diff(x)).max() for x in grids)
        return float(np.clip(np.nan_to_num(fitted / sampled, nan=1.0), 1, _MOST_GROWTH))
