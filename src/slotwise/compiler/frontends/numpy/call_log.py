"""`CallLog`, the calls that a function made on its stand-ins, as plain values that compare by structure."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from types import EllipsisType, NoneType
from typing import Any, NamedTuple

import numpy as np

from slotwise.base.arrays import Array, Shape
from slotwise.base.limits import ELEMENTS
from slotwise.compiler.frontends.numpy.stand_ins import Form, Ref, is_stand_in, list_leaves, map_leaves, role_of

_PLAIN = (NoneType, EllipsisType, str, range, type, np.dtype)


@dataclass(frozen=True, slots=True)
class Constant:
    """A copy of an array or a number. It compares by type and bits, so 0.0 is neither -0.0 nor False."""

    kind: type
    dtype: np.dtype[Any]
    shape: Shape
    data: bytes

    @property
    def array(self) -> Array:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


@dataclass(frozen=True, slots=True)
class Opaque:
    """An object of which only the type is kept: a callback, say, or the exception that a call ended in."""

    kind: type


class Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any


@dataclass
class CallLog:
    """Every call that one run of a function made on its stand-ins, and what the function returned."""

    forms: list[Form] = field(default_factory=list)  # of the stand-ins, of which the arguments are the first
    calls: list[Call] = field(default_factory=list)
    returned: Any = None
    is_complete: bool = True  # unless there were too many calls to keep
    sizes_read: set[int] = field(default_factory=set, compare=False)  # the stand-ins whose sizes were read

    @property
    def is_shape_independent(self) -> bool:
        """Whether the function learnt nothing from its stand-ins that could change with their shapes."""
        return not self.sizes_read and all(
            all(leaf is None or type(leaf) is Ref for leaf in list_leaves(call.result))
            and not any(type(leaf) is Opaque for leaf in list_leaves((call.args, call.kwargs)))
            for call in self.calls
        )

    def repeat_calls(self, *arguments: Any) -> Any:
        """Makes the calls again on other arguments. If `is_shape_independent`, that is what the function would do."""
        values = dict(enumerate(arguments))

        def restore(leaf: Any) -> Any:
            if type(leaf) is Constant:
                return leaf.array.copy() if leaf.kind is np.ndarray else leaf.kind(leaf.array[()])
            return values[leaf.number] if type(leaf) is Ref else leaf

        for call in self.calls:
            result = call.function(*map_leaves(restore, call.args), **map_leaves(restore, call.kwargs))
            pairs = zip(list_leaves(call.result), list_leaves(result), strict=True)
            values |= {ref.number: value for ref, value in pairs if ref is not None}
        return map_leaves(restore, self.returned)


def to_log_entry(item: Any, pool: dict[bytes, bytes] | None = None) -> Any:
    """Returns arguments or results as a log holds them. Equal constants share their bytes through the pool."""
    return map_leaves(partial(_leaf_to_log_entry, pool), item)


def _leaf_to_log_entry(pool: dict[bytes, bytes] | None, item: Any) -> Any:
    if is_stand_in(item):
        return role_of(item).ref
    if type(item) is int or isinstance(item, _PLAIN):
        return item
    is_array = isinstance(item, np.ndarray | np.generic | float | bool)
    if is_array and (array := np.asarray(item)).dtype.kind in "biuf" and array.size <= ELEMENTS:
        kind = np.ndarray if isinstance(item, np.ndarray) else type(item)
        data = array.tobytes()
        return Constant(kind, array.dtype, array.shape, data if pool is None else pool.setdefault(data, data))
    return Opaque(type(item))
