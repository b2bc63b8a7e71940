"""Derives each argument's range from its bounds or from samples, and draws arguments within it."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from xdsl.dialects.func import FuncOp

from slotwise.base.arrays import Array, peak
from slotwise.compiler.analysis.intervals import Interval, result_intervals
from slotwise.errors import InputError, UnsupportedError
from slotwise.specs import Spec, integer_range

Arguments = Sequence[Array]

_MARGIN = 0.25  # of the samples' range, added at each end


def infer_bounds(specs: Sequence[Spec], samples: Sequence[Arguments]) -> list[Spec]:
    """Returns the specs, each with bounds.

    An integer without bounds or samples may be anything that its dtype holds.
    """
    bounded = []
    for number, spec in enumerate(specs):
        if spec.bounds is not None:
            bounded.append(spec)
            continue
        if samples:
            column = [sample[number] for sample in samples]
            low, high = min(each.min() for each in column).item(), max(each.max() for each in column).item()
            if spec.dtype.kind == "f":
                margin = _MARGIN * (high - low or abs(high))
                low, high = low - margin, high + margin
        elif spec.dtype.kind != "f":
            low, high = integer_range(spec.dtype)
        else:
            raise InputError(
                f"the range of arg{number} is not known",
                f"Give it bounds (on the command line, --bounds arg{number}=LOW:HIGH), or pass samples.",
            )
        bounded.append(type(spec)(spec.shape, spec.dtype, (low, high)))
    return bounded


def list_sampled_integers(given: Sequence[Spec], samples: Sequence[Arguments]) -> list[int]:
    """Returns the integer arguments whose ranges come from the samples, and so may be widened."""
    return [number for number, spec in enumerate(given) if samples and not spec.bounds and spec.dtype.kind != "f"]


def add_integer_margins(specs: Sequence[Spec], widest: Sequence[Spec], samples: Sequence[Arguments]) -> list[Spec]:
    """Widens integer ranges that came from the samples as a float's are, but no further than `widest`.

    An end that two samples reach is taken for a true limit, as that of a pixel or a category is. A sign is kept.
    """
    widened = []
    for number, (spec, limit) in enumerate(zip(specs, widest, strict=True)):
        if spec != limit:
            (low, high), (least, most) = (map(int, Interval.of(each).bounds()) for each in (spec, limit))
            margin = math.ceil(_MARGIN * (high - low))
            lone_low, lone_high = (sum((each[number] == end).any() for each in samples) < 2 for end in (low, high))
            least = max(least, min(low, 1)) if low >= 0 else least
            most = min(most, max(high, -1)) if high <= 0 else most
            bounds = max(low - margin * int(lone_low), least), min(high + margin * int(lone_high), most)
            spec = type(spec)(spec.shape, spec.dtype, bounds)
        widened.append(spec)
    return widened


def draw_arguments(specs: Sequence[Spec], count: int) -> list[Arguments]:
    """Returns so many calls that are uniform within the bounds, and the same every time."""
    random = np.random.default_rng(0)
    return [[clip_to_spec(spec, random.uniform(*Interval.of(spec))) for spec in specs] for _ in range(count)]


def clip_to_spec(spec: Spec, values: Array | float) -> Array:
    """Returns the values clipped to the spec's bounds, and rounded unless it is of floats."""
    clipped = np.asarray(np.clip(values, *Interval.of(spec)))
    return clipped if spec.dtype.kind == "f" else np.rint(clipped).astype(int)


def largest_result(function: FuncOp, specs: Sequence[Spec]) -> float:
    """Returns a proven bound on the results, before they wrap."""
    return max(peak(interval.magnitude()) for interval in result_intervals(function, specs))


def widen_integers(function: FuncOp, specs: Sequence[Spec], numbers: Sequence[int], most: float) -> list[Spec]:
    """Widens the given integer arguments, all by one amount, as far as the results stay within `most`."""

    def widen(extra: int) -> list[Spec]:
        return [
            type(spec)(spec.shape, spec.dtype, (spec.bounds[0] - extra, spec.bounds[1] + extra))
            if number in numbers and spec.bounds
            else spec
            for number, spec in enumerate(specs)
        ]

    def overflows(extra: int) -> bool:
        try:
            return not largest_result(function, widen(extra)) <= most
        except UnsupportedError:
            return True

    if not numbers or not overflows(1 << 64):
        return widen(1 << 64)
    # A range cannot be 2**64 long, so the amount's bit length is found first.
    bits = bisect_left(range(64), True, key=lambda bit: overflows(1 << bit))
    least = (1 << bits) // 2
    return widen(least + bisect_left(range(least + 1, 1 << bits), True, key=overflows))
