"""ONNX's element types: how a tensor of each is held, and the casts between them.

An op computes on floats in double precision. A constant is then rounded to the type that the model gives it, so that
`int(10 * 0.9f)` is 9, as it is in a runtime. A traced float cannot be rounded, and stays in double precision.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from slotwise.base.arrays import Array, element_numbers
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.onnx.graph import Context, DType, Ops, choose_option, is_known
from slotwise.errors import UnsupportedError


def to_dtype(number: int) -> DType:
    """Returns the dtype for a `TensorProto.DataType`. A string's is `object`."""
    return np.dtype(helper.tensor_dtype_to_np_dtype(number) if number else object)


def _list_dtypes(names: str) -> frozenset[DType]:
    return frozenset(to_dtype(getattr(TensorProto, name)) for name in names.split())


STRING = np.dtype(object)
HALF_FLOATS = _list_dtypes("FLOAT16 BFLOAT16")
_SATURATING_FLOATS = _list_dtypes("FLOAT8E4M3FN FLOAT8E4M3FNUZ FLOAT8E5M2 FLOAT8E5M2FNUZ")
_SUB_BYTE_INTEGERS = _list_dtypes("INT4 UINT4 INT2 UINT2")
_POWER_OF_TWO = to_dtype(TensorProto.FLOAT8E8M0)


class Typed(NamedTuple):
    """A tensor as the ops take it, and the dtype that it has in the model."""

    value: Tensor
    dtype: DType


def is_native(dtype: DType) -> bool:
    """Returns whether the dtype is one of NumPy's own for real numbers, and not, say, bfloat16 or int4."""
    return dtype.kind in "biuf" and dtype.isbuiltin != 2


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu" or dtype in _SUB_BYTE_INTEGERS


def integer_limits(dtype: DType) -> tuple[int, int]:
    """Returns the least and the largest value. `np.iinfo` does not know the types of 4 and 2 bits."""
    count = 1 << int(dtype.name.partition("int")[2])
    return (0, count - 1) if dtype.name.startswith("u") else (-count // 2, count // 2 - 1)


def convert(x: Tensor, dtype: DType) -> Tensor:
    """Converts a tensor to the dtype that ops compute this one in: float64 for every float, and int8 for int4."""
    if dtype.kind in "OSUc":
        raise UnsupportedError("only real numbers can be encrypted", "Do this conversion after decrypting.")
    dtype = dtype if dtype.kind in "biu" else np.dtype(np.int8 if is_integer(dtype) else float)
    return x if x.dtype == dtype else x.astype(dtype)


def assign_dtype(x: Tensor, dtype: DType) -> Typed:
    """Gives a tensor its dtype in the model. A constant is rounded to it, and a string becomes its place."""
    if dtype == STRING:
        return Typed(element_numbers(x.shape) if x.dtype == STRING else x, dtype)
    with np.errstate(all="ignore"):
        return Typed(convert(np.asarray(x).astype(dtype, copy=False) if is_known(x) else x, dtype), dtype)


def _cast(context: Context, x: Tensor, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    dtype = to_dtype(to)
    if dtype.kind in "Oc":
        return convert(x, dtype)
    if is_known(x):
        return _cast_constant(np.asarray(x), dtype, bool(saturate), round_mode)
    _require_no_rounding(context, dtype)
    return convert(x, dtype)


def _cast_like(context: Context, x: Tensor, like: Tensor, **options: Any) -> Tensor:
    return context.apply("Cast", x, to=helper.np_dtype_to_tensor_dtype(context.input_dtypes[1]), **options)


def _cast_constant(x: Array, dtype: DType, saturate: bool, round_mode: str) -> Array:
    if dtype == _POWER_OF_TWO:
        choose_option("round_mode", round_mode, dict.fromkeys(("up", "down", "nearest")))
        return numpy_helper.to_float8e8m0(x.astype(np.float32), saturate, round_mode)
    if saturate and dtype in _SATURATING_FLOATS:
        return numpy_helper.saturate_cast(x.astype(float), dtype)
    result = x.astype(dtype)
    # Out of range, the result is undefined. To four bits, one runtime rounds and another truncates.
    wanted = np.trunc(x) if x.dtype.kind == "f" and is_native(dtype) else x
    if x.dtype.kind == "f" and is_integer(dtype) and (result.astype(float) != wanted).any():
        raise UnsupportedError(
            f"runtimes disagree on a cast to {dtype} of a float that it cannot hold",
            "Put Round and Clip before the cast.",
        )
    return result


def _require_no_rounding(context: Context, dtype: DType) -> None:
    """Raises if a cast of a traced value would round it.

    Rounding to single precision, or to the half precision that the whole model works in, counts as arithmetic.
    """
    if dtype in HALF_FLOATS:
        source = context.input_dtypes[0]
        if source == dtype or source.itemsize == 1 or dtype in context.working_dtypes:
            return
    elif is_native(dtype):
        return
    raise UnsupportedError(
        f"a value that depends on the model's inputs cannot be rounded to {dtype}",
        f"Export the model without quantisation or mixed precision, with {'int32' if is_integer(dtype) else 'float32'} "
        "in place of that type.",
    )


OPS_IN_CONTEXT: Ops = {"Cast": _cast, "CastLike": _cast_like}
