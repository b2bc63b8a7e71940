"""`Storage`, the element ids that all views of one traced array share."""

from __future__ import annotations

from typing import Any

import numpy as np

from slotwise.base.arrays import Array
from slotwise.compiler.frontends.numpy.tape import Value
from slotwise.compiler.vectorize.graph import ZERO
from slotwise.errors import UnsupportedError


class Storage:
    """The ids of an array's elements, after that of a zero. A write through any view changes them.

    Whether NumPy's reshape gives a view or a copy depends on the order of an array in memory, which is not traced. The
    two arrays are then *aliases*: once one is written, the other could hold either of two things, and cannot be read.
    """

    def __init__(self, value: Value, alias: Storage | None = None) -> None:
        self.shape, self.element = value.ids.shape, value.element
        self._whole: Array | None = value.ids.view()  # until a part is read or written. Copies share it.
        self._whole.flags.writeable = False
        self._ids: Array | None = None
        self._aliases: list[Storage] = []
        if alias:
            self._aliases = alias._aliases = alias._aliases or [alias]
            self._aliases.append(self)

    def read(self) -> Array:
        if self._whole is not None:
            self._ids = np.append(ZERO, self._whole) if self.shape else np.array((ZERO, int(self._whole)))
            self._whole = None
        if self._ids is None:
            raise UnsupportedError(
                "this array may share memory, through a reshape or an einsum, with one that has been written to since",
                "Take a .copy() before writing, or index the array itself.",
            )
        return self._ids

    def value_at(self, numbers: Array | np.integer[Any]) -> Value:
        return Value(np.asarray(self.read()[numbers]), self.element)

    def whole_value(self) -> Value:
        return Value(self.read()[1:].reshape(self.shape).copy() if self._whole is None else self._whole, self.element)

    def write(self, numbers: Array, ids: Array) -> None:
        self.read()[numbers] = ids
        for alias in self._aliases:
            if alias is not self:
                alias._ids = alias._whole = None
