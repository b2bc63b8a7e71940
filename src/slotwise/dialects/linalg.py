"""The `linalg` ops on tensors, all in one form: loops, an indexing map for each operand, and a scalar payload.

xDSL lacks half of these ops and drops attributes from two more. One base class parses and prints them all, and
`linalg_named` tabulates the named ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

import numpy as np
from xdsl.dialects import linalg, math
from xdsl.dialects.builtin import (
    AffineMapAttr,
    ArrayAttr,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    IndexType,
    IntegerAttr,
    StringAttr,
    TensorType,
)
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.dialects.linalg.ops import YieldOp
from xdsl.ir import Attribute, Block, Dialect, Operation, Region, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineMap
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    opt_prop_def,
    opt_region_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from slotwise.arrays import Array, Shape
from slotwise.dialects import linalg_named as named
from slotwise.dialects.affine import evaluate_affine
from slotwise.dialects.arith import Arith
from slotwise.dialects.values import dtype_of, element_of, integer_array, is_float, shape_of, to_array, to_integers

SCALAR_OPS = {op.name: op for op in (*Arith.operations, *math.Math.operations)}
_LISTS = ("permutation", "dimensions")
_IN_DICTIONARY = ("indexing_maps", "iterator_types", "strides", "dilations")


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
    """Its operands are the inputs, then the initial value of each result."""

    arguments = var_operand_def()
    outputs = var_result_def(TensorType)
    body = opt_region_def("single_block")
    indexing_maps = opt_prop_def(ArrayAttr[AffineMapAttr])
    iterator_types = opt_prop_def(ArrayAttr)
    strides = opt_prop_def(DenseIntOrFPElementsAttr)
    dilations = opt_prop_def(DenseIntOrFPElementsAttr)
    permutation = opt_prop_def(DenseArrayBase)
    dimensions = opt_prop_def(DenseArrayBase)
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

    def maps(self) -> list[AffineMap]:
        """For each operand, the element that each point of the iteration space reads or writes."""
        if self.indexing_maps is not None:
            return [attribute.data for attribute in self.indexing_maps]
        if self.kind in named.CONTRACTIONS:
            return named.contraction_maps(named.CONTRACTIONS[self.kind])
        if self.kind in named.WINDOWED:
            return named.window_maps(named.WINDOWED[self.kind], self._steps(self.strides), self._steps(self.dilations))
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
        """The trip count of each loop."""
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
        """The operand's index along each of its axes, as arrays that broadcast over the iteration space."""
        grid = np.indices(self.sizes(), sparse=True)
        return tuple(evaluate_affine(axis, grid) for axis in self.maps()[operand].results)

    def payload(self) -> Block:
        """The scalar code. It takes one element of each input, and of each result unless this is a `linalg.map`."""
        if self.body is not None:
            return self.body.block
        block = Block(arg_types=[element_of(operand.type) for operand in self.operands])
        *inputs, total = block.args

        def apply(name: str, *operands: SSAValue) -> SSAValue:
            block.add_op(op := SCALAR_OPS[name].create(operands=operands, result_types=[total.type]))
            return op.results[0]

        def arithmetic(name: str, *operands: SSAValue) -> SSAValue:
            return apply(named.SCALAR_OPS[name][is_float(total.type)], *operands)

        used = inputs[:1] if self.kind in named.POOLINGS else inputs
        values = [x if x.type == total.type else apply(signed_cast(x.type, total.type), x) for x in used]
        if self.kind in named.POOLINGS:
            result = arithmetic(self.kind.rpartition("_")[2], total, *values)
        elif self.kind in named.CONTRACTIONS or self.kind in named.CONVOLUTIONS:
            result = arithmetic("add", total, arithmetic("mul", *values))
        elif self.kind in named.SCALAR_OPS:
            result = arithmetic(self.kind, *values * (2 if self.kind == "square" else 1))
        else:
            result = values[0]
        block.add_op(YieldOp(result))
        return block

    def verify_(self) -> None:
        arity = _ARITIES[self.kind]
        if not self.results or [init.type for init in self.inits] != list(self.result_types):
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

    def _steps(self, attribute: Attribute | None) -> list[int]:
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
        attributes: dict[str, Attribute] = {}
        short_body = _parse_short_body(parser) if cls.name in ("linalg.map", "linalg.reduce") else None
        inputs: Sequence[SSAValue] = []
        inits: Sequence[SSAValue] = []
        while not inits:
            attributes |= _parse_attributes(parser)
            if parser.parse_optional_keyword("ins"):
                inputs = parse_typed_operands(parser)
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
            regions = [_short_region(short_body, inputs, inits, reducing=cls.name == "linalg.reduce")]
        elif cls.name == "linalg.generic":
            regions = [parser.parse_region()]
        elif cls.name in ("linalg.map", "linalg.reduce"):
            arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument)
            regions = [parser.parse_region(arguments)]
        types = [init.type for init in inits]
        if parser.parse_optional_punctuation("->"):
            types = parse_result_types(parser)
        properties = {key: attributes.pop(key) for key in (*_IN_DICTIONARY, *_LISTS) if key in attributes}
        return cls.create(
            operands=[*inputs, *inits],
            result_types=types,
            properties=properties,
            attributes=attributes,
            regions=regions,
        )

    def print(self, printer: Printer) -> None:
        dictionary = {key: self.properties[key] for key in _IN_DICTIONARY if key in self.properties}
        if self.kind != "generic" and "indexing_maps" in dictionary:
            printer.print_string(" indexing_maps = ")
            printer.print_attribute(dictionary.pop("indexing_maps"))
        printer.print_op_attributes(dictionary)
        for keyword, operands in (("ins", self.inputs), ("outs", self.inits)):
            if operands:
                printer.print_string(f" {keyword}(")
                printer.print_list(operands, printer.print_operand)
                printer.print_string(" : ")
                printer.print_list([operand.type for operand in operands], printer.print_attribute)
                printer.print_string(")")
        for key in _LISTS:
            if key in self.properties:
                printer.print_string(f" {key} = {list(to_integers(self.properties[key]))}")
        if self.kind == "generic" and self.attributes:
            printer.print_string(" attrs =")
        printer.print_op_attributes(self.attributes)
        if self.body is not None and _ARITIES[self.kind] is None:
            printer.print_string(" ")
            if self.kind != "generic":
                with printer.in_parens():
                    printer.print_list(self.body.block.args, printer.print_block_argument)
                printer.print_string(" ")
            printer.print_region(self.body, print_entry_block_args=self.kind == "generic")
        if self.kind not in ("map", "reduce", "transpose", "broadcast"):
            printer.print_string(" -> (" if len(self.results) > 1 else " -> ")
            printer.print_list(self.result_types, printer.print_attribute)
            printer.print_string(")" if len(self.results) > 1 else "")


def signed_cast(source: Attribute, target: Attribute) -> str:
    """The op that converts between two different element types, reading integers as signed."""
    if IndexType() in (source, target):
        return "arith.index_cast"
    if is_float(source) != is_float(target):
        return "arith.fptosi" if is_float(source) else "arith.sitofp"
    grows = dtype_of(source).kind == "b" or dtype_of(target).itemsize > dtype_of(source).itemsize
    return (("arith.trunci", "arith.extsi"), ("arith.truncf", "arith.extf"))[is_float(source)][grows]


def parse_typed_operands(parser: Parser) -> Sequence[SSAValue]:
    """`(%a, %b : type, type)`"""
    with parser.in_parens():
        names = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_unresolved_operand)
        parser.parse_punctuation(":")
        types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
    return parser.resolve_operands(names, types, parser.pos)


def parse_result_types(parser: Parser) -> list[Attribute]:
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
    """`{ arith.addf }`"""
    if not parser.parse_optional_punctuation("{"):
        return None
    if (name := parser.parse_identifier()) not in SCALAR_OPS:
        parser.raise_error(f"Operation {name} is not registered")
    properties = parser.parse_optional_attr_dict()
    parser.parse_punctuation("}")
    return SCALAR_OPS[name], properties


def _short_region(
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

Linalg = Dialect("linalg", [*OPS.values(), IndexOp, YieldOp], list(linalg.Linalg.attributes))
