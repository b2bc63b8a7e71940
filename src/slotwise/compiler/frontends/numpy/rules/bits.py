"""Traces NumPy's logical and bitwise functions, and its shifts."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from slotwise.compiler.frontends.numpy.traced import Traced
from slotwise.compiler.frontends.numpy.ufuncs import elementwise, for_each_constant, op_by_dtype


def _apply_logical(name: str, x: Traced, y: Traced) -> Traced:
    return x.from_bits(x.tape.elementwise(name, [x.bits, y.bits]))


def _apply_bitwise(name: str, x: Traced, y: Traced) -> Traced:
    if x.dtype.kind == "b":
        return _apply_logical(name, x, y)
    return for_each_constant(op_by_dtype(None, name))(*((y, x) if y.secret and not x.secret else (x, y)))


for _name in ("and", "or", "xor"):
    elementwise(getattr(np, f"logical_{_name}"))(partial(_apply_logical, f"arith.{_name}i"))
    elementwise(getattr(np, f"bitwise_{_name}"))(partial(_apply_bitwise, f"arith.{_name}i"))

elementwise(np.logical_not)(lambda x: np.logical_xor(x, True))
elementwise(np.right_shift)(for_each_constant(op_by_dtype(None, "arith.shrsi", "arith.shrui")))


@elementwise(np.invert)
def _invert(x: Traced) -> Any:
    return np.logical_not(x) if x.dtype.kind == "b" else ~x.dtype.type() - x


@elementwise(np.left_shift)
def _left_shift(x: Traced, count: Traced) -> Any:
    return x * x.lift(1, x.dtype).apply("arith.shli", count)
