"""Proves the range that each State can reach in so many calls, whatever the other arguments are within their bounds.

A few calls are followed one by one. For more, an update `factor * state + rest` is a geometric series once its rest is
bounded. That bound may depend on the State's range, so the range is guessed and then confirmed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from xdsl.dialects.func import FuncOp

from slotwise.base.arrays import Array
from slotwise.compiler.analysis.intervals import Interval, all_intervals
from slotwise.compiler.ir.dialects.functions import only_generic, terminator
from slotwise.compiler.ir.dialects.states import find_states
from slotwise.compiler.state.updates import Update
from slotwise.errors import CapacityError
from slotwise.specs import Spec, integer_range

_FEW_CALLS, _MOST_FOLLOWED = 32, 1024
_GUESSES = 8
_GUESS_MARGIN = 0.01  # of a range, if it has not settled
_LARGEST_FLOAT = 1e30
_MOST_ENDS = 1 << 12  # for each element's own, which the bundle must carry
_ROUNDING = 2.0**-40  # relative, of the series


def bound_states(
    function: FuncOp, specs: Sequence[Spec], updates: Sequence[Update], calls: int, tolerance: float
) -> list[Spec]:
    """Returns the specs, with each State's bounds those of all the values that one of so many calls may be given.

    It raises `CapacityError` if the last call's result has no bound that the State's dtype holds.
    """
    prover = _Prover(function, specs, updates)
    with np.errstate(all="ignore"):
        reach = prover.sum_series(calls - 1) if calls > _FEW_CALLS else None
        reach = reach or prover.follow_calls(calls - 1)
        prover.make_specs(specs, prover.call(reach))
        return prover.make_specs(specs, reach, tolerance)  # by which a float State may itself be off


class _Prover:
    """Its methods take and give an interval for each State."""

    def __init__(self, function: FuncOp, specs: Sequence[Spec], updates: Sequence[Update]) -> None:
        self._function, self._numbers = function, find_states(function)
        self._results = terminator(only_generic(function).body.block).operands[: len(updates)]
        # A negative factor turns the interval over, which the series does not follow.
        self._updates = [
            each if (each.factor >= 0).all() and each.rest.first_use else Update(np.zeros(()), result)
            for each, result in zip(updates, self._results, strict=True)
        ]
        self._accepted = [type(spec)(spec.shape, spec.dtype, spec.accepted_range()) for spec in specs]
        self._first = [Interval.of(self._accepted[number]) for number in self._numbers]

    def call(self, states: Sequence[Interval]) -> list[Interval]:
        intervals = all_intervals(self._function, self.make_specs(self._accepted, states))
        return [intervals[result] for result in self._results]

    def follow_calls(self, count: int) -> list[Interval]:
        reach = current = self._first
        for done in range(count):
            current = self.call(current)
            if all(map(_holds, reach, current)) and all(map(_holds, reach, self.call(reach))):
                break
            if done == _MOST_FOLLOWED:
                raise CapacityError("no range can be proven for the States", "Make each update a bounded step.")
            reach = [*map(_join, reach, current)]
        return reach

    def sum_series(self, count: int) -> list[Interval] | None:
        """Returns the ranges, unless no guess is confirmed."""
        reach = self._first
        for guess in range(_GUESSES):
            if not all(map(self._fits, self._numbers, reach)):
                return None
            intervals = all_intervals(self._function, self.make_specs(self._accepted, reach))
            pairs = zip(self._first, self._updates, strict=True)
            reached = [_sum_series(first, each.factor, intervals[each.rest], count) for first, each in pairs]
            if all(map(_holds, reach, reached)):
                return reached
            reach = [
                _widen(each, _GUESS_MARGIN * guess * (each.high - each.low)) for each in map(_join, reach, reached)
            ]
        return None

    def make_specs(self, others: Sequence[Spec], states: Sequence[Interval], margin: float = 0) -> list[Spec]:
        """Returns the specs with these ranges for the States, and a margin around those of floats."""
        specs = list(others)
        for number, interval in zip(self._numbers, states, strict=True):
            spec, (low, high) = specs[number], interval.bounds()
            if not math.isfinite(high - low):
                raise CapacityError(
                    f"no bound can be proven for the State arg{number}: a divisor may be zero, or a function undefined",
                    "Give the arguments bounds that keep clear of that, or clip the update.",
                )
            if not self._fits(number, interval):
                raise CapacityError(
                    f"arg{number} may reach {max(low, high, key=abs):.3g}, too much for a State of {spec.dtype}",
                    "Give it a wider dtype, or give the arguments tighter bounds.",
                )
            ends = interval if interval.low.size <= _MOST_ENDS else Interval(np.asarray(low), np.asarray(high))
            specs[number] = type(spec)(spec.shape, spec.dtype, _widen(ends, margin * (spec.dtype.kind == "f")))
        return specs

    def _fits(self, number: int, interval: Interval) -> bool:
        (low, high), dtype = interval.bounds(), self._accepted[number].dtype
        most = min(float(np.finfo(dtype).max), _LARGEST_FLOAT) if dtype.kind == "f" else 0
        least, most = (-most, most) if dtype.kind == "f" else integer_range(dtype)
        return least - 1 < low <= high < most + 1


def _sum_series(first: Interval, factor: Array, rest: Interval, count: int) -> Interval:
    """Bounds a value after up to so many updates. Each of its ends only ever moves one way."""
    power = factor**count
    total = np.where(factor == 1, count, -np.expm1(count * np.log(factor)) / (1 - factor))
    low, high = (
        np.nan_to_num(power * a, posinf=np.inf, neginf=-np.inf) + total * b for a, b in zip(first, rest, strict=True)
    )
    return _join(first, Interval(low - np.abs(low) * _ROUNDING, high + np.abs(high) * _ROUNDING))


def _join(a: Interval, b: Interval) -> Interval:
    return Interval(np.asarray(np.minimum(a.low, b.low)), np.asarray(np.maximum(a.high, b.high)))


def _holds(outer: Interval, inner: Interval) -> bool:
    return bool((outer.low <= inner.low).all() and (inner.high <= outer.high).all())


def _widen(interval: Interval, margin: Array | float) -> Interval:
    return Interval(interval.low - margin, interval.high + margin)
