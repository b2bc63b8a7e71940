"""NumPy's elementwise functions. Each takes first the traced array that NumPy dispatched on."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from xdsl.dialects.builtin import IntegerAttr, i1, i64

from slotwise.arrays import Array
from slotwise.building.builder import ONLY_POLYNOMIALS
from slotwise.dialects.arith import CmpfOp, CmpiOp
from slotwise.errors import UnsupportedError
from slotwise.frontends.numpy.traced import Traced

# The op for integers and the op for floats. A secret can take part only in the first three, or be divided.
_OPS: dict[np.ufunc, tuple[str | None, str | None]] = {
    np.add: ("arith.addi", "arith.addf"),
    np.subtract: ("arith.subi", "arith.subf"),
    np.multiply: ("arith.muli", "arith.mulf"),
    np.divide: (None, "arith.divf"),
    np.floor_divide: ("arith.floordivsi", None),
    np.maximum: ("arith.maxsi", "arith.maximumf"),
    np.minimum: ("arith.minsi", "arith.minimumf"),
    np.absolute: ("math.absi", "math.absf"),
    **{
        getattr(np, name): (None, f"math.{name}")
        for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "sin", "cos", "tan", "tanh")
    },
}
_RELATIONS: dict[np.ufunc, tuple[str, str]] = {
    np.equal: ("eq", "oeq"),
    np.not_equal: ("ne", "une"),
    np.less: ("slt", "olt"),
    np.less_equal: ("sle", "ole"),
    np.greater: ("sgt", "ogt"),
    np.greater_equal: ("sge", "oge"),
}


def stand_in(this: Traced, operand: Any) -> Any:
    """A value that NumPy promotes as it would the operand. A Python number stays one, since it promotes weakly."""
    if type(operand) in (bool, int, float):
        return operand
    return _one((operand if isinstance(operand, Traced | np.ndarray | np.generic) else this.lift(operand)).dtype)


@cache
def _one(dtype: np.dtype[Any]) -> Array:
    return np.ones(1, dtype)


def _promoted(ufunc: np.ufunc, this: Traced, operands: tuple[Any, ...], dtype: Any = None) -> list[Traced]:
    stand_ins = [stand_in(this, operand) for operand in operands]
    with np.errstate(all="ignore"):
        dtype = ufunc(*stand_ins, dtype=dtype).dtype
    if (dtype.kind == "b" and ufunc is not np.multiply) or (
        ufunc is np.power and np.result_type(stand_ins[0]) == "bool"
    ):
        raise UnsupportedError(f"np.{ufunc.__name__} of booleans is not supported", "Convert them with .astype(int).")
    return [this.lift(operand, dtype) for operand in operands]


def _public(ufunc: np.ufunc, operands: list[Traced]) -> None:
    if any(operand.secret for operand in operands):
        cause = (
            "a secret value cannot be a divisor"
            if ufunc is np.divide
            else f"np.{ufunc.__name__} cannot run on a secret value"
        )
        raise UnsupportedError(cause, ONLY_POLYNOMIALS)
    if any(operand.dtype == np.uint64 for operand in operands):
        raise UnsupportedError(f"np.{ufunc.__name__} is not supported for uint64", "Convert with .astype('int64').")


def _elementwise(ufunc: np.ufunc, this: Traced, *given: Any, dtype: Any = None) -> Traced:
    operands = _promoted(ufunc, this, given, dtype)
    if ufunc not in (np.add, np.subtract, np.multiply):
        _public(ufunc, operands[1:] if ufunc is np.divide else operands)
    dtype = operands[0].dtype
    if (name := _OPS[ufunc][dtype.kind == "f"]) is None:
        raise UnsupportedError(f"np.{ufunc.__name__} is not supported for {dtype}", "Do this outside the function.")
    return this.result(this.tape.elementwise(name, [operand.value for operand in operands]), dtype)


def _compare(ufunc: np.ufunc, this: Traced, *given: Any) -> Traced:
    operands = [this.lift(operand) for operand in given]
    _public(ufunc, operands)
    real = any(operand.dtype.kind == "f" for operand in operands)
    if real:
        # NumPy compares a float32 with a Python float in float32.
        dtype = np.result_type(*(stand_in(this, operand) for operand in given))
        operands = [this.lift(dtype.type(each) if type(each) is float else each, np.dtype(float)) for each in given]
    op = CmpfOp if real else CmpiOp
    predicate = IntegerAttr(op.PREDICATES.index(_RELATIONS[ufunc][real]), i64)
    bits = this.tape.elementwise(op.name, [operand.value for operand in operands], i1, predicate)
    return this.result(this.tape.elementwise("arith.extui", [bits], i64), np.dtype(bool))


def _negative(this: Traced, x: Traced) -> Any:
    return 0 - x


def _power(this: Traced, base: Any, exponent: Any) -> Any:
    x, power = _promoted(np.power, this, (base, exponent))
    constant = this.tape.known(power.value)
    if constant is None or (constant != (count := constant.flat[0])).any() or count < 0 or count % 1:
        if x.secret or power.secret or x.dtype.kind != "f":
            raise UnsupportedError(
                "this power needs one constant exponent that is 0, 1, 2, 3 or so on", ONLY_POLYNOMIALS
            )
        return this.result(this.tape.elementwise("math.powf", [x.value, power.value]), x.dtype)
    # Squarings are multiplied in from the shallowest up, which gives the least depth.
    square: Any = x
    result: Any = this.lift(np.ones(np.broadcast_shapes(x.shape, power.shape)), x.dtype)
    for place, bit in enumerate(reversed(f"{int(count):b}")):
        square = square * square if place else square
        result = result * square if bit == "1" else result
    return result


def _where(this: Traced, condition: Any, if_true: Any, if_false: Any) -> Traced:
    dtype = np.result_type(stand_in(this, if_true), stand_in(this, if_false))
    bits = this.tape.elementwise("arith.trunci", [this.lift(condition, np.dtype(bool)).value], i1)
    branches = [this.lift(branch, dtype).value for branch in (if_true, if_false)]
    return this.result(this.tape.elementwise("arith.select", [bits, *branches]), dtype)[...]  # never a scalar


HANDLERS: dict[Any, Callable[..., Any]] = {
    **{ufunc: partial(_elementwise, ufunc) for ufunc in _OPS},
    **{ufunc: partial(_compare, ufunc) for ufunc in _RELATIONS},
    np.negative: _negative,
    np.positive: lambda this, x: x.copy(),
    np.square: lambda this, x: _power(this, x, 2),
    np.power: _power,
    np.where: _where,
    np.astype: lambda this, x, dtype, copy=True: x.astype(dtype, copy=copy),
}
