"""Chooses CKKS parameters at one ring degree: the fewest primes that meet the tolerance and hold the results.

One run of the noise model tells how each kind of noise weighs on the results, and each scales in a known way with the
sizes of the primes. That ranks all sizes at once. The best is then run through the model itself before it is taken.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from slotwise.arrays import Array
from slotwise.dialects import rlwe
from slotwise.dialects.rlwe import State, state_of
from slotwise.errors import CapacityError
from slotwise.passes.manage.ckks_noise import Forecast, forecast, product_levels
from slotwise.passes.manage.retyping import (
    RingTooSmallError,
    adopt,
    all_values,
    is_factor,
    retyped,
    switches_keys,
    top_level,
)
from slotwise.passes.manage.scenarios import Sampled, Scenario
from slotwise.passes.manage.to_rlwe import RAISED
from slotwise.schemes.ladder import Ladder, Sizes, Taper
from slotwise.schemes.parameters import MAX_LOG_QP, MAX_PRIME_BITS, Capabilities, Parameters

HEADROOM = 8.0  # for results larger than the samples'
ROUNDING_SHARE = 0.25  # of the tolerance, left for rounding a result to its dtype
_MARGIN = 1 / (1 - ROUNDING_SHARE)
# Bits are free once the ring and the number of primes are fixed, so spend a few more where they fit.
_COMFORT = 8.0
_ATTEMPTS = 6
_LARGE_CIRCUIT = 1 << 24  # operands, times the ring degree
_TAPERS = (1, 2, 3)
_MOST_TAPERED_BITS = 6
_FIRST_GUESS = Sizes(scale=50, weights=50, base=50, base_count=2, special=50)
_SHORTFALL = 0.25  # the bits by which the base primes may fall short of their sizes


def smallest_prime_bits(ring_degree: int) -> int:
    """With fewer, primes of the right form are too far apart."""
    return ring_degree.bit_length() + 7


def overflow(parameters: Parameters, loads: Sequence[tuple[SSAValue, float]]) -> float:
    """The largest share of the modulus that an encoded value or a result takes up. Above 1 it would wrap.

    Other values may wrap freely, since the arithmetic is modular and only decoding reads a magnitude.
    """
    bits = (
        math.log2(2 * max(largest, 1) * state_of(value).scale) - math.log2(parameters.modulus(state_of(value).level))
        for value, largest in loads
    )
    return float(2 ** min(max(bits), 1000))


def growth(outlook: Forecast, tolerances: Array, depth: int) -> float:
    """The factor by which every value may exceed the samples'. Noise meets one of them at each product on its way."""
    spare = float((tolerances / _MARGIN / np.maximum(outlook.bounds, 1e-300)).min())
    return min(float(spare ** (1 / max(depth, 1))), HEADROOM)


def manage_reals(
    function: FuncOp, ring_degree: int, scenario: Scenario, tolerances: Array, library: Capabilities, public_key: bool
) -> tuple[FuncOp, Forecast]:
    """The `rlwe` function with its parameters, and what the noise model expects of it."""
    budget = MAX_LOG_QP[ring_degree]

    def search(taper: int) -> _Search:
        return _Search(function, ring_degree, scenario, tolerances, library, public_key, taper)

    try:
        return _fit(search(0), budget)
    except RingTooSmallError as error:
        # A near miss is worth another try: the next ring would take twice the time.
        for tapered in map(search, _TAPERS):
            saved = tapered.taper.saved(tapered.top) + tapered.taper.factors[0] + tapered.taper.resting[0]
            if saved >= max(error.bits - budget, 1) and tapered.taper.factors[0] <= _MOST_TAPERED_BITS:
                with suppress(CapacityError):
                    return _fit(tapered, budget)
        raise


def _fit(search: _Search, budget: int) -> tuple[FuncOp, Forecast]:
    if (least := (search.depth + 1 + bool(search.keys or search.top)) * search.least) > budget:
        raise search.too_deep(least)
    trial, target = search.first_trial(budget), 1 / _MARGIN
    for _ in range(_ATTEMPTS):
        if not (good := [plan for plan in search.plans(trial, budget) if plan.error <= target]):
            break
        best = min(good, key=lambda plan: (plan.sizes.base_count, max(plan.error, target / _COMFORT), plan.bits))
        trial, target = search.attempt(best.sizes), 0.9 * target
        fits = trial.parameters.secure and overflow(trial.parameters, trial.outlook.loads) * search.headroom <= 1
        if fits and (trial.outlook.bounds * _MARGIN <= search.tolerances).all():
            return adopt(trial.managed, trial.parameters), trial.outlook
    raise search.refusal(trial, budget, target)


def _way_out(scenario: Scenario, advice: str) -> str:
    samples = ", or pass samples: ranges proven from bounds alone are far wider than the true ones"
    return f"{advice}{samples if scenario.proven else ''}."


@dataclass(frozen=True)
class _Trial:
    """One run of the noise model."""

    sizes: Sizes
    parameters: Parameters
    managed: FuncOp
    outlook: Forecast


@dataclass(frozen=True)
class _Plan:
    sizes: Sizes
    error: float  # predicted, as a share of the tolerance
    bits: int
    least_bits: int  # with the smallest special prime


class _Search:
    def __init__(
        self,
        function: FuncOp,
        ring_degree: int,
        scenario: Scenario,
        tolerances: Array,
        library: Capabilities,
        public_key: bool,
        taper: int,
    ) -> None:
        self.function, self.ring_degree, self.scenario = function, ring_degree, scenario
        self.tolerances, self.library, self.public_key = tolerances, library, public_key
        self.headroom = 1.0 if scenario.proven else HEADROOM
        self.top, self.products = top_level(function), product_levels(function)
        self.taper = Taper.of(taper, self.top, self.products)
        self.at_scale = len(self.products - {0})  # how many dropped primes have the working scale's size
        self.least = smallest_prime_bits(ring_degree)
        self.keys = switches_keys(function) or public_key
        self.raised = {state_of(value).level for value in all_values(function) if _is_raised(value)}
        self.depth = self.top + bool(self.raised)

    def first_trial(self, budget: int) -> _Trial:
        """A large circuit gets a rough one, if that shows room to spare. Parameters are taken only on a full one."""
        ops = sum(len(op.operands) for op in rlwe.encrypted_ops(self.function))
        if isinstance(self.scenario, Sampled) and ops * self.ring_degree > _LARGE_CIRCUIT:
            rough = self.attempt(_FIRST_GUESS, self.scenario.thinned())
            if any(plan.error * _MARGIN * _COMFORT <= 1 for plan in self.plans(rough, budget)):
                return rough
        return self.attempt(_FIRST_GUESS)

    def attempt(self, sizes: Sizes, scenario: Scenario | None = None) -> _Trial:
        ladder = Ladder.build(sizes, self.taper, self.products, self.ring_degree, self.public_key)

        def scale(state: State, factor: bool) -> float:
            resting, gain = ladder.resting[state.level], ladder.factors[state.level]
            return gain if factor else resting * gain if state.scale == RAISED else resting

        managed = retyped(self.function, ladder.parameters, scale)
        outlook = forecast(managed, ladder.parameters, scenario or self.scenario, self.library)
        if not (np.isfinite(outlook.errors).all() and np.isfinite([load for _, load in outlook.loads]).all()):
            raise CapacityError(
                "the program's values or their noise grow without bound",
                _way_out(self.scenario, "Use fewer products in a row or smaller values"),
            )
        return _Trial(sizes, ladder.parameters, managed, outlook)

    def too_deep(self, bits: int) -> RingTooSmallError:
        return RingTooSmallError(
            f"the program is too deep: {self.depth} products in a row need at least {bits} bits of modulus, "
            "which is more than this backend's largest ring holds securely",
            "Use fewer products in a row or a looser tolerance. The lattigo backend has the largest ring.",
            bits=bits,
        )

    def refusal(self, trial: _Trial, budget: int, target: float) -> CapacityError:
        """Why no plan within the budget meets the target, and what tolerance one would meet."""
        plans, roomy = list(self.plans(trial, budget)), list(self.plans(trial, math.inf))
        enough = [plan.least_bits for plan in roomy if plan.error <= target]
        if enough and not plans:
            return self.too_deep(min(enough))
        best = min(plans if enough else roomy, key=lambda plan: plan.error)
        # With the largest primes the encoders' double precision sets the limit, and only the model itself sees that.
        error = best.error * self.tolerances.min() if enough else self.attempt(best.sizes).outlook.bounds.max()
        cause = (
            f"a tolerance of {self.tolerances.min():g} is out of reach at depth {self.depth}, "
            f"with results up to {trial.outlook.results.max():.3g}"
        )
        possible = 3 * _MARGIN * error
        advice = (
            f"A tolerance of about {possible:.1g} can be met. Ask for that, or use fewer products or smaller values"
        )
        way_out = _way_out(self.scenario, advice)
        return RingTooSmallError(cause, way_out, bits=min(enough)) if enough else CapacityError(cause, way_out)

    def plans(self, trial: _Trial, budget: float) -> Iterator[_Plan]:
        """Every choice of sizes within the budget, with its error as predicted from the trial's."""
        rounding, switching, weights = (trial.outlook.errors / self.tolerances[:, None]).max(axis=0).tolist()
        per_digit = switching and switching / self._digits(trial.sizes)
        demands, every = self._demands(trial), range(self.least, MAX_PRIME_BITS)
        for scale, weight in product(every, every) if self.raised - self.products else zip(every, every, strict=True):
            needed = math.ceil(max(a * scale + b * weight + bits for (a, b), bits in demands.items()))
            dropped = self.at_scale * scale + (self.top - self.at_scale) * weight - self.taper.saved(self.top)
            fewest = -(-needed // MAX_PRIME_BITS)
            for count in range(fewest, fewest + 3):
                sizes = Sizes(scale, weight, max(-(-needed // count), self.least), count, 0)
                used = dropped + sizes.base * count
                # SEAL sets the last of several primes aside for keys, whether there are keys or not.
                special = self.least if self.keys or self.top + count > 1 else 0
                if (least_bits := used + special) > budget:
                    continue
                switched = per_digit * self._digits(sizes)
                if switched:
                    # The special prime is as large as it takes to hide key switching behind the other noise.
                    wanted = max(scale, math.ceil(math.log2(4 * switched / (rounding or switched))))
                    special = int(min(wanted, MAX_PRIME_BITS, budget - used))
                error = math.hypot(
                    math.hypot(rounding, switched / 2.0**special) * 2.0 ** (trial.sizes.scale - scale),
                    weights * 2.0 ** (trial.sizes.weights - weight),
                )
                yield _Plan(replace(sizes, special=special), error, used + special, least_bits)

    def _digits(self, sizes: Sizes) -> float:
        counts = (
            (self.at_scale, sizes.scale),
            (self.top - self.at_scale, sizes.weights),
            (sizes.base_count, sizes.base),
        )
        return math.sqrt(sum(count * 4.0 ** (bits - sizes.special) for count, bits in counts))

    def _demands(self, trial: _Trial) -> dict[tuple[int, int], float]:
        """The base primes need `a * scale + b * weights + bits` bits, for each `(a, b): bits`."""
        nominal = dict(zip(all_values(trial.managed), all_values(self.function), strict=True))
        states = [(state_of(nominal[value]), is_factor(value), largest) for value, largest in trial.outlook.loads]
        demands: dict[tuple[int, int], float] = {}
        for (level, scale, _), factor, largest in [
            *states,
            *((State(level, RAISED), False, 1.0) for level in self.raised),
        ]:
            below = sum(1 <= each <= level for each in self.products)
            gains = factor or scale == RAISED
            a = (not factor) + (gains and level in self.products) - below
            b = (gains and level not in self.products) - (level - below)
            tapered = (
                self.taper.saved(level) - (not factor) * self.taper.resting[level] - gains * self.taper.factors[level]
            )
            bits = math.log2(2 * max(largest, 1) * self.headroom) + _SHORTFALL + tapered
            demands[a, b] = max(demands.get((a, b), -math.inf), bits)
        return demands


def _is_raised(value: SSAValue) -> bool:
    return rlwe.is_encrypted(value.type) and state_of(value).scale == RAISED
