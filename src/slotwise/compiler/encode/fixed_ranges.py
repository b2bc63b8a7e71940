"""Settles the ranges of the arguments that a variant's rewrites rest on, which no later stage may then widen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from slotwise.compiler.analysis.ranges import Arguments, add_integer_margins, infer_bounds, list_sampled_integers
from slotwise.compiler.ingest.domains import apply_domains
from slotwise.compiler.ir.dialects.functions import dependents, inner_arguments
from slotwise.compiler.ir.dialects.nonlinear import LookupOp
from slotwise.specs import Spec


class Ranges(NamedTuple):
    """The specs of the arguments, once those that a rewrite rests on have bounds."""

    bounded: list[Spec]  # of all the arguments
    declared: list[Spec]  # the same, but the others are as the user gave them
    unbounded: set[int]  # the floats that have only their dtype's range, which will do if they are sent only in codes


def fix_ranges(
    function: FuncOp, specs: Sequence[Spec], samples: Sequence[Arguments], rewritten: Sequence[Operation]
) -> Ranges:
    """Returns the specs, with bounds for each argument that one of the ops depends on."""
    given, results = apply_domains(function, specs), {op.results[0] for op in rewritten}
    fixed = {at for at, each in enumerate(inner_arguments(function)) if not results.isdisjoint(dependents([each]))}
    unbounded = {at for at in fixed if not (samples or given[at].bounds) and given[at].dtype.kind == "f"}
    bounded = infer_bounds([_widen(each) if at in unbounded else each for at, each in enumerate(given)], samples)
    if not any(isinstance(op, LookupOp) for op in function.walk()):  # a table ends where it does
        sampled = list_sampled_integers(given, samples)
        widest = [_widen(each) if at in sampled else each for at, each in enumerate(bounded)]
        bounded = add_integer_margins(bounded, widest, samples)
    return Ranges(bounded, [(bounded if at in fixed else given)[at] for at in range(len(given))], unbounded)


def _widen(spec: Spec) -> Spec:
    largest = float(np.finfo(spec.dtype if spec.dtype.kind == "f" else float).max)
    return type(spec)(spec.shape, spec.dtype, (-largest, largest))
