"""Turns a skeleton and its fits into a function in normal form, with the witnesses that the fits need."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import f64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from slotwise.checks import Extent
from slotwise.compiler.analysis.rows import BatchAxis
from slotwise.compiler.approximate.curves import Skeleton
from slotwise.compiler.approximate.fit_curves import FittedCurves
from slotwise.compiler.approximate.fold_scales import fold_scales
from slotwise.compiler.approximate.near_ties import add_tie_witness
from slotwise.compiler.approximate.norm_witness import add_norm_witness
from slotwise.compiler.approximate.range_checks import RangeCheck, add_range_witness, find_extent
from slotwise.compiler.checks.witnesses import PlannedWitness
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.building.results import set_results
from slotwise.compiler.ir.dialects.functions import only_generic, terminator
from slotwise.compiler.ir.dialects.nonlinear import PolynomialOp
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.normalize.balance_products import balance_products


class WrittenFunction(NamedTuple):
    """A function with polynomials in place of its curves, and the checks that go with it."""

    function: FuncOp
    extents: tuple[Extent, ...]  # the ranges that the client checks of its arguments
    witnesses: tuple[PlannedWitness, ...]
    witnessed: tuple[SSAValue, ...]  # the arguments of its units' fits


def write_polynomials(
    skeleton: Skeleton, fitted: FittedCurves, batch: Callable[[], BatchAxis], is_checked: bool
) -> WrittenFunction:
    """Returns the function and its checks.

    The witnesses are written last, so that they do not keep a polynomial's scale from going into earlier weights.
    """
    fits, verdicts = fitted.allotment.fits, fitted.verdicts
    # The client checks an argument. A polynomial's is followed to its new scale, and any other value is pinned.
    extents, checks, bare = list[Extent](), dict[Operation, RangeCheck](), list[tuple[SSAValue, RangeCheck]]()
    subjects = [(op, op.operands[0], check) for op, check in fitted.ranges.items()]
    for op, value, check in (*subjects, *((None, *pair) for pair in fitted.factors.items())):
        if extent := find_extent(value, check):
            extents.append(extent)
        elif op and op in fits and fits[op].approximant:
            checks[op] = check
        else:
            bare.append((value, check))
    scaled: dict[PolynomialOp, RangeCheck] = {}  # for its argument between -1 and 1

    def write(builder: TensorBuilder, op: Operation, argument: SSAValue) -> SSAValue:
        approximant, offset = fits[op]
        constant = builder.constant(np.full(shape_of(argument.type), offset), f64)
        if approximant is None:
            return constant
        polynomial = PolynomialOp(argument, approximant)
        if op in checks:
            scaled[polynomial] = checks[op].transform(approximant.scale, approximant.shift)
        return builder.arithmetic("add", builder.append(polynomial), constant)

    bits, counts = (verdicts.values, verdicts.counts) if verdicts else ((), {})
    pinned = [*(value for value, _ in bare), *bits, *counts, *skeleton.witnessed]
    fold_scales(function := balance_products(skeleton.replace_curves(write, pinned)))
    results, count = terminator(only_generic(function).body.block).operands[:], len(skeleton.results)
    copies = dict(zip(pinned, results[count:], strict=True))
    set_results(function, results[:count])

    ranges = [(copies[value], check) for value, check in bare]
    for polynomial, check in scaled.items():
        if polynomial.parent:  # or else it was merged with an equal one
            scale, shift = polynomial.scale.value.data, polynomial.shift.value.data
            ranges.append((polynomial.value, check.transform(1 / scale, -shift / scale)))
    witnessed = tuple(copies[value] for value in skeleton.witnessed)
    witnesses = [add_norm_witness(function, batch(), witnessed)] if witnessed and is_checked else []
    witnesses += [add_range_witness(function, batch(), ranges)] if ranges else []
    if bits:
        totals = {copies[value]: total for value, total in counts.items()}
        witnesses.append(add_tie_witness(function, batch(), [copies[bit] for bit in bits], totals, fitted.deviation))
    return WrittenFunction(function, (*extents,), (*witnesses,), witnessed)
