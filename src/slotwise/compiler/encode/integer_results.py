"""Returns each float result that lies on a lattice as an exact integer: a median of integers, in halves."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.func import FuncOp
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.compiler.analysis.intervals import all_intervals
from slotwise.compiler.approximate.integer_builder import EXACT, IntegerBuilder
from slotwise.compiler.approximate.lattices import Lattices
from slotwise.compiler.ir.building.folding import remove_dead
from slotwise.compiler.ir.building.results import set_results
from slotwise.compiler.ir.dialects.functions import only_generic, secret_values, terminator
from slotwise.compiler.ir.dialects.values import is_float, location_of
from slotwise.signature import Unit
from slotwise.specs import Spec


def make_results_whole(function: FuncOp, specs: Sequence[Spec], tolerance: float) -> tuple[Unit, ...]:
    """Replaces each float result on a lattice with its integer, in place, and returns the unit of each.

    A unit that is finer than the tolerance is taken only if that leaves no float result, and so no need for CKKS.
    """
    block = only_generic(function).body.block
    builder, end = IntegerBuilder(secret_values(function), all_intervals(function, specs)), terminator(block)
    lattices, results, builder.location = Lattices(builder), list(end.operands), location_of(end)
    found = {number: lattices.find(value) for number, value in enumerate(results) if is_float(value.type)}
    ratios = {
        number: ratio
        for number, ratio in found.items()
        if ratio and ratio.step and not ratio.denominator and max(ratio.step.as_integer_ratio()) < EXACT
    }
    ratios = {number: ratio for number, ratio in ratios.items() if len(ratios) == len(found) or ratio.step >= tolerance}
    Rewriter.inline_block(builder.block, InsertPoint.before(end))
    set_results(function, [ratios[at].numerator if at in ratios else value for at, value in enumerate(results)])
    remove_dead(only_generic(function).body.block)
    return tuple(Unit(number, *ratio.step.as_integer_ratio()) for number, ratio in ratios.items())
