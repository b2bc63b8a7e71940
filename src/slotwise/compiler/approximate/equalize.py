"""Brings the elements under a root, a power, a division or a logarithm to one size, by the samples.

The columns of a table may differ a million times, and no polynomial spans that. But `sqrt(x)` is
`sqrt(x / size) * sqrt(size)`, with a size for each element.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import f64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.base.arrays import Array
from slotwise.compiler.analysis.ranges import Arguments
from slotwise.compiler.approximate.expressions import Expression
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.building.folding import remove_dead, uniform_value_of
from slotwise.compiler.ir.dialects.functions import only_generic, secret_values
from slotwise.compiler.ir.dialects.values import element_of, location_of
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from slotwise.compiler.normalize.fold_factors import cast_to_f64

# For each op: its variable's place among the operands, and how a factor on that comes out of it.
_SCALING = {
    **dict.fromkeys(("math.sqrt", "math.rsqrt", "math.cbrt", "math.powf", "math.fpowi"), (0, "mul")),
    **dict.fromkeys(("math.log", "math.log2", "math.log10"), (0, "add")),
    "arith.divf": (1, "mul"),
}
_MAX_SIZE_RATIO = 16.0


def equalize(function: FuncOp, samples: Sequence[Arguments]) -> bool:
    """Rescales the elements in place, once divisors are separated. Returns whether any were unequal."""
    block, builder = only_generic(function).body.block, TensorBuilder(Block(), secret_values(function))
    variables = {
        op: op.operands[_SCALING[op.name][0]]
        for op in block.ops
        if op.name in _SCALING and sum(uniform_value_of(operand) is None for operand in op.operands) == 1
    }
    sizes: dict[SSAValue, Array] = dict.fromkeys(builder.secrets.intersection(variables.values()), np.zeros(()))

    def record_size(value: SSAValue, array: Array) -> None:
        if value in sizes:
            sizes[value] = np.maximum(sizes[value], np.abs(array))

    for sample in samples if sizes else ():
        arguments: dict[SSAValue, Array] = dict(zip(function.args, sample, strict=True))
        for outer, inner in zip(only_generic(function).inputs, block.args, strict=True):
            record_size(inner, arguments[outer])
        evaluate(function, sample, record_size)
    changed = False
    for op, variable in reversed(variables.items()):
        size = sizes.get(variable, np.zeros(()))
        least = size[size > 0].min(initial=np.inf)
        if not (np.isfinite(size).all() and size.max() > _MAX_SIZE_RATIO * least):
            continue
        size, changed = np.maximum(size, least), True
        builder.block, builder.location = Block(), location_of(op)
        scaled = builder.arithmetic("mul", cast_to_f64(builder, variable), builder.constant(1 / size, f64))
        operands = [
            scaled if each is variable else builder.constant(np.asarray(uniform_value_of(each)), f64)
            for each in op.operands
        ]
        outside = builder.constant(Expression([op], variable)(size), f64)
        value = builder.elementwise(op.name.replace("fpowi", "powf"), operands)
        value = builder.arithmetic(_SCALING[op.name][1], value, outside)
        if (element := element_of(op.results[0].type)) != f64:
            value = builder.elementwise("arith.truncf", [value], element)
        Rewriter.inline_block(builder.block, InsertPoint.before(op))
        op.results[0].replace_all_uses_with(value)
    remove_dead(block)
    return changed
