"""Checks at run time that each polynomial's argument is within its range, where intervals do not prove it.

An argument of the program is checked by the client. For a value in between, a witness adds up `T(u) + 1` for each
element, where `T` is a Chebyshev polynomial and `u` runs from -1 to 1 over a *quiet* range. There each term is between
0 and 2. Outside it `T` soars, and its degree is such that one element at the *edge* of the fit outweighs the others.

For example, 100 elements add up to 200 at most. If the edges are a fifth further out than the quiet range, one element
there gives 10,500 at degree 16, which takes four products.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue

from slotwise.checks import Extent
from slotwise.compiler.analysis.rows import BatchAxis
from slotwise.compiler.approximate.fitters import Fitter
from slotwise.compiler.checks.witnesses import PlannedWitness, Term, WitnessWriter
from slotwise.compiler.ir.building.builder import FREE_CASTS
from slotwise.compiler.ir.building.folding import uniform_value_of
from slotwise.compiler.ir.dialects.functions import argument_attributes
from slotwise.compiler.ir.dialects.nonlinear import AssumeOp, PolynomialOp
from slotwise.compiler.ir.dialects.tensor_ext import CODED
from slotwise.fhe.approximant import POINTS, Approximant, Stage
from slotwise.specs import Bounds

_MOST_DOUBLINGS = 12
_LEAST_GAP = 5e-4  # of a range, between its quiet part and an edge
_ASSUMED_GAP = 4e-3  # likewise, for an assumed range. It is within the slack of the fits that rely on that.
_ROUNDING_GAP = 0.2  # beyond its assumed range, a rounding is right for a quarter more
_INTEGER_GAP = 0.75
_FLOAT32_SLACK = 1e-6
_NOISE = 0.25  # of the most that the quiet terms add up to


class RangeCheck(NamedTuple):
    """Values within `quiet` pass, and one beyond `edges` fails. An infinite edge is one that no value can reach."""

    quiet: Bounds
    edges: Bounds

    def transform(self, scale: float, shift: float) -> RangeCheck:
        """Returns the check for `scale * x + shift`, with a positive scale."""
        return RangeCheck(*((scale * low + shift, scale * high + shift) for low, high in self))


def plan_fit_check(fitter: Fitter, proven: Bounds) -> RangeCheck | None:
    """Returns the check for a curve's argument, unless all of its proven range is fitted."""
    (low, high), (least, most) = fitter.fitted_range, fitter.edges
    if low <= proven[0] and proven[1] <= high:
        return None
    gap = _LEAST_GAP * (most - least)
    # Half of the samples' margin is quiet. A few elements may still go further, right up to the edge.
    quiet = np.mean([fitter.seen.bounds(), (low, high)], axis=0) if fitter.seen else (low, high)
    first = (least, -math.inf) if low <= proven[0] else (max(float(quiet[0]), least + gap), least)
    last = (most, math.inf) if proven[1] <= high else (min(float(quiet[1]), most - gap), most)
    return RangeCheck(*zip(first, last, strict=True))


def plan_assumption_check(op: AssumeOp, proven: Bounds) -> RangeCheck | None:
    """Returns the check for a range that the program assumes, unless it is proven or is a count of winners."""
    low, high = uniform_value_of(op.low), uniform_value_of(op.high)
    assert low is not None and high is not None
    slack = _FLOAT32_SLACK * max(abs(low), abs(high))
    if low == high or (low - slack <= proven[0] and proven[1] <= high + slack):
        return None
    gap = _INTEGER_GAP if op.sampled is not None else min(_ASSUMED_GAP * (high - low), _ROUNDING_GAP)
    return RangeCheck((low, high), (low - gap, high + gap))


def find_extent(value: SSAValue, check: RangeCheck) -> Extent | None:
    """Returns the check as one for the client, if the value of a skeleton is an argument, and not a code."""
    while isinstance(op := value.owner, Operation) and (op.name in FREE_CASTS or isinstance(op, AssumeOp)):
        value = op.operands[0]
    if not isinstance(block := value.owner, Block):
        return None
    if (
        isinstance(function := block.parent_op(), FuncOp)
        and CODED in argument_attributes(function)[block.args.index(value)]
    ):
        return None
    low, high = (edge if math.isfinite(edge) else end for end, edge in zip(*check, strict=True))
    return Extent(block.args.index(value), low, high)


def add_range_witness(
    function: FuncOp, batch: BatchAxis, checks: Sequence[tuple[SSAValue, RangeCheck]]
) -> PlannedWitness:
    """Adds the witness that each of these values is within its edges."""
    writer, terms = WitnessWriter(function, batch), []
    quiet_sum = 2.0 * sum(writer.index.count(value) for value, _ in checks)
    for value, check in checks:
        writer.move_to(value)
        term = _design_witness_term(check, (1 + 2 * _NOISE) * quiet_sum)
        terms.append(Term(writer.builder.append(PolynomialOp(value, term)), value))
    return writer.finish("range", terms, (1 + _NOISE) * quiet_sum, _NOISE * quiet_sum)


def _design_witness_term(check: RangeCheck, height: float) -> Approximant:
    """Returns the `T(u) + 1` of least degree that is quiet where it must be, and reaches the height at the edges.

    Its quiet range is then as wide as that degree allows.
    """
    (low, high), (least, most) = check
    for doublings in range(1, _MOST_DOUBLINGS + 1):
        # At the edges, `u` is this far from 0.
        reach = math.cosh(math.acosh(height - 1) / (1 << doublings))
        first, at_first = (least, -reach) if math.isfinite(least) else (low, -1)
        last, at_last = (most, reach) if math.isfinite(most) else (high, 1)
        scale = (at_last - at_first) / (last - first)
        shift = at_first - scale * first
        if scale * low + shift >= -1 - 1e-9 and scale * high + shift <= 1 + 1e-9:
            break
    coefficients = np.zeros((1 << doublings) + 1)
    coefficients[[0, -1]] = 1
    return Approximant((Stage(coefficients),), np.sin(np.linspace(-np.pi / 2, np.pi / 2, POINTS)), scale, shift)
