"""Replaces each call with the body of its callee."""

from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Block, Operation
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import SymbolTable

from slotwise.base.limits import require_inlinable
from slotwise.compiler.ir.dialects.functions import locate_errors_at, terminator
from slotwise.compiler.ir.dialects.values import location_of
from slotwise.errors import UnsupportedError


def inline_calls(function: FuncOp) -> None:
    with locate_errors_at(function):
        require_inlinable(function, lambda each: sum(1 for _ in each.walk()), _callees)
    _inline(function, ())


def replace_with_body(op: Operation, body: Block) -> None:
    """Puts a detached block in the op's place. The block takes the op's operands, and yields its results."""
    end = terminator(body)
    Rewriter.inline_block(body, InsertPoint.before(op), op.operands)
    Rewriter.replace_op(op, [], list(end.operands))
    Rewriter.erase_op(end)


def _calls(function: FuncOp) -> list[tuple[CallOp, Operation | None]]:
    return [(op, SymbolTable.lookup_symbol(op, op.callee)) for op in function.walk() if isinstance(op, CallOp)]


def _callees(function: FuncOp) -> list[FuncOp]:
    return [callee for _, callee in _calls(function) if isinstance(callee, FuncOp)]


def _inline(function: FuncOp, callers: tuple[FuncOp, ...]) -> None:
    for call, callee in _calls(function):
        name = call.callee.string_value()
        if not isinstance(callee, FuncOp) or callee.is_declaration:
            raise UnsupportedError(f"@{name} has no body", "Define it in the same file.", location_of(call))
        if callee in (function, *callers):
            raise UnsupportedError(f"@{name} is recursive", "Write out its steps.", location_of(call))
        _inline(callee, (function, *callers))
        replace_with_body(call, callee.body.clone().detach_block(0))
