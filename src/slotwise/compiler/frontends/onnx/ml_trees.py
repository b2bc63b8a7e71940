"""Implements the tree ensembles of `ai.onnx.ml`. An argument holds no NaN, so no value is missing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.onnx.graph import Context, Ops, choose_option
from slotwise.compiler.frontends.onnx.ml_scores import (
    apply_post_transform,
    look_up_best_label,
    read_labels,
    to_float_matrix,
)
from slotwise.compiler.frontends.trees.circuit import TreeCircuit
from slotwise.compiler.frontends.trees.ensemble import Ensemble, Split, just_below, list_leaves, to_float64_cut
from slotwise.compiler.frontends.trees.leaf_sums import LeafSums
from slotwise.compiler.frontends.trees.turns import TestSource, Turn
from slotwise.errors import UnsupportedError

Attributes = Mapping[str, Any]

# In the order in which `TreeEnsemble` numbers them.
_MODES = tuple(f"BRANCH_{each}" for each in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"))
_POST_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")


def find_leaf_sums(context: Context, value: Tensor) -> LeafSums | None:
    """Returns the value as leaves, if it is the scores of an ensemble."""
    call = context.producer_of(value)
    if call.op not in _READERS or call.attributes.get("post_transform", 0) not in (0, "NONE"):
        return None
    return _sum_leaves(context, _READERS[call.op](call.attributes), call.inputs[0])


def _sum_leaves(context: Context, ensemble: Ensemble, x: Tensor) -> LeafSums:
    move = to_float64_cut if all(each == np.float32 for each in context.working_dtypes) else float
    turns = {
        each: Turn.of_cuts(0, each.feature, [*map(move, each.cuts)], each.starts_right) for each in ensemble.splits
    }
    return LeafSums(ensemble, TreeCircuit(ensemble.trees, turns, [TestSource(to_float_matrix(x))]))


def _make_split(mode: str, feature: int, values: Sequence[float]) -> Split:
    """Returns the split that goes left where the node's condition holds."""
    if mode in ("BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER"):
        return Split.of_members(feature, values, False)._replace(starts_right=mode != "BRANCH_NEQ")
    is_strict = choose_option("a node's mode", mode, dict(zip(_MODES, (False, True, True, False), strict=False)))
    return Split(feature, (just_below(values[0]) if is_strict else values[0],), False, mode.startswith("BRANCH_G"))


def _read_floats(attributes: Attributes, name: str) -> Array:
    return np.array(attributes.get(f"{name}_as_tensor", attributes.get(name, ())), float)


def _weigh_trees(aggregate: str, trees: int) -> float:
    return choose_option("aggregate_function", aggregate, {"SUM": 1.0, "AVERAGE": 1 / trees})


def _read_regressor(attributes: Attributes) -> Ensemble:
    """Reads nodes that go by a tree's id and their own. A tree's first node is its root."""
    trees, targets = attributes["nodes_treeids"], attributes["n_targets"]
    places = {key: at for at, key in enumerate(zip(trees, attributes["nodes_nodeids"], strict=True))}
    thresholds = _read_floats(attributes, "nodes_values").tolist()
    values = defaultdict[int, Array](lambda: np.zeros(targets))
    keys = (attributes[f"target_{each}"] for each in ("treeids", "nodeids", "ids"))
    for tree, node, target, weight in zip(*keys, _read_floats(attributes, "target_weights"), strict=True):
        values[places[tree, node]][target] += weight

    def branch(at: int) -> tuple[Split, int, int] | None:
        if (mode := attributes["nodes_modes"][at]) == "LEAF":
            return None
        left, right = (places[trees[at], attributes[f"nodes_{way}nodeids"][at]] for way in ("true", "false"))
        return _make_split(mode, attributes["nodes_featureids"][at], thresholds[at : at + 1]), left, right

    roots = sorted({tree: at for at, tree in reversed([*enumerate(trees)])}.values())
    share = _weigh_trees(attributes.get("aggregate_function", "SUM"), len(roots))
    base = _read_floats(attributes, "base_values")
    leaves = [list_leaves(root, branch, lambda at: values[at] * share) for root in roots]
    return Ensemble(leaves, base.reshape(targets) if base.size else np.zeros(targets))


def _read_ensemble(attributes: Attributes) -> Ensemble:
    """Reads nodes and leaves that go by their places in two lists."""
    modes, thresholds = [_MODES[each] for each in attributes["nodes_modes"]], attributes["nodes_splits"].tolist()
    members = np.array(attributes.get("membership_values", ()), float)  # each node's end with a NaN
    sets = iter(np.split(members, np.flatnonzero(np.isnan(members)) + 1))
    splits = [
        _make_split(mode, feature, next(sets)[:-1].tolist() if mode == "BRANCH_MEMBER" else [threshold])
        for mode, feature, threshold in zip(modes, attributes["nodes_featureids"], thresholds, strict=True)
    ]
    share = _weigh_trees(_AGGREGATES[attributes.get("aggregate_function", 1)], len(attributes["tree_roots"]))
    targets = np.arange(attributes["n_targets"])

    def branch(node: tuple[int, int]) -> tuple[Split, tuple[int, int], tuple[int, int]] | None:
        at, is_leaf = node
        ways = () if is_leaf else ("true", "false")
        children = [(attributes[f"nodes_{way}nodeids"][at], attributes[f"nodes_{way}leafs"][at]) for way in ways]
        return None if is_leaf else (splits[at], children[0], children[1])

    def value(node: tuple[int, int]) -> Array:
        weight = float(attributes["leaf_weights"][node[0]]) * share
        return np.where(targets == attributes["leaf_targetids"][node[0]], weight, 0)

    return Ensemble([list_leaves((root, 0), branch, value) for root in attributes["tree_roots"]], 0.0 * targets)


def _run_trees(context: Context, x: Tensor, **attributes: Any) -> Tensor:
    op = "TreeEnsemble" if "tree_roots" in attributes else "TreeEnsembleRegressor"
    if (transform := attributes.pop("post_transform", 0)) in (0, "NONE"):
        return _sum_leaves(context, _READERS[op](attributes), x).to_floats()
    name = transform if isinstance(transform, str) else _POST_TRANSFORMS[transform]
    if attributes["n_targets"] == 1 and name != "PROBIT":
        raise UnsupportedError("runtimes disagree on a post_transform of one target", "Apply it in a node of its own.")
    return apply_post_transform(context, context.apply(op, x, **attributes), name)


def _classify(
    context: Context,
    x: Tensor,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **attributes: Any,
) -> tuple[Tensor, Tensor]:
    """Returns the labels and the scores."""
    labels = read_labels(classlabels_int64s, classlabels_strings)
    renamed = {name.replace("class_", "target_", 1): value for name, value in attributes.items()}
    if len(labels) == 2 and len(set(renamed["target_ids"])) == 1:
        scores = _score_two_classes(context, x, renamed, post_transform)
    else:
        scores = context.apply("TreeEnsembleRegressor", x, **renamed, n_targets=len(labels))
    return look_up_best_label(context, labels, scores), apply_post_transform(context, scores, post_transform)


def _score_two_classes(context: Context, x: Tensor, attributes: dict[str, Any], post_transform: str) -> Tensor:
    """Returns both classes' scores, where the leaves hold the second's: a forest's probability, or a margin."""
    weights, base = _read_floats(attributes, "target_weights"), _read_floats(attributes, "base_values")
    is_share = post_transform == "NONE" and weights.min() >= 0
    if base.size > 1 or not (is_share or (post_transform in ("NONE", "LOGISTIC") and weights.min() < 0)):
        raise UnsupportedError(
            "runtimes disagree on these trees, which have one score for two classes",
            "Give each class its own weights, or compile the fitted model itself.",
        )
    if not is_share:
        margin = context.apply(
            "TreeEnsembleRegressor", x, **attributes | {"target_ids": [0] * len(weights)}, n_targets=1
        )
        return context.apply("Concat", context.apply("Neg", margin), margin, axis=1)
    both = {name: [*attributes[name]] * 2 for name in ("target_treeids", "target_nodeids")} | {
        "target_ids": [0] * len(weights) + [1] * len(weights),
        "target_weights_as_tensor": np.concatenate([-weights, weights]),
        "base_values_as_tensor": np.array([1 - base.sum(), base.sum()]),
    }
    return context.apply("TreeEnsembleRegressor", x, **attributes | both, n_targets=2)


_READERS = {"TreeEnsembleRegressor": _read_regressor, "TreeEnsemble": _read_ensemble}

OPS_IN_CONTEXT: Ops = {
    "TreeEnsemble": _run_trees,
    "TreeEnsembleRegressor": _run_trees,
    "TreeEnsembleClassifier": _classify,
}
