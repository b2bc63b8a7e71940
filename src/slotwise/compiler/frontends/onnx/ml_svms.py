"""Implements the support vector machines of `ai.onnx.ml`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.onnx.graph import Context, Ops, choose_option
from slotwise.compiler.frontends.onnx.ml_scores import Floats, look_up_best_label, read_labels, to_float_matrix
from slotwise.compiler.frontends.svm_kernels import Kernel, expand_dual_coefficients
from slotwise.errors import UnsupportedError
from slotwise.outputs import count_votes


def _read_kernel(kernel_type: str, kernel_params: Floats) -> Kernel:
    gamma, coef0, degree = kernel_params or (0.0, 0.0, 0.0)
    return Kernel(kernel_type.lower(), gamma, coef0, int(degree))


def _regress(
    x: Tensor,
    coefficients: Floats,
    rho: Floats,
    support_vectors: Floats = (),
    n_supports: int = 0,
    kernel_type: str = "LINEAR",
    kernel_params: Floats = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Tensor:
    choose_option("post_transform", post_transform, {"NONE": None})
    x, weights = to_float_matrix(x), np.reshape(coefficients, (-1, 1))
    if n_supports:
        vectors = np.reshape(support_vectors, (n_supports, -1))
        scores = _read_kernel(kernel_type, kernel_params).combine(x, vectors, weights) + rho[0]
    else:
        scores = x @ weights + rho[0]
    return np.where(scores > 0, 1.0, -1.0) if one_class else scores


def _classify(
    context: Context,
    x: Tensor,
    coefficients: Floats,
    rho: Floats,
    support_vectors: Floats = (),
    vectors_per_class: Sequence[int] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Floats = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    prob_a: Floats = (),
    prob_b: Floats = (),
) -> tuple[Tensor, Tensor]:
    """Returns the labels, and a score for each pair of classes. Of two classes, each has one."""
    choose_option("post_transform", post_transform, {"NONE": None})
    if not vectors_per_class or (prob_a and any(context.node.outputs[1:])):
        raise UnsupportedError(
            "an SVMClassifier is supported only with support vectors, and without probabilities",
            "Fit it with probability=False, or export a linear model as a LinearClassifier.",
        )
    labels, count = read_labels(classlabels_ints, classlabels_strings), sum(vectors_per_class)
    weights = expand_dual_coefficients(np.reshape(coefficients, (-1, count)), np.array(vectors_per_class))
    kernel, vectors = _read_kernel(kernel_type, kernel_params), np.reshape(support_vectors, (count, -1))
    scores = kernel.combine(to_float_matrix(x), vectors, weights) + np.array(rho)
    if len(labels) == 2:
        both = context.apply("Concat", context.apply("Neg", scores), scores, axis=1)
        return look_up_best_label(context, labels[::-1], both), both
    return look_up_best_label(context, labels, count_votes(scores)), scores


OPS: Ops = {"SVMRegressor": _regress}
OPS_IN_CONTEXT: Ops = {"SVMClassifier": _classify}
