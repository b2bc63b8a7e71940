"""Simplifies single ops, as each is built and in the `canonicalize` pass, and erases dead ones."""

from __future__ import annotations

import numpy as np
from xdsl.dialects import arith, tensor
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.traits import IsTerminator

from slotwise.base.arrays import Array, element_numbers, take, widen
from slotwise.compiler.ir.dialects.arith import MULTIPLICATIONS
from slotwise.compiler.ir.dialects.nonlinear import OpaqueOp
from slotwise.compiler.ir.dialects.tensor_ext import AssignLayoutOp, ContractOp, GatherOp, RotateOp, SortOp
from slotwise.compiler.ir.dialects.values import shape_of, size_of, to_array, to_attribute
from slotwise.compiler.ir.evaluate.elementwise import is_elementwise
from slotwise.compiler.ir.evaluate.interpreter import evaluate_op
from slotwise.compiler.ir.evaluate.movement import DATA_OPERANDS

# For each op: the operands that make no difference when they hold the given value.
_NEUTRAL = {
    **dict.fromkeys(("arith.addi", "arith.addf"), (0, (0, 1))),
    **dict.fromkeys(("arith.subi", "arith.subf"), (0, (1,))),
    **dict.fromkeys(("arith.muli", "arith.mulf"), (1, (0, 1))),
    "arith.divf": (1, (1,)),
}
_RESHAPES = (tensor.CastOp, tensor.CollapseShapeOp, tensor.ExpandShapeOp)


def constant_of(value: SSAValue) -> Array | None:
    """Returns the value, if it is a constant."""
    return to_array(value.owner.value) if isinstance(value.owner, arith.ConstantOp) else None


def uniform_value_of(value: SSAValue) -> float | None:
    """Returns the number that a constant holds throughout, if there is one."""
    constant = constant_of(value)
    return None if constant is None or (constant != constant.flat[0]).any() else constant.flat[0].item()


def constant_op(values: Array, type: Attribute) -> arith.ConstantOp:
    return arith.ConstantOp(to_attribute(values, type), type)


def simplify_op(op: Operation) -> SSAValue | Operation | None:
    """Returns an existing value or a new op that can stand for the op's one result, or None if none is simpler."""
    foldable = is_elementwise(op) or op.name in DATA_OPERANDS or isinstance(op, ContractOp | SortOp | tensor.DimOp)
    if not foldable or isinstance(op, AssignLayoutOp | OpaqueOp):
        return None
    type = op.results[0].type
    constants = [constant_of(operand) for operand in op.operands]
    if all(constant is not None for constant in constants):
        operands = [widen(constant) for constant in constants if constant is not None]
        return constant_op(evaluate_op(op, operands)[0], type)
    if (op.name in MULTIPLICATIONS or isinstance(op, ContractOp)) and any(_is_splat(c, 0) for c in constants):
        return constant_op(np.zeros(()), type)
    if op.name in _NEUTRAL:
        neutral, places = _NEUTRAL[op.name]
        return next((op.operands[1 - place] for place in places if _is_splat(constants[place], neutral)), None)
    if isinstance(op, RotateOp) and constants[1] is not None and not int(constants[1]) % shape_of(type)[-1]:
        return op.tensor
    if isinstance(op, _RESHAPES):
        source = op.operands[0]
        while source.type != type and isinstance(source.owner, _RESHAPES):
            source = source.owner.operands[0]
        return source if source.type == type else None
    return _simplify_gather(op) if isinstance(op, GatherOp) else None


def remove_dead(block: Block) -> None:
    """Erases the ops whose results are not used. No op with results has a side effect."""
    for op in reversed(list(block.ops)):
        if op.results and not op.has_trait(IsTerminator) and not any(result.first_use for result in op.results):
            block.erase_op(op)
        else:
            for region in op.regions:
                for inner in region.blocks:
                    remove_dead(inner)


def _is_splat(constant: Array | None, value: int) -> bool:
    return constant is not None and constant.flat[0] == value and bool((constant == value).all())


def _simplify_gather(op: GatherOp) -> SSAValue | Operation | None:
    """Reads through other gathers, and drops operands that are repeated, zero or never read."""
    starts: dict[SSAValue, int] = {}
    total = 0

    def number_elements(value: SSAValue) -> Array:
        nonlocal total
        if isinstance(inner := value.owner, GatherOp):
            return take(np.concatenate([*map(number_elements, inner.sources)]), inner.index.ravel(), -1)
        if _is_splat(constant := constant_of(value), 0) and not np.signbit(np.asarray(constant)).any():
            return np.full(size_of(value.type), -1)
        if value not in starts:
            starts[value], total = total, total + size_of(value.type)
        return element_numbers((size_of(value.type),), starts[value])

    if len(op.sources) == 1 and not isinstance(op.sources[0].owner, GatherOp | arith.ConstantOp):
        index, keeps_type = op.index.ravel(), op.sources[0].type == op.result.type
        if index.max() >= 0:
            return op.sources[0] if keeps_type and (index == np.arange(len(index), dtype=index.dtype)).all() else None
    index = number_elements(op.result).reshape(shape_of(op.result.type))
    firsts, sizes = np.array([*starts.values()], np.int64), np.array([size_of(each.type) for each in starts], np.int64)
    owners = np.searchsorted(firsts, index, side="right") - 1
    read = np.bincount(owners[index >= 0], minlength=len(starts)) > 0
    sources = [value for value, wanted in zip(starts, read, strict=True) if wanted]
    if not sources:
        return constant_op(np.zeros(()), op.result.type)
    index = index - take(np.cumsum(sizes * ~read), owners)
    if [source.type for source in sources] == [op.result.type] and (index == element_numbers(index.shape)).all():
        return sources[0]
    return None if sources == list(op.sources) else GatherOp(sources, index, op.result.type)
