"""Writes `(table * query).sum(axis)` as the matrix product that it is, where the table is stored.

Only a contract of two secrets can have the diagonal kernel, which never broadcasts the query to the table's shape.
"""

from __future__ import annotations

from collections.abc import Collection

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from slotwise.compiler.ir.building.builder import FREE_CASTS
from slotwise.compiler.ir.dialects.arith import MULTIPLICATIONS
from slotwise.compiler.ir.dialects.functions import dependents
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import element_of, shape_of, shaped_type


def fuse_table_products(block: Block, tables: Collection[SSAValue], secrets: Collection[SSAValue]) -> None:
    """Rewrites a traced block in place, given its stored and its secret arguments. It may leave dead ops."""
    for op in [op for op in block.ops if tables and isinstance(op, ContractOp) and len(op.factors) == 1]:
        product, (labels,) = op.factors[0].owner, op.labels
        if not (isinstance(product, Operation) and product.name in MULTIPLICATIONS):
            continue
        table, query = sorted(product.operands, key=lambda value: _skip_casts(value) not in tables)
        if _skip_casts(table) not in tables or not isinstance(gather := query.owner, GatherOp):
            continue
        index = gather.index
        varying = [axis for axis in range(index.ndim) if (index != index.take([0], axis)).any()]
        if len(varying) < index.ndim and product.results[0].has_one_use() and query in dependents(secrets):
            index = index[tuple(slice(None) if axis in varying else 0 for axis in range(index.ndim))]
            narrow = GatherOp(gather.sources, index, shaped_type(index.shape, element_of(query.type)))
            factors, kept = [table, narrow.result], range(len(shape_of(op.result.type)))
            fused = ContractOp(factors, [labels, [labels[axis] for axis in varying]], kept)
            narrow.location = fused.location = op.location
            Rewriter.replace_op(op, [narrow, fused])


def _skip_casts(value: SSAValue) -> SSAValue:
    while isinstance(value.owner, Operation) and value.owner.name in FREE_CASTS:
        value = value.owner.operands[0]
    return value
