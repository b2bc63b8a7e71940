"""Sizes the scales and the primes of one CKKS circuit, from its sensitivity.

A bit of any scale costs about one bit of modulus, so the modulus is least where each adds an equal share of the error.

Q is the *base* primes, which are never dropped and hold the results, and one prime over those for each level. P is the
*special* primes of key switching. Errors are shares of the tolerance, and a *goal* is the most that a plan may have:
at a goal of 0.5 and a tolerance of 0.001, the plan's predicted error is at most 0.0005.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Self

import numpy as np
from xdsl.ir import SSAValue

from slotwise.compiler.costs.tally import Moduli
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.rlwe_types import CiphertextState
from slotwise.compiler.parameters.ckks_sensitivity import Sensitivity, position_at, position_of
from slotwise.compiler.parameters.lowerings import CostProfile, Lowering
from slotwise.compiler.parameters.retyping import is_factor
from slotwise.fhe import noise
from slotwise.fhe.costs import NARROW_BITS
from slotwise.fhe.modulus_chain import LARGEST_PRIME_BITS, ChainPosition, ModulusChain, prime_order, smallest_prime_bits
from slotwise.fhe.parameters import MAX_PRIME_BITS, Parameters, Switching
from slotwise.fhe.primes import PICKED_MARGIN, predict_special_prime, primes_above, primes_below

# Bits are nearly free once the shape of the modulus is fixed, so spend a few more where they fit.
_UNDER_GOAL = 8.0  # the goal over the error, up to which less error is preferred
_NEARLY_CHEAPEST = 1.03  # times the least price, that this may cost
EXTRA_BITS = [*np.arange(-1, 2, 0.25).tolist(), *range(2, 10)]
_LEAST_SCALE_BITS, _MOST_SCALE_BITS = 12, 200
_SLACK = 0.15  # bits, for the gaps between primes
_SWITCHING_SHARE = 0.25
_NARROW, _NEARLY_NARROW = NARROW_BITS - _SLACK, 5  # bits
_LEAST_HEADROOM, _MOST_HEADROOM = 0.1, 2.0  # bits
_DRIFT = 0.5  # bits, which a dropped prime may have to make up for the gap at a small one above it


@dataclass(frozen=True)
class ModulusPlan:
    """The sizes of all scales and primes, in bits, before any prime is picked."""

    price: float
    modulus_chain: ModulusChain
    moduli: Moduli
    error: float  # predicted, as a share of the tolerance
    multipliers: Mapping[rlwe.BootstrapOp, int] = field(default_factory=dict)

    @property
    def total(self) -> float:
        """The bits of QP."""
        return sum(self.moduli.sizes) + self.moduli.special


class ModulusPlanner:
    """Plans the scales and the primes of one circuit.

    The modulus must hold `magnitude_bits` at each position, for a ciphertext or for a factor there. `raised` are the
    positions of the products, and `squared_levels` the levels with one of two ciphertexts.
    """

    def __init__(
        self,
        profile: CostProfile,
        magnitude_bits: Mapping[tuple[ChainPosition, bool], float],
        sensitivity: Sensitivity,
        raised: Collection[ChainPosition],
        squared_levels: Collection[int],
    ) -> None:
        self.profile, self.target, self.sensitivity = profile, profile.target, sensitivity
        self.magnitude_bits, self.raised, self.squared_levels = magnitude_bits, raised, squared_levels
        self.least_prime_bits = smallest_prime_bits(self.target.ring, profile.top)

    @classmethod
    def of(cls, lowering: Lowering, magnitudes: dict[SSAValue, float], sensitivity: Sensitivity) -> Self:
        """Returns the planner of a function whose modulus must hold these magnitudes."""
        magnitude_bits: dict[tuple[ChainPosition, bool], float] = {}
        for value, largest in magnitudes.items():
            key, bits = (position_of(value), is_factor(value)), math.log2(2 * largest) + _SLACK
            magnitude_bits[key] = max(magnitude_bits.get(key, 0), bits)
        ops = rlwe.encrypted_ops(lowering.function)
        squared_levels = {position_of(op.result).level for op in ops if isinstance(op, rlwe.MulOp)}
        raised = {position_of(op.result) for op in ops if isinstance(op, rlwe.MulOp | rlwe.DotOp)}
        return cls(lowering, magnitude_bits, sensitivity, raised, squared_levels)

    def find_cheapest(self, goal: float, extras: Sequence[float] = EXTRA_BITS) -> ModulusPlan | None:
        """Returns the cheapest plan whose error is within the goal, if any fits the ring."""
        chains = list(self._list_chains(goal, extras, self.target.library.favours_narrow))
        fewest = math.ceil(chains[0][1] / LARGEST_PRIME_BITS) if chains else 1
        good: list[ModulusPlan] = []
        for price, count, special in self.profile.list_shapes(range(fewest, fewest + 3)):
            if price < min((plan.price for plan in good), default=math.inf) and (special or self.profile.top <= 1):
                for modulus_chain, base in chains:
                    plans = self._plan_moduli(count, special, modulus_chain, base, goal, self.target.budget)
                    good += (plan for plan in plans if plan.error <= goal)
        return choose_preferred(good, goal)

    def least_log_qp(self, goal: float, extras: Sequence[float] = range(-1, 10)) -> float:
        """Returns the fewest bits of a modulus that would meet the goal, with at most one special prime."""
        totals = [math.inf]
        for modulus_chain, base in self._list_chains(goal, extras):
            count, keys = math.ceil(base / LARGEST_PRIME_BITS), bool(self.sensitivity.switches)
            specials = self.target.library.list_special_counts(self.profile.top + count, keys, self.target.public_key)
            plans = self._plan_moduli(count, min(max(specials), 1), modulus_chain, base, goal, math.inf)
            totals += (plan.total for plan in plans if plan.error <= goal)
        return min(totals)

    def choose_primes(self, plan: ModulusPlan) -> tuple[ModulusChain, Parameters]:
        """Returns the plan on primes that exist. The special ones shrink, if the others came out larger."""
        ring, count = self.target.ring, plan.moduli.base
        modulus_chain, dropped = plan.modulus_chain.choose_primes(ring)
        bits = max(modulus_chain.base_bits(self.magnitude_bits) / count, self.least_prime_bits)
        least = int(2 ** min(bits, LARGEST_PRIME_BITS + 0.05))
        base = islice((each for each in primes_above(least, prime_order(ring)) if each not in dropped), count)
        return modulus_chain, self._add_special_primes(plan, (*base, *dropped))

    def leave_headroom(self, chain: ModulusChain, plan: ModulusPlan, goal: float) -> ModulusChain:
        """Lowers the results' scale, by half of the bits that the plan's error has to spare.

        The primes stay as they are, so it costs nothing. They then hold the larger results of a retrained model.
        """
        bits = min(math.log2(goal / max(plan.error, 1e-30)) / 2, _MOST_HEADROOM)
        *earlier, last = chain.weights[0] or (None,)
        if last is None or bits < _LEAST_HEADROOM or self.sensitivity.bootstraps:
            return chain
        return replace(chain, weights=((*earlier, last - bits), *chain.weights[1:]))

    def _add_special_primes(self, plan: ModulusPlan, primes: tuple[int, ...]) -> Parameters:
        ring, (special, rounds) = self.target.ring, plan.moduli.switching
        room = min(plan.moduli.special, self.target.budget - math.log2(math.prod(primes)) - 1e-9)
        if special and self.target.library.picks_special:
            picked = predict_special_prime("ckks", ring.degree, 0, primes, MAX_PRIME_BITS, int(room + _SLACK))
            return Parameters("ckks", ring, primes, (picked,), 0, self.target.public_key, rounds)
        others = primes_below(max(room / max(special, 1), 1), prime_order(ring))
        specials = (*islice((each for each in others if each not in primes), special),)
        return Parameters("ckks", ring, primes, specials, 0, self.target.public_key, rounds)

    def _list_chains(
        self, goal: float, extras: Sequence[float], tries_narrow: bool = False
    ) -> Iterator[tuple[ModulusChain, float]]:
        """Yields a modulus chain for each number of bits beyond the equal shares, with the bits of its base primes.

        With `tries_narrow`, one whose primes are nearly narrow is followed by one that leaves the excess to the base.
        """
        sensitivity, levels = self.sensitivity, range(self.profile.top + 1)
        resting = [
            sensitivity.scales[ChainPosition(level, 0)] + sensitivity.divisions[ChainPosition(level, 0)]
            for level in levels
        ]
        gains = {
            ChainPosition(level, count - 1): sensitivity.gains[ChainPosition(level, count - 1)]
            for level, count in self.raised
        }
        for ((level, count), _), weight in sensitivity.ratios.items():
            gains[ChainPosition(level, count - 1)] += weight
        for level in self.squared_levels:
            resting[level] += gains.pop(ChainPosition(level, 0))
        gain_positions = [
            [ChainPosition(level, count - 1) for count in (1, 2) if (level, count) in self.raised] for level in levels
        ]
        for extra in extras:

            def scale_bits(weight: float, extra: float = extra) -> float:
                share = math.log2(max(weight, 1e-300) * (len(resting) + len(gains))) / sensitivity.power
                least = _LEAST_SCALE_BITS + max(extra, 0)
                return min(max(share - math.log2(goal) + extra, least), LARGEST_PRIME_BITS)

            scales = [
                [scale_bits(gains[position]) if position in gains else None for position in positions]
                for positions in gain_positions
            ]
            reach = partial(ModulusChain.from_least_scales, [*map(scale_bits, resting)], scales, self.least_prime_bits)
            chains = [reach(LARGEST_PRIME_BITS)]
            if tries_narrow and _NARROW - _DRIFT < max(chains[0].dropped_bits(), default=0) < _NARROW + _NEARLY_NARROW:
                chains.append(reach(_NARROW - _DRIFT))
            for chain in chains:
                rising = all(chain.scale(to) >= chain.scale(start) + 2 for to, start in sensitivity.ratios)
                if rising and max(map(chain.top_scale, levels)) <= _MOST_SCALE_BITS:
                    yield chain, chain.base_bits(self.magnitude_bits)

    def _plan_moduli(
        self, count: int, special: int, modulus_chain: ModulusChain, base: float, goal: float, budget: float
    ) -> Iterator[ModulusPlan]:
        """Yields the plans with `count` base primes and so many special ones."""
        sensitivity, dropped = self.sensitivity, modulus_chain.dropped_bits()
        room = min(count * LARGEST_PRIME_BITS, budget - _SLACK - sum(dropped) - self.least_prime_bits * special)
        if max(base, count * self.least_prime_bits) > room:
            return
        chains = [modulus_chain]
        if sensitivity.switches and not (special or dropped):
            # Only a larger scale can hide the noise of these keys, so the inputs take all the bits that are left, or
            # all that narrow primes leave.
            narrow = count * _NARROW
            rooms = [room, narrow] if self.target.library.favours_narrow and base <= narrow < room else [room]
            extras = ((each - base) / (1 + (0 in self.squared_levels)) for each in rooms)
            chains = [ModulusChain((modulus_chain.resting[0] + extra,), modulus_chain.weights) for extra in extras]
        for chain in chains:
            bits = base if chain is modulus_chain else chain.base_bits(self.magnitude_bits)
            sizes = [max(bits / count, self.least_prime_bits)] * count
            yield from self._plan_key_switching(sizes, special, chain, goal, budget)

    def _plan_key_switching(
        self, base: list[float], special: int, modulus_chain: ModulusChain, goal: float, budget: float
    ) -> Iterator[ModulusPlan]:
        """Yields a plan for each way to switch keys, with base primes of the given sizes."""
        sensitivity, sizes = self.sensitivity, base + modulus_chain.dropped_bits()
        most = min(budget - _SLACK - sum(sizes), special * LARGEST_PRIME_BITS)
        least, picked = self.least_prime_bits * special, special and self.target.library.picks_special
        if picked:
            least = math.ceil(max(sizes) + _SLACK / 2) + PICKED_MARGIN
            most = math.floor(min(budget - _SLACK - sum(sizes), MAX_PRIME_BITS))
            if least > most:
                return
        other_error = self._error_without_switching(modulus_chain, special)
        spare = max(goal**sensitivity.power - other_error**sensitivity.power, 0) ** (1 / sensitivity.power)
        for rounds in (True, False) if len(sizes) == 1 and sensitivity.switches and not special else (False,):
            switching = Switching(special, rounds)
            widths, switch_error = self._choose_digit_widths(modulus_chain, sizes, switching, spare * 2**most)
            # The special primes are as large as it takes to hide key switching behind the other noise.
            wanted_bits = math.log2(max(switch_error / _SWITCHING_SHARE / max(other_error, goal / _UNDER_GOAL), 1))
            size = min(max(math.ceil(wanted_bits) if picked else wanted_bits, least), most)
            if self._add_errors(other_error, switch_error / 2**size) > goal:
                size = most
            narrower = self.target.library.favours_narrow and least <= special * _NARROW < size
            for bits in (size, special * _NARROW)[: 1 + narrower]:
                moduli = Moduli(sizes, bits, switching, partial(_digit_width, widths), len(base))
                error = self._add_errors(other_error, switch_error / 2**bits)
                yield ModulusPlan(self.profile.tally.price(self.target, moduli), modulus_chain, moduli, error)

    def _choose_digit_widths(
        self, modulus_chain: ModulusChain, sizes: list[float], switching: Switching, allowed: float
    ) -> tuple[dict[ChainPosition, int], float]:
        """Returns the widest digits at each position that keep to its share of the error, and the error of all.

        These errors, and `allowed`, are times the special primes.
        """
        base, power, switches = len(sizes) - self.profile.top, self.sensitivity.power, self.sensitivity.switches

        def error(position: ChainPosition, width: int) -> float:
            primes, scale = sizes[: base + position.level], modulus_chain.scale(position)
            kinds = (rotation for rotation in (False, True) if (position, rotation) in switches)
            terms = [(switches[position, each], scale - noise.digits(primes, switching, width, each)) for each in kinds]
            rounded = noise.rounded_digit_size(switching, width) * self._total_error(
                [(switches.get((position, True), 0), scale)]
            )
            return self._add_errors(self._total_error(terms), rounded)

        library, skipped = self.target.library, switching.rounds  # a whole prime has no low digit to round
        options = {
            position: library.list_digit_widths(sizes[: base + position.level], switching.special)[skipped:]
            for position, _ in switches
        }
        positions = sorted(options, key=lambda position: (error(position, options[position][0]), position))
        widths, errors, left = dict[ChainPosition, int](), [], 1.0
        for number, position in enumerate(positions):
            share = allowed * (max(left, 0) / (len(positions) - number)) ** (1 / power)
            widths[position] = next(
                (width for width in options[position] if error(position, width) <= share), options[position][-1]
            )
            errors.append(error(position, widths[position]))
            left -= min(errors[-1] / allowed, 1) ** power if allowed else 1
        return widths, self._add_errors(*errors)

    def _error_without_switching(self, modulus_chain: ModulusChain, special: int) -> float:
        sensitivity = self.sensitivity
        terms = [(weight, modulus_chain.scale(position)) for position, weight in sensitivity.scales.items()]
        terms += [(weight, modulus_chain.gain(position)) for position, weight in sensitivity.gains.items()]
        terms += [
            (weight, modulus_chain.scale(to) - modulus_chain.scale(start))
            for (to, start), weight in sensitivity.ratios.items()
        ]
        terms += [
            (weight, modulus_chain.scale(position)) for position, weight in sensitivity.divisions.items() if special
        ]
        return self._total_error(terms)

    def _total_error(self, terms: list[tuple[float, float]]) -> float:
        """Adds up errors, each given as a weight and the bits of the scale that it is over."""
        return self._add_errors(*(weight ** (1 / self.sensitivity.power) * 2**-bits for weight, bits in terms))

    def _add_errors(self, *errors: float) -> float:
        """Adds errors as independent ones with samples, and as the worst case without."""
        return math.hypot(*errors) if self.sensitivity.power == 2 else sum(errors)


def choose_preferred(plans: list[ModulusPlan], goal: float) -> ModulusPlan | None:
    """Returns the plan with the most error to spare, among those that cost hardly more than the cheapest."""
    ceiling = min((plan.price for plan in plans), default=0) * _NEARLY_CHEAPEST
    cheap = [plan for plan in plans if plan.price <= ceiling]
    return min(cheap, key=lambda plan: (max(plan.error, goal / _UNDER_GOAL), plan.price), default=None)


def _digit_width(widths: dict[ChainPosition, int], state: CiphertextState) -> int:
    return widths.get(position_at(state), 0)
