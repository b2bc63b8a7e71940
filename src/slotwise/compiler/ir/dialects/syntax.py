"""Reads and prints MLIR. Reading records each op's line, and turns whatever is wrong with a file into an `Error`."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable
from io import StringIO
from typing import TypeVar

import numpy as np
from xdsl.context import Context
from xdsl.dialect_interfaces.op_asm import OpAsmDialectInterface
from xdsl.dialects import arith, builtin, func, math
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, DenseResourceAttr, ModuleOp, TensorType
from xdsl.ir import Attribute, AttributeInvT, Dialect, Operation, SSAValue
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError
from xdsl.utils.hints import isa

from slotwise.base.limits import exhaustion_error
from slotwise.compiler.ir.dialects.affine import format_affine
from slotwise.compiler.ir.dialects.arith import Arith
from slotwise.compiler.ir.dialects.control import Affine, Branch, Cf, Loop, Scf, verify_yields
from slotwise.compiler.ir.dialects.heir_annotations import HEIR_ANNOTATIONS, drop_annotations
from slotwise.compiler.ir.dialects.linalg import Linalg
from slotwise.compiler.ir.dialects.preprocessing import preprocess
from slotwise.compiler.ir.dialects.rlwe import Rlwe
from slotwise.compiler.ir.dialects.rotom import Rotom
from slotwise.compiler.ir.dialects.secret import Secret, plain_type
from slotwise.compiler.ir.dialects.slots import VECTOR_DIALECTS, Slots
from slotwise.compiler.ir.dialects.tensor import Tensor
from slotwise.compiler.ir.dialects.tensor_ext import TensorExt
from slotwise.compiler.ir.dialects.values import dtype_of, location_attribute, location_of, shape_of, to_attribute
from slotwise.errors import Error, Location, SourceError, UnsupportedError

SEE_SUPPORTED = "docs/reference/programs.md lists the supported operations."
_CORRECT_IT = "Correct the MLIR there."

T = TypeVar("T")


def context() -> Context:
    ctx = Context()
    # xDSL's own builtin dialect keeps the resources of every file that the process has read.
    ctx.load_dialect(
        Dialect("builtin", [*builtin.Builtin.operations], [*builtin.Builtin.attributes], [OpAsmDialectInterface()])
    )
    upstream = (func.Func, math.Math, Tensor, Arith, Linalg, Affine, Scf, Cf)
    for dialect in (*upstream, Secret, TensorExt, Rotom, Slots, Rlwe):
        ctx.load_dialect(dialect)
    return ctx


def parse(text: str, file: str = "<text>") -> ModuleOp:
    """Parses MLIR text, and returns the verified module, without HEIR's annotations."""
    ctx = context()
    for dialect in HEIR_ANNOTATIONS:
        ctx.load_dialect(dialect)
    parser = _Parser(ctx, preprocess(text, file), file)
    try:
        module = parser.parse_module()
    except ParseError as error:
        raise parser.convert_error(error) from None
    except Error as error:
        error.locate(parser.op_start)
        raise
    except (MemoryError, RecursionError) as error:
        (refusal := exhaustion_error(error)).locate(parser.op_start)
        raise refusal from None
    except Exception as error:  # xDSL reports some malformed text by failing an assertion or a conversion
        raise SourceError(f"cannot parse this: {_first_line(error)}", _CORRECT_IT, parser.op_start) from None
    _verify(module, ctx)
    drop_annotations(module, file)
    return module


def to_text(module: Operation) -> str:
    stream = StringIO()
    _Printer(stream).print_op(module)
    return stream.getvalue() + "\n"


def format_attribute(attribute: Attribute) -> str:
    stream = StringIO()
    _Printer(stream).print_attribute(attribute)
    return stream.getvalue()


class _Printer(Printer):
    def print_attribute(self, attribute: Attribute) -> None:
        if isinstance(attribute, builtin.AffineMapAttr) and not attribute.data.num_symbols:
            dims = ", ".join(f"d{number}" for number in range(attribute.data.num_dims))
            self.print_string(f"affine_map<({dims}) -> ({', '.join(map(format_affine, attribute.data.results))})>")
        else:
            super().print_attribute(attribute)


class _Parser(Parser):
    def __init__(self, ctx: Context, text: str, file: str) -> None:
        self._file = file
        self._newlines = [match.start() for match in re.finditer("\n", text)]
        self._hexadecimal: list[tuple[int, int]] = []
        self._literals = 0
        self._first_uses: dict[str, Location] = {}
        self.op_start = Location(file, 1)
        try:
            super().__init__(ctx, text, file)
        except ParseError as error:
            raise SourceError(
                f"cannot parse this: {error.msg}", _CORRECT_IT, self.location_at(error.span.start)
            ) from None

    def location_at(self, position: int) -> Location:
        return Location(self._file, bisect_left(self._newlines, position) + 1)

    def convert_error(self, error: ParseError) -> Error:
        if unknown := re.fullmatch(r"Operation (\S+\.\S+) is not registered", error.msg):
            loop = unknown[1].startswith(("affine.", "scf.", "memref."))
            way_out = "Write loops as affine.for or scf.for that carry tensors in iter_args." if loop else SEE_SUPPORTED
            return UnsupportedError(f"{unknown[1]} is not supported", way_out, self.op_start)
        where = self.location_at(error.span.start)
        if "'tensor_ext.layout' is not registered" in error.msg:
            return UnsupportedError("HEIR's layouts are not read", "Use the file from before its layout passes.", where)
        if error.msg.startswith("values used but not defined"):
            where = self._first_uses[next(iter(self.forward_ssa_references))]
        elif re.search("mismatch|invalid|Unexpected attribute|Expected attribute", error.msg):
            where = self.op_start  # the op was read to its end, and the parser stands at the next one
        return SourceError(f"cannot parse this: {error.msg}", _CORRECT_IT, where)

    def resolve_operand(self, operand: UnresolvedOperand, type: AttributeInvT) -> SSAValue[AttributeInvT]:
        if operand.operand_name not in self.ssa_values:
            self._first_uses.setdefault(operand.operand_name, self.location_at(operand.span.start))
        return super().resolve_operand(operand, type)

    def parse_comma_separated_list(
        self, delimiter: Parser.Delimiter, parse: Callable[[], T], context_msg: str = ""
    ) -> list[T]:
        """Parses a list, or one bare type after `->`.

        MLIR lets a loop or a branch with one result leave out the parentheses around its type.
        """
        bare = delimiter is self.Delimiter.PAREN and self._current_token.text != "("
        if (
            bare
            and self.lexer.input.content[max(0, self.pos - 200) : self.pos].rstrip().endswith("->")
            and parse in (self.parse_type, self.parse_attribute)
        ):
            return [parse()]
        return super().parse_comma_separated_list(delimiter, parse, context_msg)

    def parse_operation(self) -> Operation:
        self.op_start = start = self.location_at(self._current_token.span.start)
        op = super().parse_operation()
        op.location = location_attribute(start)
        return op

    def _parse_tensor_literal_element(self) -> Parser._TensorLiteralElement:
        element = super()._parse_tensor_literal_element()
        if element.span.text[:2].lower() == "0x" and isinstance(element.value, int):
            self._hexadecimal.append((self._literals, element.value))
        self._literals += 1
        return element

    def parse_dense_int_or_fp_elements_attr(
        self, type: builtin.RankedStructure[builtin.AnyDenseElement] | None
    ) -> DenseIntOrFPElementsAttr:
        """Parses a dense tensor.

        A hexadecimal literal in a tensor of floats gives the float's bits. xDSL takes it for the value.
        """
        self._hexadecimal, self._literals = [], 0
        attribute = super().parse_dense_int_or_fp_elements_attr(type)
        if not self._hexadecimal or (dtype := dtype_of(attribute.type)).kind != "f":
            return attribute
        bits = np.frombuffer(attribute.data.data, f"u{dtype.itemsize}").copy()
        for number, value in self._hexadecimal:
            bits[number if self._literals > 1 else slice(None)] = value
        return DenseIntOrFPElementsAttr(attribute.type, builtin.BytesAttr(bits.tobytes()))


def _verify(module: ModuleOp, ctx: Context) -> None:
    """Verifies op by op, so that a fault has a line."""
    defined: set[SSAValue] = set()
    for op in module.walk(region_first=True):
        try:
            if op.parent is not None:
                defined.update(op.parent.args)
            for value in (*op.operands, *op.results, *(arg for r in op.regions for b in r.blocks for arg in b.args)):
                _verify_type(plain_type(value.type))
            if any(isinstance(operand.owner, Operation) and operand not in defined for operand in op.operands):
                raise SourceError("this uses a value before it is defined", _CORRECT_IT)
            if any(len(region.blocks) > 1 for region in op.regions):
                raise UnsupportedError("a region with several blocks is not supported", "Write straight-line code.")
            if isinstance(op, arith.ConstantOp) and isinstance(op.value, DenseResourceAttr):
                op.properties["value"] = _load_resource(op.value, ctx)
            op.verify(verify_nested_ops=False)
            if isinstance(op, Loop | Branch):
                verify_yields(op)
            defined.update(op.results)
        except Error as error:
            error.locate(location_of(op))
            raise
        except Exception as error:
            raise SourceError(f"{op.name} is not valid: {_first_line(error)}", _CORRECT_IT, location_of(op)) from None


def _verify_type(type: Attribute) -> None:
    if type.name.partition(".")[0] in VECTOR_DIALECTS:
        return
    dtype_of(type)
    if any(size < 1 for size in shape_of(type)):
        raise UnsupportedError(f"{type} is dynamic or empty", "Give every axis a fixed size of at least 1.")


def _load_resource(attribute: DenseResourceAttr, ctx: Context) -> Attribute:
    resources = ctx.get_dialect("builtin").get_interface(OpAsmDialectInterface)
    assert resources and isa(attribute.type, TensorType)
    blob = resources.lookup(attribute.resource_handle.data)
    if not blob:
        raise SourceError(f"the file lacks the resource {attribute.resource_handle}", "Export it with its weights.")
    # The first four bytes give the alignment.
    values = np.frombuffer(bytes.fromhex(blob[2:])[4:], dtype_of(attribute.type))
    constant: Attribute = to_attribute(values.reshape(shape_of(attribute.type)), attribute.type)
    return constant


def _first_line(error: Exception) -> str:
    return next((line for line in str(error).splitlines() if line.strip()), type(error).__name__)[:300]
