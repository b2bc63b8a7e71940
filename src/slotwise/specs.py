"""What a program's arguments are, and the checks that hold actual values to it."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from slotwise.base.arrays import Array, Shape, widen
from slotwise.base.limits import require_shape
from slotwise.errors import InputError, caller, locating

Bounds = tuple[float, float]


@dataclass(frozen=True, init=False)
class Spec:
    """The shape and dtype of one argument, and the range of its elements if that is known."""

    secret: ClassVar[bool]
    shape: Shape
    dtype: np.dtype[Any]
    bounds: Bounds | None

    def __init__(self, shape: int | Iterable[int], dtype: DTypeLike, bounds: Bounds | None = None) -> None:
        with locating(caller()):
            object.__setattr__(self, "shape", _parse_shape(shape))
            object.__setattr__(self, "dtype", _parse_dtype(dtype))
            object.__setattr__(self, "bounds", None if bounds is None else _parse_bounds(bounds, self.dtype))


class Secret(Spec):
    """An argument that the client encrypts."""

    secret = True


class Public(Spec):
    """An argument that the server sees in the clear, at run time."""

    secret = False


def with_rows(spec: Spec, rows: int) -> Spec:
    return type(spec)((rows, *spec.shape[1:]), spec.dtype, spec.bounds)


def integer_range(dtype: np.dtype[Any]) -> tuple[int, int]:
    """Returns the values of an integer or boolean dtype that also fit an int64."""
    if dtype.kind == "b":
        return 0, 1
    limits = np.iinfo(dtype)
    return limits.min, min(limits.max, np.iinfo(np.int64).max)


def check_argument(name: str, given: ArrayLike, spec: Spec) -> Array:
    """Returns the value as float64 or int64, once its shape, dtype and range are found to be the spec's."""
    try:
        array = np.asarray(given)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array: {error}", f"Pass an array of shape {spec.shape}.") from None
    if "numpy.ma" in sys.modules and np.ma.is_masked(given):  # it is slow to load, and without it nothing has a mask
        raise InputError(f"{name} has masked elements", "Fill them in first, with .filled(value).")
    if array.dtype.kind not in ("biuf" if spec.dtype.kind == "f" else "biu"):
        raise InputError(
            f"{name} has dtype {array.dtype}, but the program takes {spec.dtype}",
            f"Convert it with .astype('{spec.dtype}'), or compile the program for its dtype.",
        )
    if array.shape != spec.shape:
        raise InputError(
            f"{name} has shape {array.shape}, but the program takes {spec.shape}",
            "Reshape it, or compile the program for its shape.",
        )
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity", "Replace those elements: only finite numbers are encrypted.")
    low, high = _accepted_range(spec)
    for extreme in (array.min().item(), array.max().item()):
        if not low <= extreme <= high:
            raise InputError(
                f"{name} holds {extreme:.9g}, outside the range {low:g} to {high:g} that the program takes",
                "Clip it, or compile with wider bounds.",
            )
    return array.astype(np.float64) if spec.dtype.kind == "f" else widen(array)


def check_tolerance(given: float) -> float:
    if not (isinstance(given, Real) and 0 < float(given) < math.inf):
        raise InputError(f"{given!r} is not a tolerance", "Give a positive number, such as 1e-3.")
    return float(given)


def _accepted_range(spec: Spec) -> Bounds:
    if spec.dtype.kind != "f":
        return spec.bounds or integer_range(spec.dtype)
    if spec.bounds is None:
        return -math.inf, math.inf
    # A bound such as 0.1 must admit its own rounding to float32.
    low, high = spec.bounds
    with np.errstate(over="ignore"):
        rounded = np.array(spec.bounds).astype(spec.dtype)
    return (min(low, float(rounded[0])), max(high, float(rounded[1]))) if np.isfinite(rounded).all() else (low, high)


def _parse_shape(given: int | Iterable[int]) -> Shape:
    try:
        shape = tuple(map(operator.index, given if isinstance(given, Iterable) else [given]))
    except TypeError:
        shape = (0,)
    if any(size < 1 for size in shape):
        raise InputError(f"{given!r} is not a shape", "Give positive integers, such as (3, 4), or () for a scalar.")
    require_shape(shape)
    return shape


def _parse_dtype(given: DTypeLike) -> np.dtype[Any]:
    way_out = "Use an integer or float dtype, such as 'int16' or 'float32'."
    try:
        dtype = np.dtype(given)
    except (TypeError, ValueError, SyntaxError):
        raise InputError(f"{given!r} is not a dtype", way_out) from None
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise InputError(f"dtype {dtype} is not supported", way_out)
    return dtype.newbyteorder("=")


def _parse_bounds(given: Bounds, dtype: np.dtype[Any]) -> Bounds:
    try:
        low, high = (end.item() if isinstance(end, np.generic | np.ndarray) else end for end in given)
        valid = math.isfinite(low) and math.isfinite(high) and low <= high
    except (TypeError, ValueError, OverflowError):
        valid = False
    if not valid:
        raise InputError(f"{given!r} are not bounds", "Give two finite numbers (low, high) with low <= high.")
    if dtype.kind == "f":
        return float(low), float(high)
    least, most = integer_range(dtype)
    low, high = max(math.ceil(low), least), min(math.floor(high), most)
    if low > high:
        raise InputError(f"no {dtype} lies within the bounds {given!r}", "Widen the bounds, or change the dtype.")
    return low, high
