"""Changes what a function in normal form returns."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from slotwise.compiler.ir.dialects.functions import only_generic, terminator
from slotwise.compiler.ir.dialects.secret import GenericOp


def set_results(function: FuncOp, values: Sequence[SSAValue]) -> None:
    """Makes a wrapped function return these values."""
    old, end = only_generic(function), terminator(function.body.block)
    terminator(old.body.block).operands = values
    new = GenericOp(old.inputs, old.detach_region(0))
    new.location, new.arg_attrs = old.location, old.arg_attrs
    Rewriter.replace_op(end, [new, ReturnOp.create(operands=new.results, location=end.location)], [])
    Rewriter.erase_op(old)
    function.res_attrs = None
    function.update_function_type()
