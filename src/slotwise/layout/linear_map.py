"""Public linear maps between tensors, described without building their matrices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slotwise.arrays import Array, Shape, numbered


@dataclass(frozen=True, eq=False)
class Access:
    """The element of one tensor that each term of a sum reads.

    Term `t` of output `o` reads the element with row-major number `through[rows[o] + taps[t]]`; -1 stands for zero.
    `rows` has the outputs' shape.
    """

    rows: Array
    taps: Array
    through: Array

    @staticmethod
    def gather(index: Array) -> Access:
        """One term for each output."""
        return Access(numbered(index.shape), np.zeros(1, np.int64), index.ravel())

    @staticmethod
    def einsum(view: Array, labels: Sequence[int], sizes: Shape, kept: int) -> Access:
        """An operand of a sum over all but the first `kept` loops. Axis `a` of `view` follows loop `labels[a]`."""
        strides = [0] * len(sizes)
        for axis, label in enumerate(labels):
            strides[label] += int(np.prod(view.shape[axis + 1 :], dtype=np.int64))
        rows, taps = _offsets(sizes[:kept], strides[:kept]), _offsets(sizes[kept:], strides[kept:])
        return Access(rows, taps.ravel(), view.ravel())

    def at(self, outputs: Array) -> Array:
        """The elements that the given outputs read, as `[output, term]`."""
        return np.asarray(self.through[self.rows.ravel()[outputs, None] + self.taps])


@dataclass(frozen=True, eq=False)
class LinearMap:
    """`result[o] = sum(x[source[o, t]] * w[weight[o, t]] for t in terms)`. Without `weight`, every weight is 1."""

    source: Access
    weight: Access | None = None

    @property
    def shape(self) -> Shape:
        return self.source.rows.shape


def _offsets(sizes: Shape, strides: Sequence[int]) -> Array:
    axes = np.indices(sizes, sparse=True)
    return np.asarray(sum((axis * stride for axis, stride in zip(axes, strides, strict=True)), np.int64(0)))
