"""The `secret` dialect: a type that hides a value, and an op in whose body hidden values are computed on as usual."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr
from xdsl.dialects.utils import AbstractYieldOperation
from xdsl.ir import Attribute, Dialect, ParametrizedAttribute, Region, SSAValue, TypeAttribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    lazy_traits_def,
    operand_def,
    opt_prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import HasParent, IsTerminator, Pure
from xdsl.utils.exceptions import VerifyException

from slotwise.compiler.ir.dialects.linalg_syntax import parse_typed_operands

SECRET = "secret.secret"  # marks a function argument whose type is still the plain one


@irdl_attr_definition
class SecretType(ParametrizedAttribute, TypeAttribute):
    name = "secret.secret"

    plain: Attribute


def plain_type(type: Attribute) -> Attribute:
    return type.plain if isinstance(type, SecretType) else type


@irdl_op_definition
class GenericOp(IRDLOperation):
    """Runs its body on the plain values of its operands, and hides what the body yields."""

    name = "secret.generic"

    inputs = var_operand_def()
    outputs = var_result_def(SecretType)
    body = region_def("single_block")
    arg_attrs = opt_prop_def(ArrayAttr[DictionaryAttr])
    res_attrs = opt_prop_def(ArrayAttr[DictionaryAttr])
    traits = traits_def(Pure())

    def __init__(self, inputs: Sequence[SSAValue], body: Region) -> None:
        assert body.block.last_op
        types = [SecretType(type) for type in body.block.last_op.operand_types]
        super().__init__(operands=[inputs], result_types=[types], regions=[body])

    def verify_(self) -> None:
        block = self.body.block
        if list(block.arg_types) != [plain_type(type) for type in self.operand_types]:
            raise VerifyException("the body must take the plain type of each operand")
        yielded = [plain_type(type) for type in self.result_types]
        if not isinstance(block.last_op, YieldOp) or list(block.last_op.operand_types) != yielded:
            raise VerifyException("the body must end in a secret.yield of the plain type of each result")
        for attributes, values in ((self.arg_attrs, self.inputs), (self.res_attrs, self.outputs)):
            if attributes is not None and len(attributes) != len(values):
                raise VerifyException("there must be one dictionary of attributes for each operand or result")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        """Reads `(%x: type {attributes})`, and the older `ins(%x : type) attrs = {...}`."""

        def parse_annotated_type() -> tuple[Attribute, DictionaryAttr]:
            return parser.parse_type(), DictionaryAttr(parser.parse_optional_attr_dict())

        def parse_operand() -> tuple[SSAValue, DictionaryAttr]:
            name = parser.parse_unresolved_operand()
            parser.parse_punctuation(":")
            type, attributes = parse_annotated_type()
            return parser.resolve_operand(name, type), attributes

        if parser.parse_optional_keyword("ins"):
            operands = [(value, DictionaryAttr({})) for value in parse_typed_operands(parser)]
        else:
            operands = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parse_operand) or []
        attributes = {}
        if parser.parse_optional_keyword("attrs"):
            parser.parse_punctuation("=")
            attributes = parser.parse_optional_attr_dict()
        body = parser.parse_region()
        results: list[tuple[Attribute, DictionaryAttr]] = []
        if parser.parse_optional_punctuation("->"):
            listed = parser.parse_optional_comma_separated_list(parser.Delimiter.PAREN, parse_annotated_type)
            results = [(parser.parse_type(), DictionaryAttr({}))] if listed is None else listed
        dictionaries = {"arg_attrs": [pair[1] for pair in operands], "res_attrs": [pair[1] for pair in results]}
        return cls.create(
            operands=[value for value, _ in operands],
            result_types=[type for type, _ in results],
            properties={key: ArrayAttr(each) for key, each in dictionaries.items() if any(one.data for one in each)},
            attributes=attributes,
            regions=[body],
        )

    def print(self, printer: Printer) -> None:
        def print_annotated_type(type: Attribute, attributes: ArrayAttr[DictionaryAttr] | None, number: int) -> None:
            printer.print_attribute(type)
            printer.print_op_attributes(attributes.data[number].data if attributes else {})

        def print_operand(number: int) -> None:
            printer.print_operand(self.inputs[number])
            printer.print_string(": ")
            print_annotated_type(self.inputs[number].type, self.arg_attrs, number)

        with printer.in_parens():
            printer.print_list(range(len(self.inputs)), print_operand)
        printer.print_string(" attrs =" if self.attributes else "")
        printer.print_op_attributes(self.attributes)
        printer.print_string(" ")
        printer.print_region(self.body)
        bare = len(self.outputs) == 1 and self.res_attrs is None
        printer.print_string(" -> " if bare else " -> (")
        printer.print_list(
            range(len(self.outputs)), lambda i: print_annotated_type(self.outputs[i].type, self.res_attrs, i)
        )
        printer.print_string("" if bare else ")")


@irdl_op_definition
class YieldOp(AbstractYieldOperation[Attribute]):
    name = "secret.yield"

    traits = lazy_traits_def(lambda: (IsTerminator(), HasParent(GenericOp), Pure()))


@irdl_op_definition
class ConcealOp(IRDLOperation):
    """Gives a public value a secret type."""

    name = "secret.conceal"

    cleartext = operand_def()
    result = result_def(SecretType)
    traits = traits_def(Pure())
    assembly_format = "$cleartext attr-dict `:` type($cleartext) `->` type($result)"

    def verify_(self) -> None:
        if self.result.type.plain != self.cleartext.type:
            raise VerifyException("the result must hide the operand's type")


Secret = Dialect("secret", [GenericOp, YieldOp, ConcealOp], [SecretType])
