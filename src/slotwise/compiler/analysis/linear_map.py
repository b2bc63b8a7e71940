"""Public linear maps between tensors, described without building their matrices."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from slotwise.base.arrays import Array, Shape, element_numbers

# With more rotations than this, baby and giant steps save more than their level costs.
MOST_BARE_ROTATIONS = 8

_MOST_COMPARED = 32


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
        """Returns the access of a gather, which has one term for each output."""
        return Access(element_numbers(index.shape), np.zeros(1, np.int64), index.ravel())

    @staticmethod
    def einsum(view: Array, labels: Sequence[int], sizes: Shape, kept: int) -> Access:
        """Returns the access of an operand of a sum over all but the first `kept` loops.

        Axis `a` of `view` follows loop `labels[a]`.
        """
        strides = [0] * len(sizes)
        for axis, label in enumerate(labels):
            strides[label] += int(np.prod(view.shape[axis + 1 :], dtype=np.int64))
        rows, taps = _offsets(sizes[:kept], strides[:kept]), _offsets(sizes[kept:], strides[kept:])
        return Access(rows, taps.ravel(), view.ravel())

    @cached_property
    def signature(self) -> Hashable:
        return tuple(map(_digest, (self.rows, self.taps, self.through)))

    @cached_property
    def shared_axes(self) -> list[int]:
        """The axes along which outputs read the same elements, as a matrix's rows do, or a convolution's filters."""
        taps = self.taps[np.unique(np.linspace(0, len(self.taps) - 1, 5).astype(int))]
        elements = self.through[self.rows[..., None] + taps]
        return [axis for axis in range(self.rows.ndim) if not self._differs_along(elements, axis)]

    def _differs_along(self, elements: Array, axis: int) -> bool:
        """Returns whether the outputs along the axis read different elements.

        A few terms settle it, unless they agree where the rows do not.
        """
        if np.diff(elements, axis=axis).any():
            return True
        if not np.diff(self.rows, axis=axis).any():
            return False
        return bool(np.diff(self.through[self.rows[..., None] + self.taps], axis=axis).any())

    def at(self, outputs: Array) -> Array:
        """Returns the elements that the given outputs read, as `[output, term]`."""
        return np.asarray(self.through[self.rows.ravel()[outputs, None] + self.taps])


@dataclass(frozen=True, eq=False)
class LinearMap:
    """A public linear map.

    `result[o] = sum(x[source[o, t]] * w[weight[o, t]] for t in terms)`. Without `weight`, every weight is 1.
    """

    source: Access
    weight: Access | None = None
    constants: Array | None = None  # `w`, if it is known at compile time

    @cached_property
    def signature(self) -> Hashable:
        """A key that is equal for maps that take the same ops, as like layers do. Only integer weights can save any."""
        constants = self.constants
        integer_weights = (
            None if constants is None else _digest(np.where(constants == np.rint(constants), constants, 0))
        )
        return self.source.signature, self.weight and self.weight.signature, integer_weights

    def find_representatives(self, outputs: Sequence[Array]) -> list[int]:
        """Returns, for each ciphertext of outputs, the one to compute: itself, or one that gathers all that it does."""
        if self.weight is not None or len(self.source.taps) > 1 or len(outputs) == 1:
            return list(range(len(outputs)))
        gathered = [np.where(held >= 0, self.source.at(held)[:, 0], -2) for held in outputs]
        representatives, by_first_element = list(range(len(outputs))), dict[tuple[int, int], list[int]]()
        for number in sorted(representatives, key=lambda number: -int(np.count_nonzero(outputs[number] >= 0))):
            elements, wanted = gathered[number], outputs[number] >= 0
            candidates = by_first_element.setdefault((first := int(wanted.argmax()), int(elements[first])), [])
            representatives[number] = next(
                (other for other in candidates if (gathered[other] == elements)[wanted].all()), number
            )
            if representatives[number] == number and len(candidates) < _MOST_COMPARED:
                candidates.append(number)
        return representatives

    @property
    def shape(self) -> Shape:
        return self.source.rows.shape


def _digest(values: Array) -> Hashable:
    return values.shape, values.dtype, hashlib.sha256(values.tobytes()).digest()


def _offsets(sizes: Shape, strides: Sequence[int]) -> Array:
    axes = np.indices(sizes, sparse=True)
    return np.asarray(sum((axis * stride for axis, stride in zip(axes, strides, strict=True)), np.int64(0)))
