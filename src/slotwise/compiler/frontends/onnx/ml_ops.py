"""Implements in NumPy the linear models and the preprocessing of `ai.onnx.ml`, and lists all that domain's ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.numpy.rules.lookups import take
from slotwise.compiler.frontends.onnx import ml_svms, ml_trees
from slotwise.compiler.frontends.onnx.elementwise import guard_norm
from slotwise.compiler.frontends.onnx.graph import Context, Ops, choose_option, is_known
from slotwise.compiler.frontends.onnx.ml_scores import (
    Floats,
    apply_post_transform,
    look_up_best_label,
    read_labels,
    to_float_matrix,
    to_floats,
)
from slotwise.errors import UnsupportedError


def _compute_scores(context: Context, x: Tensor, coefficients: Floats, intercepts: Floats) -> Tensor:
    x = to_float_matrix(x)
    weights = np.reshape(coefficients, (-1, x.shape[-1])).T
    if x.ndim != 2 or len(intercepts) not in (0, weights.shape[1]):
        raise ValueError(
            f"it takes a matrix, and has {len(coefficients)} coefficients for {len(intercepts)} intercepts"
        )
    return context.apply("Add", context.apply("MatMul", x, weights), np.array(intercepts or 0.0))


def _apply_post_transform(
    context: Context, scores: Tensor, post_transform: str, coefficients: Floats, intercepts: Floats
) -> Tensor:
    is_live = np.reshape(coefficients, (scores.shape[1], -1)).any(axis=1) | np.array(intercepts or 0, bool)
    return apply_post_transform(context, scores, post_transform, is_live)


def _linear_regressor(
    context: Context,
    x: Tensor,
    coefficients: Floats,
    intercepts: Floats = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Tensor:
    scores = _compute_scores(context, x, coefficients, intercepts)
    if scores.shape[-1] != targets:
        raise ValueError(f"the coefficients are for {len(coefficients) // targets} features")
    if targets == 1 and post_transform != "NONE":
        raise UnsupportedError("runtimes disagree on a post_transform of one target", "Apply it in a node of its own.")
    return _apply_post_transform(context, scores, post_transform, coefficients, intercepts)


def _linear_classifier(
    context: Context,
    x: Tensor,
    coefficients: Floats,
    intercepts: Floats = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Tensor, Tensor]:
    """Returns the labels and the scores."""
    labels = read_labels(classlabels_ints, classlabels_strings)
    scores = _compute_scores(context, x, coefficients, intercepts)
    if scores.shape[-1] == 1 and len(labels) == 2 and len(intercepts) <= 1:
        raise UnsupportedError(
            "runtimes disagree on a classifier with one score for two classes",
            "Give each class a row of coefficients, the one the negative of the other, as skl2onnx does.",
        )
    if len(labels) < 2:
        raise ValueError("it has fewer than two classes")
    if scores.shape[-1] != len(labels):
        raise ValueError(f"the coefficients are for {len(coefficients) // len(labels)} features")
    label = look_up_best_label(context, labels, scores)
    return label, _apply_post_transform(context, scores, post_transform, coefficients, intercepts)


def _normalizer(context: Context, x: Tensor, norm: str = "MAX") -> Tensor:
    x = to_floats(x)
    sizes: dict[str, Callable[[], Tensor]] = {
        "MAX": lambda: x.max(axis=-1, keepdims=True),
        "L1": lambda: context.apply("ReduceSum", context.apply("Abs", x), axes=[-1]),
        "L2": lambda: context.apply("ReduceL2", x, axes=[-1]),
    }
    return context.apply("Div", x, guard_norm(choose_option("norm", norm, sizes)()))


def _imputer(x: Tensor, replaced_value_float: float = 0.0, replaced_value_int64: int = 0, **imputed: Any) -> Tensor:
    replaced = replaced_value_float if x.dtype.kind == "f" else replaced_value_int64
    if math.isnan(replaced) and not is_known(x):
        return x  # an argument that holds NaN is refused
    (values,) = imputed.values()
    missing = np.isnan(x) if math.isnan(replaced) else x == replaced
    return np.where(missing, np.broadcast_to(np.array(values, x.dtype), x.shape), x)


def _feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    chosen = take(x, indices.reshape(-1), -1)
    return chosen[None] if x.ndim == 1 else chosen


def _feature_vectorizer(*parts: Tensor, inputdimensions: Sequence[int]) -> Tensor:
    tables = [to_float_matrix(part)[:, :width] for part, width in zip(parts, inputdimensions, strict=True)]
    pairs = zip(tables, inputdimensions, strict=True)
    return np.concatenate([np.pad(table, [(0, 0), (0, width - table.shape[1])]) for table, width in pairs], 1)


def _one_hot_encoder(x: Tensor, cats_int64s: Sequence[int], zeros: int = 1) -> Tensor:
    """Marks each value's category on a new axis. A float counts as its whole part."""
    if not zeros:
        raise UnsupportedError("an unknown category cannot raise an error under encryption", "Export it with zeros=1.")
    return to_floats((np.trunc(x) if x.dtype.kind == "f" else x)[..., None] == np.array(cats_int64s))


OPS: Ops = {
    **ml_svms.OPS,
    "OneHotEncoder": _one_hot_encoder,
    "Scaler": lambda x, offset=0.0, scale=1.0: (to_floats(x) - np.array(offset)) * np.array(scale),
    "Binarizer": lambda x, threshold=0.0: x > threshold,
    "Imputer": _imputer,
    "ArrayFeatureExtractor": _feature_extractor,
    "FeatureVectorizer": _feature_vectorizer,
    "ZipMap": lambda x, classlabels_int64s=(), classlabels_strings=(): x,
}
OPS_IN_CONTEXT: Ops = {
    **ml_svms.OPS_IN_CONTEXT,
    **ml_trees.OPS_IN_CONTEXT,
    "LinearRegressor": _linear_regressor,
    "LinearClassifier": _linear_classifier,
    "Normalizer": _normalizer,
}
