"""Plans the parameters of one lowering, and runs each plan through the noise model before it is taken.

Where the model finds more error than the plan expected, it is planned again with that in mind.
"""

from __future__ import annotations

import math
from itertools import chain

import numpy as np
from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.ir import SSAValue

from slotwise.base.arrays import Array
from slotwise.compiler.checks.sizes import HEADROOM
from slotwise.compiler.does_not_fit import DoesNotFit, Reason
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.functions import terminator
from slotwise.compiler.ir.dialects.rlwe_types import CiphertextState
from slotwise.compiler.parameters.bootstrap_cuts import BootstrapPlacement
from slotwise.compiler.parameters.ckks_bootstrapping import BootstrappingPlanner
from slotwise.compiler.parameters.ckks_noise import (
    bound_noise_both_ways,
    modulus_usage,
    required_magnitudes,
)
from slotwise.compiler.parameters.ckks_plans import ModulusPlan, ModulusPlanner
from slotwise.compiler.parameters.ckks_sensitivity import measure_sensitivity, position_of
from slotwise.compiler.parameters.ckks_trace import CircuitTrace
from slotwise.compiler.parameters.lowerings import Lowering
from slotwise.compiler.parameters.place_bootstraps import BootstrapPlacer
from slotwise.compiler.parameters.requirements import ROUNDING_SHARE, RealRequirement
from slotwise.compiler.parameters.retyping import apply_parameters, find_true_states, is_factor
from slotwise.errors import CapacityError
from slotwise.fhe.modulus_chain import ModulusChain
from slotwise.fhe.parameters import Parameters
from slotwise.fhe.target import Target

MARGIN = 1 / (1 - ROUNDING_SHARE)  # on noise, so that it leaves the share for rounding
_ATTEMPTS = 6
_WORST_TO_MEAN = 1.5  # the least that the noisiest element of a result has over the average
FIRST_ERROR_GOAL = 1 / (MARGIN * _WORST_TO_MEAN)
_MOVES = 3  # of the bootstraps, for one plan
_WORTH_MOVING = 0.92  # the cost of a placement over that of the one in hand, since each takes a new analysis
_CAUTION = 2.0  # on the error, so that a second plan seldom needs another placement


def find_allowed_growth(tolerances: Array, bounds: Array, products: int) -> float:
    """Returns the factor by which every value may exceed the samples'. Noise meets one at each product on its way."""
    spare: float = float((tolerances / MARGIN / np.maximum(bounds, 1e-300)).min()) ** (1 / max(products, 1))
    return min(spare, HEADROOM)


class PlanSearch:
    """Tries the plans of one lowering. `plan` is the next, or None once there is no other."""

    def __init__(self, lowering: Lowering, requirement: RealRequirement) -> None:
        self.requirement, self.tolerances = requirement, requirement.tolerances
        self.failure: DoesNotFit | None = None  # set if no parameters at all can hold the values. It then has no plan.
        self.erratic = False  # whether the error depends on the values themselves, and not only on their sizes
        self._analyze(lowering)
        self.restart(1.0)

    def _analyze(self, lowering: Lowering) -> None:
        """Runs the lowering in the clear, measures its sensitivity, and makes its planner."""
        scenario, tolerances = self.requirement.make_scenario(lowering.function), self.tolerances
        self.lowering, self.trace = lowering, CircuitTrace(lowering.function, scenario)
        headroom, requirement = 1.0 if scenario.intervals else HEADROOM, self.requirement
        self.magnitudes = {value: max(peak, 1) * headroom for value, peak in required_magnitudes(self.trace).items()}
        rooms = requirement.rooms or [0.0] * len(tolerances)
        for ciphertexts, factor, tolerance, room in zip(
            self.trace.result_slots, requirement.factors, tolerances, rooms, strict=True
        ):
            # SEAL decodes only at a scale that is under the modulus, and a small factor raises it.
            least = max(room, 1) / factor
            # With intervals only a witness is given room. It may wrap beyond that, which the client can tell.
            may_wrap = room and scenario.intervals
            self.magnitudes |= {
                value: float(max(1 if may_wrap else self.magnitudes[value], least) + tolerance)
                for value, _ in ciphertexts
            }
        self.result_magnitudes = [self.magnitudes[value] for value in terminator(lowering.function.body.block).operands]
        sensitivity = measure_sensitivity(self.trace, lowering.target, tolerances)
        sizes = (self.trace.peaks, sensitivity.scales, sensitivity.gains)
        if not np.isfinite([*chain(*(each.values() for each in sizes), *sensitivity.bootstraps.values())]).all():
            way_out = self.phrase_way_out("Use fewer products in a row or smaller values")
            refusal = CapacityError("the program's values or their noise grow without bound", way_out)
            self.failure = DoesNotFit(Reason.LIMIT, refusal)
            return
        self.planner = (BootstrappingPlanner if sensitivity.bootstraps else ModulusPlanner).of(
            lowering, self.magnitudes, sensitivity
        )

    def restart(self, allowed: float) -> None:
        """Starts again, and aims at so many times the tolerance."""
        self.allowed, self.attempts = allowed, 0
        self.estimate_margin = _WORST_TO_MEAN  # the noise model's error over a plan's estimate
        self.least_error = math.inf  # of the attempts, in tolerances
        self.plan = None if self.failure else self._find_plan()

    @property
    def error_goal(self) -> float:
        """The error to ask of the planner, in tolerances, so that the noise model finds no more than is allowed."""
        return self.allowed / (MARGIN * self.estimate_margin)

    @property
    def price(self) -> float:
        return self.plan.price if self.plan else math.inf

    def try_plan(self) -> Array | None:
        """Puts the plan into the function and returns the bounds on the errors, or else plans again."""
        function, target, plan = self.lowering.function, self.lowering.target, self.plan
        assert plan
        modulus_chain, parameters = self.planner.choose_primes(plan)
        self.attempts += 1
        if min(modulus_chain.resting) < 1:
            # There are too few primes of the sizes wanted, and squaring has doubled the drift at each level.
            self.planner.least_prime_bits += 1
            self._plan_again()
            return None
        rlwe.set_digit_bits(function, plan.moduli.width)
        for op, multiplier in plan.multipliers.items():
            op.amount = IntegerAttr(multiplier, i64)
        is_as_planned = parameters.secure and parameters.switching == plan.moduli.switching
        for each in dict.fromkeys([self.planner.leave_headroom(modulus_chain, plan, self.error_goal), modulus_chain]):
            states = self._assign_states(each, parameters, plan.moduli.base)
            bounds, self.erratic = bound_noise_both_ways(
                self.trace, parameters, target.library, self.tolerances, states.__getitem__
            )
            error = float(np.nan_to_num(bounds / self.tolerances, nan=math.inf).max())
            holds = modulus_usage(parameters, self.magnitudes, states.__getitem__) <= 1
            if is_as_planned and holds and error * MARGIN <= self.allowed:
                apply_parameters(function, parameters, states)
                return bounds
        # Where noise meets noise, a few more bits help far more than they would elsewhere.
        self.estimate_margin = 1.1 * max(
            min(error / max(plan.error, 1e-30), 2**10 * self.estimate_margin), self.estimate_margin
        )
        self.least_error = min(self.least_error, error)
        self._plan_again()
        return None

    def _assign_states(
        self, modulus_chain: ModulusChain, parameters: Parameters, base: int
    ) -> dict[SSAValue, CiphertextState]:
        scales = modulus_chain.compute_exact_scales(parameters.primes[base:])
        return find_true_states(
            self.lowering.function, parameters, lambda each: scales[position_of(each), is_factor(each)]
        )

    def _find_plan(self) -> ModulusPlan | None:
        return self.planner.find_cheapest(self.error_goal)

    def _plan_again(self) -> None:
        self.plan = self._find_plan() if self.attempts < _ATTEMPTS else None

    def phrase_way_out(self, advice: str) -> str:
        """Ends the advice with a full stop, and suggests samples if there were none."""
        samples = ", or pass samples: ranges proven from bounds alone are far wider than the true ones"
        return f"{advice}{samples if self.trace.scenario.proven else ''}."


class BootstrappedPlanSearch(PlanSearch):
    """A search that also moves the bootstraps.

    The precision needed decides how many levels fit between bootstraps, but is known only once they are placed.
    """

    def __init__(
        self, placer: BootstrapPlacer, first: BootstrapPlacement, target: Target, requirement: RealRequirement
    ) -> None:
        self.placer, self.placement, self.target = placer, first, target
        super().__init__(self._lower_placement(), requirement)

    def _lower_placement(self) -> Lowering:
        return Lowering.of(self.placer.insert_bootstraps(self.placement), self.target, "each")

    def _find_plan(self) -> ModulusPlan | None:
        for _ in range(_MOVES):
            assert isinstance(self.planner, BootstrappingPlanner)
            plan = self.planner.find_cheapest(self.error_goal)
            levels = self.planner.count_most_levels(self.error_goal / _CAUTION) or self.planner.count_most_levels(
                self.error_goal
            )
            other = self.placer.find_cheapest(levels) if levels else None
            if not other or other is self.placement or (plan and other.cost > _WORTH_MOVING * self.placement.cost):
                return plan
            self.placement = other
            del self.trace  # two would take twice the memory
            self._analyze(self._lower_placement())
            if self.failure:
                return None
        return self.planner.find_cheapest(self.error_goal)
