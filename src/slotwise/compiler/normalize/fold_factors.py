"""Moves a constant float factor back to weights that take a level anyway, so that it takes none of its own.

Unlike `merge-linear-maps` it passes through products and sums of secrets: `c * (W @ x + b) ** 2` becomes
`((r * W) @ x + r * b) ** 2`, where `r * r` is `c`. Only values that nothing else reads are changed.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from itertools import islice

import numpy as np
from xdsl.dialects.builtin import f64
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array, peak
from slotwise.compiler.analysis.linear_ops import takes_level
from slotwise.compiler.ir.building.builder import TensorBuilder
from slotwise.compiler.ir.building.folding import constant_of
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import element_of, location_of, shape_of

FLOAT_CASTS = ("arith.extf", "arith.truncf")
_MAX_DISTANCE = 24  # ops between a factor and its weights. It bounds the recursion, and how often an op is visited.
_MAX_FACTOR = 2.0**20  # CKKS is fixed point: each bit by which a gathered factor is far from 1 costs a bit of precision


@dataclass(frozen=True, eq=False)
class Scaling:
    """How to get `factor * value`: in the clear, or by the value's own op on scaled operands."""

    value: SSAValue
    factor: Array
    operands: tuple[Scaling, ...] = ()

    def build(self, builder: TensorBuilder) -> SSAValue:
        """Emits the scaled value in double precision, since a narrower constant would round the product."""
        if not self.operands:
            return builder.arithmetic("mul", cast_to_f64(builder, self.value), builder.constant(self.factor, f64))
        op = self.value.owner
        assert isinstance(op, Operation)
        outer, builder.location = builder.location, location_of(op)
        rebuilt = self._rebuild(op, builder)
        builder.location = outer
        return rebuilt

    def _rebuild(self, op: Operation, builder: TensorBuilder) -> SSAValue:
        scaled = {each.value: each.build(builder) for each in self.operands}
        widen = _cast_before_gather if isinstance(op, ContractOp) else cast_to_f64
        operands = [scaled.get(operand) or widen(builder, operand) for operand in op.operands]
        if isinstance(op, ContractOp):
            return builder.contract(operands, op.labels, range(len(shape_of(op.result.type))))
        if isinstance(op, GatherOp):
            return builder.gather(operands, op.index)
        return operands[0] if op.name in FLOAT_CASTS else builder.elementwise(op.name, operands)


def cast_to_f64(builder: TensorBuilder, value: SSAValue) -> SSAValue:
    return value if element_of(value.type) == f64 else builder.elementwise("arith.extf", [value], f64)


def is_moderate_factor(size: float) -> bool:
    return 1 / _MAX_FACTOR <= size <= _MAX_FACTOR


def find_free_scaling(powers: Counter[SSAValue], factor: Array, secrets: set[SSAValue]) -> Scaling | None:
    """Finds a scaling of one value that takes no level, and multiplies the product of the powers by `factor`."""
    for axis in range(factor.ndim):
        if (factor == (first := factor.take([0], axis))).all():
            factor = first
    return _scale_any_factor(powers, factor, secrets, _MAX_DISTANCE)


def _scale_any_factor(
    powers: Counter[SSAValue], factor: Array, secrets: set[SSAValue], distance: int
) -> Scaling | None:
    for value, power in powers.items():
        if value in secrets and (power % 2 or (factor >= 0).all()):
            root = np.asarray(np.sign(factor) * np.abs(factor) ** (1 / power))
            if found := _scale_value(value, power, root, secrets, distance):
                return found
    return None


def _scale_value(value: SSAValue, reads: int, factor: Array, secrets: set[SSAValue], distance: int) -> Scaling | None:
    if value not in secrets:
        return Scaling(value, factor)
    if not distance or not isinstance(op := value.owner, Operation) or any(islice(value.uses, reads, None)):
        return None
    operands, inner = Counter(op.operands), factor
    weights = next((operand for operand in operands if operand not in secrets), None)
    if weights and takes_level(op, secrets):
        spread = _project_onto_weights(op, weights, factor) if isinstance(op, ContractOp) else factor
        constant = constant_of(weights)
        if spread is None or not is_moderate_factor(peak(spread) * (1.0 if constant is None else peak(constant))):
            return None
        return Scaling(value, factor, (Scaling(weights, spread),))
    if isinstance(op, ContractOp | GatherOp):
        if factor.size > 1:
            return None
        inner = factor.reshape(())
    if isinstance(op, ContractOp) or op.name == "arith.mulf":
        parts = [_scale_any_factor(operands, inner, secrets, distance - 1)]
    elif isinstance(op, GatherOp) or op.name in ("arith.addf", "arith.subf", "arith.negf", *FLOAT_CASTS):
        parts = [_scale_value(operand, count, inner, secrets, distance - 1) for operand, count in operands.items()]
    else:
        return None
    return Scaling(value, factor, tuple(filter(None, parts))) if all(parts) else None


def _project_onto_weights(op: ContractOp, weights: SSAValue, factor: Array) -> Array | None:
    """Returns the factor along the weights' axes, unless it varies along an axis of the result that they lack."""
    labels = op.labels[op.operands.index(weights)]
    grid = dict(zip(labels, np.indices(shape_of(weights.type), sparse=True), strict=True))
    if any(size > 1 and axis not in grid for axis, size in enumerate(factor.shape)):
        return None
    return np.asarray(factor[tuple(grid[axis] if size > 1 else 0 for axis, size in enumerate(factor.shape))])


def _cast_before_gather(builder: TensorBuilder, value: SSAValue) -> SSAValue:
    """Casts to f64. The cast goes before a gather, so that the contract still reads through it."""
    if isinstance(gather := value.owner, GatherOp) and len(gather.sources) == 1 and element_of(value.type) != f64:
        return builder.gather([cast_to_f64(builder, gather.sources[0])], gather.index)
    return cast_to_f64(builder, value)
