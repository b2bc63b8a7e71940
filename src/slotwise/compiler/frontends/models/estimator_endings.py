"""Reads the scores and the last steps of each kind of estimator that takes a whole matrix of features."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from slotwise.compiler.frontends.endings import Ending, finish_on_server
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.models.flow import Flow, read_category, to_dense
from slotwise.compiler.frontends.models.libraries import is_kind, is_overridden, run_users_code
from slotwise.compiler.frontends.models.neighbours import aggregate_neighbours
from slotwise.compiler.frontends.models.sklearn_export import Estimator, ExportedStep
from slotwise.compiler.frontends.onnx.endings import find_ending, simplify_ending
from slotwise.compiler.frontends.onnx.peepholes import are_opposite
from slotwise.compiler.frontends.svm_kernels import Kernel, expand_dual_coefficients, square_distances
from slotwise.compiler.frontends.trees.leaf_sums import LeafSums
from slotwise.errors import UnsupportedError
from slotwise.outputs import Step

_RBF_MARGIN = 3  # times the greatest squared distance of a sample
_MOST_DISTANCES = 1 << 22  # at a time
_LOGARITHMS: dict[Step, Step] = {"sigmoid": "log_sigmoid", "softmax": "log_softmax"}


def choose_ending(model: Estimator, method: str, flow: Flow) -> Callable[[Tensor], Ending]:
    """Returns the function that takes the traced features, and gives the method's scores and last steps."""
    if is_overridden(model, method):
        return lambda x: Ending(run_users_code(model, getattr(model, method), x))
    if (
        is_kind(model, "LinearClassifierMixin")
        and not is_overridden(model, "decision_function")
        and method in ("predict", "decision_function")
    ):
        return partial(_score_linear, model, method)
    if is_kind(model, "GaussianNB"):
        return partial(_score_gaussians, model, method)
    if is_kind(model, "BaseLibSVM"):
        return partial(_score_support_vectors, model, method, _read_kernel(model, flow))
    if is_kind(model, "KNeighborsClassifier", "KNeighborsRegressor"):
        return partial(_score_neighbours, model, method)
    return partial(_score_export, model, method, ExportedStep(model, len(flow.features)))


def make_label_ending(model: Estimator, scores: Tensor | LeafSums, *steps: Step) -> Ending:
    return Ending(scores, steps, tuple(map(read_category, model.classes_)))


def _unsupported_error(model: Estimator, method: str, others: str = "predict or decision_function") -> UnsupportedError:
    return UnsupportedError(f"{method} is not supported for this {type(model).__name__}", f"Compile its {others}.")


def take_logarithm(model: Estimator, method: str, ending: Ending) -> Ending:
    """Returns the ending of probabilities as it is, or with their logarithms if the method gives those."""
    if method != "predict_log_proba":
        return ending
    if not ending.steps or ending.steps[-1] not in _LOGARITHMS:
        raise _unsupported_error(model, method, "predict_proba")
    return replace(ending, steps=(*ending.steps[:-1], _LOGARITHMS[ending.steps[-1]]))


def _score_linear(model: Estimator, method: str, x: Tensor) -> Ending:
    """Scores a linear classifier from its weights, since some exports take a label from clipped probabilities."""
    scores = x @ np.atleast_2d(to_dense(model.coef_)).T + model.intercept_
    if method != "predict":
        return Ending(scores)
    return make_label_ending(model, scores, "positive" if scores.shape[1] == 1 else "argmax")


def _score_gaussians(model: Estimator, method: str, x: Tensor) -> Ending:
    """Scores a `GaussianNB`.

    Squares each deviation in units of its own spread. The export divides afterwards, which takes many more bits.
    """
    deviations = (x[:, None] - model.theta_) / np.sqrt(2 * model.var_)
    scores = np.log(model.class_prior_) - np.log(model.var_).sum(1) / 2 - (deviations * deviations).sum(-1)
    if method == "predict":
        return make_label_ending(model, scores, "argmax")
    return take_logarithm(model, method, Ending(scores, ("softmax",)))


def _read_kernel(model: Estimator, flow: Flow) -> Kernel:
    """Returns the model's kernel, and for an RBF the distance up to which it must hold.

    An RBF is flat far out, where a wide range costs little, and a held-out row is often beyond all the samples.
    """
    kernel = Kernel(model.kernel, model._gamma, model.coef0, model.degree)
    if kernel.name != "rbf":
        return kernel
    rows, vectors = (to_dense(each).astype(float) for each in (flow.data, model.support_vectors_))
    chunks = np.array_split(rows, 1 + len(rows) * len(vectors) // _MOST_DISTANCES)
    return kernel._replace(farthest=_RBF_MARGIN * max(float(square_distances(each, vectors).max()) for each in chunks))


def _score_support_vectors(model: Estimator, method: str, kernel: Kernel, x: Tensor) -> Ending:
    """Scores a support vector machine from its own vectors, since an export holds them as float32."""
    if "proba" in method:
        raise _unsupported_error(model, method)
    coefficients, is_classifier = to_dense(model.dual_coef_), hasattr(model, "classes_")
    weights = expand_dual_coefficients(coefficients, model.n_support_) if is_classifier else coefficients.T
    scores = kernel.combine(x, to_dense(model.support_vectors_), weights) + model.intercept_
    if is_kind(model, "OneClassSVM") and method == "predict":
        return Ending(scores, ("positive",), (-1, 1))
    if len(model.intercept_) == 1:
        return make_label_ending(model, scores, "positive") if is_classifier and method == "predict" else Ending(scores)
    if method == "predict":
        return make_label_ending(model, scores, "one_vs_rest" if model.break_ties else "votes", "argmax")
    return Ending(scores, ("one_vs_rest",) if model.decision_function_shape == "ovr" else ())


def _score_neighbours(model: Estimator, method: str, x: Tensor) -> Ending:
    polled = aggregate_neighbours(model, x)
    if not hasattr(model, "classes_"):
        return Ending(polled)
    return make_label_ending(model, polled, "argmax") if method == "predict" else Ending(polled, ("normalize",))


def _score_export(model: Estimator, method: str, export: ExportedStep, x: Tensor) -> Ending:
    """Scores any other estimator by running its export to ONNX.

    An export gives labels or predictions first, and then probabilities, or scores if the model has only those.
    """
    context, outputs = export.run(x)
    output = outputs[0 if method == "predict" else min(1, len(outputs) - 1)]
    if len(output) != len(x):  # some give their labels in one row
        output = context.apply("Reshape", output, np.array([len(x), -1]))
    ending = find_ending(context, output)
    if method == "decision_function":
        scores = ending.scores
        if len(getattr(model, "classes_", ())) == scores.shape[-1] == 2:
            return Ending(
                scores[:, 1] if are_opposite(context, scores) or ending.steps != ("softmax",) else np.diff(scores)
            )
        return Ending(scores)
    if not hasattr(model, "classes_"):
        is_mixture = hasattr(model, "predict_proba") or ending.is_label
        return simplify_ending(context, ending) if is_mixture else replace(finish_on_server(ending), classes=())
    if is_kind(model, "LinearDiscriminantAnalysis") and ending.steps == ("softmax",) and len(model.classes_) == 2:
        ending = replace(ending, steps=("sigmoid",))  # the export's softmax doubles the margin
    ending = simplify_ending(context, ending)
    if method != "predict":
        return take_logarithm(model, method, ending)
    # The export numbers the classes that are text, and keeps those that are numbers.
    is_numbered = ending.is_label or np.asarray(model.classes_).dtype.kind in "OUS"
    return make_label_ending(model, ending.scores, *ending.steps) if is_numbered else ending
