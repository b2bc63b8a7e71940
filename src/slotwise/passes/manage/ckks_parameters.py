"""Chooses CKKS parameters in one ring: the cheapest that meet the tolerance and hold the results.

Each way of lowering the function gets a plan. The cheapest plan is run through the noise model before it is taken, and
where the model finds more error than the plan expected, it is planned again with that in mind.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import FloatAttr, f64
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.arrays import Array
from slotwise.dialects import rlwe
from slotwise.dialects.functions import terminator
from slotwise.dialects.interface import Interface
from slotwise.dialects.rlwe_types import State, parameters_of, state_of
from slotwise.errors import CapacityError
from slotwise.passes.manage.ckks_noise import error_bounds, loads, overflow
from slotwise.passes.manage.ckks_plans import Plan, Planner
from slotwise.passes.manage.ckks_sensitivity import rung_of, sensitivity
from slotwise.passes.manage.ckks_values import Trace
from slotwise.passes.manage.lowerings import Lowering
from slotwise.passes.manage.retyping import RingTooSmallError, adopt, is_factor, true_states
from slotwise.passes.manage.scenarios import Scenario
from slotwise.passes.manage.schedule import Schedule, depth
from slotwise.schemes.ladder import smallest_prime_bits
from slotwise.schemes.parameters import MAX_LOG_QP
from slotwise.schemes.target import Target

HEADROOM = 8.0  # for results larger than the samples'
ROUNDING_SHARE = 0.25  # of the tolerance, left for rounding a result to its dtype
_MARGIN = 1 / (1 - ROUNDING_SHARE)
_ATTEMPTS = 6
_LOOSEST = 1e30  # times the tolerance, of one that a refusal may suggest
_WORST_TO_MEAN = 1.5  # the least that the noisiest element of a result has over the average


@dataclass(frozen=True)
class Managed:
    function: FuncOp
    results: Array  # the largest magnitude in each
    growth: float  # the factor by which every value may exceed the samples'


def manage_reals(
    packed: FuncOp, target: Target, scenario: Callable[[FuncOp], Scenario], tolerances: Array, factors: Sequence[float]
) -> Managed:
    """Each result is multiplied by its factor, which takes no work."""
    products, tolerances = depth(packed), tolerances / factors
    primes = Schedule.of(packed, "pairs").level(1) + 1 + bool(products)
    if (least := primes * smallest_prime_bits(target.ring)) > target.budget:
        raise _too_deep(products, least)
    searches: list[_Search] = []
    for lowering in sorted(_lowerings(packed, target), key=lambda each: each.least_price):
        if lowering.least_price < min((each.price for each in searches), default=math.inf):
            searches.append(_Search(lowering, scenario(lowering.function), tolerances, factors))
    if not (found := _first_to_hold(searches)):
        raise _refusal(searches, products, float((tolerances * factors).min()))
    _finish(search := found[0], factors)
    # Noise meets one value at each product on its way.
    spare = float((tolerances / _MARGIN / np.maximum(found[1], 1e-300)).min()) ** (1 / max(products, 1))
    return Managed(search.lowering.function, search.trace.results * factors, min(spare, HEADROOM))


def _first_to_hold(searches: list[_Search]) -> tuple[_Search, Array] | None:
    """With the bounds on its errors."""
    while (search := min(searches, key=lambda each: each.price)).plan:
        if (bounds := search.attempt(search.plan)) is not None:
            return search, bounds
    return None


def _lowerings(packed: FuncOp, target: Target) -> Iterator[Lowering]:
    yield (paired := Lowering.of(packed, target, "pairs"))
    if Schedule.of(packed, "pairs").rescaled != Schedule.of(packed, "each").rescaled:
        yield Lowering.of(packed, target, "each")
    ops = rlwe.encrypted_ops(paired.function)
    babies = any(isinstance(op, rlwe.DotOp) and state_of(op.result).extended for op in ops)
    if babies and target.library.chooses_digits and not paired.top:
        yield Lowering.of(packed, target, "pairs", baby_steps=False)


class _Search:
    def __init__(self, lowering: Lowering, scenario: Scenario, tolerances: Array, factors: Sequence[float]) -> None:
        self.lowering, self.tolerances, self.trace = lowering, tolerances, Trace(lowering.function, scenario)
        headroom = 1.0 if scenario.proven else HEADROOM
        self.loads = {value: max(peak, 1) * headroom + tolerances.max() for value, peak in loads(self.trace).items()}
        for own, factor in zip(self.trace.held, factors, strict=True):
            # SEAL decodes only at a scale that is under the modulus, and a small factor raises it.
            self.loads |= {value: max(self.loads[value], 1 / factor) for value, _ in own}
        self.result_loads = [self.loads[value] for value in terminator(lowering.function.body.block).operands]
        weights = sensitivity(self.trace, lowering.target, tolerances)
        self.require_finite([*self.trace.peaks.values(), *weights.scales.values(), *weights.gains.values()])
        self.planner = Planner(lowering, self.loads, weights)
        self.restart(1.0)

    def restart(self, allowed: float) -> None:
        """Aims at so many times the tolerance."""
        self.allowed, self.attempts = allowed, 0
        self.doubt = _WORST_TO_MEAN  # the model's error over a plan's
        self.least_error = math.inf  # of the attempts, in tolerances
        self.plan = self.planner.cheapest(self.aim)

    @property
    def aim(self) -> float:
        return self.allowed / (_MARGIN * self.doubt)

    @property
    def price(self) -> float:
        return self.plan.price if self.plan else math.inf

    def attempt(self, plan: Plan) -> Array | None:
        """Adopts the plan and gives the bounds on the errors, or else plans again."""
        function, target = self.lowering.function, self.lowering.target
        ladder, parameters = self.planner.realised(plan)
        self.attempts += 1
        if min(ladder.resting) < 1:
            # There are too few primes of the sizes wanted, and squaring has doubled the drift at each level.
            self.planner.least += 1
            self._plan_again()
            return None
        scales = ladder.exact(parameters.primes[plan.moduli.base :])
        states = true_states(function, parameters, lambda value: scales[rung_of(value), is_factor(value)])
        rlwe.set_digit_bits(function, plan.moduli.width)
        bounds = error_bounds(self.trace, parameters, target.library, states.__getitem__)
        error = float(np.nan_to_num(bounds / self.tolerances, nan=math.inf).max())
        whole = parameters.secure and parameters.switching == plan.moduli.switching
        holds = overflow(parameters, self.loads, states.__getitem__) <= 1
        if whole and holds and error * _MARGIN <= self.allowed:
            adopt(function, parameters, states)
            return bounds
        # Where noise meets noise, a few more bits help far more than they would elsewhere.
        self.doubt = 1.1 * max(min(error / max(plan.error, 1e-30), 2**10 * self.doubt), self.doubt)
        self.least_error = min(self.least_error, error)
        self._plan_again()
        return None

    def _plan_again(self) -> None:
        self.plan = self.planner.cheapest(self.aim) if self.attempts < _ATTEMPTS else None

    def require_finite(self, numbers: list[float]) -> None:
        if not np.isfinite(numbers).all():
            raise CapacityError(
                "the program's values or their noise grow without bound",
                self.way_out("Use fewer products in a row or smaller values"),
            )

    def way_out(self, advice: str) -> str:
        samples = ", or pass samples: ranges proven from bounds alone are far wider than the true ones"
        return f"{advice}{samples if self.trace.scenario.proven else ''}."


def _finish(search: _Search, factors: Sequence[float]) -> None:
    """Drops each result to the lowest level that holds it, and multiplies it by its factor."""
    function = search.lowering.function
    end, parameters = terminator(function.body.block), parameters_of(function)

    def appended(kind: type[rlwe.InPlaceOp], value: SSAValue, state: State, **properties: FloatAttr) -> SSAValue:
        Rewriter.insert_op(op := kind.of([value], [state], properties, end.location), InsertPoint.before(end))
        return op.results[0]

    results, loaded = [], Interface.of(function).by_result(zip(end.operands, search.result_loads, strict=True))
    for own, factor in zip(loaded, factors, strict=True):
        for value, load in own:
            state = state_of(value)
            level = sum(parameters.modulus(each) < 4 * load * state.scale for each in range(state.level))
            if level < state.level:
                value = appended(rlwe.DropLevelOp, value, state := state._replace(level=level))
            if factor != 1:
                scaled = state._replace(scale=state.scale / factor)
                value = appended(rlwe.MulScaleOp, value, scaled, amount=FloatAttr(factor, f64))
            results.append(value)
    end.operands = results
    function.update_function_type()


def _too_deep(products: int, bits: float) -> RingTooSmallError:
    return RingTooSmallError(
        f"the program is too deep: {products} products in a row need more modulus than this backend's largest ring "
        "holds securely",
        "Use fewer products in a row or a looser tolerance. The lattigo backend has the largest ring.",
        bits=math.ceil(bits),
    )


def _refusal(searches: list[_Search], products: int, tolerance: float) -> CapacityError:
    """In the largest ring, this looks for a tolerance that can be met."""
    first, target = searches[0], searches[0].lowering.target
    bits = min(min(each.planner.least_bits(each.aim) for each in searches), 2 * max(MAX_LOG_QP.values()))
    allowed = 1.0
    while target.ring.degree == target.library.max_ring_degree and allowed < _LOOSEST:
        # An attempt may have failed on what no plan knows of, such as the encoders' double precision.
        failed = min(each.least_error for each in searches)
        allowed = max(10 * allowed, _MARGIN * failed if failed < _LOOSEST else 0)
        for each in searches:
            each.restart(allowed)
        if _first_to_hold(searches):
            cause = (
                f"a tolerance of {tolerance:g} is out of reach at depth {products}, "
                f"with results up to {first.trace.results.max():.3g}"
            )
            advice = (
                f"A tolerance of about {2 * allowed * tolerance:.1g} can be met. Ask for that, or use fewer products"
            )
            return CapacityError(cause, first.way_out(f"{advice} or smaller values"))
    return _too_deep(products, bits)
