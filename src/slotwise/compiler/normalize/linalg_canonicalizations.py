"""Simplifies `linalg` ops while they are still `linalg`.

A transpose, broadcast or fill of a constant becomes a constant. A product with a transposed matrix swaps `matvec` and
`vecmat` and reads the matrix as it was. A `map` of one op becomes that op on tensors.
"""

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from slotwise.base.arrays import widen
from slotwise.compiler.ir.building.folding import constant_of, constant_op, remove_dead
from slotwise.compiler.ir.dialects.functions import functions
from slotwise.compiler.ir.dialects.linalg import OPS, StructuredOp
from slotwise.compiler.ir.dialects.values import shape_of, to_integers, wrap_values
from slotwise.compiler.ir.evaluate.elementwise import is_elementwise
from slotwise.compiler.ir.evaluate.interpreter import evaluate_op


@dataclass(frozen=True)
class LinalgCanonicalizations(ModulePass):
    name = "linalg-canonicalizations"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            for each in [inner for inner in function.walk() if isinstance(inner, StructuredOp)]:
                if simpler := _fold_constant(each) or _absorb_transpose(each) or _lower_single_op_map(each):
                    simpler.location = each.location
                    Rewriter.replace_op(each, simpler)
            remove_dead(function.body.block)


def _fold_constant(op: StructuredOp) -> Operation | None:
    if op.kind not in ("transpose", "broadcast", "fill") or (values := constant_of(op.inputs[0])) is None:
        return None
    type = op.outputs[0].type
    return constant_op(evaluate_op(op, [widen(values), wrap_values(np.zeros(shape_of(type)), type)])[0], type)


def _absorb_transpose(op: StructuredOp) -> Operation | None:
    if op.kind not in ("matvec", "vecmat") or op.indexing_maps is not None:
        return None
    matrix, vector = op.inputs if op.kind == "matvec" else op.inputs[::-1]
    transpose = matrix.owner
    if not isinstance(transpose, OPS["transpose"]) or to_integers(transpose.properties["permutation"]) != (1, 0):
        return None
    if op.kind == "matvec":
        return op.recast("vecmat", [vector, *transpose.inputs, *op.inits])
    return op.recast("matvec", [*transpose.inputs, vector, *op.inits])


def _lower_single_op_map(op: StructuredOp) -> Operation | None:
    if op.kind != "map" or len((body := op.payload()).ops) != 2:
        return None
    scalar, end = body.ops
    tensors: dict[SSAValue, SSAValue] = dict(zip(body.args, op.inputs, strict=False))
    if not is_elementwise(scalar) or end.operands[:] != scalar.results[:] or not set(scalar.operands) <= tensors.keys():
        return None
    return type(scalar).create(
        operands=[tensors[operand] for operand in scalar.operands],
        result_types=op.result_types,
        properties=scalar.properties,
        attributes=op.attributes | scalar.attributes,
    )
