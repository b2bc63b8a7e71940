"""Public linear maps between tensors, described without building their matrices."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xxhash

from slotwise.base.arrays import Array, Shape
from slotwise.fhe.digits import add_lines

# With more rotations than this, baby and giant steps save more than their level costs.
MOST_BARE_ROTATIONS = 8
MAX_INTEGER_WEIGHT = 1 << 10  # of a diagonal that is multiplied without a plaintext

_MOST_COMPARED = 32
_FEW_OUTPUTS = 1 << 17  # whose offsets are kept
_CHUNK_SIZE = 1 << 20
_SPARSE = 8  # a matrix is, if each output has so many times as many terms as weights


@dataclass(frozen=True, eq=False)
class Access:
    """The element of one tensor that each term of a sum reads.

    The first `kept` loops count the outputs, and the others the terms. A step of each loop moves so many `strides`
    through the tensor's elements in row-major order, or through a gather's index if it is read `through` one. There -1
    stands for zero.
    """

    sizes: Shape
    strides: tuple[int, ...]
    kept: int
    through: Array | None = None

    @staticmethod
    def identity(shape: Shape) -> Access:
        """Returns the access in which each output reads its own element."""
        return Access.einsum(shape, range(len(shape)), shape, len(shape))

    @staticmethod
    def gather(index: Array) -> Access:
        """Returns the access of a gather, which has one term for each output."""
        return replace(Access.identity(index.shape), through=index.ravel())

    @staticmethod
    def einsum(operand: Array | Shape, labels: Sequence[int], sizes: Shape, kept: int) -> Access:
        """Returns the access of an operand of a sum over all but the first `kept` loops.

        The operand is a tensor's shape, or the index of a gather from one. Its axis `a` follows loop `labels[a]`.
        """
        shape, through = (operand, None) if isinstance(operand, tuple) else (operand.shape, operand.ravel())
        strides = [0] * len(sizes)
        for axis, label in enumerate(labels):
            strides[label] += math.prod(shape[axis + 1 :])
        return Access(tuple(sizes), tuple(strides), kept, through)

    @property
    def shape(self) -> Shape:
        """The shape of the outputs."""
        return self.sizes[: self.kept]

    @property
    def outputs(self) -> int:
        return math.prod(self.shape)

    @property
    def is_in_order(self) -> bool:
        """Whether the loops go through the elements one by one, in row-major order."""
        return self.strides == Access.identity(self.sizes).strides

    @cached_property
    def terms(self) -> int:
        """The number of terms of each output."""
        return math.prod(self.sizes[self.kept :])

    @cached_property
    def signature(self) -> Hashable:
        through = None if self.through is None else (self.through.dtype, xxhash.xxh3_128_digest(self.through.data))
        return self.sizes, self.strides, self.kept, through

    @cached_property
    def shared_axes(self) -> list[int]:
        """The axes along which outputs read the same elements, as a matrix's rows do, or a convolution's filters."""
        moving = [axis for axis, size in enumerate(self.shape) if size > 1 and self.strides[axis]]
        if self.through is not None:
            few = np.linspace(0, self.terms - 1, min(5, self.terms)).astype(int)  # which settle most axes
            moving = [axis for axis in moving if any(self._differs_along(axis, terms) for terms in (few, slice(None)))]
        return [axis for axis in range(self.kept) if axis not in moving]

    def at(self, outputs: Array, terms: Array | slice = slice(None)) -> Array:
        """Returns the elements that the outputs with these row-major numbers read, as `[output, term]`.

        `terms` may pick some for each output.
        """
        if self.outputs <= _FEW_OUTPUTS:
            starts = self._kept_starts[outputs]
        else:
            indices = zip(np.unravel_index(outputs, self.shape), self.strides, strict=False)
            starts = sum((index * stride for index, stride in indices if stride), np.zeros(len(outputs), np.int64))
        return self._look_up(starts[:, None] + self._taps[terms])

    def read_term(self, term: int) -> Array:
        """Returns the element that this term of each output reads, in the outputs' shape."""
        if self.through is not None and self.terms == 1 and self.is_in_order:
            return self.through.reshape(self.shape)
        return self._look_up(self._list_offsets(range(self.kept)) + self._taps[term])

    def _differs_along(self, axis: int, terms: Array | slice) -> bool:
        """Tells whether, in any of these terms, the outputs along the axis read different elements."""
        lines = [
            np.arange(size if stride else 1) * stride for size, stride in zip(self.shape, self.strides, strict=False)
        ]
        return bool(np.diff(self._look_up(add_lines(0, [*lines, self._taps[terms]])), axis=axis).any())

    def _look_up(self, offsets: Array) -> Array:
        return np.asarray(offsets if self.through is None else self.through.take(offsets))

    def _list_offsets(self, loops: range) -> Array:
        return add_lines(0, [np.arange(self.sizes[loop]) * self.strides[loop] for loop in loops])

    @cached_property
    def _kept_starts(self) -> Array:
        return self._list_offsets(range(self.kept)).ravel()

    @cached_property
    def _taps(self) -> Array:
        return self._list_offsets(range(self.kept, len(self.sizes))).ravel()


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
        """A key that is equal for maps that take the same ops, as like layers do.

        Of the weights, only zeros and other integers can save any.
        """
        weights, flat = xxhash.xxh3_128(), np.ravel(() if self.constants is None else self.constants)
        for chunk in np.split(flat, range(_CHUNK_SIZE, len(flat), _CHUNK_SIZE)):
            weights.update(np.where(chunk == np.rint(chunk), chunk, 0.5).data)
        return self.source.signature, self.weight and self.weight.signature, weights.digest()

    @property
    def is_gather(self) -> bool:
        return self.weight is None and self.source.terms == 1

    @property
    def index(self) -> Array:
        """The element that each output of a gather takes, or -1."""
        return self.source.read_term(0)

    @property
    def terms(self) -> int:
        """How many `terms_at` gives for each output."""
        return self.source.terms if self._live_terms is None else self._live_terms.shape[-1]

    def terms_at(self, outputs: Array) -> tuple[Array, Array]:
        """Returns the element and the number of the weight of each term, as `[output, term]`.

        A weight that is known to be zero is -1. A sparse matrix leaves most of those out.
        """
        if self.weight is None:
            return self.source.at(outputs), np.zeros((len(outputs), self.source.terms), np.int64)
        terms: Array | slice = slice(None)
        if self._live_terms is not None:
            terms = np.broadcast_to(self._live_terms, (*self.shape, self.terms))[np.unravel_index(outputs, self.shape)]
        numbers = self.weight.at(outputs, terms)
        if self.constants is not None and self._has_zeros:
            numbers = np.where(self.constants.ravel()[numbers] != 0, numbers, -1)
        return self.source.at(outputs, terms), numbers

    @cached_property
    def _live_terms(self) -> Array | None:
        """The terms of each output that have a weight, if the matrix is sparse, padded with others to equal lengths.

        A sample of outputs with all their terms would hold too few weights to tell how many diagonals there are.
        """
        weight, constants = self.weight, self.constants
        if weight is None or constants is None or not self.shape or weight.terms < _SPARSE * _SPARSE:
            return None
        if np.count_nonzero(constants) * _SPARSE > constants.size:
            return None
        shape = tuple(size if stride else 1 for size, stride in zip(weight.shape, weight.strides, strict=False))
        distinct = replace(weight, sizes=shape + weight.sizes[weight.kept :])
        chunks = np.array_split(np.arange(distinct.outputs), 1 + distinct.outputs * weight.terms // _CHUNK_SIZE)
        is_zero = np.concatenate([constants.ravel()[distinct.at(each)] == 0 for each in chunks])
        count = max(int(np.count_nonzero(~is_zero, axis=1).max()), 2)
        if count * _SPARSE > weight.terms:
            return None
        firsts = [np.argsort(is_zero[each], stable=True)[:, :count].copy() for each in chunks]
        return np.concatenate(firsts).reshape(*shape, count)

    @cached_property
    def _has_zeros(self) -> bool:
        return self.constants is not None and not self.constants.all()

    def find_representatives(self, outputs: Iterable[Array]) -> list[int]:
        """Returns, for each ciphertext of a gather, the one to compute: itself, or one with all its elements."""
        gathered = [
            np.where(held >= 0, self.source.at(np.maximum(held, 0))[:, 0], -2).astype(np.int32) for held in outputs
        ]
        representatives, by_first_element = list(range(len(gathered))), dict[tuple[int, int], list[int]]()
        for number in sorted(representatives, key=lambda number: int(np.count_nonzero(gathered[number] == -2))):
            elements, wanted = gathered[number], gathered[number] != -2
            candidates = by_first_element.setdefault((first := int(wanted.argmax()), int(elements[first])), [])
            representatives[number] = next(
                (other for other in candidates if (gathered[other] == elements)[wanted].all()), number
            )
            if representatives[number] == number and len(candidates) < _MOST_COMPARED:
                candidates.append(number)
        return representatives

    @property
    def shape(self) -> Shape:
        return self.source.shape
