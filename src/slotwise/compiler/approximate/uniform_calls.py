"""Makes quiet and constant calls out of the samples, on which to measure the polynomials' errors too.

A polynomial's error changes sign many times over its range, so in a sum over a sample it mostly cancels. When all the
elements are alike, it adds up.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from slotwise.compiler.analysis.ranges import Arguments, clip_to_spec
from slotwise.compiler.approximate.curves import Skeleton
from slotwise.compiler.approximate.error_propagation import Fitters, IdealRun
from slotwise.specs import Spec

_QUIET = (0.0, 1e-3, 1e-2, 1e-1)  # times a sample
_CONSTANT = np.linspace(0.05, 0.95, 8)  # quantiles of a sample's elements


def make_uniform_calls(
    skeleton: Skeleton, fitters: Fitters, specs: Sequence[Spec], samples: Sequence[Arguments]
) -> list[Arguments]:
    """Returns the quiet and constant calls that keep each curve's argument within its range. Others are refused."""
    sample = [np.asarray(x, float) for x in samples[0]]
    calls = [[factor * x for x in sample] for factor in _QUIET]
    calls += ([np.full(x.shape, np.quantile(x, share)) for x in sample] for share in _CONSTANT)
    bounded: list[Arguments] = [[*map(clip_to_spec, specs, call)] for call in calls]
    return [call for call in bounded if _is_in_range(IdealRun(skeleton, call, fitters))]


def _is_in_range(run: IdealRun) -> bool:
    ranges = ((x, *run.fitters[op].fitted_range) for op, x in run.arguments.items())
    return all(low <= x.min() and x.max() <= high for x, low, high in ranges)
