"""Reads a model's *head*: the last step of its pipeline, which turns features into scores."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.endings import Ending, finish_on_server
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.models.boosters import read_booster
from slotwise.compiler.frontends.models.estimator_endings import choose_ending, make_label_ending, take_logarithm
from slotwise.compiler.frontends.models.features import ColumnUse, TracedTable, list_uses
from slotwise.compiler.frontends.models.flow import Flow
from slotwise.compiler.frontends.models.libraries import is_kind, is_overridden
from slotwise.compiler.frontends.models.neighbours import find_tied_rows
from slotwise.compiler.frontends.models.sklearn_export import Estimator
from slotwise.compiler.frontends.models.transformers import transform
from slotwise.compiler.frontends.models.tree_inputs import TreeInputs
from slotwise.compiler.frontends.models.tree_models import TreeModel, read_sklearn_trees
from slotwise.compiler.frontends.trees.leaf_sums import LeafSums

METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function", "transform")


@dataclass(frozen=True)
class Head:
    """The columns that a model reads, and `end`, which traces it from the table to its `Ending`."""

    uses: Sequence[ColumnUse]
    end: Callable[[TracedTable], Ending]
    only_compares: bool = False  # whether it needs no range for its numbers
    rounds_to_float32: bool = False  # whether it reads them only as that
    is_xgboost: bool = False  # which adds up in float32, and takes the zeros of a sparse matrix for missing
    tied_rows: Array | None = None  # marks the samples for which the model has several right results


def read_head(model: Estimator, method: str, flow: Flow) -> Head:
    """Follows the samples through the model, which may be a pipeline, a search for one or a committee."""
    if head := None if is_overridden(model, method) else _read_composite(model, method, flow):
        return head
    if method == "transform":
        features = transform(model, flow).features
        return Head([*list_uses(features)], lambda traced: Ending(traced.compute(features)))
    end = choose_ending(model, method, flow)
    tied = find_tied_rows(model, flow.data) if is_kind(model, "KNeighborsMixin") else None
    return Head([*list_uses(flow.features)], lambda traced: end(traced.compute(flow.features)), tied_rows=tied)


def _read_composite(model: Estimator, method: str, flow: Flow) -> Head | None:
    """Reads a model that is made of others, or of trees."""
    if is_kind(model, "BaseSearchCV", "FrozenEstimator"):
        return read_head(getattr(model, "best_estimator_", model.estimator), method, flow)
    if method == "transform":
        return None
    if is_kind(model, "Pipeline"):
        return read_head(model[-1], method, transform(model[:-1], flow))
    if is_kind(model, "TransformedTargetRegressor") and model.inverse_func:
        inner = read_head(model.regressor_, method, flow)
        return _join_heads([inner], lambda parts: Ending(model.inverse_func(parts[0])))
    if trees := read_booster(model, flow.data) or read_sklearn_trees(model, flow.data):
        inputs = TreeInputs(trees, flow)
        end = partial(_score_trees, model, method, trees, inputs)
        only_compares = inputs.only_compares and trees.link != "exp"
        return Head([*inputs.list_uses()], end, only_compares, inputs.rounds_to_float32, is_kind(model, "XGBModel"))
    if is_kind(model, "MultiOutputRegressor") or (
        is_kind(model, "OneVsRestClassifier") and method == "decision_function"
    ):
        return _join_heads([read_head(each, method, flow) for each in model.estimators_], _concatenate)
    if is_kind(model, "VotingClassifier", "VotingRegressor"):
        polled = "predict_proba" if getattr(model, "voting", "") == "soft" else "predict"
        return _join_heads([read_head(each, polled, flow) for each in model.estimators_], partial(_vote, model, method))
    return None


def _join_heads(heads: Sequence[Head], join: Callable[[list[Tensor]], Ending]) -> Head:
    """Finishes each on the server, as a matrix. They may be of any library, and their splits stay exact."""

    def end(traced: TracedTable) -> Ending:
        parts = [finish_on_server(each.end(traced)).scores for each in heads]
        return join([each.reshape(len(each), -1) for each in parts])

    uses, tied = [use for each in heads for use in each.uses], [each.tied_rows for each in heads]
    is_xgboost, known = any(each.is_xgboost for each in heads), [each for each in tied if each is not None]
    return Head(uses, end, is_xgboost=is_xgboost, tied_rows=np.any(known, 0) if known else None)


def _concatenate(parts: list[Tensor]) -> Ending:
    return Ending(np.concatenate(parts, 1))


def _score_trees(model: Estimator, method: str, trees: TreeModel, inputs: TreeInputs, traced: TracedTable) -> Ending:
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
        return make_label_ending(model, sums, "positive" if is_binary or is_multi_label else "argmax")
    if trees.link == "shares":
        ending = Ending(LeafSums(ensemble, circuit), ("complement" if is_binary else "normalize",))
    else:
        sums = LeafSums(ensemble.map_values(lambda values: values * trees.slope), circuit)
        ending = Ending(sums, ("opposite", trees.link) if is_binary and is_classifier else (trees.link,))
    return take_logarithm(model, method, ending)


def _vote(model: Estimator, method: str, parts: list[Tensor]) -> Ending:
    kept = zip(model.estimators, [1] * len(model.estimators) if model.weights is None else model.weights, strict=True)
    weights = np.array([weight for (_, member), weight in kept if member != "drop"])
    if getattr(model, "voting", "") == "hard":
        votes = (each == np.arange(len(model.classes_)) for each in parts)
        return make_label_ending(
            model, sum(each * weight for each, weight in zip(votes, weights, strict=True)), "argmax"
        )
    mean = sum(each * weight for each, weight in zip(parts, weights / weights.sum(), strict=True))
    if not hasattr(model, "classes_"):
        return Ending(mean)
    return make_label_ending(model, mean, "argmax") if method == "predict" else Ending(mean, ("normalize",))
