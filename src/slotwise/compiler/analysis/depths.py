"""Follows the products of a function in normal form, as far as no layout changes them."""

from __future__ import annotations

from xdsl.ir import Block, Operation, SSAValue

from slotwise.compiler.analysis.linear_ops import count_levels, takes_level
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp


def remaining_depths(block: Block, secrets: set[SSAValue]) -> dict[SSAValue, int]:
    """Returns, for each secret value, the most products after it that no layout can avoid."""
    remaining = dict.fromkeys(secrets, 0)
    for op in reversed(block.ops):
        for operand in secrets.intersection(op.operands) if op.results else ():
            remaining[operand] = max(remaining[operand], remaining[op.results[0]] + count_levels(op, secrets))
    return remaining


def find_relinearized_products(block: Block, secrets: set[SSAValue]) -> set[Operation]:
    """Returns the products of two secrets that are relinearized. A sum of several needs it once, and a result never."""
    sums: dict[Operation, Operation] = {}  # the last op of the sum that each op is a term of
    for op in reversed(block.ops):
        user = op.results[0].get_user_of_unique_use() if op.results else None
        is_term = user and user.results and not (isinstance(user, GatherOp | ContractOp) or count_levels(user, secrets))
        sums[op] = sums[user] if user and is_term else op
    products = {
        sums[op]: op for op in block.ops if op.results and secrets.issuperset(op.operands) and takes_level(op, secrets)
    }
    return {op for last, op in products.items() if any(use.operation.results for use in last.results[0].uses)}
