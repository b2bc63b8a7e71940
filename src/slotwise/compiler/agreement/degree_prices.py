"""Predicts the time of a skeleton for a choice of degrees, before it has layouts.

Its ops are priced as the layout search prices them, as if every ciphertext were full, in the smallest ring that seems
to hold its depth.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from xdsl.ir import Operation, SSAValue

from slotwise.compiler.agreement.write_fits import MOST_WITH_JUNK
from slotwise.compiler.analysis.linear_ops import takes_level
from slotwise.compiler.approximate.curves import Skeleton
from slotwise.compiler.costs.op_prices import OpPrices, make_op_prices
from slotwise.compiler.costs.sketch import KernelCounts, Sketch
from slotwise.compiler.ir.dialects.functions import secret_values
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.fhe.approximant import Stage
from slotwise.fhe.parameters import MAX_LOG_QP, Ring
from slotwise.fhe.target import Target

# As a rule:
_LEVEL_BITS, _SPARE_LEVELS = 32, 3  # the spare ones are for the results and for the special primes
_KEPT_DEPTH = 12  # of a curve that is not fitted to the samples
_LONGEST_SERIES = 6  # in levels


def count_fit_levels(degree: int) -> int:
    """Returns the depth of a unit's fit. The lead of one whose degree is a power of two takes no level."""
    return (degree - 1).bit_length()


class DegreePrices:
    def __init__(self, skeleton: Skeleton, target: Target) -> None:
        self._skeleton, self._target, self._secrets = skeleton, target, secret_values(skeleton.function)
        self._ops = [op for op in skeleton.ops if op.results[0] in self._secrets]
        self._levels = {op: int(takes_level(op, self._secrets)) for op in self._ops}
        self._sizes = {op: math.prod(shape_of(op.results[0].type)) for op in self._ops}
        self._terms = {op: math.prod(op.sizes) for op in self._ops if isinstance(op, ContractOp)}
        self._among_junk = {curve for _, _, curve in skeleton.paired_extremes.values()}
        self._prices: dict[int, OpPrices] = {}

    def predict_ms(self, degrees: Mapping[Operation, int]) -> float:
        levels = self._levels | dict.fromkeys(self._skeleton.curves, _KEPT_DEPTH)
        levels |= {op: count_fit_levels(degree) for op, degree in degrees.items()}
        masks = {op for op, degree in degrees.items() if degree > MOST_WITH_JUNK and op in self._among_junk}
        depths: dict[SSAValue, int] = {}
        for op in self._ops:
            depths[op.results[0]] = max(depths.get(each, 0) for each in op.operands) + levels[op] + (op in masks)
        prices = self._find_prices(max(depths.values()))
        ms, slots = 0.0, prices.target.ring.slots
        for op in self._ops:
            count, depth = -(-self._sizes[op] // slots), depths[op.results[0]]
            if isinstance(op, ContractOp):
                ms += prices.price(_sketch_contract, -(-self._terms[op] // slots), count, depth).ms
            elif levels[op]:
                ms += prices.price(_sketch_series, levels[op], count, depth - levels[op]).ms
        return ms

    def _find_prices(self, depth: int) -> OpPrices:
        if depth not in self._prices:
            largest, bits = self._target.ring.degree, (depth + _SPARE_LEVELS) * _LEVEL_BITS
            degree = next((each for each, most in MAX_LOG_QP.items() if bits <= most and each <= largest), largest)
            self._prices[depth] = make_op_prices(replace(self._target, ring=Ring(degree)), depth)
        return self._prices[depth]


def _sketch_contract(sketch: Sketch, diagonals: int, outputs: int, depth: int) -> None:
    steps = math.sqrt(diagonals * outputs)
    counts = KernelCounts(steps, outputs, rotations=steps, diagonals=diagonals, outputs=outputs, levels=1)
    sketch.add_kernel(counts, depth)


def _sketch_series(sketch: Sketch, levels: int, count: int, depth: int) -> None:
    if levels == 1:
        sketch.add_squares(depth + 1, count, count)
        sketch.add_level(depth + 1, count)
        return
    for start in range(0, levels, _LONGEST_SERIES):
        stage = Stage(np.full(1 << min(levels - start, _LONGEST_SERIES), 0.5))
        sketch.add_polynomial([stage], depth + start, count, chebyshev=True)
