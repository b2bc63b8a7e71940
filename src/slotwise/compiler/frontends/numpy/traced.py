"""`Traced`, the array that the rules compute with. It records ops on a `Tape`, and holds no numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, NoReturn, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike
from xdsl.dialects.builtin import IntegerType, f64, i1, i64
from xdsl.ir import Attribute

from slotwise.base.arrays import Array, Shape, element_numbers, widen
from slotwise.base.limits import require_rank, require_shape
from slotwise.compiler.frontends.numpy.conversion_errors import array_error, branch_error, number_error
from slotwise.compiler.frontends.numpy.dispatch import HANDLERS, Handler, call_handler, name_of, unsupported_error
from slotwise.compiler.frontends.numpy.selection import Selection
from slotwise.compiler.frontends.numpy.size_limits import require_index_fits
from slotwise.compiler.frontends.numpy.special_values import rule_out_around
from slotwise.compiler.frontends.numpy.storage import Storage
from slotwise.compiler.frontends.numpy.tape import Tape, Value
from slotwise.compiler.ir.building.builder import narrow_float_error
from slotwise.errors import UnsupportedError

_ONLY_ELEMENT = np.asarray(1)
_INTEGERS = {size: IntegerType(8 * size) for size in (1, 2, 4)}


def element_type(dtype: np.dtype[Any]) -> Attribute:
    """Returns the IR type that holds a dtype.

    A traced program computes in f64 and i64. Each array remembers the dtype that NumPy would have given it.
    """
    if dtype.kind in "SUT":
        raise UnsupportedError("a function cannot compute with text", "Number the categories, and use their numbers.")
    if dtype.kind not in "biuf":
        raise UnsupportedError(f"dtype {dtype} is not supported", "Use integers or real floats.")
    return f64 if dtype.kind == "f" else i64


def _user_entry(method: Handler) -> Handler:
    """Marks a method that the user's code calls, so that the tape notes the line and counts the call."""
    return cast(Handler, wraps(method)(lambda self, *args, **kwargs: self.tape.call(method, self, *args, **kwargs)))


class Traced(NDArrayOperatorsMixin):
    """A view of a storage: `numbers` holds the elements' row-major numbers there, from 1, and 0 for a zero.

    NumPy itself slices, reshapes and transposes `numbers`, so views share writes just where its own would. An array
    that is all of its storage has none until then.
    """

    __slots__ = ("_storage", "_view", "dtype", "is_scalar", "may_be_array", "tape")

    def __init__(self, tape: Tape, value: Value, dtype: np.dtype[Any]) -> None:
        self.tape, self.dtype = tape, dtype
        if value.ids.ndim:
            require_shape(value.ids.shape)
        self._storage = Storage(value)
        self._view: Array | None = None if value.ids.ndim else _ONLY_ELEMENT
        self.is_scalar = not value.ids.ndim  # a NumPy scalar, and not an array of rank 0
        self.may_be_array = False  # all the same, since it is an argument of shape () or a copy of one

    @property
    def _numbers(self) -> Array:
        if self._view is None:
            self._view = element_numbers(self._storage.shape, 1)
        return self._view

    @property
    def value(self) -> Value:
        if self._view is None and self.size:
            return self._storage.whole_value()
        _require_elements(self._numbers)
        require_shape(self.shape)  # a view counts only once it is read
        return self._storage.value_at(self._numbers)

    @property
    def exact_value(self) -> Value:
        """The value wrapped to its dtype, for an op that reads more than the low bits.

        The range analysis will prove that no secret had wrapped.
        """
        if not self.secret:
            return self.value
        if self.ndim:
            return self._wrap(self.value, self.dtype)
        if (key := (int(self.value.ids), self.dtype)) not in self.tape.wrapped_scalars:
            self.tape.wrapped_scalars[key] = self._wrap(self.value, self.dtype)
        return self.tape.wrapped_scalars[key]

    @property
    def bits(self) -> Value:
        """Which elements are true, as i1."""
        return self.tape.elementwise("arith.trunci", [self.lift(self, np.dtype(bool)).value], i1)

    @property
    def constant(self) -> Array | None:
        """The elements, if they are computed from constants alone."""
        values = self.tape.constant_of(self.value)
        return values if values is None or self.dtype.kind == "f" else values.astype(self.dtype)

    @property
    def secret(self) -> bool:
        if self._view is None:
            return self.tape.is_secret(self._storage.whole_value().ids)
        if self.size > len(ids := self._storage.read()):  # windows, which are not built for this
            read = np.zeros(len(ids), bool)
            read[self._numbers] = True
            return self.tape.is_secret(ids[read])
        return self.tape.is_secret(np.asarray(ids[self._numbers]))

    @property
    def description(self) -> str:
        return "a secret value" if self.secret else "a value that is known only at run time"

    @property
    def shape(self) -> Shape:
        return self._storage.shape if self._view is None else self._view.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_writeable(self) -> bool:
        return self._view is None or self._view.flags.writeable

    def lift(self, other: Any, dtype: np.dtype[Any] | None = None) -> Traced:
        """Converts anything that NumPy takes for an array to a traced one, cast to `dtype` if that is given."""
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
        require_shape(array.shape)
        values = array.astype(float) if dtype.kind == "f" else widen(array.astype(dtype))
        return Traced(self.tape, self.tape.constant(values, element_type(dtype)), dtype)

    def rearrange(self, move: Callable[[Array], Any]) -> Traced:
        """Applies a NumPy function that only moves elements."""
        if isinstance(numbers := move(self._numbers), np.integer):
            return Traced(self.tape, self._storage.value_at(numbers), self.dtype)
        if numbers is self._numbers and not self.is_scalar:
            return self
        require_rank(np.ndim(numbers))
        view = self._make_view((self.copy() if self.is_scalar else self)._storage, np.asarray(numbers), self.dtype)
        view.is_scalar = False
        is_shared = np.may_share_memory(numbers, self._numbers) or (self.is_scalar and not view.is_writeable)
        return view if is_shared or not view.size else view.copy()

    def moveaxis(self, source: Any, destination: Any) -> Traced:
        return self.rearrange(lambda numbers: np.moveaxis(numbers, source, destination))

    def mark_may_alias(self, result: Traced) -> Traced:
        """Marks a result that NumPy may or may not give as a view of this array."""
        alias = result.copy()
        alias._storage = Storage(alias.value, self._storage)
        return alias

    def reshape_with(self, reshape: Callable[[Array], Any]) -> Traced:
        """Applies a reshape, whose result may alias this array.

        A storage of rank 1 has only one order in memory, so there it is known whether it does.
        """
        result = self.rearrange(reshape)
        return self.mark_may_alias(result) if result.size and len(self._storage.shape) > 1 else result

    def copy(self, order: str = "C") -> Traced:
        copy = Traced(self.tape, self.value, self.dtype)
        copy.is_scalar, copy.may_be_array = self.is_scalar, self.may_be_array
        return copy

    @_user_entry
    def astype(self, dtype: DTypeLike, order: str = "K", casting: Any = "unsafe", copy: bool = True) -> Traced:
        dtype = np.ones(1, self.dtype).astype(dtype, casting=casting).dtype
        if dtype != self.dtype or copy:
            return self.copy() if dtype == self.dtype else self._cast(dtype)
        return self if order in ("K", "k", None) or self.is_scalar else self.mark_may_alias(self)

    def _cast(self, dtype: np.dtype[Any]) -> Traced:
        if dtype.kind == "b":
            truth = self.lift(np.not_equal(self, 0))
            return truth if self.is_scalar else truth[...]
        # Windows are larger than their storage, so that is cast and then viewed, and they are still never built.
        windows = self.size > math.prod(self._storage.shape)
        tape, value = self.tape, self._storage.whole_value() if windows else self.value
        if self.dtype.kind == "f" and dtype.kind != "f":
            if self.dtype.itemsize < 8 and not self.secret and tape.constant_of(value) is None:
                raise narrow_float_error(None)
            value = tape.elementwise("arith.fptosi", [value], element_type(dtype))
        elif self.dtype.kind != "f" and (dtype.kind == "f" or dtype.itemsize > self.dtype.itemsize):
            value = self._wrap(value, self.dtype)
            if element_type(dtype) is f64:
                value = tape.elementwise("arith.uitofp" if self.dtype.kind == "u" else "arith.sitofp", [value], f64)
        elif dtype.kind != "f":
            value = tape.strip_wraps(value, 8 * dtype.itemsize)
        result = self.make_result(value, dtype)
        result.is_scalar, result.may_be_array = self.is_scalar, self.may_be_array
        return self._make_view(result._storage, self._numbers, dtype).copy() if windows else result

    def make_result(self, value: Value, dtype: np.dtype[Any]) -> Traced:
        """Returns an op's result as a traced array.

        A public integer wraps at once. A secret one wraps when it is widened or decrypted.
        """
        return Traced(self.tape, value if self.tape.is_secret(value.ids) else self._wrap(value, dtype), dtype)

    def apply(self, name: str, *others: Traced) -> Traced:
        """Applies one elementwise op, and returns the result in this array's dtype."""
        return self.make_result(self.tape.elementwise(name, [each.exact_value for each in (self, *others)]), self.dtype)

    def from_bits(self, bits: Value) -> Traced:
        return Traced(self.tape, self.tape.elementwise("arith.extui", [bits], i64), np.dtype(bool))

    def _wrap(self, value: Value, dtype: np.dtype[Any]) -> Value:
        if dtype.kind in "fb" or dtype.itemsize == 8:
            return value
        narrow = self.tape.elementwise("arith.trunci", [value], _INTEGERS[dtype.itemsize])
        return self.tape.elementwise("arith.extui" if dtype.kind == "u" else "arith.extsi", [narrow], i64)

    def _make_view(self, storage: Storage, numbers: Array, dtype: np.dtype[Any], kind: Any = None) -> Traced:
        view: Traced = object.__new__(kind or Traced)
        view.tape, view.dtype, view._storage, view._view = self.tape, dtype, storage, numbers
        view.is_scalar, view.may_be_array = self.is_scalar, self.may_be_array
        return view

    @_user_entry
    def __getitem__(self, key: Any) -> Traced:
        if holds_traced(key):
            return cast(Traced, HANDLERS[operator.getitem](self, key))
        require_index_fits(key)
        return self.rearrange(lambda numbers: numbers[key])

    @_user_entry
    def __setitem__(self, key: Any, given: Any) -> None:
        if holds_traced(key):
            HANDLERS[operator.setitem](self, key, given)
            return
        if not self.is_writeable:
            raise ValueError("assignment destination is read-only")
        if not (targets := np.asarray(self._numbers[key])).size:
            return
        ids = np.empty_like(targets)
        ids[...] = self.lift(given, self.dtype).value.ids
        self._storage.write(targets, self.tape.record_store(ids, self._storage.shape, targets - 1))

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[Traced]:
        return (self[number] for number in range(len(self)))

    def __repr__(self) -> str:
        return f"<{'secret' if self.secret else 'public'} {self.dtype} of shape {self.shape}>"

    def __copy__(self) -> Traced:
        return self.copy()

    @_user_entry
    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        options = {keyword: value for keyword, value in kwargs.items() if keyword != "out"}
        result = call_handler(function, name_of(function), self, args, options)
        rule_out_around(function, (*args, *options.values()), result)
        return self._write_out(result, kwargs.get("out"))

    @_user_entry
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **kwargs: Any) -> Any:
        if any(isinstance(each, Selection) for each in inputs):
            return NotImplemented
        if method == "__call__":
            where = kwargs.pop("where", True)
            result = call_handler(ufunc, name_of(ufunc), self, inputs, kwargs)
        else:
            where, result = True, call_handler((ufunc, method), f"{name_of(ufunc)}.{method}", self, inputs, kwargs)
        rule_out_around(ufunc, inputs, result)
        if out is not None and isinstance(result, tuple):
            return tuple(self._write_out(*pair, where) for pair in zip(result, out, strict=True))
        return self._write_out(result, out and out[0], where)

    def _write_out(self, result: Any, out: Any, where: Any = True) -> Any:
        if out is None or np.isscalar(out) or (isinstance(out, Traced) and out.is_scalar):
            return result  # `total += x` rebinds the name of a scalar
        if not isinstance(out, Traced):
            raise array_error(self.description)
        if not np.can_cast(result.dtype, out.dtype, "same_kind"):
            raise TypeError(f"cannot store a result of {result.dtype} in an array of {out.dtype}")
        out[...] = result if where is True else np.where(where, self.lift(result, out.dtype), out)
        return out

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **kwargs)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: Any = "C") -> Any:
        return np.ravel(self, order).copy()

    def conjugate(self, out: Any = None) -> Any:
        """Returns this very array, as the method does for real numbers. `np.conjugate` makes a copy."""
        return self if out is None else self._write_out(self, out)

    conj = conjugate

    def choose(self, *choices: Any, **kwargs: Any) -> Any:
        return np.choose(self, choices[0] if len(choices) == 1 else choices, **kwargs)

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        self[...] = np.sort(self, operator.index(axis), *args, **kwargs)

    def partition(self, kth: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        self[...] = np.partition(self, kth, operator.index(axis), *args, **kwargs)

    def clip(self, min: Any = None, max: Any = None, **kwargs: Any) -> Any:
        return np.clip(self, min, max, **kwargs)

    def compress(self, condition: Any, *args: Any, **kwargs: Any) -> Any:
        return np.compress(condition, self, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        if name in _AS_FUNCTIONS:
            return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)
        if name in ("item", "tolist"):
            raise number_error(self.description)
        raise unsupported_error(f".{name}", self.secret)

    T = property(np.transpose)
    mT = property(np.matrix_transpose)
    real = property(np.real)
    imag = property(np.imag)

    @property
    def flat(self) -> Traced:
        flat = self._make_view(self._storage, self._numbers.flatten(), self.dtype, _Flat)
        flat.is_scalar, flat._numbers.flags.writeable = False, self.is_writeable and not self.is_scalar
        return flat

    def __pow__(self, power: Any) -> Any:
        """Takes the short cut that NumPy's arrays take, which gives booleans another dtype."""
        return np.square(self) if type(power) is int and power == 2 and self.ndim else np.power(self, power)

    def __round__(self, digits: int | None = None) -> Any:
        return np.round(self).astype(int) if digits is None else np.round(self, digits)

    def __bool__(self) -> bool:
        if (constant := self.constant) is None:
            raise branch_error(self.description)
        return bool(constant)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        raise array_error(self.description)

    def __index__(self) -> NoReturn:
        raise number_error(self.description)

    __int__ = __float__ = __complex__ = __index__


class _Flat(Traced):
    """`x.flat`, which shares the writes of `x` whatever its order in memory. What is read from it is a copy."""

    __slots__ = ()

    def rearrange(self, move: Callable[[Array], Any]) -> Traced:
        return super().rearrange(move).copy()


_AS_FUNCTIONS = frozenset(
    (
        *("diagonal", "ravel", "repeat", "squeeze", "swapaxes", "take", "put", "searchsorted"),
        *("dot", "trace", "sum", "prod", "cumsum", "cumprod", "mean", "var", "std", "round"),
        *("all", "any", "max", "min", "argmax", "argmin", "argsort", "argpartition"),
    )
)


def holds_traced(item: Any) -> bool:
    return isinstance(item, Traced) or (isinstance(item, list | tuple) and any(map(holds_traced, item)))


def fold_constants(item: Any) -> Any:
    """Returns the item, with an ordinary array for each traced one that is computed from constants alone."""
    if isinstance(item, list | tuple) and holds_traced(item):
        return tuple(map(fold_constants, item)) if isinstance(item, tuple) else [*map(fold_constants, item)]
    return constant if isinstance(item, Traced) and (constant := item.constant) is not None else item


def join_arrays(parts: list[Traced], join: Callable[[list[Array]], Array]) -> Traced:
    """Applies a NumPy function that only moves the elements of several arrays of one dtype."""
    require_shape([sum(part.size for part in parts)])
    ids = join([part.value.ids if part.size else element_numbers(part.shape) for part in parts])
    first = next((part for part in parts if part.size), parts[0])
    joined = Traced(first.tape, Value(np.asarray(ids), first.value.element), first.dtype)
    return joined if joined.ndim else joined[...]


def _require_elements(array: Array) -> None:
    if not array.size:
        raise UnsupportedError(f"this gives an empty array, of shape {array.shape}", "Keep at least one element.")
