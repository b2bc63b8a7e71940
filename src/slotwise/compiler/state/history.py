"""What a call of a program, or of any version before it, may have done to the States.

A stored State has been through the calls of all those versions, in numbers that nobody knows. So each version passes
this on, and the next one proves its calls on top of it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.dialects.func import FuncOp

from slotwise.base.arrays import Array, compact
from slotwise.compiler.analysis.intervals import Interval, all_intervals
from slotwise.compiler.ir.dialects.states import find_states
from slotwise.compiler.state.drift import ErrorRecurrence
from slotwise.compiler.state.updates import drop_negative_factors, isolate_updates
from slotwise.specs import Spec


class UpdateBounds(NamedTuple):
    """A call takes a State `s` to between `factor * s + low` and `factor * s + high`. No factor is negative."""

    factor: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class History:
    """The bounds on one call's update and error, over all versions of a program so far."""

    shares: tuple[float, ...]  # of each result's tolerance, that one call was compiled for
    steps: tuple[UpdateBounds, ...] = ()
    carry: ErrorRecurrence | None = None  # that of a first version is found from its circuit, when there is a second


def list_exact_specs(function: FuncOp, specs: Sequence[Spec], tolerance: float) -> list[Spec]:
    """Returns the ranges that the arguments have without any error. That of a float State had a margin for it."""
    exact, states = [], find_states(function)
    for number, spec in enumerate(specs):
        low, high = Interval.of(spec) if number in states else spec.accepted_range()
        if number in states and spec.dtype.kind == "f":
            low, high = np.minimum(low + tolerance, high - tolerance), high - tolerance
        exact.append(type(spec)(spec.shape, spec.dtype, (compact(np.asarray(low)), compact(np.asarray(high)))))
    return exact


def bound_updates(function: FuncOp, specs: Sequence[Spec], tolerance: float) -> tuple[UpdateBounds, ...]:
    """Bounds the update of each State of a function in normal form, given the specs with their whole ranges."""
    function = function.clone()
    updates = drop_negative_factors(function, isolate_updates(function))
    intervals = all_intervals(function, list_exact_specs(function, specs, tolerance))
    return tuple(
        UpdateBounds(factor, *(compact(np.asarray(end, float)) for end in intervals[rest])) for factor, rest in updates
    )
