"""Derives each argument's range from its bounds or from samples, and picks the samples to calibrate floats on."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from xdsl.dialects.arith import ConstantOp
from xdsl.dialects.func import FuncOp

from slotwise.base.arrays import Array, peak
from slotwise.compiler.analysis.intervals import Interval, result_intervals
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from slotwise.errors import InputError, UnsupportedError
from slotwise.specs import Spec, integer_range

Arguments = Sequence[Array]

_MARGIN = 0.25  # of the samples' range, added at each end
_CALIBRATION_ROWS = 16
# A corner of the input range is calibrated on too, unless some value there is this many times the samples' largest.
_MOST_CORNER_GROWTH = 2.0**10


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
            least, most = (
                max(least, min(low, 1)) if low >= 0 else least,
                min(most, max(high, -1)) if high <= 0 else most,
            )
            bounds = max(low - margin * int(lone_low), least), min(high + margin * int(lone_high), most)
            spec = type(spec)(spec.shape, spec.dtype, bounds)
        widened.append(spec)
    return widened


def extend_tail(sizes: Array) -> float:
    """Returns a size that a further draw seldom passes, given sizes drawn so far.

    The margin grows with the largest over the mean, so it is as safe for a square or a fourth power as for their base.
    """
    largest, mean = float(sizes.max()), float(sizes.mean())
    spread = math.sqrt(largest / mean) if mean else 1.0
    return max(largest * min(max(spread, 1.25), 16), mean + 6 * float(sizes.std()))


def extend_barely(sizes: Array) -> float:
    """Returns a size just over those drawn so far, for a program that has no room for `extend_tail`."""
    return 1.1 * float(sizes.max())


def draw_arguments(specs: Sequence[Spec], count: int) -> list[Arguments]:
    """Returns so many calls that are uniform within the bounds, and the same every time."""
    random = np.random.default_rng(0)
    return [[keep_to_spec(spec, random.uniform(*Interval.of(spec))) for spec in specs] for _ in range(count)]


def keep_to_spec(spec: Spec, values: Array | float) -> Array:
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


@dataclass(frozen=True)
class Calibration:
    """The most demanding of the samples, and the greatest `value_sizes` over all of them."""

    rows: list[Arguments]
    sizes: Array

    @staticmethod
    def of(function: FuncOp, given: Sequence[Spec], samples: Sequence[Arguments], with_corners: bool) -> Calibration:
        sizes = np.array([value_sizes(function, sample) for sample in samples])
        if not np.isfinite(sizes).all():
            raise InputError(
                "the program gives NaN or infinity on a sample", "Remove that sample, or mend the program."
            )
        largest = sizes.max(axis=0)
        rows = []
        for corner in _corner_inputs(given, samples) if with_corners else ():
            reached = value_sizes(function, corner)
            if (reached <= _MOST_CORNER_GROWTH * sizes.max(axis=0)).all():
                rows.append(corner)
                largest = np.maximum(largest, reached)
        shares = sizes / np.maximum(sizes.max(axis=0), np.finfo(float).tiny)
        hardest = np.argsort(-(shares**8).sum(axis=1), kind="stable")
        return Calibration(rows + [samples[number] for number in hardest[: _CALIBRATION_ROWS - len(rows)]], largest)


def value_sizes(function: FuncOp, arguments: Arguments) -> Array:
    """Returns the largest magnitude, and the root mean square, of each argument and each computed value."""
    sizes: list[float] = []

    def measure(array: Array) -> None:
        sizes.extend([peak(array), float(np.linalg.norm(array.ravel())) / array.size**0.5])

    with np.errstate(all="ignore"):
        for argument in arguments:
            measure(argument)
        evaluate(
            function, arguments, lambda value, array: None if isinstance(value.owner, ConstantOp) else measure(array)
        )
    return np.array(sizes)


def _corner_inputs(given: Sequence[Spec], samples: Sequence[Arguments]) -> list[Arguments]:
    """Returns two inputs: every element at its lowest, and every element at its highest."""
    columns = list(zip(*samples, strict=True))
    return [
        [
            np.broadcast_to(reduce(extreme, column) if spec.bounds is None else spec.bounds[end], spec.shape)
            for spec, column in zip(given, columns, strict=True)
        ]
        for end, extreme in enumerate((np.minimum, np.maximum))
    ]
