"""Replaces each call with the body of its callee."""

from xdsl.dialects.func import CallOp, FuncOp
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import SymbolTable

from slotwise.dialects.functions import terminator
from slotwise.dialects.values import location_of
from slotwise.errors import UnsupportedError


def inline_calls(function: FuncOp, callers: tuple[FuncOp, ...] = ()) -> None:
    for call in [op for op in function.walk() if isinstance(op, CallOp)]:
        callee, name = SymbolTable.lookup_symbol(call, call.callee), call.callee.string_value()
        if not isinstance(callee, FuncOp) or callee.is_declaration:
            raise UnsupportedError(f"@{name} has no body", "Define it in the same file.", location_of(call))
        if callee in (function, *callers):
            raise UnsupportedError(f"@{name} is recursive", "Write out its steps.", location_of(call))
        inline_calls(callee, (function, *callers))
        body = callee.body.clone().detach_block(0)
        end = terminator(body)
        Rewriter.inline_block(body, InsertPoint.before(call), call.arguments)
        Rewriter.replace_op(call, [], list(end.operands))
        Rewriter.erase_op(end)
