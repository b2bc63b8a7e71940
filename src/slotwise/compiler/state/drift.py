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
from slotwise.compiler.ir.evaluate.plaintext_tables import Tables
from slotwise.compiler.parameters.ckks_noise import error_bounds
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


def bound_drift(
    function: FuncOp, specs: Sequence[Spec], library: Capabilities, polynomials: Array, allowed: Array
) -> Drift:
    """Returns the errors of a finished circuit, given what its polynomials add to each result.

    A bound that passes what is `allowed` says only about how far off the circuit is.
    """
    trace, states = CircuitTrace(function, ProvenScenario(function, Tables(function), specs)), group_carried(function)
    count, calls = len(states), count_calls(function)
    trace.result_slots[:count] = ([(result, np.arange(trace.slots)) for _, result in each] for each in states)

    def run(errors: Array, tolerances: Array | float = 0) -> Array:
        carried = {argument: error for each, error in zip(states, errors, strict=True) for argument, _ in each}
        noise = error_bounds(trace, parameters_of(function), library, tolerances=tolerances, carried=carried)
        return np.asarray(np.nan_to_num(noise, nan=np.inf) + polynomials)

    first = run(np.zeros(count))
    added = first[:count]

    def accumulate(most: Array) -> Array:
        """Returns the States' errors before the last call, which hold if they are within `most`.

        An error is convex in those that cause it. So the chords up to `count` times `most` bound it, added up.
        """
        gains = np.transpose([(run(probe)[:count] - added) / probe.sum() for probe in np.diag(count * most)])
        return _iterate_errors(np.maximum(gains, 0), added, calls - 1)

    # Errors that meet errors make the chords steeper, so the probes are kept near the errors themselves.
    with np.errstate(all="ignore"):
        errors = accumulate(
            probe := np.clip(_FIRST_PROBE * calls * added, _LEAST_PROBE * allowed[:count], allowed[:count])
        )
        if (errors > probe).any() and (errors <= allowed[:count]).all():
            errors = accumulate(allowed[:count])
        return Drift(first, np.maximum(run(errors, allowed), np.pad(errors, (0, len(first) - count))))


def _iterate_errors(gains: Array, added: Array, count: int) -> Array:
    """Returns `errors = gains @ errors + added` after so many steps from zero."""
    step = np.block([[gains, added[:, None]], [np.zeros(len(added)), 1]])
    return np.asarray(np.nan_to_num(np.linalg.matrix_power(step, count)[:-1, -1], nan=np.inf, posinf=np.inf))
