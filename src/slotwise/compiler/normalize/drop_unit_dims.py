"""Turns a matrix product with a unit side into `matvec` or `vecmat`, and a batch of one into `matmul`.

The operands pass through `collapse_shape` and the result through `expand_shape`, which cost nothing in the end.
"""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ArrayAttr, IntegerAttr, ModuleOp, TensorType
from xdsl.dialects.tensor import CollapseShapeOp, ExpandShapeOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter
from xdsl.utils.hints import isa

from slotwise.compiler.ir.dialects.linalg import StructuredOp
from slotwise.compiler.ir.dialects.linalg_named import CONTRACTIONS, contraction_maps
from slotwise.compiler.ir.dialects.values import element_of, shape_of

# For each op, a loop that may have one trip and the op that remains without it.
_LOWER_RANK_OPS = {"batch_matmul": (("b", "matmul"),), "matmul": (("m", "vecmat"), ("n", "matvec"))}


@dataclass(frozen=True)
class DropUnitDims(ModulePass):
    name = "drop-unit-dims"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for each in list(op.walk()):
            product: Operation | None = each
            while isinstance(product, StructuredOp) and product.kind in _LOWER_RANK_OPS:
                product = _drop_unit_loop(product)


def _drop_unit_loop(op: StructuredOp) -> StructuredOp | None:
    signature = CONTRACTIONS[op.kind]
    if op.maps() != contraction_maps(signature):
        return None
    axes = signature.replace("->", ",").split(",")
    result = op.outputs[0]
    for loop, kind in _LOWER_RANK_OPS[op.kind]:
        if shape_of(result.type)[axes[-1].index(loop)] != 1:
            continue
        collapses = {i: _collapse(op.operands[i], loops.index(loop)) for i, loops in enumerate(axes) if loop in loops}
        operands = [collapses[i].result if i in collapses else operand for i, operand in enumerate(op.operands)]
        smaller = op.recast(kind, operands)
        assert isa(result.type, TensorType)
        expand = ExpandShapeOp(smaller, [], collapses[2].reassociation, shape_of(result.type), result.type)
        replacement = [*collapses.values(), smaller, expand]
        for new in replacement:
            new.location = op.location
        Rewriter.replace_op(op, replacement)
        return smaller
    return None


def _collapse(value: SSAValue, unit: int) -> CollapseShapeOp:
    shape = shape_of(value.type)
    groups = [[axis] for axis in range(len(shape)) if axis != unit]
    groups[max(unit - 1, 0)].append(unit)
    reassociation = ArrayAttr(ArrayAttr(IntegerAttr(axis, 64) for axis in sorted(group)) for group in groups)
    type = TensorType(element_of(value.type), shape[:unit] + shape[unit + 1 :])
    return CollapseShapeOp.create(operands=[value], result_types=[type], properties={"reassociation": reassociation})
