"""Reads the trees of XGBoost and LightGBM from their own dumps, which hold every threshold to the last bit."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.special import logit

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.models.libraries import is_kind
from slotwise.compiler.frontends.models.sklearn_export import Estimator
from slotwise.compiler.frontends.models.tree_models import Link, TreeModel
from slotwise.compiler.frontends.trees.ensemble import Ensemble, Split, Tree, just_below, list_leaves
from slotwise.errors import InputError, UnsupportedError

Record = Mapping[str, Any]

_XGBOOST_LINKS: dict[str, Link] = {
    **{f"reg:{each}error": "identity" for each in ("squared", "squaredlog", "pseudohuber", "absolute", "quantile")},
    **dict.fromkeys(("rank:ndcg", "rank:map", "rank:pairwise"), "identity"),
    **dict.fromkeys(("binary:logistic", "reg:logistic"), "sigmoid"),
    **dict.fromkeys(("multi:softprob", "multi:softmax"), "softmax"),
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox"), "exp"),
}
_LIGHTGBM_LINKS: dict[str, Link] = {
    **dict.fromkeys(("regression", "regression_l1", "huber", "fair", "quantile", "mape"), "identity"),
    **dict.fromkeys(("lambdarank", "rank_xendcg"), "identity"),
    **dict.fromkeys(("binary", "cross_entropy", "multiclassova"), "sigmoid"),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), "exp"),
    "multiclass": "softmax",
}
_LIGHTGBM_ZERO = float(np.float32(1e-35))  # up to which a value counts as 0


def read_booster(model: Estimator, data: Any) -> TreeModel | None:
    """Reads a model of XGBoost or LightGBM, and returns None for any other."""
    if is_kind(model, "XGBModel"):
        return _read_xgboost(model, data)
    if is_kind(model, "LGBMModel") or (is_kind(model, "Booster") and hasattr(model, "dump_model")):
        return _read_lightgbm(getattr(model, "booster_", model), data)
    return None


def _choose_link(links: Mapping[str, Link], objective: str) -> Link:
    if objective not in links:
        raise UnsupportedError(f"the objective {objective!r} is not supported", f"Use one of: {', '.join(links)}.")
    return links[objective]


def _find_categorical(data: Any) -> list[int]:
    """Returns the columns of a data frame that pandas holds as categories."""
    return [at for at, dtype in enumerate(getattr(data, "dtypes", ())) if dtype.name == "category"]


def _read_xgboost(model: Estimator, data: Any) -> TreeModel:
    booster = model.get_booster()
    if (best := booster.attr("best_iteration")) is not None:  # which `predict` stops at
        booster = booster[: int(best) + 1]
    learner = json.loads(booster.save_raw("json"))["learner"]
    link, holder = _choose_link(_XGBOOST_LINKS, learner["objective"]["name"]), learner["gradient_booster"]
    dump = holder.get("gbtree", holder)["model"]
    if "trees" not in dump or any(int(each["tree_param"]["size_leaf_vector"]) > 1 for each in dump["trees"]):
        raise UnsupportedError(
            "this XGBoost model is linear, or has a vector in each leaf",
            "Fit it with booster='gbtree' and multi_strategy='one_output_per_tree'.",
        )
    # XGBoost takes what a sparse matrix leaves out for missing, and that is its zeros.
    absent = [0.0] * issparse(data) + [float(np.float32(model.missing))] * (not math.isnan(model.missing))
    units, weights = np.eye(1 + max(dump["tree_info"])), holder.get("weight_drop", [1] * len(dump["trees"]))
    parts = zip(dump["trees"], dump["tree_info"], weights, strict=True)
    trees = [_read_xgboost_tree(tree, units[score] * weight, absent) for tree, score, weight in parts]
    base = np.array(json.loads(learner["learner_model_param"]["base_score"]), np.float32) * np.ones(len(units))
    base = logit(base) if link == "sigmoid" else np.log(base) if link == "exp" else base
    codes = {at: data.dtypes.iloc[at].categories for at in _find_categorical(data)}
    _require_same_categories(dump.get("cats", {}).get("enc", ()), codes)
    return TreeModel(Ensemble(trees, base), link, "float32", True, codes=codes, splits_at_values=True)


def _require_same_categories(stored: Sequence[Record], codes: Mapping[int, Sequence[Any]]) -> None:
    """Holds the samples' categories to those that XGBoost has kept, which are cut short if they are not ASCII."""
    for at, each in enumerate(stored):
        given = [*codes.get(at, ())]
        if offsets := each.get("offsets"):
            text = "".join(map(str, given)).encode()
            is_same = len(offsets) == len(given) + 1 and text.startswith(
                np.array(each["values"]).astype("u1").tobytes()
            )
        else:
            is_same = each["values"] == given
        if not is_same:
            raise _other_categories_error()


def _other_categories_error() -> InputError:
    return InputError(
        "the samples have other categories than the model was fitted on, or have them in another order",
        "Give the data frame that it was fitted on, with the same dtypes.",
    )


def _read_xgboost_tree(tree: Record, unit: Array, absent: Sequence[float]) -> Tree:
    conditions = np.array(tree["split_conditions"], np.float32).tolist()  # a leaf's is its value
    segments = zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True)
    members = {node: tree["categories"][start : start + size] for node, start, size in segments}

    def branch(at: int) -> tuple[Split, int, int] | None:
        if tree["left_children"][at] < 0:
            return None
        split = Split(tree["split_indices"][at], (), not tree["default_left"][at])
        if at in members:
            split = _redirect_categories(split, members[at], True)
        else:
            split = split._replace(cuts=(just_below(conditions[at]),))
        for value in absent:
            split = split.redirect(value, value, split.missing_goes_right)
        return split, tree["left_children"][at], tree["right_children"][at]

    return list_leaves(0, branch, lambda at: conditions[at] * unit)


def _redirect_categories(split: Split, members: Sequence[int], go_right: bool) -> Split:
    """Returns the split with these categories going one way. A number counts as its whole part."""
    for member in members:
        split = split.redirect(member, just_below(member + 1), go_right)
    return split


def _read_lightgbm(booster: Any, data: Any) -> TreeModel:
    dump = booster.dump_model()
    objective, *words = dump.get("objective", "custom").split()
    link = _choose_link(_LIGHTGBM_LINKS, f"{objective} sqrt" if "sqrt" in words else objective)
    if booster.params.get("linear_tree"):
        raise UnsupportedError("this LightGBM model has linear leaves", "Fit it with linear_tree=False.")
    count, roots = dump["num_tree_per_iteration"], [each["tree_structure"] for each in dump["tree_info"]]
    units = np.eye(count) * (count / len(roots) if dump["average_output"] else 1)
    trees = [_read_lightgbm_tree(root, units[at % count]) for at, root in enumerate(roots)]
    slope = next((float(word.partition(":")[2]) for word in words if word.startswith("sigmoid:")), 1.0)
    categorical, known = _find_categorical(data), dump["pandas_categorical"] or ()
    if len(categorical) != len(known):
        raise _other_categories_error()
    codes = dict(zip(categorical, known, strict=True))
    return TreeModel(Ensemble(trees, np.zeros(count)), link, "float64", True, slope, codes, takes_others=True)


def _read_lightgbm_tree(root: Record, unit: Array) -> Tree:
    def branch(node: Record) -> tuple[Split, Record, Record] | None:
        return (_read_lightgbm_split(node), node["left_child"], node["right_child"]) if "threshold" in node else None

    return list_leaves(root, branch, lambda node: node["leaf_value"] * unit)


def _read_lightgbm_split(node: Record) -> Split:
    feature = node["split_feature"]
    if node["decision_type"] == "==":
        members = [*map(int, str(node["threshold"]).split("||"))]
        split = _redirect_categories(Split(feature, (), True, True), members, False)
        return split.redirect(math.nextafter(-1, 0), 0, False) if 0 in members else split
    split = Split(feature, (float(node["threshold"]),), not node["default_left"])
    zero_goes_right = split.missing_goes_right if node["missing_type"] == "Zero" else split.goes_right(0)
    split = split.redirect(-_LIGHTGBM_ZERO, _LIGHTGBM_ZERO, zero_goes_right)
    return split if node["missing_type"] == "NaN" else split._replace(missing_goes_right=zero_goes_right)
