"""`CallRecorder`, which takes the calls on stand-ins, makes them on traced arrays, and logs them.

A call may fail where NumPy's would not. If the user's code catches that, it goes on along a branch that NumPy never
takes, so the recorder remembers the failure, and the trace is refused.
"""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from slotwise.base.limits import TRACED_CALLS, unrolling_error
from slotwise.compiler.frontends.numpy.call_log import Call, CallLog, Constant, Opaque, to_log_entry
from slotwise.compiler.frontends.numpy.endless_loops import require_loops_can_end
from slotwise.compiler.frontends.numpy.long_loops import UnrollingForecast
from slotwise.compiler.frontends.numpy.selection import Selection
from slotwise.compiler.frontends.numpy.stand_ins import (
    Form,
    Method,
    Ref,
    Role,
    StandIn,
    is_stand_in,
    list_leaves,
    make_stand_in,
    map_leaves,
    role_of,
)
from slotwise.compiler.frontends.numpy.traced import Traced
from slotwise.compiler.frontends.numpy.user_frames import call_user_function
from slotwise.errors import Error

_MOST_LOGGED_CALLS = 1 << 16
_FIRST_LOOP_CHECK = 1 << 12  # in calls. A loop that ends in an error mostly has by then.
_ELEMENTS_PER_CALL = 1 << 12  # that take as long as one
_WITH_CALLBACKS = (np.apply_along_axis, np.piecewise)
_REDUCTIONS = {each for name in ("sum", "mean", "var", "max", "min") for each in (Method(name), getattr(np, name))}
_GIVING_BOOL = (np.allclose, np.array_equal)  # Python's, and not NumPy's
# Whether NumPy refuses one of these depends on the shape and the dtype alone.
_CONVERSIONS = (bool, int, float, complex, operator.index, Method("item"))


class CallRecorder:
    """The `Runner` of a trace."""

    def __init__(self) -> None:
        self.log = CallLog()
        self.failure: Exception | None = None  # the first that NumPy would not have had
        self._constants: dict[bytes, bytes] = {}
        self._work, self._next_check = 0.0, float(_FIRST_LOOP_CHECK)  # in calls
        self._forecast = UnrollingForecast(TRACED_CALLS, "NumPy calls")

    def call_function(self, function: Callable[..., Any], arguments: Sequence[Traced]) -> Any:
        """Calls the user's function on stand-ins for the arguments."""
        return call_user_function(function, map(self.wrap, arguments))

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        given: dict[int, StandIn] = {}  # by the id of its traced array, since a call may return an argument

        def unwrap(leaf: Any) -> Any:
            if is_stand_in(leaf):
                given[id(traced := role_of(leaf).traced)] = leaf
                return traced
            return partial(self._call_back, leaf) if callable(leaf) and function in _WITH_CALLBACKS else leaf

        try:
            self._count_call()
            traced = self._apply(function, map_leaves(unwrap, args), kwargs and map_leaves(unwrap, kwargs))
        except Exception as error:
            self._log_call(function, args, kwargs, error)
            if expected := self._compare_error_with_numpy(error, function, args, kwargs):
                raise expected from error
            raise
        kind = int if function is round and len(args) == 1 else bool if function in _GIVING_BOOL else None
        result = map_leaves(lambda leaf: given[id(leaf)] if id(leaf) in given else self.wrap(leaf, kind), traced)
        self._log_call(function, args, kwargs, result)
        return result

    def note_size_read(self, role: Role) -> None:
        self.log.sizes_read.add(role.ref.number)

    def wrap(self, item: Any, kind: type | None = None) -> Any:
        """Returns a new stand-in for a traced value, and anything else as it is."""
        if isinstance(item, Traced):
            kind = (kind or item.dtype.type) if item.is_scalar else np.ndarray
            form = Form(kind, item.dtype, item.ndim, item.shape, item.is_scalar and item.may_be_array)
        elif isinstance(item, Selection):
            form = Form(np.ndarray, item.dtype, item.ndim, None)
        else:
            return item
        self.log.forms.append(form)
        self._work += math.prod(form.shape or ()) / _ELEMENTS_PER_CALL
        return make_stand_in(Role(self, Ref(len(self.log.forms) - 1), form, item))

    def _count_call(self) -> None:
        """Refuses a function that has made too many calls, or that is seen to be in a loop without end."""
        self._work += 1
        if self._work > self._next_check:
            self._next_check = 2 * self._work
            require_loops_can_end()
        self._forecast.note_op()
        if len(self.log.forms) > TRACED_CALLS:
            raise unrolling_error(TRACED_CALLS, "NumPy calls")

    def _apply(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return function(*args, **kwargs)

    def _call_back(self, callback: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return unwrap_all(callback(*map_leaves(self.wrap, args), **map_leaves(self.wrap, kwargs)))

    def _log_call(self, function: Callable[..., Any], args: Any, kwargs: Any, result: Any) -> None:
        if len(self.log.calls) < _MOST_LOGGED_CALLS:
            self.log.calls.append(Call(function, *to_log_entry((args, kwargs, result), self._constants)))
        else:
            self.log.is_complete = False

    def _compare_error_with_numpy(
        self, error: Exception, function: Callable[..., Any], args: Any, kwargs: Any
    ) -> Exception | None:
        """Notes a failure that NumPy would not have had. Returns NumPy's own error, if that is of another type."""
        is_ours = find_refusal(error) or isinstance(error, MemoryError | RecursionError)
        if not (expected := None if is_ours and function not in _CONVERSIONS else _try_numpy(function, args, kwargs)):
            self.failure = self.failure or error
        return expected if expected and not isinstance(error, type(expected)) else None


class CachingRecorder(CallRecorder):
    """A recorder that reuses the result of an earlier call on the same elements, from any run on the same tape."""

    def __init__(self, cache: dict[Hashable, Traced]) -> None:
        super().__init__()
        self._cache = cache

    def _apply(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        is_pure = type(function) is np.ufunc or function is operator.pow or function in _REDUCTIONS
        if not is_pure or "out" in kwargs:
            return function(*args, **kwargs)
        parts = [_make_key(each) for each in (*args, *kwargs.values())]
        if any(type(part) in (Opaque, list, tuple, dict, slice) for part in parts):
            return function(*args, **kwargs)
        if (key := (function, *kwargs, *parts)) not in self._cache:
            if not isinstance(result := function(*args, **kwargs), Traced):
                return result
            self._cache[key] = result.copy()
        return self._cache[key].copy()


def _make_key(item: Any) -> Any:
    if not isinstance(item, Traced):
        return to_log_entry(item)
    return Constant(np.generic if item.is_scalar else Traced, item.dtype, item.shape, item.value.ids.tobytes())


def unwrap_all(item: Any) -> Any:
    """Returns the item, with the traced value in place of each stand-in."""
    return map_leaves(lambda leaf: role_of(leaf).traced if is_stand_in(leaf) else leaf, item)


def find_refusal(error: BaseException) -> Error | None:
    """Returns the refusal that an exception is, or stands for: NumPy replaces some of ours with an error of its own."""
    return next((each for each in (error, error.__cause__, error.__context__) if isinstance(each, Error)), None)


def _try_numpy(function: Callable[..., Any], args: Any, kwargs: Any) -> Exception | None:
    """Returns what the call raises with ones in place of the stand-ins."""
    if any(is_stand_in(leaf) and role_of(leaf).form.shape is None for leaf in list_leaves((args, kwargs))):
        return None

    def make_real(leaf: Any) -> Any:
        if not is_stand_in(leaf):
            return leaf.copy() if isinstance(leaf, np.ndarray) and leaf.flags.writeable else leaf
        traced = role_of(leaf).traced
        (ones := np.ones(traced.shape, traced.dtype)).flags.writeable = traced.is_writeable
        return ones[()] if traced.is_scalar else ones

    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            function(*map_leaves(make_real, args), **map_leaves(make_real, kwargs))
    except Exception as error:
        return error
    return None
