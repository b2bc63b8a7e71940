"""The noise model of CKKS: how far each result may be from its true value.

The circuit is run in the clear, slot by slot and junk included, and every op that adds noise adds a draw of the right
size. With samples the draws are random, which follows noise that is shared between slots: adding up variances would get
that wrong both ways. With proven intervals they are deviations, and adding those up is never too little.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from slotwise.arrays import Array, rotated
from slotwise.dialects import rlwe
from slotwise.dialects.functions import terminator
from slotwise.dialects.interface import Interface
from slotwise.dialects.rlwe import state_of
from slotwise.dialects.values import to_integers
from slotwise.evaluate.walk import walk
from slotwise.layout.packing import repeated
from slotwise.passes.manage.scenarios import Scenario
from slotwise.schemes import noise
from slotwise.schemes.parameters import Capabilities, Parameters

# Most noise is a product of two Gaussians, whose tail is exponential: it passes this many deviations with a chance of
# 2^-53, which leaves 2^-40 for 8192 results. More results get more deviations.
_TAIL = 26.0
_GAUSSIAN_TAIL = 8.5
_FEWEST_SLOTS = 4096
_ENCODER_ROOM = 2  # SEAL encodes only up to Q / 4
_DOUBLE = 2.0**-52  # the encoders' own rounding, relative to the largest slot

# Noise is kept in channels, by what makes it smaller: the working scale, the special prime or the weights' scale.
ROUNDING, KEY_SWITCHING, WEIGHTS = range(3)


@dataclass(frozen=True)
class Forecast:
    errors: Array  # [result, channel]: the bound on each kind of noise
    results: Array  # the largest magnitude in each result
    loads: list[tuple[SSAValue, float]]  # for all that is encoded or decoded, the magnitude that must fit the modulus

    @property
    def bounds(self) -> Array:
        """The bound on each result's error. The channels are independent."""
        return np.asarray(np.sqrt((self.errors**2).sum(axis=1)))


def product_levels(function: FuncOp) -> frozenset[int]:
    """The levels at which two ciphertexts are multiplied. At the others, weights can have a scale of their own."""
    return frozenset(state_of(op.result).level for op in function.body.block.ops if isinstance(op, rlwe.MulOp))


def forecast(function: FuncOp, parameters: Parameters, scenario: Scenario, library: Capabilities) -> Forecast:
    run, interface = _Run(function, parameters, scenario, library), Interface.of(function)
    inputs, ops = rlwe.encrypted_arguments(function), rlwe.encrypted_ops(function)
    end = terminator(function.body.block)
    count = sum(math.prod(packing.layout.shape) for packing in interface.results)
    tail = max(_TAIL, math.log(count * 2**40) / math.sqrt(2))
    errors, magnitudes = [], []
    with np.errstate(all="ignore"):
        values = {value: run.encrypt(value, vector) for value, vector in zip(inputs, scenario.vectors, strict=True)}
        for number, op in enumerate(rlwe.encode_ops(function)):
            values[op.result] = run.encode(op.result, scenario.tables[number])
        outputs = zip(end.operands, walk(ops, values, run.step, end.operands), strict=True)
        for packing, own in zip(interface.results, interface.by_result(outputs), strict=True):
            run.loads += [(value, output.peak) for value, output in own]
            held = [(output, np.flatnonzero(index >= 0)) for (_, output), index in zip(own, packing.index, strict=True)]
            draws = np.concatenate([output.noise[..., slots] for output, slots in held], axis=-1, dtype=float)
            deviations = np.sqrt((draws**2).mean(axis=1)).max(axis=1)
            deviations[ROUNDING] += _DOUBLE * max(output.peak for output, _ in held)
            errors.append(tail * deviations)
            magnitudes.append(max(scenario.magnitudes(output.value[:, slots]).max() for output, slots in held))
    return Forecast(np.array(errors), np.array(magnitudes), run.loads)


@dataclass(frozen=True)
class _Noisy:
    """A ciphertext has noise `[channel, draw, slot]`. A table has one deviation, that of its encoding."""

    scenario: Scenario
    value: Array  # in double precision, since large values may cancel
    noise: Array

    @cached_property
    def gain(self) -> Array:
        return self.scenario.gain(self.value)

    @cached_property
    def peak(self) -> float:
        return float(self.scenario.magnitudes(self.value).max())


class _Run:
    def __init__(self, function: FuncOp, parameters: Parameters, scenario: Scenario, library: Capabilities) -> None:
        self.parameters, self.scenario, self.products = parameters, scenario, product_levels(function)
        self.loads: list[tuple[SSAValue, float]] = []
        n, interface = parameters.ring_degree, Interface.of(function)
        # All values repeat with the longest period of any layout or table, so that many slots stand for a large ring.
        periods = [packing.layout.period for packing in (*interface.arguments, *interface.results) if packing]
        self.slots = min(
            parameters.slots, max(_FEWEST_SLOTS, *periods, *(t.shape[-1] for t in scenario.tables.values()))
        )
        # Only the real part of a slot is read, which halves each variance.
        self.rounding = noise.uniform(n) * math.hypot(1, noise.secret(n)) / math.sqrt(2)
        self.error = noise.error(n) / math.sqrt(2)
        halves = np.abs(noise.halves(n)).reshape(-1, self.slots).max(axis=0) * _GAUSSIAN_TAIL / _TAIL
        self.halves = None if library.centred_digits else halves.astype(np.float32)
        # These draws only size the parameters. They are seeded so that a program always compiles the same way.
        self.random = np.random.default_rng(0)
        self.starts: dict[Hashable, int] = {}
        shape = (scenario.draws, 8 * self.slots)
        self.pool = np.ones(shape, np.float32) if scenario.proven else self.random.standard_normal(shape, np.float32)

    def encrypt(self, argument: SSAValue, value: Array) -> _Noisy:
        value = value[:, : self.slots]
        result = _Noisy(self.scenario, value, np.zeros((3, self.scenario.draws, self.slots), np.float32))
        fresh = math.hypot(self.error, self.rounding if self.parameters.public_key else 0) / state_of(argument).scale
        result.noise[ROUNDING] = math.hypot(fresh, self.encode(argument, value).noise) * self._draw()
        return result

    def encode(self, plaintexts: SSAValue, table: Array) -> _Noisy:
        largest = float(self.scenario.magnitudes(table).max())
        self.loads.append((plaintexts, _ENCODER_ROOM * largest))
        # A row of period w has 2w coefficients to round.
        deviation = math.sqrt(table.shape[-1] / 12) / state_of(plaintexts).scale + _DOUBLE * largest
        return _Noisy(self.scenario, table, np.asarray(deviation, np.float32))

    def step(self, op: Operation, operands: list[_Noisy]) -> list[_Noisy]:
        a = operands[0]
        if isinstance(op, rlwe.RotateOp):
            shifts = to_integers(op.shifts)
            parts = [(rotated(a.value, by), self._switched(op, rotated(a.noise, by), by)) for by in shifts]
        else:
            parts = [self._apply(op, operands)]
        return [_Noisy(self.scenario, *each) for each in parts]

    def _apply(self, op: Operation, operands: list[_Noisy]) -> tuple[Array, Array]:
        scenario, a, b = self.scenario, operands[0], operands[-1]
        match op:
            case rlwe.AddOp():
                return a.value + b.value, a.noise + b.noise
            case rlwe.SubOp():
                draws = a.noise + b.noise if scenario.proven else a.noise - b.noise
                return a.value + scenario.scaled(b.value, -1), draws
            case rlwe.AddPlainOp() | rlwe.SubPlainOp():
                row = scenario.scaled(b.value[:, 0], 1 if isinstance(op, rlwe.AddPlainOp) else -1)
                rounded = repeated(b.noise * self._draw(row.shape[-1], op.plaintexts), self.slots)
                return a.value + repeated(row, self.slots), _plus(a.noise, ROUNDING, rounded)
            case rlwe.MulOp():
                return scenario.times(a.value, b.value), a.noise * (b.gain + b.noise.sum(axis=0)) + b.noise * a.gain
            case rlwe.DotOp():
                return self._dot(op, a, operands[1:])
            case rlwe.MulIntegerOp():
                amount = float(op.amount.value.data)
                return scenario.scaled(a.value, amount), a.noise * (abs(amount) if scenario.proven else amount)
            case rlwe.RelinearizeOp():
                return a.value, self._switched(op, a.noise.copy(), 0)
            case rlwe.RescaleOp():
                return a.value, _plus(a.noise, ROUNDING, self.rounding / state_of(op.result).scale * self._draw())
            case rlwe.UpscaleOp():
                rounded = a.gain * (self._draw(1) / (math.sqrt(12) * op.multiplier))
                return a.value, _plus(a.noise, self._channel(op), rounded)
        return a.value, a.noise

    def _draw(self, width: int | None = None, source: Hashable = None) -> Array:
        """Noise of deviation 1, as `[draw, slot]`. One `source` always gives the same."""
        start = int(self.random.integers(self.pool.shape[1] - self.slots))
        start = start if source is None else self.starts.setdefault(source, start)
        return self.pool[:, start : start + (width or self.slots)]

    def _channel(self, op: Operation) -> int:
        return ROUNDING if state_of(op.results[0]).level in self.products else WEIGHTS

    def _dot(self, op: rlwe.DotOp, table: _Noisy, inputs: list[_Noisy]) -> tuple[Array, Array]:
        rows, width, like = to_integers(op.rows), table.value.shape[-1], inputs[0]
        value, draws = np.zeros(like.value.shape), np.zeros(like.noise.shape, np.float32)

        def periods(array: Array) -> Array:
            return array.reshape(*array.shape[:-1], -1, width)

        # The diagonals of a strided layout are mostly zeros, where only their rounding has any effect.
        used = np.flatnonzero(table.value[:, rows].any(axis=(0, 1)))
        active = used if 8 * len(used) < width else slice(None)
        values, noises, rounded = (
            periods(value)[..., active],
            periods(draws)[..., active],
            periods(np.zeros_like(draws[0])),
        )
        term, scratch = np.empty_like(noises), np.empty_like(rounded)
        for row, each in zip(rows, inputs, strict=True):
            weights = table.value[:, row, None][..., active]
            values += self.scenario.times(periods(each.value)[..., active], weights)
            noises += np.multiply(periods(each.noise)[..., active], self.scenario.gain(weights), out=term)
            rounded += np.multiply(periods(each.gain), self._draw(width, (op.plaintexts, row))[:, None], out=scratch)
        periods(value)[..., active], periods(draws)[..., active] = values, noises
        periods(draws)[self._channel(op)] += table.noise * rounded
        return value, draws

    def _switched(self, op: Operation, draws: Array, key: int) -> Array:
        """Adds the noise of a key switch, in place."""
        level, scale, _ = state_of(op.results[0])
        size = self.error * noise.digits(self.parameters, level) / scale
        draws[ROUNDING] += self.rounding / scale * self._draw()
        draws[KEY_SWITCHING] += size * noise.uniform(self.parameters.ring_degree) * self._draw()
        if self.halves is not None:
            # This part comes from the key alone, so it is the same in every ciphertext that the key switches.
            draws[KEY_SWITCHING] += size * self.halves * self._draw(source=key)
        return draws


def _plus(draws: Array, channel: int, more: Array) -> Array:
    draws = draws.copy()
    draws[channel] += more
    return draws
