"""Finds the row counts at which a traced function gives just the first rows of what it gives for the full batch.

There are two proofs. The first covers many counts at once: the function makes the same NumPy calls for each, and
those treat every row alike. The second takes one count, traces it, and compares every element's expression.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.numpy.call_log import CallLog, Constant
from slotwise.compiler.frontends.numpy.element_hashes import HashingTape
from slotwise.compiler.frontends.numpy.recorder import CachingRecorder, CallRecorder
from slotwise.compiler.frontends.numpy.row_templates import Template, generalize_logs
from slotwise.compiler.frontends.numpy.row_wise import is_row_wise
from slotwise.compiler.frontends.numpy.stand_ins import list_leaves
from slotwise.compiler.frontends.numpy.tape import Tape
from slotwise.compiler.frontends.numpy.trace import Recording, make_arguments, record
from slotwise.compiler.frontends.numpy.traced import Traced
from slotwise.compiler.frontends.numpy.type_builtin import shadow_type
from slotwise.compiler.frontends.source import Source
from slotwise.specs import Spec, with_rows

# The work is counted in calls, so that the same program takes the same batches on any machine. Each is a few seconds'.
_MOST_REPLAYED_CALLS = 1 << 18
_MOST_TRACED_CALLS = 1 << 15
_ELEMENTS_PER_CALL = 1 << 12  # that take as long as one call
_MOST_HASHED_ELEMENTS = 1 << 23  # which all stay in memory
_MOST_SECONDS = 30  # for a function whose own Python is slow
_MOST_MISSES = 3  # after which a function is taken to have no other short batch


def find_short_counts(source: Source, numbers: Sequence[int], rows: int) -> set[int]:
    """Returns the row counts below `rows` that are proven right. `numbers` are those of the batched arguments."""
    if not (source.function and source.log and source.log.is_complete):
        return set()
    function = source.log.repeat_calls if source.log.is_shape_independent else source.function
    prover = _Prover(source, source.log, function, numbers, rows, time.thread_time() + _MOST_SECONDS)
    with shadow_type(source.function):
        shown = set(prover.show_by_template())
        return shown | set(prover.show_by_tracing([count for count in range(1, rows) if count not in shown]))


@dataclass(frozen=True)
class _Prover:
    """Makes the two proofs that the module's docstring names, within one deadline."""

    source: Source
    log: CallLog  # of the trace that was compiled
    function: Callable[..., Any]
    numbers: Sequence[int]
    rows: int
    deadline: float

    def show_by_template(self) -> Iterator[int]:
        if self.rows <= 2 or not (template := self._make_template(2)) or not is_row_wise(template):
            return
        # An axis of size 1 is special to `squeeze`, so there the shapes are not taken for granted.
        yield from (1, 2) if self._make_template(1) == template else (2,)
        if not (self.source.may_read_sizes and any(template.batches[number] for number in self.log.sizes_read)):
            yield from range(3, self.rows)
            return
        most = _MOST_REPLAYED_CALLS // _weigh_calls(self.log)
        for count in range(3, min(self.rows, most)):
            if time.thread_time() > self.deadline:
                return
            if template.is_followed(self.function, len(self.source.specs), count):
                yield count

    def show_by_tracing(self, counts: Sequence[int]) -> Iterator[int]:
        calls = elements = misses = 0
        for count in counts:
            is_spent = calls > _MOST_TRACED_CALLS or elements > _MOST_HASHED_ELEMENTS
            if is_spent or misses == _MOST_MISSES or time.thread_time() > self.deadline:
                return
            before = (tape := cast(HashingTape, self._hashed[0][0].tape)).size
            if short := self._record_hashes(count):
                moved = sum(math.prod(form.shape or ()) for form in short.log.forms)
                calls += _weigh_calls(short.log) + moved // _ELEMENTS_PER_CALL
            elements += tape.size - before
            if short and self._gives_first_rows(short, count):
                yield count
            else:
                misses += 1

    def _make_template(self, count: int) -> Template | None:
        short = self._record(make_arguments(self._resize_specs(count), Tape)[1], count, CallRecorder())
        return generalize_logs(self.log, self.rows, short.log, count) if short else None

    def _gives_first_rows(self, short: Recording, count: int) -> bool:
        if any(result.shape[:1] != (count,) for result in short.results) or not self._full:
            return False
        full, hashes = self._full
        kinds = [(each.returns_tuple, [result.dtype for result in each.results]) for each in (short, full)]
        return kinds[0] == kinds[1] and all(map(np.array_equal, _hash_results(short), (h[:count] for h in hashes)))

    @cached_property
    def _full(self) -> tuple[Recording, list[Array]] | None:
        """The full batch traced again, unless the function now does something else than when it was compiled."""
        full = self._record_hashes(self.rows)
        return (full, _hash_results(full)) if full and full.log == self.log else None

    @cached_property
    def _hashed(self) -> tuple[list[Traced], dict[Hashable, Traced]]:
        """The full arguments, and a cache. All counts share them, so that a loop's rounds are traced only once."""
        return make_arguments(self.source.specs, HashingTape)[1], {}

    def _record_hashes(self, count: int) -> Recording | None:
        whole, cache = self._hashed
        arguments = [(each[:count] if number in self.numbers else each).copy() for number, each in enumerate(whole)]
        return self._record(arguments, count, CachingRecorder(cache))

    def _record(self, arguments: Sequence[Traced], count: int, recorder: CallRecorder) -> Recording | None:
        try:
            if self.source.check_specs:
                self.source.check_specs(self._resize_specs(count))
            return record(self.function, arguments, recorder)
        except Exception:  # the function does not take this many rows
            return None

    def _resize_specs(self, count: int) -> list[Spec]:
        specs = enumerate(self.source.specs)
        return [with_rows(spec, count) if number in self.numbers else spec for number, spec in specs]


def _hash_results(recording: Recording) -> list[Array]:
    return [cast(HashingTape, result.tape).hashes_of(result.value) for result in recording.results]


def _weigh_calls(log: CallLog) -> int:
    """Returns the number of calls, with large constants counted as more."""
    leaves = list_leaves([(call.args, call.kwargs) for call in log.calls])
    elements = sum(math.prod(leaf.shape) for leaf in leaves if type(leaf) is Constant)
    return 1 + len(log.calls) + elements // _ELEMENTS_PER_CALL
