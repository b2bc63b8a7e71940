"""Bounds the error of a CKKS program's results at the last of its calls, when the States carry that of all the others.

The noise model is run on proven intervals, with an error on each State in turn. That gives what one call adds to each
State, and the *gains* by which it passes on their errors. Errors after `k` calls then follow a linear recurrence. The
polynomials' own errors are added to each call's noise. Every slot counts, since the next call reads them all.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.dialects.func import FuncOp

from slotwise.base.arrays import Array
from slotwise.compiler.ir.dialects.rlwe_types import parameters_of
from slotwise.compiler.ir.dialects.states import count_calls, group_carried
from slotwise.compiler.ir.evaluate.plaintext_tables import PlaintextTables
from slotwise.compiler.parameters.ckks_noise import bound_noise
from slotwise.compiler.parameters.ckks_scenarios import ProvenScenario
from slotwise.compiler.parameters.ckks_trace import CircuitTrace
from slotwise.fhe.capabilities import Capabilities
from slotwise.specs import Spec

_FIRST_PROBE = 4  # times the error that a State would have, if each call only added to it
_LEAST_PROBE = 1e-9  # of the error that is allowed


class Drift(NamedTuple):
    """A bound on the error of each result and each witness, before it is rounded."""

    first: Array  # at the first call
    last: Array  # at any call


class ErrorRecurrence(NamedTuple):
    """A call takes the States' errors `e` to at most `gains @ e + added`, as long as they are within `limits`."""

    gains: Array
    added: Array
    limits: Array

    def repeat(self, calls: int) -> Array:
        """Returns the errors after so many calls from none. They hold if they are within the limits."""
        step = np.block([[self.gains, self.added[:, None]], [np.zeros(len(self.added)), 1]])
        return np.asarray(np.nan_to_num(np.linalg.matrix_power(step, calls)[:-1, -1], nan=np.inf, posinf=np.inf))


class ErrorModel:
    """The noise model of a finished circuit with `count` States. `polynomials` has what those add to each result."""

    def __init__(self, function: FuncOp, specs: Sequence[Spec], library: Capabilities, polynomials: Array) -> None:
        self._trace = trace = CircuitTrace(function, ProvenScenario(function, PlaintextTables(function), specs))
        self._parameters, self._library, self._states = parameters_of(function), library, group_carried(function)
        self.count, every = len(self._states), np.arange(trace.slots)
        trace.result_slots[: self.count] = ([(result, every) for _, result in each] for each in self._states)
        self._polynomials = np.pad(polynomials, (0, len(trace.result_slots) - len(polynomials)))

    def run(self, errors: Array, tolerances: Array | float = 0) -> Array:
        """Returns the error of each result and witness of one call, given that of each State."""
        carried = {argument: error for each, error in zip(self._states, errors, strict=True) for argument, _ in each}
        noise = bound_noise(self._trace, self._parameters, self._library, tolerances=tolerances, carried=carried)
        return np.asarray(np.nan_to_num(noise, nan=np.inf) + self._polynomials)

    def measure(self, added: Array, limits: Array) -> ErrorRecurrence:
        """Finds the gains, given the errors that a first call leaves on the States.

        An error is convex in those that cause it. So the chords up to `count` times the limits bound it, added up.
        """
        gains = [(self.run(probe)[: self.count] - added) / probe.sum() for probe in np.diag(self.count * limits)]
        return ErrorRecurrence(np.maximum(np.transpose(gains), 0), added, limits)


def bound_drift(
    function: FuncOp, specs: Sequence[Spec], library: Capabilities, polynomials: Array, allowed: Array
) -> Drift:
    """Returns the errors of a finished circuit, given what its polynomials add to each result.

    A bound that passes what is `allowed` says only about how far off the circuit is.
    """
    model, calls = ErrorModel(function, specs, library, polynomials), count_calls(function)
    count = model.count
    first = model.run(np.zeros(count))

    # Errors that meet errors make the chords steeper, so the probes are kept near the errors themselves.
    with np.errstate(all="ignore"):
        probe = np.clip(_FIRST_PROBE * calls * first[:count], _LEAST_PROBE * allowed[:count], allowed[:count])
        errors = model.measure(first[:count], probe).repeat(calls - 1)
        if (errors > probe).any() and (errors <= allowed[:count]).all():
            errors = model.measure(first[:count], allowed[:count]).repeat(calls - 1)
        return Drift(first, np.maximum(model.run(errors, allowed), np.pad(errors, (0, len(first) - count))))
