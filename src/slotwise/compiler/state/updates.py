"""Rewrites the result that replaces each State as `factor * state + rest`, with a constant factor for each element.

Users write one update in many ways. `s + 0.1 * (x - s)` shrinks `s`, but intervals take it to grow, and
`np.stack([s[0] + 1, s[1] + x])` only adds to `s`, but would be packed with masks. In this form neither happens.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import f64, i1
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.base.arrays import Array, element_numbers, join_flat, take
from slotwise.compiler.ir.building.builder import FREE_CASTS, TensorBuilder
from slotwise.compiler.ir.building.folding import constant_of, remove_dead
from slotwise.compiler.ir.dialects.functions import inner_arguments, only_generic, secret_values, terminator
from slotwise.compiler.ir.dialects.states import find_states
from slotwise.compiler.ir.dialects.tensor_ext import GatherOp
from slotwise.compiler.ir.dialects.values import element_of, is_float, location_of, shape_of
from slotwise.compiler.normalize.fold_factors import FLOAT_CASTS

_NONE, _SEVERAL = -1, -2  # in place of the number of an element
_EXACT = 2.0**52  # a larger integer weight may have been rounded


class Update(NamedTuple):
    """A State's new value, as `factor * state + rest`. The rest may depend on the State in other ways."""

    factor: Array
    rest: SSAValue


class _Terms(NamedTuple):
    """The part of a value that is linear in a State: each element holds one of the State's, times a weight."""

    elements: Array
    weights: Array


def isolate_updates(function: FuncOp) -> list[Update]:
    """Rewrites a function in normal form, in place, and returns the update of each State."""
    block, arguments = only_generic(function).body.block, inner_arguments(function)
    updates = [_isolate(function, arguments[number], at) for at, number in enumerate(find_states(function))]
    remove_dead(block)
    return updates


def drop_negative_factors(function: FuncOp, updates: Sequence[Update]) -> list[Update]:
    """Returns updates that intervals can follow: for any other, the factor is 0 and the whole result is the rest.

    A negative factor would turn an interval over, and a rest that was folded away has none.
    """
    results = terminator(only_generic(function).body.block).operands
    return [
        each if (each.factor >= 0).all() and each.rest.first_use else Update(np.zeros(()), result)
        for each, result in zip(updates, results, strict=False)
    ]


def _isolate(function: FuncOp, state: SSAValue, number: int) -> Update:
    """Rewrites one result. If it takes an element of the State to another place, all of it is the rest."""
    end = terminator(block := only_generic(function).body.block)
    result, shape = end.operands[number], shape_of(state.type)
    # Integers must not change their width on the way, so a cast of the State stands for the State.
    casts = (use.operation.results[0] for use in state.uses if use.operation.name in FREE_CASTS - {"arith.trunci"})
    start = next((each for each in casts if element_of(each.type) == element_of(result.type)), state)
    linear = {start: _Terms(element_numbers(shape), np.ones(shape))}
    for op in block.ops:
        if op.results and not linear.keys().isdisjoint(op.operands) and (terms := _follow(op, linear)):
            linear[op.results[0]] = terms
    terms = linear.get(result) if element_of(result.type) != i1 else None
    if not terms or not ((terms.elements == linear[start].elements) | (terms.elements == _NONE)).all():
        return Update(np.zeros(()), result)
    if start.type != result.type or not (is_float(start.type) or np.abs(terms.weights).max() < _EXACT):
        return Update(np.zeros(()), result)

    builder = TensorBuilder(Block(), secret_values(function))
    without = {start: builder.constant(np.zeros(shape), element_of(start.type))}
    for value in [*linear][1:]:
        assert isinstance(value.owner, Operation)
        builder.location = location_of(value.owner)
        without[value] = builder.append(value.owner.clone(dict(without)))
    rest = without[result]
    end.operands[number] = builder.arithmetic("add", _scale(builder, start, terms.weights), rest)
    Rewriter.inline_block(builder.block, InsertPoint.before(end))
    return Update(terms.weights if np.ptp(terms.weights) else np.asarray(terms.weights.flat[0]), rest)


def _scale(builder: TensorBuilder, value: SSAValue, factor: Array) -> SSAValue:
    """Returns the product. Floats are multiplied in double precision, since a narrower constant would be rounded."""
    element = element_of(value.type)
    if (factor == 1).all():
        return value
    if not is_float(element) or element == f64:
        return builder.arithmetic("mul", value, builder.constant(factor, element))
    product = _scale(builder, builder.elementwise("arith.extf", [value], f64), factor)
    return builder.elementwise("arith.truncf", [product], element)


def _follow(op: Operation, linear: dict[SSAValue, _Terms]) -> _Terms | None:
    """Returns the terms of the op's result, if it is a move, a sum or a product with a constant."""
    operands = [linear.get(value) or _no_terms(value) for value in op.operands]
    first, last = operands[0], operands[-1]
    if isinstance(op, GatherOp):
        elements, weights = map(join_flat, zip(*operands, strict=True))
        return _Terms(take(elements, op.index, _NONE), take(weights, op.index))
    if op.name in FLOAT_CASTS:
        return first
    match op.name.removeprefix("arith."):
        case "negf":
            return first._replace(weights=-first.weights)
        case "addi" | "addf":
            return _add(first, last)
        case "subi" | "subf":
            return _add(first, last._replace(weights=-last.weights))
        case "muli" | "mulf":
            for terms, other in ((first, op.operands[1]), (last, op.operands[0])):
                if (constant := constant_of(other)) is not None:
                    return terms._replace(weights=terms.weights * constant)
    return None


def _no_terms(value: SSAValue) -> _Terms:
    shape = shape_of(value.type)
    return _Terms(np.broadcast_to(_NONE, shape), np.broadcast_to(0.0, shape))


def _add(a: _Terms, b: _Terms) -> _Terms:
    shared = np.where((a.elements == b.elements) | (b.elements == _NONE), a.elements, _SEVERAL)
    return _Terms(np.where(a.elements == _NONE, b.elements, shared), a.weights + b.weights)
