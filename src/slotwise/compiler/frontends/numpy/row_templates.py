"""Makes one template of a function's calls from its logs at two row counts, and checks other counts against it.

In a template, a size that grows with the rows is a `RowMultiple`. `x.reshape(len(x), -1)` becomes
`reshape(x, RowMultiple(1), -1)`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from slotwise.base.arrays import Shape
from slotwise.compiler.frontends.numpy.call_log import Call, CallLog, Constant, Opaque, to_log_entry
from slotwise.compiler.frontends.numpy.stand_ins import Form, Ref, Role, StandIn, list_leaves, make_stand_in, map_leaves


class GrowingAxis(NamedTuple):
    """The one axis of an array that grows with the rows, by `per_row` for each."""

    axis: int
    per_row: int

    def resize(self, shape: Shape, rows: int) -> Shape:
        return (*shape[: self.axis], self.per_row * rows, *shape[self.axis + 1 :])


@dataclass(frozen=True, slots=True)
class RowMultiple:
    """An integer that is this multiple of the row count."""

    factor: int


@dataclass(frozen=True, slots=True)
class Repeated:
    """A constant that is the same all along its batch axis, such as `np.ones((len(x), 1))`."""

    first: Constant  # with a size of 1 there
    batch: GrowingAxis


@dataclass(frozen=True)
class Template:
    """A function's calls for any number of rows."""

    forms: list[Form]  # of the stand-ins, in the full batch
    batches: list[GrowingAxis | None]  # of the same
    calls: list[Call]
    returned: Any

    def is_followed(self, function: Callable[..., Any], arguments: int, rows: int) -> bool:
        """Returns whether the function makes just these calls on this many rows. Nothing is traced, so it is quick."""
        replayer = _Replayer(self, rows)
        try:
            returned = function(*(replayer.find_stand_in(Ref(number)) for number in range(arguments)))
        except (Exception, _DivergedError):
            return False
        return replayer.count == len(self.calls) and to_log_entry(returned) == _instantiate(self.returned, rows)

    @cached_property
    def varying_calls(self) -> set[int]:
        leaves = (list_leaves((call.args, call.kwargs)) for call in self.calls)
        return {
            number for number, each in enumerate(leaves) if any(type(leaf) in (RowMultiple, Repeated) for leaf in each)
        }


class _DivergedError(BaseException):
    """Two runs of a function differ in more than their rows. The function's `except Exception` must not catch it."""


def generalize_logs(full: CallLog, rows: int, short: CallLog, count: int) -> Template | None:
    """Returns the template that gives `full` for `rows` rows and `short` for `count`, if there is one."""

    def find_batch(long: Shape, brief: Shape) -> GrowingAxis | None:
        if long == brief:
            return None
        for axis, size in enumerate(long):
            if not size % rows and (batch := GrowingAxis(axis, size // rows)).resize(long, count) == brief:
                return batch
        raise _DivergedError

    def generalize_leaf(long: Any) -> Any:
        brief = next(leaves, Opaque(object))
        if type(long) is Opaque:
            raise _DivergedError
        if type(long) is type(brief) is int and long != brief:
            return RowMultiple(long // rows)
        if type(long) is type(brief) is Constant and (batch := find_batch(long.shape, brief.shape)):
            return Repeated(to_log_entry(np.take(long.array, [0], batch.axis)), batch)
        return long

    if len(full.forms) != len(short.forms) or any(a[:3] != b[:3] for a, b in zip(full.forms, short.forms, strict=True)):
        return None
    long, brief = ([[call[1:] for call in log.calls], log.returned] for log in (full, short))
    leaves = iter(list_leaves(brief))
    try:
        batches = [find_batch(a.shape or (), b.shape or ()) for a, b in zip(full.forms, short.forms, strict=True)]
        parts, returned = general = map_leaves(generalize_leaf, long)
    except _DivergedError:
        return None
    functions, others = ([call.function for call in log.calls] for log in (full, short))
    if functions != others or _instantiate(general, rows) != long or _instantiate(general, count) != brief:
        return None
    calls = [Call(function, *rest) for function, rest in zip(functions, parts, strict=True)]
    return Template(full.forms, batches, calls, returned)


def _instantiate(item: Any, rows: int) -> Any:
    return map_leaves(partial(_instantiate_leaf, rows), item)


def _instantiate_leaf(rows: int, leaf: Any) -> Any:
    if type(leaf) is Repeated:
        return to_log_entry(np.broadcast_to(leaf.first.array, leaf.batch.resize(leaf.first.shape, rows)))
    return leaf.factor * rows if type(leaf) is RowMultiple else leaf


class _Replayer:
    """A runner that answers each call from the template, as long as it is the one that comes next."""

    def __init__(self, template: Template, rows: int) -> None:
        self._template, self._rows = template, rows
        self._stand_ins: dict[int, StandIn] = {}
        self.count = 0  # of the calls so far, and more than there are once one has differed

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        calls, number = self._template.calls, self.count
        if number < len(calls) and function == calls[number].function:
            expected = calls[number][1:3]
            expected = _instantiate(expected, self._rows) if number in self._template.varying_calls else expected
            if to_log_entry((args, kwargs)) == expected:
                self.count += 1
                return map_leaves(lambda ref: ref and self.find_stand_in(ref), calls[number].result)
        self.count = len(calls) + 1
        raise _DivergedError

    def note_size_read(self, role: Role) -> None:
        pass

    def find_stand_in(self, ref: Ref) -> StandIn:
        if ref.number not in self._stand_ins:
            form, batch = self._template.forms[ref.number], self._template.batches[ref.number]
            form = Form(*form[:3], batch.resize(form.shape, self._rows)) if batch and form.shape else form
            self._stand_ins[ref.number] = make_stand_in(Role(self, ref, form))
        return self._stand_ins[ref.number]
