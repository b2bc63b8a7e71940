"""Lowers a packed function to `rlwe` under the old program's parameters, and has the noise model judge the result.

It stands where `choose_parameters` does. The noise model runs on the finished circuit, with all its true levels,
scales and keys, so nothing that led there has to be trusted.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from slotwise.base.formatting import format_count
from slotwise.compiler.checks.sizes import HEADROOM
from slotwise.compiler.does_not_fit import DoesNotFit, Reason
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.interface import Interface, longest_period
from slotwise.compiler.ir.dialects.rlwe_types import state_of
from slotwise.compiler.like.contract import Contract, pick_failure, refuse_room
from slotwise.compiler.like.levels import (
    SHALLOWER,
    LevelPlacement,
    apply_placement,
    list_placements,
    return_old_outputs,
)
from slotwise.compiler.like.scales import OutputTarget, Scales, ScaleSolver
from slotwise.compiler.parameters.ckks_bootstrapping import choose_spans
from slotwise.compiler.parameters.ckks_noise import bound_noise_both_ways, modulus_usage, required_magnitudes
from slotwise.compiler.parameters.ckks_scenarios import Scenario
from slotwise.compiler.parameters.ckks_search import FIRST_ERROR_GOAL, MARGIN, find_allowed_growth
from slotwise.compiler.parameters.ckks_sensitivity import Sensitivity, measure_sensitivity
from slotwise.compiler.parameters.ckks_trace import CircuitTrace
from slotwise.compiler.parameters.integer_noise import noise_budget
from slotwise.compiler.parameters.lowerings import Lowering
from slotwise.compiler.parameters.place_bootstraps import BootstrapPlacer
from slotwise.compiler.parameters.requirements import Parameterized, Precision, RealRequirement
from slotwise.compiler.parameters.schedule import Rescaling, Schedule, depth, keeps_levels
from slotwise.fhe.bootstrapping import BootstrapDesign
from slotwise.fhe.target import Target

SMALLER_WEIGHTS = "Train with more regularization, so that the weights stay as small as the old ones."
_MOST_SOLVED, _MOST_JUDGED = 48, 3  # placements of one lowering
_CHECKED_HEADROOM = 2.0  # over the samples, for a result whose client can tell if it has wrapped
_LARGEST_MULTIPLIER = 1 << 30
_SPARE_LEVELS = 3  # that a placement of bootstraps is allowed, and may leave unused


def fit_integer_parameters(packed: FuncOp, target: Target, contract: Contract) -> Parameterized | DoesNotFit:
    """Returns a new `rlwe` function for BGV or BFV."""
    spec, failures = contract.spec, list[DoesNotFit]()
    # Only a prime that is 1 modulo t can be dropped, and the old outputs show which those are.
    drops = target.scheme == "bgv" and keeps_levels(packed) and spec.outputs[0].level < len(spec.parameters.primes) - 1
    rescalings: tuple[Rescaling, ...] = ("each", "pairs", "never") if drops else ("never",)
    for rescale in rescalings:
        lowering = Lowering.of(packed, target, rescale, downscales=any(each.scale != 1 for each in spec.outputs))
        if isinstance(outcome := _fit_integer_lowering(lowering, contract), Parameterized):
            return outcome
        failures.append(outcome)
    return failures[0]  # the others only tried to save levels


def _fit_integer_lowering(lowering: Lowering, contract: Contract) -> Parameterized | DoesNotFit:
    failures, outputs = [], range(len(contract.spec.outputs))
    if isinstance(placements := list_placements(lowering, contract, outputs), DoesNotFit):
        return placements
    for placement in sorted(placements, key=lambda each: each.detours)[:_MOST_SOLVED]:
        function = apply_placement(lowering, placement, contract, lambda value: state_of(value).scale, {})
        if failure := return_old_outputs(function, contract, outputs, {}):
            failures.append(failure)
        elif (spare := noise_budget(function, contract.spec.parameters, lowering.target.library)) > 0:
            return Parameterized(function)
        else:
            failures.append(_refuse_noise(-spare))
    return pick_failure(failures)


def _refuse_noise(bits: float) -> DoesNotFit:
    excess = f"{2**bits:.3g} times" if bits < 64 else "far more than"
    lack = f"its noise could be {excess} what the parameters hold"
    return refuse_room(
        Reason.PRECISION, lack, "Keep the model's shape, and its weights as small as the old ones.", 2 ** min(bits, 999)
    )


def fit_real_parameters(
    packed: FuncOp, target: Target, requirement: RealRequirement, contract: Contract, results: Sequence[int]
) -> Parameterized | DoesNotFit:
    """Returns a new `rlwe` function for CKKS. `results` has the old number of each result and each witness."""
    failures = []
    for lowering in _list_lowerings(packed, target, contract):
        outcome = _RealFitter(lowering, requirement, contract, results, depth(packed)).fit()
        if isinstance(outcome, Parameterized):
            return outcome
        failures.append(outcome)
    lack = "it multiplies a State, which takes a bootstrap that the clients have no keys for"
    return pick_failure(failures or [refuse_room(Reason.MODULUS, lack)])


def _list_lowerings(packed: FuncOp, target: Target, contract: Contract) -> Iterator[Lowering]:
    parameters = contract.spec.parameters
    if keeps_levels(packed):
        yield (paired := Lowering.of(packed, target, "pairs"))
        if Schedule.of(packed, "pairs").rescaled != Schedule.of(packed, "each").rescaled:
            yield Lowering.of(packed, target, "each")
        if target.library.extends and not paired.top and paired.tally.shifts:
            yield Lowering.of(packed, target, "pairs", baby_steps=False)
    if (settings := parameters.bootstrapping) and longest_period(packed) <= settings.period:
        placer, levels = BootstrapPlacer(packed, target), len(parameters.primes) - 1 - settings.lower
        for more in (*range(_SPARE_LEVELS + 1), -1):
            if (placement := placer.place_with_levels(max(levels + more, 1))).users or not keeps_levels(packed):
                yield Lowering.of(placer.insert_bootstraps(placement), target, "each")


class _RealFitter:
    """Tries the placements of one lowering, from the least predicted error up."""

    def __init__(
        self, lowering: Lowering, requirement: RealRequirement, contract: Contract, results: Sequence[int], depth: int
    ) -> None:
        self._lowering, self._requirement, self._contract = lowering, requirement, contract
        self._results, self._products = [*results], depth
        numbers = contract.outputs_by_result
        self._outputs = [at for result in results for at in numbers[result]]

    def fit(self) -> Parameterized | DoesNotFit:
        lowering, requirement, spec = self._lowering, self._requirement, self._contract.spec
        if isinstance(placements := list_placements(lowering, self._contract, self._outputs), DoesNotFit):
            return placements
        trace = CircuitTrace(lowering.function, requirement.make_scenario(lowering.function))
        tolerances = requirement.tolerances / requirement.factors
        magnitudes, output_targets = self._list_magnitudes(trace, range(len(self._results)), requirement.factors), []
        olds = Interface.of(lowering.function).group_by_result(spec.outputs[at] for at in self._outputs)
        for number, (ciphertexts, factor) in enumerate(zip(trace.result_slots, requirement.factors, strict=True)):
            for (value, _), old in zip(ciphertexts, olds[number], strict=True):
                excess = 2 * magnitudes[value] * factor * old.scale / spec.parameters.modulus(old.level)
                if not excess <= 1:
                    return self._refuse_size(number, excess)
                output_targets.append(
                    OutputTarget(old._replace(scale=old.scale * factor), trace.results[number] / tolerances[number])
                )
        weights = measure_sensitivity(trace, lowering.target, tolerances)
        del trace  # the finished circuit gets one of its own
        if not np.isfinite([*weights.scales.values(), *weights.gains.values()]).all():
            return _refuse_noise(math.inf)
        solver = ScaleSolver(lowering.function, spec, weights, magnitudes, output_targets)
        placements = sorted(placements, key=lambda each: each.detours)[:_MOST_SOLVED]
        solved = [(scales, each) for each in placements if (scales := solver.solve(each))]
        # Where several are good enough, the first is the fastest.
        solved.sort(key=lambda pair: max(pair[0].error, FIRST_ERROR_GOAL / 2))
        failures = [self._refuse_scales()]
        for scales, placement in solved[:_MOST_JUDGED]:
            if isinstance(outcome := self._judge(placement, scales, weights), Parameterized):
                return outcome
            failures.append(outcome)
        return pick_failure(failures)

    def _judge(self, placement: LevelPlacement, scales: Scales, weights: Sensitivity) -> Parameterized | DoesNotFit:
        """Writes the finished circuit, and returns it if the noise model accepts it."""
        contract, requirement, copies = self._contract, self._requirement, dict[SSAValue, SSAValue]()
        parameters = contract.spec.parameters
        function = apply_placement(self._lowering, placement, contract, scales.values.__getitem__, copies)
        if weights.bootstraps:
            _set_multipliers(weights, BootstrapDesign.of(parameters), scales, lambda value: copies[value])
        raised = {self._outputs[at]: scale for at, scale in scales.raised.items()}
        if failure := return_old_outputs(function, contract, self._outputs, raised):
            return failure
        trace = CircuitTrace(function, requirement.make_scenario(function))
        tolerances = np.full(len(contract.ports.results), np.inf)
        tolerances[self._results] = requirement.tolerances
        bounds, erratic = bound_noise_both_ways(trace, parameters, self._lowering.target.library, tolerances)
        bounds = bounds[self._results]
        if not (error := MARGIN * float(np.nan_to_num(bounds / requirement.tolerances, nan=np.inf).max())) <= 1:
            return _refuse_noise(math.log2(error))
        magnitudes = self._list_magnitudes(trace, self._results, [1.0] * len(self._results))
        if not (usage := modulus_usage(parameters, magnitudes)) <= 1:
            return refuse_room(
                Reason.PRECISION, f"its values are {usage:.3g} times what the parameters hold", SMALLER_WEIGHTS, usage
            )
        growth = 0.0 if erratic else find_allowed_growth(requirement.tolerances, bounds, self._products)
        return Parameterized(function, Precision(trace.results[self._results], bounds, growth))

    def _list_magnitudes(
        self, trace: CircuitTrace, results: Sequence[int], factors: Sequence[float]
    ) -> dict[SSAValue, float]:
        """Returns what the modulus must hold of each plaintext and result, if those are yet to get these factors."""
        requirement, scenario, checks = self._requirement, trace.scenario, self._contract.signature.checks
        peaks, headroom = required_magnitudes(trace), 1.0 if scenario.intervals else HEADROOM
        encodes = enumerate(rlwe.encode_ops(trace.function))
        assert isinstance(scenario, Scenario)
        magnitudes: dict[SSAValue, float] = {
            op.result: peaks[op.result] * (headroom if at in scenario.late else 1) for at, op in encodes
        }
        count = len(self._contract.signature.result_dtypes)
        for number, (result, factor) in enumerate(zip(results, factors, strict=True)):
            is_checked = number >= count or any(each.result == number for each in checks.ceilings)
            # With intervals only a witness is given room. It may wrap beyond that, which the client can tell.
            room, over = requirement.rooms[number], min(headroom, _CHECKED_HEADROOM) if is_checked else headroom
            over *= not (room and scenario.intervals)
            for value, _ in trace.result_slots[result]:
                largest = max(over and over * peaks[value], room / factor) + requirement.tolerances[number] / factor
                magnitudes[value] = max(float(largest), magnitudes.get(value, 0))
        return magnitudes

    def _refuse_scales(self) -> DoesNotFit:
        if isinstance(old := self._contract.stats.get("depth"), int) and self._products > old:
            lack = f"it takes {format_count(self._products, 'product')} in a row, and the parameters are for {old}"
            return refuse_room(Reason.MODULUS, lack, SHALLOWER)
        lack = "the clients decode at a scale that its products cannot give"
        return refuse_room(Reason.LIMIT, lack, "Keep the model's shape, and any last factor on a result.")

    def _refuse_size(self, number: int, excess: float) -> DoesNotFit:
        is_witness = number >= len(self._contract.signature.result_dtypes)
        subject = "the values that its clients check" if is_witness else f"out{number}"
        size = f"{excess:.3g} times as large as" if math.isfinite(excess) else "without a bound, and so larger than"
        return refuse_room(
            Reason.PRECISION,
            f"with these weights, {subject} could be {size} the parameters hold",
            SMALLER_WEIGHTS,
            excess,
        )


def _set_multipliers(
    weights: Sensitivity, design: BootstrapDesign | None, scales: Scales, copy_of: Callable[[SSAValue], SSAValue]
) -> None:
    """Narrows the span of each bootstrap to the one that suits it."""
    assert design
    for op, span in choose_spans(weights, design, FIRST_ERROR_GOAL / 2).items():
        multiplier = int(min(max(design.span(scales.values[op.input]) / span, 1), _LARGEST_MULTIPLIER))
        copy = copy_of(op.result).owner
        assert isinstance(copy, rlwe.BootstrapOp)
        copy.amount = IntegerAttr(multiplier, i64)
