"""Sizes the primes of a circuit that bootstraps: those of the bootstrapping, and the program's own in what is left.

A bootstrap reduces modulo a prime by a sine, which is nearly straight only for values far under its *span*
(see `fhe.bootstrapping`). What it takes off a value is the *bend*. A wider span bends values less and adds more noise,
so each bootstrap gets the span at which the two are in balance. All share the primes, and an integer multiplier narrows
the span of each.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.parameters.ckks_plans import EXTRA_BITS, ModulusPlan, ModulusPlanner, choose_preferred
from slotwise.compiler.parameters.ckks_sensitivity import Sensitivity
from slotwise.compiler.parameters.lowerings import Lowering
from slotwise.fhe.bootstrapping import BootstrapDesign
from slotwise.fhe.modulus_chain import LARGEST_PRIME_BITS, ModulusChain
from slotwise.fhe.parameters import MAX_PRIME_BITS, NARROWING, Parameters

_FEWEST_SINE_BITS = 42
_SPECIAL_COUNTS = range(4, 9)
_BOOTSTRAP_SHARE = 0.7  # of the error. A bit of the sine costs twelve bits of modulus, as much as one of every scale.
_LOWER_SHARE = 0.25  # of that
_MOST_SHARE = 0.8  # of the error, beyond which bootstraps run twice
_HEADROOM = 1.5  # on the span, for values larger than the samples'
_NEGLIGIBLE = 0.2  # of the bootstraps' share
_NARROWEST, _ROOMY = 64, 1 << 14  # the span over the largest value, junk included
# With at least these, the error of a first pass is too small for the second to bend: the bits of the sine's primes, the
# span over the largest value, and that value over the lower matrices' noise.
_FIRST_SINE_BITS, _FIRST_SPAN, _FIRST_PRECISION = 50, 1 << 10, 1 << 23
_LARGEST_MULTIPLIER = 1 << 30
_MS_PER_BYTE = 1e-5  # of keys in memory: they leave less room for encodings, which must then be made in each run
_SLACK = 1.0  # bits, for the gaps between primes


class _BootstrapSizing(NamedTuple):
    """The scales and the bootstrapping's primes, before key switching is planned."""

    modulus_chain: ModulusChain
    design: BootstrapDesign
    multipliers: dict[rlwe.BootstrapOp, int]
    error: float  # of the bootstraps

    @property
    def bits(self) -> float:
        """The bits of modulus that it takes, with the special primes of the bootstrapping's keys."""
        return sum(self.design.below) + sum(self.modulus_chain.dropped_bits()) + self.design.above + _SLACK


class BootstrappingPlanner(ModulusPlanner):
    """Plans a circuit that bootstraps. The bootstrapping's lowest primes serve as the base primes."""

    @property
    def period(self) -> int:
        assert isinstance(self.profile, Lowering)
        return self.profile.period

    def find_cheapest(self, goal: float, extras: Sequence[float] = ()) -> ModulusPlan | None:
        plans = (
            min(self._plan_keys(each, goal), key=self._price_with_memory, default=None)
            for each in self._list_sizings(goal)
        )
        return choose_preferred([plan for plan in plans if plan], goal)

    def count_most_levels(self, goal: float) -> int:
        """Returns the most levels that would fit between bootstraps, at the scales that meet the goal.

        It is 0 if no scales do.
        """
        for sizing in self._list_sizings(goal):
            levels = max(self.profile.top, 1)
            bits_per_level = max(sum(sizing.modulus_chain.dropped_bits()) / levels, self.least_prime_bits)
            return max(levels + math.floor((self.target.budget - sizing.bits) / bits_per_level), 0)
        return 0

    def least_log_qp(self, goal: float, extras: Sequence[float] = ()) -> float:
        return min((sizing.bits for sizing in self._list_sizings(goal)), default=math.inf)

    def choose_primes(self, plan: ModulusPlan) -> tuple[ModulusChain, Parameters]:
        assert plan.moduli.bootstrapping
        modulus_chain, dropped = plan.modulus_chain.choose_primes(self.target.ring)
        below, bootstrapping = plan.moduli.bootstrapping.choose_primes(dropped)
        return modulus_chain, replace(self._add_special_primes(plan, (*below, *dropped)), bootstrapping=bootstrapping)

    def _price_with_memory(self, plan: ModulusPlan) -> float:
        return plan.price + _MS_PER_BYTE * self.profile.tally.key_memory(self.target.ring.degree, plan.moduli)

    def _plan_keys(self, sizing: _BootstrapSizing, goal: float) -> Iterator[ModulusPlan]:
        """Yields the plans that meet the goal, with each number of special primes for the program's own keys."""
        modulus_chain, below, power = sizing.modulus_chain, sizing.design.below, self.sensitivity.power
        primes, bits = len(below) + self.profile.top, sum(below + modulus_chain.dropped_bits())
        designs = (replace(sizing.design, special=count) for count in _SPECIAL_COUNTS)
        prices = {
            design: self.profile.tally.bootstraps * design.ms(self.target.costs, primes) + design.key_ms(bits, primes)
            for design in designs
            if sizing._replace(design=design).bits <= self.target.budget
        }
        if not prices:
            return
        design = min(prices, key=lambda each: prices[each] + _MS_PER_BYTE * each.memory(primes))
        error_left = (goal**power - sizing.error**power) ** (1 / power)
        specials = self.target.library.list_special_counts(
            primes, bool(self.sensitivity.switches), self.target.public_key
        )
        for special in [count for count in specials if count > 1] or specials:
            for plan in self._plan_key_switching(below, special, modulus_chain, error_left, self.target.budget):
                if plan.error <= error_left:
                    moduli = replace(plan.moduli, bootstrapping=design)
                    error = self._add_errors(plan.error, sizing.error)
                    yield ModulusPlan(plan.price + prices[design], modulus_chain, moduli, error, sizing.multipliers)

    def _list_sizings(self, goal: float) -> Iterator[_BootstrapSizing]:
        """Yields the sizings that meet the goal before any key switch, from the fewest bits up."""
        finest = BootstrapDesign.balanced(self.period, MAX_PRIME_BITS)
        twice = bool(self._span_error(finest, choose_spans(self.sensitivity, finest, 0)) > goal * _MOST_SHARE)
        for extra in EXTRA_BITS:
            for modulus_chain, base in self._list_chains(goal * _BOOTSTRAP_SHARE, [extra]):
                sizing = self._size_primes(modulus_chain, base, goal * _BOOTSTRAP_SHARE / 2**extra, twice)
                if (
                    sum(sizing.design.below) >= base
                    and self._add_errors(sizing.error, self._error_without_switching(modulus_chain, 1)) < goal
                ):
                    yield sizing

    def _size_primes(self, modulus_chain: ModulusChain, base: float, share: float, twice: bool) -> _BootstrapSizing:
        """Takes the least primes that keep the bootstraps to their share of the error, or else the largest."""
        bootstraps = self.sensitivity.bootstraps.values()
        for sine in range(_FIRST_SINE_BITS if twice else _FEWEST_SINE_BITS, MAX_PRIME_BITS + 1):
            design = BootstrapDesign.balanced(self.period, sine, twice)
            spans = choose_spans(self.sensitivity, design, share)
            if (error := self._span_error(design, spans)) <= share:
                break
        widest = max(*spans.values(), 1)
        multipliers = {op: int(widest / max(span, widest / _LARGEST_MULTIPLIER)) for op, span in spans.items()}
        gain = design.span(2 ** modulus_chain.resting[0]) / widest
        root = 1 / self.sensitivity.power
        peaks = 0 if twice else self._add_errors(*(each.peak * each.noise**root for each in bootstraps))
        precision = _FIRST_PRECISION if twice else peaks / _LOWER_SHARE / max(share, error)
        wanted_bits = math.log2(max(precision * replace(design, lower=0, gain=gain).noise_over_peak, 1))
        lower = max(wanted_bits, (base + _SLACK - design.lowest) / (len(design.below) - 1), self.least_prime_bits)
        design = replace(design, lower=min(lower, LARGEST_PRIME_BITS), gain=gain)
        error = self._span_error(design, {op: widest / multiplier for op, multiplier in multipliers.items()})
        return _BootstrapSizing(
            modulus_chain, design, multipliers, self._add_errors(error, peaks * design.noise_over_peak)
        )

    def _span_error(self, design: BootstrapDesign, spans: dict[rlwe.BootstrapOp, float]) -> float:
        """Returns the part of the bootstraps' error that depends on their spans."""
        root, noise, bootstraps = 1 / self.sensitivity.power, _last_pass_noise(design), self.sensitivity.bootstraps
        noises = (each.noise**root * noise * spans[op] for op, each in bootstraps.items())
        bends = (each.bend**root / spans[op] / spans[op] for op, each in bootstraps.items() if not design.twice)
        return self._add_errors(*noises, *bends)


def choose_spans(sensitivity: Sensitivity, design: BootstrapDesign, share: float) -> dict[rlwe.BootstrapOp, float]:
    """Returns the span of each bootstrap.

    None is narrower than it need be, since that would only make larger inputs miss the tolerance.
    """
    root, spans = 1 / sensitivity.power, {}
    negligible = share * _NEGLIGIBLE / len(sensitivity.bootstraps) ** root
    for op, each in sensitivity.bootstraps.items():
        noise = max(each.noise**root * _last_pass_noise(design), 1e-100)
        balanced = 0 if design.twice else _HEADROOM * ((2 * each.bend) ** root / noise) ** (1 / 3)
        roomy = min(negligible / noise, _ROOMY * max(each.peak, 1))
        spans[op] = max(find_least_span(design, each.peak), balanced, roomy)
    return spans


def find_least_span(design: BootstrapDesign, peak: float) -> float:
    """Returns the narrowest span that a bootstrap may have, for values up to the peak."""
    return max((_FIRST_SPAN if design.twice else _NARROWEST) * peak, 1e-30)


def _last_pass_noise(design: BootstrapDesign) -> float:
    """Returns the noise of a bootstrap's last pass, over the span of its first."""
    return design.noise_over_span / (NARROWING if design.twice else 1)
