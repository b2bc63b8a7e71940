"""Evaluates the `arith` and `math` ops. Floats are computed in double precision, and integers wrap to their type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from xdsl.ir import Attribute, Operation

from slotwise.base.arrays import Array
from slotwise.compiler.ir.dialects.arith import CASTS, CmpfOp, CompareOp
from slotwise.compiler.ir.dialects.nonlinear import DigitOp, LookupOp, OrderKeyOp, PolynomialOp
from slotwise.compiler.ir.dialects.values import dtype_of, to_array, wrap_values
from slotwise.errors import InputError
from slotwise.fhe.codes import FloatBits, to_keys


def _guard_division(divide: Callable[[Array, Array], Any]) -> Callable[[Array, Array], Any]:
    def check_and_divide(a: Array, b: Array) -> Any:
        if not np.all(b):
            raise InputError("this divides an integer by zero", "Keep the divisor away from zero.")
        return divide(a, b)

    return check_and_divide


def _erf(x: Array) -> Any:
    from scipy.special import erf  # slow to import, and few programs need it

    return erf(x)


_UNSIGNED: dict[str, Callable[..., Any]] = {
    "arith.divui": _guard_division(np.floor_divide),
    "arith.remui": _guard_division(np.remainder),
    "arith.maxui": np.maximum,
    "arith.minui": np.minimum,
    "arith.shrui": np.right_shift,
    "arith.extui": np.asarray,
    "arith.index_castui": np.asarray,
    "arith.uitofp": np.asarray,
}

_NAMED_AS_IN_NUMPY = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt", "floor", "ceil", "trunc", "copysign"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh", "acosh", "atanh", "atan2"),
)

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(CASTS, np.asarray),
    **_UNSIGNED,
    **dict.fromkeys(("arith.addi", "arith.addf"), np.add),
    **dict.fromkeys(("arith.subi", "arith.subf"), np.subtract),
    **dict.fromkeys(("arith.muli", "arith.mulf"), np.multiply),
    **dict.fromkeys(("arith.maxsi", "arith.maximumf"), np.maximum),
    **dict.fromkeys(("arith.minsi", "arith.minimumf"), np.minimum),
    **dict.fromkeys(("math.absi", "math.absf"), np.abs),
    **dict.fromkeys(("math.powf", "math.fpowi"), np.power),
    "arith.negf": np.negative,
    "arith.divf": np.divide,
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "arith.divsi": _guard_division(lambda a, b: (a - np.fmod(a, b)) // b),
    "arith.remsi": _guard_division(np.fmod),
    "arith.floordivsi": _guard_division(np.floor_divide),
    "arith.ceildivsi": _guard_division(lambda a, b: -(-a // b)),
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.shli": np.left_shift,
    "arith.shrsi": np.right_shift,
    "arith.select": np.where,
    "math.rsqrt": lambda x: 1 / np.sqrt(x),
    "math.erf": _erf,
    "math.roundeven": np.rint,
    "math.round": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
    "math.ipowi": lambda a, b: a ** np.abs(b) * ((b >= 0) | (np.abs(a) == 1)),
    "math.fma": lambda a, b, c: a * b + c,
    **{f"math.{name}": getattr(np, name) for name in _NAMED_AS_IN_NUMPY},
    "tensor_ext.beats": np.greater,
    "tensor_ext.assume": lambda value, low, high: value,
    "tensor_ext.opaque": np.asarray,
}

ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    **{f"math.{name}": FUNCTIONS[f"math.{name}"] for name in ("floor", "ceil", "trunc", "round", "roundeven")},
    **dict.fromkeys(("arith.fptosi", "arith.fptoui"), np.trunc),
}

RELATIONS: dict[str, Callable[[Array, Array], Any]] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def is_elementwise(op: Operation) -> bool:
    return op.name in FUNCTIONS or isinstance(op, CompareOp | DigitOp | LookupOp | OrderKeyOp | PolynomialOp)


def reads_unsigned(op: Operation) -> bool:
    return op.name in _UNSIGNED or (op.name == "arith.cmpi" and isinstance(op, CompareOp) and op.relation[0] == "u")


def evaluate_elementwise(op: Operation, operands: list[Array]) -> Array:
    if isinstance(op, LookupOp):
        return _look_up(op, operands[0] - op.first)
    if isinstance(op, DigitOp):
        return np.asarray((operands[0] - op.lowest.value.data) // op.unit.value.data % op.base.value.data)
    if isinstance(op, OrderKeyOp):
        return to_keys(operands[0], cast(FloatBits, op.bits.value.data))
    read = _as_unsigned if reads_unsigned(op) else _as_signed
    operands = [read(value, type) for value, type in zip(operands, op.operand_types, strict=True)]
    with np.errstate(all="ignore"):
        if isinstance(op, PolynomialOp):
            return op.approximant(operands[0])
        result = _compare(op, *operands) if isinstance(op, CompareOp) else FUNCTIONS[op.name](*operands)
        return wrap_values(np.asarray(result), op.results[0].type)


def _look_up(op: LookupOp, index: Array) -> Array:
    table = to_array(op.table)
    if index.min() < 0 or index.max() >= len(table):
        raise InputError("an index here is outside its table", "Keep it within the table, as with np.clip.")
    return wrap_values(table[index], op.result.type)


def _as_signed(value: Array, type: Attribute) -> Array:
    """Reads a value as signed. An i1 is stored as 0 or 1, but as a signed number true is -1."""
    return -value if dtype_of(type).kind == "b" else value


def _as_unsigned(value: Array, type: Attribute) -> Array:
    return np.asarray(value).astype(f"u{dtype_of(type).itemsize}")


def _compare(op: CompareOp, a: Array, b: Array) -> Any:
    relation = op.relation
    if not isinstance(op, CmpfOp):
        return RELATIONS[relation[-2:]](a, b)
    unordered = np.isnan(a) | np.isnan(b)
    special = {"false": unordered & False, "true": unordered | True, "ord": ~unordered, "uno": unordered}
    if relation in special:
        return special[relation]
    return np.where(unordered, relation[0] == "u", RELATIONS[relation[1:]](a, b))
