"""A program that is ready for the search: what it asks of its parameters, and what it promises once it has them.

All that differs between integers (BGV, BFV) and reals (CKKS) outside the passes is here. None of it depends on the ring
or on the layouts, so it is worked out once for all candidates.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp

from slotwise.compiler.analysis.ranges import Arguments, Calibration, largest_result, widen_integers
from slotwise.compiler.approximate.approximate import POLYNOMIAL_SHARE, Approximation, result_tolerances
from slotwise.compiler.circuit import Circuit
from slotwise.compiler.compiled import Compiled, ErrorBound
from slotwise.compiler.frontends.source import Source
from slotwise.compiler.ir.dialects.functions import secret_values
from slotwise.compiler.ir.dialects.values import location_of
from slotwise.compiler.ir.evaluate.plaintext_tables import Tables
from slotwise.compiler.normalize.result_factors import take_result_factors
from slotwise.compiler.parameters.ckks_scenarios import ProvenScenario, SampledScenario, Scenario
from slotwise.compiler.parameters.ckks_search import HEADROOM, ROUNDING_SHARE
from slotwise.compiler.parameters.guard import Guard
from slotwise.compiler.parameters.requirements import IntegerRequirement, Parameterized, RealRequirement, Requirement
from slotwise.errors import Location
from slotwise.fhe.target import Target
from slotwise.signature import Signature, rounding_step
from slotwise.specs import Spec


class PreparedProgram(ABC):
    """A function in normal form that is all sums, products, polynomials and look-ups, with bounds on its arguments."""

    def __init__(
        self,
        source: Source,
        exact: FuncOp,
        approximation: Approximation | None,
        specs: Sequence[Spec],
        samples: Sequence[Arguments],
        tolerance: float,
    ) -> None:
        self.source, self.exact, self.approximation = source, exact, approximation
        self.specs, self.samples = specs, samples
        self.tolerances = result_tolerances(source.result_dtypes, tolerance)
        self.function = approximation.function if approximation else exact
        # The integer arguments whose ranges came from the samples, and so may be widened.
        self.sampled_integers = [
            number for number, spec in enumerate(source.specs) if samples and not spec.bounds and spec.dtype.kind != "f"
        ]
        # This also proves that no integer is widened after it has wrapped.
        self.largest = approximation.largest if approximation else largest_result(exact, specs)

    @property
    @abstractmethod
    def requirement(self) -> Requirement:
        """What the parameters must hold."""

    @abstractmethod
    def assemble(self, chosen: Parameterized, depth: int, target: Target) -> Compiled:
        """Adds the signature and the checks to a function that has its parameters and its destinations."""

    def source_lines(self, circuit: Circuit) -> dict[Location | None, str]:
        """Returns the text of each line that works on secrets, in the program's order."""
        secrets = secret_values(self.exact)
        places = [location_of(op) for op in self.exact.walk() if op is self.exact or secrets.intersection(op.results)]
        return {place: place.excerpt() if place else "" for place in dict.fromkeys(places + circuit.places)}


class IntegerProgram(PreparedProgram):
    """A program for BGV or BFV."""

    @property
    def requirement(self) -> IntegerRequirement:
        return IntegerRequirement(self.largest)

    def assemble(self, chosen: Parameterized, depth: int, target: Target) -> Compiled:
        source, circuit = self.source, Circuit(chosen.function)
        # A table is no longer than the range that it was made for.
        numbers = [] if self.approximation else self.sampled_integers
        specs = widen_integers(self.function, self.specs, numbers, circuit.parameters.plain_modulus // 2)
        return Compiled(circuit, depth, Signature(tuple(specs), source.result_dtypes, source.returns_tuple))


class RealProgram(PreparedProgram):
    """A program for CKKS. Its function loses the last constant factor of each result, which the scale takes over."""

    def __init__(
        self,
        source: Source,
        exact: FuncOp,
        approximation: Approximation | None,
        specs: Sequence[Spec],
        samples: Sequence[Arguments],
        tolerance: float,
    ) -> None:
        super().__init__(source, exact, approximation, specs, samples, tolerance)
        self.factors = take_result_factors(self.function)
        self.accuracy = approximation.accuracy if approximation else None

    @cached_property
    def requirement(self) -> RealRequirement:
        return RealRequirement(
            self._make_scenario, self.tolerances * (1 - POLYNOMIAL_SHARE if self.accuracy else 1), self.factors
        )

    def assemble(self, chosen: Parameterized, depth: int, target: Target) -> Compiled:
        source, calibration, tolerances = self.source, self._calibration, self.requirement.tolerances
        precision = chosen.precision
        assert precision
        peaks = precision.result_peaks * (HEADROOM if calibration else 1)
        dtypes = [*map(_choose_dtype, source.result_dtypes, peaks, tolerances)]
        specs, guard, circuit = self.specs, None, Circuit(chosen.function)
        if calibration:
            # The guard checks each run's noise, so integers need only keep from wrapping before they are widened.
            specs = widen_integers(self.exact, specs, self.sampled_integers, np.inf)
            limits, roundings = calibration.sizes * precision.growth, np.array([*map(_unit_roundoff, dtypes)])
            guard = Guard(
                self.function, limits, circuit.function, circuit.tables, tolerances, roundings, target.library
            )
        steps = tuple(rounding_step(tolerance * ROUNDING_SHARE) for tolerance in tolerances)
        signature = Signature(tuple(specs), tuple(dtypes), source.returns_tuple, steps)
        share = self.approximation.share if self.approximation else 0
        causes = np.transpose([self.tolerances, precision.noise, share * self.tolerances, np.divide(steps, 2)])
        errors = tuple(ErrorBound(*row) for row in causes.tolist())
        return Compiled(circuit, depth, signature, guard, self.accuracy, errors)

    def _make_scenario(self, nominal: FuncOp) -> Scenario:
        tables, calibration = Tables(nominal), self._calibration
        return (
            SampledScenario(nominal, tables, calibration.rows)
            if calibration
            else ProvenScenario(nominal, tables, self.specs)
        )

    @cached_property
    def _calibration(self) -> Calibration | None:
        return Calibration.of(self.function, self.source.specs, self.samples) if self.samples else None


def _choose_dtype(dtype: np.dtype[Any], largest: float, tolerance: float) -> np.dtype[Any]:
    """Returns the result's dtype, or float64 if rounding to it would use up a good part of the tolerance."""
    return np.dtype(float) if largest * _unit_roundoff(dtype) > tolerance * ROUNDING_SHARE else dtype


def _unit_roundoff(dtype: np.dtype[Any]) -> float:
    return float(np.finfo(dtype).eps) / 2 if dtype.kind == "f" else 0.0
