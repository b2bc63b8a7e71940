"""A program that is ready for the search: what it asks of its parameters, and what it promises once it has them.

All that differs between integers (BGV, BFV) and reals (CKKS) outside the passes is here. None of it depends on the ring
or on the layouts, so it is worked out once for all candidates.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from slotwise.base.arrays import peak
from slotwise.checks import Ceiling, Checks, Extent, ZeroSlots
from slotwise.compiler.analysis.intervals import Interval, result_intervals
from slotwise.compiler.analysis.ranges import largest_result, list_sampled_integers, widen_integers
from slotwise.compiler.analysis.rows import BatchAxis
from slotwise.compiler.analysis.value_sizes import Calibration, add_slight_margin, add_tail_margin
from slotwise.compiler.approximate.approximate import POLYNOMIAL_SHARE, Approximation, result_tolerances
from slotwise.compiler.approximate.demands import Demands, Rigor
from slotwise.compiler.checks.overflow import ResultSize, leave_room
from slotwise.compiler.checks.sizes import HEADROOM, Coverage, SizeAnalysis, add_size_witness
from slotwise.compiler.checks.witnesses import copy_without_witnesses
from slotwise.compiler.circuit import Circuit
from slotwise.compiler.compiled import Compiled, ErrorBound
from slotwise.compiler.does_not_fit import DoesNotFit, Reason
from slotwise.compiler.frontends.source import Source
from slotwise.compiler.ir.dialects.functions import argument_attributes, secret_values
from slotwise.compiler.ir.dialects.interface import Interface
from slotwise.compiler.ir.dialects.states import find_states
from slotwise.compiler.ir.dialects.tensor_ext import CODED
from slotwise.compiler.ir.dialects.values import location_of
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from slotwise.compiler.ir.evaluate.plaintext_tables import PlaintextTables
from slotwise.compiler.normalize.result_factors import take_result_factors
from slotwise.compiler.pack.to_ciphertext_tensors import Packed
from slotwise.compiler.parameters.choose_parameters import choose_parameters
from slotwise.compiler.parameters.ckks_scenarios import BoundedScenario, ProvenScenario, SampledScenario, Scenario
from slotwise.compiler.parameters.guard import Guard
from slotwise.compiler.parameters.integer_parameters import choose_plain_modulus
from slotwise.compiler.parameters.requirements import (
    ROUNDING_SHARE,
    IntegerRequirement,
    Parameterized,
    RealRequirement,
    Requirement,
    RoughRequirement,
)
from slotwise.compiler.parameters.schedule import depth
from slotwise.compiler.state.drift import bound_drift
from slotwise.errors import CapacityError, Location
from slotwise.fhe.parameters import Ring
from slotwise.fhe.target import Target
from slotwise.signature import Signature, rounding_step
from slotwise.specs import Spec

_WITNESS_SHARE = 0.5  # of its noise, that one call may add if there are States


class PreparedProgram(ABC):
    """A function in normal form that is all sums, products, polynomials and look-ups, with bounds on its arguments."""

    def __init__(self, source: Source, exact: FuncOp, approximation: Approximation | None, demands: Demands) -> None:
        self.source, self.exact, self.approximation = source, exact, approximation
        self.specs, self.samples = demands.specs, demands.samples
        self.function = approximation.function if approximation else exact
        self.witnesses = [*approximation.witnesses] if approximation else []  # the function's last results
        self.sampled_integers = list_sampled_integers(source.specs, self.samples)
        # This also proves that no integer is widened after it has wrapped.
        self.largest = approximation.largest if approximation else largest_result(exact, self.specs)

    @abstractmethod
    def guess_requirement(self) -> RoughRequirement:
        """Returns about what the parameters of any candidate must hold."""

    @abstractmethod
    def make_requirement(self, packed: Packed) -> Requirement:
        """Returns what the parameters must hold."""

    @abstractmethod
    def assemble(self, packed: Packed, chosen: Parameterized, target: Target) -> Compiled:
        """Adds the signature and the checks to a function that has its parameters and its destinations."""

    def choose_plain_modulus(self, ring: Ring) -> int | DoesNotFit:
        """Returns the modulus that look-ups are interpolated for, or 0 for CKKS."""
        return 0

    def choose_parameters(self, packed: Packed, target: Target) -> Parameterized | DoesNotFit:
        return choose_parameters(packed.function, target, self.make_requirement(packed))

    def prove_calls(self, compiled: Compiled, target: Target) -> Compiled | DoesNotFit:
        """Returns the program, if it is still right at the last call of its States."""
        return compiled

    def source_lines(self, circuit: Circuit) -> dict[Location | None, str]:
        """Returns the text of each line that works on secrets, in the program's order."""
        secrets = secret_values(self.exact)
        places = [location_of(op) for op in self.exact.walk() if op is self.exact or secrets.intersection(op.results)]
        return {place: place.excerpt() if place else "" for place in dict.fromkeys(places + circuit.places)}


class IntegerProgram(PreparedProgram):
    """A program for BGV or BFV."""

    def guess_requirement(self) -> RoughRequirement:
        return RoughRequirement(self.largest)

    def choose_plain_modulus(self, ring: Ring) -> int | DoesNotFit:
        return choose_plain_modulus(self.largest, ring.degree)

    def make_requirement(self, packed: Packed) -> IntegerRequirement:
        return IntegerRequirement(self.largest)

    def assemble(self, packed: Packed, chosen: Parameterized, target: Target) -> Compiled:
        source, circuit = self.source, Circuit(chosen.function)
        # A table is no longer than the range that it was made for.
        numbers = [] if self.approximation else self.sampled_integers
        specs = widen_integers(self.function, self.specs, numbers, circuit.parameters.plain_modulus // 2)
        signature = Signature(tuple(specs), source.result_dtypes, source.returns_tuple)
        return Compiled(circuit, depth(packed.function), signature)


class RealProgram(PreparedProgram):
    """A program for CKKS. Its function loses the last constant factor of each result, which the scale takes over."""

    def __init__(self, source: Source, exact: FuncOp, approximation: Approximation | None, demands: Demands) -> None:
        super().__init__(source, exact, approximation, demands)
        self.function, self._demands = approximation.function if approximation else exact.clone(), demands
        self._whole = approximation.whole if approximation else ()
        self._tolerances = result_tolerances(source.result_dtypes, demands.tolerance, self._whole)
        self._accuracy = approximation.accuracy if approximation else None
        self._noise_tolerances = self._tolerances * (
            1 - POLYNOMIAL_SHARE if self._accuracy and self._accuracy.fits else 1
        )
        self._shares = np.array(demands.shares or [1.0] * len(self._tolerances))
        self._factors = take_result_factors(self.function)[: len(self._tolerances)]
        self._coverage = Coverage(self.specs)
        if self.samples:
            copies: dict[SSAValue, SSAValue] = {}
            self._without_witnesses = copy_without_witnesses(self.function, len(self._tolerances), copies)
            # A corner of the bounds is far outside the ranges of the units' fits.
            witnessed = [copies[value] for value in approximation.witnessed] if approximation else []
            self._calibration = self._calibrate(with_corners=not witnessed)
            self._coverage = coverage = self._choose_coverage(witnessed)
            if limits := {value: coverage.limits[copy] for value, copy in copies.items() if copy in coverage.limits}:
                self.witnesses.append(add_size_witness(self.function, demands.batch(), limits, coverage.load))

    def guess_requirement(self) -> RoughRequirement:
        """Guesses the largest value and the precision, as if noise grew as the values do from a size of 1."""
        coverage, count = self._coverage, len(self._tolerances)
        if coverage.specs is None:
            function = self._without_witnesses
            sizes = np.max([[*map(peak, evaluate(function, row))] for row in self._calibration.rows[:4]], axis=0)
            largest = HEADROOM * coverage.growth * sizes.max()
        else:
            sizes = np.array(
                [peak(each.magnitude()) for each in result_intervals(self.function, coverage.specs)[:count]]
            )
            largest = sizes.max()
        gains = np.maximum(sizes, 1) * self._factors / (self._noise_tolerances * self._shares)
        gain = max([*gains, *(max(each.witness.limit, 1) / each.tolerance for each in self.witnesses)])
        return RoughRequirement(*(float(np.clip(np.nan_to_num(each), 1, 1e30)) for each in (largest, gain)))

    def make_requirement(self, packed: Packed) -> RealRequirement:
        share = _WITNESS_SHARE if self._demands.shares else 1
        tolerances = np.array([*self._noise_tolerances * self._shares, *(w.tolerance * share for w in self.witnesses)])
        factors, rooms = self._factors + [1.0] * len(self.witnesses), [room for room, _ in self._leave_room(packed)]
        return RealRequirement(self._make_scenario, tolerances, factors, rooms)

    def assemble(self, packed: Packed, chosen: Parameterized, target: Target) -> Compiled:
        source, tolerances, count = self.source, self._noise_tolerances, len(self._tolerances)
        precision, coverage = chosen.precision, self._coverage
        assert precision
        peaks = precision.result_peaks[:count] * (HEADROOM * coverage.growth if coverage.specs is None else 1)
        dtypes = [*map(_choose_dtype, source.result_dtypes, peaks, tolerances)]
        # The guard checks each run's noise, so integers need only keep from wrapping before they are widened.
        specs = widen_integers(self.exact, self.specs, self.sampled_integers, np.inf) if self.samples else self.specs
        guard, circuit, checks = None, Circuit(chosen.function), self._collect_checks(packed, specs)
        if self.samples and (coverage.specs is None or checks.extents):
            limits, roundings = self._calibration.sizes * precision.growth, np.array([*map(_unit_roundoff, dtypes)])
            guard = Guard(
                self._without_witnesses, limits, circuit.function, circuit.tables, tolerances, roundings, target.library
            )
        steps = self._rounding_steps
        signature = Signature(
            tuple(specs), tuple(dtypes), source.returns_tuple, steps, whole=self._whole, checks=checks
        )
        share = self.approximation.share if self.approximation else 0
        # Where sizes are not bounded, a call is accepted as long as its noise is within the tolerance.
        noise = tolerances * (1 - ROUNDING_SHARE) if guard else precision.noise[:count]
        causes = np.transpose([self._tolerances, noise, share * self._tolerances * self._shares, np.divide(steps, 2)])
        errors = tuple(ErrorBound(*row) for row in causes.tolist())
        return Compiled(circuit, depth(packed.function), signature, guard, self._accuracy, errors)

    def prove_calls(self, compiled: Compiled, target: Target) -> Compiled | DoesNotFit:
        if not (states := len(find_states(self.function))):
            return compiled
        bounds, witnesses = compiled.errors, [each.tolerance for each in self.witnesses]
        polynomials = np.pad([each.polynomials for each in bounds], (0, len(witnesses)))
        allowed = np.array([*(each.tolerance - each.rounding for each in bounds), *witnesses])
        first, last = bound_drift(compiled.circuit.function, self.specs, target.library, polynomials, allowed)
        if (last <= allowed).all():
            errors = (each._replace(noise=error - each.polynomials) for each, error in zip(bounds, last, strict=False))
            return replace(compiled, errors=tuple(errors))
        with np.errstate(all="ignore"):
            excess = float(np.nan_to_num((last - first) / np.maximum(allowed - first, allowed / 8), nan=np.inf).max())
        used = float(np.minimum(first[:states] / self._tolerances[:states], self._shares[:states]).min())
        refusal = CapacityError(
            "the error that each call passes on to the next would grow beyond the tolerance",
            "Use a looser tolerance, or an update that magnifies the State less.",
        )
        return DoesNotFit(Reason.DRIFT, refusal, share=used / (2 * max(excess, 1)))

    @property
    def _rounding_steps(self) -> tuple[float, ...]:
        """The step that a client rounds each result to."""
        return tuple(rounding_step(tolerance * ROUNDING_SHARE) for tolerance in self._noise_tolerances)

    def _calibrate(self, with_corners: bool) -> Calibration:
        return Calibration.of(self._without_witnesses, self.source.specs, self.samples, with_corners)

    def _choose_coverage(self, witnessed: Sequence[SSAValue]) -> Coverage:
        if any(CODED in each for each in argument_attributes(self.function)):
            return Coverage(self.specs)  # a bit that no sample sets is just what a near tie sets
        if (rigor := self._demands.rigor) is Rigor.UNCHECKED:
            return Coverage(None)
        rows, extend = self._calibration.rows, add_tail_margin if rigor is Rigor.PROVEN else add_slight_margin
        analysis = SizeAnalysis(self._without_witnesses, self.specs, self.samples, rows, self._demands.batch, extend)
        bounded = analysis.bound() if rigor is Rigor.PROVEN and not witnessed else None
        return bounded or analysis.follow_samples(float(self._noise_tolerances.min()), witnessed)

    def _make_scenario(self, nominal: FuncOp) -> Scenario:
        tables, coverage = PlaintextTables(nominal), self._coverage
        if coverage.specs is None:
            return SampledScenario(nominal, tables, self._calibration.rows, coverage.growth, coverage.least_gain)
        return (BoundedScenario if self.samples else ProvenScenario)(nominal, tables, coverage.specs)

    def _list_result_sizes(self) -> list[ResultSize | None]:
        """Returns one for each result and each witness, or None where the scenario itself bounds it."""
        found = zip(self._coverage.results, self._factors, self._noise_tolerances, strict=False)
        sizes: list[ResultSize | None] = [
            ResultSize(ceiling * factor, bound * factor, noise) for (ceiling, bound), factor, noise in found
        ]
        witnesses = (ResultSize(each.witness.limit, each.bound, each.tolerance) for each in self.witnesses)
        return [*(sizes or [None] * len(self._factors)), *witnesses]

    def _leave_room(self, packed: Packed) -> list[tuple[float, list[ZeroSlots]]]:
        outputs = Interface.of(packed.function).group_by_result(enumerate(packed.zero_slots))
        pairs = zip(self._list_result_sizes(), outputs, strict=True)
        return [leave_room(size, dict(zero_slots)) if size else (0.0, []) for size, zero_slots in pairs]

    def _collect_checks(self, packed: Packed, accepted: Sequence[Spec]) -> Checks:
        """Returns what a client must check, given the specs that a local call accepts."""
        approximation, coverage = self.approximation, self._coverage
        if self._demands.rigor is Rigor.UNCHECKED:
            return Checks(omitted=True)
        narrower = (number for number, spec in enumerate(self.specs) if spec != accepted[number])
        extents = (
            *(Extent(number, *Interval.of(self.specs[number]).bounds()) for number in narrower),
            *(approximation.extents if approximation else ()),
            *coverage.extents,
        )
        sizes = enumerate(self._list_result_sizes()[: len(self._factors)])
        ceilings = tuple(Ceiling(number, size.ceiling) for number, size in sizes if size and size.bound > size.ceiling)
        sampled = {"noise": coverage.specs is None, "polynomials": approximation and not approximation.is_proven}
        return Checks(
            *(self._demands.batch() if extents or self.witnesses or ceilings else BatchAxis()),
            extents,
            tuple(each.witness for each in self.witnesses),
            ceilings,
            tuple(each for _, zeros in self._leave_room(packed) for each in zeros),
            tuple(cause for cause, holds in sampled.items() if holds),
        )


def _choose_dtype(dtype: np.dtype[Any], largest: float, tolerance: float) -> np.dtype[Any]:
    """Returns the result's dtype, or float64 if rounding to it would use up a good part of the tolerance."""
    return np.dtype(float) if largest * _unit_roundoff(dtype) > tolerance * ROUNDING_SHARE else dtype


def _unit_roundoff(dtype: np.dtype[Any]) -> float:
    return float(np.finfo(dtype).eps) / 2 if dtype.kind == "f" else 0.0
