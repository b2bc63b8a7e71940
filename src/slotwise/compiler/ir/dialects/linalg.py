"""The `linalg` ops on tensors, all in one form: loops, an indexing map for each operand, and a scalar payload.

xDSL lacks half of these ops and drops attributes from two more. One base class parses and prints them all, and
`linalg_named` tabulates the named ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import auto
from typing import Self

import numpy as np
from xdsl.dialects import cf, linalg
from xdsl.dialects.builtin import (
    AffineMapAttr,
    ArrayAttr,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    IndexType,
    IntegerAttr,
    TensorType,
    i1,
)
from xdsl.dialects.linalg.ops import YieldOp
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import Attribute, Block, Dialect, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineMap
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    opt_prop_def,
    opt_region_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.str_enum import StrEnum

from slotwise.base.arrays import Array, Shape
from slotwise.compiler.ir.dialects import linalg_named as named
from slotwise.compiler.ir.dialects.affine import evaluate_affine
from slotwise.compiler.ir.dialects.arith import ARITHMETIC, SCALAR_OPS, cast_between
from slotwise.compiler.ir.dialects.linalg_syntax import parse_structured, print_structured
from slotwise.compiler.ir.dialects.values import element_of, integer_array, is_float, shape_of, to_array, to_integers

_ON_BOOLEANS = {"add": "arith.ori", "sum": "arith.ori"}


class TypeFunction(StrEnum):
    CAST_SIGNED = auto()
    CAST_UNSIGNED = auto()


@irdl_attr_definition
class TypeFunctionAttr(EnumAttribute[TypeFunction]):
    """How a named op converts its inputs to its result's element type."""

    name = "linalg.type_fn"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> TypeFunction:
        with parser.in_angle_brackets():
            return super().parse_parameter(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data.value}>")


@irdl_op_definition
class IndexOp(IRDLOperation):
    name = "linalg.index"

    dim = prop_def(IntegerAttr)
    result = result_def(IndexType)
    traits = traits_def(Pure())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        dim = IntegerAttr(parser.parse_integer(allow_negative=False), 64)
        parser.parse_punctuation(":")
        return cls.create(properties={"dim": dim}, result_types=[parser.parse_type()])

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.dim.value.data} : index")


class StructuredOp(IRDLOperation):
    """A loop nest over tensors, with a scalar payload.

    Its operands are the inputs, then the initial value of each result.
    """

    arguments = var_operand_def()
    outputs = var_result_def(TensorType)
    body = opt_region_def("single_block")
    indexing_maps = opt_prop_def(ArrayAttr[AffineMapAttr])
    iterator_types = opt_prop_def(ArrayAttr)
    strides = opt_prop_def(DenseIntOrFPElementsAttr)
    dilations = opt_prop_def(DenseIntOrFPElementsAttr)
    permutation = opt_prop_def(DenseArrayBase)
    dimensions = opt_prop_def(DenseArrayBase)
    cast = opt_prop_def(TypeFunctionAttr)
    segments = opt_prop_def(DenseArrayBase, prop_name="operandSegmentSizes")
    traits = traits_def(Pure())

    @property
    def kind(self) -> str:
        return self.name.removeprefix("linalg.")

    @property
    def inputs(self) -> Sequence[SSAValue]:
        return self.operands[: len(self.operands) - len(self.results)]

    @property
    def inits(self) -> Sequence[SSAValue]:
        return self.operands[len(self.operands) - len(self.results) :]

    def recast(self, kind: str, operands: Sequence[SSAValue]) -> StructuredOp:
        """Returns another named op with one result, which converts its inputs as this one does."""
        properties = {"cast": self.cast} if self.cast else {}
        types = [operands[-1].type]
        return OPS[kind].create(
            operands=operands, result_types=types, properties=properties, attributes=self.attributes
        )

    def maps(self) -> list[AffineMap]:
        """Returns an indexing map for each operand: the element that each point of the loops reads or writes."""
        if self.indexing_maps is not None:
            return [attribute.data for attribute in self.indexing_maps]
        if self.kind in named.CONTRACTIONS:
            return named.contraction_maps(named.CONTRACTIONS[self.kind])
        if self.kind in named.WINDOWED:
            return named.window_maps(
                named.WINDOWED[self.kind],
                self._read_window_steps(self.strides),
                self._read_window_steps(self.dilations),
            )
        rank = len(shape_of(self.operands[0 if self.kind == "reduce" else -1].type))
        loops = list(range(rank))
        listed = to_integers(self.permutation or self.dimensions or integer_array([]))
        if len(set(listed) & set(loops)) != len(listed) or (self.kind == "transpose" and len(listed) != rank):
            raise VerifyException(f"{list(listed)} does not fit a tensor of rank {rank}")
        others = [loop for loop in loops if loop not in listed]
        reads = {"fill": [], "transpose": np.argsort(listed).tolist(), "broadcast": others}.get(self.kind, loops)
        writes = others if self.kind == "reduce" else loops
        return [named.projection(axes, rank) for axes in [reads] * len(self.inputs) + [writes] * len(self.results)]

    def sizes(self) -> Shape:
        """Returns the trip count of each loop."""
        maps = self.maps()
        found: dict[int, int] = {}
        for operand, indexing in zip(self.operands, maps, strict=True):
            for size, axis in zip(shape_of(operand.type), indexing.results, strict=True):
                if isinstance(axis, AffineDimExpr) and found.setdefault(axis.position, size) != size:
                    raise VerifyException(
                        f"the shapes do not agree: one axis has size {found[axis.position]} and {size}"
                    )
        if len(found) != maps[0].num_dims:
            raise VerifyException("the shapes do not give every loop's trip count")
        return tuple(found[loop] for loop in range(len(found)))

    def indices(self, operand: int) -> tuple[Array, ...]:
        """Returns the operand's index along each of its axes, as arrays that broadcast over the iteration space."""
        grid = np.indices(self.sizes(), sparse=True)
        return tuple(evaluate_affine(axis, grid) for axis in self.maps()[operand].results)

    def payload(self) -> Block:
        """Returns the scalar code.

        It takes one element of each input, and of each result unless this is a `linalg.map`.
        """
        if self.body is not None:
            return self.body.block
        block = Block(arg_types=[element_of(operand.type) for operand in self.operands])
        *inputs, total = block.args

        def apply(name: str, *operands: SSAValue) -> SSAValue:
            block.add_op(op := SCALAR_OPS[name].create(operands=operands, result_types=[total.type]))
            return op.results[0]

        def arithmetic(name: str, *operands: SSAValue) -> SSAValue:
            logical = _ON_BOOLEANS.get(name) if total.type == i1 else None
            return apply(logical or ARITHMETIC[name][is_float(total.type)], *operands)

        used = inputs[:1] if self.kind in named.POOLINGS else inputs
        unsigned = self.cast == TypeFunctionAttr(TypeFunction.CAST_UNSIGNED)
        values = [x if x.type == total.type else apply(cast_between(x.type, total.type, unsigned), x) for x in used]
        if self.kind in named.POOLINGS:
            result = arithmetic(self.kind.rpartition("_")[2], total, *values)
        elif self.kind in named.CONTRACTIONS or self.kind in named.CONVOLUTIONS:
            result = arithmetic("add", total, arithmetic("mul", *values))
        elif self.kind == "square":
            result = arithmetic("mul", *values, *values)
        elif self.kind in ARITHMETIC:
            result = arithmetic(self.kind, *values)
        else:
            result = values[0]
        block.add_op(YieldOp(result))
        return block

    def verify_(self) -> None:
        arity = _ARITIES[self.kind]
        only_asserts = self.kind == "generic" and any(isinstance(op, cf.AssertOp) for op in self.walk())
        if not (self.results or only_asserts) or [init.type for init in self.inits] != list(self.result_types):
            raise VerifyException("each `outs` operand must be a tensor, and the op must return one of its type")
        if arity is not None and (len(self.inputs), len(self.results)) != (arity, 1):
            raise VerifyException(f"{self.name} takes {arity} inputs and one output")
        if arity is None and self.body is None:
            raise VerifyException(f"{self.name} needs a body")
        if self.kind == "generic" and self.indexing_maps is None:
            raise VerifyException("linalg.generic needs `indexing_maps`")
        maps, shapes = self.maps(), [shape_of(operand.type) for operand in self.operands]
        if [(m.num_dims, len(m.results)) for m in maps] != [(maps[0].num_dims, len(shape)) for shape in shapes]:
            raise VerifyException(f"{self.name} takes operands of ranks {[len(m.results) for m in maps]}")
        for number, shape in enumerate(shapes):
            if any(i.min() < 0 or i.max() >= size for i, size in zip(self.indices(number), shape, strict=True)):
                raise VerifyException(f"the loops run outside operand {number}, whose shape is {shape}")
        block, elements = self.payload(), [element_of(operand.type) for operand in self.operands]
        if list(block.arg_types) not in (elements, *([elements[:-1]] if self.kind == "map" else [])):
            raise VerifyException("the body must take one element of each operand")
        if not isinstance(block.last_op, YieldOp) or list(block.last_op.operand_types) != elements[len(self.inputs) :]:
            raise VerifyException("the body must yield one element of each result")

    def _read_window_steps(self, attribute: Attribute | None) -> list[int]:
        count = sum(axis in named.SPATIAL for axis in named.WINDOWED[self.kind].partition(",")[0])
        if attribute is None:
            return [1] * count
        assert isinstance(attribute, DenseIntOrFPElementsAttr)
        steps = [int(step) for step in to_array(attribute).ravel()]
        if len(steps) != count or min(steps) < 1:
            raise VerifyException(f"{self.name} takes {count} positive strides and dilations")
        return steps

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return parse_structured(cls, parser)

    def print(self, printer: Printer) -> None:
        print_structured(self, self.inputs, self.inits, printer)


# The number of inputs, or None for the ops that have a body and take any number.
_ARITIES: dict[str, int | None] = {
    **dict.fromkeys(("generic", "map", "reduce")),
    **dict.fromkeys(("fill", "transpose", "broadcast"), 1),
    **dict.fromkeys(named.CONTRACTIONS | named.WINDOWED, 2),
    **named.ELEMENTWISE,
}

OPS: dict[str, type[StructuredOp]] = {
    kind: irdl_op_definition(type(kind, (StructuredOp,), {"name": f"linalg.{kind}"})) for kind in _ARITIES
}

Linalg = Dialect("linalg", [*OPS.values(), IndexOp, YieldOp], [*linalg.Linalg.attributes, TypeFunctionAttr])
