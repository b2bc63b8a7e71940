"""Turns `Stored` and `State` specs into marks on a function's arguments, and back into a signature's fields.

In between, every stage takes them for secret arguments like any other.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from xdsl.dialects.builtin import IntegerAttr, UnitAttr, i64
from xdsl.dialects.func import FuncOp

from slotwise.compiler.frontends.source import Source
from slotwise.compiler.ir.dialects.functions import argument_attributes, to_dictionary_array
from slotwise.compiler.ir.dialects.tensor_ext import STATE, STORED
from slotwise.signature import Batch, Signature
from slotwise.specs import Secret, Spec, State, Stored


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


def restore_kept_arguments(signature: Signature, declared: Sequence[Spec]) -> Signature:
    """Returns the signature with the arguments that a server keeps. A State has no short batches."""
    stored = tuple(number for number, spec in enumerate(declared) if isinstance(spec, Stored))
    states = {number: spec for number, spec in enumerate(declared) if isinstance(spec, State)}
    return replace(signature, stored=stored, states=states, find_batch=Batch if states else signature.find_batch)
