"""Turns `Stored` and `State` specs into marks on a function's arguments, and back into a signature's fields.

In between, every stage takes them for secret arguments like any other.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from xdsl.dialects.builtin import IntegerAttr, UnitAttr, i64
from xdsl.dialects.func import FuncOp

from slotwise.compiler.encode.variant import Variant
from slotwise.compiler.frontends.source import Source
from slotwise.compiler.ir.dialects.functions import argument_attributes, to_dictionary_array
from slotwise.compiler.ir.dialects.secret import plain_type
from slotwise.compiler.ir.dialects.states import find_states
from slotwise.compiler.ir.dialects.tensor_ext import STATE, STORED
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.layout.pins import pin_layouts
from slotwise.fhe.layout import Layout
from slotwise.signature import Batch, Signature
from slotwise.specs import Secret, Spec, State, Stored

_ONE_CIPHERTEXT = 4096  # slots, within which padding costs nothing


def mark_kept_arguments(source: Source, function: FuncOp) -> Source:
    """Marks the arguments of the source's function in normal form, and returns the source with plain specs."""
    attributes = argument_attributes(function)
    for spec, each in zip(source.specs, attributes, strict=True):
        for mark in (STORED, STATE):
            each.pop(mark, None)
        if isinstance(spec, Stored):
            each[STORED] = UnitAttr()
        if isinstance(spec, State):
            each[STATE] = IntegerAttr(spec.calls, i64)
    function.arg_attrs = to_dictionary_array(attributes)
    specs = (Secret(spec.shape, spec.dtype, spec.bounds) if spec.secret else spec for spec in source.specs)
    return replace(source, specs=tuple(specs))


def keeps_states(variant: Variant, states: Sequence[int]) -> bool:
    """Tells whether a variant takes and returns these arguments as they are. Only a client can make a code."""
    is_coded = any(form.code and form.argument in states for form in variant.forms)
    return not is_coded and all(unit.result >= len(states) for unit in variant.units)


def pin_states(function: FuncOp) -> None:
    """Gives each State and the result that replaces it one layout: row-major, with padding unless that is wasteful."""
    layouts = {}
    for number in find_states(function):
        padded = Layout.row_major(shape := shape_of(plain_type(function.args[number].type)))
        layouts[number] = min(padded, Layout.unpadded(shape), key=lambda each: max(each.period, _ONE_CIPHERTEXT))
    if layouts:
        pin_layouts(function, layouts, dict(enumerate(layouts.values())))


def restore_kept_arguments(signature: Signature, declared: Sequence[Spec]) -> Signature:
    """Returns the signature with the arguments that a server keeps. A State has no short batches."""
    stored = tuple(number for number, spec in enumerate(declared) if isinstance(spec, Stored))
    states = {number: spec for number, spec in enumerate(declared) if isinstance(spec, State)}
    return replace(signature, stored=stored, states=states, find_batch=Batch if states else signature.find_batch)
