"""Finds the factors of products that vary from call to call. They are what magnifies noise and other errors."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from slotwise.compiler.ir.building.builder import FREE_CASTS
from slotwise.compiler.ir.building.folding import constant_of
from slotwise.compiler.ir.dialects.arith import MULTIPLICATIONS
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import size_of


def variable_factors(op: Operation) -> Sequence[SSAValue]:
    """Returns the two factors of a product, if neither is a constant."""
    multiplies = isinstance(op, ContractOp) or op.name in MULTIPLICATIONS
    is_variable = multiplies and len(op.operands) == 2 and all(constant_of(each) is None for each in op.operands)
    return op.operands if is_variable else ()


def find_origin(value: SSAValue) -> SSAValue:
    """Returns the value that this one comes from by casts, rearrangements and broadcasts alone."""
    while isinstance(op := value.owner, Operation) and len(op.operands) == 1:
        spreads = isinstance(op, GatherOp) and op.index.size >= size_of(op.operands[0].type)
        if not (spreads or op.name in FREE_CASTS):
            break
        value = op.operands[0]
    return value
