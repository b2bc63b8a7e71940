"""The restriction analysis, and a pass that shows its result.

The elements of a *restricted* value can be reached only by rotating it. An *unrestricted* one is free to extract from
and to splat. Secret arguments are restricted, and so is an argument or an op with the attribute `restricted`, which
needs no `secret` ops around it. So is all that is computed from those, and nothing else.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import IntegerAttr, ModuleOp, UnitAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, SSAValue
from xdsl.passes import ModulePass

from slotwise.compiler.ir.dialects.functions import (
    argument_attributes,
    dependents,
    functions,
    secret_arguments,
    to_dictionary_array,
)

# Upstream MLIR wants a dialect's name before an argument's attribute.
RESTRICTED = "tensor_ext.restricted"


def restricted_values(function: FuncOp) -> set[SSAValue]:
    arguments = zip(function.args, secret_arguments(function), argument_attributes(function), strict=True)
    marked: list[SSAValue] = [value for value, secret, attributes in arguments if secret or _is_marked(attributes)]
    marked += [result for op in function.walk() if _is_marked(op.attributes) for result in op.results]
    return dependents(marked)


@dataclass(frozen=True)
class AnnotateRestricted(ModulePass):
    name = "annotate-restricted"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            restricted, mark = restricted_values(function), {RESTRICTED: UnitAttr()}
            pairs = zip(function.args, argument_attributes(function), strict=True)
            function.arg_attrs = to_dictionary_array(
                attributes | mark if value in restricted else attributes for value, attributes in pairs
            )
            for inner in function.walk():
                if inner.results and restricted.issuperset(inner.results):
                    inner.attributes |= mark


def _is_marked(attributes: Mapping[str, Attribute]) -> bool:
    mark = attributes.get(RESTRICTED, attributes.get("restricted"))
    return mark is not None and not (isinstance(mark, IntegerAttr) and mark.value.data == 0)
