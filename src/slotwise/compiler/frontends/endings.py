"""The end of a model: its scores, and the steps from there to what the caller gets.

`finish_on_client` leaves those steps to the client. `finish_on_server` takes them under encryption, so that the client
sees no score.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from slotwise.base.arrays import Array, Shape
from slotwise.compiler.frontends.activations import sigmoid, softmax
from slotwise.compiler.frontends.hints import Tensor
from slotwise.compiler.frontends.trees.leaf_sums import LeafSums
from slotwise.outputs import Output, Step, count_votes, rank_classes
from slotwise.tables import Category

# Of the tolerance. The rest is for rounding an output to its dtype, and for what an export has lost.
SCORES_SHARE = 15 / 16


@dataclass(frozen=True)
class Ending:
    """A model's scores, and the steps that turn them into one output, such as a softmax and then an argmax."""

    scores: Tensor  # or the `LeafSums` of trees
    # These are as in `Output`.
    steps: tuple[Step, ...] = ()
    classes: tuple[Category, ...] = ()
    dtype: str = ""
    shape: Shape | None = None

    @property
    def is_label(self) -> bool:
        return self.steps[-1:] in (("argmax",), ("positive",))


def finish_on_client(endings: Sequence[Ending], tolerance: float) -> tuple[tuple[Tensor, ...], tuple[Output, ...]]:
    """Returns the results of the circuit, and the outputs that a client makes of them. Endings may share scores.

    The circuit holds each result to the tolerance. So scores travel in such units that this is what the outputs need.
    """
    results, outputs = list[Tensor](), dict[int, Output]()
    for scores in {id(each.scores): each.scores for each in endings}.values():
        users = {at: each for at, each in enumerate(endings) if each.scores is scores}
        count = len(scores.ensemble.base) if isinstance(scores, LeafSums) else scores.shape[-1:] and scores.shape[-1]
        slack = min(_find_slack(each, count or 1) for each in users.values())
        if isinstance(scores, LeafSums):
            sent, base, scale, error = scores.to_digits(slack * tolerance / 2)
        else:
            scale = slack if scores.dtype.kind == "f" else 1.0
            sent, base, error = scores if scale == 1 else scores * (1 / scale), 0, 0.0
        for at, each in users.items():
            tie = 2 * error * each.is_label
            outputs[at] = Output(len(results), each.dtype, each.shape, base, scale, each.steps, tie, each.classes)
        results.append(sent)
    return tuple(results), tuple(outputs[at] for at in range(len(endings)))


def finish_on_server(ending: Ending) -> Ending:
    """Returns the ending with no step left but a class's name."""
    values = ending.scores.to_floats() if isinstance(ending.scores, LeafSums) else ending.scores
    for step in ending.steps:
        values = _TRACED_STEPS[step](values)
    return replace(ending, scores=values, steps=())


def pick_labels(output: Output, results: Sequence[Array]) -> Array:
    """Returns the number of each row's class, whether the output is that class, or probabilities or scores."""
    values = replace(output, classes=(), dtype="", shape=None).finish(results)
    if output.classes or values.dtype.kind != "f":
        return values
    values = values.reshape(len(values), -1)
    if values.shape[1] == 1:
        return np.asarray(values[:, 0] > (0.5 if output.steps[-1:] == ("sigmoid",) else 0))
    return np.asarray(values.argmax(1))


def _find_slack(ending: Ending, scores: int) -> float:
    """Returns the error that the scores may have, as a multiple of the tolerance on the output."""
    slacks: dict[Step, float] = {
        "sigmoid": 4,
        "softmax": 2,
        "log_softmax": 0.5,
        "normalize": 1 / (scores + 1),
        "one_vs_rest": min(1, 3 / scores**0.5 / 2),
    }
    return SCORES_SHARE ** bool(ending.dtype or ending.steps) * float(
        np.prod([slacks.get(step, 1) for step in ending.steps])
    )


def _log_softmax(scores: Tensor) -> Tensor:
    lower = scores - scores.max(-1, keepdims=True)
    return lower - np.log(np.exp(lower).sum(-1, keepdims=True))


# The client's steps, in the forms that polynomials approximate best.
_TRACED_STEPS: dict[Step, Callable[[Tensor], Tensor]] = {
    "opposite": lambda scores: np.concatenate([-scores, scores], -1),
    "complement": lambda shares: np.concatenate([1 - shares, shares], -1),
    "sigmoid": sigmoid,
    "log_sigmoid": lambda scores: -np.logaddexp(0, -scores),
    "softmax": softmax,
    "log_softmax": _log_softmax,
    "normalize": lambda shares: shares,
    "votes": count_votes,
    "one_vs_rest": rank_classes,
    "positive": lambda scores: (scores > 0).astype(int),
    "argmax": lambda scores: np.argmax(scores, -1),
}
