"""Finds the polynomials of an `rlwe` function, each of which the noise model takes as one op.

Noise passes through a polynomial by its slope, which is small. Its terms have far larger slopes, which cancel, and
neither intervals nor largest magnitudes can see that.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.evaluate.walk import sources_of


@dataclass(frozen=True, eq=False)
class Unit:
    opening: rlwe.BoundaryOp
    ops: list[rlwe.InPlaceOp] = field(default_factory=list)  # between the two boundaries


class Outline:
    """The ops outside all polynomials. Each polynomial is there as the boundary that closes it."""

    def __init__(self, function: FuncOp) -> None:
        self.ops: list[rlwe.InPlaceOp] = []
        self.units: dict[Operation, Unit] = {}
        inside: dict[SSAValue, Unit] = {}
        passed: dict[SSAValue, int] = {}
        multiplied: dict[SSAValue, int] = {}
        for op in rlwe.encrypted_ops(function):
            unit = next((inside[value] for value in op.sources if value in inside), None)
            opens = isinstance(op, rlwe.BoundaryOp) and op.points is not None
            passed.update(dict.fromkeys(op.results, max(passed.get(value, 0) for value in op.sources) + opens))
            multiplies = isinstance(op, rlwe.MulOp) and not unit
            multiplied.update(dict.fromkeys(op.results, max(multiplied.get(v, 0) for v in op.sources) + multiplies))
            if isinstance(op, rlwe.BoundaryOp) and opens:
                inside[op.result] = Unit(op)
            elif unit and not isinstance(op, rlwe.BoundaryOp):
                unit.ops.append(op)
                inside.update(dict.fromkeys(op.results, unit))
            else:
                self.ops.append(op)
                self.units |= {op: unit} if unit else {}
        self.longest = max(passed.values(), default=0)  # the most polynomials in a row
        self.products = max(multiplied.values(), default=0)  # and the most products of ciphertexts, outside those

    def sources(self, op: Operation) -> Sequence[SSAValue]:
        return [self.units[op].opening.input] if op in self.units else sources_of(op)
