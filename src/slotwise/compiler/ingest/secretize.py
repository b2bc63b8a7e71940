"""Marks every argument of the entry function `{secret.secret}`. If no one function is the entry, it marks them all."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass

from slotwise.compiler.ir.dialects.functions import (
    argument_attributes,
    entry_candidates,
    entry_function,
    functions,
    secret_arguments,
    to_dictionary_array,
)
from slotwise.compiler.ir.dialects.secret import SECRET
from slotwise.errors import InputError


@dataclass(frozen=True)
class Secretize(ModulePass):
    name = "secretize"

    function: str | None = None  # the entry function, if left out

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        named = {function.sym_name.data: function for function in functions(op)}
        if self.function is not None and self.function not in named:
            raise InputError(f"there is no function @{self.function}", f"Name one of: {', '.join(named)}.")
        if self.function is not None:
            chosen = [named[self.function]]
        else:
            chosen = functions(op) if len(entry_candidates(op)) > 1 else [entry_function(op)]
        for function in chosen:
            mark_secret(function, [True] * len(function.args))


def mark_secret(function: FuncOp, wanted: list[bool]) -> None:
    attributes = argument_attributes(function)
    for each, secret, already in zip(attributes, wanted, secret_arguments(function), strict=True):
        if secret and not already:
            each[SECRET] = UnitAttr()
    function.arg_attrs = to_dictionary_array(attributes)
