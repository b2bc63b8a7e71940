"""Measures how large each value of a function gets on the samples, and picks the samples to calibrate floats on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from xdsl.dialects.arith import ConstantOp
from xdsl.dialects.func import FuncOp

from slotwise.base.arrays import Array, peak
from slotwise.compiler.analysis.ranges import Arguments
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from slotwise.errors import InputError
from slotwise.specs import Spec

_CALIBRATION_ROWS = 16
# A corner of the input range is calibrated on too, unless some value there is this many times the samples' largest.
_MOST_CORNER_GROWTH = 2.0**10


def add_tail_margin(sizes: Array) -> float:
    """Returns a size that a further draw seldom passes, given sizes drawn so far.

    The margin grows with the largest over the mean, so it is as safe for a square or a fourth power as for their base.
    """
    largest, mean = float(sizes.max()), float(sizes.mean())
    spread = math.sqrt(largest / mean) if mean else 1.0
    return max(largest * min(max(spread, 1.25), 16), mean + 6 * float(sizes.std()))


def add_slight_margin(sizes: Array) -> float:
    """Returns a size just over those drawn so far, for a program that has no room for `add_tail_margin`."""
    return 1.1 * float(sizes.max())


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
