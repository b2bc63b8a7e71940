"""Keeps the sign of a zero, which `copysign`, `signbit`, `arctan2` and division can tell.

A public zero has NumPy's sign. A ciphertext holds none, so for a secret, zero is a tie like any other.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from slotwise.compiler.frontends.numpy.tape import Tape, Value
from slotwise.compiler.frontends.numpy.traced import Traced
from slotwise.errors import UnsupportedError


def apply_float_op(name: str, x: Traced, y: Traced) -> Traced:
    """Adds, subtracts or multiplies floats.

    The compiler folds `w + 0` to `w` and `w * 0` to 0, whatever the signs. So in the clear, an op with a constant zero
    is written as a fused multiply-add, which gives the same bits and is left alone.
    """
    tape, (a, b) = x.tape, (operands := [x.value, y.value])
    if tape.is_secret(a.ids) or tape.is_secret(b.ids):
        result = tape.elementwise(f"arith.{name}f", operands)
        if (name == "mul" and (_is_zero(tape, a) or _is_zero(tape, b))) or (
            name == "sub" and tape.may_hold_signed_zero(b) and _is_zero(tape, a)
        ):
            tape.mark_signed_zeros(result.ids)
    elif any(_may_hold_constant_zero(tape, each) for each in operands):
        third = x.lift({"add": 1.0, "sub": -1.0, "mul": -0.0}[name]).value
        result = tape.elementwise("math.fma", [a, b, third] if name == "mul" else [b, third, a])
    else:
        result = tape.elementwise(f"arith.{name}f", operands)
    return Traced(tape, result, x.dtype)


def _is_zero(tape: Tape, value: Value) -> bool:
    return (constant := tape.peek_constant(value)) is not None and not constant.any()


def _may_hold_constant_zero(tape: Tape, value: Value) -> bool:
    return tape.is_constant(value) and ((constant := tape.peek_constant(value)) is None or not constant.all())


def require_signed(x: Traced) -> Traced:
    """Refuses a secret that the program itself has made a signed zero: by multiplying by zero, or by choosing -0.0."""
    if x.tape.may_hold_signed_zero(value := x.value) and x.tape.is_secret(value.ids):
        raise UnsupportedError(
            "this reads the sign of a secret zero, and an encrypted zero has none",
            "Take the sign from values that are not zero: write x for x * 0, and -1.0 for -0.0.",
        )
    return x


def is_negative(x: Traced) -> Any:
    """Returns the sign bit."""
    return require_signed(x) < 0 if x.secret else np.copysign(1, x) < 0


def copy_zero_sign(result: Any, source: Traced) -> Any:
    """Gives a public result the sign of `source`. It has that already, unless it is a zero."""
    return result if result.secret else np.copysign(result, source)
