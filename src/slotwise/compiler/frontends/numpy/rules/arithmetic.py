"""Traces NumPy's sums, products, quotients, powers and roundings, element by element."""

from __future__ import annotations

from typing import Any

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.numpy.composite import DType, composes
from slotwise.compiler.frontends.numpy.signed_zeros import apply_float_op, copy_zero_sign, require_signed
from slotwise.compiler.frontends.numpy.traced import Traced
from slotwise.compiler.frontends.numpy.ufuncs import elementwise, for_each_constant, op_by_dtype
from slotwise.errors import UnsupportedError


def _apply_ring_op(name: str, x: Traced, y: Traced) -> Traced:
    """Adds, subtracts or multiplies. These give the same low bits whether or not their operands have wrapped."""
    if x.dtype.kind == "f":
        return apply_float_op(name, x, y)
    return x.make_result(x.tape.elementwise(f"arith.{name}i", [x.value, y.value]), x.dtype)


elementwise(np.add)(lambda x, y: x | y if x.dtype.kind == "b" else _apply_ring_op("add", x, y))
elementwise(np.subtract)(lambda x, y: _apply_ring_op("sub", x, y))
elementwise(np.multiply)(lambda x, y: _apply_ring_op("mul", x, y))
elementwise(np.divide)(lambda x, y: x.apply("arith.divf", require_signed(y)))
elementwise(np.negative)(lambda x: x.apply("arith.negf") if x.dtype.kind == "f" and not x.secret else 0 - x)
elementwise(np.positive, np.conjugate)(lambda x: x[()].copy())
elementwise(np.square)(lambda x: x * x)
elementwise(np.deg2rad, np.radians)(lambda x: x * (np.pi / 180))
elementwise(np.rad2deg, np.degrees)(lambda x: x * (180 / np.pi))
elementwise(np.ldexp)(lambda x, power: x * np.exp2(power, dtype=float))


@elementwise(np.reciprocal)
def _reciprocal(x: Traced) -> Any:
    return 1 / x if x.dtype.kind == "f" else x * (abs(x) == 1)


@elementwise(np.power, np.float_power)
def _power(x: Traced, power: Traced) -> Any:
    if (exponents := power.constant) is not None:
        if x.dtype.kind != "f" and exponents.min() < 0:
            raise ValueError("Integers to negative integer powers are not allowed.")
        if ((exponents >= 0) & (exponents < 2.0**63) & (exponents % 1 == 0)).all():
            return _power_by_squaring(x, exponents.astype(np.int64))
    elif x.dtype.kind == "f" and (x.secret or power.secret) and ((base := x.constant) is None or np.ptp(base)):
        return np.exp(power * np.log(x))
    return for_each_constant(op_by_dtype("math.powf", "math.ipowi"))(x, power)


def _power_by_squaring(x: Traced, exponents: Array) -> Any:
    """Raises `x` to constant whole exponents.

    Squarings are multiplied in from the shallowest up, which gives the least depth.
    """
    square: Any = x
    result: Any = x.lift(np.ones(np.broadcast_shapes(x.shape, exponents.shape)), x.dtype)
    for bit in range(int(exponents.max()).bit_length()):
        square = square * square if bit else square
        if (bits := exponents >> bit & 1).any():
            result = result * (square if bits.all() else np.where(bits, square, 1))
    return result


@elementwise(np.floor_divide)
@for_each_constant
def _floor_divide(x: Traced, y: Traced) -> Any:
    if x.dtype.kind != "f":
        return op_by_dtype(None, "arith.floordivsi", "arith.divui")(x, y)
    return np.floor(_divide_for_rounding(x, y))


@elementwise(np.fmod)
@for_each_constant
def _fmod(x: Traced, y: Traced) -> Any:
    if x.dtype.kind == "f":
        return copy_zero_sign(x - y * np.trunc(_divide_for_rounding(x, y)), x)
    return op_by_dtype(None, "arith.remsi", "arith.remui")(x, y)


@elementwise(np.remainder)
@for_each_constant
def _remainder(x: Traced, y: Traced) -> Any:
    if x.dtype.kind == "f":
        return copy_zero_sign(x - y * (x // y), y)
    rest = np.fmod(x, y)
    return rest if x.dtype.kind == "u" else np.fmod(np.add(rest, y, dtype=np.int64), y)


def _divide_for_rounding(x: Traced, y: Traced) -> Any:
    """Returns `x / y` for the caller to round, and refuses public operands that could round wrongly.

    No tolerance covers the rounding of a public value, and NumPy's 1 // 0.1 is 9 although its 1 / 0.1 is 10.
    """
    if not (x.secret or y.secret) and ((divisor := y.constant) is None or (divisor != divisor.astype("f4")).any()):
        raise UnsupportedError(
            "// and % of public floats take only a constant divisor with few binary digits, such as 3 or 0.25",
            "Write np.floor(x / y) for x // y and x - y * np.floor(x / y) for x % y, or do this outside the function.",
        )
    return x / y


elementwise(np.divmod)(lambda x, y: (x // y, x % y))
elementwise(np.modf)(lambda x: (copy_zero_sign(x - (whole := np.trunc(x)), x), whole))


def _rounding_rule(name: str) -> Any:
    return lambda x: x.apply(name) if x.dtype.kind == "f" else x[()].copy()


elementwise(np.floor)(_rounding_rule("math.floor"))
elementwise(np.ceil)(_rounding_rule("math.ceil"))
elementwise(np.trunc)(_rounding_rule("math.trunc"))
elementwise(np.rint)(_rounding_rule("math.roundeven"))
composes(np.fix)(lambda dtype, x: np.trunc(x))


@composes(np.round, np.around)
def _round(dtype: DType, a: Traced, decimals: int = 0) -> Any:
    unit = 10 ** abs(int(decimals))
    if a.dtype.kind == "f":
        return np.rint(a * unit) / unit if decimals >= 0 else np.rint(a / unit) * unit
    if decimals >= 0:
        return a
    # Halves go to the even multiple.
    wide = a.astype(np.int64)
    return (wide + unit // 2 - 1 + wide // unit % 2) // unit * unit
