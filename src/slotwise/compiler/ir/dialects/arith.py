"""The `arith` dialect, with our own forms of the ops that xDSL limits to scalars."""

from __future__ import annotations

from typing import ClassVar, Self

from xdsl.dialects import arith, math
from xdsl.dialects.builtin import IndexType, IntegerAttr, TensorType, i1
from xdsl.ir import Attribute, Dialect, Operation
from xdsl.irdl import IRDLOperation, irdl_op_definition, operand_def, opt_prop_def, prop_def, result_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa

from slotwise.compiler.ir.dialects.nonlinear import NONLINEAR_OPS
from slotwise.compiler.ir.dialects.values import dtype_of, element_of, is_float, shape_of

# For each cast: whether it takes a float, whether it gives one, and the sign of the change in width, if that is fixed.
CASTS: dict[str, tuple[bool, bool, int]] = {
    "arith.extsi": (False, False, 1),
    "arith.extui": (False, False, 1),
    "arith.trunci": (False, False, -1),
    "arith.index_cast": (False, False, 0),
    "arith.index_castui": (False, False, 0),
    "arith.sitofp": (False, True, 0),
    "arith.uitofp": (False, True, 0),
    "arith.fptosi": (True, False, 0),
    "arith.fptoui": (True, False, 0),
    "arith.extf": (True, True, 1),
    "arith.truncf": (True, True, -1),
}


class CastOp(IRDLOperation):
    input = operand_def()
    result = result_def()
    fastmath = opt_prop_def(arith.FastMathFlagsAttr)
    overflow = opt_prop_def(arith.IntegerOverflowAttr, prop_name="overflowFlags")
    traits = traits_def(Pure())
    assembly_format = (
        "$input (`fastmath` `` $fastmath^)? (`overflow` `` $overflowFlags^)? "
        "attr-dict `:` type($input) `to` type($result)"
    )

    def verify_(self) -> None:
        *kinds, growth = CASTS[self.name]
        types = (self.input.type, self.result.type)
        before, after = (0 if element_of(type) == i1 else dtype_of(type).itemsize for type in types)
        if (
            [*map(is_float, types)] != kinds
            or shape_of(types[0]) != shape_of(types[1])
            or (after - before) * growth < 0
        ):
            raise VerifyException(f"{self.name} cannot turn {types[0]} into {types[1]}")


class CompareOp(IRDLOperation):
    PREDICATES: ClassVar[list[str]]

    lhs = operand_def()
    rhs = operand_def()
    result = result_def()
    predicate = prop_def(IntegerAttr)
    fastmath = opt_prop_def(arith.FastMathFlagsAttr)
    traits = traits_def(Pure())

    @property
    def relation(self) -> str:
        return self.PREDICATES[self.predicate.value.data]

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        if (relation := parser.parse_identifier()) not in cls.PREDICATES:
            parser.raise_error(f"{cls.name} has no predicate {relation}")
        parser.parse_punctuation(",")
        names = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_unresolved_operand)
        if parser.parse_optional_keyword("fastmath"):
            arith.FastMathFlagsAttr.parse_parameter(parser)
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        type = parser.parse_type()
        return cls.create(
            operands=parser.resolve_operands(names, [type, type], parser.pos),
            result_types=[TensorType(i1, type.shape) if isa(type, TensorType) else i1],
            properties={"predicate": IntegerAttr(cls.PREDICATES.index(relation), 64)},
            attributes=attributes,
        )

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.relation}, ")
        printer.print_list(self.operands, printer.print_operand)
        printer.print_op_attributes(self.attributes)
        printer.print_string(" : ")
        printer.print_attribute(self.lhs.type)


@irdl_op_definition
class CmpiOp(CompareOp):
    name = "arith.cmpi"
    PREDICATES: ClassVar[list[str]] = arith.CMPI_COMPARISON_OPERATIONS


@irdl_op_definition
class CmpfOp(CompareOp):
    name = "arith.cmpf"
    PREDICATES: ClassVar[list[str]] = arith.CMPF_COMPARISON_OPERATIONS


@irdl_op_definition
class SelectOp(IRDLOperation):
    name = "arith.select"

    condition = operand_def()
    if_true = operand_def()
    if_false = operand_def()
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        shapes = ((), shape_of(self.result.type))
        if element_of(self.condition.type) != i1 or shape_of(self.condition.type) not in shapes:
            raise VerifyException("arith.select takes an i1, or a tensor of i1 with the result's shape")
        if not self.if_true.type == self.if_false.type == self.result.type:
            raise VerifyException("arith.select takes two values of its result's type")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        names = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_unresolved_operand)
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        *condition, type = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        operands = parser.resolve_operands(names, [*(condition or [i1]), type, type], parser.pos)
        return cls.create(operands=operands, result_types=[type], attributes=attributes)

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_list(self.operands, printer.print_operand)
        printer.print_op_attributes(self.attributes)
        printer.print_string(" : ")
        condition = [] if self.condition.type == i1 else [self.condition.type]
        printer.print_list([*condition, self.result.type], printer.print_attribute)


_TENSOR_FORMS: list[type[Operation]] = [
    CmpiOp,
    CmpfOp,
    SelectOp,
    *(irdl_op_definition(type(name, (CastOp,), {"name": name})) for name in CASTS),
]

Arith = Dialect(
    "arith",
    list({op.name: op for op in (*arith.Arith.operations, *_TENSOR_FORMS)}.values()),
    list(arith.Arith.attributes),
)

SCALAR_OPS = {op.name: op for op in (*Arith.operations, *math.Math.operations, *NONLINEAR_OPS)}

# The scalar op for integers, and the one for floats, by the names that `linalg` gives its ops and poolings.
ARITHMETIC = {
    "add": ("arith.addi", "arith.addf"),
    "sum": ("arith.addi", "arith.addf"),
    "sub": ("arith.subi", "arith.subf"),
    "mul": ("arith.muli", "arith.mulf"),
    "div": ("arith.divsi", "arith.divf"),
    "max": ("arith.maxsi", "arith.maximumf"),
    "min": ("arith.minsi", "arith.minimumf"),
    "negf": ("arith.negf", "arith.negf"),
    "abs": ("math.absi", "math.absf"),
    **{name: (f"math.{name}", f"math.{name}") for name in ("exp", "log", "sqrt", "tanh")},
}
MULTIPLICATIONS = ARITHMETIC["mul"]


def cast_between(source: Attribute, target: Attribute, unsigned: bool) -> str:
    """Returns the op that converts between two different element types."""
    sign = "ui" if unsigned else "si"
    if IndexType() in (source, target):
        return "arith.index_castui" if unsigned else "arith.index_cast"
    if is_float(source) != is_float(target):
        return f"arith.fpto{sign}" if is_float(source) else f"arith.{sign}tofp"
    grows = dtype_of(source).kind == "b" or dtype_of(target).itemsize > dtype_of(source).itemsize
    if is_float(source):
        return "arith.extf" if grows else "arith.truncf"
    return f"arith.ext{sign}" if grows else "arith.trunci"
