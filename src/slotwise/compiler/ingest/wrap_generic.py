"""Gives the secret arguments of a function secret types, and puts its whole body in one `secret.generic`.

Calls are inlined, and any `secret.generic` already there is merged into the one. Public arguments stay outside it and
are used from within. Every result becomes secret, since the server sends only ciphertexts.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Region
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from slotwise.compiler.ingest.inline import inline_calls, replace_with_body
from slotwise.compiler.ir.dialects.control import Branch, Loop
from slotwise.compiler.ir.dialects.functions import (
    argument_attributes,
    functions,
    secret_arguments,
    terminator,
    to_dictionary_array,
)
from slotwise.compiler.ir.dialects.secret import SECRET, ConcealOp, GenericOp, SecretType, YieldOp, plain_type


@dataclass(frozen=True)
class WrapGeneric(ModulePass):
    name = "wrap-generic"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            inline_calls(function)
        for function in functions(op):
            if any(secret_arguments(function)):
                wrap(function)


def wrap(function: FuncOp) -> None:
    """Puts the function's whole body in one `secret.generic`, and gives its secret arguments secret types."""
    outer, secret = function.body.block, secret_arguments(function)
    inline_generics(function)
    secret_args = [argument for argument, wanted in zip(outer.args, secret, strict=True) if wanted]
    inner = Block(arg_types=[plain_type(argument.type) for argument in secret_args])
    for argument, plain in zip(secret_args, inner.args, strict=True):
        argument.replace_all_uses_with(plain)
    inputs = [
        Rewriter.replace_value_with_new_type(argument, SecretType(plain_type(argument.type)))
        for argument in secret_args
    ]
    end = terminator(outer)
    for op in list(outer.ops)[:-1]:
        inner.add_op(outer.detach_op(op))
    inner.add_op(yield_op := YieldOp(*end.operands))
    generic = GenericOp(inputs, Region(inner))
    Rewriter.replace_op(end, [generic, ReturnOp(*generic.results)], [])
    generic.location, yield_op.location = function.location, end.location
    attributes = argument_attributes(function)
    function.arg_attrs = to_dictionary_array({key: each[key] for key in each if key != SECRET} for each in attributes)
    function.update_function_type()


def inline_generics(function: FuncOp) -> None:
    """Replaces each `secret.generic` with its body, and gives loops and branches plain types."""
    for op in list(function.walk(region_first=True)):
        if isinstance(op, GenericOp):
            replace_with_body(op, op.body.detach_block(0))
        elif isinstance(op, ConcealOp):
            Rewriter.replace_op(op, [], [op.cleartext])
        elif isinstance(op, Loop | Branch):
            for value in (*op.results, *(op.body.block.args if isinstance(op, Loop) else ())):
                if isinstance(value.type, SecretType):
                    Rewriter.replace_value_with_new_type(value, value.type.plain)
