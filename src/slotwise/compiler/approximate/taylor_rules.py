"""Takes an elementwise op and Taylor bounds on its operands, and returns those on its result."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from xdsl.ir import Operation

from slotwise.base.arrays import Array
from slotwise.compiler.approximate import taylor
from slotwise.compiler.approximate.expressions import find_conditions
from slotwise.compiler.approximate.taylor import Taylor
from slotwise.compiler.ir.building.builder import FREE_CASTS
from slotwise.compiler.ir.dialects.arith import CompareOp
from slotwise.compiler.ir.dialects.nonlinear import BeatsOp
from slotwise.compiler.ir.dialects.values import dtype_of, is_float, wrap_values
from slotwise.compiler.ir.evaluate.elementwise import (
    FUNCTIONS,
    RELATIONS,
    ROUNDINGS,
    evaluate_elementwise,
    reads_unsigned,
)
from slotwise.specs import integer_range

_DERIVATIVES: dict[str, Callable[[Taylor], Taylor]] = {
    "math.exp2": lambda x: taylor.exp(x * math.log(2)) * math.log(2),
    "math.expm1": taylor.exp,
    "math.log": lambda x: x**-1,
    "math.log2": lambda x: x**-1 * (1 / math.log(2)),
    "math.log10": lambda x: x**-1 * (1 / math.log(10)),
    "math.log1p": lambda x: (x + 1) ** -1,
    "math.sqrt": lambda x: x**-0.5 * 0.5,
    "math.rsqrt": lambda x: x**-1.5 * -0.5,
    "math.cbrt": lambda x: abs(x) ** (-2 / 3) * (1 / 3),
    "math.erf": lambda x: taylor.exp(-(x * x)) * (2 / math.sqrt(math.pi)),
    "math.asin": lambda x: (-(x * x) + 1) ** -0.5,
    "math.acos": lambda x: -((-(x * x) + 1) ** -0.5),
    "math.asinh": lambda x: (x * x + 1) ** -0.5,
    "math.acosh": lambda x: (x * x - 1) ** -0.5,
    "math.atanh": lambda x: (-(x * x) + 1) ** -1,
}
_RULES: dict[str, Callable[..., Taylor]] = {
    **{name: partial(taylor.apply_monotone, FUNCTIONS[name], slope) for name, slope in _DERIVATIVES.items()},
    **{f"math.{name}": getattr(taylor, name) for name in ("exp", "sin", "cos", "tan", "sinh", "cosh", "tanh", "atan")},
    **dict.fromkeys(FREE_CASTS, lambda x: x),
    **dict.fromkeys(("arith.addf", "arith.addi"), operator.add),
    **dict.fromkeys(("arith.subf", "arith.subi"), operator.sub),
    **dict.fromkeys(("arith.mulf", "arith.muli"), operator.mul),
    **dict.fromkeys(("arith.maximumf", "arith.maxnumf", "arith.maxsi"), taylor.maximum),
    **dict.fromkeys(("arith.minimumf", "arith.minnumf", "arith.minsi"), taylor.minimum),
    **dict.fromkeys(("math.absf", "math.absi"), operator.abs),
    **dict.fromkeys(("math.powf", "math.fpowi"), taylor.power),
    "arith.negf": operator.neg,
    "arith.divf": operator.truediv,
    "math.atan2": taylor.atan2,
}


def enclose_op(op: Operation, operands: Sequence[Taylor]) -> Taylor:
    """Returns bounds on the op's result. An op without a rule has them only where its operands are constant."""
    first = operands[0]
    is_signed = not reads_unsigned(op) and dtype_of(op.operands[0].type).kind != "b"
    if isinstance(op, CompareOp | BeatsOp) and is_signed:
        return first.jumping(_bound_comparison(op, first.values, operands[1].values))
    if op.name in ROUNDINGS:
        return first.jumping(_keep_unwrapped(op, ROUNDINGS[op.name](first.values)))
    if op.name == "arith.select":
        (least, most), (_, if_true, if_false) = first.values, operands
        either = np.array([taylor.minimum(if_true, if_false).values[0], taylor.maximum(if_true, if_false).values[1]])
        return taylor.choose(least == 1, if_true, taylor.choose(most == 0, if_false, first.jumping(either)))
    rule = _RULES.get(op.name)
    if rule and all(map(is_float, (*op.operand_types, *op.result_types))):
        result = rule(*operands)
        for place in find_conditions(op):
            result = taylor.choose(operands[place].magnitude(0) == 0, operands[place], result)
        return result
    if rule and op.name == "math.fpowi":
        return rule(*operands)
    return first.jumping(_bound_integer_op(op, operands, rule))


def _bound_comparison(op: Operation, a: Array, b: Array) -> Array:
    relation = op.relation if isinstance(op, CompareOp) else "gt"
    holds = RELATIONS.get(relation[-2:])
    possible = {-1: a[0] < b[1], 0: (a[0] <= b[1]) & (a[1] >= b[0]), 1: a[1] > b[0]}
    may_be = dict.fromkeys((False, True), np.isnan(a).any(axis=0) | np.isnan(b).any(axis=0))
    for side, cells in possible.items():
        outcome = bool(holds(np.asarray(side), np.zeros(()))) if holds else relation in ("true", "ord")
        may_be[outcome] = may_be[outcome] | cells
    return np.array([~may_be[False], may_be[True]], float)


def _bound_integer_op(op: Operation, operands: Sequence[Taylor], rule: Callable[..., Taylor] | None) -> Array:
    """Bounds the values of an op that takes or gives integers, which wrap."""
    values = np.full_like(operands[0].values, np.nan)
    if rule and (reads_unsigned(op) or dtype_of(op.operands[0].type).kind != "b"):
        values = _keep_unwrapped(op, rule(*operands).values)
        values = np.where(reads_unsigned(op) & (values[0] < 0), np.nan, values)
    if dtype_of(op.results[0].type).kind == "b":
        values = np.where(np.isnan(values), [[0], [1]], values)
    if (known := np.all([each.values[0] == each.values[1] for each in operands], axis=0)).any():
        points = [
            wrap_values(each.values[0, known], type) for each, type in zip(operands, op.operand_types, strict=True)
        ]
        values[:, known] = evaluate_elementwise(op, points)
    return values


def _keep_unwrapped(op: Operation, values: Array) -> Array:
    if is_float(type := op.results[0].type):
        return values
    least, most = integer_range(dtype_of(type))
    return np.where((float(least) <= values[0]) & (values[1] <= float(most)), values, np.nan)
