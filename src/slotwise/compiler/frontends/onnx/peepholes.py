"""Replaces a node with something cheaper, or with an existing value, by looking at the nodes that made its inputs.

Exporters write probabilities, then normalise them again, and then take the label from them. On encrypted data each of
those steps is a deep polynomial, and the last has to tell apart values that the first has squeezed together.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from onnx import TensorProto

from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.numpy.rules.lookups import take
from slotwise.compiler.frontends.onnx.graph import Call, Context, is_known, require_integers
from slotwise.compiler.frontends.onnx.softmax import softmax_axes

_MOVES = ("Slice", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Gather", "ArrayFeatureExtractor")
_INCREASING = ("Tanh", "Exp", "Log")


def simplify_call(context: Context, call: Call) -> Tensor:
    """Returns the call's result by a cheaper route, or None if it has to be computed as it is written."""
    return _RULES[call.op](context, call) if call.op in _RULES else None


def _is_all(value: Tensor, number: float) -> bool:
    return is_known(value) and bool(np.all(value == number))


def _match_with_constant(call: Call, op: str, number: float) -> Tensor:
    """Returns `x`, if the call is `op` of it and this number, in either order, and has its shape."""
    if call.op == op:
        for x, other in (call.inputs, call.inputs[::-1]):
            if _is_all(other, number) and np.broadcast_shapes(x.shape, other.shape) == x.shape:
                return x
    return None


def _match_complement(context: Context, value: Tensor) -> Tensor:
    """Returns `p`, if the value is `1 - p`."""
    call = context.producer_of(value)
    return _match_with_constant(call, "Sub", 1) if call.op == "Sub" and is_known(call.inputs[0]) else None


def _negate(context: Context, value: Tensor) -> Tensor:
    """Returns the value's negative. That of a negative is the value that it was made from."""
    call = context.producer_of(value)
    before = call.inputs[0] if call.op == "Neg" else _match_with_constant(call, "Mul", -1)
    return context.apply("Neg", value) if before is None else before


def match_sigmoid(context: Context, value: Tensor) -> Tensor:
    """Returns `z`, if the value is the sigmoid of `z`."""
    call = context.producer_of(value)
    if call.op == "Sigmoid":
        return call.inputs[0]
    if call.op == "Reciprocal":
        power = context.producer_of(_match_with_constant(context.producer_of(call.inputs[0]), "Add", 1))
        return _negate(context, power.inputs[0]) if power.op == "Exp" else None
    if (p := _match_complement(context, value)) is not None:
        return None if (z := match_sigmoid(context, p)) is None else _negate(context, z)
    if call.op in (*_MOVES, "Concat"):
        count = len(call.inputs) if call.op == "Concat" else 1
        parts = [match_sigmoid(context, each) for each in call.inputs[:count]]
        if all(part is not None for part in parts):
            return context.apply(call.op, *parts, *call.inputs[count:], **call.attributes)
    return None


def _is_positive(context: Context, value: Tensor) -> bool:
    call = context.producer_of(value)
    if call.op in ("ReduceSum", *_MOVES):
        return _is_positive(context, call.inputs[0])
    return call.op in ("Exp", "Softmax") or match_sigmoid(context, value) is not None


def are_opposite(context: Context, value: Tensor) -> bool:
    """Returns whether the last axis holds a score and its negative."""
    if value.shape[-1:] != (2,):
        return False
    if is_known(value):
        return _is_all(value.sum(axis=-1), 0)
    call = context.producer_of(value)
    if call.op == "Concat" and len(call.inputs) == 2 and call.inputs[1].shape[-1] == 1:
        first = context.producer_of(call.inputs[0])
        return first.op == "Neg" and first.inputs[0] is call.inputs[1]
    if call.op == "MatMul":
        return call.inputs[1].ndim > 1 and are_opposite(context, call.inputs[1])
    return call.op == "Add" and all(are_opposite(context, each) for each in call.inputs)


def _sums_to_one(context: Context, value: Tensor, axis: int) -> bool:
    call = context.producer_of(value)
    if call.op == "Concat" and value.shape[axis] == len(call.inputs) == 2 and call.inputs[0].shape[axis] == 1:
        return _match_complement(context, call.inputs[0]) is call.inputs[1]
    if call.op == "Sigmoid":
        return axis == value.ndim - 1 and are_opposite(context, call.inputs[0])
    return call.op == "Softmax" and softmax_axes(call) == (axis,)


def _strip_monotonic(context: Context, value: Tensor, axis: int) -> Tensor:
    """Returns values in the same order along the axis, from before the increasing functions that were applied."""
    call = context.producer_of(value)
    if (
        call.op in _INCREASING
        or (call.op in ("Softmax", "LogSoftmax") and axis in softmax_axes(call))
        or (call.op == "Div" and _shares_a_positive_divisor(context, call, value, axis))
    ):
        return _strip_monotonic(context, call.inputs[0], axis)
    return value if (z := match_sigmoid(context, value)) is None else z


def _shares_a_positive_divisor(context: Context, call: Call, quotient: Tensor, axis: int) -> bool:
    a, b = call.inputs
    return a.shape == quotient.shape and b.ndim == a.ndim and b.shape[axis] == 1 and _is_positive(context, b)


def _simplify_arg_extreme(context: Context, call: Call) -> Tensor:
    (x,) = call.inputs
    simpler = _strip_monotonic(context, x, normalize_axis_index(call.attributes.get("axis", 0), x.ndim))
    return None if simpler is x else context.apply(call.op, simpler, **call.attributes)


def _simplify_label_lookup(context: Context, call: Call) -> Tensor:
    """Turns the index from an argmax into its label. Evenly spaced labels, as any two are, need no look-up."""
    labels, index = call.inputs
    source = context.producer_of(index)
    if source.op not in ("ArgMax", "ArgMin") or not is_known(labels) or labels.ndim != 1 or labels.dtype.kind != "i":
        return None
    if len(labels) < source.inputs[0].shape[source.attributes.get("axis", 0)]:
        return None
    if len(steps := np.unique(np.diff(labels.astype(np.int64)))) == 1:
        chosen = (labels[0] + steps[0] * index).astype(labels.dtype)
    else:
        chosen = take(labels, np.clip(index, 0, len(labels) - 1))  # which proves that it lies in the table
    return chosen if call.op == "Gather" else chosen.reshape(1, -1)


def _simplify_sum(context: Context, call: Call) -> Tensor:
    x, given = call.inputs[0], call.inputs[1] if len(call.inputs) > 1 else call.attributes.get("axes")
    if given is None or len(axes := require_integers(given, "an axis")) != 1:
        return None
    if not _sums_to_one(context, x, normalize_axis_index(axes[0], x.ndim)):
        return None
    return np.ones(x.shape).max(axes, keepdims=bool(call.attributes.get("keepdims", 1)))


def _simplify_cast(context: Context, call: Call) -> Tensor:
    (x,) = call.inputs
    return np.ones(x.shape, bool) if call.attributes["to"] == TensorProto.BOOL and _is_positive(context, x) else None


def _simplify_log(context: Context, call: Call) -> Tensor:
    source = context.producer_of(call.inputs[0])
    return context.apply("LogSoftmax", *source.inputs, **source.attributes) if source.op == "Softmax" else None


def _simplify_where(context: Context, call: Call) -> Tensor:
    """Drops the replacement of NaN, which PyTorch puts after attention. The value is computed, so a NaN is refused."""
    condition, replacement, x = call.inputs
    test = context.producer_of(condition)
    is_guard = test.op == "IsNaN" and test.inputs[0] is x
    return x if is_guard and np.broadcast_shapes(x.shape, replacement.shape) == x.shape else None


_RULES: dict[str, Callable[[Context, Call], Tensor]] = {
    "ArgMax": _simplify_arg_extreme,
    "ArgMin": _simplify_arg_extreme,
    "Gather": _simplify_label_lookup,
    "ArrayFeatureExtractor": _simplify_label_lookup,
    "ReduceSum": _simplify_sum,
    "Cast": _simplify_cast,
    "Log": _simplify_log,
    "Where": _simplify_where,
    "Abs": lambda context, call: call.inputs[0] if _is_positive(context, call.inputs[0]) else None,
    "Add": lambda context, call: _match_with_constant(call, "Add", 0),
    "Div": lambda context, call: _match_with_constant(call, "Div", 1) if is_known(call.inputs[1]) else None,
}
