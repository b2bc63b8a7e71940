"""Reads a function's States: the arguments that its results replace, for some number of calls in a row.

In normal form each such argument has `tensor_ext.state`, with that count. A packed function lists them in
`slots.states`. Either way the k-th of them is replaced by the k-th result.
"""

from __future__ import annotations

from typing import NamedTuple

from xdsl.dialects.builtin import DictionaryAttr, IntegerAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, SSAValue
from xdsl.utils.hints import isa

from slotwise.compiler.ir.dialects.functions import argument_attributes, terminator
from slotwise.compiler.ir.dialects.interface import Interface
from slotwise.compiler.ir.dialects.tensor_ext import STATE
from slotwise.compiler.ir.dialects.values import integer_array, to_integers

STATES = "slots.states"


class Carried(NamedTuple):
    """One ciphertext of a State, as a call takes it and as it returns it."""

    argument: SSAValue
    result: SSAValue


def find_states(function: FuncOp) -> list[int]:
    """Returns the numbers of the State arguments of a function in normal form."""
    return [number for number, each in enumerate(argument_attributes(function)) if STATE in each]


def describe_states(function: FuncOp) -> dict[str, Attribute]:
    """Returns the attributes for the packed form of a function in normal form."""
    if not (numbers := find_states(function)):
        return {}
    calls = argument_attributes(function)[numbers[0]][STATE]
    return {STATES: DictionaryAttr({"arguments": integer_array(numbers), "calls": calls})}


def count_calls(function: FuncOp) -> int:
    """Returns the calls in a row that a packed function must be right for."""
    attribute = function.attributes.get(STATES)
    calls = attribute.data["calls"] if isinstance(attribute, DictionaryAttr) else None
    return calls.value.data if isa(calls, IntegerAttr) else 1


def group_carried(function: FuncOp) -> list[list[Carried]]:
    """Returns the ciphertexts of each State of a packed function."""
    if not isinstance(attribute := function.attributes.get(STATES), DictionaryAttr):
        return []
    interface, groups = Interface.of(function), []
    widths = [packing.ciphertexts if packing else 1 for packing in interface.arguments]
    results = interface.group_by_result(terminator(function.body.block).operands)
    for number, returned in zip(to_integers(attribute.data["arguments"]), results, strict=False):
        start = sum(widths[:number])
        groups.append([*map(Carried, function.args[start : start + widths[number]], returned)])
    return groups


def list_carried(function: FuncOp) -> list[Carried]:
    """Returns the ciphertexts of all the States. Their results are the function's first."""
    return [each for group in group_carried(function) for each in group]
