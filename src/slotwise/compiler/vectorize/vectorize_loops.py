"""Replaces loops and branches with gathers, contracts and elementwise ops on whole tensors.

A loop nest's body is walked once, with its index arithmetic done on NumPy arrays over all iterations. That shows which
write each read sees, so maps, stencils, reductions and matrix products need no patterns, in whatever order their loops
stand. A recurrence takes one round of ops for each of its steps. A loop is unrolled if it only works on whole tensors,
or if an index depends on a carried value. A branch on a value that is not known computes both sides, and blends them.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import tensor
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from slotwise.compiler.analysis.restriction import restricted_values
from slotwise.compiler.ingest.inline import inline_calls
from slotwise.compiler.ingest.to_tensor_ext import lower_in_place
from slotwise.compiler.ingest.wrap_generic import wrap
from slotwise.compiler.ir.building.folding import remove_dead
from slotwise.compiler.ir.dialects.control import Branch, IndexOp, Loop
from slotwise.compiler.ir.dialects.functions import functions, only_generic
from slotwise.compiler.ir.dialects.linalg import StructuredOp
from slotwise.compiler.ir.dialects.secret import GenericOp
from slotwise.compiler.ir.dialects.tensor import GenerateOp
from slotwise.compiler.vectorize.emitter import Emitter
from slotwise.compiler.vectorize.scalars.walker import vectorize_region
from slotwise.errors import UnsupportedError


@dataclass(frozen=True)
class VectorizeLoops(ModulePass):
    name = "vectorize-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            inline_calls(function)
        for function in functions(op):
            if any(isinstance(inner, Loop | Branch | IndexOp) for inner in function.walk()):
                _vectorize_function(function)


def _vectorize_function(function: FuncOp) -> None:
    region = function.body
    if any(isinstance(op, GenericOp) for op in function.walk()):
        wrap(function)
        region = only_generic(function).body
    remove_dead(region.block)
    restricted = restricted_values(function)
    for op in [op for op in region.walk() if isinstance(op, StructuredOp | tensor.PadOp | GenerateOp)]:
        # Outside the loops, this may fold a table of indices. An op that indexes by a counter waits for unrolling.
        with suppress(UnsupportedError):
            if _is_in_loop(op) or (op.parent is region.block and restricted.isdisjoint(op.results)):
                lower_in_place(op)
    vectorize_region(region, restricted_values(function), Emitter, enters_loops=True)


def _is_in_loop(op: Operation) -> bool:
    parent = op.parent_op()
    return isinstance(parent, Loop) or (isinstance(parent, Branch) and _is_in_loop(parent))
