"""The secret values of a program, by their layouts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects.func import FuncOp

from slotwise.compiler.compiled import Compiled
from slotwise.compiler.ir.dialects.functions import only_generic, secret_values
from slotwise.compiler.ir.dialects.layouts import LAYOUT, read_layout
from slotwise.compiler.ir.dialects.values import location_of, shape_of
from slotwise.errors import Location
from slotwise.fhe.codes import Form
from slotwise.fhe.layout import Layout

_KINDS = {
    "tensor_ext.contract": "sum of products",
    "tensor_ext.gather": "rearranged",
    "tensor_ext.convert_layout": "moved to this layout",
    "tensor_ext.polynomial": "polynomial",
    "tensor_ext.lookup": "look-up",
    "arith.addf": "sum",
    "arith.addi": "sum",
    "arith.subf": "difference",
    "arith.subi": "difference",
    "arith.mulf": "product",
    "arith.muli": "product",
    "arith.negf": "negated",
}


@dataclass(frozen=True)
class Value:
    kind: str
    layout: Layout
    place: Location | None = None  # an argument or a result has none


def name_port_layouts(compiled: Compiled) -> tuple[dict[str, Layout], dict[str, Layout]]:
    """Returns the layouts of the secret arguments and of the results, by their names."""
    interface, signature = compiled.circuit.interface, compiled.signature
    names = [f"out{number}" for number in range(len(signature.result_dtypes))]
    names += (f"{each.kind} witness" for each in signature.checks.witnesses)
    return (
        {
            _name_form(form): each.layout
            for form, each in zip(signature.forms, interface.arguments, strict=True)
            if each
        },
        {name: each.layout for name, each in zip(names, interface.results, strict=True)},
    )


def _name_form(form: Form) -> str:
    return f"arg{form.argument}" + (f" as {form.describe()}" if form.code else "")


def group_by_layout(compiled: Compiled) -> list[list[Value]]:
    """Groups the values by layout, in the order of first use. A reshaped one stays with its source."""
    arguments, results = ([Value(*pair) for pair in each.items()] for each in name_port_layouts(compiled))
    between = _list_intermediates(compiled.origin.apply_layouts()) if compiled.origin else ()
    values: dict[Layout, list[Value]] = {}
    for value in (*arguments, *between, *results):
        values.setdefault(value.layout.flatten(), []).append(value)
    return list(values.values())


def _list_intermediates(function: FuncOp) -> Iterator[Value]:
    secrets, seen = secret_values(function), dict[Layout, Layout]()
    for op in only_generic(function).body.block.ops:
        if LAYOUT in op.attributes and op.results[0] in secrets:
            layout = read_layout(op.attributes, shape_of(op.results[0].type))
            yield Value(_KINDS.get(op.name, "cast"), seen.setdefault(layout, layout), location_of(op))
