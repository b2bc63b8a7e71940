"""HEIR's debugging op and its scheme parameters. Neither changes a result, so they are read and then dropped."""

from __future__ import annotations

from typing import Self

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Data, Dialect
from xdsl.irdl import IRDLOperation, irdl_attr_definition, irdl_op_definition, operand_def, opt_prop_def
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.rewriter import Rewriter

from slotwise.compiler.ir.dialects.values import location_of
from slotwise.errors import Location, warn


@irdl_op_definition
class ValidateOp(IRDLOperation):
    """Asks HEIR to decrypt a value, and to show it to a debugging hook."""

    name = "debug.validate"

    value = operand_def()
    label = opt_prop_def(StringAttr, prop_name="name")
    metadata = opt_prop_def(StringAttr)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        """Parses the op, whose name stands in `<>` or in `{}`, depending on HEIR's version."""
        operand = parser.parse_unresolved_operand()
        _parse_fields(parser)
        parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        return cls.create(operands=[parser.resolve_operand(operand, parser.parse_type())])


class _SchemeParameters(Data[str]):
    """A ring and its primes, as text."""

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> str:
        return _parse_fields(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(self.data)


@irdl_attr_definition
class BgvParameters(_SchemeParameters):
    name = "bgv.scheme_param"


@irdl_attr_definition
class CkksParameters(_SchemeParameters):
    name = "ckks.scheme_param"


HEIR_ANNOTATIONS = (
    Dialect("debug", [ValidateOp]),
    Dialect("bgv", [], [BgvParameters]),
    Dialect("ckks", [], [CkksParameters]),
)


def drop_annotations(module: ModuleOp, file: str) -> None:
    """Erases HEIR's annotations, with one warning for each kind."""
    notices: dict[str, Location] = {}
    for op in list(module.walk()):
        for key, attribute in list(op.attributes.items()):
            if isinstance(attribute, _SchemeParameters):
                notice = f"#{attribute.name} is ignored, since slotwise chooses its own scheme and parameters"
                notices.setdefault(notice, location_of(op) or Location(file))
                del op.attributes[key]
        if isinstance(op, ValidateOp):
            notice = f"{op.name} is ignored. To see the error of each value, use `slotwise run --debug`"
            notices.setdefault(notice, location_of(op) or Location(file))
            Rewriter.erase_op(op)
    for notice, location in notices.items():
        warn(f"{location}: {notice}.")


def _parse_fields(parser: AttrParser) -> str:
    """Parses `<key = value, ...>` if it is there, and returns its text. A value is an attribute or a bare word."""

    def parse_field() -> None:
        parser.parse_identifier()
        parser.parse_punctuation("=")
        if parser.parse_optional_identifier() is None:
            parser.parse_attribute()

    start = parser.pos
    parser.parse_optional_comma_separated_list(parser.Delimiter.ANGLE, parse_field)
    return parser.lexer.input.content[start : parser.pos]
