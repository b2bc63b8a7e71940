"""Proves a new program right for States that earlier versions have taken part of the way.

The count of calls goes on, so the range and the error must hold for any mix of old and new calls up to that count.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from xdsl.dialects.builtin import DictionaryAttr, IntegerAttr, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from slotwise.base.arrays import Array
from slotwise.compiler.analysis.intervals import Interval, result_intervals
from slotwise.compiler.compiled import Compiled
from slotwise.compiler.does_not_fit import DoesNotFit, Reason
from slotwise.compiler.frontends.source import Source
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.functions import terminator
from slotwise.compiler.ir.dialects.states import STATES, group_carried
from slotwise.compiler.like.contract import Contract, refuse_difference, refuse_room
from slotwise.compiler.parameters.integer_noise import noise_budget
from slotwise.compiler.state.drift import ErrorModel, ErrorRecurrence
from slotwise.compiler.state.history import History, UpdateBounds, bound_updates, list_exact_specs
from slotwise.compiler.state.reach import bound_states, repeat_update
from slotwise.compiler.state.updates import isolate_updates
from slotwise.errors import InputError
from slotwise.fhe.capabilities import Capabilities
from slotwise.specs import Spec

_ROUNDING = 2.0**-36  # relative, of the ends of a range
_PROBE = 4  # times a first version's own error, up to which its gains are measured
_MOST_CALLS = 1 << 62
# The ops that pass their operands' noise on as it is.
_SUMS = (
    rlwe.AddOp,
    rlwe.SubOp,
    rlwe.AddPlainOp,
    rlwe.SubPlainOp,
    rlwe.CopyOp,
    rlwe.RelinearizeOp,
    rlwe.RotateOp,
    rlwe.RotateSumOp,
)


def carry_ranges(source: Source, function: FuncOp, contract: Contract, tolerance: float) -> History:
    """Returns the history with this function's updates added, or refuses it. It rewrites those updates in place.

    Either it keeps each State's factor, and the old range holds the longer of the old and new steps at every call. Or
    it never takes a State out of the old range, wherever in that the State is.
    """
    old = contract.signature
    if not (contract.old and (history := contract.old.history)):
        raise InputError(
            "a bundle does not say how far the old program's calls may have taken a State",
            "Give like= the program that the server runs now, and not its bundle.",
        )
    specs = list_exact_specs(function, old.specs, tolerance)
    owns, steps = bound_updates(function, old.specs, tolerance), list[UpdateBounds]()
    bound_states(function, specs, source.result_dtypes, isolate_updates(function), 1, tolerance)  # nothing may wrap
    results = result_intervals(function, specs)
    for (number, state), before, own, result in zip(old.states.items(), history.steps, owns, results, strict=False):
        reach, first = Interval.of(specs[number]), Interval(*state.accepted_range())
        either = UpdateBounds(own.factor, np.minimum(own.low, before.low), np.maximum(own.high, before.high))
        is_alike = (own.factor == before.factor).all()
        rest = Interval(either.low, either.high)
        reached = repeat_update(first, own.factor, rest, old.calls - 1) if is_alike else result
        strays = _find_strays(reached, reach, state)
        if not strays.any() or not _find_strays(result, reach, state).any():
            steps.append(either if is_alike and not strays.any() else UpdateBounds(np.zeros(()), *reach))
            continue
        at = np.unravel_index(strays.argmax(), state.shape)
        low, high, least, most = (np.broadcast_to(end, state.shape)[at] for end in (*reached, *reach))
        raise refuse_difference(
            f"its calls could take an element of the State arg{number} anywhere from {low:.6g} to {high:.6g}, where "
            f"the parameters hold {least:.6g} to {most:.6g}",
            "Keep each update as small as the old one's, and any factor on the State as it was.",
        )
    return replace(history, steps=tuple(steps))


def _find_strays(reached: Interval, reach: Interval, spec: Spec) -> Array:
    slack = _ROUNDING * max(map(abs, reach.bounds())) * (spec.dtype.kind == "f")
    return np.broadcast_to(~((reach.low - slack <= reached.low) & (reached.high <= reach.high + slack)), spec.shape)


def carry_errors(
    compiled: Compiled, contract: Contract, specs: Sequence[Spec], library: Capabilities, witnesses: Array
) -> Compiled | DoesNotFit:
    """Returns a CKKS program with its errors after any mix of calls. `witnesses` has the noise that those may have."""
    old, calls = contract.old, contract.signature.calls
    assert old and old.history and compiled.history
    own = _model_errors(compiled, specs, library)
    allowed = np.array(
        [
            *(each.tolerance - step / 2 for each, step in zip(compiled.errors, contract.signature.steps, strict=True)),
            *witnesses,
        ]
    )
    if not (before := old.history.carry):
        limits = np.array([_PROBE * (each.noise + each.polynomials) for each in old.errors[: own.count]])
        before = _measure_carry(_model_errors(old, specs, library), np.minimum(limits, allowed[: own.count]))
    carry = ErrorRecurrence(*map(np.maximum, before, _measure_carry(own, before.limits)))
    with np.errstate(all="ignore"):
        carried = carry.repeat(calls - 1)
        last = own.run(carried, allowed)
    if not ((carried <= carry.limits).all() and (last <= allowed).all()):
        return _refuse_drift()
    errors = (each._replace(noise=error - each.polynomials) for each, error in zip(compiled.errors, last, strict=False))
    return replace(compiled, errors=tuple(errors), history=replace(compiled.history, carry=carry))


def _model_errors(compiled: Compiled, specs: Sequence[Spec], library: Capabilities) -> ErrorModel:
    polynomials = np.array([each.polynomials for each in compiled.errors])
    return ErrorModel(compiled.circuit.function, specs, library, polynomials)


def _measure_carry(model: ErrorModel, limits: Array) -> ErrorRecurrence:
    return model.measure(model.run(np.zeros(model.count))[: model.count], limits)


def carry_noise(compiled: Compiled, contract: Contract, library: Capabilities) -> Compiled | DoesNotFit:
    """Returns a BGV or BFV program, if it decrypts after any mix of calls.

    Each version must only add to the noise of a State. An old call that adds three times as much counts as three new.
    """
    old, function = contract.old, compiled.circuit.function.clone()
    assert old and old.history and compiled.history
    before = old.history.carry.added if old.history.carry else _measure_added_noise(old, library)
    own = _measure_added_noise(compiled, library)
    if not np.isfinite(added := np.maximum(before, own)).all():
        return _refuse_drift()
    ratio = max(
        float(np.nan_to_num(most / each, nan=1)) if each else _MOST_CALLS ** bool(most)
        for most, each in zip(added, own, strict=True)
    )
    attribute = function.attributes[STATES]
    assert isinstance(attribute, DictionaryAttr)
    calls = 1 + math.ceil((contract.signature.calls - 1) * ratio * (1 - _ROUNDING))
    function.attributes[STATES] = DictionaryAttr({**attribute.data, "calls": IntegerAttr(min(calls, _MOST_CALLS), i64)})
    if calls > _MOST_CALLS or not noise_budget(function, compiled.circuit.parameters, library) > 0:
        return _refuse_drift()
    carry = ErrorRecurrence(np.eye(len(added)), added, np.ones(len(added)))
    return replace(compiled, history=replace(compiled.history, carry=carry))


def _measure_added_noise(compiled: Compiled, library: Capabilities) -> Array:
    """Returns the share of the modulus that one call adds to each State's noise, or infinity if it multiplies that."""
    function, added = compiled.circuit.function.clone(), []
    states, end = group_carried(function), terminator(function.body.block)
    del function.attributes[STATES]

    def measure(values: Sequence[SSAValue]) -> float:
        end.operands = values
        return float(2 ** -noise_budget(function, compiled.circuit.parameters, library))

    for own in states:
        gains = {value: 1.0 if each is own else math.inf for each in states for value, _ in each}
        for op in rlwe.encrypted_ops(function):
            gain = sum(gains.get(value, 0) for value in op.sources)
            gains |= dict.fromkeys(op.results, gain if isinstance(op, _SUMS) or not gain else math.inf)
        arguments, results = zip(*own, strict=True)
        gain = max(gains.get(value, 0) for value in results)
        added.append(max(measure(results) - gain * measure(arguments), 0) if gain <= 1 else math.inf)
    return np.array(added)


def _refuse_drift() -> DoesNotFit:
    lack = "the error of a State that has been through old and new calls could grow beyond what the parameters hold"
    return refuse_room(Reason.DRIFT, lack, "Keep each update as small as the old one's, and only add to a State.")
