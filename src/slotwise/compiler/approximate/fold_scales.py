"""Moves the factor that brings a polynomial's argument between -1 and 1 into earlier weights, which saves its level."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection

import numpy as np
from xdsl.dialects.builtin import FloatAttr, f64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from slotwise.compiler.analysis.linear_ops import count_levels
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.building.folding import constant_of, remove_dead
from slotwise.compiler.ir.dialects.functions import inner_arguments, kept_arguments, only_generic, secret_values
from slotwise.compiler.ir.dialects.nonlinear import PolynomialOp
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import element_of, location_of, shape_of
from slotwise.compiler.normalize.fold_factors import find_free_scaling

_MAX_DISTANCE = 4  # sums between a polynomial and the weights
# One ciphertext holds so many pairs, in the ring that so deep a polynomial needs. Several would share a broadcast.
_MOST_PAIRS, _LEAST_PAIRS_DEPTH = 1 << 14, 9
_LARGE_TABLE = 1 << 20  # elements, whose product by diagonals leaves no junk to mask
_SUMS = ("arith.addf", "arith.subf")


def fold_scales(function: FuncOp) -> None:
    """Takes the scale out of each polynomial that has weights before it, in place. Each stays the same op."""
    block, builder = only_generic(function).body.block, TensorBuilder(Block(), secret_values(function))
    depths: dict[SSAValue, int] = {}
    stored = {inner_arguments(function)[number] for number in kept_arguments(function)}

    def record_depth(op: Operation) -> None:
        if builder.secrets.intersection(op.results):
            depths[op.results[0]] = max(depths.get(value, 0) for value in op.operands) + count_levels(
                op, builder.secrets
            )

    def scale_value(value: SSAValue, factor: float, depth: int, distance: int) -> SSAValue | None:
        """Returns `factor * value`, if that adds no depth.

        A term that is less deep than the sum, as a residual is, has a level to spare.
        """
        if scaling := find_free_scaling(Counter([value]), np.asarray(factor), builder.secrets):
            return scaling.build(builder)
        if value not in builder.secrets or depths.get(value, 0) < depth:
            return builder.arithmetic("mul", value, builder.constant(np.asarray(factor), f64))
        if scaled := _scale_query(builder, value, factor, stored):
            return scaled
        if distance and isinstance(op := value.owner, Operation) and op.name in _SUMS and value.has_one_use():
            terms = [term for operand in op.operands if (term := scale_value(operand, factor, depth, distance - 1))]
            return builder.elementwise(op.name, terms) if len(terms) == 2 else None
        return None

    for op in list(block.ops):
        record_depth(op)
        if isinstance(op, PolynomialOp) and op.approximant.scale % 1:
            builder.block, builder.location = Block(), location_of(op)
            scale, is_deep = op.approximant.scale, op.approximant.depth >= _LEAST_PAIRS_DEPTH
            pairs = _scale_pairs(builder, op.value, scale) if is_deep else None
            if argument := pairs or scale_value(op.value, scale, depths.get(op.value, 0), _MAX_DISTANCE):
                op.operands, op.scale = [argument], FloatAttr(1.0, f64)
                for each in (*builder.block.ops, op):
                    record_depth(each)
                Rewriter.inline_block(builder.block, InsertPoint.before(op))
                remove_dead(block)
            else:
                builder.block.erase(safe_erase=False)


def _scale_query(
    builder: TensorBuilder, value: SSAValue, factor: float, stored: Collection[SSAValue]
) -> SSAValue | None:
    """Returns `factor * value`, if the value is a large stored table times a smaller secret, which takes the factor.

    The depth stays the same, but the table is then stored and multiplied one level lower.
    """
    if not isinstance(op := _find_sole_source(value, ContractOp.name), ContractOp) or len(op.factors) < 2:
        return None
    query, table = sorted(op.factors, key=_count_elements)
    source = table.owner.sources[0] if isinstance(table.owner, GatherOp) else table
    is_large = _count_elements(table) >= _LARGE_TABLE and _count_elements(query) < _count_elements(value)
    if not (is_large and source in stored and query in builder.secrets and element_of(value.type) == f64):
        return None
    scaled = builder.arithmetic("mul", query, builder.constant(np.asarray(factor), f64))
    factors = [scaled if each is query else each for each in op.factors]
    return builder.contract(factors, op.labels, range(len(shape_of(value.type))))


def _count_elements(value: SSAValue) -> int:
    return math.prod(shape_of(value.type))


def _scale_pairs(builder: TensorBuilder, value: SSAValue, factor: float) -> SSAValue | None:
    """Returns `factor * value` as one linear map, if the value is a difference of two broadcasts of one secret.

    One of the two crosses the secret's layout, and the masks which that takes can be the weights. The difference may
    already have been multiplied by a constant.
    """
    product, constant = _find_sole_source(value, "arith.mulf"), None
    if product and (constant := constant_of(product.operands[1])) is not None:
        value = product.operands[0]
    if not (difference := _find_sole_source(value, "arith.subf")):
        return None
    a, b = (_find_sole_source(operand, GatherOp.name) for operand in difference.operands)
    if not (isinstance(a, GatherOp) and isinstance(b, GatherOp) and [*a.sources] == [b.sources[0]] == [*b.sources]):
        return None
    if not _count_elements(a.sources[0]) < a.index.size <= _MOST_PAIRS:
        return None
    weights = np.full(a.index.shape, factor) * (1 if constant is None else constant)
    factors = [
        builder.gather(a.sources, np.stack([a.index, b.index], -1)),
        builder.constant(np.stack([weights, -weights], -1), f64),
    ]
    return builder.contract(factors, [range(weights.ndim + 1)] * 2, range(weights.ndim))


def _find_sole_source(value: SSAValue, name: str) -> Operation | None:
    """Returns the op that gives the value, if it has this name and the value has one reader."""
    op = value.owner
    return op if isinstance(op, Operation) and op.name == name and value.has_one_use() else None
