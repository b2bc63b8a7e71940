"""Takes the last sigmoid, softmax or argmax off an ONNX model's outputs, by looking at the calls that made them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from slotwise.compiler.frontends.endings import SCORES_SHARE, Ending
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.onnx.dtypes import is_native
from slotwise.compiler.frontends.onnx.graph import Call, Context, DType, is_known
from slotwise.compiler.frontends.onnx.ml_trees import find_leaf_sums
from slotwise.compiler.frontends.onnx.peepholes import are_opposite, match_sigmoid
from slotwise.compiler.frontends.onnx.softmax import softmax_axes
from slotwise.compiler.frontends.trees.leaf_sums import LeafSums
from slotwise.outputs import Step

_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_LABEL_TYPES = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT32, TensorProto.INT64)
_SHARES = (("sigmoid",), ("softmax",))
_LOOKUPS = ("Gather", "ArrayFeatureExtractor")


def find_ending(context: Context, value: Tensor) -> Ending:
    """Returns how a value follows from scores. It has no steps if it does not."""
    if is_known(value) or not value.ndim:
        return Ending(value)
    found = _match_label(context, value) or _match_probabilities(context, _skip_reshapes(context, value))
    is_by_row = found and found.scores.ndim > 1 and len(found.scores) == len(value)
    return replace(found, shape=value.shape[1:]) if found and is_by_row else Ending(value)


def simplify_ending(context: Context, ending: Ending) -> Ending:
    """Returns the ending with one score in place of two opposite ones, and with trees' scores as `LeafSums`."""
    scores, steps = ending.scores, ending.steps
    if steps[:1] in (("sigmoid",), ("argmax",)) and are_opposite(context, scores):
        call = context.producer_of(scores)
        scores = call.inputs[1] if call.op == "Concat" else scores[..., 1:]
        steps = ("positive",) if ending.is_label else ("opposite", *steps)
    if not is_known(scores) and (sums := find_leaf_sums(context, scores if steps else _skip_reshapes(context, scores))):
        if sums.circuit.rows != len(scores):
            return ending
        return replace(ending, scores=sums, steps=steps, shape=ending.shape if steps else scores.shape[1:])
    return replace(ending, scores=scores, steps=steps)


def find_client_endings(
    context: Context, values: Sequence[Tensor], dtypes: Sequence[DType], tolerance: float
) -> list[Ending]:
    """Returns an ending for each output, with steps for the client only where the scores reveal nothing more.

    Probabilities give their scores away, but for a shift that is taken out. So a label is left to the client only
    beside its probabilities or its scores.
    """
    found = [find_ending(context, value) for value in values]
    endings = [
        Ending(value) if ending.is_label or "log_sigmoid" in ending.steps else simplify_ending(context, ending)
        for value, ending in zip(values, found, strict=True)
    ]
    endings = [
        ending if ending.scores is value else _choose_dtype(_centre_softmax_scores(ending), dtype, tolerance)
        for value, ending, dtype in zip(values, endings, dtypes, strict=True)
    ]
    shown = [(ending, sent) for ending, sent in zip(found, endings, strict=True) if _is_sent(ending, sent)]
    for at, label in enumerate(found):
        for ending, sent in shown if label.is_label else ():
            if _is_same(context, label.scores, ending.scores):
                steps: tuple[Step, ...] = ("positive",) if sent.steps[:1] == ("opposite",) else ("argmax",)
                endings[at] = replace(
                    label,
                    scores=sent.scores,
                    steps=steps,
                    dtype=(dtypes[at] if is_native(dtypes[at]) else values[at].dtype).name,
                )
    return endings


def _is_sent(ending: Ending, sent: Ending) -> bool:
    """Tells whether the client gets the scores of an output, and not what the server has made of them."""
    return not ending.steps or bool(sent.steps)


def _choose_dtype(ending: Ending, declared: DType, tolerance: float) -> Ending:
    """Gives the output the file's dtype, unless rounding to that would take more than its share of the tolerance."""
    if isinstance(ending.scores, LeafSums):
        largest = 1.0 if ending.steps[-1:] in _SHARES else 2 * ending.scores.ensemble.bound_scores()
    elif ending.steps[-1:] in _SHARES:
        largest = 1.0
    else:
        return ending  # logarithms are as large as their scores, whose dtype the compiler chooses
    fits = is_native(declared) and largest * float(np.finfo(declared).eps) <= (1 - SCORES_SHARE) * tolerance
    return replace(ending, dtype=declared.name if fits else "float64")


def _centre_softmax_scores(ending: Ending) -> Ending:
    """Centres the scores of a softmax, which is the same for any shift of them all."""
    if ending.steps not in (("softmax",), ("log_softmax",)):
        return ending
    if isinstance(sums := ending.scores, LeafSums):
        return replace(ending, scores=replace(sums, ensemble=sums.ensemble.map_values(lambda each: each - each.mean())))
    return replace(ending, scores=ending.scores - ending.scores.mean(-1, keepdims=True))


def _skip_reshapes(context: Context, value: Tensor, casts: Collection[int] = ()) -> Tensor:
    """Returns the value from before any reshapes, and before casts to these types."""
    while (call := context.producer_of(value)).op in _RESHAPES or (
        call.op == "Cast" and call.attributes["to"] in casts
    ):
        value = call.inputs[0]
    return value


def _match_label(context: Context, value: Tensor) -> Ending | None:
    call, classes = context.producer_of(_skip_reshapes(context, value, _LABEL_TYPES)), None
    if call.op in _LOOKUPS and _is_label_list(table := call.inputs[0]):
        call, classes = context.producer_of(_skip_reshapes(context, call.inputs[1])), tuple(table.astype(int).tolist())
    if call.op not in ("ArgMax", "ArgMin") or call.attributes.get("select_last_index"):
        return None
    scores = call.inputs[0]
    if call.attributes.get("axis", 0) % scores.ndim != scores.ndim - 1 or len(classes or ()) not in (0, *scores.shape):
        return None
    return Ending(-scores if call.op == "ArgMin" else scores, ("argmax",), classes or ())


def _is_label_list(table: Tensor) -> bool:
    """Tells whether it is a list of whole numbers that every type of labels holds."""
    return is_known(table) and table.ndim == 1 and bool(((table % 1 == 0) & (np.abs(table) < 1 << 24)).all())


def _match_probabilities(context: Context, value: Tensor) -> Ending | None:
    call, last = context.producer_of(value), (value.ndim - 1,)
    if call.op in ("Softmax", "LogSoftmax") and softmax_axes(call) == last:
        return Ending(call.inputs[0], ("softmax" if call.op == "Softmax" else "log_softmax",))
    if call.op == "Exp" and (scores := _match_log_softmax(context, context.producer_of(call.inputs[0]))) is not None:
        return Ending(scores, ("softmax",))
    if call.op == "Div" and _is_reduction(context, call.inputs[1], "ReduceSum", call.inputs[0]):
        if (power := context.producer_of(call.inputs[0])).op == "Exp":
            lower = context.producer_of(power.inputs[0])
            is_lowered = lower.op == "Sub" and _is_reduction(context, lower.inputs[1], "ReduceMax", lower.inputs[0])
            return Ending((lower if is_lowered else power).inputs[0], ("softmax",))
        if (scores := match_sigmoid(context, call.inputs[0])) is not None:
            return Ending(scores, ("log_sigmoid", "softmax"))
    return None if (scores := match_sigmoid(context, value)) is None else Ending(scores, ("sigmoid",))


def _match_log_softmax(context: Context, call: Call) -> Tensor:
    is_match = call.op == "Sub" and _is_reduction(context, call.inputs[1], "ReduceLogSumExp", call.inputs[0])
    return call.inputs[0] if is_match else None


def _is_reduction(context: Context, value: Tensor, op: str, matrix: Tensor) -> bool:
    """Tells whether the value is a column that holds this reduction of each row of the matrix."""
    call = context.producer_of(_skip_reshapes(context, value))
    if call.op != op or call.inputs[0] is not matrix or matrix.ndim != 2 or value.shape != (len(matrix), 1):
        return False
    axes = call.inputs[1] if len(call.inputs) > 1 else call.attributes.get("axes")
    return axes is not None and np.ravel(axes).tolist() in ([1], [-1])


def _is_same(context: Context, a: Tensor, b: Tensor) -> bool:
    """Tells whether the same calls made both. A peephole may have repeated some."""
    if a is b or is_known(a) or is_known(b):
        return a is b
    first, second = context.producer_of(a), context.producer_of(b)
    if not first.op or first.op != second.op or len(first.inputs) != len(second.inputs):
        return False
    is_alike = first.op in ("Concat", "Neg", "Slice", *_RESHAPES) and first.attributes == second.attributes
    return is_alike and all(_is_same(context, *pair) for pair in zip(first.inputs, second.inputs, strict=True))
