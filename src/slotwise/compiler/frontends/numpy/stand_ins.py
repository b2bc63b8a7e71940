"""`StandIn`, what the user's function is given in place of an array or a NumPy scalar.

It answers questions about its type, attributes and shape as the real one would, and hands every other use to a
`Runner`. So the function never touches a `Traced`, and takes the branches that it takes in NumPy.
"""

from __future__ import annotations

import copy
import math
import operator
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from types import FrameType, NoneType
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from slotwise.base.arrays import Shape
from slotwise.compiler.frontends.numpy.polynomial_proxy import make_proxy, takes_proxy
from slotwise.errors import UnsupportedError, is_library

SIZE_QUERIES = (np.shape, np.size, np.diag_indices_from, np.tril_indices_from, np.triu_indices_from)
TYPE_QUERIES = (np.ndim, np.result_type, np.iscomplexobj, np.isrealobj, np.common_type, np.can_cast)


class Form(NamedTuple):
    """All that a function can find out about a traced value."""

    kind: type  # `np.ndarray`, or the type of a scalar: NumPy's, or now and then Python's
    dtype: np.dtype[Any]
    ndim: int
    shape: Shape | None  # `x[mask]` has none
    may_be_array: bool = False  # a scalar that the caller may give as an array of rank 0, and so may assign to


class Runner(Protocol):
    """Carries out the uses of stand-ins: by tracing them, or by replaying an earlier trace."""

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Calls, on stand-ins, a function that would take real arrays too."""

    def note_size_read(self, role: Role) -> None: ...


@dataclass(frozen=True, slots=True)
class Ref:
    """A stand-in's number, in the order in which its runner made them."""

    number: int


class Role(NamedTuple):
    """The state of a stand-in, which `role_of` gives. The user's code cannot reach it as an attribute."""

    runner: Runner
    ref: Ref
    form: Form
    traced: Any = None


@dataclass(frozen=True, slots=True)
class Method:
    """Calls an array's method. Unlike `operator.methodcaller`, it compares by its name."""

    name: str

    def __call__(self, array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(array, self.name)(*args, **kwargs)


@dataclass(frozen=True, slots=True)
class Attribute:
    """Reads an array's attribute. Unlike `operator.attrgetter`, it compares by its name."""

    name: str

    def __call__(self, array: Any) -> Any:
        return getattr(array, self.name)


def _refuse_assignment(array: Any, name: str, value: Any) -> NoReturn:
    raise UnsupportedError(
        f"an array's .{name} cannot be assigned here", "Make a new array, as with .reshape, or assign to x[...]."
    )


def _forward(function: Any) -> Callable[..., Any]:
    return lambda self, *args: role_of(self).runner.run(function, self, *args)


class StandIn(NDArrayOperatorsMixin):
    __slots__ = ("_role",)

    def __getattribute__(self, name: str) -> Any:
        runner, _, form, _ = role_of(self)
        if name == "__class__":  # `isinstance` asks this, after `type`
            return type(self) if _is_slotwise(sys._getframe(1)) else form.kind
        if not hasattr(kind := np.ndarray if form.kind is np.ndarray else form.dtype.type, name):
            raise AttributeError(f"'numpy.{kind.__name__}' object has no attribute {name!r}")
        if name in _OF_FORM:
            return _OF_FORM[name](self, form)
        if name.startswith("__") and hasattr(type(self), name):
            return object.__getattribute__(self, name)
        if name in ("__array_interface__", "__array_struct__"):  # NumPy tries these before `__array__`
            if is_library(sys._getframe(1)):
                raise AttributeError(name)
            return runner.run(np.asarray, self)
        if callable(getattr(kind, name)):
            return partial(runner.run, Method(name), self)
        return runner.run(Attribute(name), self)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in SIZE_QUERIES or function in TYPE_QUERIES:
            blank = partial(_make_blank, function in SIZE_QUERIES)
            return function(*map(blank, args), **{keyword: blank(value) for keyword, value in kwargs.items()})
        return role_of(self).runner.run(function, *args, **kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return role_of(self).runner.run(ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **kwargs)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return make_proxy(self) if takes_proxy() else role_of(self).runner.run(np.asarray, self)

    def __deepcopy__(self, memo: Any) -> Any:
        return role_of(self).runner.run(copy.copy, self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return role_of(self).runner.run(np.asarray, self)

    def __repr__(self) -> str:
        role_of(self).runner.note_size_read(role_of(self))
        return repr(role_of(self).traced)

    def __format__(self, style: str) -> Any:
        return role_of(self).runner.run(format, self, style) if style else repr(self)

    __getitem__, __pow__, __round__ = map(_forward, (operator.getitem, operator.pow, round))
    __setattr__, __copy__ = map(_forward, (_refuse_assignment, copy.copy))
    __bool__, __int__, __float__, __complex__, __index__ = map(_forward, (bool, int, float, complex, operator.index))


class _ArrayStandIn(StandIn):
    __slots__ = ()

    def __len__(self) -> int:
        if not (shape := _read_shape(self)):
            raise TypeError("len() of unsized object")
        return shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[number] for number in range(len(self)))

    __setitem__, __contains__ = map(_forward, (operator.setitem, operator.contains))


class _ScalarStandIn(StandIn):
    __slots__ = ()
    __iter__ = None  # or Python would iterate with `__getitem__`
    __hash__, __trunc__ = map(_forward, (hash, math.trunc))

    def __setitem__(self, key: Any, value: Any) -> None:
        runner, _, form, _ = role_of(self)
        if not form.may_be_array:
            raise TypeError(f"'numpy.{form.dtype}' object does not support item assignment")
        runner.run(operator.setitem, self, key, value)


_LEAVES = frozenset((_ArrayStandIn, _ScalarStandIn, Ref, int, float, NoneType))  # the commonest
_ROLE = vars(StandIn)["_role"]  # the slot itself, which no lookup on a stand-in reaches
role_of: Callable[[StandIn], Role] = _ROLE.__get__

_OF_FORM: dict[str, Callable[[StandIn, Form], Any]] = {
    "dtype": lambda array, form: form.dtype,
    "itemsize": lambda array, form: form.dtype.itemsize,
    "ndim": lambda array, form: form.ndim,
    "shape": lambda array, form: _read_shape(array),
    "size": lambda array, form: math.prod(_read_shape(array)),
    "nbytes": lambda array, form: math.prod(_read_shape(array)) * form.dtype.itemsize,
    "__array_priority__": lambda array, form: _make_blank(False, array).__array_priority__,
}


def make_stand_in(role: Role) -> StandIn:
    stand_in = object.__new__(_ArrayStandIn if role.form.kind is np.ndarray else _ScalarStandIn)
    _ROLE.__set__(stand_in, role)
    return stand_in


def is_stand_in(item: Any) -> bool:
    return type(item) is _ArrayStandIn or type(item) is _ScalarStandIn


def map_leaves(convert: Callable[[Any], Any], item: Any) -> Any:
    """Returns the item, with each part converted that is no list, tuple, dict or slice.

    Any other collection that holds stand-ins becomes a list.
    """
    kind = type(item)
    if kind in _LEAVES:
        return convert(item)
    if kind is tuple or kind is list:
        return kind([convert(part) if type(part) in _LEAVES else map_leaves(convert, part) for part in item])
    if kind is dict:
        return {keyword: map_leaves(convert, part) for keyword, part in item.items()}
    if kind is slice:
        return slice(*(map_leaves(convert, end) for end in (item.start, item.stop, item.step)))
    if isinstance(item, tuple | list):
        return map_leaves(convert, tuple(item) if isinstance(item, tuple) else list(item))
    if isinstance(item, np.ndarray):
        return (
            map_leaves(convert, item.tolist()) if item.dtype == object and _holds_stand_in(item.flat) else convert(item)
        )
    is_container = isinstance(item, Collection) and not isinstance(item, str | bytes | range)
    return map_leaves(convert, list(item)) if is_container and _holds_stand_in(item) else convert(item)


def list_leaves(item: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(leaves.append, item)
    return leaves


def _holds_stand_in(items: Any) -> bool:
    return any(is_stand_in(leaf) for item in items for leaf in list_leaves(item))


def _is_slotwise(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("slotwise.")


def _read_shape(array: StandIn) -> Shape:
    role = role_of(array)
    role.runner.note_size_read(role)
    shape: Shape = role.runner.run(Attribute("shape"), array) if role.form.shape is None else role.form.shape
    return shape


def _make_blank(with_sizes: bool, item: Any) -> Any:
    """Returns zeros of a stand-in's type and rank, and of its shape if that is asked for."""

    def convert(leaf: Any) -> Any:
        if not is_stand_in(leaf):
            return leaf
        form = role_of(leaf).form
        zeros = np.broadcast_to(form.dtype.type(), _read_shape(leaf) if with_sizes else (1,) * form.ndim)
        return zeros if form.kind is np.ndarray else zeros[()]

    return map_leaves(convert, item)
