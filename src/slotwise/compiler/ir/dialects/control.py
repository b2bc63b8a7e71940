"""Loops, branches and assertions: the part of `affine`, `scf` and `cf` that works on values, not on memory."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import ClassVar, Self

import numpy as np
from xdsl.dialects import affine, cf, scf
from xdsl.dialects.builtin import AffineMapAttr, AffineSetAttr, IndexType
from xdsl.ir import Attribute, Block, Dialect, Operation, Region, SSAValue
from xdsl.ir.affine import AffineMap
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    prop_def,
    region_def,
    result_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from slotwise.base.arrays import Array
from slotwise.compiler.ir.dialects.affine import evaluate_affine
from slotwise.errors import SourceError


@irdl_op_definition
class AffineMaxOp(IRDLOperation):
    name = "affine.max"

    arguments = var_operand_def(IndexType)
    result = result_def(IndexType)
    map = prop_def(AffineMapAttr)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties = {"map": parser.parse_attribute()}
        return cls.create(operands=_parse_indices(parser), result_types=[IndexType()], properties=properties)

    def print(self, printer: Printer) -> None:
        _print_indices(printer, self.map, self.map.data.num_dims, self.arguments)

    def verify_(self) -> None:
        _verify_count(self.arguments, self.map.data.num_dims + self.map.data.num_symbols)


@irdl_op_definition
class AffineIfOp(IRDLOperation):
    name = "affine.if"
    RELATIONS: ClassVar[dict[str, np.ufunc]] = {">=": np.greater_equal, "<=": np.less_equal, "==": np.equal}

    arguments = var_operand_def(IndexType)
    outputs = var_result_def()
    condition = prop_def(AffineSetAttr)
    true_region = region_def("single_block")
    false_region = region_def()

    def holds(self, operands: Sequence[Array]) -> Array:
        integers = self.condition.data
        met = np.asarray(True)
        for each in integers.constraints:
            sides = (evaluate_affine(side, operands, integers.num_dims) for side in (each.lhs, each.rhs))
            met = met & self.RELATIONS[each.kind.value](*sides)
        return met

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties, operands = {"condition": parser.parse_attribute()}, _parse_indices(parser)
        types: list[Attribute] = []
        if parser.parse_optional_punctuation("->"):
            types = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
        regions = [parser.parse_region(), parser.parse_region() if parser.parse_optional_keyword("else") else Region()]
        if not regions[0].blocks:
            regions[0].add_block(Block())
        for block in (block for region in regions for block in region.blocks):
            if not isinstance(block.last_op, affine.YieldOp):
                block.add_op(affine.YieldOp.get())
        attributes = parser.parse_optional_attr_dict()
        return cls.create(
            operands=operands, result_types=types, properties=properties, attributes=attributes, regions=regions
        )

    def print(self, printer: Printer) -> None:
        _print_indices(printer, self.condition, self.condition.data.num_dims, self.arguments)
        if self.outputs:
            printer.print_string(" -> ")
            with printer.in_parens():
                printer.print_list(self.result_types, printer.print_attribute)
        for word, region in zip((" ", " else "), self.regions, strict=True):
            if region.blocks:
                printer.print_string(word)
                printer.print_region(region)
        printer.print_op_attributes(self.attributes)

    def verify_(self) -> None:
        _verify_count(self.arguments, self.condition.data.num_dims + self.condition.data.num_symbols)


Affine = Dialect("affine", [affine.ForOp, affine.YieldOp, affine.ApplyOp, affine.MinOp, AffineMaxOp, AffineIfOp])
Scf = Dialect("scf", [scf.ForOp, scf.IfOp, scf.YieldOp])
Cf = Dialect("cf", [cf.AssertOp])

Loop = affine.ForOp | scf.ForOp
Branch = AffineIfOp | scf.IfOp
IndexOp = affine.ApplyOp | affine.MinOp | AffineMaxOp


def bound_operands(loop: Loop) -> Sequence[SSAValue]:
    """Returns the operands that say how often the loop runs. Each of the others starts a carried value."""
    return loop.operands[: len(loop.operands) - len(loop.results)]


def counter_range(loop: Loop, bounds: Sequence[Array]) -> tuple[Array, Array, Array]:
    """Returns the counter's start, stop and step, given the values of `bound_operands`."""
    if isinstance(loop, scf.ForOp):
        return bounds[0], bounds[1], bounds[2]
    lower = len(loop.lowerBoundOperands)
    start = _reduce_map_results(np.maximum, loop.lowerBoundMap.data, bounds[:lower])
    return (
        start,
        _reduce_map_results(np.minimum, loop.upperBoundMap.data, bounds[lower:]),
        np.asarray(loop.step.value.data),
    )


def trip_count(start: Array, stop: Array, step: Array) -> Array:
    if (step < 1).any():
        raise SourceError("the step of this loop is not positive", "Count upward, and subtract the counter.")
    return np.asarray(np.maximum(-((start - stop) // step), 0))


def evaluate_index(op: IndexOp, operands: Sequence[Array]) -> Array:
    return _reduce_map_results(np.maximum if isinstance(op, AffineMaxOp) else np.minimum, op.map.data, operands)


def verify_yields(op: Loop | Branch) -> None:
    """Checks that each region yields the op's result types. xDSL leaves some of this unchecked."""
    kind = scf.YieldOp if op.dialect_name() == "scf" else affine.YieldOp
    for region in op.regions:
        end: Operation | None = region.block.last_op if region.blocks else None
        if (region.blocks or op.results) and not (isinstance(end, kind) and end.operand_types == op.result_types):
            raise VerifyException(f"each region must end in {kind.name}, with one value of each result's type")
        if isinstance(op, Branch) and region.blocks and region.block.args:
            raise VerifyException("a branch takes no arguments")


def _reduce_map_results(choose: np.ufunc, map: AffineMap, operands: Sequence[Array]) -> Array:
    if not map.results:
        raise SourceError("this affine map has no result", "Give it one.")
    return np.asarray(reduce(choose, (evaluate_affine(result, operands, map.num_dims) for result in map.results)))


def _parse_indices(parser: Parser) -> list[SSAValue]:
    """Reads `(%dimensions)[%symbols]`."""
    lists = (
        parser.parse_optional_comma_separated_list(brackets, lambda: parser.parse_operand(IndexType()))
        for brackets in (parser.Delimiter.PAREN, parser.Delimiter.SQUARE)
    )
    return [operand for each in lists for operand in each or ()]


def _print_indices(printer: Printer, attribute: Attribute, dimensions: int, operands: Sequence[SSAValue]) -> None:
    printer.print_string(" ")
    printer.print_attribute(attribute)
    with printer.in_parens():
        printer.print_list(operands[:dimensions], printer.print_operand)
    if operands[dimensions:]:
        with printer.in_square_brackets():
            printer.print_list(operands[dimensions:], printer.print_operand)


def _verify_count(operands: Sequence[SSAValue], count: int) -> None:
    if len(operands) != count:
        raise VerifyException("there must be one operand for each dimension and symbol")
