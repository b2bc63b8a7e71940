"""Refuses an input that lies within its bounds but is so unlike the samples that the parameters might not hold it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from slotwise.base.arrays import Array, peak
from slotwise.checks import MORE_SAMPLES
from slotwise.compiler.analysis.ranges import Arguments
from slotwise.compiler.analysis.value_sizes import value_sizes
from slotwise.compiler.ir.dialects.functions import terminator
from slotwise.compiler.ir.dialects.interface import Interface
from slotwise.compiler.ir.dialects.rlwe_types import parameters_of
from slotwise.compiler.ir.evaluate.plaintext_tables import PlaintextTables
from slotwise.compiler.parameters.ckks_noise import bound_noise, modulus_usage, required_magnitudes
from slotwise.compiler.parameters.ckks_scenarios import SampledScenario
from slotwise.compiler.parameters.ckks_trace import CircuitTrace
from slotwise.compiler.parameters.requirements import ROUNDING_SHARE
from slotwise.errors import InputError
from slotwise.fhe.capabilities import Capabilities

_FULLEST = 0.9  # of the modulus, which leaves room for the noise


@dataclass(frozen=True)
class Guard:
    """Checks, before a run, that the parameters hold its arguments.

    It runs the program in the clear, so it needs the inputs and the weights in one place. It ignores the witnesses.
    """

    normalised: FuncOp
    limits: Array  # on `value_sizes`: while all stay under theirs, the noise is within the tolerance
    circuit: FuncOp  # of `rlwe` ops, with its parameters
    tables: PlaintextTables
    tolerances: Array
    roundings: Array  # the relative error of each result's dtype
    library: Capabilities

    def check(self, arguments: Arguments, outputs: Sequence[Array]) -> None:
        """Raises `InputError` if a result could miss its tolerance or wrap.

        `outputs` are the circuit's vectors, simulated. Their junk must fit the modulus too.
        """
        sizes, parameters = value_sizes(self.normalised, arguments), parameters_of(self.circuit)
        count, results = len(self.tolerances), terminator(self.circuit.body.block).operands
        witnesses = {*chain(*Interface.of(self.circuit).group_by_result(results)[count:])}

        def fit(magnitudes: Iterable[tuple[SSAValue, float]]) -> bool:
            needed = {value: size for value, size in magnitudes if value not in witnesses}
            return modulus_usage(parameters, needed) <= _FULLEST

        if (sizes <= self.limits).all() and fit(zip(results, map(peak, outputs), strict=True)):
            return
        trace = CircuitTrace(self.circuit, SampledScenario(self.circuit, self.tables, [arguments]))
        # A result is rounded to a power of two, which its dtype holds exactly unless that is the coarser.
        share, casts = ROUNDING_SHARE * self.tolerances, trace.results[:count] * self.roundings
        errors = bound_noise(trace, parameters, self.library)[:count] + share + np.where(casts > share, casts, 0)
        if not ((errors <= self.tolerances).all() and fit(required_magnitudes(trace).items())):
            with np.errstate(all="ignore"):
                worst = int(np.argmax(np.nan_to_num(sizes / self.limits)))
            raise InputError(
                f"these arguments are too unlike the samples: a value's size is {sizes[worst]:.3g}, where the program "
                f"was compiled for {self.limits[worst]:.3g}, so the result could miss the tolerance",
                MORE_SAMPLES,
            )
