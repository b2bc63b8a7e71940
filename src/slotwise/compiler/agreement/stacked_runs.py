"""Runs a skeleton in the clear on many samples at once. Every array has a first axis for the sample.

So a curve sees its argument on all the samples before it must give a value, and can be fitted then and there.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array, widen
from slotwise.compiler.analysis.linear_ops import is_read_through
from slotwise.compiler.analysis.ranges import Arguments
from slotwise.compiler.approximate.curves import Skeleton
from slotwise.compiler.ir.dialects.functions import locate_errors_at
from slotwise.compiler.ir.dialects.nonlinear import AssumeOp
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import is_float, shape_of
from slotwise.compiler.ir.evaluate.elementwise import is_elementwise
from slotwise.compiler.ir.evaluate.interpreter import evaluate_op
from slotwise.compiler.ir.evaluate.walk import walk

_CHUNK = 1 << 21  # elements of windows that are built at a time


def stack_samples(samples: Sequence[Arguments]) -> list[Array]:
    """Returns one array for each argument, with the samples along a new first axis."""
    return [widen(np.array(column)) for column in zip(*samples, strict=True)]


def count_elements(skeleton: Skeleton) -> list[int]:
    """Returns the size of each array that a run keeps for one sample."""
    ops = (op for op in skeleton.ops if op.operands and not _is_window(op))
    return [math.prod(shape_of(value.type)) for value in (*skeleton.function.args, *(op.results[0] for op in ops))]


def run_stacked(
    skeleton: Skeleton, arguments: Sequence[Array], step: Callable[[Operation, list[Array]], Array]
) -> list[Array]:
    """Returns the results. `step` gives the value of each op, which for all but a curve may be `evaluate_stacked`'s."""

    def run_op(op: Operation, operands: list[Array]) -> list[Array]:
        with locate_errors_at(op):
            return [step(op, operands)]

    values: dict[SSAValue, Array] = dict(zip(skeleton.function.args, arguments, strict=True))
    with np.errstate(all="ignore"):
        return [_spread(each, len(arguments[0])) for each in walk(skeleton.ops, values, run_op, skeleton.results)]


def build_factor(value: SSAValue, given: Array) -> Array:
    """Returns a factor of a contract. For windows, a run has only the tensor that they are taken from."""
    return _gather(value.owner, [given]) if isinstance(value.owner, GatherOp) and _is_window(value.owner) else given


def evaluate_stacked(op: Operation, operands: list[Array]) -> Array:
    """Evaluates one op. A constant's first axis has length 1, and a window is left to the contracts that read it."""
    count = max(map(len, operands), default=1)
    if isinstance(op, AssumeOp) or _is_window(op):
        return operands[0]
    if isinstance(op, GatherOp):
        return _gather(op, [_spread(each, count) for each in operands])
    if isinstance(op, ContractOp):
        windows = (each.owner.index.size for each in op.factors if isinstance(each.owner, GatherOp))
        step = max(_CHUNK // max(windows, default=1), 1)
        chunks = (
            [each[at : at + step] if len(each) > 1 else each for each in operands] for at in range(0, count, step)
        )
        return np.concatenate([_contract(op, each) for each in chunks])
    if is_elementwise(op) and len({each.ndim for each in operands}) == 1:
        return evaluate_op(op, operands)[0]
    calls = ([np.asarray(each[at % len(each)]) for each in operands] for at in range(count))
    return np.array([evaluate_op(op, each)[0] for each in calls])


def _contract(op: ContractOp, operands: list[Array]) -> Array:
    inputs, _, output = op.subscripts.data.partition("->")
    arrays = [*map(build_factor, op.factors, operands)]
    # Without its first axis a constant meets all the samples in one matrix product.
    varies = [len(each) == max(map(len, arrays)) for each in arrays]
    subscripts = ",".join("..." * is_varying + each for is_varying, each in zip(varies, inputs.split(","), strict=True))
    factors = (each if is_varying else each[0] for is_varying, each in zip(varies, arrays, strict=True))
    return np.asarray(np.einsum(f"{subscripts}->...{output}", *factors, optimize=True))


def _gather(op: GatherOp, sources: list[Array]) -> Array:
    parts = [each.reshape(len(each), -1) for each in sources]
    if (index := op.index).min() < 0:
        parts.append(np.zeros((len(parts[0]), 1), parts[0].dtype))
    return np.asarray((np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]).take(index, axis=1))


def _is_window(op: Operation) -> bool:
    return is_read_through(op) and is_float(op.results[0].type)


def _spread(values: Array, count: int) -> Array:
    return np.broadcast_to(values, (count, *values.shape[1:]))
