"""What a program's arguments are, and the checks that hold actual values to it."""

from __future__ import annotations

import math
import operator
import reprlib
import sys
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import dropwhile
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from slotwise.base.arrays import Array, Shape, widen
from slotwise.base.limits import require_shape
from slotwise.errors import InputError, caller, locating

Bounds = tuple[float, float]
End = float | Array  # of a range: one number for all elements, or an array that broadcasts to their shape

MOST_CALLS = 1 << 31  # of a State

_VALID_BOUNDS = "Give two finite numbers (low, high) with low <= high, or two arrays of such numbers (lows, highs)."


@dataclass(frozen=True, init=False, eq=False)
class Spec:
    """The shape and dtype of one argument, and the range of its elements if that is known.

    An end of the range is a Python number if all elements share it. Otherwise it is a read-only array of float64 or
    int64, the smallest that broadcasts to the same values. So equal ranges compare equal, however they were written.
    """

    secret: ClassVar[bool]
    shape: Shape
    dtype: np.dtype[Any]
    bounds: tuple[End, End] | None

    def __init__(
        self, shape: int | Iterable[int], dtype: DTypeLike, bounds: tuple[ArrayLike, ArrayLike] | None = None
    ) -> None:
        with locating(caller()):
            object.__setattr__(self, "shape", _parse_shape(shape))
            object.__setattr__(self, "dtype", _parse_dtype(dtype))
            ends = None if bounds is None else _parse_bounds(bounds, self.shape, self.dtype)
            object.__setattr__(self, "bounds", ends)

    def __eq__(self, other: object) -> bool:
        return self._key == other._key if isinstance(other, Spec) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def has_element_bounds(self) -> bool:
        """Whether the elements differ in their ranges."""
        return any(isinstance(end, np.ndarray) for end in self.bounds or ())

    def accepted_range(self) -> tuple[Array, Array]:
        """Returns the least and the greatest value that each element may have, as arrays that broadcast."""
        is_float = self.dtype.kind == "f"
        low, high = map(np.asarray, self.bounds or ((-math.inf, math.inf) if is_float else integer_range(self.dtype)))
        if not is_float:
            return low, high
        # A bound such as 0.1 must admit its own rounding to float32.
        with np.errstate(over="ignore"):
            least, most = (end.astype(self.dtype).astype(np.float64) for end in (low, high))
        finite = np.isfinite(least) & np.isfinite(most)
        return np.where(finite, np.minimum(low, least), low), np.where(finite, np.maximum(high, most), high)

    @property
    def _key(self) -> Hashable:
        ends = ((np.shape(end), *np.ravel(end).tolist()) for end in self.bounds or ())
        return type(self), self.shape, self.dtype, *ends


class Secret(Spec):
    """An argument that the client encrypts."""

    secret = True


class Public(Spec):
    """An argument that the server sees in the clear, at run time."""

    secret = False


class Stored(Secret):
    """A secret argument that is sent once, and that the server keeps."""


class State(Secret):
    """A secret argument that the server keeps, and that each call's k-th result replaces if it is the k-th State.

    The bounds are those of its first value. The server takes so many `calls` after that value is stored.
    """

    calls: int

    def __init__(
        self, shape: int | Iterable[int], dtype: DTypeLike, bounds: tuple[ArrayLike, ArrayLike], calls: int = 1000
    ) -> None:
        super().__init__(shape, dtype, bounds)
        with locating(caller()):
            if bounds is None:
                raise InputError("a State needs the bounds of its first value", "For a total from 0, give (0, 0).")
            if isinstance(calls, bool) or not isinstance(calls, Integral) or not 1 <= int(calls) <= MOST_CALLS:
                raise InputError(f"calls cannot be {calls!r}", f"Give an integer from 1 to {MOST_CALLS:,}.")
        object.__setattr__(self, "calls", int(calls))

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, calls={self.calls})"

    @property
    def _key(self) -> Hashable:
        return super()._key, self.calls


def with_rows(spec: Spec, rows: int) -> Spec:
    """Returns the spec for a batch of another length. Each row keeps its own bounds."""

    def select_rows(end: End) -> End:
        return np.take(end, np.arange(rows), 0, mode="wrap") if np.ndim(end) == len(spec.shape) > 0 else end

    bounds = spec.bounds and (select_rows(spec.bounds[0]), select_rows(spec.bounds[1]))
    return type(spec)((rows, *spec.shape[1:]), spec.dtype, bounds)


def pad_rows(batch: Array, spec: Spec) -> Array:
    """Fills a short batch up with copies of its rows, each clipped to the bounds of the row that it stands for."""
    full = np.resize(batch, spec.shape)
    if spec.bounds and spec.has_element_bounds:
        full[len(batch) :] = np.clip(full, *spec.bounds)[len(batch) :]
    return full


def integer_range(dtype: np.dtype[Any]) -> tuple[int, int]:
    """Returns the values of an integer or boolean dtype that also fit an int64."""
    if dtype.kind == "b":
        return 0, 1
    limits = np.iinfo(dtype)
    return limits.min, min(limits.max, np.iinfo(np.int64).max)


def read_array(name: str, given: ArrayLike, spec: Spec) -> Array:
    """Returns the value as an array of any shape, once its dtype is found to suit the spec."""
    try:
        array = np.asarray(given)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array: {error}", f"Pass an array of shape {spec.shape}.") from None
    if "numpy.ma" in sys.modules and np.ma.is_masked(given):  # it is slow to load, and without it nothing has a mask
        raise InputError(f"{name} has masked elements", "Fill them in first, with .filled(value).")
    if array.dtype.kind not in ("biuf" if spec.dtype.kind == "f" else "biu"):
        raise InputError(
            f"{name} has dtype {array.dtype}, but the program takes {spec.dtype}",
            "Give numbers. If it holds categories, number them as you did when compiling."
            if array.dtype.kind in "OSTU"
            else f"Convert it with .astype('{spec.dtype}'), or compile the program for its dtype.",
        )
    return array


def check_argument(name: str, given: ArrayLike, spec: Spec) -> Array:
    """Returns the value as float64 or int64, once its shape, dtype and range are found to be the spec's."""
    array = read_array(name, given, spec)
    if array.shape != spec.shape:
        raise InputError(
            f"{name} has shape {array.shape}, but the program takes {spec.shape}",
            "Reshape it, or compile the program for its shape.",
        )
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity", "Replace those elements: only finite numbers are encrypted.")
    _check_range(name, array, spec)
    return array.astype(np.float64) if spec.dtype.kind == "f" else widen(array)


def check_tolerance(given: float) -> float:
    if not (isinstance(given, Real) and 0 < float(given) < math.inf):
        raise InputError(f"{given!r} is not a tolerance", "Give a positive number, such as 1e-3.")
    return float(given)


def _check_range(name: str, array: Array, spec: Spec) -> None:
    way_out = "Clip it, or compile with wider bounds."
    lows, highs = spec.accepted_range()
    if not spec.has_element_bounds:
        for extreme in (array.min().item(), array.max().item()):
            if not (low := lows.item()) <= extreme <= highs.item():
                raise InputError(
                    f"{name} holds {extreme:.9g}, outside the range {low:g} to {highs.item():g} that the program takes",
                    way_out,
                )
    elif (outside := (array < lows) | (array > highs)).any():
        at = np.argwhere(outside)[0].tolist()
        value, low, high = (np.broadcast_to(each, spec.shape)[tuple(at)].item() for each in (array, lows, highs))
        raise InputError(
            f"{name} holds {value:.9g} at {at}, outside the range {low:g} to {high:g} that the program takes there",
            way_out,
        )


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


def _parse_bounds(given: tuple[ArrayLike, ArrayLike], shape: Shape, dtype: np.dtype[Any]) -> tuple[End, End]:
    try:
        lower, upper = given
        low, high = _parse_end(lower, shape), _parse_end(upper, shape)
        finite = _is_finite(low) & _is_finite(high)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{reprlib.repr(given)} are not bounds", _VALID_BOUNDS) from None
    if not (valid := finite & (low <= high)).all():
        raise InputError(f"{_describe_first(~valid, low, high, shape)} are not bounds", _VALID_BOUNDS)
    if dtype.kind == "f":
        return _compact(low.astype(np.float64)), _compact(high.astype(np.float64))
    least, most = integer_range(dtype)
    # Python's own numbers round and compare exactly, however large they are.
    first = np.vectorize(lambda end: max(math.ceil(end), least), [object])(low)
    last = np.vectorize(lambda end: min(math.floor(end), most), [object])(high)
    if (empty := np.asarray(first > last)).any():
        raise InputError(
            f"no {dtype} lies within the bounds {_describe_first(empty, low, high, shape)}",
            "Widen the bounds, or change the dtype.",
        )
    return _compact(first.astype(np.int64)), _compact(last.astype(np.int64))


def _parse_end(given: ArrayLike, shape: Shape) -> Array:
    if (end := np.asarray(given)).dtype.kind not in "biufO":
        raise TypeError(end.dtype)
    if end.size == 1:
        return end.reshape(())
    try:
        np.broadcast_to(end, shape)
    except ValueError:
        raise InputError(
            f"bounds of shape {end.shape} do not broadcast to the argument's shape {shape}",
            f"Give each end as one number, or as an array of shape {shape[-1:]}"
            + (f" or {shape}." if len(shape) > 1 else "."),
        ) from None
    return end


def _is_finite(end: Array) -> Array:
    return np.asarray(np.vectorize(math.isfinite, [bool])(end) if end.dtype.kind == "O" else np.isfinite(end))


def _describe_first(faulty: Array, low: Array, high: Array, shape: Shape) -> str:
    """Returns the bounds of the first faulty element, and its index if the elements have bounds of their own."""
    if not faulty.ndim:
        return repr((low.item(), high.item()))
    at = np.argwhere(np.broadcast_to(faulty, shape))[0].tolist()
    return f"{tuple(np.broadcast_to(end, shape).item(*at) for end in (low, high))} at {at}"


def _compact(end: Array) -> End:
    """Returns the number, or else the smallest array, that broadcasts to the same values."""
    for axis in range(end.ndim):
        if (end == (first := end.take([0], axis))).all():
            end = first
    if end.size == 1:
        number: float = end.item()
        return number
    end = end.reshape(tuple(dropwhile(lambda size: size == 1, end.shape)))
    end.setflags(write=False)
    return end
