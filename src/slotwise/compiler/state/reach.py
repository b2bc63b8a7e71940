"""Proves the range that each State can reach in so many calls, whatever the other arguments are within their bounds.

A few calls are followed one by one. For more, an update `factor * state + rest` is a geometric series once its rest is
bounded. That bound may depend on the State's range, so the range is guessed and then confirmed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp

from slotwise.base.arrays import Array
from slotwise.compiler.analysis.intervals import Interval, all_intervals
from slotwise.compiler.ir.dialects.functions import only_generic, terminator
from slotwise.compiler.ir.dialects.states import find_states
from slotwise.compiler.state.updates import Update, drop_negative_factors
from slotwise.errors import CapacityError
from slotwise.specs import Spec, integer_range

_FEW_CALLS, _MOST_FOLLOWED = 32, 1024
_GUESSES = 8
_GUESS_MARGIN = 0.01  # of a range, if it has not settled
_LARGEST_FLOAT = 1e30
_MOST_ENDS = 1 << 12  # for each element's own, which the bundle must carry
_ROUNDING = 2.0**-40  # relative, of the series


def bound_states(
    function: FuncOp,
    specs: Sequence[Spec],
    dtypes: Sequence[np.dtype[Any]],
    updates: Sequence[Update],
    calls: int,
    tolerance: float,
) -> list[Spec]:
    """Returns the specs, with each State's bounds those of all the values that one of so many calls may be given.

    It raises `CapacityError` unless each new value fits the State's dtype, and the one that `dtypes` gives its result.
    Only a client wraps a result, so a State would go on from a value that NumPy never has.
    """
    prover = _Prover(function, specs, updates)
    with np.errstate(all="ignore"):
        reach = prover.sum_series(calls - 1) if calls > _FEW_CALLS else None
        reach = reach or prover.follow_calls(calls - 1)
        prover.make_specs(specs, last := prover.call(reach))
        for at, (interval, dtype) in enumerate(zip(last, dtypes, strict=False)):
            if (end := _find_excess(interval, dtype)) is not None:
                raise CapacityError(
                    f"out{at} may reach {end:.3g}, too much for a State's new value that is computed in {dtype}",
                    "Convert the arguments to the State's dtype first, with astype.",
                )
        return prover.make_specs(specs, reach, tolerance)  # by which a float State may itself be off


class _Prover:
    """Follows the States' ranges from call to call. Its methods take and give an interval for each State."""

    def __init__(self, function: FuncOp, specs: Sequence[Spec], updates: Sequence[Update]) -> None:
        self._function, self._numbers = function, find_states(function)
        self._results = terminator(only_generic(function).body.block).operands[: len(updates)]
        self._updates = drop_negative_factors(function, updates)
        self._accepted = [type(spec)(spec.shape, spec.dtype, spec.accepted_range()) for spec in specs]
        self._first = [Interval.of(self._accepted[number]) for number in self._numbers]

    def call(self, states: Sequence[Interval]) -> list[Interval]:
        intervals = all_intervals(self._function, self.make_specs(self._accepted, states))
        return [intervals[result] for result in self._results]

    def follow_calls(self, count: int) -> list[Interval]:
        reach = current = self._first
        for done in range(count):
            current = self.call(current)
            if all(map(_contains, reach, current)) and all(map(_contains, reach, self.call(reach))):
                break
            if done == _MOST_FOLLOWED:
                raise CapacityError("no range can be proven for the States", "Make each update a bounded step.")
            reach = [*map(_join, reach, current)]
        return reach

    def sum_series(self, count: int) -> list[Interval] | None:
        """Returns the ranges, unless no guess is confirmed."""
        reach = self._first
        for guess in range(_GUESSES):
            dtypes = (self._accepted[number].dtype for number in self._numbers)
            if any(end is not None for end in map(_find_excess, reach, dtypes)):
                return None
            intervals = all_intervals(self._function, self.make_specs(self._accepted, reach))
            pairs = zip(self._first, self._updates, strict=True)
            reached = [_sum_series(first, each.factor, intervals[each.rest], count) for first, each in pairs]
            if all(map(_contains, reach, reached)):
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
            if (end := _find_excess(interval, spec.dtype)) is not None:
                raise CapacityError(
                    f"arg{number} may reach {end:.3g}, too much for a State of {spec.dtype}",
                    "Give it a wider dtype, or give the arguments tighter bounds.",
                )
            ends = interval if interval.low.size <= _MOST_ENDS else Interval(np.asarray(low), np.asarray(high))
            specs[number] = type(spec)(spec.shape, spec.dtype, _widen(ends, margin * (spec.dtype.kind == "f")))
        return specs


def repeat_update(first: Interval, factor: Array, rest: Interval, count: int) -> Interval:
    """Bounds a value after exactly so many updates `factor * value + rest`. No factor is negative."""
    with np.errstate(all="ignore"):
        total = np.where(factor == 1, count, np.expm1(count * np.log(factor)) / (factor - 1)) if count else 0
        kept = (np.nan_to_num(factor**count * end, posinf=np.inf, neginf=-np.inf) for end in first)
        return Interval(*(end + total * step for end, step in zip(kept, rest, strict=True)))


def _find_excess(interval: Interval, dtype: np.dtype[Any]) -> float | None:
    """Returns an end of the interval that the dtype does not hold, if there is one."""
    most = min(float(np.finfo(dtype).max), _LARGEST_FLOAT) if dtype.kind == "f" else 0
    least, most = (-most, most) if dtype.kind == "f" else integer_range(dtype)
    return next((end for end in reversed(interval.bounds()) if not least - 1 < end < most + 1), None)


def _sum_series(first: Interval, factor: Array, rest: Interval, count: int) -> Interval:
    """Bounds a value after up to so many updates. Each of its ends only ever moves one way."""
    low, high = repeat_update(first, factor, rest, count)
    return _join(first, Interval(low - np.abs(low) * _ROUNDING, high + np.abs(high) * _ROUNDING))


def _join(a: Interval, b: Interval) -> Interval:
    return Interval(np.asarray(np.minimum(a.low, b.low)), np.asarray(np.maximum(a.high, b.high)))


def _contains(outer: Interval, inner: Interval) -> bool:
    return bool((outer.low <= inner.low).all() and (inner.high <= outer.high).all())


def _widen(interval: Interval, margin: Array | float) -> Interval:
    return Interval(interval.low - margin, interval.high + margin)
