"""Prices a circuit from its sketch, before it is written.

The planners that size a finished circuit's primes size the sketch's too, and `Tally` prices both. All that is guessed
is the noise: a CKKS circuit is taken to magnify it as much as it does its values, and one of BGV or BFV is taken for
its longest path.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from slotwise.compiler.costs.op_prices import design_usual_bootstrap
from slotwise.compiler.costs.sketch import Sketch
from slotwise.compiler.costs.tally import Moduli
from slotwise.compiler.does_not_fit import DoesNotFit
from slotwise.compiler.parameters.ckks_plans import ModulusPlanner
from slotwise.compiler.parameters.ckks_search import FIRST_ERROR_GOAL
from slotwise.compiler.parameters.ckks_sensitivity import Sensitivity, position_at
from slotwise.compiler.parameters.integer_noise import PathStage, bound_path_noise, count_path_bits
from slotwise.compiler.parameters.integer_parameters import choose_plain_modulus, find_cheapest_primes, list_rescalings
from slotwise.compiler.parameters.lowerings import CostProfile
from slotwise.compiler.parameters.place_bootstraps import USUAL_SCALE_BITS
from slotwise.compiler.parameters.requirements import RoughRequirement
from slotwise.compiler.parameters.schedule import Rescaling, Schedule
from slotwise.executable import RELINEARIZATION, CiphertextState
from slotwise.fhe import noise
from slotwise.fhe.capabilities import Capabilities
from slotwise.fhe.modulus_chain import ChainPosition
from slotwise.fhe.parameters import Parameters, Switching

_EXTRA_BITS = (0.0, 2.0)
_DOWNSCALED = 0.5  # of the bits that a last sum adds, if the library can divide what it repeats away
_FAR_OVER = 2.0  # times the ring's budget: the bits of a circuit that no scales seem to suit


class Estimate(NamedTuple):
    """What a sketched circuit is likely to cost, and the modulus that it is likely to need."""

    price: float
    bits: float  # the least log QP that would do


def estimate_price(sketch: Sketch, requirement: RoughRequirement, period: int) -> Estimate:
    """Returns the price in the sketch's ring, even if it does not seem to fit. `period` is its longest layout's."""
    target = sketch.target
    if target.scheme != "ckks":
        return _take_best(sketch, [*_estimate_integers(sketch, requirement)])
    rescalings: tuple[Rescaling, ...] = ("pairs", "each")
    schedules = {Schedule.for_stages(sketch.depth, sketch.squares, each).rescaled for each in rescalings}
    best = _take_best(sketch, [_estimate_reals(sketch, Schedule({}, each), requirement) for each in sorted(schedules)])
    if target.bootstraps and sketch.depth > 1:
        price = _price_with_bootstraps(sketch, period)
        return Estimate(price, target.budget) if best.bits > target.budget or price < best.price else best
    return best


def _take_best(sketch: Sketch, estimates: list[Estimate]) -> Estimate:
    best = min(estimates, key=lambda each: (max(each.bits, sketch.target.budget), each.price))
    return best._replace(bits=min(each.bits for each in estimates))


def _make_profile(sketch: Sketch, schedule: Schedule) -> CostProfile:
    state_at = partial(schedule.nominal_state, is_ckks=sketch.target.scheme == "ckks")
    rescaled = (False, *schedule.rescaled, False)
    return CostProfile(sketch.target, sketch.to_tally(state_at, rescaled.__getitem__), schedule.level(1))


def _price_unfit(profile: CostProfile) -> float:
    """Returns what a circuit would cost if the ring had room for it."""
    return min(shape.price for shape in profile.list_shapes([2]) if shape.special or not profile.tally.shifts)


def _estimate_reals(sketch: Sketch, schedule: Schedule, requirement: RoughRequirement) -> Estimate:
    profile, stages = _make_profile(sketch, schedule), range(1, sketch.depth + 1)
    products = {stage: position_at(schedule.nominal_state(2 * stage, is_ckks=True)) for stage in stages}
    squared = {products[stage].level for stage in sketch.squares}
    last = products.get(sketch.depth, ChainPosition(0, 0))
    magnitude_bits = {(last, False): math.log2(2 * requirement.largest)}
    sensitivity = _guess_sensitivity(profile, [*products.values()], requirement.gain)
    planner = ModulusPlanner(profile, magnitude_bits, sensitivity, {*products.values()}, squared)
    if plan := planner.find_cheapest(FIRST_ERROR_GOAL, _EXTRA_BITS):
        return Estimate(plan.price, min(planner.least_log_qp(FIRST_ERROR_GOAL, _EXTRA_BITS), plan.total))
    bits = planner.least_log_qp(FIRST_ERROR_GOAL, _EXTRA_BITS)
    return Estimate(_price_unfit(profile), max(min(bits, _FAR_OVER * sketch.target.budget), sketch.target.budget + 1))


def _guess_sensitivity(profile: CostProfile, products: list[ChainPosition], gain: float) -> Sensitivity:
    """Weighs each source of noise as if it reached the results `gain` times as large, in tolerances."""
    target, sensitivity = profile.target, Sensitivity(2)
    slot_noise = noise.SlotNoise(target.ring)

    def weigh(size: float) -> float:
        return (size * gain * slot_noise.tail()) ** 2

    for level in range(profile.top):
        sensitivity.scales[ChainPosition(level, 0)] = weigh(slot_noise.rounding)
    fresh = math.hypot(slot_noise.fresh(target.public_key), slot_noise.encoding(target.ring.slots))
    sensitivity.scales[ChainPosition(profile.top, 0)] = weigh(fresh)
    for level, count in products:
        sensitivity.gains[ChainPosition(level, count - 1)] = weigh(slot_noise.encoding(target.ring.slots))
    uncentred = 1 if target.library.centred_digits else math.sqrt(target.ring.degree) / 8
    for state, shifts in profile.tally.shifts.items():
        for shift in shifts:
            sensitivity.switches[position_at(state), shift != RELINEARIZATION] = weigh(slot_noise.digit * uncentred)
        sensitivity.divisions[position_at(state)] = weigh(slot_noise.rounding)
    return sensitivity


def _price_with_bootstraps(sketch: Sketch, period: int) -> float:
    """Prices every op halfway between two bootstraps, with one for each ciphertext that has spent its levels."""
    target = sketch.target
    design = design_usual_bootstrap(min(period, target.ring.slots))
    levels = min(design.count_levels(target.budget, USUAL_SCALE_BITS), sketch.depth)
    tally = sketch.to_tally(lambda step: CiphertextState(levels // 2, 1.0), lambda depth: True)
    tally.bootstraps = max(sketch.count("level") / levels - 1, 1)
    sizes, switching = [*design.below, *[USUAL_SCALE_BITS] * levels], Switching(design.special)
    moduli = Moduli(sizes, design.special * USUAL_SCALE_BITS, switching, base=len(design.below), bootstrapping=design)
    return tally.price(target, moduli)


def _estimate_integers(sketch: Sketch, requirement: RoughRequirement) -> Iterator[Estimate]:
    target, t = sketch.target, choose_plain_modulus(requirement.largest, sketch.target.ring.degree)
    for rescaling in list_rescalings(target, sketch.depth):
        profile = _make_profile(sketch, schedule := Schedule.for_stages(sketch.depth, sketch.squares, rescaling))
        path = _find_longest_path(sketch, schedule)
        if isinstance(t, DoesNotFit):
            yield Estimate(_price_unfit(profile), 0)
        elif found := find_cheapest_primes(profile, t, partial(_path_decrypts, path, target.library)):
            yield Estimate(found[0], found[1].log_qp)
        else:
            bits = count_path_bits(path, Parameters(target.scheme, target.ring, (2,), (), t), target.library)
            yield Estimate(_price_unfit(profile), max(bits, target.budget + 1))


def _path_decrypts(
    path: Sequence[PathStage], library: Capabilities, parameters: Parameters, width: int, switches: bool
) -> bool:
    return bound_path_noise(path, parameters, library, width, switches) > 0


def _find_longest_path(sketch: Sketch, schedule: Schedule) -> list[PathStage]:
    """Returns a path through the noisiest op at each depth."""
    steps = {step for step, _ in sketch.shifts} | {step for step, shifts in sketch.fold_shifts if shifts}
    divides = sketch.target.library.scales_integers
    return [
        PathStage(
            switches_first=2 * depth - 1 in steps,
            is_square=depth in sketch.squares if depth else None,
            switches=max(2 * depth, 1) in steps,
            sum_bits=sketch.sum_bits.get(depth, 0) * (_DOWNSCALED if divides and depth == sketch.depth else 1),
            rescales=(False, *schedule.rescaled, False)[depth],
        )
        for depth in range(sketch.depth + 1)
    ]
