"""Lowers each `sort` to comparisons and sums, in place. Only the positions that something reads are computed.

- By *ranks*: all pairs are compared at once. An element's rank is the number that come before it, with ties by index,
  and position k takes the element of rank k. That is n x n comparisons, for any values.
- By *counts*, for integers of a small range: the value at position k exceeds v if more than n - 1 - k elements do. So
  it is the number of v for which that holds. That is one comparison for each element and each v.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum, auto

import numpy as np
from xdsl.dialects.builtin import IntegerAttr, UnitAttr, f64, i1, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.base.arrays import Array, element_numbers
from slotwise.base.limits import SORTED_PAIRS
from slotwise.compiler.analysis.intervals import all_intervals
from slotwise.compiler.analysis.live_elements import find_live_elements
from slotwise.compiler.approximate.integer_builder import IntegerBuilder
from slotwise.compiler.approximate.lattices import Lattices
from slotwise.compiler.encode.argument_trails import Trails
from slotwise.compiler.encode.code_circuits import emit_cast
from slotwise.compiler.ir.building.folding import remove_dead
from slotwise.compiler.ir.dialects.arith import CmpfOp
from slotwise.compiler.ir.dialects.functions import only_generic, secret_values
from slotwise.compiler.ir.dialects.nonlinear import AssumeOp, BeatsOp
from slotwise.compiler.ir.dialects.tensor_ext import SortOp
from slotwise.compiler.ir.dialects.values import element_of, is_float, location_of, shape_of
from slotwise.errors import CapacityError
from slotwise.specs import Spec


class Method(Enum):
    RANKS = auto()
    COUNTS = auto()


def find_sorts(function: FuncOp) -> list[SortOp]:
    secrets = secret_values(function)
    return [op for op in only_generic(function).body.block.ops if isinstance(op, SortOp) and op.value in secrets]


def lower_sorts(function: FuncOp, specs: Sequence[Spec], preferred: Method) -> tuple[Method, ...] | CapacityError:
    """Returns the method that each sort took: the preferred one, wherever that is possible and within the limit."""
    block, secrets = only_generic(function).body.block, secret_values(function)
    builder, live = IntegerBuilder(secrets, all_intervals(function, specs)), find_live_elements(block, secrets)
    lattices, methods = Lattices(builder), []
    for op in find_sorts(function):
        builder.block, builder.location = Block(), location_of(op)
        count = shape_of(op.value.type)[-1]
        positions = np.flatnonzero(live[op.result].reshape(-1, count).any(axis=0) | (count == 1))
        positions = positions if len(positions) else np.zeros(1, int)
        ratio = lattices.find(op.value) if is_float(op.value.type) else None
        ratio = None if ratio and ratio.denominator else ratio
        sort = _Sort(builder, ratio.numerator if ratio else op.value, positions, bool(op.indices))
        if not (feasible := [each for each in (preferred, *Method) if sort.count_pairs(each) <= SORTED_PAIRS]):
            return sort.refuse_size(op)
        methods.append(feasible[0])
        found = sort.emit_by_counts() if feasible[0] is Method.COUNTS else sort.emit_by_ranks()
        if ratio and not op.indices:
            step = builder.constant(np.asarray(float(ratio.step)), f64)
            found = builder.arithmetic("mul", emit_cast(builder, found, f64), step)
        # A position that nothing reads takes a neighbour's element.
        nearest = np.minimum(np.searchsorted(positions, np.arange(count)), len(positions) - 1)
        found = emit_cast(builder, found, element_of(op.result.type))
        op.result.replace_all_uses_with(builder.gather([found], element_numbers(shape_of(found.type))[..., nearest]))
        Rewriter.inline_block(builder.block, InsertPoint.before(op))
    remove_dead(block)
    return tuple(methods)


class _Sort:
    """Emits the elements at some positions of a sort, or their indices, along the last axis."""

    def __init__(self, builder: IntegerBuilder, value: SSAValue, positions: Array, gives_indices: bool) -> None:
        self.builder, self.positions, self.gives_indices = builder, positions, gives_indices
        self.value = value if is_float(value.type) else emit_cast(builder, value, i64)
        self.count, (self.low, self.high) = shape_of(value.type)[-1], builder.bounds(self.value)

    def count_pairs(self, method: Method) -> float:
        """Returns how many comparisons the method takes, or infinity if it does not apply."""
        size = math.prod(shape_of(self.value.type))
        if method is Method.RANKS:
            return size * self.count
        applies = not (self.gives_indices or is_float(self.value.type)) and self.low < self.high
        return size * (self.high - self.low) if applies else math.inf

    def refuse_size(self, op: SortOp) -> CapacityError:
        pairs = min(map(self.count_pairs, Method))
        way_out = "Take fewer elements at a time."
        if not self.gives_indices:
            way_out += " Many integers can be sorted if their range is small, so round them before encrypting."
        cause = (
            f"sorting {self.count:,} such elements takes {pairs:,.0f} comparisons, and the limit is {SORTED_PAIRS:,}"
        )
        return CapacityError(cause, way_out, location_of(op))

    def emit_by_counts(self) -> SSAValue:
        builder, steps = self.builder, np.arange(int(self.low), int(self.high))
        above = self._sum(self._compare("gt", self._spread(self.value, -1, len(steps)), builder.integers(steps)), -2)
        enough = builder.integers((self.count - 1 - self.positions)[:, None])
        exceeds = self._compare("gt", self._spread(above, -2, len(self.positions)), enough)
        return builder.arithmetic("add", self._sum(exceeds, -1), builder.integers(self.low))

    def emit_by_ranks(self) -> SSAValue:
        trail = Trails(self.builder.secrets, self.builder.intervals).follow(self.value)
        is_argument = bool(trail.is_from_argument and trail.sign)
        if is_float(self.value.type) and not is_argument:
            return self._select_computed_floats()
        builder, wanted = self.builder, self.builder.integers(self.positions[:, None])
        ranks = self._assume(self._sum(self._compare_pairs(is_argument), -2), 0, self.count - 1)
        hits = self._compare("eq", self._spread(ranks, -2, len(self.positions)), wanted)
        labels = range(len(shape_of(hits.type)))
        if self.gives_indices:
            indices = builder.contract(
                [hits, builder.integers(np.arange(self.count))], [labels, labels[-1:]], labels[:-1]
            )
            return self._assume(indices, 0, self.count - 1)
        factors = [emit_cast(builder, hits, element_of(self.value.type)), self.value]
        values = builder.contract(factors, [labels, [*labels[:-2], labels[-1]]], labels[:-1])
        return values if is_float(values.type) else self._assume(values, self.low, self.high)

    def _compare_pairs(self, is_argument: bool) -> SSAValue:
        """Returns whether the element of each row comes before that of each column."""
        builder, is_earlier = self.builder, np.tri(self.count, k=-1, dtype=int).T
        row, column = self._spread(self.value, -1, self.count), self._spread(self.value, -2, self.count)
        if is_argument and (is_float(self.value.type) or self.high - self.low >= 2.0**62):
            # Codes give both of these at once.
            ties = builder.arithmetic("mul", self._compare("eq", column, row), builder.integers(is_earlier))
            return builder.arithmetic("add", self._compare("gt", column, row), ties)
        lead = builder.arithmetic("sub", column, row)
        return self._compare("gt", builder.arithmetic("add", lead, builder.integers(is_earlier)), builder.integers(0))

    def _select_computed_floats(self) -> SSAValue:
        """Takes position k as the sum of the elements with ranks under k + 1, less the sum of those under k.

        Near ties may blend a rank, or go round in a circle. A rank that is clearly under one of the two limits and not
        the other still belongs to an element that only near ties part from position k. So it is enough to check that
        these comparisons are clear, and that as many ranks are under each limit as it says.
        """
        builder, limits = self.builder, np.setdiff1d([self.positions, self.positions + 1], 0)
        ranks = self._spread(self._rank_computed_floats(), -2, len(limits))
        is_under = emit_cast(
            builder, builder.elementwise(BeatsOp.name, [builder.integers(limits[:, None]), ranks], i1), i64
        )
        # A count that is assumed to be 1 is checked with the near ties, as long as a result depends on it.
        one = self._assume(builder.arithmetic("sub", self._sum(is_under, -1), builder.integers(limits - 1)), 1, 1)
        zero, labels = builder.arithmetic("sub", one, builder.integers(1)), range(len(shape_of(is_under.type)))
        middle = self.count // 2  # counting from there halves the factor on each comparison's error
        if self.gives_indices:
            factors, along = [is_under, builder.integers(np.arange(self.count) - middle)], [labels[-1]]
        else:
            element = element_of(self.value.type)
            factors, along = [emit_cast(builder, is_under, element), self.value], [*labels[:-2], labels[-1]]
            weight = builder.constant(np.fmin(self.high - self.low, 1) or np.ones(()), element)  # on the count's error
            zero = builder.arithmetic("mul", emit_cast(builder, zero, element), weight)
        sums = builder.arithmetic("add", builder.contract(factors, [labels, along], labels[:-1]), zero)
        numbers = element_numbers(shape_of(sums.type))
        upper, lower = (
            builder.gather([sums], np.where(each, numbers[..., np.searchsorted(limits, each)], -1))
            for each in (self.positions + 1, self.positions)
        )
        found = builder.arithmetic("sub", upper, lower)
        if self.gives_indices:
            return self._assume(builder.arithmetic("add", found, builder.integers(middle)), 0, self.count - 1)
        if not np.isfinite([self.low, self.high]).all():
            return found
        ends = (builder.constant(np.asarray(end), element) for end in (self.low, self.high))
        return builder.elementwise(AssumeOp.name, [found, *ends], properties={"proven": UnitAttr()})

    def _rank_computed_floats(self) -> SSAValue:
        """Asks of each pair whether its earlier element is the greater, so that both its places give one answer."""
        builder, element, is_earlier = self.builder, element_of(self.value.type), np.tri(self.count, k=-1, dtype=int).T
        lead = builder.arithmetic(
            "sub", self._spread(self.value, -2, self.count), self._spread(self.value, -1, self.count)
        )
        turned = builder.arithmetic("mul", lead, builder.constant(signs := 1 - 2 * is_earlier, element))
        beats = builder.elementwise(BeatsOp.name, [turned, builder.constant(np.zeros(()), element)], i1)
        signed = builder.arithmetic("mul", emit_cast(builder, beats, i64), builder.integers(signs))
        return builder.arithmetic("add", self._sum(signed, -2), builder.integers(is_earlier.sum(0)))

    def _compare(self, relation: str, a: SSAValue, b: SSAValue) -> SSAValue:
        if not is_float(a.type):
            return emit_cast(self.builder, self.builder.compare(relation, a, b), i64)
        predicate = IntegerAttr(CmpfOp.PREDICATES.index(f"o{relation}"), i64)
        return emit_cast(self.builder, self.builder.elementwise(CmpfOp.name, [a, b], i1, {"predicate": predicate}), i64)

    def _spread(self, value: SSAValue, axis: int, count: int) -> SSAValue:
        """Repeats the value along a new axis."""
        return self.builder.gather(
            [value], np.expand_dims(element_numbers(shape_of(value.type)), axis).repeat(count, axis)
        )

    def _sum(self, value: SSAValue, axis: int) -> SSAValue:
        labels = range(len(shape_of(value.type)))
        return self.builder.contract([value], [labels], [each for each in labels if each != labels[axis]])

    def _assume(self, value: SSAValue, low: float, high: float) -> SSAValue:
        if max(-low, high) >= 2.0**63:
            return value
        return self.builder.elementwise(AssumeOp.name, [value, self.builder.integers(low), self.builder.integers(high)])
