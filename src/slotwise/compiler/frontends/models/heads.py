"""The last step of a pipeline, as what it reads and how it gives the scores that one of its methods ends with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from slotwise.compiler.frontends.endings import Ending, finish_on_server
from slotwise.compiler.frontends.kernels import Kernel, weigh_pairs
from slotwise.compiler.frontends.models.boosters import read_booster
from slotwise.compiler.frontends.models.features import Tensor, TracedTable, Use, list_uses
from slotwise.compiler.frontends.models.libraries import is_from_library, is_kind
from slotwise.compiler.frontends.models.neighbours import poll_neighbours
from slotwise.compiler.frontends.models.sklearn_export import Estimator, ExportedStep
from slotwise.compiler.frontends.models.transformers import Flow, read_category, to_dense, transform
from slotwise.compiler.frontends.models.tree_inputs import TreeInputs
from slotwise.compiler.frontends.models.tree_models import TreeModel, read_sklearn_trees
from slotwise.compiler.frontends.onnx.endings import find_ending, shorten_ending
from slotwise.compiler.frontends.onnx.peepholes import are_opposite
from slotwise.compiler.frontends.trees.leaf_sums import LeafSums
from slotwise.errors import UnsupportedError
from slotwise.outputs import Step

METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function", "transform")

_LOGARITHMS: dict[Step, Step] = {"sigmoid": "log_sigmoid", "softmax": "log_softmax"}


@dataclass(frozen=True)
class Head:
    uses: Sequence[Use]
    end: Callable[[TracedTable], Ending]
    only_compares: bool = False  # whether it needs no range for its numbers
    rounds_to_float32: bool = False  # whether it reads them only as that
    is_xgboost: bool = False  # which adds up in float32, and takes the zeros of a sparse matrix for missing


def read_head(model: Estimator, method: str, flow: Flow) -> Head:
    """Follows the samples through the model, which may be a pipeline or a search for one."""
    if is_kind(model, "BaseSearchCV", "FrozenEstimator"):
        return read_head(getattr(model, "best_estimator_", model.estimator), method, flow)
    if method == "transform":
        features = transform(model, flow).features
        return Head([*list_uses(features)], lambda traced: Ending(traced.compute(features)))
    if is_kind(model, "Pipeline"):
        return read_head(model[-1], method, transform(model[:-1], flow))
    if is_from_library(getattr(model, method)) and (
        trees := read_booster(model, flow.data) or read_sklearn_trees(model, flow.data)
    ):
        inputs = TreeInputs(trees, flow.features)
        end = partial(_end_trees, model, method, trees, inputs)
        return Head(
            [*inputs.list_uses()],
            end,
            inputs.only_compares and trees.link != "exp",
            inputs.rounds_to_float32,
            is_kind(model, "XGBModel"),
        )
    if is_kind(model, "VotingClassifier", "VotingRegressor", "MultiOutputRegressor"):
        member_method = "predict_proba" if getattr(model, "voting", "") == "soft" else "predict"
        heads = [read_head(member, member_method, flow) for member in model.estimators_]
        uses, is_xgboost = [use for each in heads for use in each.uses], any(each.is_xgboost for each in heads)
        return Head(uses, partial(_end_members, model, method, heads), is_xgboost=is_xgboost)
    end_matrix = _choose_ending(model, method, len(flow.features))
    return Head([*list_uses(flow.features)], lambda traced: end_matrix(traced.compute(flow.features)))


def _choose_ending(model: Estimator, method: str, width: int) -> Callable[[Tensor], Ending]:
    if not is_from_library(getattr(model, method)):
        return lambda x: Ending(getattr(model, method)(x))
    if is_kind(model, "BaseLibSVM"):
        return partial(_end_support_vectors, model, method)
    if is_kind(model, "KNeighborsClassifier", "KNeighborsRegressor"):
        return partial(_end_neighbours, model, method)
    return partial(_end_export, model, method, ExportedStep(model, width))


def _label(model: Estimator, scores: Tensor | LeafSums, *steps: Step) -> Ending:
    return Ending(scores, steps, tuple(map(read_category, model.classes_)))


def _unsupported_error(model: Estimator, method: str, others: str = "predict or decision_function") -> UnsupportedError:
    return UnsupportedError(f"{method} is not supported for this {type(model).__name__}", f"Compile its {others}.")


def _take_logarithm(model: Estimator, method: str, ending: Ending) -> Ending:
    """Returns the ending of probabilities as it is, or with their logarithms if the method gives those."""
    if method != "predict_log_proba":
        return ending
    if not ending.steps or ending.steps[-1] not in _LOGARITHMS:
        raise _unsupported_error(model, method, "predict_proba")
    return replace(ending, steps=(*ending.steps[:-1], _LOGARITHMS[ending.steps[-1]]))


def _end_trees(model: Estimator, method: str, trees: TreeModel, inputs: TreeInputs, traced: TracedTable) -> Ending:
    ensemble, circuit = trees.ensemble, inputs.make_circuit(traced)
    is_classifier, is_binary = hasattr(model, "classes_"), len(ensemble.base) == 1
    if method == "decision_function" or trees.link == "identity":
        return Ending(LeafSums(ensemble, circuit))
    if trees.link == "exp":
        return Ending(np.exp(LeafSums(ensemble, circuit).to_floats()))
    if method == "predict" and is_classifier:
        middle = 0.5 if trees.link == "shares" and is_binary else 0
        sums = LeafSums(replace(ensemble, base=ensemble.base - middle), circuit)
        is_multi_label = len(model.classes_) == 2 and not is_binary and trees.link == "sigmoid"
        return _label(model, sums, "positive" if is_binary or is_multi_label else "argmax")
    if trees.link == "shares":
        ending = Ending(LeafSums(ensemble, circuit), ("complement" if is_binary else "normalize",))
    else:
        sums = LeafSums(ensemble.map_values(lambda values: values * trees.slope), circuit)
        ending = Ending(sums, ("opposite", trees.link) if is_binary and is_classifier else (trees.link,))
    return _take_logarithm(model, method, ending)


def _end_members(model: Estimator, method: str, heads: Sequence[Head], traced: TracedTable) -> Ending:
    """Joins or averages what the members give. Each may be of any library, and keeps its exact splits."""
    parts = [finish_on_server(each.end(traced)).scores for each in heads]
    parts = [each.reshape(len(each), -1) for each in parts]
    if is_kind(model, "MultiOutputRegressor"):
        return Ending(np.concatenate(parts, 1))
    kept = zip(model.estimators, [1] * len(model.estimators) if model.weights is None else model.weights, strict=True)
    weights = np.array([weight for (_, member), weight in kept if member != "drop"])
    if getattr(model, "voting", "") == "hard":
        votes = (each == np.arange(len(model.classes_)) for each in parts)
        return _label(model, sum(each * weight for each, weight in zip(votes, weights, strict=True)), "argmax")
    mean = sum(each * weight for each, weight in zip(parts, weights / weights.sum(), strict=True))
    if not hasattr(model, "classes_"):
        return Ending(mean)
    return _label(model, mean, "argmax") if method == "predict" else Ending(mean, ("normalize",))


def _end_support_vectors(model: Estimator, method: str, x: Tensor) -> Ending:
    """Reads the model itself, since an export holds its vectors as float32."""
    if "proba" in method:
        raise _unsupported_error(model, method)
    kernel = Kernel(model.kernel, model._gamma, model.coef0, model.degree)
    coefficients, is_classifier = to_dense(model.dual_coef_), hasattr(model, "classes_")
    weights = weigh_pairs(coefficients, model.n_support_) if is_classifier else coefficients.T
    scores = kernel.combine(x, to_dense(model.support_vectors_), weights) + model.intercept_
    if is_kind(model, "OneClassSVM") and method == "predict":
        return Ending(scores, ("positive",), (-1, 1))
    if len(model.intercept_) == 1:
        return _label(model, scores, "positive") if is_classifier and method == "predict" else Ending(scores)
    if method == "predict":
        return _label(model, scores, "one_vs_rest" if model.break_ties else "votes", "argmax")
    return Ending(scores, ("one_vs_rest",) if model.decision_function_shape == "ovr" else ())


def _end_neighbours(model: Estimator, method: str, x: Tensor) -> Ending:
    polled = poll_neighbours(model, x)
    if not hasattr(model, "classes_"):
        return Ending(polled)
    return _label(model, polled, "argmax") if method == "predict" else Ending(polled, ("normalize",))


def _end_export(model: Estimator, method: str, export: ExportedStep, x: Tensor) -> Ending:
    """An export gives labels or predictions first, and then probabilities, or scores if the model has only those."""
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
        return shorten_ending(context, ending) if is_mixture else replace(finish_on_server(ending), classes=())
    if is_kind(model, "LinearDiscriminantAnalysis") and ending.steps == ("softmax",) and len(model.classes_) == 2:
        ending = replace(ending, steps=("sigmoid",))  # the export's softmax doubles the margin
    ending = shorten_ending(context, ending)
    if method != "predict":
        return _take_logarithm(model, method, ending)
    # The export numbers the classes that are text, and keeps those that are numbers.
    is_numbered = ending.is_label or np.asarray(model.classes_).dtype.kind in "OUS"
    return _label(model, ending.scores, *ending.steps) if is_numbered else ending
