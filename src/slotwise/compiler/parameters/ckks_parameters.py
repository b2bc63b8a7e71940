"""Chooses CKKS parameters in one ring: the cheapest that meet the tolerance and hold the results.

Each way of lowering the function gets a search of its own, and so does bootstrapping where it may be cheaper.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from xdsl.dialects.builtin import FloatAttr, f64
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.base.arrays import Array
from slotwise.compiler.does_not_fit import DoesNotFit, Reason
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.functions import terminator
from slotwise.compiler.ir.dialects.interface import Interface
from slotwise.compiler.ir.dialects.rlwe_types import CiphertextState, parameters_of, state_of
from slotwise.compiler.ir.dialects.states import group_carried, list_carried
from slotwise.compiler.parameters.ckks_search import MARGIN, BootstrappedPlanSearch, PlanSearch, find_allowed_growth
from slotwise.compiler.parameters.lowerings import Lowering
from slotwise.compiler.parameters.place_bootstraps import USUAL_SCALE_BITS, BootstrapPlacer
from slotwise.compiler.parameters.requirements import Parameterized, Precision, RealRequirement
from slotwise.compiler.parameters.schedule import Schedule, depth, keeps_levels
from slotwise.errors import CapacityError
from slotwise.fhe.modulus_chain import smallest_prime_bits
from slotwise.fhe.parameters import BOOTSTRAPPING_RING, MAX_LOG_QP
from slotwise.fhe.target import Target

_FEWEST_LEVELS = 4  # between bootstraps
_LOOSEST = 1e30  # times the tolerance, of one that a refusal may suggest


def choose_ckks_parameters(packed: FuncOp, target: Target, requirement: RealRequirement) -> Parameterized | DoesNotFit:
    """Returns a new `rlwe` function with the cheapest CKKS parameters that meet the tolerances."""
    products, factors = depth(packed), requirement.factors
    # The searches see each result before its factor.
    requirement = replace(requirement, tolerances=(tolerances := requirement.tolerances / factors))
    primes = Schedule.of(packed, "pairs").level(1) + 1 + bool(products)
    least, searches = primes * smallest_prime_bits(target.ring), list[PlanSearch]()
    if not (is_level := keeps_levels(packed)) and not target.bootstraps:
        return _refuse_spent_level()
    if is_level and least <= target.budget:
        for lowering in sorted(_list_lowerings(packed, target), key=lambda each: each.least_price):
            if lowering.least_price < _least_price(searches):
                searches.append(PlanSearch(lowering, requirement))
                if failure := searches[-1].failure:
                    return failure
    found = _try_plans(searches)
    if target.bootstraps and (products > _FEWEST_LEVELS or not is_level):
        placer = BootstrapPlacer(packed, target)
        first = placer.find_cheapest(placer.design.count_levels(target.budget, USUAL_SCALE_BITS))
        if first and first.cost < _least_price(searches):
            searches.append(BootstrappedPlanSearch(placer, first, target, requirement))
            found = _try_plans(searches[-1:], _least_price(searches[:-1])) or found
            if failure := searches[-1].failure:
                return failure
    if not searches:
        return _refuse_depth(products, least)
    if not found:
        return _explain_failure(searches, products, float((tolerances * factors).min()))
    _finish_results(search := found[0], factors)
    growth = 0.0 if search.erratic else find_allowed_growth(tolerances, found[1], products)
    precision = Precision(search.trace.results * factors, found[1] * factors, growth)
    return Parameterized(search.lowering.function, precision)


def _least_price(searches: list[PlanSearch]) -> float:
    return min((each.price for each in searches), default=math.inf)


def _try_plans(searches: list[PlanSearch], ceiling: float = math.inf) -> tuple[PlanSearch, Array] | None:
    """Tries plans from the cheapest up, until the noise model accepts one or their price reaches the ceiling.

    It returns that plan's search, and the bounds on its errors.
    """
    while _least_price(searches) < ceiling:
        search = min(searches, key=lambda each: each.price)
        if (bounds := search.try_plan()) is not None:
            return search, bounds
    return None


def _list_lowerings(packed: FuncOp, target: Target) -> Iterator[Lowering]:
    """Yields the ways to lower the function that differ, and that may each be the cheapest."""
    yield (paired := Lowering.of(packed, target, "pairs"))
    if Schedule.of(packed, "pairs").rescaled != Schedule.of(packed, "each").rescaled:
        yield Lowering.of(packed, target, "each")
    ops = rlwe.encrypted_ops(paired.function)
    has_baby_steps = any(isinstance(op, rlwe.DotOp) and state_of(op.result).extended for op in ops)
    if has_baby_steps and target.library.chooses_digits and not paired.top:
        yield Lowering.of(packed, target, "pairs", baby_steps=False)


def _finish_results(search: PlanSearch, factors: Sequence[float]) -> None:
    """Drops each result to the lowest level that holds it, and multiplies it by its factor. States stay as they are."""
    function = search.lowering.function
    end, parameters = terminator(function.body.block), parameters_of(function)

    def append_op(
        kind: type[rlwe.InPlaceOp], value: SSAValue, state: CiphertextState, **properties: FloatAttr
    ) -> SSAValue:
        Rewriter.insert_op(op := kind.of([value], [state], properties, end.location), InsertPoint.before(end))
        return op.results[0]

    by_result = Interface.of(function).group_by_result(zip(end.operands, search.result_magnitudes, strict=True))
    results = list(end.operands[: len(list_carried(function))])
    for ciphertexts, factor in [*zip(by_result, factors, strict=True)][len(group_carried(function)) :]:
        for value, magnitude in ciphertexts:
            state = state_of(value)
            level = sum(parameters.modulus(each) < 4 * magnitude * state.scale for each in range(state.level))
            if level < state.level:
                value = append_op(rlwe.DropLevelOp, value, state := state._replace(level=level))
            if factor != 1:
                scaled = state._replace(scale=state.scale / factor)
                value = append_op(rlwe.MulScaleOp, value, scaled, amount=FloatAttr(factor, f64))
            results.append(value)
    end.operands = results
    function.update_function_type()


def _refuse_spent_level() -> DoesNotFit:
    """Turns down a ring that cannot bootstrap, and with it every smaller one."""
    refusal = CapacityError(
        "a State is multiplied on the way to its new value, which needs a bootstrap, and this backend has none",
        "Only add to the State, and scale it in another result.",
    )
    return DoesNotFit(Reason.MODULUS, refusal, MAX_LOG_QP[BOOTSTRAPPING_RING.degree])


def _refuse_depth(products: int, bits: float) -> DoesNotFit:
    refusal = CapacityError(
        f"the program is too deep: {products} products in a row need more modulus than this backend's largest ring "
        "holds securely",
        "Use fewer products in a row.",
    )
    return DoesNotFit(Reason.MODULUS, refusal, math.ceil(bits))


def _explain_failure(searches: list[PlanSearch], products: int, tolerance: float) -> DoesNotFit:
    """Says why no plan held. In the largest ring, it looks for a tolerance that can be met."""
    first, target = searches[0], searches[0].lowering.target
    bits = min(min(each.planner.least_log_qp(each.error_goal) for each in searches), 2 * max(MAX_LOG_QP.values()))
    # The standard ring comes after the conjugate-invariant one, if it can bootstrap.
    last = target.bootstraps if target.library.bootstraps else target.ring.degree == target.library.max_ring_degree
    allowed = 1.0 if last and any(each.planner.find_cheapest(_LOOSEST) for each in searches) else _LOOSEST
    while allowed < _LOOSEST:
        # An attempt may have failed on what no plan knows of, such as the encoders' double precision.
        failed = min(each.least_error for each in searches)
        allowed = max(10 * allowed, MARGIN * failed if failed < _LOOSEST else 0)
        for each in searches:
            each.restart(allowed)
        if _try_plans(searches):
            cause = (
                f"the tolerance is out of reach at depth {products}, with results up to {first.trace.results.max():.3g}"
            )
            advice = (
                f"A tolerance of about {2 * allowed * tolerance:.1g} can be met. Ask for that, or use fewer products"
            )
            refusal = CapacityError(cause, first.phrase_way_out(f"{advice} or smaller values"))
            return DoesNotFit(Reason.PRECISION, refusal)
        if failure := next((each.failure for each in searches if each.failure), None):
            return failure
    return _refuse_depth(products, bits)
