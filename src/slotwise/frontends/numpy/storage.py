"""What the views of one traced array share."""

from __future__ import annotations

from xdsl.ir import SSAValue

from slotwise.errors import UnsupportedError


class Storage:
    """Writing through any view replaces the value.

    Whether NumPy's reshape gives a view or a copy depends on the order of an array in memory, which is not traced. The
    two arrays are then *twins*: once one is written, the other could hold either of two things, and cannot be read.
    """

    def __init__(self, value: SSAValue, twin: Storage | None = None) -> None:
        self._value: SSAValue | None = value
        self._twins: list[Storage] = twin._twins if twin else []
        self._twins.append(self)

    def read(self) -> SSAValue:
        if self._value is None:
            raise UnsupportedError(
                "this array may share memory, through a reshape or an einsum, with one that has been written to since",
                "Take a .copy() before writing, or index the array itself.",
            )
        return self._value

    def write(self, value: SSAValue) -> None:
        for twin in self._twins:
            twin._value = None
        self._value = value
