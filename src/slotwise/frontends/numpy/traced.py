"""The array that a traced function computes with. It records ops, and holds no numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike
from xdsl.dialects.builtin import IntegerType, f64, i64
from xdsl.ir import Attribute

from slotwise.arrays import Array, Shape, numbered, widened
from slotwise.building.builder import ONLY_POLYNOMIALS, narrow_float_refusal
from slotwise.errors import UnsupportedError, caller
from slotwise.frontends.numpy.dispatch import call_handler, unsupported
from slotwise.frontends.numpy.storage import Storage
from slotwise.frontends.numpy.tape import Tape, Value

_ONLY_ELEMENT = np.asarray(1)
_INTEGERS = {size: IntegerType(8 * size) for size in (1, 2, 4)}


def element_type(dtype: np.dtype[Any]) -> Attribute:
    """A traced program computes in f64 and i64. Each array remembers the dtype that NumPy would have given it."""
    if dtype.kind not in "biuf":
        raise UnsupportedError(f"dtype {dtype} is not supported", "Use integers or real floats.")
    return f64 if dtype.kind == "f" else i64


def _refusal(cause: str, way_out: str) -> Callable[..., NoReturn]:
    def refuse(self: Traced, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(cause.format(self.description), way_out, caller())

    return refuse


class Traced(NDArrayOperatorsMixin):
    """A view of a storage: `numbers` holds the elements' row-major numbers there, from 1, and 0 for a zero.

    NumPy itself slices, reshapes and transposes `numbers`, so views share writes just where its own would.
    """

    def __init__(self, tape: Tape, value: Value, dtype: np.dtype[Any]) -> None:
        self.tape, self.dtype = tape, dtype
        self._storage = Storage(value)
        self._numbers = numbered(value.ids.shape, 1) if value.ids.ndim else _ONLY_ELEMENT
        self._immutable = not value.ids.ndim  # a NumPy scalar, and not an array of rank 0

    @property
    def value(self) -> Value:
        _require_elements(self._numbers)
        return Value(np.asarray(self._storage.read()[self._numbers]), self._storage.element)

    @property
    def secret(self) -> bool:
        return self.tape.is_secret(np.asarray(self._storage.read()[self._numbers]))

    @property
    def description(self) -> str:
        return "a secret value" if self.secret else "a value that is known only at run time"

    @property
    def shape(self) -> Shape:
        return self._numbers.shape

    @property
    def ndim(self) -> int:
        return self._numbers.ndim

    @property
    def size(self) -> int:
        return self._numbers.size

    def lift(self, other: Any, dtype: np.dtype[Any] | None = None) -> Traced:
        """Anything that NumPy takes for an array, as a traced one, cast to `dtype` if that is given."""
        if isinstance(other, list | tuple) and holds_traced(other):
            other = np.stack([self.lift(item) for item in other])
        if isinstance(other, Traced):
            if other.tape is not self.tape:
                raise UnsupportedError("this value was kept from another compilation", "Pass it as an argument.")
            return other if dtype is None or other.dtype == dtype else other._cast(dtype)
        if isinstance(other, np.matrix) or np.ma.is_masked(other):
            raise UnsupportedError(f"{type(other).__name__} is not supported", "Use a plain NumPy array.")
        array = np.asarray(float(other) if type(other) is int and dtype is not None and dtype.kind == "f" else other)
        element_type(array.dtype)
        dtype = array.dtype if dtype is None else dtype
        _require_elements(array)
        values = array.astype(float) if dtype.kind == "f" else widened(array.astype(dtype))
        return Traced(self.tape, self.tape.constant(values, element_type(dtype)), dtype)

    def moved(self, move: Callable[[Array], Any]) -> Traced:
        """The result of a NumPy function that only moves elements."""
        if isinstance(numbers := move(self._numbers), np.integer):
            return Traced(
                self.tape, Value(np.asarray(self._storage.read()[numbers]), self._storage.element), self.dtype
            )
        view = self._viewing((self.copy() if self._immutable else self)._storage, np.asarray(numbers), self.dtype)
        view._immutable = False
        return view if not view.size or np.may_share_memory(numbers, self._numbers) else view.copy()

    def twin(self, result: Traced) -> Traced:
        """Marks a result that NumPy may or may not give as a view of this array."""
        twin = result.copy()
        twin._storage = Storage(twin.value, self._storage)
        return twin

    def reshaped(self, reshape: Callable[[Array], Any]) -> Traced:
        """A storage of rank 1 has only one order in memory."""
        result = self.moved(reshape)
        return self.twin(result) if result.size and len(self._storage.shape) > 1 else result

    def copy(self, order: str = "C") -> Traced:
        copy = Traced(self.tape, self.value, self.dtype)
        copy._immutable = self._immutable
        return copy

    def astype(self, dtype: DTypeLike, order: str = "K", casting: Any = "unsafe", copy: bool = True) -> Traced:
        self.tape.enter()
        dtype = np.ones(1, self.dtype).astype(dtype, casting=casting).dtype
        return self.copy() if dtype == self.dtype and copy else self.lift(self, dtype)

    def _cast(self, dtype: np.dtype[Any]) -> Traced:
        if dtype.kind == "b":
            return self.lift(np.not_equal(self, 0))
        # Windows are larger than their storage, so that is cast and then viewed, and they are still never built.
        windows = self.size > math.prod(self._storage.shape)
        tape, value = self.tape, self._storage.whole() if windows else self.value
        if self.dtype.kind == "f" and dtype.kind != "f":
            if self.secret:
                raise UnsupportedError("a secret float cannot be rounded to an integer", ONLY_POLYNOMIALS)
            if self.dtype.itemsize < 8 and tape.known(value) is None:
                raise narrow_float_refusal(None)
            value = tape.elementwise("arith.fptosi", [value], element_type(dtype))
        elif self.dtype.kind != "f" and (dtype.kind == "f" or dtype.itemsize > self.dtype.itemsize):
            value = self._wrapped(value, self.dtype)
            if element_type(dtype) is f64:
                value = tape.elementwise("arith.uitofp" if self.dtype.kind == "u" else "arith.sitofp", [value], f64)
        elif dtype.kind != "f":
            value = tape.low_bits(value, 8 * dtype.itemsize)
        result = self.result(value, dtype)
        result._immutable = self._immutable
        return self._viewing(result._storage, self._numbers, dtype).copy() if windows else result

    def result(self, value: Value, dtype: np.dtype[Any]) -> Traced:
        """A public integer wraps at once. A secret one wraps when it is widened or decrypted."""
        return Traced(self.tape, value if self.tape.is_secret(value.ids) else self._wrapped(value, dtype), dtype)

    def _wrapped(self, value: Value, dtype: np.dtype[Any]) -> Value:
        if dtype.kind in "fb" or dtype.itemsize == 8:
            return value
        narrow = self.tape.elementwise("arith.trunci", [value], _INTEGERS[dtype.itemsize])
        return self.tape.elementwise("arith.extui" if dtype.kind == "u" else "arith.extsi", [narrow], i64)

    def _viewing(self, storage: Storage, numbers: Array, dtype: np.dtype[Any]) -> Traced:
        view = object.__new__(Traced)
        view.tape, view.dtype, view._storage, view._numbers = self.tape, dtype, storage, numbers
        view._immutable = self._immutable
        return view

    def __getitem__(self, key: Any) -> Traced:
        self.tape.enter()
        return self.moved(lambda numbers: numbers[_static(key)])

    def __setitem__(self, key: Any, given: Any) -> None:
        self.tape.enter()
        if not self._numbers.flags.writeable:
            raise ValueError("assignment destination is read-only")
        if not (targets := np.asarray(self._numbers[_static(key)])).size:
            return
        ids = np.empty_like(targets)
        ids[...] = self.lift(given, self.dtype).value.ids
        self._storage.write(targets, self.tape.stored(ids, self._storage.shape, targets - 1))

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[Traced]:
        return (self[number] for number in range(len(self)))

    def __repr__(self) -> str:
        return f"<{'secret' if self.secret else 'public'} {self.dtype} of shape {self.shape}>"

    def __copy__(self) -> Traced:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Traced:
        return self.copy()

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        self.tape.enter()
        return call_handler(function, f"{function.__module__}.{function.__name__}", self, args, kwargs)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **kwargs: Any) -> Any:
        self.tape.enter()
        name = f"numpy.{ufunc.__name__}" + ("" if method == "__call__" else f".{method}")
        result = call_handler(ufunc if method == "__call__" else (ufunc, method), name, self, inputs, kwargs)
        if out is None or np.isscalar(out[0]) or (isinstance(out[0], Traced) and out[0]._immutable):
            return result  # `total += x` rebinds the name of a scalar
        if not isinstance(out[0], Traced):
            return self.__array__()
        if not np.can_cast(result.dtype, out[0].dtype, "same_kind"):
            raise TypeError(f"cannot store the {result.dtype} result of {name} in an array of {out[0].dtype}")
        out[0][...] = result
        return out[0]

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: Any = "C") -> Any:
        return np.ravel(self, order).copy()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        if name in _AS_FUNCTIONS:
            return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)
        raise unsupported(f".{name}", self.secret)

    T = property(np.transpose)
    mT = property(np.matrix_transpose)

    __bool__ = _refusal(
        "Python cannot branch on {}", "Compute both sides and blend them, as in c * a + (1 - c) * b for a c of 0 or 1."
    )
    __array__ = _refusal(
        "{} cannot be put in an ordinary NumPy array",
        "Leave out np.array and np.asarray, join values with np.stack, and write W @ x for W.dot(x). "
        "To assign elements, start from "
        "np.zeros_like(x, shape=n), and write a = a + x in place of a += x. "
        "To look up a table, multiply by a one-hot vector.",
    )
    __index__ = __int__ = __float__ = __complex__ = __round__ = _refusal(
        "{} cannot become a Python number or an index",
        "Keep it an array and use NumPy's functions. To assign elements, start from np.zeros_like(x, shape=n).",
    )


_AS_FUNCTIONS = frozenset("diagonal dot mean prod ravel repeat squeeze sum swapaxes take trace var".split())  # noqa: SIM905


def holds_traced(item: Any) -> bool:
    return isinstance(item, Traced) or (isinstance(item, list | tuple) and any(map(holds_traced, item)))


def _static(key: Any) -> Any:
    if holds_traced(key):
        raise UnsupportedError(
            "an index must be known at compile time",
            "Use a constant, or multiply by a one-hot vector and add up the products.",
        )
    return key


def _require_elements(array: Array) -> None:
    if not array.size:
        raise UnsupportedError(f"this gives an empty array, of shape {array.shape}", "Keep at least one element.")
