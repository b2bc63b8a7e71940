"""Rewrites the comparisons and roundings of floats that come from integers as comparisons of integers, which are exact.

It works in place, on a function in normal form. `n / 10_000 > 0.5` becomes `n > 5000`, and `a / 4 > b / 3` becomes
`3 * a - 4 * b > 0`. One whose operands have no known gap stays a comparison of floats.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from xdsl.dialects.builtin import IntegerAttr, UnitAttr, f64, i1, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.base.arrays import Array, element_numbers, peak
from slotwise.compiler.analysis.intervals import all_intervals
from slotwise.compiler.analysis.ranges import Arguments
from slotwise.compiler.approximate.domains import estimate_ranges
from slotwise.compiler.approximate.integer_builder import EXACT, IntegerBuilder
from slotwise.compiler.approximate.lattices import Lattices, Ratio
from slotwise.compiler.approximate.separate_variables import MAX_JUMPS
from slotwise.compiler.approximate.staircases import IntegerFunction, Staircase
from slotwise.compiler.ingest.deferred_ops import lower_deferred_ops
from slotwise.compiler.ir.building.builder import ON_SECRETS
from slotwise.compiler.ir.building.decisions import find_decisions
from slotwise.compiler.ir.building.folding import constant_of, remove_dead
from slotwise.compiler.ir.dialects.arith import CmpfOp, cast_between
from slotwise.compiler.ir.dialects.functions import locate_errors_at, only_generic, secret_values
from slotwise.compiler.ir.dialects.nonlinear import AssumeOp, LookupOp
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import (
    dtype_of,
    element_of,
    is_float,
    location_of,
    shape_of,
    to_dense_attribute,
)
from slotwise.compiler.ir.evaluate.elementwise import RELATIONS, ROUNDINGS
from slotwise.specs import Spec

_MAX_STEPS = 1 << 24  # of a lattice, within a value's range
_MAX_FLIPS = 16  # of a comparison that no table holds
_TABLE_SIZE = 256  # up to which a table is cheaper than a comparison for each jump
_BEYOND_SAMPLES = 0.03  # of a range: a little more than a curve's domain reaches past it


def make_decisions_exact(
    function: FuncOp, specs: Sequence[Spec], samples: Sequence[Arguments], tolerance: float
) -> None:
    """Rewrites the function's decisions, and lowers the ops that were kept as written for their sake."""
    block = only_generic(function).body.block
    if decisions := find_decisions(block, secret_values(function)):
        rewriter = _DecisionRewriter(function, specs, samples, tolerance)
        for op in decisions:
            with locate_errors_at(op):
                rewriter.rewrite(op)
        remove_dead(block)
    lower_deferred_ops(block, secret_values(function))


class _DecisionRewriter:
    """Replaces one comparison or rounding at a time, in the program's order."""

    def __init__(self, function: FuncOp, specs: Sequence[Spec], samples: Sequence[Arguments], tolerance: float) -> None:
        self.has_samples, self.tolerance = bool(samples), tolerance
        self.ranges_of = partial(estimate_ranges, function, specs, samples)
        self.builder = IntegerBuilder(secret_values(function), all_intervals(function, specs))
        self.lattices = Lattices(self.builder)
        self.wholes: set[SSAValue] = set()  # the floats that hold an integer, with no rounding on the way
        self._unmarked = only_generic(function).body.block.first_op

    def rewrite(self, op: Operation) -> None:
        builder, element = self.builder, element_of(op.results[0].type)
        builder.location = location_of(op)
        self._mark_wholes(op)
        if value := self._rewrite_function(op) or self._rewrite_on_lattice(op):
            if element_of(value.type) != element:
                value = builder.elementwise(cast_between(i64, element, False), [value], element)
            value = builder.gather([value], element_numbers(shape_of(value.type)), op.results[0].type)
            op.results[0].replace_all_uses_with(value)
        self._mark_wholes(op)

    def _mark_wholes(self, end: Operation) -> None:
        """Moves the new ops before `end`, and extends `wholes` as far as that."""
        first, self._unmarked = self._unmarked, end
        if first is end:
            first = self.builder.block.first_op or end
        Rewriter.inline_block(self.builder.block, InsertPoint.before(end))
        self.builder.block, op = Block(), first
        while op and op is not end:
            result = op.results[0]
            if (constant := constant_of(result)) is not None:
                is_whole = is_float(result.type) and bool(
                    (np.isfinite(constant) & (constant == np.rint(constant))).all()
                )
            else:
                is_ring = op.name in ON_SECRETS or isinstance(op, GatherOp | ContractOp)
                is_whole = is_ring and all(each in self.wholes or not is_float(each.type) for each in op.operands)
            self.wholes.update([result] if is_whole and is_float(result.type) else [])
            op = op.next_op

    def _rewrite_function(self, op: Operation) -> SSAValue | None:
        """Rewrites a decision that depends on one integer, by where NumPy's own result jumps."""
        builder = self.builder
        if not (function := IntegerFunction.find(op, self.wholes)):
            return None
        integers = [each for each in map(self._to_integer, function.variables) if each]
        if len(integers) < len(function.variables):
            return None
        n = builder.gather(integers, function.index)
        low, high = builder.bounds(n)
        stairs = self._find_staircase(function, low, high)
        if not stairs and self.has_samples and op.name in ROUNDINGS:
            self._mark_wholes(op)
            ends = np.ravel([*self.ranges_of(set(function.variables)).values()])
            ends = np.append(ends, 0) if function.index.min() < 0 else ends
            low, high = np.floor(ends.min()), np.ceil(ends.max())
            operands = [n, builder.integers(low), builder.integers(high)]
            n = builder.elementwise(AssumeOp.name, operands, properties={"sampled": UnitAttr()})
            stairs = self._find_staircase(function, low, high)
        if not stairs:
            return None
        rows = np.concatenate([stairs.base[..., None], stairs.thresholds, stairs.heights], axis=-1)
        count, first = stairs.heights.shape[-1], (0,) * stairs.base.ndim
        if count > 2 and high - low < _TABLE_SIZE and (rows == rows[first]).all():
            return self._emit_table(n, Staircase(*(each[first] for each in stairs)), low, high, op.name in ROUNDINGS)
        if op.name in ROUNDINGS:
            return self._emit_count(n, stairs)
        return self._emit_flips(n, stairs) if count <= _MAX_FLIPS else None

    def _to_integer(self, whole: SSAValue) -> SSAValue | None:
        if not is_float(whole.type):
            n = self.builder.cast_to_i64(whole, unsigned=dtype_of(whole.type).kind in "bu")
            return n if self.builder.bounds(n) == self.builder.bounds(whole) else None
        ratio = self.lattices.find(whole)
        return self.builder.scale(ratio.numerator, int(ratio.step)) if ratio and ratio.step < EXACT else None

    def _find_staircase(self, function: IntegerFunction, low: float, high: float) -> Staircase | None:
        """Finds the jumps. With samples, an argument may lie beyond its range, and a curve must be left to notice."""
        if not -EXACT < low <= high < EXACT:
            return None
        for margin in (math.ceil(_BEYOND_SAMPLES * (high - low + 1)), 0) if self.has_samples else (0,):
            first, last = math.ceil(low) - margin, math.floor(high) + margin
            if (stairs := function.find_staircase(first, last)) and stairs.heights.shape[-1] <= MAX_JUMPS:
                if stairs.heights.size or not self.has_samples:
                    return stairs
                flips = np.where(stairs.base, -1, 1)
                ends = np.broadcast_to([first - 1, last], (*flips.shape, 2))
                return Staircase(stairs.base + flips, ends, flips[..., None] * [-1, 1])
        return None

    def _emit_table(self, n: SSAValue, stairs: Staircase, low: float, high: float, is_number: bool) -> SSAValue:
        points = np.arange(math.ceil(low), math.floor(high) + 1)
        table = stairs.base + (points[:, None] > stairs.thresholds) @ stairs.heights
        properties = {"table": to_dense_attribute(table), "start": IntegerAttr(int(points[0]), i64)}
        return self.builder.elementwise(LookupOp.name, [n], i64 if is_number else i1, properties)

    def _emit_flips(self, n: SSAValue, stairs: Staircase) -> SSAValue:
        """Emits a bit that changes at each threshold."""
        builder, base, thresholds = self.builder, stairs.base, np.moveaxis(stairs.thresholds, -1, 0)
        if not len(thresholds):
            return builder.constant(base, i1)
        negated, base = bool(base.all()), base * (not base.all())
        if len(thresholds) == 2 and (np.diff(thresholds, axis=0) == 1).all() and stairs.heights.all():
            bits = [builder.compare("ne" if negated else "eq", n, builder.integers(thresholds[1]))]
        else:
            relations = ["le" if negated else "gt", *["gt"] * (len(thresholds) - 1)]
            bits = [builder.compare(how, n, builder.integers(t)) for how, t in zip(relations, thresholds, strict=True)]
        bits += [builder.constant(np.asarray(base), i1)] if base.any() else []
        while len(bits) > 1:
            bits = [*bits[2:], builder.elementwise("arith.xori", bits[:2])]
        return bits[0]

    def _emit_count(self, n: SSAValue, stairs: Staircase) -> SSAValue:
        if not stairs.heights.size:
            return self.builder.integers(stairs.base)
        spread = self.builder.spread(n, -1, stairs.heights.shape[-1])
        return self._sum_heights(self.builder.compare("gt", spread, self.builder.integers(stairs.thresholds)), stairs)

    def _sum_heights(self, passed: SSAValue, stairs: Staircase) -> SSAValue:
        builder = self.builder
        terms = builder.arithmetic("mul", builder.cast_to_i64(passed, True), builder.integers(stairs.heights))
        return builder.arithmetic("add", builder.sum(terms, -1), builder.integers(stairs.base))

    def _rewrite_on_lattice(self, op: Operation) -> SSAValue | None:
        """Rewrites a decision on several integers, as it would come out on paper."""
        relation = op.relation[-2:] if isinstance(op, CmpfOp) else "gt"
        ratios = [self.lattices.find(each) for each in op.operands]
        varying = [place for place, each in enumerate(op.operands) if constant_of(each) is None]
        first, last = ratios[0], ratios[-1]
        difference = first if len(ratios) == 1 else first and last and self.lattices.subtract(first, last)
        if relation not in RELATIONS or (difference and self._is_exact_as_floats(op, difference)):
            return None
        if len(varying) == 1 and (ratio := ratios[varying[0]]) and not ratio.denominator:
            return self._rewrite_quotient(op, varying[0], ratio) if self._is_coarse(ratio.numerator) else None
        if difference and op.name in ROUNDINGS:
            return self._round_ratio(op, difference)
        if difference and self._is_coarse(difference.numerator):
            return self.builder.compare(relation, difference.numerator, self.builder.integers(0))
        return None

    def _is_exact_as_floats(self, op: Operation, difference: Ratio) -> bool:
        """Tells whether to leave a maximum in floats, where it is cheaper, since the tolerance resolves the lattice."""
        kinked = op.name not in ROUNDINGS and not self.lattices.kinked.isdisjoint(op.operands)
        return kinked and not difference.denominator and difference.step > self.tolerance

    def _is_coarse(self, numerator: SSAValue) -> bool:
        low, high = self.builder.bounds(numerator)
        return high - low <= _MAX_STEPS

    def _rewrite_quotient(self, op: Operation, place: int, ratio: Ratio) -> SSAValue | None:
        """Rewrites the decision as a function of the numerator, whose quotient is then rounded only once."""
        if max(ratio.step.as_integer_ratio()) >= EXACT:
            return None
        builder, old = self.builder, op.operands[place]
        times, over = (builder.constant(np.asarray(float(each)), f64) for each in ratio.step.as_integer_ratio())
        n = builder.elementwise("arith.sitofp", [ratio.numerator], f64)
        op.operands[place] = builder.arithmetic("div", builder.arithmetic("mul", n, times), over)
        self._mark_wholes(op)
        value = self._rewrite_function(op)
        op.operands[place] = old
        return value

    def _round_ratio(self, op: Operation, ratio: Ratio) -> SSAValue | None:
        """Counts the thresholds that `a / b` has passed: `a / b > k / 2` is `2 * a > k * b`."""
        builder, rounded, (low, high) = self.builder, ROUNDINGS[op.name], self.builder.bounds(op.operands[0])
        if not (ratio.denominator and high - low < MAX_JUMPS and max(ratio.step.as_integer_ratio()) < _MAX_STEPS):
            return None
        doubles = np.arange(math.floor(2 * low) - 1, math.ceil(2 * high) + 2)
        below, at, above = (rounded(doubles / 2 + side) for side in (-0.25, 0, 0.25))
        jumps, (times, over) = below != above, ratio.step.as_integer_ratio()
        if peak(doubles) * over >= _MAX_STEPS:
            return None
        a, b = (builder.spread(each, -1, int(jumps.sum())) for each in (ratio.numerator, ratio.denominator))
        limits = builder.arithmetic("mul", b, builder.integers(doubles[jumps] * over))
        lead = builder.arithmetic("sub", builder.scale(a, 2 * times), limits)
        if not jumps.any() or not self._is_coarse(lead):
            return None
        thresholds: Array = -(at == above)[jumps].astype(int)
        passed = builder.compare("gt", lead, builder.integers(thresholds))
        return self._sum_heights(passed, Staircase(below[0], thresholds, np.ones(len(thresholds))))
