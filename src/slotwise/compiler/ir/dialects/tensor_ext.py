"""The `tensor_ext` dialect. With elementwise `arith` ops it is the normal form of a program.

All data movement is a `gather` and every sum of products is a `contract`. A `sort` stays whole until the
ranges are known. Laying a program out adds a layout to each
secret value, and the two ops that give a value a layout.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from string import ascii_letters
from typing import ClassVar

import numpy as np
from xdsl.dialects.builtin import (
    DenseIntOrFPElementsAttr,
    IndexType,
    IntegerType,
    StringAttr,
    TensorType,
    UnitAttr,
    i32,
    i64,
)
from xdsl.ir import Attribute, Dialect, SSAValue
from xdsl.irdl import (
    AnyAttr,
    IRDLOperation,
    VarConstraint,
    base,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from slotwise.base.arrays import Array, Shape
from slotwise.compiler.ir.dialects.nonlinear import NONLINEAR_OPS
from slotwise.compiler.ir.dialects.values import element_of, shape_of, shaped_type, size_of, to_array, to_attribute

CODED = "tensor_ext.coded"  # marks an argument that is the code of another, and says where that one's first axis is
STORED = "tensor_ext.stored"  # marks an argument that is sent once, and so costs a call no encryption
STATE = "tensor_ext.state"  # marks an argument that a result replaces, with a count of calls: see `states.py`


@irdl_op_definition
class RotateOp(IRDLOperation):
    """Moves the elements along the last axis toward lower indices, cyclically."""

    name = "tensor_ext.rotate"
    T: ClassVar[VarConstraint[Attribute]] = VarConstraint("T", base(TensorType))

    tensor = operand_def(T)
    shift = operand_def(IndexType | IntegerType)
    result = result_def(T)
    traits = traits_def(Pure())
    assembly_format = "$tensor `,` $shift attr-dict `:` type($tensor) `,` type($shift)"

    def verify_(self) -> None:
        if not shape_of(self.tensor.type):
            raise VerifyException("a tensor of rank 0 has no axis to rotate")


@irdl_op_definition
class GatherOp(IRDLOperation):
    """Picks elements by a static index into the operands, flattened and laid end to end. An index of -1 gives zero."""

    name = "tensor_ext.gather"

    sources = var_operand_def()
    result = result_def()
    picks = prop_def(DenseIntOrFPElementsAttr, prop_name="index")
    traits = traits_def(Pure())
    assembly_format = "$sources `at` $index attr-dict `:` functional-type($sources, $result)"

    def __init__(self, sources: Sequence[SSAValue], index: Array, type: Attribute) -> None:
        properties = {"index": to_attribute(index, TensorType(i32, index.shape))}
        super().__init__(operands=[sources], result_types=[type], properties=properties)

    @property
    def index(self) -> Array:
        return to_array(self.picks)

    @property
    def is_selection(self) -> bool:
        """Whether there is one source, and every element of the result comes from it: none is a zero put in."""
        return len(self.sources) == 1 and bool(self.index.min() >= 0)

    def by_source(self) -> Iterator[tuple[SSAValue, Array]]:
        """Yields each source, and the index of the gather that takes from it alone."""
        index, start = self.index, 0
        if len(self.sources) == 1:
            yield self.sources[0], index
            return
        for source in self.sources:
            end = start + size_of(source.type)
            yield source, np.where((start <= index) & (index < end), index - start, -1)
            start = end

    def verify_(self) -> None:
        index, count = self.index, sum(size_of(type) for type in self.operand_types)
        if not self.sources or any(element_of(type) != element_of(self.result.type) for type in self.operand_types):
            raise VerifyException("a gather takes one or more operands, of its result's element type")
        if index.dtype.kind != "i" or index.shape != shape_of(self.result.type):
            raise VerifyException("the index must be a tensor of integers with the result's shape")
        if index.min() < -1 or index.max() >= count:
            raise VerifyException(f"the index must lie between -1 and {count - 1}")


@irdl_op_definition
class ContractOp(IRDLOperation):
    """A sum of products of one or two operands, in the notation of `einsum`."""

    name = "tensor_ext.contract"

    factors = var_operand_def()
    result = result_def()
    subscripts = prop_def(StringAttr)
    traits = traits_def(Pure())
    assembly_format = "$subscripts $factors attr-dict `:` functional-type($factors, $result)"

    def __init__(self, factors: Sequence[SSAValue], labels: Sequence[Sequence[int]], kept: Sequence[int]) -> None:
        """Builds the op from loop numbers.

        Axis `a` of factor `f` follows the loop `labels[f][a]`. The result's axes follow the `kept` loops.
        """
        loops = dict.fromkeys([*kept, *(loop for each in labels for loop in each)])
        letters = dict(zip(loops, ascii_letters, strict=False))
        *inputs, output = ("".join(letters[loop] for loop in each) for each in (*labels, kept))
        sizes = find_loop_sizes((shape_of(each.type) for each in factors), labels)
        type = shaped_type(tuple(sizes[loop] for loop in kept), element_of(factors[0].type))
        subscripts = StringAttr(f"{','.join(inputs)}->{output}")
        super().__init__(operands=[factors], result_types=[type], properties={"subscripts": subscripts})

    @property
    def labels(self) -> list[list[int]]:
        """The loop that each axis of each factor follows. The result's axes are the first loops, in order."""
        inputs, _, output = self.subscripts.data.partition("->")
        loops = list(dict.fromkeys(output + inputs.replace(",", "")))
        return [[loops.index(letter) for letter in each] for each in inputs.split(",")]

    @property
    def sizes(self) -> Shape:
        """The trip count of each loop."""
        sizes = find_loop_sizes((shape_of(each.type) for each in self.factors), self.labels)
        return tuple(size for _, size in sorted(sizes.items()))

    def verify_(self) -> None:
        inputs, arrow, output = self.subscripts.data.partition("->")
        letters = set(inputs) - {","}
        if not (arrow and set(output) <= letters <= set(ascii_letters) and len(set(output)) == len(output)):
            raise VerifyException(f"{self.subscripts} are not the subscripts of a sum of products")
        shapes = [shape_of(type) for type in self.operand_types]
        if len(shapes) not in (1, 2) or [*map(len, shapes)] != [*map(len, self.labels)]:
            raise VerifyException("a contract takes one or two operands, with a subscript for each axis")
        sizes = self.sizes
        if shapes != [tuple(sizes[loop] for loop in each) for each in self.labels]:
            raise VerifyException("axes with the same subscript must have the same size")
        if {shaped_type(sizes[: len(output)], element_of(type)) for type in self.operand_types} != {self.result.type}:
            raise VerifyException("the result's type does not follow from the operands' types")


def find_loop_sizes(shapes: Iterable[Shape], labels: Sequence[Sequence[int]]) -> dict[int, int]:
    """Returns the trip count of each loop of a contract, given its factors' shapes and the loops that they follow."""
    pairs = zip(shapes, labels, strict=True)
    return {loop: size for shape, loops in pairs for loop, size in zip(loops, shape, strict=True)}


@irdl_op_definition
class SortOp(IRDLOperation):
    """Sorts along the last axis. With `indices` it gives, as i64, where each element came from: equal ones in order."""

    name = "tensor_ext.sort"

    value = operand_def(TensorType)
    result = result_def()
    indices = opt_prop_def(UnitAttr)
    traits = traits_def(Pure())
    assembly_format = "$value (`indices` $indices^)? attr-dict `:` type($value) `->` type($result)"

    def __init__(self, value: SSAValue, indices: bool) -> None:
        type = shaped_type(shape_of(value.type), i64) if indices else value.type
        super().__init__(operands=[value], result_types=[type], properties={"indices": UnitAttr() if indices else None})

    def verify_(self) -> None:
        shape = shape_of(self.value.type)
        if not shape or self.result.type != (shaped_type(shape, i64) if self.indices else self.value.type):
            raise VerifyException("a sort takes a tensor with an axis, and gives one like it, or its indices as i64")


class _LayoutOp(IRDLOperation):
    T: ClassVar[VarConstraint[Attribute]] = VarConstraint("T", AnyAttr())

    value = operand_def(T)
    result = result_def(T)
    traits = traits_def(Pure())
    assembly_format = "$value attr-dict `:` type($result)"

    def __init__(self, value: SSAValue) -> None:
        super().__init__(operands=[value], result_types=[value.type])


@irdl_op_definition
class AssignLayoutOp(_LayoutOp):
    """Packs a cleartext in the layout of the op's `tensor_ext.layout` attribute."""

    name = "tensor_ext.assign_layout"


@irdl_op_definition
class ConvertLayoutOp(_LayoutOp):
    """Moves a secret value from its own layout to that of the op's `tensor_ext.layout` attribute."""

    name = "tensor_ext.convert_layout"


TensorExt = Dialect(
    "tensor_ext", [RotateOp, GatherOp, ContractOp, SortOp, AssignLayoutOp, ConvertLayoutOp, *NONLINEAR_OPS]
)
