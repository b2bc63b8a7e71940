"""Finds a program's batch axis, so that a shorter batch can run as the first rows of a full one.

That is right if each row of every result comes from the same row of the batched arguments alone, and if the function
computes those rows in the same way when it is given no others. `x - x.mean(0)` fails the first test. `x / len(x)` and
`y[-1] = 0` fail the second, which `short_batches` makes for each row count.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from itertools import groupby

from slotwise.compiler.analysis.rows import BatchAxis
from slotwise.compiler.frontends.source import Source
from slotwise.compiler.short_batches import find_short_counts
from slotwise.signature import Batch


def make_batch_finder(source: Source, find_axis: Callable[[], BatchAxis]) -> Callable[[], Batch]:
    """Returns a function that finds the program's short batches. It does its work at the first call."""

    @cache
    def find_batch() -> Batch:
        rows, numbers = find_axis() if source.function else BatchAxis()
        if source.takes_any_rows:  # a model treats every row alike
            return Batch(numbers if len(numbers) == len(source.specs) else ())
        counts = find_short_counts(source, numbers, rows) if rows else set()
        return Batch(numbers, _list_gaps(counts, rows)) if counts else Batch()

    return find_batch


def _list_gaps(counts: set[int], rows: int) -> tuple[tuple[int, int], ...]:
    """Returns the first and the last of each run of row counts that are missing."""
    runs = ([*run] for is_shown, run in groupby(range(1, rows), counts.__contains__) if not is_shown)
    return tuple((run[0], run[-1]) for run in runs)
