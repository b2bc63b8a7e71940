"""Measures how much the noise of each step of a CKKS circuit weighs on its results, whatever the parameters.

One pass from the results back to the inputs gives the weights of all the steps. They are averages over the results, and
take every draw of noise for independent, so they only guide the choice: `ckks_noise` judges it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from slotwise.base.arrays import Array, peak, rotate_left
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.rlwe_types import CiphertextState, state_of
from slotwise.compiler.ir.dialects.values import to_integers
from slotwise.compiler.parameters.ckks_trace import CircuitTrace, ClearRun, PolynomialRun, split_periods
from slotwise.fhe.bootstrapping import BEND, ROUNDINGS
from slotwise.fhe.modulus_chain import ChainPosition
from slotwise.fhe.noise import SlotNoise
from slotwise.fhe.packing import repeat_period
from slotwise.fhe.target import Target

_PROBES = 4
_LARGEST_NOISE = 0.25  # in a factor of a product
# In one within a step, whose next stage flattens it. Each of its many levels gets only a share of this.
_LARGEST_STEP_NOISE = 1.0
_FARTHEST_OUT = 2.0  # in a factor within a polynomial, from noise in its argument


def position_of(value: SSAValue) -> ChainPosition:
    """Returns the position of a value with a nominal state. One that has only dropped levels keeps its scale."""
    return position_at(state_of(value.owner.input if isinstance(value.owner, rlwe.DropLevelOp) else value))


def position_at(state: CiphertextState) -> ChainPosition:
    """Returns the level of a nominal state, and the products since the last rescale that its scale stands for."""
    return ChainPosition(state.level, round(math.log2(math.log2(state.scale))))


class BootstrapWeights(NamedTuple):
    """The weights of one bootstrap."""

    noise: float  # for a deviation of 1
    bend: float  # for a span of 1
    peak: float  # the largest magnitude in any slot


@dataclass(frozen=True)
class Sensitivity:
    """The weight of each source of noise on the results.

    The bound on the error, as a share of the tolerance and to the `power`, is a sum of terms. Each is a weight here,
    over some scale to that power. Variances add with samples, so the power is 2, and deviations without, so it is 1.

    For example, with samples a weight of 2^40 at a scale of 2^22 adds 2^40 / 2^44 to the sum. Alone, it would make an
    error of a quarter of the tolerance.
    """

    power: int
    # Of noise that is over a ciphertext's scale, and of noise that is over the scale of the weights that it meets.
    scales: dict[ChainPosition, float] = field(default_factory=lambda: defaultdict(float))
    gains: dict[ChainPosition, float] = field(default_factory=lambda: defaultdict(float))
    # Of noise that is over the ratio of two positions' scales.
    ratios: dict[tuple[ChainPosition, ChainPosition], float] = field(default_factory=lambda: defaultdict(float))
    # Of dividing by the special primes, so only if there are any.
    divisions: dict[ChainPosition, float] = field(default_factory=lambda: defaultdict(float))
    # Of key switches, times the size of the digits. The flag is set for rotations, and not for relinearisations.
    switches: dict[tuple[ChainPosition, bool], float] = field(default_factory=lambda: defaultdict(float))
    bootstraps: dict[rlwe.BootstrapOp, BootstrapWeights] = field(default_factory=dict)

    def raise_to(self, other: Sensitivity) -> None:
        """Raises each weight to the other's, where that is larger."""
        for name, weights in vars(self).items():
            if isinstance(weights, dict):
                weights.update({key: max(weights[key], weight) for key, weight in vars(other)[name].items()})


def measure_sensitivity(trace: CircuitTrace, target: Target, tolerances: Array) -> Sensitivity:
    """Weighs each source of noise in the traced circuit, against the results' tolerances."""

    def walk_back(shares: dict[SSAValue, Array]) -> Sensitivity:
        walk = _CircuitWalk(trace, target, float(tolerances.min()), Sensitivity(2 - trace.scenario.proven))
        walk.shares = shares
        with np.errstate(all="ignore"):
            walk.run(tolerances)
        return walk.sensitivity

    sensitivity = walk_back({})
    if trace.shares:
        sensitivity.raise_to(walk_back(trace.shares))
    return sensitivity


class _AdjointWalk:
    """Walks ops from the last to the first, and adds the weight of each one's noise to a `Sensitivity`.

    A ciphertext's *adjoint* is what its noise is multiplied by in a random sum of the results. Each such sum is a
    *probe*, so an adjoint is an array `[probe, slot]`.
    """

    signs: Array
    largest_noise = _LARGEST_NOISE
    coherence = 1.0  # how much more an error weighs if all slots share it, where the adjoint does not show that

    def __init__(
        self, trace: ClearRun, target: Target, tolerance: float, sensitivity: Sensitivity, probes: int
    ) -> None:
        self.trace, self.target, self.slot_noise = trace, target, SlotNoise(target.ring)
        self.proven, self.sensitivity, self.probes = trace.scenario.proven, sensitivity, probes
        self.tolerance, self.per_tolerance = tolerance, self.slot_noise.tail() / tolerance
        halves = 0 if target.library.centred_digits else self.slot_noise.halves(trace.slots, target.library.generator)
        self.digit = np.float32(np.linalg.norm(np.broadcast_arrays(1, halves), sensitivity.power, axis=0))
        self.division = np.float32(1) if target.library.centred_division else self.digit
        self.adjoints: dict[SSAValue, Array] = {}
        self.shares: dict[SSAValue, Array] = {}  # as in `CircuitTrace`
        self.least_adjoint = tolerance  # the adjoint, in every slot, at which noise of size 1 uses up the tolerance

    def propagate(self, ops: Sequence[rlwe.InPlaceOp]) -> None:
        for op in reversed(ops):
            if any(result in self.adjoints for result in op.results):
                self._visit(op)

    def _visit(self, op: rlwe.InPlaceOp) -> None:
        sensitivity, gains, position = self.sensitivity, self.trace.gains, position_of(op.results[0])
        if isinstance(op, rlwe.RotateOp):
            for result, shift in zip(op.results, to_integers(op.shifts), strict=True):
                if result in self.adjoints:
                    self._weigh_key_switch(op, self.adjoints.pop(result), [op.input], [shift])
            return
        adjoint, factors = self.adjoints.pop(op.results[0]), [1.0] * len(op.operands)
        match op:
            case rlwe.RotateSumOp():
                return self._weigh_key_switch(op, adjoint, list(op.inputs), list(to_integers(op.shifts)))
            case rlwe.DotOp():
                return self._weigh_dot(op, adjoint)
            case rlwe.MulOp():
                for source, other in ((op.lhs, op.rhs), (op.rhs, op.lhs)):
                    # Noise also meets noise, so it must stay small even where the values are too small to carry it on.
                    floor = self.least_adjoint / max(self.largest_noise, float(gains[source].peak.max()) / 16)
                    share = self.shares[other][: self.probes] if self.shares else 1
                    self._accumulate(source, adjoint * gains[other].rows(self.probes) * share + floor * self.signs)
                return None
            case rlwe.SubOp():
                factors = [1, -1]
            case rlwe.MulIntegerOp():
                factors = [op.amount.value.data]
            case rlwe.AddPlainOp() | rlwe.SubPlainOp():
                width, factors = self.trace.weights[op.plaintexts].shape[-1], [1]
                sensitivity.scales[position] += self._weigh(
                    self._sum_periods(split_periods(adjoint, width)), self.slot_noise.encoding(width)
                )
            case rlwe.RelinearizeOp():
                sensitivity.switches[position, False] += self._weigh(adjoint * self.digit, self.slot_noise.digit)
                sensitivity.divisions[position] += self._weigh(adjoint * self.division, self.slot_noise.rounding)
            case rlwe.RescaleOp():
                sensitivity.scales[position] += self._weigh(adjoint, self.slot_noise.rounding)
            case rlwe.UpscaleOp():
                weight = self._weigh(adjoint * gains[op.input].peak, 0.5 / self.slot_noise.tail())
                sensitivity.ratios[position, position_of(op.input)] += weight
            case rlwe.BootstrapOp():
                self._weigh_bootstrap(op, adjoint)
        for operand, factor in zip(op.operands, factors, strict=False):
            self._accumulate(
                operand, adjoint if factor == 1 else adjoint * float(abs(factor) if self.proven else factor)
            )

    def _weigh_key_switch(self, op: rlwe.InPlaceOp, adjoint: Array, inputs: list[SSAValue], shifts: list[int]) -> None:
        position = position_of(op.results[0])
        rotated_inputs = [value for value, shift in zip(inputs, shifts, strict=True) if shift]
        divisions = sum(state_of(value).extended for value in rotated_inputs) + (not state_of(op.results[0]).extended)
        self.sensitivity.switches[position, True] += len(rotated_inputs) * self._weigh(
            adjoint * self.digit, self.slot_noise.digit
        )
        self.sensitivity.divisions[position] += divisions * self._weigh(
            adjoint * self.division, self.slot_noise.rounding
        )
        for value, shift in zip(inputs, shifts, strict=True):
            self._accumulate(value, rotate_left(adjoint, -shift))

    def _weigh_dot(self, op: rlwe.DotOp, adjoint: Array) -> None:
        table = self.trace.weights[op.plaintexts]
        by_period, size = split_periods(adjoint, width := table.shape[-1]), self.slot_noise.encoding(width)
        for row, value in zip(to_integers(op.rows), op.inputs, strict=True):
            self._accumulate(value, (by_period * table[: self.probes, row, None]).reshape(adjoint.shape))
            met = by_period * split_periods(self.trace.gains[value].rows(self.probes), width)
            self.sensitivity.gains[position_of(value)] += self._weigh(self._sum_periods(met), size)

    def _weigh_bootstrap(self, op: rlwe.BootstrapOp, adjoint: Array) -> None:
        gain = self.trace.gains[op.input]
        for value in (op.input, op.result):
            self.sensitivity.scales[position_of(value)] += self._weigh(adjoint, ROUNDINGS * self.slot_noise.rounding)
        bent = adjoint * gain.rows(self.probes).astype(float) ** 3
        bend = max(
            self._weigh(each, BEND / self.slot_noise.tail())
            for each in (bent, self._sum_periods(split_periods(bent, 1)))
        )
        idle = self.sensitivity.bootstraps.get(op, BootstrapWeights(0, 0, 0))  # a polynomial may be walked twice
        self.sensitivity.bootstraps[op] = BootstrapWeights(
            idle.noise + self._weigh(adjoint, 1), bend * self.coherence, float(gain.peak.max())
        )

    def _accumulate(self, value: SSAValue, adjoint: Array) -> None:
        self.adjoints[value] = self.adjoints[value] + adjoint if value in self.adjoints else adjoint

    def _sum_periods(self, adjoint: Array) -> Array:
        """Returns the adjoint of an error that all periods share, given one as `[probe, period, place]`."""
        return np.asarray(adjoint.sum(axis=1))

    def _weigh(self, adjoint: Array, size: float) -> float:
        """Returns the weight of noise with the deviation `size` in each slot."""
        return float(self._norm(adjoint) * np.float64(size * self.per_tolerance) ** self.sensitivity.power)

    def _norm(self, adjoint: Array) -> float:
        """Returns the adjoint's norm to the `power`, as a mean over the probes."""
        total = adjoint.sum(dtype=float) if self.proven else np.square(adjoint, dtype=float).sum()
        return float(total / self.probes)


class _CircuitWalk(_AdjointWalk):
    """Walks the whole circuit, and takes each polynomial as one op."""

    def __init__(self, trace: CircuitTrace, target: Target, tolerance: float, sensitivity: Sensitivity) -> None:
        super().__init__(trace, target, tolerance, sensitivity, 1 if trace.scenario.proven else _PROBES)
        self.circuit_trace, self.least_adjoint = trace, tolerance / trace.slots ** (1 / sensitivity.power)
        # A table has thousands of inputs, so each is weighed and dropped once the walk has passed its first reader.
        self.first_reads: dict[rlwe.InPlaceOp, list[SSAValue]] = defaultdict(list)
        readers = {value: op for op in reversed(trace.outline.ops) for value in trace.outline.sources(op)}
        for argument in rlwe.encrypted_arguments(trace.function):
            if argument in readers:
                self.first_reads[readers[argument]].append(argument)

    def run(self, tolerances: Array) -> None:
        random, shape = np.random.default_rng(0), (self.probes, self.trace.slots)
        self.signs = np.ones(shape, np.float32) if self.proven else random.choice(np.array([-1, 1], np.float32), shape)
        for ciphertexts, tolerance in zip(self.circuit_trace.result_slots, tolerances, strict=True):
            count = len(tolerances) * sum(len(places) for _, places in ciphertexts)
            for value, places in ciphertexts:
                seed = np.zeros(shape, np.float32)
                seed[:, places] = 1 if self.proven else random.choice([-1, 1], (self.probes, len(places)))
                self._accumulate(
                    value, seed * np.float32(self.tolerance / tolerance / count ** (1 / self.sensitivity.power))
                )
        for op in reversed(self.circuit_trace.outline.ops):
            self.propagate([op])
            self._weigh_inputs(self.first_reads.get(op, ()))
        self._weigh_inputs([*self.adjoints])

    def _weigh_inputs(self, arguments: Sequence[SSAValue]) -> None:
        fresh = math.hypot(
            self.slot_noise.fresh(self.target.public_key), self.slot_noise.encoding(self.target.ring.slots)
        )
        for argument in (each for each in arguments if each in self.adjoints):
            self.sensitivity.scales[position_of(argument)] += self._weigh(self.adjoints.pop(argument), fresh)

    def _visit(self, op: rlwe.InPlaceOp) -> None:
        if not (polynomial_trace := self.circuit_trace.polynomial_traces.get(op)):
            return super()._visit(op)
        adjoint, used = self.adjoints.pop(op.results[0]), repeat_period(polynomial_trace.used, self.trace.slots)
        if polynomial_trace.idle and (idle_adjoint := adjoint * ~used).any():
            self._walk_polynomial(polynomial_trace.idle, idle_adjoint, math.inf)
        largest_noise = _LARGEST_NOISE if math.isinf(polynomial_trace.leeway) else _LARGEST_STEP_NOISE
        self._walk_polynomial(polynomial_trace, adjoint * used, largest_noise)
        # Noise must not carry an argument far out of the polynomial's range, however little the result depends on it.
        # Nor may it carry one across a step.
        floor = self.least_adjoint * max(polynomial_trace.edge_slope / _FARTHEST_OUT, 1 / polynomial_trace.leeway)
        self._accumulate(
            polynomial_trace.polynomial.opening.input,
            adjoint * self.circuit_trace.slopes[op][: self.probes] + floor * self.signs,
        )

    def _walk_polynomial(self, run: PolynomialRun, adjoint: Array, largest_noise: float) -> None:
        inner, norm = _PolynomialWalk(run, self.target, self.tolerance, self.sensitivity, 1), self._norm(adjoint)
        inner.signs, inner.largest_noise = np.ones((1, run.slots), np.float32), largest_noise
        inner.adjoints[run.result] = inner.signs * np.float32(norm ** (1 / self.sensitivity.power))
        inner.coherence += self._norm(self._sum_periods(split_periods(adjoint, 1))) / max(norm, 1e-300)
        inner.propagate(run.polynomial.ops)


class _PolynomialWalk(_AdjointWalk):
    """Walks one polynomial, where each op weighs as much as it does at the worst of the points."""

    def _norm(self, adjoint: Array) -> float:
        return float(np.float64(peak(adjoint)) ** self.sensitivity.power)

    def _sum_periods(self, adjoint: Array) -> Array:
        return adjoint
