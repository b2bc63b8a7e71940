"""Says what a program's labels are, and which rows of the samples they are measured on."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from xdsl.dialects.func import FuncOp

from slotwise.base.arrays import Array
from slotwise.base.formatting import format_count
from slotwise.compiler.analysis.ranges import Arguments
from slotwise.compiler.analysis.rows import BatchAxis
from slotwise.compiler.frontends.source import Source
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from slotwise.errors import CapacityError, InputError

Labels = Callable[[Sequence[Array]], Array]  # from the results of one call

_USE_TOLERANCE = "Give a tolerance in place of agreement."
_MOST_NEEDED = 1000  # unseen rows, however near to 1 the share is
_LEAST_SEEN, _MOST_SEEN = 50, 2000
_TRIAL_ROWS = 2000  # that are run one call at a time
_FINEST = 2.0**-10  # of the deviation of the scores: the tolerance of a program that has nothing to fit


class Agreement(NamedTuple):
    """The share of labels that a program kept, and the number of rows that this was measured on."""

    share: float
    rows: int
    degrees: tuple[int, ...] = ()  # of the curves that were fitted, in the program's order

    @property
    def cautious_share(self) -> float:
        """The share less its standard error. The first of several programs to pass has mostly been a little lucky."""
        return self.share - math.sqrt(self.share * (1 - self.share) / self.rows)


@dataclass(frozen=True)
class Goal:
    """The share of labels to keep."""

    share: float
    labels: Labels
    # For a program that is compiled like another, which has settled these.
    tolerance: float | None = None
    degrees: tuple[int, ...] = ()

    @property
    def needed_rows(self) -> int:
        """The fewest rows among which one changed label is within the share."""
        return math.ceil(1 / max(1 - self.share, 1 / _MOST_NEEDED) - 1e-6)

    def label_rows(self, results: Sequence[Array], rows: int) -> Array:
        """Returns the labels as `[sample, row, label]`, given results whose first axis is the sample."""
        labels = np.array([self.labels([np.asarray(each) for each in call]) for call in zip(*results, strict=True)])
        return labels.reshape(len(labels), rows, -1)

    def refuse_shortfall(self, reached: float) -> CapacityError:
        cause = f"the most exact program that was tried keeps {reached:.2%} of the labels, and not {self.share:.2%}"
        return CapacityError(cause, f"Ask for less agreement. Or {_USE_TOLERANCE.lower()}")


def _make_goal(share: float, source: Source, samples: Sequence[Arguments], batch: BatchAxis) -> Goal:
    """Returns the goal, or refuses a program that has no labels or no samples."""
    if not samples:
        raise InputError(
            "agreement is measured on samples, and there are none", f"Pass samples. Or {_USE_TOLERANCE.lower()}"
        )
    if source.table and not source.labels:
        raise InputError("agreement counts labels, and this model gives none", _USE_TOLERANCE)
    return Goal(share, source.labels or _guess_labels(source.result_dtypes, bool(batch.rows)))


def _guess_labels(dtypes: Sequence[np.dtype[Any]], is_batch: bool) -> Labels:
    """Takes an integer or a boolean for the label itself, and else the largest score, or the sign of a single one."""
    if len(whole := [number for number, dtype in enumerate(dtypes) if dtype.kind != "f"]) == 1:
        return lambda results: np.rint(results[whole[0]])
    if len(dtypes) > 1:
        raise InputError(
            f"agreement counts labels, and it is not clear which of the {len(dtypes)} results holds them",
            f"Return only the scores or the labels. Or {_USE_TOLERANCE.lower()}",
        )

    def label(results: Sequence[Array]) -> Array:
        scores = results[0]
        return np.asarray(scores.argmax(-1) if scores.ndim > is_batch and scores.shape[-1] > 1 else scores > 0)

    return label


def find_distinct_rows(samples: Sequence[Arguments], batch: BatchAxis) -> Array:
    """Returns as `[sample, row]` whether each row is the first of its kind. Without a batch, a sample is one row."""
    found, distinct = set[int](), np.zeros((len(samples), batch.rows or 1), bool)
    numbers = dict[bytes, int]()
    for number, sample in enumerate(samples):
        shared = b"".join(each.tobytes() for at, each in enumerate(sample) if at not in batch.arguments)
        prefix = numbers.setdefault(shared, len(numbers)).to_bytes(8, "little")
        for row in range(distinct.shape[1]):
            key = numbers.setdefault(
                prefix + b"".join(sample[at][row].tobytes() for at in batch.arguments), len(numbers)
            )
            distinct[number, row] = key not in found
            found.add(key)
    return distinct


def split_rows(distinct: Array, goal: Goal) -> tuple[Array, Array]:
    """Returns which of the distinct rows the fits see, and which they do not. The order of the rows plays no part."""
    places = np.random.default_rng(0).permutation(np.flatnonzero(distinct))
    if len(places) < (least := goal.needed_rows + _LEAST_SEEN):
        raise InputError(
            f"an agreement of {goal.share:g} takes {least} different sample rows, {_LEAST_SEEN} to fit on and "
            f"{goal.needed_rows} to measure on, and there are only {format_count(len(places), 'such row')}",
            f"Pass more samples, or ask for less agreement. Or {_USE_TOLERANCE.lower()}",
        )
    seen = np.zeros_like(distinct)
    seen.flat[places[: min(len(places) // 2, len(places) - goal.needed_rows, _MOST_SEEN)]] = True
    return seen, distinct & ~seen


class ExactScores:
    """The results of the function as it is written, on some samples. It refuses one whose labels never differ."""

    def __init__(
        self, function: FuncOp, source: Source, samples: Sequence[Arguments], batch: BatchAxis, share: float
    ) -> None:
        self.goal = _make_goal(share, source, samples, batch)
        chosen = np.random.default_rng(0).permutation(len(samples))[: math.ceil(_TRIAL_ROWS / (batch.rows or 1))]
        calls = [samples[number] for number in chosen]
        with np.errstate(all="ignore"):
            self._results = [*map(np.array, zip(*(evaluate(function, call) for call in calls), strict=True))]
        self._distinct = find_distinct_rows(calls, batch)
        self._labels = self.goal.label_rows(self._results, self._distinct.shape[1])
        if (self._labels == self._labels[0, 0]).all():
            raise InputError(
                "agreement counts labels, and all the samples have the same one",
                f"Pass samples of every class. If the results are no scores of classes, {_USE_TOLERANCE.lower()}",
            )

    def limit_tolerance(self, tolerance: float) -> float:
        """Returns the tolerance, or a smaller one if the scores are so small that it would change labels."""
        deviations = (float(each.std()) for each in self._results if each.dtype.kind == "f")
        return min([tolerance, *(_FINEST * each for each in deviations if each > 0)])

    def measure(self, steps: Sequence[float]) -> Agreement:
        """Returns the agreement of a program that fits nothing to the samples, and only rounds to these steps."""
        pairs = zip(self._results, steps or [0.0] * len(self._results), strict=True)
        rounded = [np.rint(each / step) * step if step and each.dtype.kind == "f" else each for each, step in pairs]
        kept = (self.goal.label_rows(rounded, self._distinct.shape[1]) == self._labels)[self._distinct]
        if kept.mean() < self.goal.share:
            raise self.goal.refuse_shortfall(float(kept.mean()))
        return Agreement(float(kept.mean()), len(kept))
