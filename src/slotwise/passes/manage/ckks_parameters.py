"""Chooses CKKS parameters at one ring degree: the fewest primes that meet the tolerance and hold the results.

One run of the noise model tells how each kind of noise weighs on the results, and each scales in a known way with the
sizes of the primes. That ranks all sizes at once. The best is then run through the model itself before it is taken.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from slotwise.arrays import Array
from slotwise.dialects import rlwe
from slotwise.dialects.rlwe import State, state_of
from slotwise.errors import CapacityError
from slotwise.passes.manage.ckks_noise import Forecast, Scenario, forecast, product_levels
from slotwise.passes.manage.retyping import (
    RingTooSmallError,
    adopt,
    all_values,
    is_factor,
    retyped,
    switches_keys,
    top_level,
)
from slotwise.passes.manage.to_rlwe import RAISED
from slotwise.schemes.ladder import Ladder, Sizes
from slotwise.schemes.parameters import MAX_LOG_QP, MAX_PRIME_BITS, Capabilities, Parameters

HEADROOM = 8.0  # for results larger than the samples'
_MARGIN = 4 / 3  # leaves a quarter of the tolerance for rounding a result to its dtype
# Bits are free once the ring and the number of primes are fixed, so spend a few more where they fit.
_COMFORT = 8.0
_ATTEMPTS = 6
_SHORTFALL = 0.25  # the bits by which the base primes may fall short of their sizes


def least_prime_bits(ring_degree: int) -> int:
    """Below this, primes of the right form are too far apart."""
    return ring_degree.bit_length() + 7


def overflow(parameters: Parameters, outlook: Forecast) -> float:
    """The largest share of the modulus that an encoded value or a result takes up. Above 1 it would wrap.

    Other values may wrap freely, since the arithmetic is modular and only decoding reads a magnitude.
    """
    bits = (
        math.log2(2 * max(largest, 1) * state_of(value).scale) - math.log2(parameters.modulus(state_of(value).level))
        for value, largest in outlook.loads
    )
    return float(2 ** min(max(bits), 1000))


def manage_reals(
    function: FuncOp, ring_degree: int, scenario: Scenario, tolerances: Array, library: Capabilities, public_key: bool
) -> tuple[FuncOp, Forecast]:
    """The `rlwe` function with its parameters, and what the noise model expects of it."""
    search = _Search(function, ring_degree, public_key, 1.0 if scenario.proven else HEADROOM)
    budget = MAX_LOG_QP[ring_degree]
    if (least := (search.top + 2) * least_prime_bits(ring_degree)) > budget and search.top:
        raise search.too_deep(least)
    sizes, target = Sizes(40, 40, 40, 2, 40), 1 / _MARGIN
    for attempt in range(_ATTEMPTS):
        ladder = Ladder.build(sizes, search.top, search.products, ring_degree, public_key)
        managed = search.retyped(ladder)
        outlook = forecast(managed, ladder.parameters, scenario, library)
        if not (np.isfinite(outlook.errors).all() and np.isfinite([largest for _, largest in outlook.loads]).all()):
            raise CapacityError(
                "the program's values are too large, or have no bound", _way_out(scenario, "Scale them down")
            )
        fits = ladder.parameters.secure and overflow(ladder.parameters, outlook) * search.headroom <= 1
        if attempt and fits and (outlook.bounds * _MARGIN <= tolerances).all():
            return adopt(managed, ladder.parameters), outlook
        anchor = _Anchor(sizes, (outlook.errors / tolerances[:, None]).max(axis=0), search.demands(managed, outlook))
        plans = list(search.plans(anchor, budget))
        good = [plan for plan in plans if plan.error <= target]
        if not good:
            break
        sizes = min(good, key=lambda plan: (plan.sizes.base_count, max(plan.error, target / _COMFORT), plan.bits)).sizes
        target *= 0.9
    roomy = list(search.plans(anchor, 1 << 20))
    enough = [plan.least_bits for plan in roomy if plan.error <= target]
    if enough and not plans:
        raise search.too_deep(min(enough))
    best = 2 * _MARGIN * min(plan.error for plan in (plans if enough else roomy)) * float(tolerances.min())
    error = (RingTooSmallError if enough else CapacityError)(
        f"a tolerance of {tolerances.min():g} is out of reach after {search.depth} products in a row, "
        f"with results up to {outlook.results.max():.3g}",
        _way_out(
            scenario,
            f"A tolerance of about {best:.1g} can be met. Ask for that, or use fewer products or smaller values",
        ),
    )
    if isinstance(error, RingTooSmallError):
        error.bits = min(enough)
    raise error


def _way_out(scenario: Scenario, advice: str) -> str:
    samples = ", or pass samples: ranges proven from bounds alone are far wider than the true ones"
    return f"{advice}{samples if scenario.proven else ''}."


@dataclass(frozen=True)
class _Anchor:
    """What one run of the noise model found."""

    sizes: Sizes
    errors: Array  # by channel, as shares of the tolerance
    demands: dict[tuple[int, int], float]


@dataclass(frozen=True)
class _Plan:
    sizes: Sizes
    error: float  # predicted, as a share of the tolerance
    bits: int
    least_bits: int  # with the smallest special prime


class _Search:
    def __init__(self, function: FuncOp, ring_degree: int, public_key: bool, headroom: float) -> None:
        self.function, self.headroom = function, headroom
        self.top, self.products = top_level(function), product_levels(function)
        self.at_scale = len(self.products - {0})  # how many dropped primes have the working scale's size
        self.least = least_prime_bits(ring_degree)
        self.keys = switches_keys(function) or public_key
        self.raised = {state_of(v).level for op in function.body.block.ops for v in op.results if _is_raised(v)}
        self.depth = self.top + bool(self.raised)

    def too_deep(self, bits: int) -> RingTooSmallError:
        error = RingTooSmallError(
            f"the program is too deep: {self.depth} products in a row need at least {bits} bits of modulus, "
            "which is more than this backend's largest ring holds securely",
            "Use fewer products in a row or a looser tolerance. The lattigo backend has the largest ring.",
        )
        error.bits = bits
        return error

    def retyped(self, ladder: Ladder) -> FuncOp:
        def scale(state: State, factor: bool) -> float:
            resting, gain = ladder.resting[state.level], ladder.factors[state.level]
            return gain if factor else resting * gain if state.scale == RAISED else resting

        return retyped(self.function, ladder.parameters, scale)

    def plans(self, anchor: _Anchor, budget: int) -> Iterator[_Plan]:
        """Every choice of sizes within the budget, with its error as predicted from the anchor's."""
        rounding, switching, weights = anchor.errors.tolist()
        every = range(self.least, MAX_PRIME_BITS)
        for scale in every:
            for weight in every if self.raised - self.products else [scale]:
                needed = math.ceil(max(a * scale + b * weight + bits for (a, b), bits in anchor.demands.items()))
                dropped = self.at_scale * scale + (self.top - self.at_scale) * weight
                fewest = -(-needed // MAX_PRIME_BITS)
                for count in range(fewest, fewest + 3):
                    each = max(-(-needed // count), self.least)
                    used = dropped + each * count
                    # SEAL sets the last of several primes aside for keys, whether there are keys or not.
                    special = self.least if self.keys or self.top + count > 1 else 0
                    if (least_bits := used + special) > budget:
                        continue
                    if self.keys:
                        special = min(max(each, scale, weight) + 8, MAX_PRIME_BITS, budget - used)
                    sizes = Sizes(scale, weight, each, count, special)
                    switched = switching and switching * self._digits(sizes) / self._digits(anchor.sizes)
                    error = math.hypot(
                        math.hypot(rounding, switched) * 2.0 ** (anchor.sizes.scale - scale),
                        weights * 2.0 ** (anchor.sizes.weights - weight),
                    )
                    yield _Plan(sizes, error, used + special, least_bits)

    def _digits(self, sizes: Sizes) -> float:
        counts = (
            (self.at_scale, sizes.scale),
            (self.top - self.at_scale, sizes.weights),
            (sizes.base_count, sizes.base),
        )
        return math.sqrt(sum(count * 4.0 ** (bits - sizes.special) for count, bits in counts))

    def demands(self, managed: FuncOp, outlook: Forecast) -> dict[tuple[int, int], float]:
        """The base primes need `a * scale + b * weights + bits` bits, for each `(a, b): bits`."""
        nominal = dict(zip(all_values(managed), all_values(self.function), strict=True))
        states = [(state_of(nominal[value]), is_factor(value), largest) for value, largest in outlook.loads]
        demands: dict[tuple[int, int], float] = {}
        for (level, scale, _), factor, largest in [
            *states,
            *((State(level, RAISED), False, 1.0) for level in self.raised),
        ]:
            below = sum(1 <= each <= level for each in self.products)
            gains = factor or scale == RAISED
            a = (not factor) + (gains and level in self.products) - below
            b = (gains and level not in self.products) - (level - below)
            demands[a, b] = max(demands.get((a, b), 0), math.log2(2 * max(largest, 1) * self.headroom) + _SHORTFALL)
        return demands


def _is_raised(value: SSAValue) -> bool:
    return rlwe.is_encrypted(value.type) and state_of(value).scale == RAISED
