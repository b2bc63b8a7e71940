"""How a client finishes a model: from the scores that it has decrypted to probabilities and labels.

Under encryption the last sigmoid, softmax or argmax would cost more than all the rest of a small model. No step here
has a weight. A binary logistic regression, for one, sends a score, from which `opposite` and `sigmoid` give its two
probabilities, and `positive` gives the number of its class.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

import numpy as np

from slotwise.base.arrays import Array, Shape
from slotwise.tables import Category

Step = Literal[
    "opposite", "complement", "sigmoid", "log_sigmoid", "softmax", "log_softmax", "normalize",
    "votes", "one_vs_rest", "positive", "argmax",
]  # fmt: skip


@dataclass(frozen=True)
class Output:
    """One of the arrays that the caller gets, from one result of the circuit."""

    result: int
    dtype: str = ""  # by default, that of the result
    shape: Shape | None = None  # of one row, if it is not as the steps leave it
    base: int = 0  # with one, the result's last axis holds the digits of each score, from the lowest up
    scale: float = 1.0  # of the scores: they travel in units that leave the output the whole tolerance
    steps: tuple[Step, ...] = ()  # each works along the last axis
    tie: float = 0.0  # scores this close count as equal, so that noise does not break an exact tie
    classes: tuple[Category, ...] = ()  # if there are any, the steps leave an index into them
    columns: tuple[str, ...] = ()  # if there are any, the output is a data frame
    class_names: tuple[str, ...] = ()  # if there are any, a row has a probability for each

    def finish(self, results: Sequence[Array]) -> Array:
        """Returns the output, for as many rows as the results have."""
        values, given = results[self.result], results[self.result].dtype
        if self.base:
            values = values @ float(self.base) ** np.arange(values.shape[-1])
        if self.scale != 1:
            values = values * self.scale
        for step in self.steps:
            values = apply_step(step, values.astype(float), self.tie)
        if self.classes:
            values = np.array(self.classes, self.dtype).take(values.astype(int), mode="clip")
        values = values.astype(self.dtype or (given if given.kind == values.dtype.kind == "f" else values.dtype))
        return values if self.shape is None else values.reshape(len(values), *self.shape)


def apply_step(step: Step, scores: Array, tie: float = 0.0) -> Array:
    if step == "positive":
        return np.asarray(scores > tie)
    if step == "argmax":
        return np.asarray(np.argmax(scores >= scores.max(-1, keepdims=True) - tie, -1))
    return _STEPS[step](scores)


def _list_class_pairs(pairs: int) -> Array:
    """Returns a row for each pair of classes in libsvm's order, with 1 for its first class and -1 for its second."""
    classes = np.eye((1 + math.isqrt(1 + 8 * pairs)) // 2)
    return np.array([first - second for first, second in combinations(classes, 2)])


def _log_sigmoid(scores: Array) -> Array:
    return np.asarray(-np.logaddexp(0, -scores))


def _log_softmax(scores: Array) -> Array:
    return np.asarray(scores - np.logaddexp.reduce(scores, -1, keepdims=True))


def _normalize(shares: Array) -> Array:
    """Makes probabilities add up to 1 again, after noise and rounding."""
    shares = np.maximum(shares, 0)
    return np.asarray(shares / np.maximum(shares.sum(-1, keepdims=True), np.finfo(float).tiny))


# These take traced arrays too, for a server that finishes a model itself.
def count_votes(scores: Any) -> Any:
    """Returns how many pairs each class wins, given a score for each pair that is positive if its first class wins."""
    pairs = _list_class_pairs(scores.shape[-1]).astype(int)
    return (scores > 0).astype(int) @ pairs + (pairs < 0).sum(0)


def rank_classes(scores: Any) -> Any:
    """Returns the votes, with each class's total score as a fraction that breaks their ties."""
    totals = scores @ _list_class_pairs(scores.shape[-1])
    return count_votes(scores) + totals / (3 * (np.abs(totals) + 1))


_STEPS: dict[Step, Callable[[Array], Array]] = {
    "opposite": lambda scores: np.concatenate([-scores, scores], -1),
    "complement": lambda shares: np.clip(np.concatenate([1 - shares, shares], -1), 0, 1),
    "sigmoid": lambda scores: np.exp(_log_sigmoid(scores)),
    "log_sigmoid": _log_sigmoid,
    "softmax": lambda scores: np.exp(_log_softmax(scores)),
    "log_softmax": _log_softmax,
    "normalize": _normalize,
    "votes": count_votes,
    "one_vs_rest": rank_classes,
}
