"""The `rlwe` dialect: the ops of `slots` on ciphertexts, with level, scale and degree in the types.

A ciphertext at level `l` lives modulo the first `l + 1` primes. Nothing ties a product to a prime: `rescale` drops one
wherever a pass puts it. A CKKS ciphertext holds its values times its scale; in BGV and BFV that is mostly 1. An
*extended* one lives modulo the special primes too: it has been through a key switch, and is not divided by them yet.

An op may be given destinations, with `into`. Each result then takes over the storage of its destination, which must not
be read again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Self, cast

from xdsl.dialects.builtin import (
    I64,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    Float64Type,
    FloatAttr,
    IntegerAttr,
    LocationAttr,
    TensorType,
    UnitAttr,
    i32,
    i64,
)
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Dialect, Operation, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    ParsePropInAttrDict,
    VarOperand,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from slotwise.compiler.ir.dialects.rlwe_types import (
    CiphertextState,
    CiphertextType,
    ParametersAttr,
    PlaintextsType,
    is_encrypted,
    state_of,
)
from slotwise.compiler.ir.dialects.values import shape_of, to_integers
from slotwise.executable import MAX_DEGREE

_DIGIT_BITS = "digit_bits"


class RlweOp(IRDLOperation):
    def _expect(self, holds: bool, rule: str) -> None:
        if not holds:
            raise VerifyException(f"{self.name} {rule}")


_TYPED = "attr-dict `:` functional-type(operands, results)"
_INTO = f"(`into` $into^)? {_TYPED}"
_MANY_INTO = "type($inputs) `)` (`into` $into^ `:` type($into))? attr-dict `->` type($result)"


@irdl_op_definition
class EncodeOp(RlweOp):
    """Encodes each row of a table, rotated by its shift. A `factor` is for products, and the others are for sums."""

    name = "rlwe.encode"

    table = operand_def(TensorType)
    result = result_def(PlaintextsType)
    shifts = prop_def(DenseArrayBase.constr(i64))
    factor = opt_prop_def(UnitAttr)
    traits = traits_def(Pure())
    assembly_format = f"$table `shifts` $shifts (`factor` $factor^)? {_TYPED}"

    def verify_(self) -> None:
        shape = shape_of(self.table.type)
        self._expect(len(shape) == 2 and shape[0] == len(self.shifts), "takes a table, and a shift for each row")


@irdl_op_definition
class AllocOp(RlweOp):
    """Allocates new storage, to be a destination."""

    name = "rlwe.alloc"

    result = result_def(CiphertextType)
    assembly_format = "attr-dict `:` type($result)"

    def verify_(self) -> None:
        for use in self.result.uses:
            user = use.operation
            self._expect(isinstance(user, InPlaceOp) and self.result not in user.sources, "holds nothing to be read")


class InPlaceOp(RlweOp):
    """The interface of the ops that compute ciphertexts. `into` is empty, or names a destination for each result."""

    if TYPE_CHECKING:
        into: VarOperand

    @classmethod
    def of(
        cls,
        sources: Sequence[SSAValue],
        states: Sequence[CiphertextState],
        properties: Mapping[str, Attribute] | None = None,
        location: LocationAttr | None = None,
    ) -> Self:
        types = [CiphertextType(state) for state in states]
        op = cls.create(result_types=types, properties=dict(properties or {}), location=location)
        op.connect(sources, ())
        return op

    def connect(self, sources: Sequence[SSAValue], destinations: Sequence[SSAValue]) -> None:
        self.operands = [*sources, *destinations]

    @property
    def sources(self) -> Sequence[SSAValue]:
        """The operands that it reads."""
        return self.operands[: len(self.operands) - len(self.into)]

    def verify_(self) -> None:
        self._verify_states()
        if self.into:
            self._expect(len(set(self.into)) == len(self.into) == len(self.results), "takes a destination a result")
            self._expect(set(self.into[:-1]).isdisjoint(self.sources), "may write only its last result to an operand")
        for destination in self.into:
            readers, earlier = {use.operation for use in destination.uses}, cast(Operation | None, self)
            while readers and earlier and earlier is not destination.owner:
                readers.discard(earlier)
                earlier = earlier.prev_op
            self._expect(not readers, "overwrites a value that is used later")

    def _verify_states(self) -> None:
        raise NotImplementedError

    def _expect_results(self, expected: CiphertextState) -> None:
        for state in map(state_of, self.results):
            holds = state._replace(scale=expected.scale) == expected and math.isclose(state.scale, expected.scale)
            self._expect(holds, f"must give {CiphertextType(expected)}")

    def _expect_not_extended(self, value: SSAValue, degree: int | None = None) -> CiphertextState:
        """Checks that an operand is not extended, and has `degree` if that is given. Returns its state."""
        state = state_of(value)
        self._expect(not state.extended, "takes no extended operand")
        self._expect(degree in (None, state.degree), f"takes an operand of degree {degree}")
        return state

    def _expect_encode_op(self, plaintexts: SSAValue, factor: bool) -> EncodeOp:
        encode = plaintexts.owner
        if not isinstance(encode, EncodeOp) or (encode.factor is not None) != factor:
            raise VerifyException(
                f"{self.name} takes the result of an rlwe.encode {'with' if factor else 'without'} `factor`"
            )
        return encode


class _BinaryOp(InPlaceOp):
    lhs = operand_def(CiphertextType)
    rhs = operand_def(CiphertextType)
    into = var_operand_def(CiphertextType)
    result = result_def(CiphertextType)
    assembly_format = f"$lhs `,` $rhs {_INTO}"


class _SumOp(_BinaryOp):
    def _verify_states(self) -> None:
        lhs, rhs = map(self._expect_not_extended, self.sources)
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

    def _verify_states(self) -> None:
        lhs, rhs = map(self._expect_not_extended, self.sources)
        degree = lhs.degree + rhs.degree
        self._expect(lhs.level == rhs.level and degree <= MAX_DEGREE, "takes operands of one level and low degree")
        self._expect_results(CiphertextState(lhs.level, lhs.scale * rhs.scale, degree))


class _PlainOp(InPlaceOp):
    input = operand_def(CiphertextType)
    plaintexts = operand_def(PlaintextsType)
    into = var_operand_def(CiphertextType)
    result = result_def(CiphertextType)
    assembly_format = f"$input `,` $plaintexts {_INTO}"

    def _verify_states(self) -> None:
        self._expect(len(self._expect_encode_op(self.plaintexts, factor=False).shifts) == 1, "takes one plaintext")
        self._expect(state_of(self.input)[:2] == state_of(self.plaintexts)[:2], "takes operands of one level and scale")
        self._expect_results(self._expect_not_extended(self.input))


@irdl_op_definition
class AddPlainOp(_PlainOp):
    name = "rlwe.add_plain"


@irdl_op_definition
class SubPlainOp(_PlainOp):
    name = "rlwe.sub_plain"


class _ManyInputsOp(InPlaceOp):
    """An op with a variadic operand. Its last sources are `inputs`, and any before them are single."""

    _SINGLE: ClassVar[int] = 0

    irdl_options = (AttrSizedOperandSegments(as_property=True), ParsePropInAttrDict())

    def connect(self, sources: Sequence[SSAValue], destinations: Sequence[SSAValue]) -> None:
        super().connect(sources, destinations)
        sizes = [*[1] * self._SINGLE, len(sources) - self._SINGLE, len(destinations)]
        self.properties[AttrSizedOperandSegments.attribute_name] = DenseArrayBase.from_list(i32, sizes)


@irdl_op_definition
class DotOp(_ManyInputsOp):
    """Computes `sum(plaintexts[rows[k]] * inputs[k] for k in terms)`."""

    name = "rlwe.dot"

    _SINGLE: ClassVar[int] = 1

    plaintexts = operand_def(PlaintextsType)
    inputs = var_operand_def(CiphertextType)
    into = var_operand_def(CiphertextType)
    result = result_def(CiphertextType)
    rows = prop_def(DenseArrayBase.constr(i64))
    assembly_format = f"$plaintexts `:` type($plaintexts) `rows` $rows `(` $inputs `:` {_MANY_INTO}"

    def _verify_states(self) -> None:
        rows, count = to_integers(self.rows), len(self._expect_encode_op(self.plaintexts, factor=True).shifts)
        self._expect(
            0 < len(rows) == len(self.inputs) and all(0 <= row < count for row in rows), "takes a row an input"
        )
        weights, scale = state_of(self.plaintexts), state_of(self.inputs[0]).scale
        alike = {state_of(value) for value in self.inputs} == {weights._replace(scale=scale, degree=1)}
        self._expect(alike, "takes operands of one modulus, scale and degree 1")
        self._expect_results(weights._replace(scale=scale * weights.scale, degree=1))


@irdl_op_definition
class RotateOp(InPlaceOp):
    """Rotates one ciphertext by each of the shifts, and decomposes it into digits only once.

    A shift of 0 only extends.
    """

    name = "rlwe.rotate"

    input = operand_def(CiphertextType)
    into = var_operand_def(CiphertextType)
    outputs = var_result_def(CiphertextType)
    shifts = prop_def(DenseArrayBase.constr(i64))
    digit_bits = opt_prop_def(IntegerAttr[I64])  # the width of its key switches' digits, if not whole primes
    irdl_options = (ParsePropInAttrDict(),)
    assembly_format = f"$input `by` $shifts {_INTO}"

    def _verify_states(self) -> None:
        shifts: Sequence[int] = to_integers(self.shifts)
        self._expect(0 < len(shifts) == len(self.outputs), "takes a shift a result")
        extended = state_of(self.outputs[0]).extended
        self._expect(min(shifts) >= (0 if extended else 1), "takes positive shifts")
        self._expect_results(self._expect_not_extended(self.input, 1)._replace(extended=extended))


@irdl_op_definition
class RotateSumOp(_ManyInputsOp):
    """Computes `sum(rotate(inputs[k], shifts[k]) for k in terms)`, with at most one division by the special primes."""

    name = "rlwe.rotate_sum"

    inputs = var_operand_def(CiphertextType)
    into = var_operand_def(CiphertextType)
    result = result_def(CiphertextType)
    shifts = prop_def(DenseArrayBase.constr(i64))
    digit_bits = opt_prop_def(IntegerAttr[I64])  # the width of its key switches' digits, if not whole primes
    assembly_format = f"`by` $shifts `(` $inputs `:` {_MANY_INTO}"

    def _verify_states(self) -> None:
        shifts: Sequence[int] = to_integers(self.shifts)
        self._expect(len(shifts) == len(self.inputs) and min(shifts, default=-1) >= 0, "takes a shift an input")
        for state in map(state_of, self.inputs):
            self._expect(state.degree == 1, "takes operands of degree 1")
            self._expect_results(state._replace(extended=state_of(self.result).extended))


class _UnaryOp(InPlaceOp):
    input = operand_def(CiphertextType)
    into = var_operand_def(CiphertextType)
    result = result_def(CiphertextType)
    assembly_format = f"$input {_INTO}"


@irdl_op_definition
class CopyOp(_UnaryOp):
    name = "rlwe.copy"

    def _verify_states(self) -> None:
        self._expect_results(state_of(self.input))


@irdl_op_definition
class BoundaryOp(_UnaryOp):
    """A copy that opens or closes a polynomial, as `slots.boundary` does."""

    name = "rlwe.boundary"

    points = opt_prop_def(DenseIntOrFPElementsAttr)
    assembly_format = f"$input (`opens` $points^)? {_INTO}"

    def _verify_states(self) -> None:
        self._expect_results(state_of(self.input))


@irdl_op_definition
class MulIntegerOp(_UnaryOp):
    name = "rlwe.mul_integer"

    amount = prop_def(IntegerAttr[I64])
    assembly_format = f"$input `by` $amount {_INTO}"

    def _verify_states(self) -> None:
        self._expect_results(self._expect_not_extended(self.input))


@irdl_op_definition
class MulScaleOp(_UnaryOp):
    """Multiplies CKKS values by a positive number, by dividing their scale. The ciphertext stays as it is."""

    name = "rlwe.mul_scale"

    amount = prop_def(FloatAttr[Float64Type])
    assembly_format = f"$input `by` $amount {_INTO}"

    def _verify_states(self) -> None:
        self._expect(self.amount.value.data > 0, "takes a positive amount")
        state = self._expect_not_extended(self.input)
        self._expect_results(state._replace(scale=state.scale / self.amount.value.data))


@irdl_op_definition
class UpscaleOp(_UnaryOp):
    """Keeps the values and raises their scale, by multiplying with the nearest integer to the ratio."""

    name = "rlwe.upscale"

    @property
    def multiplier(self) -> int:
        return round(state_of(self.result).scale / state_of(self.input).scale)

    def _verify_states(self) -> None:
        self._expect(self.multiplier > 1, "must raise the scale")
        self._expect_results(self._expect_not_extended(self.input)._replace(scale=state_of(self.result).scale))


@irdl_op_definition
class DownscaleOp(_UnaryOp):
    """Divides a BGV or BFV ciphertext by the ratio of the scales, modulo Q. A trace must follow, to undo that."""

    name = "rlwe.downscale"

    @property
    def divisor(self) -> int:
        return round(state_of(self.input).scale / state_of(self.result).scale)

    def _verify_states(self) -> None:
        self._expect(self.divisor > 1, "must lower the scale")
        self._expect_results(self._expect_not_extended(self.input)._replace(scale=state_of(self.result).scale))


@irdl_op_definition
class RelinearizeOp(_UnaryOp):
    name = "rlwe.relinearize"

    digit_bits = opt_prop_def(IntegerAttr[I64])  # the width of its key switches' digits, if not whole primes
    irdl_options = (ParsePropInAttrDict(),)

    def _verify_states(self) -> None:
        self._expect_results(self._expect_not_extended(self.input, 2)._replace(degree=1))


@irdl_op_definition
class RescaleOp(_UnaryOp):
    """Divides by the last prime: in CKKS this lowers the scale, and in BGV the noise."""

    name = "rlwe.rescale"

    def _verify_states(self) -> None:
        state = self._expect_not_extended(self.input, 1)
        self._expect_results(CiphertextState(state.level - 1, min(state.scale, state_of(self.result).scale)))


@irdl_op_definition
class DropLevelOp(_UnaryOp):
    """Forgets primes of a CKKS ciphertext, and keeps its scale."""

    name = "rlwe.drop_level"

    def _verify_states(self) -> None:
        level = min(state_of(self.result).level, state_of(self.input).level - 1)
        self._expect_results(self._expect_not_extended(self.input)._replace(level=level))


@irdl_op_definition
class BootstrapOp(_UnaryOp):
    """Gives CKKS values a new level and scale. On the way they are multiplied by an integer, and divided again."""

    name = "rlwe.bootstrap"

    amount = opt_prop_def(IntegerAttr[I64])
    assembly_format = f"$input (`by` $amount^)? {_INTO}"

    @property
    def multiplier(self) -> int:
        return self.amount.value.data if self.amount else 1

    def _verify_states(self) -> None:
        self._expect(self.multiplier > 0, "takes a positive amount")
        self._expect_not_extended(self.input, 1)
        self._expect_results(CiphertextState(*state_of(self.result)[:2]))


def encrypted_arguments(function: FuncOp) -> list[SSAValue]:
    return [argument for argument in function.args if is_encrypted(argument.type)]


def encrypted_ops(function: FuncOp) -> list[InPlaceOp]:
    """Returns the ops that compute ciphertexts."""
    return [op for op in function.body.block.ops if isinstance(op, InPlaceOp)]


def encode_ops(function: FuncOp) -> list[EncodeOp]:
    """Returns the `rlwe.encode` ops, in order. A table's number is the place of its op in this list."""
    return [op for op in function.body.block.ops if isinstance(op, EncodeOp)]


def digit_bits(op: Operation) -> int:
    """Returns the width of the digits of the op's key switches, or 0 for whole primes."""
    attribute = op.properties.get(_DIGIT_BITS)
    return attribute.value.data if isinstance(attribute, IntegerAttr) else 0


def set_digit_bits(function: FuncOp, width: Callable[[CiphertextState], int]) -> None:
    """Gives each op that switches keys the digit width for its result."""
    for op in function.body.block.ops:
        if isinstance(op, RotateOp | RotateSumOp | RelinearizeOp):
            op.properties.pop(_DIGIT_BITS, None)
            if bits := width(state_of(op.results[0])):
                op.properties[_DIGIT_BITS] = IntegerAttr(bits, i64)


def number_buffers(function: FuncOp) -> dict[SSAValue, int]:
    """Returns the number of each ciphertext's buffer, once every op has its destinations.

    Those of the inputs come first.
    """
    allocated = (op.result for op in function.body.block.ops if isinstance(op, AllocOp))
    buffers = {value: number for number, value in enumerate([*encrypted_arguments(function), *allocated])}
    for op in encrypted_ops(function):
        buffers.update((result, buffers[destination]) for result, destination in zip(op.results, op.into, strict=True))
    return buffers


Rlwe = Dialect(
    "rlwe",
    [
        EncodeOp,
        AllocOp,
        CopyOp,
        BoundaryOp,
        AddOp,
        SubOp,
        MulOp,
        AddPlainOp,
        SubPlainOp,
        DotOp,
        RotateOp,
        RotateSumOp,
        MulIntegerOp,
        MulScaleOp,
        UpscaleOp,
        DownscaleOp,
        RelinearizeOp,
        RescaleOp,
        DropLevelOp,
        BootstrapOp,
    ],
    [CiphertextType, PlaintextsType, ParametersAttr],
)
