"""An ensemble of decision trees as plain values: each tree is a list of leaves, and each leaf knows its path."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from slotwise.base.arrays import Array, peak
from slotwise.base.limits import TREE_STEPS
from slotwise.errors import CapacityError

Node = TypeVar("Node")


class Split(NamedTuple):
    """Sends a value left or right. The way changes just above each cut, so `x <= 5` has the one cut 5."""

    feature: int
    cuts: tuple[float, ...]  # ascending
    missing_goes_right: bool = False
    starts_right: bool = False  # the way of a value that is above no cut

    @staticmethod
    def of_members(feature: int, members: Iterable[float], missing_goes_right: bool) -> Split:
        """Returns the split that sends just these values left."""
        split = Split(feature, (), missing_goes_right, starts_right=True)
        for member in members:
            split = split.redirect(member, member, False)
        return split

    def goes_right(self, value: float) -> bool:
        if math.isnan(value):
            return self.missing_goes_right
        return self.starts_right ^ bool(sum(value > cut for cut in self.cuts) % 2)

    def redirect(self, low: float, high: float, goes_right: bool) -> Split:
        """Returns the split with all the values from `low` to `high` going one way."""
        before, after = just_below(low), math.nextafter(high, math.inf)
        cuts = [cut for cut in self.cuts if not before <= cut <= high]
        cuts += [edge for edge, beside in ((before, before), (high, after)) if self.goes_right(beside) != goes_right]
        return self._replace(cuts=tuple(sorted(cuts)))


Path = tuple[tuple[Split, bool], ...]  # each split above a node, and whether the way to the node is right


class Leaf(NamedTuple):
    path: Path
    value: Array  # what it adds to each score


Tree = Sequence[Leaf]


@dataclass(frozen=True)
class Ensemble:
    """Trees whose scores are the sum of `base` and of the value of one leaf from each tree."""

    trees: Sequence[Tree]
    base: Array

    @property
    def splits(self) -> list[Split]:
        return [*dict.fromkeys(split for tree in self.trees for leaf in tree for split, _ in leaf.path)]

    def map_values(self, change: Callable[[Array], Array]) -> Ensemble:
        """Returns the ensemble whose scores are a linear function of these."""
        trees = [[Leaf(leaf.path, change(leaf.value)) for leaf in tree] for tree in self.trees]
        return Ensemble(trees, change(self.base))

    def bound_scores(self) -> float:
        """Returns a magnitude that no score passes."""
        return peak(np.abs(self.base) + sum(np.abs([leaf.value for leaf in tree]).max(0) for tree in self.trees))


def just_below(value: float) -> float:
    """Returns the cut for `x < value`."""
    return math.nextafter(value, -math.inf)


def to_float64_cut(cut: float) -> float:
    """Returns the cut `c` for which `x > c` holds exactly when `float32(x) > cut` does."""
    with np.errstate(over="ignore"):
        below = np.float32(cut) if float(np.float32(cut)) <= cut else np.nextafter(np.float32(cut), -np.inf)
        middle = (float(below) + float(np.nextafter(below, np.inf))) / 2
        return cut if not np.isfinite(middle) else middle if np.float32(middle) == below else just_below(middle)


def list_leaves(
    root: Node, branch: Callable[[Node], tuple[Split, Node, Node] | None], value: Callable[[Node], ArrayLike]
) -> Tree:
    """Returns the leaves from left to right. `branch` gives a node's split and its two children, or None for a leaf."""
    leaves, steps = list[Leaf](), 0
    pending: list[tuple[Node, Path]] = [(root, ())]
    while pending:
        node, path = pending.pop()
        if (steps := steps + len(path)) > TREE_STEPS:  # which also ends a cycle in a damaged file
            raise tree_size_error()
        if found := branch(node):
            split, left, right = found
            pending += [(right, (*path, (split, True))), (left, (*path, (split, False)))]
        else:
            leaves.append(Leaf(path, np.asarray(value(node), float)))
    return leaves


def tree_size_error() -> CapacityError:
    return CapacityError(
        "these trees are too large to run on encrypted data, where every branch is taken",
        "Fit fewer or smaller trees, as with max_depth=8, or use a smaller batch.",
    )
