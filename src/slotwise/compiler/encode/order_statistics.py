"""Lowers each `sort` to comparisons and sums, in place. Only the positions that something reads are computed.

- By *ranks*: all pairs are compared at once. An element's rank is the number that come before it, with ties by index,
  and position k takes the element of rank k. That is n x n comparisons, for any values.
- By *counts*, for integers of a small range: the value at position k exceeds v if more than n - 1 - k elements do. So
  it is the number of v for which that holds. That is one comparison for each element and each v.
- By *digits*, for an argument of many integers of a wide range: counts again, for two digits in turn.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum, auto

import numpy as np
from xdsl.dialects.builtin import UnitAttr, f64, i1, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.base.arrays import Array, element_numbers
from slotwise.base.limits import COUNTED_PAIRS, RANKED_PAIRS
from slotwise.compiler.analysis.intervals import all_intervals
from slotwise.compiler.analysis.live_elements import find_live_elements
from slotwise.compiler.approximate.domains import MAX_TABLE_SIZE
from slotwise.compiler.approximate.integer_builder import EXACT
from slotwise.compiler.approximate.lattices import Lattices
from slotwise.compiler.encode.argument_trails import Trails
from slotwise.compiler.encode.casts import emit_cast
from slotwise.compiler.encode.radix_select import choose_base, select_by_digits
from slotwise.compiler.encode.sort_builder import SortBuilder
from slotwise.compiler.ir.building.folding import remove_dead
from slotwise.compiler.ir.dialects.functions import only_generic, secret_values
from slotwise.compiler.ir.dialects.nonlinear import AssumeOp, BeatsOp
from slotwise.compiler.ir.dialects.tensor_ext import SortOp
from slotwise.compiler.ir.dialects.values import element_of, is_float, location_of, shape_of
from slotwise.errors import CapacityError
from slotwise.specs import Spec

_FEW = 128  # elements or values, for which ranks or counts are always cheaper than digits
_MOST_BY_DIGITS = 2  # positions, as for a median. Each takes hundreds of rotations.


class Method(Enum):
    """A way to lower a sort, as the module's docstring describes it."""

    RANKS = auto()
    COUNTS = auto()
    DIGITS = auto()
    CODED_RANKS = auto()  # which is right only once codes decide its comparisons


METHODS = (Method.RANKS, Method.COUNTS, Method.DIGITS)


def find_sorts(function: FuncOp) -> list[SortOp]:
    """Returns the sorts of secret values."""
    secrets = secret_values(function)
    return [op for op in only_generic(function).body.block.ops if isinstance(op, SortOp) and op.value in secrets]


def lower_sorts(
    function: FuncOp, specs: Sequence[Spec], preferred: Method, may_need_codes: bool
) -> tuple[Method, ...] | CapacityError:
    """Returns the method that each sort took: the preferred one, wherever that is possible and within the limit."""
    block, secrets = only_generic(function).body.block, secret_values(function)
    builder, live = SortBuilder(secrets, all_intervals(function, specs)), find_live_elements(block, secrets)
    lattices, methods = Lattices(builder), []
    for op in find_sorts(function):
        builder.block, builder.location = Block(), location_of(op)
        count = shape_of(op.value.type)[-1]
        positions = np.flatnonzero(live[op.result].reshape(-1, count).any(axis=0) | (count == 1))
        positions = positions if len(positions) else np.zeros(1, int)
        ratio = lattices.find(op.value) if is_float(op.value.type) else None
        ratio = None if ratio and ratio.denominator else ratio
        sort = _Sort(builder, ratio.numerator if ratio else op.value, positions, bool(op.indices))
        if not (feasible := [each for each in (preferred, *METHODS) if sort.is_possible(each)]):
            return sort.refuse_size(op)
        is_coded = may_need_codes and feasible[0] is Method.RANKS and sort.gains_from_codes
        methods.append(Method.CODED_RANKS if is_coded else feasible[0])
        found = sort.emit(methods[-1])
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

    def __init__(self, builder: SortBuilder, value: SSAValue, positions: Array, gives_indices: bool) -> None:
        self.builder, self.positions, self.gives_indices = builder, positions, gives_indices
        self.value = value if is_float(value.type) else emit_cast(builder, value, i64)
        self.count, (self.low, self.high) = shape_of(value.type)[-1], builder.bounds(self.value)
        trail = Trails(builder.secrets, builder.intervals).follow(self.value)
        self.sign = trail.sign * trail.is_from_argument  # 1 for an argument's elements, -1 for their negatives, or 0

    @property
    def gains_from_codes(self) -> bool:
        """Whether it is of an argument whose differences would not do: floats have near ties, and integers may wrap."""
        return bool(self.sign) and (is_float(self.value.type) or self.high - self.low >= 2.0**62)

    def is_possible(self, method: Method) -> bool:
        """Tells whether the method applies, and is within its limit."""
        size, span = math.prod(shape_of(self.value.type)), self.high - self.low
        if method is Method.RANKS:
            return size * self.count <= RANKED_PAIRS
        if self.gives_indices or is_float(self.value.type) or not 0 < span < EXACT:
            return False
        if method is Method.COUNTS:
            return size * span <= COUNTED_PAIRS and size // self.count * len(self.positions) * span <= COUNTED_PAIRS
        is_worthwhile = _FEW < self.count < MAX_TABLE_SIZE and span > _FEW and len(self.positions) <= _MOST_BY_DIGITS
        return self.sign > 0 and is_worthwhile and 2 * size * choose_base(self.low, self.high) <= COUNTED_PAIRS // 2

    def emit(self, method: Method) -> SSAValue:
        if method is Method.DIGITS:
            return select_by_digits(self.builder, self.value, self.positions)
        if method is Method.RANKS and is_float(self.value.type):
            return self._select_computed_floats()
        return self._emit_by_counts() if method is Method.COUNTS else self._emit_by_ranks(method is Method.CODED_RANKS)

    def refuse_size(self, op: SortOp) -> CapacityError:
        pairs = math.prod(shape_of(self.value.type)) * self.count
        cause = f"ranking {self.count:,} elements takes {pairs:,} comparisons here, and the limit is {RANKED_PAIRS:,}"
        way_out = "Take fewer elements at a time."
        if not self.gives_indices:
            way_out += " Or round them to integers of a smaller range before encrypting: those are counted instead."
        return CapacityError(cause, way_out, location_of(op))

    def _emit_by_counts(self) -> SSAValue:
        builder, steps = self.builder, np.arange(int(self.low), int(self.high))
        above = builder.sum(builder.test("gt", builder.spread(self.value, -1, len(steps)), builder.integers(steps)), -2)
        enough = builder.integers((self.count - 1 - self.positions)[:, None])
        exceeds = builder.test("gt", builder.spread(above, -2, len(self.positions)), enough)
        return builder.arithmetic("add", builder.sum(exceeds, -1), builder.integers(self.low))

    def _emit_by_ranks(self, is_coded: bool) -> SSAValue:
        builder, wanted = self.builder, self.positions[:, None]
        ranks = builder.assume(builder.sum(self._compare_pairs(is_coded), -2), 0, self.count - 1)
        ranks = builder.spread(ranks, -2, len(self.positions))
        if is_float(self.value.type) and not self.gives_indices:
            # Steps flatten the noise in a rank, where a table would pass it on, to be multiplied by the values.
            hits = builder.arithmetic("sub", builder.is_under(ranks, wanted + 1), builder.is_under(ranks, wanted))
        else:
            hits = builder.test("eq", ranks, builder.integers(wanted))
        labels = range(len(shape_of(hits.type)))
        if self.gives_indices:
            indices = builder.contract(
                [hits, builder.integers(np.arange(self.count))], [labels, labels[-1:]], labels[:-1]
            )
            return builder.assume(indices, 0, self.count - 1)
        factors = [emit_cast(builder, hits, element_of(self.value.type)), self.value]
        values = builder.contract(factors, [labels, [*labels[:-2], labels[-1]]], labels[:-1])
        return values if is_float(values.type) else builder.assume(values, self.low, self.high)

    def _compare_pairs(self, is_coded: bool) -> SSAValue:
        """Returns whether the element of each row comes before that of each column."""
        builder, is_earlier = self.builder, np.tri(self.count, k=-1, dtype=int).T
        row, column = builder.spread(self.value, -1, self.count), builder.spread(self.value, -2, self.count)
        if is_coded:
            # Codes give both of these at once.
            ties = builder.arithmetic("mul", builder.test("eq", column, row), builder.integers(is_earlier))
            return builder.arithmetic("add", builder.test("gt", column, row), ties)
        lead = builder.arithmetic("sub", column, row)
        return builder.test("gt", builder.arithmetic("add", lead, builder.integers(is_earlier)), builder.integers(0))

    def _select_computed_floats(self) -> SSAValue:
        """Takes position k as the sum of the elements with ranks under k + 1, less the sum of those under k.

        Near ties may blend a rank, or go round in a circle. A rank that is clearly under one of the two limits and not
        the other still belongs to an element that only near ties part from position k. So it is enough to check that
        these comparisons are clear, and that as many ranks are under each limit as it says.
        """
        builder, limits = self.builder, np.setdiff1d([self.positions, self.positions + 1], 0)
        ranks = builder.spread(self._rank_computed_floats(), -2, len(limits))
        is_under = builder.is_under(ranks, limits[:, None])
        # A count that is assumed to be 1 is checked with the near ties, as long as a result depends on it.
        one = builder.assume(builder.arithmetic("sub", builder.sum(is_under, -1), builder.integers(limits - 1)), 1, 1)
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
            return builder.assume(builder.arithmetic("add", found, builder.integers(middle)), 0, self.count - 1)
        if not np.isfinite([self.low, self.high]).all():
            return found
        ends = (builder.constant(np.asarray(end), element) for end in (self.low, self.high))
        return builder.elementwise(AssumeOp.name, [found, *ends], properties={"proven": UnitAttr()})

    def _rank_computed_floats(self) -> SSAValue:
        """Asks of each pair whether its earlier element is the greater, so that both its places give one answer."""
        builder, element, is_earlier = self.builder, element_of(self.value.type), np.tri(self.count, k=-1, dtype=int).T
        lead = builder.arithmetic(
            "sub", builder.spread(self.value, -2, self.count), builder.spread(self.value, -1, self.count)
        )
        turned = builder.arithmetic("mul", lead, builder.constant(signs := 1 - 2 * is_earlier, element))
        beats = builder.elementwise(BeatsOp.name, [turned, builder.constant(np.zeros(()), element)], i1)
        signed = builder.arithmetic("mul", emit_cast(builder, beats, i64), builder.integers(signs))
        return builder.arithmetic("add", builder.sum(signed, -2), builder.integers(is_earlier.sum(0)))
