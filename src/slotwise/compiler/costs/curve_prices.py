"""Predicts the time of a function for a choice of polynomials, before it has layouts.

Its ops are priced as the layout search prices them, as if every ciphertext were full, in the smallest ring that seems
to hold its depth. So a level costs what it adds to every other op, and most of all where it needs the next ring.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from slotwise.compiler.analysis.linear_ops import takes_level
from slotwise.compiler.costs.op_prices import OpPrices, make_op_prices
from slotwise.compiler.costs.sketch import KernelCounts, Sketch
from slotwise.compiler.ir.dialects.functions import secret_values
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.fhe.approximant import Approximant, Stage
from slotwise.fhe.parameters import MAX_LOG_QP, Ring
from slotwise.fhe.target import Target

# Typical values, for want of the true ones:
_LEVEL_BITS = 34
_SPARE_LEVELS = 3  # for the results and for the special primes


class CurvePrices:
    """Prices the function of a skeleton, whose ops are in its own block."""

    def __init__(self, function: FuncOp, target: Target) -> None:
        self._target, secrets = target, secret_values(function)
        self._ops = [op for op in function.body.block.ops if secrets.intersection(op.results)]
        self._levels = {op: int(takes_level(op, secrets)) for op in self._ops}
        self._sizes = {op: math.prod(shape_of(op.results[0].type)) for op in self._ops}
        self._terms: dict[Operation, int] = {op: math.prod(op.sizes) for op in self._ops if isinstance(op, ContractOp)}
        self._prices: dict[int, OpPrices] = {}

    def predict_ms(self, series: Mapping[Operation, tuple[Stage, ...]]) -> float:
        """Returns the time, given the stages of each curve."""
        levels = self._levels | {op: Approximant(stages, np.zeros(0)).depth for op, stages in series.items()}
        depths: dict[SSAValue, int] = {}
        for op in self._ops:
            depths[op.results[0]] = max(depths.get(each, 0) for each in op.operands) + levels[op]
        prices = self._find_prices(max(1, *depths.values()))
        ms, slots = 0.0, prices.target.ring.slots
        for op in self._ops:
            count, depth = -(-self._sizes[op] // slots), depths[op.results[0]]
            if op in series:
                ms += prices.price(Sketch.add_polynomial, series[op], depth - levels[op], count, True).ms
            elif op in self._terms:
                ms += prices.price(_sketch_contract, -(-self._terms[op] // slots), count, depth).ms
            elif levels[op]:
                ms += prices.price(_sketch_product, count, depth).ms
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


def _sketch_product(sketch: Sketch, count: int, depth: int) -> None:
    sketch.add_squares(depth, count, count)
    sketch.add_level(depth, count)
