"""Bounds the Euclidean norm of each value that is an affine function of the arguments, given the arguments' norms.

For a layer of n inputs that is far tighter than intervals, which take every output at its worst at once and so lose a
factor of sqrt(n).
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from slotwise.base.arrays import peak
from slotwise.compiler.ir.building.builder import FREE_CASTS
from slotwise.compiler.ir.building.folding import constant_of
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import shape_of


def bound_norms(block: Block, arguments: Mapping[SSAValue, float]) -> dict[SSAValue, float]:
    """Returns a bound for the arguments, the constants, and the values that are affine in them."""
    norms = dict(arguments)
    for op in list(block.ops)[:-1]:
        if (constant := constant_of(op.results[0])) is not None:
            norms[op.results[0]] = float(np.linalg.norm(constant.astype(float, copy=False).ravel()))
        elif all(operand in norms for operand in op.operands) and (norm := _bound_norm(op, norms)) is not None:
            norms[op.results[0]] = norm
    return norms


def _bound_norm(op: Operation, norms: Mapping[SSAValue, float]) -> float | None:
    if isinstance(op, GatherOp):
        copies = np.bincount(op.index[op.index >= 0]).max(initial=0)
        return math.sqrt(copies) * math.hypot(*(norms[source] for source in op.sources))
    if op.name in (*FREE_CASTS, "arith.negf", "arith.addf", "arith.subf"):
        return sum(norms[operand] for operand in op.operands)
    if len(op.operands) != 2:
        return None
    for place, (weights, value) in enumerate((op.operands, op.operands[::-1])):
        if (constant := constant_of(weights)) is not None and op.name == "arith.mulf":
            return peak(constant) * norms[value]
        if constant is not None and isinstance(op, ContractOp):
            labels, others, kept = op.labels[place], op.labels[1 - place], len(shape_of(op.result.type))
            if any(label >= kept and label not in labels for label in others):
                return None
            rows = [axis for axis, label in enumerate(labels) if label < kept and label not in others]
            matrix = np.moveaxis(constant, rows, range(len(rows))).reshape(
                math.prod(constant.shape[a] for a in rows), -1
            )
            shared = math.prod(op.sizes[label] for label in labels if label >= kept and label not in others)
            return float(np.linalg.norm(matrix.astype(float), 2)) * math.sqrt(shared) * norms[value]
    return None
