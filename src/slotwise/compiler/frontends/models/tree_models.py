"""Reads the trees of scikit-learn from the fitted model itself, since an export rounds their thresholds and leaves."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.models.libraries import is_kind
from slotwise.compiler.frontends.models.sklearn_export import Estimator
from slotwise.compiler.frontends.trees.ensemble import Ensemble, Split, Tree, list_leaves
from slotwise.errors import UnsupportedError

# What the scores are: values to predict or their logarithms, probabilities, or margins for a sigmoid or a softmax.
Link = Literal["identity", "exp", "shares", "sigmoid", "softmax"]

_FORESTS = ("BaseForest", "BaseBagging")


@dataclass(frozen=True)
class TreeModel:
    """An ensemble, with its library's rules for the input and for the scores."""

    ensemble: Ensemble  # with one score for two classes, which is the second's
    link: Link
    dtype: Literal["float32", "float64"]  # that the library rounds its input to
    takes_missing: bool
    slope: float = 1.0  # that a margin is multiplied by, before its link
    codes: Mapping[int, Sequence[Any]] = field(default_factory=dict)  # the categories of each feature that has any
    takes_others: bool = False  # whether an unknown category counts as missing
    splits_at_values: bool = False  # whether a threshold is one of the training values, which goes right


def read_sklearn_trees(model: Estimator, data: Any) -> TreeModel | None:
    """Reads an estimator that is made of trees alone, and returns None for any other."""
    if is_kind(model, "BaseHistGradientBoosting"):
        return _read_histogram_boosting(model)
    if is_kind(model, "BaseGradientBoosting"):
        return _read_boosting(model)
    members = [model] if is_kind(model, "BaseDecisionTree") else getattr(model, "estimators_", [None])
    if not all(is_kind(each, "BaseDecisionTree") for each in members) or is_kind(model, "IsolationForest"):
        return None
    if is_kind(model, "AdaBoostClassifier"):
        return _read_adaboost(model)
    is_forest = is_kind(model, "BaseDecisionTree", *_FORESTS) and not is_kind(model, "RandomTreesEmbedding")
    return _read_forest(model, members, data) if is_forest else None


def _read_tree(member: Estimator, values: Array, features: Sequence[int] | None = None) -> Tree:
    tree = member.tree_
    lefts, rights, cuts = tree.children_left.tolist(), tree.children_right.tolist(), tree.threshold.tolist()
    columns = (tree.feature if features is None else np.take(features, tree.feature, mode="clip")).tolist()
    missing_goes_left = tree.missing_go_to_left.tolist()

    def branch(at: int) -> tuple[Split, int, int] | None:
        split = Split(columns[at], (cuts[at],), not missing_goes_left[at])
        return None if lefts[at] < 0 else (split, lefts[at], rights[at])

    return list_leaves(0, branch, values.__getitem__)


def _read_forest(model: Estimator, members: Sequence[Estimator], data: Any) -> TreeModel:
    """Reads trees whose values or probabilities are averaged."""
    is_classifier = hasattr(model, "classes_")
    if is_classifier and members[0].n_outputs_ > 1:
        raise UnsupportedError("this classifier has several outputs", "Fit and compile one model for each output.")

    def read_values(member: Estimator) -> Array:
        if not is_classifier:
            return np.asarray(member.tree_.value[:, :, 0])
        weights, shares = member.tree_.value[:, 0], np.zeros((member.tree_.node_count, len(model.classes_)))
        seen = slice(None) if member is model else member.classes_.astype(int)  # a bag may lack a class
        shares[:, seen] = weights / weights.sum(1, keepdims=True)
        return shares[:, 1:] if shares.shape[1] == 2 else shares

    features = getattr(model, "estimators_features_", [None] * len(members))
    trees = [_read_tree(each, read_values(each) / len(members), at) for each, at in zip(members, features, strict=True)]
    ensemble = Ensemble(trees, np.zeros_like(trees[0][0].value))
    return TreeModel(ensemble, "shares" if is_classifier else "identity", "float32", _takes_missing(model, data))


def _takes_missing(model: Estimator, data: Any) -> bool:
    """Asks the model, since that depends on its criterion and on the version of scikit-learn."""
    try:
        model.predict(data[:1] * np.nan)
    except (ValueError, TypeError):
        return False
    return True


def _read_boosting(model: Estimator) -> TreeModel:
    if model.init not in (None, "zero"):
        raise UnsupportedError("this model starts from another estimator", "Fit it with init=None.")
    units = np.eye(model.estimators_.shape[1]) * model.learning_rate
    trees = [
        _read_tree(member, member.tree_.value[:, 0] * unit)
        for stage in model.estimators_
        for member, unit in zip(stage, units, strict=True)
    ]
    ensemble = Ensemble(trees, model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))[0])
    return TreeModel(
        ensemble, _choose_margin_link(model, len(units)), "float32", False, 1 + (model.loss == "exponential")
    )


def _choose_margin_link(model: Estimator, scores: int) -> Link:
    return "identity" if not hasattr(model, "classes_") else "sigmoid" if scores == 1 else "softmax"


def _read_adaboost(model: Estimator) -> TreeModel:
    """Reads an `AdaBoostClassifier`.

    Each tree gives its weight to the class that it predicts, and takes as much from all the others together.
    """
    count, weights = len(model.classes_), model.estimator_weights_ / model.estimator_weights_.sum()
    votes = np.array([[-2.0], [2.0]]) if count == 2 else (np.eye(count) * count - 1) / (count - 1)
    pairs = zip(model.estimators_, weights, strict=False)
    trees = [_read_tree(each, votes[each.tree_.value[:, 0].argmax(1)] * weight) for each, weight in pairs]
    link = _choose_margin_link(model, votes.shape[1])
    return TreeModel(Ensemble(trees, np.zeros(votes.shape[1])), link, "float32", False, 1 / (count - 1))


def _read_histogram_boosting(model: Estimator) -> TreeModel:
    """Reads a histogram-based gradient boosting model.

    With categories, the model moves their columns to the front, and numbers each one's categories.
    """
    is_categorical = np.zeros(model.n_features_in_, bool) if model.is_categorical_ is None else model.is_categorical_
    order = np.argsort(~is_categorical, stable=True).tolist()
    known = model._preprocessor.named_transformers_["encoder"].categories_ if is_categorical.any() else ()
    units = np.eye(model.n_trees_per_iteration_)

    def read(predictor: Any, unit: Array) -> Tree:
        nodes = predictor.nodes

        def branch(at: int) -> tuple[Split, int, int] | None:
            node = nodes[at]
            feature, missing_goes_right = order[node["feature_idx"]], not node["missing_go_to_left"]
            split = Split(feature, (float(node["num_threshold"]),), missing_goes_right)
            if node["is_categorical"]:
                words = predictor.raw_left_cat_bitsets[node["bitset_idx"]].astype("<u4")
                members = np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little"))
                split = Split.of_members(feature, members.tolist(), missing_goes_right)
            return None if node["is_leaf"] else (split, int(node["left"]), int(node["right"]))

        return list_leaves(0, branch, lambda at: nodes["value"][at] * unit)

    trees = [read(*each) for stage in model._predictors for each in zip(stage, units, strict=True)]
    link = "exp" if model.loss in ("poisson", "gamma") else _choose_margin_link(model, len(units))
    ensemble, codes = Ensemble(trees, model._baseline_prediction.ravel()), dict(zip(order, known, strict=False))
    return TreeModel(ensemble, link, "float64", True, codes=codes, takes_others=True)
