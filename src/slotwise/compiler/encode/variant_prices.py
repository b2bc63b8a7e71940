"""Prices a variant before it has polynomials or layouts, which take too long to find for each.

Its ops are sketched as if every ciphertext were full, and the sketch is priced as any other, upload included. A curve
is sketched by the width of its argument's range, so no price depends on a threshold.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from slotwise.base.arrays import compact, peak
from slotwise.compiler.analysis.intervals import Interval, all_intervals
from slotwise.compiler.analysis.linear_ops import is_read_through, takes_level
from slotwise.compiler.approximate.approximate import prepare_for_curves
from slotwise.compiler.approximate.curves import Curve, Kink, Skeleton
from slotwise.compiler.approximate.demands import Demands
from slotwise.compiler.approximate.domains import MAX_TABLE_SIZE, prove_intervals
from slotwise.compiler.approximate.isolate_curves import isolate_curves
from slotwise.compiler.approximate.polynomial_fits import MAX_POINTS
from slotwise.compiler.costs.sketch import KernelCounts, Sketch
from slotwise.compiler.ir.dialects.functions import kept_arguments, secret_values
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.layout.small_queries import find_small_queries
from slotwise.compiler.parameters.estimates import estimate_price
from slotwise.compiler.parameters.requirements import RoughRequirement
from slotwise.fhe.approximant import Stage
from slotwise.fhe.modulus_chain import smallest_prime_bits
from slotwise.fhe.parameters import MAX_LOG_QP, Ring
from slotwise.fhe.target import Target

# Typical depths, in levels:
_SMOOTH_DEPTH = 6
_STEP_DEPTH = 4  # beyond the bits of its range over its gap
_STAGE_DEPTH = 4  # of each series in a composition
_MOST_SAMPLED_BITS = 12  # of a range over a gap, where samples narrow what is proven
_MOST_BITS = 26  # that a composition resolves


def estimate_variant(function: FuncOp, demands: Demands, target: Target) -> float:
    """Returns a variant's price in the smallest ring that seems to hold it, or infinity if there is none."""
    function, is_real = prepare_for_curves(function, demands), target.scheme == "ckks"
    before = all_intervals(function, demands.specs)
    skeleton = isolate_curves(function, is_real, before, ())
    intervals = prove_intervals(skeleton, demands.specs, before)
    guesses = (
        (op, _guess_stages(skeleton.curves[op], intervals[op.operands[0]], demands, is_real)) for op in skeleton.curves
    )
    if len(stages := {op: each for op, each in guesses if each}) < len(skeleton.curves):
        return math.inf
    largest = max(1, *(peak(intervals[each].magnitude()) for each in skeleton.results))
    largest = min(largest, 2.0**_MOST_SAMPLED_BITS) if is_real and demands.samples else largest
    requirement = RoughRequirement(largest, largest / demands.tolerance**0.5)
    for degree in (each for each in MAX_LOG_QP if each <= target.ring.degree and largest < math.inf):
        ring = Ring(degree, full=not is_real or (target.library.real_ring and degree < target.ring.degree))
        sketch = _Sketcher(replace(target, ring=ring), skeleton, stages).run()
        if sketch.target.bootstraps or sketch.depth * smallest_prime_bits(ring) <= sketch.target.budget:
            price, bits = estimate_price(sketch, requirement, ring.slots)
            if 0 < bits <= sketch.target.budget:
                return price
    return math.inf


def _guess_stages(curve: Curve, argument: Interval, demands: Demands, is_real: bool) -> list[Stage]:
    """Returns series of about the degrees that the curve will have, or none if it is out of reach."""
    width = max(2 * peak(compact(argument.high) / 2 - compact(argument.low) / 2), 1e-9)
    if not is_real or (curve.of_integers and not curve.is_step and width < MAX_POINTS):
        return [Stage(np.full(int(width) + 1, 0.5))] if width < MAX_TABLE_SIZE else []
    if not (curve.is_step or curve.is_sharp or isinstance(curve.exact, Kink)):
        return [] if curve.of_integers and not demands.samples else [Stage(np.full(1 << _SMOOTH_DEPTH, 0.5))]
    bits = max(math.log2(width / (1 if curve.of_integers else demands.tolerance)), 1)
    if (bits := min(bits, _MOST_SAMPLED_BITS) if demands.samples and not curve.of_integers else bits) > _MOST_BITS:
        return []
    is_jump = curve.is_step or curve.of_integers or "comparison" in curve.name
    whole, rest = divmod(max(round(bits) + (_STEP_DEPTH if is_jump else -2), 2), _STAGE_DEPTH)
    depths = [_STAGE_DEPTH] * whole + [rest] * bool(rest)
    return [Stage(np.arange(1 << depth) % 2 / 2, source) for source, depth in enumerate(depths)]


class _Sketcher:
    """Sketches a skeleton's ops from their sizes alone, given the stages of each curve."""

    def __init__(self, target: Target, skeleton: Skeleton, stages: Mapping[Operation, Sequence[Stage]]) -> None:
        self.sketch, self.skeleton, self.stages = Sketch(target), skeleton, stages
        self.slots, self.secrets = target.ring.slots, secret_values(skeleton.function)
        self.depths: dict[SSAValue, int] = {}
        arguments = skeleton.function.args
        self.kept = {arguments[number] for number in kept_arguments(skeleton.function)}
        self.queries = find_small_queries(arguments, self.kept)

    def run(self) -> Sketch:
        for argument in (each for each in self.skeleton.function.args if each in self.secrets):
            self.sketch.add_inputs(self._count(_size(argument)), argument in self.kept)
        for op in (op for op in self.skeleton.ops if op.results[0] in self.secrets):
            depth = max(self.depths.get(each, 0) for each in op.operands)
            self.depths[op.results[0]] = depth + self._add(op, depth, self._count(_size(op.results[0])))
        for result in self.skeleton.results:
            self.sketch.add("decrypt", self.depths.get(result, 0), self._count(_size(result)))
        return self.sketch

    def _count(self, elements: int) -> int:
        return -(-elements // self.slots)

    def _add(self, op: Operation, depth: int, count: int) -> int:
        """Adds an op whose result takes so many ciphertexts, and returns the levels that it spends."""
        sketch = self.sketch
        if op in self.stages:
            part = Sketch(sketch.target)
            part.add_polynomial(self.stages[op], depth, count, chebyshev=sketch.target.scheme == "ckks")
            self.sketch = Sketch.join(sketch.target, [sketch, part])
            return max(part.depth - depth, 0)
        if isinstance(op, GatherOp):
            return 0 if is_read_through(op) else self._add_gather(op, depth, count)
        if isinstance(op, ContractOp):
            return self._add_contract(op, depth, count)
        if not takes_level(op, self.secrets):
            sketch.add("add", depth, count)
            return 0
        if self.secrets.issuperset(op.operands):
            sketch.add_squares(depth + 1, count, count)
        else:
            sketch.add_weights(depth + 1, count)
        sketch.add_level(depth + 1, count)
        return 1

    def _add_gather(self, op: GatherOp, depth: int, count: int) -> int:
        """A slice of whole ciphertexts is free, and so is a tensor that repeats. A client packs a small broadcast."""
        sources = sum(map(_size, op.sources))
        copies = math.log2(max(min(_size(op.result) / sources, self.slots), 1))
        is_packed = isinstance(op.sources[0].owner, Block) and _size(op.result) <= self.slots
        if copies and (
            is_packed or (op.index.size % sources == 0 and not np.ptp(op.index.reshape(-1, sources), 0).any())
        ):
            return 0
        if copies and op.sources[0] in self.queries:
            self.sketch.add_inputs(min(sources, count) - 1, is_kept=False)
            return 0
        self._add_rotations(depth, count * copies if copies else (count == 1) / 2)
        return int(copies > 0 and count > 1)

    def _add_contract(self, op: ContractOp, depth: int, count: int) -> int:
        points, levels = self._count(math.prod(op.sizes)), int(len(op.factors) == 2)
        if levels and self.secrets.issuperset(op.factors):
            self.sketch.add_squares(depth + 1, points, count)
        elif levels:
            self.sketch.add_weights(depth + 1, points)
        self.sketch.add("add", depth + levels, points)
        self.sketch.add_level(depth + levels, count * levels)
        folds = math.log2(max(min(math.prod(op.sizes), self.slots * count) / _size(op.result), 1))
        self._add_rotations(depth + levels, count * folds + levels * math.sqrt(points))
        return levels

    def _add_rotations(self, depth: int, count: float) -> None:
        shifts = frozenset(range(1, 1 + min(math.ceil(count), self.slots.bit_length())))
        self.sketch.add_kernel(KernelCounts(rotations=count, outputs=math.ceil(count), giant_shifts=shifts), depth)


def _size(value: SSAValue) -> int:
    return math.prod(shape_of(value.type))
