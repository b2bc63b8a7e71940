"""`Selection`, the result of `x[mask]` when the mask is not a constant."""

from __future__ import annotations

from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from slotwise.errors import UnsupportedError

_REDUCTIONS = (np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all)


class Selection(NDArrayOperatorsMixin):
    """The rows that a mask chooses.

    Their number is not known, so it holds every row, beside the mask. Both are traced, and the mask has rank 1. That
    serves for elementwise work, for sums and means, and for assignment through the same mask.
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
        if function not in _REDUCTIONS or not args or args[0] is not self:
            self._refuse()
        return self._reduce(function, *args[1:], **kwargs)

    def _reduce(self, function: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
        if axis is None or 0 in normalize_axis_tuple(axis, self.ndim):
            return function(self._rows, axis, *args, where=self._keep.reshape(-1, *[1] * (self.ndim - 1)), **kwargs)
        return Selection(function(self._rows, axis, *args, **kwargs), self._keep)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        return partial(self._reduce, getattr(np, name)) if getattr(np, name, None) in _REDUCTIONS else self._refuse()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(
            f"the length of x[mask] is not known, since the mask is {self._keep.description}",
            "Keep the shape with np.where(mask, x, other). x[mask] can only be summed, averaged, worked on "
            "element by element, or assigned through the same mask.",
        )

    def __repr__(self) -> str:
        return f"<{self.dtype} chosen by a mask>"

    __array__ = __len__ = __getitem__ = __setitem__ = __bool__ = _refuse
