"""Compiles a program with States for the calls that they ask for, or else finds a number of calls that can be met."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from xdsl.dialects.func import FuncOp

from slotwise.base.formatting import format_count
from slotwise.compiler.advice import PendingRefusal
from slotwise.compiler.analysis.ranges import Arguments, infer_bounds
from slotwise.compiler.compiled import Compiled
from slotwise.compiler.frontends.source import Source
from slotwise.compiler.ingest.domains import apply_domains
from slotwise.compiler.ir.dialects.secret import plain_type
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.kept_arguments import mark_kept_arguments
from slotwise.compiler.state.reach import bound_states
from slotwise.compiler.state.unseen_faults import find_unseen_fault
from slotwise.compiler.state.updates import Update, isolate_updates
from slotwise.errors import CapacityError, Error, InputError, SourceError
from slotwise.specs import State

# Takes a source with plain specs, and a first guess at the share of each result's tolerance that one call may use.
CompileOnce = Callable[[Source, tuple[float, ...]], Compiled | PendingRefusal]

_SHARE = 0.5  # of each result's tolerance, for the error that earlier calls leave
_NEAR_ENOUGH = 1.5  # the ratio of a number of calls that fails to one that is named
_MOST_TRIES = 7


def compile_states(
    source: Source, function: FuncOp, samples: Sequence[Arguments], tolerance: float, compile_once: CompileOnce
) -> Compiled | PendingRefusal:
    """Returns the program for a function in normal form.

    Samples only give a range to the arguments that lack one: a State may go where no sample has been.
    """
    _require_results(source, function)
    plain = mark_kept_arguments(source, function)
    specs, updates = infer_bounds(apply_domains(function, plain.specs), samples), isolate_updates(function)

    def attempt(calls: int) -> Compiled | PendingRefusal:
        mark_kept_arguments(with_calls(source, calls), function)
        try:
            reach = bound_states(function, specs, source.result_dtypes, updates, calls, tolerance)
            shares = _guess_shares(updates, len(source.result_dtypes), calls)
            with np.errstate(over="ignore"):  # too many calls may give any range at all
                outcome = compile_once(replace(plain, specs=tuple(reach)), shares)
        except Error as error:
            return _fail(error)
        fault = find_unseen_fault(outcome) if isinstance(outcome, Compiled) else None
        return _fail(fault) if fault else outcome

    wanted = min(spec.calls for spec in source.specs if isinstance(spec, State))
    if isinstance(outcome := attempt(wanted), Compiled):
        return outcome
    if isinstance(single := attempt(1) if wanted > 1 else outcome, PendingRefusal):
        return single
    met, failed = 1, wanted
    for _ in range(_MOST_TRIES):
        if failed <= max(_NEAR_ENOUGH * met, met + 1):
            break
        calls = max(_round_down(math.sqrt(met * failed)), met + 1)
        met, failed = (calls, failed) if isinstance(attempt(calls), Compiled) else (met, calls)
    raise CapacityError(
        f"the States cannot be kept right for {format_count(wanted, 'call')}: {outcome.refusal.cause}",
        f"calls={met} can be met. For more, read the state and store a new first value, which starts the count anew.",
        outcome.refusal.location,
    )


def with_calls(source: Source, calls: int) -> Source:
    """Returns the source with each State declared for so many calls."""
    specs = (State(s.shape, s.dtype, s.bounds, calls) if isinstance(s, State) and s.bounds else s for s in source.specs)
    return replace(source, specs=tuple(specs))


def _fail(refusal: Error) -> PendingRefusal:
    return PendingRefusal(refusal, lambda: refusal)


def _require_results(source: Source, function: FuncOp) -> None:
    """Refuses a function whose first results cannot replace its States."""
    states = [(number, spec) for number, spec in enumerate(source.specs) if isinstance(spec, State)]
    way_out = "Return the new value of each State first, in their order, with its shape and dtype."
    if source.outputs:
        raise InputError("a model that its client finishes cannot have a State", "Compile with clean_slots=True.")
    if len(states) > len(source.result_dtypes):
        given = format_count(len(source.result_dtypes), "result")
        raise SourceError(f"the program has {format_count(len(states), 'State')}, but only {given}", way_out)
    results = zip(function.function_type.outputs, source.result_dtypes, strict=True)
    for at, ((number, spec), (type, dtype)) in enumerate(zip(states, results, strict=False)):
        shape = shape_of(plain_type(type))
        if shape != spec.shape or (dtype.kind == "f" and spec.dtype.kind != "f"):
            raise SourceError(
                f"out{at} is a {dtype} of shape {shape}, and replaces arg{number}, a State that is a {spec.dtype} of "
                f"shape {spec.shape}",
                way_out,
            )


def _guess_shares(updates: Sequence[Update], results: int, calls: int) -> tuple[float, ...]:
    """Guesses each result's share of the tolerance for one call, as if a State's error shrank by its factor."""
    factors = (float(abs(each.factor).max()) for each in updates)
    shares = [_SHARE * max(1 - factor, 1 / calls) for factor in factors]
    return (*shares, *[_SHARE] * (results - len(shares)))


def _round_down(number: float) -> int:
    """Rounds down to two significant digits."""
    unit = int(10 ** max(math.floor(math.log10(number)) - 1, 0))
    return int(number) // unit * unit
