"""Finds the elements that no result depends on. Their slots may hold anything, which saves masks and rotations."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from slotwise.base.arrays import Array
from slotwise.compiler.ir.building.folding import constant_of
from slotwise.compiler.ir.dialects.arith import MULTIPLICATIONS
from slotwise.compiler.ir.dialects.functions import terminator
from slotwise.compiler.ir.dialects.tensor_ext import AssignLayoutOp, ContractOp, GatherOp, SortOp
from slotwise.compiler.ir.dialects.values import shape_of


def find_live_elements(block: Block, secrets: Collection[SSAValue]) -> dict[SSAValue, Array]:
    """Marks the elements that some result depends on, for each secret value of a block in normal form."""
    live = {value: np.ones(shape_of(value.type), bool) for value in terminator(block).operands}
    for op in reversed(block.ops):
        if op.results and op.results[0] in secrets:
            result_marks = live.setdefault(op.results[0], np.zeros(shape_of(op.results[0].type), bool))
            for operand, marks in zip(op.operands, _mark_operands(op, result_marks), strict=True):
                if operand in secrets:
                    live[operand] = live.get(operand, False) | marks
    return live


def _mark_operands(op: Operation, live: Array) -> list[Array]:
    """Marks the elements of each operand that the live elements of the op's result are computed from."""
    shapes = [shape_of(type) for type in op.operand_types]
    if isinstance(op, GatherOp):
        ends = np.cumsum([*map(math.prod, shapes)])
        read = np.zeros(ends[-1] + 1, bool)  # an index of -1 marks the last
        read[op.index[live]] = True
        return [marks.reshape(shape) for marks, shape in zip(np.split(read, ends), shapes, strict=False)]
    if isinstance(op, ContractOp | SortOp) or any(shape != live.shape for shape in shapes):
        return [np.ones(shape, bool) for shape in shapes]
    for operand in op.operands if op.name in MULTIPLICATIONS else ():
        if isinstance(operand.owner, AssignLayoutOp) and (factor := constant_of(operand.owner.value)) is not None:
            live = live & (factor != 0)
    return [live] * len(shapes)
