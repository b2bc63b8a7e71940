"""Tells the floats that come from integers, and finds the ops that compare or round them.

Such a *decision* can be made exactly, but only if the last bit of its operand is still NumPy's. So the ops that lead to
one are kept as they were written, until `approximate` has replaced it.
"""

from __future__ import annotations

from collections.abc import Collection

from xdsl.ir import Block, Operation, SSAValue

from slotwise.compiler.ir.dialects.arith import CmpfOp
from slotwise.compiler.ir.dialects.nonlinear import BeatsOp
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp
from slotwise.compiler.ir.dialects.values import is_float
from slotwise.compiler.ir.evaluate.elementwise import ROUNDINGS


def comes_from_integers(*values: SSAValue) -> bool:
    """Tells whether the values depend on no float argument, except by way of integers."""
    stack, seen = list(values), set()
    while stack:
        if (value := stack.pop()) not in seen and is_float(value.type):
            if isinstance(value.owner, Block):
                return False
            seen.add(value)
            stack += value.owner.operands
    return True


def find_decisions(block: Block, secrets: Collection[SSAValue]) -> list[Operation]:
    """Returns the comparisons and roundings of secret floats that come from integers, in order."""
    found = [op for op in block.ops if isinstance(op, CmpfOp | BeatsOp) or op.name in ROUNDINGS]
    return [
        op
        for op in found
        if op.results[0] in secrets and is_float(op.operands[0].type) and comes_from_integers(*op.operands)
    ]


def find_deciding_ops(block: Block, secrets: Collection[SSAValue]) -> set[Operation]:
    """Returns the float ops that lead to a decision. Those before a sum of many terms are left out."""
    found: set[Operation] = set()
    stack = [operand for op in find_decisions(block, secrets) for operand in op.operands]
    while stack:
        op = (value := stack.pop()).owner
        if isinstance(op, Operation) and not isinstance(op, ContractOp) and op not in found and is_float(value.type):
            found.add(op)
            stack += op.operands
    return found
