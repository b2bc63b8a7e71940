"""Finds the elements of a value that belong to each row of a batch."""

from __future__ import annotations

import math

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from slotwise.base.arrays import Array, ranks
from slotwise.compiler.analysis.rows import NO_ROW, BatchAxis, trace_first_rows
from slotwise.compiler.ir.dialects.values import shape_of


class RowIndex:
    """Groups the elements of each value of a function by the row of the batch that they belong to."""

    def __init__(self, function: FuncOp, batch: BatchAxis) -> None:
        self.rows, self._first = batch.rows, trace_first_rows(function, batch.arguments) if batch.rows else {}

    def axis_of(self, value: SSAValue) -> int | None:
        """Returns the axis along which the value's rows lie, if they lie along one."""
        if (first := self._first.get(value)) is None:
            return None
        along: enumerate[Array] = enumerate(np.indices(first.shape, sparse=True))
        fitting = (axis for axis, at in along if at.size == self.rows and ((first == at) | (first == NO_ROW)).all())
        return next(fitting, None)

    def table_of(self, value: SSAValue) -> Array:
        """Returns the numbers of each row's elements, padded with -1. A value that all rows share has one row."""
        numbers = np.arange(math.prod(shape := shape_of(value.type)))
        if (axis := self.axis_of(value)) is not None:
            return np.moveaxis(numbers.reshape(shape), axis, 0).reshape(self.rows, -1)
        if value not in self._first:
            return numbers[None]
        owners = self._first[value].ravel()
        owners = np.where(owners == NO_ROW, numbers % self.rows, owners)
        order = np.argsort(owners, kind="stable")
        table = np.full((self.rows, int(np.bincount(owners).max())), -1)
        table[owners[order], ranks(owners[order])] = order
        return table

    def count(self, value: SSAValue) -> int:
        """Returns the most elements of the value that one row has."""
        return int(self.table_of(value).shape[1])
