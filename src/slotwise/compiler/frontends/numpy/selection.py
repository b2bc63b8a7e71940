"""`Selection`, the result of `x[mask]` when the mask is not a constant."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from slotwise.compiler.frontends.numpy.dispatch import HANDLERS
from slotwise.errors import UnsupportedError

_REDUCTIONS = (np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all)
# The functions that work element by element but are no ufuncs, with the positions of the arguments that they do so on.
_ELEMENTWISE: dict[Any, tuple[int, ...]] = {
    **dict.fromkeys((np.round, np.around, np.fix, np.sinc, np.nan_to_num, np.real, np.copy, np.astype), (0,)),
    **dict.fromkeys((np.zeros_like, np.ones_like, np.interp, np.digitize, np.isin), (0,)),
    **dict.fromkeys((np.full_like, np.isclose), (0, 1)),
    **dict.fromkeys((np.where, np.clip, np.select), (0, 1, 2)),
    **dict.fromkeys((np.polyval, np.searchsorted), (1,)),
    np.choose: (0, 1),
}
_METHODS = {name: getattr(np, name) for name in ("clip", "round", "copy")}
_COUNTS = {np.bincount: ("weights", "minlength"), np.histogram: ("bins", "range", "density", "weights")}
_MASKED_FORMS = {
    **dict.fromkeys(("size", "shape"), "Count the chosen elements with mask.sum()."),
    **dict.fromkeys(("max", "amax"), "Keep the shape with np.where(mask, x, low).max(), where low is under all of x."),
    **dict.fromkeys(("min", "amin"), "Keep the shape with np.where(mask, x, high).min(), where high is over all of x."),
    **dict.fromkeys(
        ("sort", "partition"),
        "Keep the shape with np.sort(np.where(mask, x, high)), where high is over all of x. "
        "Then read only the first mask.sum() values.",
    ),
    **dict.fromkeys(
        ("median", "quantile", "percentile"),
        "For integers from 0 to under n, count them: with upto = np.cumsum(np.bincount(x[mask], minlength=n)), "
        "the lower median is (2 * upto < mask.sum()).sum().",
    ),
}


class Selection(NDArrayOperatorsMixin):
    """The rows that a mask chooses.

    Their number is not known, so it holds every row, beside the mask. Both are traced, and the mask has rank 1. That
    serves for elementwise work, for sums, means and counts, and for assignment through the same mask.
    """

    def __init__(self, rows: Any, mask: Any) -> None:
        self._rows, self._keep = rows, mask
        self.dtype, self.ndim = rows.dtype, rows.ndim

    def rows_of(self, other: Any) -> Any:
        """Returns an operand in a form that lines up with all the rows.

        It must be one row at most, or be chosen by the same mask.
        """
        if isinstance(other, Selection):
            if other.ndim != self.ndim or not self._keep.tape.is_same(self._keep.value, other._keep.value):
                self._refuse()
            return other._rows
        if np.ndim(other) >= self.ndim and np.shape(other)[0] != 1:
            self._refuse()
        return other

    def astype(self, dtype: Any) -> Selection:
        return Selection(self._rows.astype(dtype), self._keep)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **kwargs: Any) -> Any:
        if method != "__call__" or ufunc.signature or ufunc.nout > 1 or (out and out[0] is not self):
            self._refuse()
        rows = ufunc(*map(self.rows_of, inputs), out=out and self._rows, **kwargs)
        return self if out else Selection(rows, self._keep)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in _ELEMENTWISE and "shape" not in kwargs and (function is not np.where or len(args) == 3):
            return self.map_rows(function, _ELEMENTWISE[function], *args, **kwargs)
        if function in _COUNTS and args and args[0] is self and self.ndim == 1:
            return self._count(function, *args[1:], **kwargs)
        if function not in _REDUCTIONS or not args or args[0] is not self:
            raise self._make_refusal(function.__name__)
        return self._reduce(function, *args[1:], **kwargs)

    def map_rows(self, function: Any, positions: Collection[int], *args: Any, **kwargs: Any) -> Selection:
        """Applies a function that works element by element on its arguments at these positions."""

        def line_up(each: Any) -> Any:
            is_nested = isinstance(each, list | tuple) and function in (np.select, np.choose)
            return [*map(self.rows_of, each)] if is_nested else self.rows_of(each)

        if any(isinstance(each, Selection) for at, each in enumerate(args) if at not in positions) or "out" in kwargs:
            self._refuse()
        operands = [line_up(each) if at in positions else each for at, each in enumerate(args)]
        rows = function(*operands, **{name: self.rows_of(each) for name, each in kwargs.items()})
        if np.shape(rows) != self._rows.shape:
            self._refuse()
        return Selection(self._rows.lift(rows), self._keep)

    def _reduce(self, function: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
        if axis is None or 0 in normalize_axis_tuple(axis, self.ndim):
            return function(self._rows, axis, *args, where=self._keep.reshape(-1, *[1] * (self.ndim - 1)), **kwargs)
        return Selection(function(self._rows, axis, *args, **kwargs), self._keep)

    def _count(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        """Applies `np.bincount` or `np.histogram`, in which a row that is not chosen weighs nothing."""
        options = dict(zip(_COUNTS[function], args, strict=False)) | kwargs
        if not isinstance(weights := options.pop("weights", None), Selection | None):
            self._refuse()
        if function is np.bincount and weights is None:  # which then gives integers
            return HANDLERS[function](self._rows, self._rows, where=self._keep, **options)
        weighed = self._keep.astype(int) if weights is None else self._keep * self.rows_of(weights)
        return function(self._rows, weights=weighed, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        if name in _METHODS:
            return partial(_METHODS[name], self)
        if getattr(np, name, None) not in _REDUCTIONS:
            raise self._make_refusal(name)
        return partial(self._reduce, getattr(np, name))

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise self._make_refusal("")

    def _make_refusal(self, wanted: str) -> UnsupportedError:
        """Returns the refusal of a function or an attribute, with the form that keeps the shape."""
        return UnsupportedError(
            f"the length of x[mask] is not known, since the mask is {self._keep.description}",
            _MASKED_FORMS.get(
                wanted.removeprefix("nan"),
                "Keep the shape with np.where(mask, x, other). x[mask] can only be summed, averaged, counted into "
                "bins, worked on element by element, or assigned through the same mask.",
            ),
        )

    def __len__(self) -> int:
        raise self._make_refusal("size")

    def __repr__(self) -> str:
        return f"<{self.dtype} chosen by a mask>"

    __array__ = __getitem__ = __setitem__ = __bool__ = _refuse
