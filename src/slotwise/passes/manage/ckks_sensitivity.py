"""How much the noise of each step of a CKKS circuit weighs on its results, whatever the parameters.

One pass from the results back to the inputs gives the weights of all the steps. They are averages over the results, and
take every draw of noise for independent, so they only guide the choice: `ckks_noise` judges it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from xdsl.ir import SSAValue

from slotwise.arrays import Array, rotated
from slotwise.dialects import rlwe
from slotwise.dialects.rlwe_types import State, state_of
from slotwise.dialects.values import to_integers
from slotwise.passes.manage.ckks_values import Trace, periods
from slotwise.schemes.ladder import Rung
from slotwise.schemes.noise import SlotNoise
from slotwise.schemes.target import Target

_PROBES = 4
_LARGEST_NOISE = 0.25  # in a factor of a product


def rung_of(value: SSAValue) -> Rung:
    """For a value with a nominal state. One that has only dropped levels keeps the scale that it had."""
    return rung_at(state_of(value.owner.input if isinstance(value.owner, rlwe.DropLevelOp) else value))


def rung_at(state: State) -> Rung:
    return Rung(state.level, round(math.log2(math.log2(state.scale))))


@dataclass(frozen=True)
class Sensitivity:
    """The bound on the error, as a share of the tolerance and to the `power`, is a sum of terms.

    Each is a weight here, over some scale to that power. Variances add with samples, and deviations without.
    """

    power: int
    scales: dict[Rung, float] = field(default_factory=lambda: defaultdict(float))
    gains: dict[Rung, float] = field(default_factory=lambda: defaultdict(float))
    ratios: dict[tuple[Rung, Rung], float] = field(default_factory=lambda: defaultdict(float))  # of two rungs' scales
    divisions: dict[Rung, float] = field(default_factory=lambda: defaultdict(float))  # only with special primes
    # Times the size of the digits, for rotations and for relinearisations.
    switches: dict[tuple[Rung, bool], float] = field(default_factory=lambda: defaultdict(float))


def sensitivity(trace: Trace, target: Target, tolerances: Array) -> Sensitivity:
    with np.errstate(all="ignore"):
        return _Walk(trace, target, tolerances).run()


class _Walk:
    """A ciphertext's adjoint is `[probe, slot]`: what its noise is multiplied by in a random sum of the results."""

    def __init__(self, trace: Trace, target: Target, tolerances: Array) -> None:
        self.trace, self.target, self.sizes = trace, target, SlotNoise(target.ring)
        self.proven = trace.scenario.proven
        self.found, self.probes = Sensitivity(2 - self.proven), 1 if self.proven else _PROBES
        self.unit = self.sizes.tail() / tolerances.min()
        halves = 0 if target.library.centred_digits else self.sizes.halves(trace.slots)
        self.digit = np.float32(np.linalg.norm(np.broadcast_arrays(1, halves), self.found.power, axis=0))
        self.adjoints: dict[SSAValue, Array] = {}
        random, self.least = np.random.default_rng(0), float(tolerances.min() / trace.slots ** (1 / self.found.power))
        shape = (self.probes, trace.slots)
        self.signs = np.ones(shape, np.float32) if self.proven else random.choice(np.array([-1, 1], np.float32), shape)
        for own, tolerance in zip(trace.held, tolerances, strict=True):
            count = len(tolerances) * sum(len(places) for _, places in own)
            for value, places in own:
                seed = np.zeros((self.probes, trace.slots), np.float32)
                seed[:, places] = 1 if self.proven else random.choice([-1, 1], (self.probes, len(places)))
                self._pass(value, seed * np.float32(tolerances.min() / tolerance / count ** (1 / self.found.power)))

    def run(self) -> Sensitivity:
        for op in reversed(rlwe.encrypted_ops(self.trace.function)):
            if any(result in self.adjoints for result in op.results):
                self._visit(op)
        fresh = math.hypot(self.sizes.fresh(self.target.public_key), self.sizes.encoding(self.target.ring.slots))
        for argument, adjoint in self.adjoints.items():
            self.found.scales[rung_of(argument)] += self._weight(adjoint, fresh)
        return self.found

    def _visit(self, op: rlwe.InPlaceOp) -> None:
        found, gains, rung = self.found, self.trace.gains, rung_of(op.results[0])
        if isinstance(op, rlwe.RotateOp):
            for result, shift in zip(op.results, to_integers(op.shifts), strict=True):
                if result in self.adjoints:
                    self._switch(op, self.adjoints.pop(result), [op.input], [shift])
            return
        adjoint, factors = self.adjoints.pop(op.results[0]), [1.0] * len(op.operands)
        match op:
            case rlwe.RotateSumOp():
                return self._switch(op, adjoint, list(op.inputs), list(to_integers(op.shifts)))
            case rlwe.DotOp():
                return self._dot(op, adjoint)
            case rlwe.MulOp():
                for own, other in ((op.lhs, op.rhs), (op.rhs, op.lhs)):
                    # Noise also meets noise, so it must stay small even where the values are too small to carry it on.
                    floor = self.least / max(_LARGEST_NOISE, float(gains[own].peak.max()) / 16)
                    self._pass(own, adjoint * gains[other].rows(self.probes) + floor * self.signs)
                return None
            case rlwe.SubOp():
                factors = [1, -1]
            case rlwe.MulIntegerOp():
                factors = [op.amount.value.data]
            case rlwe.AddPlainOp() | rlwe.SubPlainOp():
                width, factors = self.trace.weights[op.plaintexts].shape[-1], [1]
                found.scales[rung] += self._weight(periods(adjoint, width).sum(axis=1), self.sizes.encoding(width))
            case rlwe.RelinearizeOp():
                found.switches[rung, False] += self._weight(adjoint * self.digit, self.sizes.digit)
                found.divisions[rung] += self._weight(adjoint, self.sizes.rounding)
            case rlwe.RescaleOp():
                found.scales[rung] += self._weight(adjoint, self.sizes.rounding)
            case rlwe.UpscaleOp():
                weight = self._weight(adjoint * gains[op.input].peak, 0.5 / self.sizes.tail())
                found.ratios[rung, rung_of(op.input)] += weight
        for operand, factor in zip(op.operands, factors, strict=False):
            self._pass(operand, adjoint if factor == 1 else adjoint * float(abs(factor) if self.proven else factor))

    def _switch(self, op: rlwe.InPlaceOp, adjoint: Array, inputs: list[SSAValue], shifts: list[int]) -> None:
        rung, turned = rung_of(op.results[0]), [value for value, shift in zip(inputs, shifts, strict=True) if shift]
        divisions = sum(state_of(value).extended for value in turned) + (not state_of(op.results[0]).extended)
        self.found.switches[rung, True] += len(turned) * self._weight(adjoint * self.digit, self.sizes.digit)
        self.found.divisions[rung] += divisions * self._weight(adjoint, self.sizes.rounding)
        for value, shift in zip(inputs, shifts, strict=True):
            self._pass(value, rotated(adjoint, -shift))

    def _dot(self, op: rlwe.DotOp, adjoint: Array) -> None:
        table = self.trace.weights[op.plaintexts]
        split, size = periods(adjoint, width := table.shape[-1]), self.sizes.encoding(width)
        for row, value in zip(to_integers(op.rows), op.inputs, strict=True):
            self._pass(value, (split * table[: self.probes, row, None]).reshape(adjoint.shape))
            met = split * periods(self.trace.gains[value].rows(self.probes), width)
            self.found.gains[rung_of(value)] += self._weight(met.sum(axis=1), size)

    def _pass(self, value: SSAValue, adjoint: Array) -> None:
        self.adjoints[value] = self.adjoints[value] + adjoint if value in self.adjoints else adjoint

    def _weight(self, adjoint: Array, size: float) -> float:
        total = adjoint.sum(dtype=float) if self.proven else np.square(adjoint, dtype=float).sum()
        return float(total / self.probes * np.float64(size * self.unit) ** self.found.power)
