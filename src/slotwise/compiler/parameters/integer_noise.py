"""The noise model of BGV and BFV.

It follows the noise's values at the roots of unity, where sums add and products multiply, in the units in which
decryption needs less than Q / 2. Of those values it bounds the 2-, 4-, 8- and 16-norms and the largest, as base-2
logarithms. The inequalities of Minkowski and Hölder carry these through, however the operands are related. No bound
depends on the data.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.functions import terminator
from slotwise.compiler.ir.dialects.rlwe_types import state_of
from slotwise.compiler.ir.dialects.states import count_calls, list_carried
from slotwise.compiler.ir.dialects.values import to_integers
from slotwise.compiler.ir.evaluate.walk import walk
from slotwise.compiler.parameters.retyping import top_level
from slotwise.fhe import noise
from slotwise.fhe.capabilities import Capabilities
from slotwise.fhe.parameters import Parameters

_POWERS = np.array([2, 4, 8, 16])
# Each last entry is exceeded with a chance under 2^-60, which leaves 2^-40 for a million places where it could be.
_GAUSSIAN = np.log2([*(math.gamma(1 + p / 2) ** (1 / p) for p in _POWERS), 6.5])  # complex, of unit mean square
_PRODUCT = np.append(2 * _GAUSSIAN[:-1], math.log2(22))  # of two independent ones
_COEFFICIENT = 9.0  # times the deviation of a real Gaussian
_DOUBLED = np.array([1, 2, 3, 4, 4])  # the place of the norm of twice the power
_GUESSES, _GUESS_MARGIN = 6, 0.05  # at a State's noise, and the bits by which each is rounded up
_MOST_FOLLOWED = 1024  # calls


def noise_budget(function: FuncOp, parameters: Parameters, library: Capabilities, switches: bool = True) -> float:
    """Returns the bits to spare in the noisiest result. Decryption is right if this is positive.

    Without `switches`, it is what the best of key switches would leave. With States, it is that of their last call.
    """
    model = _NoiseModel(parameters, library, len(parameters.primes) - 1 - top_level(function), switches)
    results = terminator(function.body.block).operands
    values: dict[SSAValue, Array] = dict.fromkeys(rlwe.encrypted_arguments(function), model.fresh)
    values |= {op.result: model.factor if op.factor else model.message for op in rlwe.encode_ops(function)}
    ops, states = rlwe.encrypted_ops(function), [argument for argument, _ in list_carried(function)]

    def run(carried: Array) -> Array:
        return np.array(walk(ops, values | dict(zip(states, carried, strict=True)), model.step, results))

    first, most = np.tile(model.fresh, (len(states), 1)), math.log2(math.prod(parameters.primes))
    last = _carry_noise(lambda carried: run(carried)[: len(states)], first, count_calls(function) - 1, most)
    return min(map(model.spare_bits, run(last), map(model.level, results)))


def _carry_noise(call: Callable[[Array], Array], first: Array, count: int, most: float) -> Array:
    """Bounds the norms of each State's ciphertexts after up to so many calls, unless they pass `most` before that.

    A bound holds if so many times what one call adds stays within it, both at `first` and at the bound itself: what a
    call adds in between is no more. That is guessed for States that are only added to. Others go call by call.
    """
    bound = first
    for _ in range(_GUESSES if count else 0):
        after = np.maximum(call(bound), bound)
        with np.errstate(divide="ignore"):
            gained = after + np.log2(1 - np.exp2(bound - after))
        if ((reached := np.logaddexp2(first, gained + math.log2(count))) <= bound).all():
            return bound
        bound = np.maximum(reached + _GUESS_MARGIN, bound)
    bound = first
    for done in range(count):
        if (bound := np.maximum(bound, call(bound))).max() > most or done == _MOST_FOLLOWED:
            return bound + most
    return bound


class PathStage(NamedTuple):
    """What a path through a sketched circuit does at one depth, in order."""

    switches_first: bool
    is_square: bool | None  # or else it multiplies by a plaintext. The first stage has no product.
    switches: bool
    sum_bits: float  # of the number of terms
    rescales: bool


def bound_path_noise(
    path: Sequence[PathStage], parameters: Parameters, library: Capabilities, width: int, switches: bool
) -> float:
    """Returns the bits to spare at the end of one path, as `noise_budget` does for a function."""
    model, level = _NoiseModel(parameters, library, 0, switches), len(parameters.primes) - 1
    norms = model.fresh
    for stage in path:
        switching = model.switch_noise(level, width, [1], 1) if stage.switches_first or stage.switches else []
        norms = model.multiply_stage(_add_norms(norms, *switching) if stage.switches_first else norms, stage)
        norms = (_add_norms(norms, *switching) if stage.switches else norms) + stage.sum_bits
        if stage.rescales:
            norms, level = model.rescale(norms, level), level - 1
    return model.spare_bits(norms, level)


def count_path_bits(path: Sequence[PathStage], parameters: Parameters, library: Capabilities) -> float:
    """Returns the least bits of Q for the path, if key switches were free and each rescale dropped just enough."""
    model, dropped = _NoiseModel(parameters, library, 0, switches=False), 0.0
    norms = model.fresh
    for stage in path:
        norms = model.multiply_stage(norms, stage) + stage.sum_bits
        if stage.rescales:
            excess = max(float(norms[0] - model.rounding[0]), 0)
            norms, dropped = _add_norms(norms - excess, model.rounding), dropped + excess
    return dropped + float(norms[0])


def _add_norms(*norms: Array) -> Array:
    """Bounds the norms of a sum, by Minkowski's inequality."""
    return np.asarray(np.logaddexp2(*norms) if len(norms) == 2 else np.logaddexp2.reduce(norms))


def _multiply_norms(a: Array, b: Array) -> Array:
    """Bounds the norms of a product, by Hölder's inequality."""
    return np.asarray(np.minimum(a[_DOUBLED] + b[_DOUBLED], np.minimum(a + b[-1], b + a[-1])))


class _NoiseModel:
    """Bounds the norms of each op's result, given those of its operands."""

    def __init__(self, parameters: Parameters, library: Capabilities, base: int, switches: bool) -> None:
        self.parameters, self.library, self.base, self.switches = parameters, library, base, switches
        n, t = parameters.ring_degree, math.log2(parameters.plain_modulus)
        # The polynomial whose coefficients are all 1/2 has the values N / (pi k), for odd k of either sign.
        halves = math.log2(n / math.pi) + np.append(np.log2(2.5 / n) / _POWERS, 0)
        # A uniform residue over its modulus, times a Gaussian polynomial of unit size.
        self.residue_times_gaussian = _PRODUCT + math.log2(noise.uniform(n))
        if not library.centred_digits:
            self.residue_times_gaussian = _add_norms(self.residue_times_gaussian, _GAUSSIAN + halves)
        self.factor = t + _GAUSSIAN + math.log2(noise.uniform(n))
        self.message = _add_norms(self.factor, t + halves)
        self.rounding = t + self.residue_times_gaussian + math.log2(1 + noise.secret(n))
        self.fresh = _add_norms(self.message, t + _GAUSSIAN + math.log2(noise.error(n)))
        if parameters.public_key:
            self.fresh = _add_norms(self.fresh, self.rounding)

    def level(self, value: SSAValue) -> int:
        return state_of(value).level + self.base

    def step(self, op: Operation, norms: list[Array]) -> list[Array]:
        assert isinstance(op, rlwe.InPlaceOp)
        return [self._result_norms(op, norms)] * len(op.results)

    def multiply(self, norms: list[Array]) -> Array:
        return _multiply_norms(*norms) if self.parameters.scheme == "bgv" else self._bfv_product(norms)

    def multiply_stage(self, norms: Array, stage: PathStage) -> Array:
        if stage.is_square is None:
            return norms
        return self.multiply([norms, norms]) if stage.is_square else _multiply_norms(self.factor, norms)

    def rescale(self, norms: Array, level: int) -> Array:
        return _add_norms(norms - math.log2(self.parameters.primes[level]), self.rounding)

    def spare_bits(self, norms: Array, level: int) -> float:
        """Returns the bits by which a result's noise stays under half of its modulus."""
        parameters, n = self.parameters, self.parameters.ring_degree
        # A coefficient is the mean of the N values: nearly Gaussian, but for the largest and its conjugate.
        bound = np.logaddexp2(norms[0] + math.log2(_COEFFICIENT / math.sqrt(n)), norms[-1] + math.log2(2 / n))
        if parameters.scheme == "bgv" and self.library.bgv_decrypts_low and (upper := parameters.sizes[1 : level + 1]):
            bound = np.logaddexp2(bound, math.log2(parameters.plain_modulus) + sum(upper) - 1)
        return math.log2(parameters.modulus(level)) - 1 - float(bound)

    def _result_norms(self, op: rlwe.InPlaceOp, norms: list[Array]) -> Array:
        parameters = self.parameters
        match op:
            case rlwe.DotOp():
                return _multiply_norms(norms[0], _add_norms(*norms[1:]))
            case rlwe.MulIntegerOp():
                return norms[0] + math.log2(max(1, abs(parameters.centre(op.amount.value.data))))
            case rlwe.MulOp():
                return self.multiply(norms)
            case rlwe.DownscaleOp():
                return norms[0] - math.log2(op.divisor)
            case rlwe.RescaleOp():
                return self.rescale(norms[0], self.level(op.input))
            case rlwe.RelinearizeOp():
                return _add_norms(*norms, *self._key_switch_noise(op, [0], 1))
            case rlwe.RotateOp():
                return _add_norms(*norms, *self._key_switch_noise(op, [1], 1))
            case rlwe.RotateSumOp():
                divisions = 1 + sum(state_of(value).extended for value in op.inputs)
                return _add_norms(
                    *norms, *self._key_switch_noise(op, [*filter(None, to_integers(op.shifts))] or [1], divisions)
                )
        return _add_norms(*norms)

    def _key_switch_noise(self, op: rlwe.InPlaceOp, keys: list[int], divisions: int) -> list[Array]:
        return self.switch_noise(self.level(op.results[0]), rlwe.digit_bits(op), keys, divisions)

    def switch_noise(self, level: int, width: int, keys: list[int], divisions: int) -> list[Array]:
        """Returns the norms of each noise that key switches with these shifts add.

        Only different keys add independent noise, since ciphertexts that differ by a plaintext share digits.
        """
        if not self.switches:
            return []
        parameters, rotation = self.parameters, any(keys)
        digits = noise.key_switch_ratio(parameters, level, width, rotation)
        shared = rotation * len(keys) * noise.rounded_digit_size(parameters.switching, width)
        together = math.hypot(shared, *(digits * uses for uses in Counter(keys).values()))
        size = together * parameters.plain_modulus * noise.error(parameters.ring_degree)
        mod_down_noise = [self.rounding + math.log2(divisions)] if parameters.special_primes else []
        return [self.residue_times_gaussian + math.log2(size), *mod_down_noise]

    def _bfv_product(self, norms: list[Array]) -> Array:
        """Bounds the norms of a BFV product.

        Each operand's noise meets the other's overflow past Q, which is as large as rounding noise. The product is then
        rounded in three parts, the last of which meets the square of the secret.
        """
        parameters = self.parameters
        secret = _GAUSSIAN + math.log2(len(parameters.primes) * noise.secret(parameters.ring_degree))
        if self.library.bfv_product_switches:
            norms = [*norms, self.rounding + math.log2(len(parameters.primes))]
        product = _multiply_norms(_add_norms(*norms, secret), self.rounding)
        if self.library.bfv_product_is_scaled:
            product = product + math.log2(abs(parameters.centre(math.prod(parameters.primes))))
        return product
