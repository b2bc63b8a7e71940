"""Folds constants, drops neutral operands, merges gathers and erases unused ops."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from slotwise.compiler.ir.building.folding import remove_dead, simplify_op
from slotwise.compiler.ir.dialects.functions import functions, locate_errors_at
from slotwise.compiler.ir.dialects.interface import INTERFACE
from slotwise.compiler.ir.dialects.layouts import has_layouts


@dataclass(frozen=True)
class Canonicalize(ModulePass):
    name = "canonicalize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            if not (INTERFACE in function.attributes or has_layouts(function)):
                for inner in list(function.walk()):
                    with locate_errors_at(inner):
                        _simplify(inner)
            remove_dead(function.body.block)


def _simplify(op: Operation) -> None:
    while (simpler := simplify_op(op)) is not None:
        if isinstance(simpler, SSAValue):
            Rewriter.replace_op(op, [], [simpler])
            return
        simpler.location = op.location
        Rewriter.replace_op(op, simpler)
        op = simpler
