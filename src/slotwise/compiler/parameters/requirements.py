"""What choosing parameters takes beside a packed function and a target, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from slotwise.base.arrays import Array
from slotwise.compiler.parameters.ckks_scenarios import Scenario

ROUNDING_SHARE = 0.25  # of the tolerance, left for rounding a result: to hide its noise, and to its dtype


@dataclass(frozen=True)
class RoughRequirement:
    """About what any parameters must hold, as far as that is known before there is a circuit."""

    largest: float  # the magnitude of the results
    gain: float = 1.0  # for CKKS: the error of the results, in tolerances, that noise of size 1 causes


@dataclass(frozen=True)
class IntegerRequirement:
    """What BGV or BFV parameters must hold."""

    largest: float  # a bound on the magnitude of every result


@dataclass(frozen=True)
class RealRequirement:
    """What CKKS parameters must hold."""

    make_scenario: Callable[[FuncOp], Scenario]  # gives the inputs on which the noise of an `rlwe` function is modelled
    tolerances: Array  # the error that noise and rounding may add to each result
    factors: Sequence[float]  # each result is to be multiplied by its own, which goes into its scale and takes no work
    rooms: Sequence[float] = ()  # the magnitude that the modulus must hold of each result, whatever the scenario gives


Requirement = IntegerRequirement | RealRequirement


@dataclass(frozen=True)
class Precision:
    """What the noise model found for the CKKS parameters that were chosen."""

    result_peaks: Array  # the largest magnitude in each result
    noise: Array  # a bound on the noise of each
    growth: float  # the factor by which every value may exceed the samples'. At 0, no size vouches for an input.


@dataclass(frozen=True)
class Parameterized:
    """An `rlwe` function that carries its parameters, with true levels and scales in its types."""

    function: FuncOp
    precision: Precision | None = None  # for CKKS
