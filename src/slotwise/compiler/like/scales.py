"""Chooses the CKKS scales of a circuit whose primes, inputs and outputs are given.

In bits, every op relates its scales linearly: a product adds them, and a rescale takes a prime off. That leaves free
the scale of each plaintext factor, and of each upscale and bootstrap. The error is a sum of exponentials of all those,
with the weights of a `Sensitivity`, and so is convex. This finds its least value at which the modulus holds everything.

Values share a scale if they have one position and reach the same results. So a witness can be brought to its old scale
while the results keep theirs.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.linalg import null_space
from scipy.optimize import LinearConstraint, minimize
from scipy.special import logsumexp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from slotwise.base.arrays import Array
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.functions import terminator
from slotwise.compiler.ir.dialects.interface import Interface
from slotwise.compiler.ir.dialects.rlwe_types import state_of
from slotwise.compiler.like.levels import LevelPlacement
from slotwise.compiler.parameters.ckks_bootstrapping import find_least_span
from slotwise.compiler.parameters.ckks_sensitivity import Sensitivity, position_of
from slotwise.compiler.parameters.retyping import is_factor, typed_values
from slotwise.executable import CiphertextState, ClientSpec
from slotwise.fhe import noise
from slotwise.fhe.bootstrapping import BootstrapDesign
from slotwise.fhe.parameters import MAX_PRIME_BITS

_LEAST_BITS, _MOST_BITS = 2.0, 200.0  # of a scale. The least is also that of an upscale's ratio.
_NEGLIGIBLE = 1e-7  # bits
_ROUNDING = 2.0**-47  # bits, by which a product of scales may miss. Each miss is a relative error of the values.
_MARGIN = 0.01  # bits, for a bound that the solver meets only nearly

_Row = tuple[tuple[int, int], ...]  # the numbers of some scales, each with its power in a product


class OutputTarget(NamedTuple):
    """The level and the scale at which the old clients decode one output."""

    state: CiphertextState  # with the scale that it must have before its factor
    reach: float  # its magnitude, in tolerances


class Scales(NamedTuple):
    """The scale of each value under one placement."""

    error: float  # predicted, in tolerances
    values: Mapping[SSAValue, float]
    raised: Mapping[int, float]  # for each output that no free scale leads to, the one that it must be upscaled to


class ScaleSolver:
    """The relations among the scales of one lowering, to be solved for any placement."""

    def __init__(
        self,
        function: FuncOp,
        spec: ClientSpec,
        weights: Sensitivity,
        magnitudes: Mapping[SSAValue, float],
        output_targets: Sequence[OutputTarget],
    ) -> None:
        self._spec, self._weights, self._numbers = spec, weights, _number_scales(function)
        self._count, numbers, ops = max(self._numbers.values()) + 1, self._numbers, rlwe.encrypted_ops(function)
        self._members = defaultdict[Hashable, set[_Row]](set)  # the scales or ratios that share each weight
        self._loads = defaultdict[tuple[int, int], float](lambda: 1.0)  # the magnitude, by scale and nominal level
        self._factors = {number for value, number in numbers.items() if is_factor(value)}
        for value, number in (each for each in numbers.items() if each[0].first_use):
            self._members[position_of(value), is_factor(value)].add(((number, 1),))
            key = number, state_of(value).level
            self._loads[key] = max(self._loads[key], magnitudes.get(value, 0))
        self._products, self._rescales = dict[_Row, None](), dict[tuple[_Row, int], None]()
        for op in ops:
            ratio = ((numbers[op.results[0]], 1), (numbers[op.sources[0]], -1))
            if isinstance(op, rlwe.MulOp | rlwe.DotOp):
                self._products[*ratio, (numbers[op.sources[-1]], -1)] = None
            elif isinstance(op, rlwe.RescaleOp):
                self._rescales[ratio, state_of(op.input).level] = None
            elif isinstance(op, rlwe.UpscaleOp):
                self._members["ratio", position_of(op.result), position_of(op.input)].add(ratio)
        inputs = zip(rlwe.encrypted_arguments(function), spec.inputs, strict=True)
        self._inputs = dict.fromkeys((numbers[value], old.scale) for value, old in inputs)
        self._outputs = [*zip(terminator(function.body.block).operands, output_targets, strict=True)]

    def solve(self, placement: LevelPlacement) -> Scales | None:
        """Returns the scales with the least error, unless none lead from the old inputs to the old outputs."""
        primes, levels = self._spec.parameters.primes, placement.levels
        equations = dict.fromkeys((row, 1.0) for row in self._products)
        equations |= dict.fromkeys((row, 1 / primes[levels[level]]) for row, level in self._rescales)
        equations |= dict.fromkeys((((number, 1),), scale) for number, scale in self._inputs)
        if not self._is_consistent([*equations]):
            return None
        terms, bounds, raised = self._list_terms(placement), self._list_bounds(levels), dict[int, float]()
        refused = set[tuple[_Row, float]]()
        for at, (value, (old, reach)) in enumerate(self._outputs):
            equation = (row := ((self._numbers[value], 1),)), old.scale
            if equation in equations or (equation not in refused and self._is_consistent([*equations, equation])):
                equations[equation] = None
                continue
            refused.add(equation)
            has_level = levels[state_of(value).level] > old.level and state_of(value).degree == 1
            raised[at] = old.scale * (primes[old.level + 1] if has_level else 1)
            bounds.append((row, math.log2(raised[at]) - 1))
            terms.append((row, math.log2(max(reach, 1e-30) / 2 / raised[at])))
        matrix, targets = self._to_matrix([row for row, _ in equations]), np.array([each for _, each in equations])
        if not (found := self._minimize(matrix, np.log2(targets), terms, bounds)):
            return None
        scales = np.exp2(found[1])

        def measure_misses() -> Array:
            return np.log2([math.prod(scales[at] ** power for at, power in row) / each for row, each in equations])

        # Sums of bits are a hundred times as coarse as the scales themselves.
        scales *= np.exp2(-np.linalg.lstsq(matrix, measure_misses())[0])
        for number, scale in self._inputs:
            scales[number] = scale
        if not np.abs(measure_misses()).max() < _ROUNDING:
            return None
        exact = scales.tolist()
        return Scales(found[0], {value: exact[number] for value, number in self._numbers.items()}, raised)

    def _is_consistent(self, equations: Sequence[tuple[_Row, float]]) -> bool:
        matrix, bits = self._to_matrix([row for row, _ in equations]), np.log2([each for _, each in equations])
        return bool(np.abs(matrix @ np.linalg.lstsq(matrix, bits)[0] - bits).max() < 1e-12 * _MOST_BITS)

    def _list_terms(self, placement: LevelPlacement) -> list[tuple[_Row, float]]:
        """Returns each error, as a product of scales and the bits of its factor."""
        weights, parameters, terms = self._weights, self._spec.parameters, list[tuple[_Row, float]]()

        def add(key: Hashable, weight: float, size: float = 1.0) -> None:
            for row in sorted(rows := self._members.get(key, ())) if weight * size else ():
                bits = math.log2(weight / len(rows)) / weights.power + math.log2(size)
                terms.append((tuple((at, -power) for at, power in row), bits))

        for position, weight in weights.scales.items():
            add((position, False), weight)
        for position, weight in weights.divisions.items():
            add((position, False), weight * bool(parameters.special_primes))
        for position, weight in weights.gains.items():
            add((position, True), weight)
        for positions, weight in weights.ratios.items():
            add(("ratio", *positions), weight)
        for (position, rotates), weight in weights.switches.items():
            if keys := placement.key_sets.get((position.level, 2.0**2**position.products)):
                size = noise.key_switch_ratio(parameters, placement.levels[position.level], keys.width, rotates)
                rounded = rotates * noise.rounded_digit_size(parameters.switching, keys.width)
                add((position, False), weight, math.hypot(size, rounded))
        if design := BootstrapDesign.of(parameters):
            for op, each in weights.bootstraps.items():
                if each.bend and not design.twice:
                    bits = math.log2(each.bend) / weights.power - 2 * math.log2(design.span(1))
                    terms.append((((self._numbers[op.input], 2),), bits))
        return terms

    def _list_bounds(self, levels: Sequence[int]) -> list[tuple[_Row, float]]:
        """Returns products of scales, each with the most bits that it may have."""
        parameters, bounds = self._spec.parameters, list[tuple[_Row, float]]()
        for (number, level), magnitude in self._loads.items():
            room = math.log2(parameters.modulus(levels[level])) - math.log2(2 * magnitude)
            bounds.append((((number, 1),), min(room, MAX_PRIME_BITS if number in self._factors else _MOST_BITS)))
        bounds += ((((number, -1),), -_LEAST_BITS) for number in range(self._count))
        ratios = (row for rows in self._members.values() for row in sorted(rows) if len(row) > 1)
        bounds += ((tuple((at, -power) for at, power in row), -_LEAST_BITS) for row in ratios)
        if design := BootstrapDesign.of(parameters):
            for op, each in self._weights.bootstraps.items():
                most = math.log2(design.span(1) / find_least_span(design, each.peak))
                bounds += [(((self._numbers[op.input], 1),), most), (((self._numbers[op.result], 1),), MAX_PRIME_BITS)]
        return bounds

    def _minimize(
        self, matrix: Array, bits: Array, terms: Sequence[tuple[_Row, float]], bounds: Sequence[tuple[_Row, float]]
    ) -> tuple[float, Array] | None:
        """Returns the least error and the bits of each scale. It moves only along what the equations leave free."""
        start, free, power = np.linalg.lstsq(matrix, bits)[0], null_space(matrix), self._weights.power * math.log(2)
        errors, limits = (self._to_matrix([row for row, _ in each]) for each in (terms, bounds))
        slopes, offsets = power * errors @ free, power * (errors @ start + [each for _, each in terms])
        rooms, moves = np.array([each for _, each in bounds]) - limits @ start, limits @ free
        is_free, step = np.abs(moves).max(axis=1, initial=0) > _NEGLIGIBLE, np.zeros(free.shape[1])

        def measure(step: Array) -> tuple[float, Array]:
            total = logsumexp(exponents := slopes @ step + offsets)
            return total, np.exp(exponents - total) @ slopes

        if step.size:
            within = LinearConstraint(moves[is_free], ub=rooms[is_free] - _MARGIN)
            step = minimize(measure, step, jac=True, method="SLSQP", constraints=within, options={"maxiter": 400}).x
        if not (moves @ step <= rooms + _NEGLIGIBLE).all():
            return None
        return 2 ** min(measure(step)[0] / power, _MOST_BITS), start + free @ step

    def _to_matrix(self, rows: Sequence[_Row]) -> Array:
        matrix = np.zeros((len(rows), self._count))
        for number, row in enumerate(rows):
            for at, power in row:
                matrix[number, at] += power
        return matrix


def _number_scales(function: FuncOp) -> dict[SSAValue, int]:
    """Numbers the ciphertexts and the plaintexts, with one number for those that share a scale."""
    ops, reached = rlwe.encrypted_ops(function), defaultdict[SSAValue, int](int)  # a bit for each result
    for number, values in enumerate(Interface.of(function).group_by_result(terminator(function.body.block).operands)):
        for value in values:
            reached[value] |= 1 << number
    for op in reversed(ops):
        for source in op.sources:
            for result in op.results:
                reached[source] |= reached[result]
    keys: dict[SSAValue, Hashable] = {v: (position_of(v), is_factor(v), reached[v]) for v in typed_values(function)}
    keys |= {value: value for value in rlwe.encrypted_arguments(function) if not value.first_use}
    groups = DisjointSet(keys.values())
    for op in ops:
        keeps_scale = not isinstance(op, rlwe.MulOp | rlwe.DotOp | rlwe.RescaleOp | rlwe.UpscaleOp | rlwe.BootstrapOp)
        alike = (*op.sources, *op.results) if keeps_scale else op.inputs if isinstance(op, rlwe.DotOp) else ()
        for first, second in pairwise(alike):
            groups.merge(keys[first], keys[second])
    numbers: dict[Hashable, int] = {}
    return {value: numbers.setdefault(groups[key], len(numbers)) for value, key in keys.items()}
