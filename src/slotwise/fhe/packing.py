"""The client's side of a layout: copy, permute and zero-pad before encrypting, and select after decrypting."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from slotwise.base.arrays import Array, take
from slotwise.fhe.layout import Layout

_FEW_CIPHERTEXTS = 16  # whose index is kept, for the next call


def repeat_period(values: Array, slots: int) -> Array:
    """Repeats the last axis, one period long, until it fills a ciphertext."""
    return np.tile(values, slots // values.shape[-1])


@dataclass(frozen=True)
class Packing:
    """A layout at a known slot count."""

    layout: Layout
    slots: int

    @cached_property
    def index(self) -> Array:
        """The element at `[ciphertext, slot]`, or -1. Ciphertexts that hold nothing are left out."""
        return np.stack(list(self.layout.index(self.slots).values()))

    @property
    def ciphertexts(self) -> int:
        return len(self.layout.index(self.slots))

    def pack(self, tensor: Array) -> list[Array]:
        if self.ciphertexts > _FEW_CIPHERTEXTS:
            return [self.pack_one(tensor, number) for number in range(self.ciphertexts)]
        return list(repeat_period(take(tensor.ravel(), self.index), self.slots))

    def pack_one(self, tensor: Array, number: int) -> Array:
        """Returns the slots of the `number`-th ciphertext in use, in the tensor's dtype.

        It reads only the elements that those hold, so the tensor may be a memory-mapped file, with any strides.
        """
        places = self.layout.index(self.slots)
        elements = places[int(places.numbers[number])]
        held, period = elements >= 0, np.zeros(len(elements), tensor.dtype)
        tensor = np.atleast_1d(tensor)
        period[held] = tensor[np.unravel_index(elements[held], tensor.shape)]
        return repeat_period(period, self.slots)

    def unpack(self, vectors: Sequence[Array]) -> Array:
        periods = np.concatenate([vector[: self.index.shape[1]] for vector in vectors])
        return periods[self._places].reshape(self.layout.shape)

    @cached_property
    def _places(self) -> Array:
        """Where one copy of each element is in the index, with its rows laid end to end."""
        held, places = np.flatnonzero(self.index >= 0), np.zeros(self.layout.size, np.intp)
        places[self.index.flat[held]] = held
        return places
