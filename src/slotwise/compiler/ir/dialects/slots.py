"""The `slots` dialect: what a ciphertext can do, on whole vectors of slots, with no cryptography yet.

A public operand is a table: a tensor with one row for each plaintext. A row may be shorter than the vector, by a power
of two, and then it repeats.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import ClassVar

from xdsl.dialects.builtin import I64, DenseArrayBase, DenseIntOrFPElementsAttr, IntAttr, IntegerAttr, TensorType, i64
from xdsl.ir import Attribute, Dialect, Operation, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import (
    IRDLOperation,
    VarConstraint,
    base,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from slotwise.compiler.ir.dialects.values import integer_array, shape_of, to_integers
from slotwise.errors import InputError

_MOST_SLOTS = 1 << 20

VECTOR_DIALECTS = ("slots", "rlwe")  # those that compute on whole vectors

# Marks an op whose shifts are those of two rows, as `fhe.slot_rows` has them. Its tables are a whole vector wide.
TWO_ROWS = "slots.two_rows"


def rows_of(op: Operation) -> int:
    return 1 + (TWO_ROWS in op.attributes)


@irdl_attr_definition
class VectorType(ParametrizedAttribute, TypeAttribute):
    """A vector with a number of slots, as in `!slots.vector<4096>`."""

    name = "slots.vector"

    count: IntAttr

    @staticmethod
    def of(count: int) -> VectorType:
        try:
            return VectorType(IntAttr(count))
        except VerifyException:
            raise InputError(
                f"a ciphertext cannot have {count} slots", f"Give a power of two, up to {_MOST_SLOTS}."
            ) from None

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        with parser.in_angle_brackets():
            return [IntAttr(parser.parse_integer())]

    def print_parameters(self, printer: Printer) -> None:
        printer.print_string(f"<{self.count.data}>")

    def verify(self) -> None:
        if not 1 <= self.count.data <= _MOST_SLOTS or self.count.data.bit_count() != 1:
            raise VerifyException(f"the slot count must be a power of two, up to {_MOST_SLOTS}")


def _verify_table(table: SSAValue, rows: int, vector: Attribute) -> None:
    assert isinstance(vector, VectorType)
    shape = shape_of(table.type)
    if len(shape) != 2 or shape[0] != rows or vector.count.data % shape[1]:
        raise VerifyException(f"the table must have {rows} rows, of a length that divides the slot count")


class _SlotOp(IRDLOperation):
    T: ClassVar[VarConstraint[VectorType]] = VarConstraint("T", base(VectorType))

    result = result_def(T)
    traits = traits_def(Pure())


class _BinaryOp(_SlotOp):
    lhs = operand_def(_SlotOp.T)
    rhs = operand_def(_SlotOp.T)
    assembly_format = "$lhs `,` $rhs attr-dict `:` type($result)"

    def __init__(self, lhs: SSAValue, rhs: SSAValue) -> None:
        super().__init__(operands=[lhs, rhs], result_types=[lhs.type])


@irdl_op_definition
class AddOp(_BinaryOp):
    name = "slots.add"


@irdl_op_definition
class SubOp(_BinaryOp):
    name = "slots.sub"


@irdl_op_definition
class MulOp(_BinaryOp):
    name = "slots.mul"


class _PlainOp(_SlotOp):
    vector = operand_def(_SlotOp.T)
    table = operand_def(TensorType)
    assembly_format = "$vector `,` $table attr-dict `:` type($result) `,` type($table)"

    def __init__(self, vector: SSAValue, table: SSAValue) -> None:
        super().__init__(operands=[vector, table], result_types=[vector.type])

    def verify_(self) -> None:
        _verify_table(self.table, 1, self.result.type)


@irdl_op_definition
class AddPlainOp(_PlainOp):
    name = "slots.add_plain"


@irdl_op_definition
class SubPlainOp(_PlainOp):
    name = "slots.sub_plain"


class _IntegerOp(_SlotOp):
    vector = operand_def(_SlotOp.T)
    amount = prop_def(IntegerAttr[I64])
    assembly_format = "$vector `by` $amount attr-dict `:` type($result)"

    def __init__(self, vector: SSAValue, amount: int) -> None:
        super().__init__(operands=[vector], result_types=[vector.type], properties={"amount": IntegerAttr(amount, i64)})


@irdl_op_definition
class MulIntegerOp(_IntegerOp):
    """Multiplies every slot by one integer. Unlike other products, this takes no level."""

    name = "slots.mul_integer"


@irdl_op_definition
class RotateOp(_IntegerOp):
    """Moves the slots toward lower indices, cyclically."""

    name = "slots.rotate"


@irdl_op_definition
class LinearTransformOp(_SlotOp):
    """Computes `sum(table[d] * rotate(vectors[sources[d]], shifts[d]) for d in diagonals)`."""

    name = "slots.linear_transform"

    table = operand_def(TensorType)
    vectors = var_operand_def(_SlotOp.T)
    sources = prop_def(DenseArrayBase.constr(i64))
    shifts = prop_def(DenseArrayBase.constr(i64))
    assembly_format = (
        "$table `(` $vectors `)` `sources` $sources `shifts` $shifts attr-dict `:` type($table) `,` type($result)"
    )

    def __init__(
        self, table: SSAValue, vectors: Sequence[SSAValue], sources: Iterable[int], shifts: Iterable[int]
    ) -> None:
        properties = {"sources": integer_array(sources), "shifts": integer_array(shifts)}
        super().__init__(operands=[table, vectors], result_types=[vectors[0].type], properties=properties)

    def verify_(self) -> None:
        sources = to_integers(self.sources)
        if len(sources) != len(self.shifts) or not all(0 <= source < len(self.vectors) for source in sources):
            raise VerifyException("each diagonal needs a shift, and a source among the vectors")
        _verify_table(self.table, len(sources), self.result.type)


@irdl_op_definition
class BoundaryOp(_SlotOp):
    """Marks where a polynomial of its operand opens (with `points`) or closes (without). It changes no slot.

    All that is computed in between is a function of that one slot, so the noise model can try it at the points.
    """

    name = "slots.boundary"

    vector = operand_def(_SlotOp.T)
    points = opt_prop_def(DenseIntOrFPElementsAttr)
    assembly_format = "$vector (`opens` $points^)? attr-dict `:` type($result)"

    def __init__(self, vector: SSAValue, points: DenseIntOrFPElementsAttr | None = None) -> None:
        super().__init__(operands=[vector], result_types=[vector.type], properties={"points": points})


@irdl_op_definition
class BootstrapOp(_SlotOp):
    """Gives a ciphertext new levels, and changes no slot."""

    name = "slots.bootstrap"

    vector = operand_def(_SlotOp.T)
    assembly_format = "$vector attr-dict `:` type($result)"

    def __init__(self, vector: SSAValue) -> None:
        super().__init__(operands=[vector], result_types=[vector.type])


Slots = Dialect(
    "slots",
    [AddOp, SubOp, MulOp, AddPlainOp, SubPlainOp, MulIntegerOp, RotateOp, LinearTransformOp, BoundaryOp, BootstrapOp],
    [VectorType],
)
