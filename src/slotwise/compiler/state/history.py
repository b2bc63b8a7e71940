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
from slotwise.compiler.ir.dialects.functions import only_generic, terminator
from slotwise.compiler.ir.dialects.states import find_states
from slotwise.compiler.state.drift import Carry
from slotwise.compiler.state.updates import isolate_updates
from slotwise.specs import Spec


class Step(NamedTuple):
    """A call takes a State `s` to between `factor * s + low` and `factor * s + high`. No factor is negative."""

    factor: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class History:
    shares: tuple[float, ...]  # of each result's tolerance, that one call was compiled for
    steps: tuple[Step, ...] = ()
    carry: Carry | None = None  # that of a first version is found from its circuit, when there is a second


def list_exact_specs(function: FuncOp, specs: Sequence[Spec], tolerance: float) -> list[Spec]:
    """Returns the ranges that the arguments have without any error. That of a float State had a margin for it."""
    exact, states = [], find_states(function)
    for number, spec in enumerate(specs):
        low, high = Interval.of(spec) if number in states else spec.accepted_range()
        if number in states and spec.dtype.kind == "f":
            low, high = np.minimum(low + tolerance, high - tolerance), high - tolerance
        exact.append(type(spec)(spec.shape, spec.dtype, (compact(np.asarray(low)), compact(np.asarray(high)))))
    return exact


def find_steps(function: FuncOp, specs: Sequence[Spec], tolerance: float) -> tuple[Step, ...]:
    """Returns the step of each State of a function in normal form, given the specs with their whole ranges."""
    updates, steps = isolate_updates(function := function.clone()), []
    intervals = all_intervals(function, list_exact_specs(function, specs, tolerance))
    for (factor, rest), result in zip(updates, terminator(only_generic(function).body.block).operands, strict=False):
        is_linear = (factor >= 0).all() and rest in intervals
        ends = (compact(np.asarray(end, float)) for end in intervals[rest if is_linear else result])
        steps.append(Step(factor if is_linear else np.zeros(()), *ends))
    return tuple(steps)
