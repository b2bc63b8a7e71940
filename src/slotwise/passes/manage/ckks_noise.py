"""The noise model of CKKS: how far each result may be from its true value.

The circuit is run in the clear, slot by slot and junk included, and every op that adds noise adds a random draw of the
right size. This follows noise that is shared between slots, which adding up variances would get wrong both ways.

- With samples, each row of the run is a sample with draws of its own. Wherever a value multiplies noise, it counts with
  the largest magnitude that its slot takes in any row.
- Without samples there is one row. Values are proven magnitudes and draws are deviations, all added with one sign.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from slotwise.arrays import Array, peak
from slotwise.dialects import rlwe
from slotwise.dialects.interface import Interface
from slotwise.dialects.rlwe import state_of
from slotwise.dialects.values import to_integers
from slotwise.evaluate.interpreter import evaluate_op
from slotwise.evaluate.tables import Tables
from slotwise.evaluate.walk import walk
from slotwise.passes.normalise.intervals import Interval, interval
from slotwise.schemes import noise
from slotwise.schemes.parameters import Capabilities, Parameters
from slotwise.specs import Spec

# Most noise is a product of two Gaussians, whose tail is exponential: it passes this many deviations with a chance of
# 2^-53, which leaves 2^-40 for 8192 results. More results get more deviations.
_TAIL = 26.0
_GAUSSIAN_TAIL = 8.5
_DRAWS = 16
_ENCODER_ROOM = 2  # SEAL encodes only up to Q / 4
_DOUBLE = 2.0**-52  # the encoders' own rounding, relative to the largest slot

# A ciphertext is an array [channel, row, slot]. Noise is kept apart by what makes it smaller.
VALUE, ROUNDING, KEY_SWITCHING, WEIGHTS = range(4)


@dataclass(frozen=True)
class Scenario:
    """What the circuit is run on. Vectors are `[row, slot]` and tables are `[row, plaintext, slot]`."""

    vectors: list[Array]
    tables: dict[int, Array]
    proven: bool

    @staticmethod
    def sampled(function: FuncOp, tables: Tables, rows: Sequence[Sequence[Array]]) -> Scenario:
        interface = Interface.of(function)
        secret = [rlwe.is_encrypted(argument.type) for argument in function.args]
        packed = [list(zip(interface.pack(row), secret, strict=True)) for row in rows]
        vectors = [[value for value, hidden in row if hidden] for row in packed]
        late = [tables.given([value for value, hidden in row if not hidden]) for row in packed]
        cycle = np.arange(_DRAWS) % len(rows)
        return Scenario(
            [np.array(column, np.float32)[cycle] for column in zip(*vectors, strict=True)],
            {number: table[None] for number, table in tables.fixed.items()}
            | {number: np.array([each[number] for each in late], np.float32)[cycle] for number in tables.late},
            proven=False,
        )

    @staticmethod
    def bounded(function: FuncOp, tables: Tables, specs: Sequence[Spec]) -> Scenario:
        def step(op: Operation, operands: list[Interval]) -> list[Interval]:
            if isinstance(op, rlwe.EncodeOp):
                return [Interval(*(evaluate_op(op, [end])[0] for end in operands[0]))]
            return [interval(op, operands)]

        packed = Interface.of(function).pack([Interval.of(spec).magnitude() for spec in specs])
        late = tables.run_late([Interval.of(spec) for spec in specs if not spec.secret], step)
        return Scenario(
            [value[None] for value, arg in zip(packed, function.args, strict=True) if rlwe.is_encrypted(arg.type)],
            {number: np.abs(table)[None] for number, table in tables.fixed.items()}
            | {number: table.magnitude()[None] for number, table in late.items()},
            proven=True,
        )


@dataclass(frozen=True)
class Forecast:
    errors: Array  # [result, channel]: the bound on each kind of noise, without the value's channel
    results: Array  # the largest magnitude in each result
    loads: list[
        tuple[SSAValue, float]
    ]  # for all that is encoded or decoded, a bound on its coefficients over its scale

    @property
    def bounds(self) -> Array:
        """The bound on each result's error. The channels are independent."""
        return np.asarray(np.sqrt((self.errors**2).sum(axis=1)))


def product_levels(function: FuncOp) -> frozenset[int]:
    """The levels at which two ciphertexts are multiplied. At the others, weights can have a scale of their own."""
    return frozenset(state_of(op.result).level for op in function.body.block.ops if isinstance(op, rlwe.MulOp))


def forecast(function: FuncOp, parameters: Parameters, scenario: Scenario, library: Capabilities) -> Forecast:
    run, interface = _Run(function, parameters, scenario, library), Interface.of(function)
    *ops, end = (op for op in function.body.block.ops if isinstance(op, rlwe.RlweOp) or op.next_op is None)
    inputs = [argument for argument in function.args if rlwe.is_encrypted(argument.type)]
    values: dict[SSAValue, Array] = {op.table: np.zeros(0) for op in ops if isinstance(op, rlwe.EncodeOp)}
    count = sum(math.prod(packing.layout.shape) for packing in interface.results)
    tail = max(_TAIL, math.log(count * 2**40) / math.sqrt(2))
    errors, magnitudes = [], []
    with np.errstate(all="ignore"):
        values.update(
            (value, run.encrypt(value, vector)) for value, vector in zip(inputs, scenario.vectors, strict=True)
        )
        outputs = zip(end.operands, walk(ops, values, run.step, end.operands), strict=True)
        for packing, own in zip(interface.results, interface.by_result(outputs), strict=True):
            run.loads += [(value, _load(output[VALUE])) for value, output in own]
            pairs = zip(own, packing.index, strict=True)
            held = np.concatenate([output[..., np.flatnonzero(index >= 0)] for (_, output), index in pairs], axis=-1)
            deviations = np.sqrt((held[1:].astype(float) ** 2).mean(axis=1)).max(axis=1)
            deviations[0] += _DOUBLE * max(peak(output[VALUE]) for _, output in own)
            errors.append(tail * deviations)
            magnitudes.append(peak(held[VALUE]))
    return Forecast(np.array(errors), np.array(magnitudes), run.loads)


class _Run:
    def __init__(self, function: FuncOp, parameters: Parameters, scenario: Scenario, library: Capabilities) -> None:
        self.parameters = parameters
        self.scenario, self.products = scenario, product_levels(function)
        self.loads: list[tuple[SSAValue, float]] = []
        encodes = (op for op in function.body.block.ops if isinstance(op, rlwe.EncodeOp))
        self.numbers: dict[SSAValue, int] = {op.result: number for number, op in enumerate(encodes)}
        self.encoding_errors: dict[SSAValue, float] = {}
        n = self.parameters.ring_degree
        # Only the real part of a slot is read, which halves each variance.
        self.rounding = noise.uniform(n) * math.hypot(1, noise.secret(n)) / math.sqrt(2)
        self.error = noise.error(n) / math.sqrt(2)
        self.halves = None if library.centred_digits else (noise.halves(n) * _GAUSSIAN_TAIL / _TAIL).astype(np.float32)
        # These draws only size the parameters. They are seeded so that a program always compiles the same way.
        self.random = np.random.default_rng(0)
        self.starts: dict[Hashable, int] = {}
        rows = len(scenario.vectors[0])
        self.pool = (
            np.ones((1, 4 * n), np.float32)
            if scenario.proven
            else self.random.standard_normal((rows, 4 * n), np.float32)
        )

    def draw(self, width: int | None = None, source: Hashable = None) -> Array:
        """Noise of deviation 1, as `[row, slot]`. One `source` always gives the same."""
        start = int(self.random.integers(self.pool.shape[1] - self.parameters.slots))
        start = start if source is None else self.starts.setdefault(source, start)
        return self.pool[:, start : start + (width or self.parameters.slots)]

    def encrypt(self, value: SSAValue, vector: Array) -> Array:
        self.loads.append((value, _ENCODER_ROOM * _load(vector)))
        scale, slots = state_of(value).scale, self.parameters.slots
        ciphertext = np.zeros((4, *vector.shape), np.float32)
        ciphertext[VALUE] = vector
        fresh = math.hypot(self.error, self.rounding if self.parameters.public_key else 0)
        ciphertext[ROUNDING] = (math.hypot(fresh, math.sqrt(slots / 12)) / scale + _DOUBLE * peak(vector)) * self.draw()
        return ciphertext

    def step(self, op: Operation, operands: list[Array]) -> list[Array]:
        first, minus = operands[0], 1 if self.scenario.proven else -1
        match op:
            case rlwe.EncodeOp():
                table = self.scenario.tables[self.numbers[op.result]].astype(np.float32, copy=False)
                self.loads.append((op.result, _ENCODER_ROOM * _load(table)))
                # A row of period w has 2w coefficients to round.
                self.encoding_errors[op.result] = math.sqrt(table.shape[-1] / 12) / state_of(
                    op.result
                ).scale + _DOUBLE * peak(table)
                return [table]
            case rlwe.AddOp():
                return [first + operands[1]]
            case rlwe.SubOp():
                return [first + minus * operands[1]]
            case rlwe.AddPlainOp() | rlwe.SubPlainOp():
                row, result = operands[1][:, 0], first.copy()
                periods = _periods(result, row.shape[-1])
                periods[VALUE] += (minus if isinstance(op, rlwe.SubPlainOp) else 1) * row[:, None]
                periods[ROUNDING] += self._encoding_error(op.plaintexts, 0, row.shape[-1])
                return [result]
            case rlwe.MulOp():
                return [_product(*operands)]
            case rlwe.DotOp():
                return [self._dot(op, first, operands[1:])]
            case rlwe.MulIntegerOp():
                return [first * float(abs(op.amount.value.data) if self.scenario.proven else op.amount.value.data)]
            case rlwe.RotateOp():
                return [self._switched(op, np.roll(first, -shift, axis=-1), shift) for shift in to_integers(op.shifts)]
            case rlwe.RelinearizeOp():
                return [self._switched(op, first.copy(), 0)]
            case rlwe.RescaleOp():
                result = first.copy()
                result[ROUNDING] += self.rounding / state_of(op.result).scale * self.draw()
                return [result]
            case rlwe.UpscaleOp():
                result = first.copy()
                result[self._channel(op)] += _envelope(first) * (self.draw(1) / (math.sqrt(12) * op.multiplier))
                return [result]
        return [first]

    def _channel(self, op: Operation) -> int:
        return ROUNDING if state_of(op.results[0]).level in self.products else WEIGHTS

    def _encoding_error(self, plaintexts: SSAValue, row: int, width: int) -> Array:
        return self.encoding_errors[plaintexts] * self.draw(width, (plaintexts, row))[:, None]

    def _dot(self, op: rlwe.DotOp, table: Array, inputs: list[Array]) -> Array:
        result, width = np.zeros_like(inputs[0]), table.shape[-1]
        periods, term = _periods(result, width), _periods(np.empty_like(result), width)
        for row, ciphertext in zip(to_integers(op.rows), inputs, strict=True):
            periods += np.multiply(_periods(ciphertext, width), table[:, row, None], out=term)
            periods[self._channel(op)] += _periods(_envelope(ciphertext), width) * self._encoding_error(
                op.plaintexts, row, width
            )
        return result

    def _switched(self, op: Operation, ciphertext: Array, key: int) -> Array:
        level, scale, _ = state_of(op.results[0])
        size = self.error * noise.digits(self.parameters, level) / scale
        ciphertext[ROUNDING] += self.rounding / scale * self.draw()
        ciphertext[KEY_SWITCHING] += size * noise.uniform(self.parameters.ring_degree) * self.draw()
        if self.halves is not None:
            # This part comes from the key alone, so it is the same in every ciphertext that the key switches.
            ciphertext[KEY_SWITCHING] += size * self.halves * self.draw(source=key)
        return ciphertext


def _load(vectors: Array) -> float:
    """A coefficient is a mean of the slots, each turned by some angle, so it is at most their mean magnitude."""
    return float(np.abs(vectors).mean(axis=-1, dtype=float).max())


def _periods(array: Array, width: int) -> Array:
    """A view of the slots as `[period, slot]`."""
    return array.reshape(*array.shape[:-1], -1, width)


def _envelope(ciphertext: Array) -> Array:
    """Each row's signs, with the largest magnitude of any row."""
    values = ciphertext[VALUE]
    return np.asarray(np.copysign(np.abs(values).max(axis=0), values))


def _product(a: Array, b: Array) -> Array:
    result = a * (_envelope(b) + b[1:].sum(axis=0)) + b * _envelope(a)
    result[VALUE] = a[VALUE] * b[VALUE]
    return np.asarray(result)
