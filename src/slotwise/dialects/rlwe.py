"""The `rlwe` dialect: the ops of `slots` on ciphertexts, with level, scale and degree in the types.

A ciphertext at level `l` lives modulo the first `l + 1` primes. Nothing ties a product to a prime: `rescale` drops one
wherever a pass puts it. A CKKS ciphertext holds its values times its scale; in BGV and BFV the scale is 1.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from xdsl.dialects.builtin import I64, DenseArrayBase, IntegerAttr, TensorType, UnitAttr, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Data, Dialect, Operation, SSAValue, TypeAttribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from slotwise.dialects.values import shape_of, to_integers
from slotwise.schemes.parameters import SCHEMES, Parameters

PARAMETERS = "rlwe.parameters"  # the function attribute that holds a `ParametersAttr`


class State(NamedTuple):
    level: int
    scale: float
    degree: int = 1


def _parse_key(parser: AttrParser, key: str, first: bool = False) -> AttrParser:
    if not first:
        parser.parse_punctuation(",")
    parser.parse_keyword(key)
    parser.parse_punctuation("=")
    return parser


class _StateType(Data[State], TypeAttribute):
    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> State:
        with parser.in_angle_brackets():
            level = _parse_key(parser, "level", first=True).parse_integer(allow_negative=False)
            scale = float(_parse_key(parser, "scale").parse_number())
            return State(level, scale, _parse_key(parser, "degree").parse_integer(allow_negative=False))

    def print_parameter(self, printer: Printer) -> None:
        level, scale, degree = self.data
        printer.print_string(
            f"<level = {level}, scale = {f'{scale:.0f}' if scale < 1e15 and not scale % 1 else f'{scale:.16e}'}"
        )
        printer.print_string(f", degree = {degree}>")


@irdl_attr_definition
class CiphertextType(_StateType):
    name = "rlwe.ciphertext"


@irdl_attr_definition
class PlaintextsType(_StateType):
    """The encodings of the rows of a table. Their degree is 0."""

    name = "rlwe.plaintexts"


def state_of(value: SSAValue) -> State:
    assert isinstance(value.type, _StateType)
    return value.type.data


@irdl_attr_definition
class ParametersAttr(Data[Parameters]):
    name = "rlwe.parameters"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Parameters:
        def primes(key: str) -> tuple[int, ...]:
            return tuple(
                _parse_key(parser, key).parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_integer)
            )

        with parser.in_angle_brackets():
            scheme = next((name for name in SCHEMES if parser.parse_optional_keyword(name)), None)
            if scheme is None:
                parser.raise_error(f"expected one of {', '.join(SCHEMES)}")
            parameters = Parameters(scheme, _parse_key(parser, "n").parse_integer(), primes("q"), primes("p"))
            modulus = _parse_key(parser, "t").parse_integer()
            return replace(
                parameters, plain_modulus=modulus, public_key=_parse_key(parser, "public_key").parse_boolean()
            )

    def print_parameter(self, printer: Printer) -> None:
        p = self.data
        printer.print_string(
            f"<{p.scheme}, n = {p.ring_degree}, q = {list(p.primes)}, p = {list(p.special_primes)}, "
            f"t = {p.plain_modulus}, public_key = {str(p.public_key).lower()}>"
        )

    def verify(self) -> None:
        if not self.data.secure:
            raise VerifyException("these parameters give less than 128-bit security")


class RlweOp(IRDLOperation):
    traits = traits_def(Pure())

    def _expect(self, holds: bool, rule: str) -> None:
        if not holds:
            raise VerifyException(f"{self.name} {rule}")

    def _expect_results(self, expected: State) -> None:
        for level, scale, degree in map(state_of, self.results):
            holds = (level, degree) == (expected.level, expected.degree) and math.isclose(scale, expected.scale)
            self._expect(holds, f"must give {CiphertextType(expected)}")


_TYPED = "attr-dict `:` functional-type(operands, results)"


@irdl_op_definition
class EncodeOp(RlweOp):
    """Encodes each row of a table, rotated by its shift. A `factor` is for products, and the others are for sums."""

    name = "rlwe.encode"

    table = operand_def(TensorType)
    result = result_def(PlaintextsType)
    shifts = prop_def(DenseArrayBase.constr(i64))
    factor = opt_prop_def(UnitAttr)
    assembly_format = f"$table `shifts` $shifts (`factor` $factor^)? {_TYPED}"

    def verify_(self) -> None:
        shape = shape_of(self.table.type)
        self._expect(len(shape) == 2 and shape[0] == len(self.shifts), "takes a table, and a shift for each row")


def _encoding(op: RlweOp, plaintexts: SSAValue, factor: bool) -> EncodeOp:
    encode = plaintexts.owner
    if not isinstance(encode, EncodeOp) or (encode.factor is not None) != factor:
        raise VerifyException(
            f"{op.name} takes the result of an rlwe.encode {'with' if factor else 'without'} `factor`"
        )
    return encode


class _BinaryOp(RlweOp):
    lhs = operand_def(CiphertextType)
    rhs = operand_def(CiphertextType)
    result = result_def(CiphertextType)
    assembly_format = f"$lhs `,` $rhs {_TYPED}"


class _SumOp(_BinaryOp):
    def verify_(self) -> None:
        lhs, rhs = state_of(self.lhs), state_of(self.rhs)
        self._expect(lhs[:2] == rhs[:2], "takes operands of one level and scale")
        self._expect_results(max(lhs, rhs))


@irdl_op_definition
class AddOp(_SumOp):
    name = "rlwe.add"


@irdl_op_definition
class SubOp(_SumOp):
    name = "rlwe.sub"


@irdl_op_definition
class MulOp(_BinaryOp):
    name = "rlwe.mul"

    def verify_(self) -> None:
        lhs, rhs = state_of(self.lhs), state_of(self.rhs)
        self._expect(
            lhs.level == rhs.level and lhs.degree == rhs.degree == 1, "takes operands of one level and degree 1"
        )
        self._expect_results(State(lhs.level, lhs.scale * rhs.scale, 2))


class _PlainOp(RlweOp):
    input = operand_def(CiphertextType)
    plaintexts = operand_def(PlaintextsType)
    result = result_def(CiphertextType)
    assembly_format = f"$input `,` $plaintexts {_TYPED}"

    def verify_(self) -> None:
        self._expect(len(_encoding(self, self.plaintexts, factor=False).shifts) == 1, "takes one plaintext")
        self._expect(state_of(self.input)[:2] == state_of(self.plaintexts)[:2], "takes operands of one level and scale")
        self._expect_results(state_of(self.input))


@irdl_op_definition
class AddPlainOp(_PlainOp):
    name = "rlwe.add_plain"


@irdl_op_definition
class SubPlainOp(_PlainOp):
    name = "rlwe.sub_plain"


@irdl_op_definition
class DotOp(RlweOp):
    """`sum(plaintexts[rows[k]] * inputs[k] for k in terms)`"""

    name = "rlwe.dot"

    plaintexts = operand_def(PlaintextsType)
    inputs = var_operand_def(CiphertextType)
    result = result_def(CiphertextType)
    rows = prop_def(DenseArrayBase.constr(i64))
    assembly_format = f"$plaintexts `rows` $rows `(` $inputs `)` {_TYPED}"

    def verify_(self) -> None:
        rows, count = to_integers(self.rows), len(_encoding(self, self.plaintexts, factor=True).shifts)
        self._expect(
            0 < len(rows) == len(self.inputs) and all(0 <= row < count for row in rows), "takes a row an input"
        )
        level, scale, _ = state_of(self.inputs[0])
        alike = {state_of(value) for value in self.inputs} == {State(level, scale)}
        self._expect(
            alike and state_of(self.plaintexts).level == level, "takes operands of one level, scale and degree 1"
        )
        self._expect_results(State(level, scale * state_of(self.plaintexts).scale))


@irdl_op_definition
class RotateOp(RlweOp):
    """Rotates one ciphertext by each of the shifts. A backend that can hoist does the common work once."""

    name = "rlwe.rotate"

    input = operand_def(CiphertextType)
    outputs = var_result_def(CiphertextType)
    shifts = prop_def(DenseArrayBase.constr(i64))
    assembly_format = f"$input `by` $shifts {_TYPED}"

    def verify_(self) -> None:
        shifts: Sequence[int] = to_integers(self.shifts)
        self._expect(len(shifts) == len(self.outputs) and min(shifts, default=0) > 0, "takes a positive shift a result")
        self._expect(state_of(self.input).degree == 1, "takes an operand of degree 1")
        self._expect_results(state_of(self.input))


class _UnaryOp(RlweOp):
    input = operand_def(CiphertextType)
    result = result_def(CiphertextType)
    assembly_format = f"$input {_TYPED}"


@irdl_op_definition
class MulIntegerOp(_UnaryOp):
    name = "rlwe.mul_integer"

    amount = prop_def(IntegerAttr[I64])
    assembly_format = f"$input `by` $amount {_TYPED}"

    def verify_(self) -> None:
        self._expect_results(state_of(self.input))


@irdl_op_definition
class UpscaleOp(_UnaryOp):
    """Keeps the values and raises their scale, by multiplying with the nearest integer to the ratio."""

    name = "rlwe.upscale"

    @property
    def multiplier(self) -> int:
        return round(state_of(self.result).scale / state_of(self.input).scale)

    def verify_(self) -> None:
        self._expect(self.multiplier > 1, "must raise the scale")
        self._expect_results(state_of(self.input)._replace(scale=state_of(self.result).scale))


@irdl_op_definition
class RelinearizeOp(_UnaryOp):
    name = "rlwe.relinearize"

    def verify_(self) -> None:
        self._expect(state_of(self.input).degree == 2, "takes an operand of degree 2")
        self._expect_results(state_of(self.input)._replace(degree=1))


@irdl_op_definition
class RescaleOp(_UnaryOp):
    """Divides by the last prime: in CKKS this lowers the scale, and in BGV the noise."""

    name = "rlwe.rescale"

    def verify_(self) -> None:
        level, scale, degree = state_of(self.input)
        self._expect(degree == 1, "takes an operand of degree 1")
        self._expect_results(State(level - 1, min(scale, state_of(self.result).scale)))


@irdl_op_definition
class DropLevelOp(_UnaryOp):
    """Forgets primes of a CKKS ciphertext, and keeps its scale."""

    name = "rlwe.drop_level"

    def verify_(self) -> None:
        level = min(state_of(self.result).level, state_of(self.input).level - 1)
        self._expect_results(state_of(self.input)._replace(level=level))


def is_encrypted(type: Attribute) -> bool:
    return isinstance(type, CiphertextType)


def encrypted_arguments(function: FuncOp) -> list[SSAValue]:
    return [argument for argument in function.args if is_encrypted(argument.type)]


def encrypted_ops(function: FuncOp) -> list[Operation]:
    """The ops that give ciphertexts. The others run in the clear."""
    return [op for op in function.body.block.ops if op.results and is_encrypted(op.results[0].type)]


def encode_ops(function: FuncOp) -> list[EncodeOp]:
    """A table's number is the place of its op in this list."""
    return [op for op in function.body.block.ops if isinstance(op, EncodeOp)]


Rlwe = Dialect(
    "rlwe",
    [
        EncodeOp,
        AddOp,
        SubOp,
        MulOp,
        AddPlainOp,
        SubPlainOp,
        DotOp,
        RotateOp,
        MulIntegerOp,
        UpscaleOp,
        RelinearizeOp,
        RescaleOp,
        DropLevelOp,
    ],
    [CiphertextType, PlaintextsType, ParametersAttr],
)
