"""Converts MLIR's built-in types, constants and locations to and from NumPy's forms and `Location`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, cast

import numpy as np
from xdsl.dialects import builtin
from xdsl.dialects.builtin import (
    BytesAttr,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    FileLineColLoc,
    FloatAttr,
    IndexType,
    IntAttr,
    IntegerAttr,
    IntegerType,
    Signedness,
    StringAttr,
    TensorType,
)
from xdsl.ir import Attribute, Operation
from xdsl.utils.hints import isa

from slotwise.base.arrays import Array, Shape, widen
from slotwise.errors import Location, UnsupportedError

_DTYPES: dict[Attribute, str] = {
    builtin.f16: "float16",
    builtin.f32: "float32",
    builtin.f64: "float64",
    builtin.i1: "bool",
    IndexType(): "int64",
    **{IntegerType(width): f"int{width}" for width in (8, 16, 32, 64)},
    **{IntegerType(width, Signedness.UNSIGNED): f"uint{width}" for width in (8, 16, 32, 64)},
}


def shape_of(type: Attribute) -> Shape:
    return type.get_shape() if isinstance(type, TensorType) else ()


def size_of(type: Attribute) -> int:
    """Returns the number of elements, which is 1 for a scalar."""
    return math.prod(shape_of(type))


def element_of(type: Attribute) -> Attribute:
    return type.element_type if isinstance(type, TensorType) else type


def shaped_type(shape: Shape, element: Attribute) -> Attribute:
    """Returns a tensor type, or the element type itself for a scalar."""
    return TensorType(element, shape) if shape else element


def dtype_of(type: Attribute) -> np.dtype[Any]:
    if (name := _DTYPES.get(element_of(type))) is None:
        raise UnsupportedError(f"the type {type} is not supported", "Use i1, i8 to i64, index, f16, f32 or f64.")
    return np.dtype(name)


def is_float(type: Attribute) -> bool:
    return dtype_of(type).kind == "f"


def wrap_values(values: Array, type: Attribute) -> Array:
    """Returns the values as the type holds them: integers wrap around, and floats keep their double precision."""
    dtype = dtype_of(type)
    if dtype.kind == "f":
        return np.asarray(values, np.float64)
    return widen(np.asarray(values).astype(np.int64) & 1 if dtype.kind == "b" else np.asarray(values).astype(dtype))


def to_array(attribute: Attribute) -> Array:
    """Returns the value of a constant, in its own dtype."""
    if isinstance(attribute, DenseIntOrFPElementsAttr):
        dtype = dtype_of(attribute.get_element_type())
        flat = np.frombuffer(attribute.data.data, np.int8 if dtype.kind == "b" else dtype)
        return (flat != 0 if dtype.kind == "b" else flat).reshape(attribute.get_shape())
    assert isa(attribute, IntegerAttr | FloatAttr)
    return np.asarray(attribute.value.data).astype(dtype_of(attribute.type))


def to_attribute(values: Array, type: Attribute) -> Any:
    """Returns a constant of the given scalar or tensor type."""
    dtype = dtype_of(type)
    with np.errstate(over="ignore"):
        array = np.broadcast_to(values, shape_of(type)).astype(dtype, copy=False)
    if isinstance(type, TensorType):  # `isa` with an element type takes milliseconds
        # xDSL stores a true i1 as -1.
        return DenseIntOrFPElementsAttr(
            type, BytesAttr((-array.astype("i1") if dtype.kind == "b" else array).tobytes())
        )
    if isa(type, IntegerType | IndexType):
        return IntegerAttr(int(array), type)
    assert isinstance(type, builtin.AnyFloat)
    return FloatAttr(float(array), type)


def to_integers(attribute: Attribute) -> tuple[int, ...]:
    """Returns the entries of an `array<i64: ...>`."""
    array = cast("DenseArrayBase[IntegerType]", attribute)
    return _unpack_integers(array.data.data, array.elt_type.bitwidth)


@lru_cache(1 << 10)
def _unpack_integers(data: bytes, bits: int) -> tuple[int, ...]:
    return tuple(np.frombuffer(data, f"<i{max(bits // 8, 1)}").tolist())


def integer_array(values: Iterable[int]) -> DenseArrayBase[IntegerType]:
    return _integer_array(tuple(map(int, values)))


@lru_cache(256)
def _integer_array(values: tuple[int, ...]) -> DenseArrayBase[IntegerType]:
    return DenseArrayBase(builtin.i64, BytesAttr(np.array(values, "<i8").tobytes()))


def location_of(op: Operation | None) -> Location | None:
    """Returns the source line of the op, or else of the nearest op around it that has one."""
    while op is not None:
        if isinstance(op.location, FileLineColLoc):
            return Location(op.location.filename.data, op.location.line.data)
        op = op.parent_op()
    return None


@lru_cache(256)
def location_attribute(location: Location | None) -> builtin.LocationAttr:
    if location is None:
        return builtin.UnknownLoc()
    return FileLineColLoc(StringAttr(location.file), IntAttr(location.line), IntAttr(0))


def to_dense_attribute(values: Array) -> DenseIntOrFPElementsAttr:
    """Converts an array to a dense attribute: floats as f64, and anything else as i64."""
    attribute: DenseIntOrFPElementsAttr = to_attribute(
        values, TensorType(builtin.f64 if values.dtype.kind == "f" else builtin.i64, values.shape)
    )
    return attribute
