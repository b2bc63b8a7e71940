"""Takes a comparison or a rounding that depends on one integer, and finds the integers at which its result jumps.

Rounding never reverses an order, so interval arithmetic in doubles bounds just what NumPy computes. Ranges on which
the result may vary are subdivided, down to neighbouring integers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import i64
from xdsl.ir import Block, Operation, SSAValue

from slotwise.base.arrays import Array, element_numbers, ranks, take, widen
from slotwise.compiler.approximate.expressions import evaluate_fused
from slotwise.compiler.approximate.taylor import Taylor
from slotwise.compiler.approximate.taylor_rules import enclose_op
from slotwise.compiler.ir.building.folding import constant_of
from slotwise.compiler.ir.dialects.nonlinear import AssumeOp
from slotwise.compiler.ir.dialects.tensor_ext import GatherOp
from slotwise.compiler.ir.dialects.values import element_of, is_float, shape_of
from slotwise.compiler.ir.evaluate.elementwise import is_elementwise
from slotwise.errors import InputError

_PIECES = 8
_MOST_CELLS, _CELLS_FOR_A_CLASS = 1 << 17, 1 << 8
_MOST_TERMS, _MOST_SOURCES = 200, 32


class Staircase(NamedTuple):
    """The function `base + (heights * (n[..., None] > thresholds)).sum(-1)`, for each element of a result."""

    base: Array
    thresholds: Array  # rising. An element with fewer jumps than others ends in heights of zero.
    heights: Array


@dataclass(frozen=True, eq=False)
class _Term:
    """A value, as it is read by each element of the result. The index is -1 for those that do not read it."""

    value: SSAValue
    index: Array
    operands: tuple[_Term, ...] = ()
    constant: Array | None = None  # its value, or for a gather the number of its source, with zero as the last


class IntegerFunction:
    """The elementwise ops from one integer to a result. The integer and the constants may differ by element."""

    def __init__(self, terms: list[_Term], variables: list[SSAValue], index: Array) -> None:
        self._terms = terms
        self.variables, self.index = variables, index  # the gather that gives each element its integer

    @staticmethod
    def find(op: Operation, wholes: Collection[SSAValue]) -> IntegerFunction | None:
        """Returns the op as a function of one integer, or of one of the floats in `wholes`, if it is one.

        It tries the nearest such value, then the farthest that is 64 bits wide, and then the farthest of all.
        """

        def count_inputs(op: Operation) -> int:
            return len({each for each in op.operands if constant_of(each) is None})

        def is_nearest(value: SSAValue) -> bool:
            owner = value.owner
            return value in wholes and isinstance(owner, Operation) and (count_inputs(owner) > 1 or _is_cast(owner))

        def is_widened(value: SSAValue) -> bool:
            types = value.owner.operand_types if isinstance(value.owner, Operation) else ()
            is_integer = value in wholes or element_of(value.type) == i64
            return is_integer and not all(is_float(each) or element_of(each) == i64 for each in types)

        for is_variable in (is_nearest, is_widened, lambda _: False):
            terms = _collect_terms(op, is_variable)
            leaves = [each for each in terms if not each.operands and each.constant is None]
            variables = [*dict.fromkeys(each.value for each in leaves)]
            if variables and all(each in wholes or _is_plain_integer(each) for each in variables):
                sizes = [math.prod(shape_of(each.type)) for each in variables]
                starts = dict(zip(variables, np.cumsum([0, *sizes]), strict=False))
                reads = np.array([np.where(each.index < 0, -1, each.index + starts[each.value]) for each in leaves])
                if ((reads < 0) | (reads == reads.max(axis=0))).all():
                    return IntegerFunction(terms, variables, np.asarray(reads.max(axis=0)))
        return None

    def find_staircase(self, low: int, high: int) -> Staircase | None:
        """Returns the result between `low` and `high`, unless it is undefined there or takes too long to find."""
        classes = self._classes[1]
        count = int(classes.max()) + 1
        kinds, ends = np.arange(count), np.tile([[low], [high]], count)
        left, jumps = _MOST_CELLS + _CELLS_FOR_A_CLASS * count, []
        try:
            base = self._evaluate(ends[0], kinds)
            while len(kinds):
                if (left := left - len(kinds)) < 0:
                    return None
                last = ends[1] - ends[0] <= 1
                heights = self._evaluate(ends[1, last], kinds[last]) - self._evaluate(ends[0, last], kinds[last])
                jumps.append(np.stack([kinds[last], ends[0, last], heights])[:, heights != 0])
                least, most = self._enclose(ends, kinds)
                kinds, ends = _split(kinds[varies := ~last & (least != most)], ends[:, varies])
        except InputError:
            return None
        found = np.hstack(jumps)
        if not (np.isfinite(found).all() and np.isfinite(base).all()):
            return None
        kinds, places, heights = found[:, np.lexsort(found[1::-1])].astype(np.int64)
        tables = np.zeros((2, count, np.bincount(kinds, minlength=1).max()), np.int64)
        tables[0] = high
        tables[:, kinds, ranks(kinds)] = places, heights
        return Staircase(np.asarray(base[classes], np.int64), tables[0, classes], tables[1, classes])

    @cached_property
    def _classes(self) -> tuple[dict[_Term, Array], Array]:
        """Each constant's value for each class of elements that have all alike, and each element's class."""
        columns = {term: term.constant.ravel() for term in self._terms if term.constant is not None}
        varying = [np.zeros(self.index.size), *(each for each in columns.values() if (each != each[0]).any())]
        _, firsts, classes = np.unique(np.array(varying), axis=1, return_index=True, return_inverse=True)
        return {term: each[firsts] for term, each in columns.items()}, classes.reshape(self.index.shape)

    def _evaluate(self, n: Array, kinds: Array) -> Array:
        if not len(n):
            return np.zeros(0)
        return self._run(n, kinds, np.asarray, evaluate_fused).astype(float)

    def _enclose(self, ends: Array, kinds: Array) -> Array:
        def enclose(op: Operation, operands: list[Array]) -> Array:
            # An operand that is read twice gets one series, so that its square is known to be one.
            series = {id(each): Taylor(each[:, None].astype(float)) for each in operands}
            return enclose_op(op, [series[id(each)] for each in operands]).values

        with np.errstate(all="ignore"):
            return self._run(ends, kinds, lambda each: np.array([each, each], float), enclose)

    def _run(
        self, n: Array, kinds: Array, lift: Callable[[Array], Array], apply: Callable[[Operation, list[Array]], Array]
    ) -> Array:
        values, constants = dict[_Term, Array](), self._classes[0]
        for term in self._terms:
            op, operands = term.value.owner, [values[each] for each in term.operands]
            if isinstance(op, GatherOp) and operands:
                values[term] = np.choose(constants[term][kinds], [*operands, np.zeros_like(operands[0])])
            elif isinstance(op, Operation) and operands:
                values[term] = apply(op, operands)
            elif term in constants:
                values[term] = lift(constants[term][kinds])
            else:
                values[term] = n.astype(float) if is_float(term.value.type) else n
        return values[self._terms[-1]]


def _is_plain_integer(value: SSAValue) -> bool:
    """Tells whether the value is an integer that cannot have wrapped in a narrow type."""
    return element_of(value.type) == i64 or (isinstance(value.owner, Block) and not is_float(value.type))


def _is_cast(op: Operation) -> bool:
    return not all(map(is_float, op.operand_types))


def _collect_terms(root: Operation, is_variable: Callable[[SSAValue], bool]) -> list[_Term]:
    """Returns the terms of the op's result in order, back to variables, constants and ops that mix elements."""
    terms: dict[tuple[SSAValue, bytes], _Term] = {}

    def visit(value: SSAValue, index: Array, depth: int) -> _Term:
        op = value.owner
        if isinstance(op, GatherOp) and op.is_selection:
            return visit(op.sources[0], take(op.index.ravel().astype(np.int64), index, -1), depth)
        if (key := (value, index.tobytes())) not in terms:
            terms[key] = expand(value, index, depth + 1)
        return terms[key]

    def expand(value: SSAValue, index: Array, depth: int) -> _Term:
        if (constant := constant_of(value)) is not None:
            return _Term(value, index, constant=np.asarray(widen(constant).ravel()[np.maximum(index, 0)]))
        op = value.owner
        if not isinstance(op, Operation) or depth + len(terms) > _MOST_TERMS or (op is not root and is_variable(value)):
            return _Term(value, index)
        if isinstance(op, GatherOp) and len(op.sources) < _MOST_SOURCES:
            parts = [(source, take(picks.ravel().astype(np.int64), index, -1)) for source, picks in op.by_source()]
            sources = np.argmax([*(places >= 0 for _, places in parts), np.ones(index.shape, bool)], axis=0)
            return _Term(value, index, tuple(visit(*part, depth) for part in parts), np.asarray(sources))
        operands = op.operands if is_elementwise(op) and not isinstance(op, AssumeOp) else ()
        return _Term(value, index, tuple(visit(each, index, depth) for each in operands))

    visit(root.results[0], element_numbers(shape_of(root.results[0].type)), 0)
    return list(terms.values())


def _split(kinds: Array, ends: Array) -> tuple[Array, Array]:
    edges = ends[0] + (ends[1] - ends[0]) * np.arange(_PIECES + 1)[:, None] // _PIECES
    pieces = np.stack([edges[:-1].ravel(), edges[1:].ravel()])
    return np.tile(kinds, _PIECES)[kept := pieces[0] < pieces[1]], pieces[:, kept]
