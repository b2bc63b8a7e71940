"""Moves a constant float factor on to the weights that read its product, so that it takes no level of its own.

The division of an average pool and the scaling of an input are the usual cases. Unlike `merge-linear-maps` it leaves
each contract its shape, and so works at any size.
"""

from __future__ import annotations

import numpy as np
from xdsl.dialects.builtin import f64
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.base.arrays import Array, element_numbers
from slotwise.compiler.analysis.linear_ops import takes_level
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.building.folding import constant_of
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import element_of, location_of, shape_of
from slotwise.compiler.normalize.fold_factors import FLOAT_CASTS, Scaling

_MAX_FACTOR = 2.0**10  # the values on the way are larger by as much as the factor is small, which costs precision
_ANY_FACTOR = np.nan  # the factor of an element that is zero


def defer_factors(block: Block, secrets: set[SSAValue]) -> bool:
    """Moves the block's factors, in place, and returns whether there were any. `secrets` gains the new values."""
    changed = False
    for op in [op for op in block.ops if op.name == "arith.mulf" and op.results[0] in secrets]:
        value, constant = op.operands if op.operands[0] in secrets else reversed(op.operands)
        if (factor := constant_of(constant)) is None or not takes_level(op, secrets):
            continue
        sizes = np.abs(factor := factor.astype(float))
        if (
            sizes.min() >= 1 / _MAX_FACTOR
            and sizes.max() <= _MAX_FACTOR
            and (scalings := _find_absorbing_contracts(op.results[0], factor, secrets))
        ):
            Rewriter.replace_op(op, [], [value])
            for scaling in scalings:
                _apply_scaling(scaling, secrets)
            changed = True
    return changed


def can_defer(value: SSAValue, factor: Array, secrets: set[SSAValue]) -> bool:
    """Tells whether later weights could take a factor on the value that varies as this one does."""
    return bool(_find_absorbing_contracts(value, factor, secrets))


def _find_absorbing_contracts(start: SSAValue, factor: Array, secrets: set[SSAValue]) -> list[Scaling] | None:
    """Returns a scaling for each contract that absorbs the factor, or None if the value leads anywhere else."""
    scalings, stack = [], [(start, factor)]
    while stack:
        value, factor = stack.pop()
        for op in (use.operation for use in value.uses):
            if isinstance(op, ContractOp) and len(op.factors) == 2:
                if (scaling := _absorb_factor(op, value, factor, secrets)) is None:
                    return None
                scalings.append(scaling)
            elif (propagated := _propagate_factor(op, factor)) is not None:
                stack.append((op.results[0], propagated))
            else:
                return None
    return scalings


def _propagate_factor(op: Operation, factor: Array) -> Array | None:
    """Returns the factor on the op's result, if it only moves or adds up the elements of one operand."""
    if isinstance(op, GatherOp) and len(op.sources) == 1:
        return np.where(op.index >= 0, factor.ravel()[op.index], _ANY_FACTOR)
    if isinstance(op, ContractOp):
        return _project_factor(factor, op.labels[0], list(range(len(shape_of(op.result.type)))), op)
    return factor if op.name in FLOAT_CASTS else None


def _absorb_factor(op: ContractOp, value: SSAValue, factor: Array, secrets: set[SSAValue]) -> Scaling | None:
    position = op.operands.index(value)
    weights = op.operands[1 - position]
    if constant_of(weights) is None or not takes_level(op, secrets):
        return None
    if (spread := _project_factor(factor, op.labels[position], op.labels[1 - position], op)) is None:
        return None
    spread = np.nan_to_num(spread, nan=1.0)
    return Scaling(op.result, spread, (Scaling(weights, spread),))


def _project_factor(factor: Array, labels: list[int], wanted: list[int], op: ContractOp) -> Array | None:
    """Returns the factor along the wanted loops, unless it varies along another."""
    others = tuple(axis for axis, label in enumerate(labels) if label not in wanted)
    least, most = (extreme.reduce(factor, others, keepdims=True) for extreme in (np.fmin, np.fmax))
    if len(set(labels)) < len(labels) or not np.array_equal(least, most, equal_nan=True):
        return None
    shape = tuple(op.sizes[label] for label in wanted)
    grid = dict(zip(wanted, np.indices(shape, sparse=True), strict=True))
    return np.broadcast_to(least[tuple(grid.get(label, 0) for label in labels)], shape)


def _apply_scaling(scaling: Scaling, secrets: set[SSAValue]) -> None:
    old, op, builder = scaling.value, scaling.value.owner, TensorBuilder(Block(), secrets)
    assert isinstance(op, Operation)
    builder.location = location_of(op)
    new = scaling.build(builder)
    if (element := element_of(old.type)) != f64:
        new = builder.elementwise("arith.truncf", [new], element)
    new = builder.gather([new], element_numbers(shape_of(old.type)), old.type)
    secrets |= builder.secrets
    Rewriter.inline_block(builder.block, InsertPoint.before(op))
    Rewriter.replace_op(op, [], [new])
