"""Parses and prints the custom syntax of the structured `linalg` ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from xdsl.dialects.builtin import ArrayAttr, StringAttr
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.dialects.linalg.ops import YieldOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer

from slotwise.compiler.ir.dialects.arith import SCALAR_OPS
from slotwise.compiler.ir.dialects.values import element_of, integer_array, to_integers

_LISTS = ("permutation", "dimensions")
_IN_DICTIONARY = ("indexing_maps", "iterator_types", "strides", "dilations", "cast")

Op = TypeVar("Op", bound=Operation)


def parse_structured(cls: type[Op], parser: Parser) -> Op:
    attributes: dict[str, Attribute] = {}
    short_body = _parse_short_body(parser) if cls.name in ("linalg.map", "linalg.reduce") else None
    inputs: Sequence[SSAValue] = []
    inits: Sequence[SSAValue] = []
    while not inits:
        attributes |= _parse_attributes(parser)
        if parser.parse_optional_keyword("ins"):
            inputs = parse_typed_operands(parser)
            if cls.name == "linalg.generic":  # one that is there only for its assertions has no outputs
                inits = parse_typed_operands(parser) if parser.parse_optional_keyword("outs") else []
                break
        else:
            parser.parse_keyword("outs")
            inits = parse_typed_operands(parser)
    if cls.name != "linalg.generic":
        attributes |= _parse_attributes(parser)
    elif parser.parse_optional_keyword("attrs"):
        parser.parse_punctuation("=")
        attributes |= parser.parse_optional_attr_dict()
    regions = []
    if short_body:
        regions = [_expand_short_body(short_body, inputs, inits, reducing=cls.name == "linalg.reduce")]
    elif cls.name == "linalg.generic":
        regions = [parser.parse_region()]
    elif cls.name in ("linalg.map", "linalg.reduce"):
        arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument)
        regions = [parser.parse_region(arguments)]
    types = [init.type for init in inits]
    if parser.parse_optional_punctuation("->"):
        types = _parse_result_types(parser)
    properties = {key: attributes.pop(key) for key in (*_IN_DICTIONARY, *_LISTS) if key in attributes}
    return cls.create(
        operands=[*inputs, *inits],
        result_types=types,
        properties=properties,
        attributes=attributes,
        regions=regions,
    )


def print_structured(op: Operation, inputs: Sequence[SSAValue], inits: Sequence[SSAValue], printer: Printer) -> None:
    kind = op.name.removeprefix("linalg.")
    dictionary = {key: op.properties[key] for key in _IN_DICTIONARY if key in op.properties}
    if kind != "generic" and "indexing_maps" in dictionary:
        printer.print_string(" indexing_maps = ")
        printer.print_attribute(dictionary.pop("indexing_maps"))
    printer.print_op_attributes(dictionary)
    for keyword, operands in (("ins", inputs), ("outs", inits)):
        if operands:
            printer.print_string(f" {keyword}(")
            printer.print_list(operands, printer.print_operand)
            printer.print_string(" : ")
            printer.print_list([operand.type for operand in operands], printer.print_attribute)
            printer.print_string(")")
    for key in _LISTS:
        if key in op.properties:
            printer.print_string(f" {key} = {list(to_integers(op.properties[key]))}")
    if kind == "generic" and op.attributes:
        printer.print_string(" attrs =")
    printer.print_op_attributes(op.attributes)
    if kind in ("generic", "map", "reduce"):
        printer.print_string(" ")
        if kind != "generic":
            with printer.in_parens():
                printer.print_list(op.regions[0].block.args, printer.print_block_argument)
            printer.print_string(" ")
        printer.print_region(op.regions[0], print_entry_block_args=kind == "generic")
    if op.results and kind not in ("map", "reduce", "transpose", "broadcast"):
        printer.print_string(" -> (" if len(op.results) > 1 else " -> ")
        printer.print_list(op.result_types, printer.print_attribute)
        printer.print_string(")" if len(op.results) > 1 else "")


def parse_typed_operands(parser: Parser) -> Sequence[SSAValue]:
    """Parses `(%a, %b : type, type)`."""
    with parser.in_parens():
        names = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_unresolved_operand)
        parser.parse_punctuation(":")
        types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
    return parser.resolve_operands(names, types, parser.pos)


def _parse_result_types(parser: Parser) -> list[Attribute]:
    types = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
    return [*(types or parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type))]


def _parse_attributes(parser: Parser) -> dict[str, Attribute]:
    attributes: dict[str, Attribute] = {}
    while key := parser.parse_optional_keyword_in((*_LISTS, "indexing_maps")):
        parser.parse_punctuation("=")
        if key in _LISTS:
            attributes[key] = integer_array(
                parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
            )
        else:
            attributes[key] = parser.parse_attribute()
    attributes |= parser.parse_optional_attr_dict()
    if isinstance(iterators := attributes.get("iterator_types"), ArrayAttr):
        names = [kind.data.value if isinstance(kind, IteratorTypeAttr) else kind.data for kind in iterators]
        attributes["iterator_types"] = ArrayAttr(map(StringAttr, names))
    return attributes


def _parse_short_body(parser: Parser) -> tuple[type[Operation], dict[str, Attribute]] | None:
    """Parses a body such as `{ arith.addf }`, if there is one."""
    if not parser.parse_optional_punctuation("{"):
        return None
    if (name := parser.parse_identifier()) not in SCALAR_OPS:
        parser.raise_error(f"Operation {name} is not registered")
    properties = parser.parse_optional_attr_dict()
    parser.parse_punctuation("}")
    return SCALAR_OPS[name], properties


def _expand_short_body(
    body: tuple[type[Operation], dict[str, Attribute]],
    inputs: Sequence[SSAValue],
    inits: Sequence[SSAValue],
    reducing: bool,
) -> Region:
    block = Block(arg_types=[element_of(operand.type) for operand in (*inputs, *inits)])
    operands = [block.args[-1], *block.args[:-1]] if reducing else block.args[:-1]
    op = body[0].create(operands=operands, result_types=[block.args[-1].type], properties=body[1])
    block.add_ops([op, YieldOp(*op.results)])
    return Region(block)
