"""Turns straight-line code that extracts, computes and inserts into rotations and ops on whole tensors.

Each op is computed in the slot where its result is wanted, together with all that are like it, and its restricted
operands are rotated there. Unrestricted operands are splatted or gathered in the clear. Chains of inserts collapse.

A lone sum or product of many elements is left as a chain of extractions, for `rotate-and-reduce`. What a few rotations
cannot align, such as a matrix product or a wide stencil, becomes a `gather` or a `contract`.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from slotwise.compiler.analysis.restriction import restricted_values
from slotwise.compiler.ir.dialects.functions import functions
from slotwise.compiler.ir.dialects.secret import GenericOp
from slotwise.compiler.vectorize.rotating_emitter import RotatingEmitter
from slotwise.compiler.vectorize.scalars.walker import ElementAccess, vectorize_region


@dataclass(frozen=True)
class InsertRotate(ModulePass):
    name = "insert-rotate"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            restricted = restricted_values(function)
            generics = [inner for inner in function.walk(region_first=True) if isinstance(inner, GenericOp)]
            for region in [*(generic.body for generic in generics), function.body]:
                accesses = (inner for inner in region.block.ops if isinstance(inner, ElementAccess))
                if any(access.results[0] in restricted for access in accesses):
                    vectorize_region(region, restricted, RotatingEmitter, enters_loops=False)
