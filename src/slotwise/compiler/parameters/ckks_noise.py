"""The noise model of CKKS: how far each result may be from its true value.

Every op that adds noise adds a draw of the right size to each slot, and the draws pass through the rest of the circuit.
With samples they are random, which follows noise that is shared between slots: adding up variances would get that wrong
both ways. With proven intervals they are deviations, and adding those up is never too little.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache, partial, reduce
from typing import NamedTuple

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array, peak, rotate_left
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.functions import terminator
from slotwise.compiler.ir.dialects.rlwe_types import CiphertextState, state_of
from slotwise.compiler.ir.dialects.values import to_integers
from slotwise.compiler.ir.evaluate.walk import LazyValues, walk
from slotwise.compiler.parameters.ckks_trace import CircuitTrace, ClearRun, PolynomialRun, split_periods
from slotwise.fhe import noise
from slotwise.fhe.bootstrapping import BEND, ROUNDINGS, BootstrapDesign
from slotwise.fhe.capabilities import Capabilities
from slotwise.fhe.packing import repeat_period
from slotwise.fhe.parameters import NARROWING, Parameters

_ENCODER_ROOM = 2  # SEAL encodes only up to Q / 4
_DOUBLE = 2.0**-52  # the encoders' own rounding, relative to the largest slot
_ERRATIC = 8.0  # times the error at the peaks

States = Callable[[SSAValue], CiphertextState]


def bound_noise(
    trace: CircuitTrace,
    parameters: Parameters,
    library: Capabilities,
    states: States = state_of,
    at_peaks: bool = True,
    tolerances: Array | float = math.inf,
    carried: Mapping[SSAValue, float] | None = None,
) -> Array:
    """Returns a bound on the error of each result.

    `states` gives the true levels and scales, if the function still has nominal ones.

    Factors count at their peaks, or without `at_peaks` as they are in each row. Peaks can cancel where the values do
    not, as those of `x` and `1 - x` do in their product.

    If noise may carry an argument across a step, there is no bound. Each then exceeds its entry in `tolerances` as
    many times as that noise is too large.

    `carried` bounds the error that earlier calls have left in some arguments, beside that of a fresh ciphertext.
    """
    function, outline = trace.function, trace.outline
    run = _NoiseRun(trace, _NoiseContext(parameters, library, states, _number_origins(function), trace.peaks))
    run.shares = {} if at_peaks else trace.shares
    results, bounds = terminator(function.body.block).operands, []
    tail = run.slot_noise.tail(sum(len(places) for ciphertexts in trace.result_slots for _, places in ciphertexts))
    with np.errstate(all="ignore"):
        fresh = {value: run.draw() for value in rlwe.encrypted_arguments(function)}
        sizes: dict[SSAValue, float] = {value: run.fresh_size(value) for value in fresh}
        # Double precision, since what one call adds to such an error may be a tiny part of it.
        sizes |= {value: np.float64(sizes[value] + error / tail) for value, error in (carried or {}).items()}
        values = LazyValues(lambda each: sizes[each] * fresh[each] if each in fresh else trace.weights[each])
        draws = dict(zip(results, walk(outline.ops, values, run.step, results, outline.sources), strict=True))
        for ciphertexts in trace.result_slots:
            variance = max(
                np.square(draws[value][:, places], dtype=float).mean(axis=0).max() for value, places in ciphertexts
            )
            bounds.append(math.sqrt(variance) + _DOUBLE * max(trace.peaks[value] for value, _ in ciphertexts))
    ratio = run.step_noise_ratio * run.slot_noise.tail()
    return np.asarray(np.maximum(np.array(bounds) * tail, ratio * tolerances if ratio > 1 else 0))


def bound_noise_both_ways(
    trace: CircuitTrace, parameters: Parameters, library: Capabilities, tolerances: Array, states: States = state_of
) -> tuple[Array, bool]:
    """Returns the larger of the bounds with `at_peaks` and without, and whether the noise is erratic.

    It is *erratic* if the second is far larger: the noise then depends on the values, and not only on their sizes.
    """
    bound = partial(bound_noise, trace, parameters, library, states, tolerances=tolerances)
    bounds = bound()
    if not trace.shares:
        return bounds, False
    by_row = bound(at_peaks=False)
    return np.maximum(bounds, by_row), bool((by_row > _ERRATIC * bounds).any())


def required_magnitudes(trace: CircuitTrace) -> dict[SSAValue, float]:
    """Returns the magnitude that must fit the modulus, for each value that is encoded or decoded.

    Other values may wrap freely, since the arithmetic is modular and only decoding reads a magnitude.
    """
    encoded = {*rlwe.encrypted_arguments(trace.function), *trace.weights}
    return {value: size * (_ENCODER_ROOM if value in encoded else 1) for value, size in trace.peaks.items()}


def modulus_usage(parameters: Parameters, magnitudes: dict[SSAValue, float], states: States = state_of) -> float:
    """Returns the largest share of the modulus that one of the values takes up. Above 1 it would wrap."""
    bits = (
        math.log2(2 * largest * states(value).scale + 1) - math.log2(parameters.modulus(states(value).level))
        for value, largest in magnitudes.items()
    )
    return float(2 ** min(max(bits), 1000))


class _NoiseContext(NamedTuple):
    """What the run of a circuit shares with the runs of its polynomials."""

    parameters: Parameters
    library: Capabilities
    states: States
    origins: dict[SSAValue, int]
    peaks: dict[SSAValue, float]


class _NoiseRun:
    """Carries draws of noise through the ops. A ciphertext's noise is an array `[draw, slot]`."""

    def __init__(self, trace: ClearRun, context: _NoiseContext) -> None:
        self.trace, self.context, self.slots = trace, context, trace.slots
        self.parameters, library, self.states, self.origins, self.peaks = context
        self.proven, self.draw_count = trace.scenario.proven, trace.scenario.draws
        self.slot_noise = noise.SlotNoise(self.parameters.ring)
        self.halves, self.floors = None, not library.centred_division
        if not library.centred_digits:
            self.halves = self.slot_noise.halves(self.slots, library.generator).astype(np.float32)
        # These draws only size the parameters. They are seeded so that a program always compiles the same way.
        self.random = np.random.default_rng(0)
        self.shares: dict[SSAValue, Array] = {}
        self.step_noise_ratio = 0.0  # the largest deviation of a step's argument, over its leeway
        self.starts: dict[Hashable, int] = {}
        shape = (self.draw_count, 8 * self.slots)
        self.pool = np.ones(shape, np.float32) if self.proven else _draw_normal(shape)

    def fresh_size(self, argument: SSAValue) -> float:
        """Returns the deviation of a fresh ciphertext's noise."""
        fresh = self.slot_noise.fresh(self.parameters.public_key) / self.states(argument).scale
        return math.hypot(fresh, self._encoding_noise(argument, self.parameters.slots))

    def step(self, op: Operation, operands: list[Array]) -> list[Array]:
        """Returns the noise of the op's results, given that of its operands."""
        assert isinstance(op, rlwe.InPlaceOp)
        if isinstance(op, rlwe.RotateOp):
            pairs = zip(op.results, to_integers(op.shifts), strict=True)
            return [self._mod_down(result, self._rotate(op, op.input, operands[0], shift)) for result, shift in pairs]
        if isinstance(self.trace, CircuitTrace) and op in self.trace.polynomial_traces:
            polynomial_trace = self.trace.polynomial_traces[op]
            if math.isfinite(polynomial_trace.leeway):
                deviation = math.sqrt(np.square(operands[0], dtype=float).mean(axis=0).max())
                self.step_noise_ratio = max(self.step_noise_ratio, deviation / polynomial_trace.leeway)
            used, idle = repeat_period(polynomial_trace.used, self.slots), polynomial_trace.idle
            sizes = np.where(
                used, self._polynomial_noise(polynomial_trace), self._polynomial_noise(idle) if idle else 0
            )
            added = sizes.astype(np.float32) * self.draw()
            if not self.proven and any(isinstance(each, rlwe.BootstrapOp) for each in polynomial_trace.polynomial.ops):
                # The bend is not random, so it does not cancel where slots are added up.
                added += used * np.float32(self._polynomial_noise(polynomial_trace, quiet=True))
            return [operands[0] * self.trace.slopes[op] + added]
        return [self._apply(op, operands)]

    def _polynomial_noise(self, polynomial_trace: PolynomialRun, quiet: bool = False) -> float:
        """Returns the deviation that a polynomial's own ops add to its result, at the worst of its points.

        A `quiet` run leaves out all that is random.
        """
        run = _NoiseRun(polynomial_trace, self.context)
        if quiet:
            run.pool = np.zeros_like(run.pool)
        quiet_input = np.zeros((run.draw_count, run.slots), np.float32)
        values = {polynomial_trace.polynomial.opening.result: quiet_input, **polynomial_trace.weights}
        draws = walk(polynomial_trace.polynomial.ops, values, run.step, [polynomial_trace.result])[0]
        return math.sqrt(np.square(draws, dtype=float).mean(axis=0).max())

    def _apply(self, op: rlwe.InPlaceOp, operands: list[Array]) -> Array:
        a, b, gains = operands[0], operands[-1], self.trace.gains
        match op:
            case rlwe.AddOp():
                return a + b
            case rlwe.SubOp():
                return a + b if self.proven else a - b
            case rlwe.AddPlainOp() | rlwe.SubPlainOp():
                rounded = self._encoding_noise(op.plaintexts, b.shape[-1]) * self.draw(b.shape[-1], op.plaintexts)
                return a + repeat_period(rounded, self.slots)
            case rlwe.MulOp():
                lhs, rhs = (gains[value].rows(self.draw_count) * self.shares.get(value, 1) for value in op.sources)
                return np.asarray(a * (rhs + b) + b * lhs)
            case rlwe.DotOp():
                return self._dot(op, a, operands[1:])
            case rlwe.MulIntegerOp() | rlwe.MulScaleOp():
                amount = float(op.amount.value.data)
                return a * (abs(amount) if self.proven else amount)
            case rlwe.RelinearizeOp():
                return self._mod_down(op.result, self._switch_key(op, a, self.origins[op.input], 0))
            case rlwe.RotateSumOp():
                terms = map(partial(self._rotate, op), op.inputs, operands, to_integers(op.shifts))
                return self._mod_down(op.result, reduce(np.add, terms))
            case rlwe.RescaleOp():
                return a + self._rounding_noise(self.states(op.result), self.origins[op.result])
            case rlwe.UpscaleOp():
                ratio = self.states(op.result).scale / self.states(op.input).scale
                error = abs(round(ratio) / ratio - 1) / self.slot_noise.tail()
                return np.asarray(a + gains[op.input].rows(self.draw_count) * error)
            case rlwe.BootstrapOp():
                return a + self._bootstrap_noise(op)
        return a

    def _bootstrap_noise(self, op: rlwe.BootstrapOp) -> Array:
        """Returns the error that a bootstrap adds.

        The bend's bound holds at any magnitude, so junk beyond the span spoils only its own slot.
        """
        design, gain = BootstrapDesign.of(self.parameters), self.trace.gains[op.input]
        assert design
        scale = self.states(op.input).scale * op.multiplier
        span, rounding, tail = design.span(scale), ROUNDINGS * self.slot_noise.rounding, self.slot_noise.tail()

        def one_pass(values: Array, span: float) -> tuple[float, Array]:
            """Returns the deviation of one pass's noise, and its bend."""
            size = math.hypot(design.noise_over_span * span, design.noise_over_peak * peak(values), rounding / scale)
            return math.hypot(size, rounding / self.states(op.result).scale), BEND * (values / span) ** 2 * values

        size, bend = one_pass(gain.rows(self.draw_count), span)
        if design.twice:
            size, bend = one_pass(np.abs(bend) + size * tail, span / NARROWING)
        return np.asarray(size * self.draw(source=("bootstrap", self.origins[op.result])) + bend / tail)

    def draw(self, width: int | None = None, source: Hashable = None) -> Array:
        """Draws noise of deviation 1. One `source` always gives the same."""
        start = int(self.random.integers(self.pool.shape[1] - self.slots))
        start = start if source is None else self.starts.setdefault(source, start)
        return self.pool[:, start : start + (width or self.slots)]

    def _encoding_noise(self, value: SSAValue, width: int) -> float:
        return self.slot_noise.encoding(width) / self.states(value).scale + _DOUBLE * self.peaks[value]

    def _dot(self, op: rlwe.DotOp, table: Array, inputs: list[Array]) -> Array:
        width = table.shape[-1]
        passed, rounded, term = (split_periods(np.zeros_like(inputs[0]), width) for _ in range(3))
        for row, value, each in zip(to_integers(op.rows), op.inputs, inputs, strict=True):
            passed += np.multiply(split_periods(each, width), table[:, row, None], out=term)
            gain = split_periods(self.trace.gains[value].rows(self.draw_count), width)
            rounded += np.multiply(gain, self.draw(width, (op.plaintexts, row))[:, None], out=term)
        return (passed + self._encoding_noise(op.plaintexts, width) * rounded).reshape(inputs[0].shape)

    def _rotate(self, op: rlwe.InPlaceOp, value: SSAValue, draws: Array, shift: int) -> Array:
        if not shift:
            return draws
        origin, state = self.origins[value], self.states(value)
        if state.extended:
            draws = draws + self._rounding_noise(state, origin, bool(self.parameters.special_primes))
        if size := noise.rounded_digit_size(self.parameters.switching, rlwe.digit_bits(op)):
            draws = draws + self.slot_noise.digit * size / state.scale * self.draw(source=("low", origin))
        return self._switch_key(op, rotate_left(draws, shift), origin, shift)

    def _switch_key(self, op: rlwe.InPlaceOp, draws: Array, origin: int, key: int) -> Array:
        state = self.states(op.results[0])
        size = self.slot_noise.digit * noise.key_switch_ratio(
            self.parameters, state.level, rlwe.digit_bits(op), bool(key)
        )
        draws = draws + size / state.scale * self.draw(source=("switch", origin, key))
        if self.halves is not None:
            # This part comes from the key alone, so it is the same in every ciphertext that the key switches.
            draws += size / state.scale * self.halves * self.draw(source=key)
        return draws

    def _mod_down(self, result: SSAValue, draws: Array) -> Array:
        """Adds the noise of dividing by the special primes, unless that is left for later."""
        state = self.states(result)
        divides = bool(self.parameters.special_primes) and not state.extended
        if divides and self.floors and self.halves is not None:
            # This part comes from the secret alone, so it is the same in every division.
            draws = draws + self.slot_noise.rounding / state.scale * self.halves * self.draw(source="secret")
        return draws + self._rounding_noise(state, self.origins[result], divides)

    def _rounding_noise(self, state: CiphertextState, origin: int, happens: bool = True) -> Array | float:
        return self.slot_noise.rounding / state.scale * self.draw(source=("round", origin)) if happens else 0.0


@lru_cache(2)
def _draw_normal(shape: tuple[int, int]) -> Array:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _number_origins(function: FuncOp) -> dict[SSAValue, int]:
    """Numbers the ciphertexts by their random part, which a plaintext term leaves alone.

    Where two have the same, an op adds the same noise to both.
    """
    origins: dict[SSAValue, int] = {argument: number for number, argument in enumerate(function.args)}
    recipes: dict[Hashable, int] = {}
    for op in rlwe.encrypted_ops(function):
        sources = tuple(origins.get(value, value) for value in op.sources)
        details = to_integers(op.shifts) if isinstance(op, rlwe.RotateOp) else [tuple(op.properties.values())]
        for result, detail in zip(op.results, details, strict=True):
            origin = recipes.setdefault((op.name, sources, detail, result.type), len(function.args) + len(recipes))
            keeps = isinstance(op, rlwe.AddPlainOp | rlwe.SubPlainOp | rlwe.CopyOp)
            origins[result] = origins[op.sources[0]] if keeps else origin
    return origins
