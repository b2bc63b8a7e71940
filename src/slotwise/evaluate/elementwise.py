"""The `arith` and `math` ops. Floats are computed in double precision, and integers wrap to their type."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.ir import Attribute, Operation

from slotwise.arrays import Array
from slotwise.dialects.arith import CASTS, CmpfOp, CompareOp
from slotwise.dialects.values import dtype_of, wrapped
from slotwise.errors import InputError


def _dividing(divide: Callable[[Array, Array], Any]) -> Callable[[Array, Array], Any]:
    def checked(a: Array, b: Array) -> Any:
        if not np.all(b):
            raise InputError("this divides an integer by zero", "Keep the divisor away from zero.")
        return divide(a, b)

    return checked


_UNSIGNED: dict[str, Callable[..., Any]] = {
    "arith.divui": _dividing(np.floor_divide),
    "arith.remui": _dividing(np.remainder),
    "arith.maxui": np.maximum,
    "arith.minui": np.minimum,
    "arith.shrui": np.right_shift,
    "arith.extui": np.asarray,
    "arith.index_castui": np.asarray,
    "arith.uitofp": np.asarray,
}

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
    "arith.divsi": _dividing(lambda a, b: (a - np.fmod(a, b)) // b),
    "arith.remsi": _dividing(np.fmod),
    "arith.floordivsi": _dividing(np.floor_divide),
    "arith.ceildivsi": _dividing(lambda a, b: -(-a // b)),
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.shli": np.left_shift,
    "arith.shrsi": np.right_shift,
    "arith.select": np.where,
    "math.rsqrt": lambda x: 1 / np.sqrt(x),
    "math.erf": np.vectorize(math.erf, otypes=[float]),
    **{
        f"math.{name}": getattr(np, name)
        for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "sin", "cos", "tan", "tanh")
    },
    "math.floor": np.floor,
    "math.ceil": np.ceil,
}

_RELATIONS: dict[str, Callable[[Array, Array], Any]] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def is_elementwise(op: Operation) -> bool:
    return op.name in FUNCTIONS or isinstance(op, CompareOp)


def reads_unsigned(op: Operation) -> bool:
    return op.name in _UNSIGNED or (op.name == "arith.cmpi" and isinstance(op, CompareOp) and op.relation[0] == "u")


def evaluate_elementwise(op: Operation, operands: list[Array]) -> Array:
    read = _unsigned if reads_unsigned(op) else _signed
    operands = [read(value, type) for value, type in zip(operands, op.operand_types, strict=True)]
    with np.errstate(all="ignore"):
        result = _compare(op, *operands) if isinstance(op, CompareOp) else FUNCTIONS[op.name](*operands)
        return wrapped(np.asarray(result), op.results[0].type)


def _signed(value: Array, type: Attribute) -> Array:
    """An i1 is stored as 0 or 1, but as a signed number true is -1."""
    return -value if dtype_of(type).kind == "b" else value


def _unsigned(value: Array, type: Attribute) -> Array:
    return np.asarray(value).astype(f"u{dtype_of(type).itemsize}")


def _compare(op: CompareOp, a: Array, b: Array) -> Any:
    relation = op.relation
    if not isinstance(op, CmpfOp):
        return _RELATIONS[relation[-2:]](a, b)
    unordered = np.isnan(a) | np.isnan(b)
    special = {"false": unordered & False, "true": unordered | True, "ord": ~unordered, "uno": unordered}
    if relation in special:
        return special[relation]
    return np.where(unordered, relation[0] == "u", _RELATIONS[relation[1:]](a, b))
