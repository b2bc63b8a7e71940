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
class Polynomial:
    """The ops of one polynomial, from the `rlwe.boundary` that opens it to the one that closes it."""

    opening: rlwe.BoundaryOp
    ops: list[rlwe.InPlaceOp] = field(default_factory=list)  # between the two boundaries


class CircuitOutline:
    """The ops outside all polynomials. Each polynomial is there as the boundary that closes it."""

    def __init__(self, function: FuncOp) -> None:
        self.ops: list[rlwe.InPlaceOp] = []
        self.polynomials: dict[Operation, Polynomial] = {}
        within: dict[SSAValue, Polynomial] = {}
        polynomial_depths: dict[SSAValue, int] = {}
        product_depths: dict[SSAValue, int] = {}
        for op in rlwe.encrypted_ops(function):
            polynomial = next((within[value] for value in op.sources if value in within), None)
            opens = isinstance(op, rlwe.BoundaryOp) and op.points is not None
            polynomial_depths.update(
                dict.fromkeys(op.results, max(polynomial_depths.get(value, 0) for value in op.sources) + opens)
            )
            multiplies = isinstance(op, rlwe.MulOp) and not polynomial
            product_depths.update(
                dict.fromkeys(op.results, max(product_depths.get(v, 0) for v in op.sources) + multiplies)
            )
            if isinstance(op, rlwe.BoundaryOp) and opens:
                within[op.result] = Polynomial(op)
            elif polynomial and not isinstance(op, rlwe.BoundaryOp):
                polynomial.ops.append(op)
                within.update(dict.fromkeys(op.results, polynomial))
            else:
                self.ops.append(op)
                self.polynomials |= {op: polynomial} if polynomial else {}
        self.polynomial_depth = max(polynomial_depths.values(), default=0)  # the most polynomials in a row
        self.product_depth = max(product_depths.values(), default=0)  # and products of ciphertexts, outside those

    def sources(self, op: Operation) -> Sequence[SSAValue]:
        """Returns the op's operands. A closing boundary has the argument of its polynomial instead."""
        return [self.polynomials[op].opening.input] if op in self.polynomials else sources_of(op)
