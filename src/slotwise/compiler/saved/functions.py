"""Functions as data: a list of ops, with their constants as raw bytes. It is exact, and far faster than MLIR's text."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain, groupby, repeat

import msgspec
import numpy as np
from xdsl.dialects.builtin import (
    AnyFloat,
    ArrayAttr,
    BytesAttr,
    DenseIntOrFPElementsAttr,
    DictionaryAttr,
    FloatAttr,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.parser import Parser
from xdsl.utils.hints import isa

from slotwise.base.records import Blobs, Coding
from slotwise.compiler.approximate.curves import CurveOp
from slotwise.compiler.ir.dialects.preprocessing import preprocess
from slotwise.compiler.ir.dialects.syntax import context, format_attribute
from slotwise.compiler.ir.dialects.values import dtype_of, location_attribute, location_of
from slotwise.errors import Location


class _Numbers(msgspec.Struct, tag="numbers", array_like=True):
    """A dense tensor, or one float."""

    of_type: int
    blob: int
    coding: Coding = "raw"


class _List(msgspec.Struct, tag="list", array_like=True):
    items: list[int]


class _Dictionary(msgspec.Struct, tag="dictionary", array_like=True):
    items: dict[str, int]


class _Block(msgspec.Struct, array_like=True):
    arguments: list[int]
    ops: list[_Op]


class _Op(msgspec.Struct, array_like=True):
    """One op. Values are numbered as they are defined, an op's results after all in its regions."""

    name: str
    operands: list[int]
    results: list[int]
    properties: dict[str, int]
    attributes: dict[str, int]
    regions: list[list[_Block]]


class SavedFunction(msgspec.Struct):
    """A function whose ops name each type and attribute by its number in `attributes`.

    An entry there is MLIR's text, or refers to earlier ones.
    """

    attributes: list[str | _Numbers | _List | _Dictionary]
    op: _Op
    places: list[tuple[Location | None, int]] = []  # each with the count of the ops in a row that come from there


def store_function(function: FuncOp, blobs: Blobs) -> SavedFunction:
    attributes: list[str | _Numbers | _List | _Dictionary] = []
    numbers: dict[object, int] = {}
    values: dict[SSAValue, int] = {}

    def to_entry(attribute: Attribute) -> str | _Numbers | _List | _Dictionary:
        if isinstance(attribute, DenseIntOrFPElementsAttr):
            elements = np.frombuffer(attribute.data.data, dtype_of(attribute.type))
            return _Numbers(intern(attribute.type), *blobs.add_array(elements))
        if isa(attribute, FloatAttr):
            return _Numbers(intern(attribute.type), blobs.add_floats([attribute.value.data]))
        if isa(attribute, ArrayAttr):
            return _List([*map(intern, attribute)])
        if isinstance(attribute, DictionaryAttr):
            return _Dictionary(intern_all(attribute.data))
        return format_attribute(attribute)

    def intern(attribute: Attribute) -> int:
        # By their entries, since xDSL takes 0.0 and -0.0 for one attribute, and cannot hash some others.
        if (key := repr(item := to_entry(attribute))) not in numbers:
            numbers[key] = len(attributes)
            attributes.append(item)
        return numbers[key]

    def intern_all(each: Mapping[str, Attribute]) -> dict[str, int]:
        return {name: intern(attribute) for name, attribute in each.items()}

    def define(new: tuple[SSAValue, ...]) -> list[int]:
        for value in new:
            values[value] = len(values)
        return [intern(value.type) for value in new]

    def store_op(op: Operation) -> _Op:
        regions = [[_Block(define(b.args), [*map(store_op, b.ops)]) for b in region.blocks] for region in op.regions]
        operands = [values[operand] for operand in op.operands]
        return _Op(op.name, operands, define(op.results), intern_all(op.properties), intern_all(op.attributes), regions)

    places = [(place, len([*run])) for place, run in groupby(map(location_of, function.walk()))]
    return SavedFunction(attributes, store_op(function), places)


def restore_function(stored: SavedFunction, blobs: Blobs) -> FuncOp:
    """Returns the function, verified. Only the ops of slotwise's own dialects can be named."""
    (ctx := context()).load_op(CurveOp)
    attributes: list[Attribute] = []
    values: list[SSAValue] = []

    def look_up_all(each: Mapping[str, int]) -> dict[str, Attribute]:
        return {name: attributes[number] for name, number in each.items()}

    for entry in stored.attributes:
        if isinstance(entry, str):
            attributes.append(Parser(ctx, preprocess(entry, "")).parse_attribute())
        elif isinstance(entry, _List):
            attributes.append(ArrayAttr(attributes[number] for number in entry.items))
        elif isinstance(entry, _Dictionary):
            attributes.append(DictionaryAttr(look_up_all(entry.items)))
        elif isinstance(type := attributes[entry.of_type], AnyFloat):
            attributes.append(FloatAttr(float(blobs.floats(entry.blob)[0]), type))
        else:
            data = blobs.array(entry.blob, entry.coding, dtype_of(type)).tobytes()
            attributes.append(DenseIntOrFPElementsAttr.new([type, BytesAttr(data)]))

    def restore_block(item: _Block) -> Block:
        values.extend((new := Block(arg_types=[attributes[number] for number in item.arguments])).args)
        new.add_ops(map(restore_op, item.ops))
        return new

    def restore_op(item: _Op) -> Operation:
        op = ctx.get_op(item.name).create(
            regions=[Region([*map(restore_block, blocks)]) for blocks in item.regions],
            operands=[values[number] for number in item.operands],
            result_types=[attributes[number] for number in item.results],
            properties=look_up_all(item.properties),
            attributes=look_up_all(item.attributes),
        )
        if "digit_bits" in op.attributes:  # format 1 has this property among the attributes
            op.properties["digit_bits"] = op.attributes.pop("digit_bits")
        values.extend(op.results)
        return op

    function = restore_op(stored.op)
    assert isinstance(function, FuncOp)
    places = chain.from_iterable(repeat(location_attribute(place), count) for place, count in stored.places)
    for op, place in zip(function.walk(), places, strict=False):
        op.location = place
    function.verify()
    return function
