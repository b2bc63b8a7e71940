"""The elementwise ops of `tensor_ext`, which serve functions that are not sums and products."""

from __future__ import annotations

from typing import ClassVar

import numpy as np
from xdsl.dialects.builtin import (
    I64,
    ArrayAttr,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    Float64Type,
    FloatAttr,
    IntegerAttr,
    UnitAttr,
    f64,
    i1,
    i64,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    AnyAttr,
    IRDLOperation,
    VarConstraint,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from slotwise.compiler.ir.dialects.values import (
    element_of,
    integer_array,
    is_float,
    shape_of,
    shaped_type,
    to_array,
    to_dense_attribute,
    to_integers,
)
from slotwise.fhe.approximant import Approximant, Stage


@irdl_op_definition
class LookupOp(IRDLOperation):
    """Gives `table[index - first]` for each element."""

    name = "tensor_ext.lookup"

    index = operand_def()
    result = result_def()
    table = prop_def(DenseIntOrFPElementsAttr)
    start = opt_prop_def(IntegerAttr[I64])
    traits = traits_def(Pure())
    assembly_format = "$index `in` $table (`from` $start^)? attr-dict `:` type($index) `->` type($result)"

    @property
    def first(self) -> int:
        return 0 if self.start is None else self.start.value.data

    def verify_(self) -> None:
        alike = shape_of(self.index.type) == shape_of(self.result.type)
        if not alike or is_float(self.index.type) or len(self.table.get_shape()) != 1:
            raise VerifyException("a lookup takes integers of its result's shape, and a table of rank 1")
        if is_float(self.table.get_element_type()) != is_float(self.result.type):
            raise VerifyException("a lookup gives floats just if its table holds them")


@irdl_op_definition
class BeatsOp(IRDLOperation):
    """Gives `lhs > rhs`, for a result such as an index, where a blend of the two answers would be no answer at all.

    If it compares integers that count other comparisons, as ranks do, near ties in those may be left as blends.
    """

    name = "tensor_ext.beats"
    T: ClassVar[VarConstraint[Attribute]] = VarConstraint("T", AnyAttr())

    lhs = operand_def(T)
    rhs = operand_def(T)
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = "$lhs `,` $rhs attr-dict `:` type($lhs) `->` type($result)"

    def verify_(self) -> None:
        if element_of(self.result.type) != i1 or shape_of(self.result.type) != shape_of(self.lhs.type):
            raise VerifyException("a comparison gives an i1 for each pair")


@irdl_op_definition
class AssumeOp(IRDLOperation):
    """Gives its first operand, which is taken to lie between the other two.

    For floats that is checked at run time, unless the compiler has `proven` it. For integers it is a fact,
    unless the range is only that of the samples. One that is `witnessed` holds the argument of a unit's fit between -1
    and 1, and exists only in a skeleton.
    """

    name = "tensor_ext.assume"
    T: ClassVar[VarConstraint[Attribute]] = VarConstraint("T", AnyAttr())

    value = operand_def(T)
    low = operand_def(T)
    high = operand_def(T)
    result = result_def(T)
    sampled = opt_prop_def(UnitAttr)
    proven = opt_prop_def(UnitAttr)
    witnessed = opt_prop_def(UnitAttr)
    traits = traits_def(Pure())
    assembly_format = (
        "$value `,` $low `,` $high (`sampled` $sampled^)? (`proven` $proven^)? (`witnessed` $witnessed^)? "
        "attr-dict `:` type($result)"
    )


@irdl_op_definition
class OpaqueOp(IRDLOperation):
    """Gives its operand, a constant that no pass may look at. So no layout or key depends on its elements."""

    name = "tensor_ext.opaque"
    T: ClassVar[VarConstraint[Attribute]] = VarConstraint("T", AnyAttr())

    value = operand_def(T)
    result = result_def(T)
    traits = traits_def(Pure())
    assembly_format = "$value attr-dict `:` type($result)"


@irdl_op_definition
class OrderKeyOp(IRDLOperation):
    """Gives the key that `fhe.codes` gives each element of a public tensor, as a float of so many bits."""

    name = "tensor_ext.order_key"

    value = operand_def()
    result = result_def()
    bits = prop_def(IntegerAttr[I64])
    traits = traits_def(Pure())
    assembly_format = "$value `as` $bits attr-dict `:` type($value) `->` type($result)"

    def verify_(self) -> None:
        if self.result.type != shaped_type(shape_of(self.value.type), i64) or self.bits.value.data not in (16, 32, 64):
            raise VerifyException("a key is an i64 for each element, from a float of 16, 32 or 64 bits")


@irdl_op_definition
class DigitOp(IRDLOperation):
    """Gives `(value - lowest) // unit % base`, with numbers that follow from its range alone. So a code may hold it."""

    name = "tensor_ext.digit"
    T: ClassVar[VarConstraint[Attribute]] = VarConstraint("T", AnyAttr())

    value = operand_def(T)
    result = result_def(T)
    lowest = prop_def(IntegerAttr[I64])
    unit = prop_def(IntegerAttr[I64])
    base = prop_def(IntegerAttr[I64])
    traits = traits_def(Pure())
    assembly_format = "$value `from` $lowest `unit` $unit `base` $base attr-dict `:` type($result)"

    def verify_(self) -> None:
        if element_of(self.value.type) != i64 or self.unit.value.data < 1 or self.base.value.data < 2:
            raise VerifyException("a digit is taken of i64, with a positive unit and a base of at least 2")


@irdl_op_definition
class PolynomialOp(IRDLOperation):
    """Evaluates an `Approximant`. The stages' coefficients are listed in turn, and a factor of -1 is none."""

    name = "tensor_ext.polynomial"
    T: ClassVar[VarConstraint[Attribute]] = VarConstraint("T", AnyAttr())

    value = operand_def(T)
    result = result_def(T)
    scale = prop_def(FloatAttr[Float64Type])
    shift = prop_def(FloatAttr[Float64Type])
    sources = prop_def(DenseArrayBase.constr(i64))
    factors = prop_def(DenseArrayBase.constr(i64))
    coefficients = prop_def(ArrayAttr[DenseIntOrFPElementsAttr])
    points = prop_def(DenseIntOrFPElementsAttr)
    traits = traits_def(Pure())
    assembly_format = (
        "$value `scale` $scale `shift` $shift `sources` $sources `factors` $factors `series` $coefficients "
        "`points` $points attr-dict `:` type($result)"
    )

    def __init__(self, value: SSAValue, approximant: Approximant) -> None:
        stages = approximant.stages
        properties = {
            "scale": FloatAttr(approximant.scale, f64),
            "shift": FloatAttr(approximant.shift, f64),
            "sources": integer_array(stage.source for stage in stages),
            "factors": integer_array(-1 if stage.factor is None else stage.factor for stage in stages),
            "coefficients": ArrayAttr(to_dense_attribute(stage.coefficients) for stage in stages),
            "points": to_dense_attribute(approximant.points),
        }
        super().__init__(operands=[value], result_types=[value.type], properties=properties)

    @property
    def approximant(self) -> Approximant:
        parts = zip(self.coefficients, to_integers(self.sources), to_integers(self.factors), strict=True)
        stages = (Stage(to_array(series), source, None if factor < 0 else factor) for series, source, factor in parts)
        return Approximant(tuple(stages), to_array(self.points), self.scale.value.data, self.shift.value.data)

    def verify_(self) -> None:
        sources, factors = np.array(to_integers(self.sources)), np.array(to_integers(self.factors))
        if not 0 < len(self.coefficients) == len(sources) == len(factors) or not is_float(self.result.type):
            raise VerifyException("a polynomial takes floats, and a source and a factor for each of its series")
        if (sources < 0).any() or (np.maximum(sources, factors) > np.arange(len(sources))).any():
            raise VerifyException("a series can read only the argument and earlier series")
        if any(len(each.get_shape()) != 1 for each in (*self.coefficients, self.points)):
            raise VerifyException("the series and the points must have rank 1")


NONLINEAR_OPS: list[type[IRDLOperation]] = [LookupOp, BeatsOp, AssumeOp, OpaqueOp, OrderKeyOp, DigitOp, PolynomialOp]
