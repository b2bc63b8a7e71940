"""Lowers upstream ops to the normal form: elementwise ops, `gather` and `contract`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects import arith, cf, tensor
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.base.arrays import element_numbers
from slotwise.compiler.ingest.deferred_ops import lower_deferred_ops
from slotwise.compiler.ingest.linalg_payload import BodyVectorizer, lower_structured
from slotwise.compiler.ingest.static_indices import require_static
from slotwise.compiler.ingest.wrap_generic import WrapGeneric
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.building.decisions import find_deciding_ops
from slotwise.compiler.ir.building.folding import remove_dead
from slotwise.compiler.ir.dialects import linalg
from slotwise.compiler.ir.dialects.control import Branch, IndexOp, Loop
from slotwise.compiler.ir.dialects.functions import (
    functions,
    locate_errors_at,
    only_generic,
    secret_arguments,
    terminator,
)
from slotwise.compiler.ir.dialects.interface import INTERFACE
from slotwise.compiler.ir.dialects.syntax import SEE_SUPPORTED
from slotwise.compiler.ir.dialects.tensor import GenerateOp
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp, SortOp
from slotwise.compiler.ir.dialects.values import element_of, location_of, shape_of, size_of, to_array
from slotwise.compiler.ir.evaluate.elementwise import is_elementwise
from slotwise.compiler.ir.evaluate.movement import DATA_OPERANDS, evaluate_movement, evaluate_pad
from slotwise.errors import Error, SourceError, UnsupportedError


@dataclass(frozen=True)
class ToTensorExt(ModulePass):
    name = "to-tensor-ext"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        WrapGeneric().apply(ctx, op)
        for function in functions(op):
            if INTERFACE in function.attributes:
                raise SourceError(
                    "this function is packed already",
                    "Run this pass before to-ciphertext-tensors.",
                    location_of(function),
                )
            wrapped = any(secret_arguments(function))
            _lower_region(only_generic(function).body if wrapped else function.body, secret=wrapped)


def lower_in_place(op: Operation) -> None:
    """Lowers one op, whatever the others around it are."""
    lowering = _Lowering(block := Block(), secret=False)
    try:
        results = lowering.restore_types(op.results, lowering.lower(op))
    except Error:
        block.erase(safe_erase=False)
        raise
    Rewriter.inline_block(block, InsertPoint.before(op))
    Rewriter.replace_op(op, [], results)


def _lower_region(region: Region, secret: bool) -> None:
    """Replaces a region's block with its lowered form."""
    old, block = region.block, Block(arg_types=region.block.arg_types)
    lowering = _Lowering(block, secret)
    lowering.lowered.update(zip(old.args, block.args, strict=True))
    remove_dead(old)
    *ops, end = old.ops
    for op in ops:
        lowering.lowered.update(zip(op.results, lowering.lower(op), strict=True))
    lowering.builder.location = location_of(end)
    results = lowering.restore_types(end.operands, [lowering.lowered.get(value, value) for value in end.operands])
    block.add_op(type(end).create(operands=results, location=end.location))
    region.erase_block(old, safe_erase=False)
    region.add_block(block)
    remove_dead(block)
    secrets = lowering.builder.secrets
    lower_deferred_ops(block, secrets, kept=find_deciding_ops(block, secrets))
    remove_dead(block)


class _Lowering:
    """Appends the normal form of ops to a block, and remembers what stands for each of their results."""

    def __init__(self, block: Block, secret: bool) -> None:
        self.builder = TensorBuilder(block, block.args if secret else ())
        self.lowered: dict[SSAValue, SSAValue] = {}

    def lower(self, op: Operation) -> list[SSAValue]:
        self.builder.location = location_of(op)
        with locate_errors_at(op):
            return self._lower(op)

    def restore_types(self, old: Sequence[SSAValue], new: Sequence[SSAValue]) -> list[SSAValue]:
        """Returns the new values, with the types of the old. The builder itself makes no tensors of rank 0."""
        pairs = zip(old, new, strict=True)
        return [self.builder.gather([value], element_numbers(shape_of(like.type)), like.type) for like, value in pairs]

    def _look_up(self, value: SSAValue) -> SSAValue:
        return self.builder.broadcast(self.lowered.get(value, value), shape_of(value.type))

    def _lower(self, op: Operation) -> list[SSAValue]:
        builder = self.builder
        if isinstance(op, linalg.StructuredOp):
            return lower_structured(builder, op, self._look_up)
        operands = [self._look_up(operand) for operand in op.operands]
        if is_elementwise(op):
            return [builder.elementwise(op.name, operands, element_of(op.results[0].type), op.properties)]
        if isinstance(op, GatherOp):
            return [builder.gather(operands, op.index)]
        if op.name in DATA_OPERANDS:
            data = operands[: DATA_OPERANDS[op.name]]
            starts = np.cumsum([0, *(size_of(value.type) for value in data)])
            numbers = [
                element_numbers(shape_of(value.type), start + 1) for value, start in zip(data, starts, strict=False)
            ]
            # Elements are numbered from 1, so that a zero from a gather ends as -1.
            return [
                builder.gather(data, evaluate_movement(op, [*numbers, *map(require_static, operands[len(data) :])]) - 1)
            ]
        match op:
            case arith.ConstantOp() if shape_of(op.result.type):
                return [builder.append(arith.ConstantOp(op.value))]  # which shares its elements
            case arith.ConstantOp():
                return [builder.constant(to_array(op.value), element_of(op.result.type))]
            case ContractOp():
                return [builder.contract(operands, op.labels, range(len(shape_of(op.result.type))))]
            case SortOp():
                return [builder.append(SortOp(operands[0], bool(op.indices)))]
            case tensor.EmptyOp():
                return [builder.constant(np.zeros(shape_of(op.tensor.type)), element_of(op.tensor.type))]
            case tensor.DimOp():
                shape, axis = shape_of(op.source.type), int(require_static(operands[1]))
                if not 0 <= axis < len(shape):
                    raise SourceError(f"{op.source.type} has no axis {axis}", "Ask for one of its axes.")
                return [builder.constant(np.asarray(shape[axis]), op.result.type)]
            case cf.AssertOp() if not builder.secrets:
                builder.block.add_op(op.clone({op.arg: operands[0]}))
                return []
            case GenerateOp():
                return [self._lower_generated(op)]
            case tensor.PadOp():
                border = element_numbers(shape_of(op.result.type))
                inside = element_numbers(shape_of(op.source.type), border.size)
                index = evaluate_pad(op, inside, [*map(require_static, operands[1:])], border)
                return [builder.gather([self._lower_generated(op), operands[0]], index)]
        if isinstance(op, Loop | Branch | IndexOp):
            raise UnsupportedError(f"this pass does not take {op.name}", "Run vectorize-loops first.")
        raise UnsupportedError(f"{op.name} is not supported", SEE_SUPPORTED)

    def _lower_generated(self, op: tensor.PadOp | GenerateOp) -> SSAValue:
        """Returns what the op's body yields at every index of its result."""
        shape, block = shape_of(op.result.type), op.region.block
        body = BodyVectorizer(self.builder, block, shape, self._look_up)
        body.tensors.update((index, body.counter(axis)) for axis, index in enumerate(block.args))
        return body.broadcast(body.vectorize(terminator(block).operands[0]), range(len(shape)))
