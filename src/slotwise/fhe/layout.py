"""Which element of a tensor sits in which slot.

Positions count through the ciphertexts laid end to end, so a layout does not depend on the slot count: position `p`
is slot `p % slots` of ciphertext `p // slots`. Where the period is less than the slot count, the whole ciphertext
repeats with that period, unused slots included. Rotations and products with plaintexts of that period preserve this.
Within a period an element may have further copies, anywhere: that is how a layout is rolled, or holds windows.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from slotwise.base.arrays import Array, Shape, all_distinct, ranks
from slotwise.fhe.diagonals import Diagonals
from slotwise.fhe.digits import Digits, add_lines

# For each ciphertext, the row-major number of the element in each slot of one period, or -1.
Places = Mapping[int, Array]

_FEW_ELEMENTS = 1 << 15  # A regular layout of so few keeps its arrays too, since looking up is faster than dividing.


def power_of_two(count: int) -> int:
    """Returns the least power of two that is at least `count`."""
    return 1 << (count - 1).bit_length()


def powers_up_to(limit: int) -> list[int]:
    return [1 << bit for bit in range(limit.bit_length())]


@dataclass(frozen=True)
class _Copies:
    """The positions of a layout that is not regular. It compares by their digest."""

    positions: Array = field(compare=False, repr=False)
    digest: bytes


@dataclass(frozen=True)
class Layout:
    """The position of each element of a tensor among the slots. Layouts compare by meaning.

    One is *regular* if it has one copy of each element, at a position that nested `Digits` give. It then holds only
    those, and works out the positions or the ciphertexts that are asked for. So does a matrix that is packed by its
    `Diagonals`, which equals only another that says so.
    """

    shape: Shape
    period: int
    form: Digits | Diagonals | _Copies

    @staticmethod
    def from_form(form: Digits | Diagonals, period: int | None = None) -> Layout | None:
        """Returns the layout that a form from any source gives, if it is one. The period defaults to the least."""
        if not form.is_valid:
            return None
        layout = Layout(form.shape, period or power_of_two(form.last_position + 1), form)
        return layout if layout.least_period <= layout.period == power_of_two(layout.period) else None

    @staticmethod
    def of(shape: Shape, copies: Array, period: int | None = None) -> Layout:
        """Returns the layout in which `copies[element]` lists that element's positions in order.

        The last is repeated to fill the row. The period defaults to the least.
        """
        copies = np.asarray(copies, np.int64).reshape(math.prod(shape), -1)
        period = period or power_of_two(int(copies.max()) + 1)
        if copies.shape[1] == 1 and (digits := Digits.from_positions(copies.reshape(shape))) and digits.are_nested:
            return Layout(shape, period, digits)
        copies = np.ascontiguousarray(copies)
        return Layout(shape, period, _Copies(copies, hashlib.sha1(copies.data, usedforsecurity=False).digest()))

    @staticmethod
    def from_lines(first: int, lines: Sequence[Array], period: int | None = None) -> Layout | None:
        """Returns the layout in which index `i` along an axis adds `lines[axis][i]` to a position, as `fit` does."""
        if not (digits := Digits.from_lines(first, lines)) or not digits.are_nested:
            return Layout.fit(add_lines(first, lines), period) if digits else None
        last = first + sum(int(line.max()) for line in lines)
        period = period or power_of_two(last + 1)
        return Layout(digits.shape, period, digits) if first >= 0 and last < period else None

    @staticmethod
    @lru_cache(16)
    def row_major(shape: Shape) -> Layout:
        """Returns the layout that pads each axis to a power of two.

        An axis is then a field of bits, and no row straddles a fold.
        """
        return _lay_out_in_order(shape, tuple(map(power_of_two, shape)))

    @staticmethod
    def unpadded(shape: Shape) -> Layout:
        return _lay_out_in_order(shape, shape)

    @staticmethod
    def fit(positions: Array, period: int | None = None) -> Layout | None:
        """Returns the layout with each element at the given position, if that is a mixed-radix form of its indices."""
        last = int(positions.max())
        if positions.min() < 0 or (period and last >= period) or not (digits := Digits.from_positions(positions)):
            return None
        if digits.are_nested:
            return Layout(positions.shape, period or power_of_two(last + 1), digits)
        return Layout.of(positions.shape, positions, period) if all_distinct(positions) else None

    @staticmethod
    def from_table(shape: Shape, table: Array, period: int | None = None) -> Layout | None:
        """Returns the layout with element `table[p]` at each position `p`, or none for -1, if it holds them all."""
        positions = np.flatnonzero(table >= 0)
        elements, size = table[positions], math.prod(shape)
        counts = np.bincount(elements, minlength=size)
        if len(counts) > size or not counts.all():
            return None
        copies = np.zeros((size, counts.max()), np.int64)
        if len(elements) == size:
            copies[elements, 0] = positions
            return Layout.of(shape, copies, period)
        order = np.argsort(elements, kind="stable")
        copies[elements[order], ranks(elements[order])] = positions[order]
        return Layout.of(shape, np.maximum.accumulate(copies, axis=1), period)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def key(self) -> Hashable:
        """What it compares by. A cache that holds this keeps no array alive."""
        return self.shape, self.period, self.form.digest if isinstance(self.form, _Copies) else self.form

    @property
    def most_copies(self) -> int:
        return self.form.positions.shape[1] if isinstance(self.form, _Copies) else 1

    @cached_property
    def least_period(self) -> int:
        return power_of_two(self._last_position + 1)

    def locate(self, elements: Array) -> Array:
        """Returns the positions of the elements with these row-major numbers, with a last axis for their copies."""
        if not isinstance(self.form, _Copies) and self.size > _FEW_ELEMENTS:
            return self.form.locate(elements)[..., None]
        return np.asarray(self._copies[elements])

    def locate_first(self, elements: Array) -> Array:
        """Returns the position of the first copy of each of these elements."""
        return self.locate(elements)[..., 0] if self.most_copies == 1 else np.asarray(self._copies[elements, 0])

    def positions(self) -> Array:
        """Returns the position of the first copy of each element, in the tensor's shape."""
        if isinstance(self.form, Digits) and self.size > _FEW_ELEMENTS:
            return add_lines(self.form.first, self.form.lines())
        return self._copies[:, 0].reshape(self.shape)

    def digits(self) -> Digits | None:
        """Returns the digits of its positions, nested or not, if it has one copy of each element and any do."""
        if isinstance(self.form, Digits):
            return self.form
        has_table = isinstance(self.form, _Copies) and self.most_copies == 1
        return Digits.from_positions(self.positions()) if has_table else None

    def view_through(self, index: Array) -> Layout | None:
        """Returns the layout of a gather that moves no element, if it repeats none and adds no zero."""
        if index.size > self.size or index.min() < 0 or np.bincount(index.ravel()).max() > 1:
            return None
        copies = self.locate(index.ravel())
        used = 1 + int(np.count_nonzero((copies[:, 1:] != copies[:, :-1]).any(axis=0)))
        return Layout.of(index.shape, copies[:, :used], self.period)

    def flatten(self) -> Layout:
        """Returns the layout of the tensor's elements in one row."""
        return Layout.of((self.size,), self.locate(np.arange(self.size)), self.period)

    def spread(self, slots: int) -> Layout | None:
        """Returns the layout with copies in its gaps: one for each value of the bits that all positions share."""
        if self.most_copies > 1:
            return None
        first = self.positions().reshape(-1, 1)
        if not (gaps := (min(self.period, slots) - 1) & ~int(np.bitwise_or.reduce(first ^ first[0], axis=None))):
            return None
        return Layout.of(self.shape, (first & ~gaps) + np.flatnonzero(np.arange(gaps + 1) & ~gaps == 0), self.period)

    @cached_property
    def copied_bits(self) -> int:
        """The bits along which it is spread, or 0 if it has no copies or others."""
        if self.most_copies == 1:
            return 0
        copies = self._copies
        bits = int(copies[0, -1] - copies[0, 0])
        whole = copies.shape[1] == 1 << bits.bit_count() and np.diff(copies).all()
        return bits if whole and not ((copies - copies[:, :1]) & ~bits).any() else 0

    def table(self) -> Array:
        """Returns the element at each position, or -1, up to the last one in use."""
        table = np.full(self._last_position + 1, -1)
        table[self._copies if self.most_copies > 1 else self.positions().reshape(-1, 1)] = np.arange(self.size)[:, None]
        return table

    def index(self, slots: int) -> SlotIndex:
        """Returns the element in each slot, for each ciphertext that is in use."""
        if slots not in self._indices:
            self._indices[slots] = SlotIndex(self, slots)
        return self._indices[slots]

    @cached_property
    def _indices(self) -> dict[int, SlotIndex]:
        return {}

    @cached_property
    def _copies(self) -> Array:
        if isinstance(self.form, _Copies):
            return self.form.positions
        if isinstance(self.form, Diagonals):
            return self.form.locate(np.arange(self.size)[:, None])
        return add_lines(self.form.first, self.form.lines()).reshape(-1, 1)

    @property
    def _last_position(self) -> int:
        return int(self.form.positions.max()) if isinstance(self.form, _Copies) else self.form.last_position


class SlotIndex(Mapping[int, Array]):
    """The `Places` of a layout. A ciphertext's are worked out when they are read, unless the layout is a small one."""

    def __init__(self, layout: Layout, slots: int) -> None:
        self._form, self._slots, self.width = layout.form, slots, min(layout.period, slots)
        if isinstance(self._form, _Copies):
            self.numbers = np.flatnonzero(np.bincount(self._form.positions.ravel() // slots))
        else:
            self.numbers = self._form.list_ciphertexts(slots)
        self._rows = {number: row for row, number in enumerate(self.numbers.tolist())}
        self._kept: dict[int, Array] = {}

    def __getitem__(self, number: int) -> Array:
        if (held := self._kept.get(number)) is None:
            if isinstance(self._form, _Copies):
                return np.asarray(self._whole[self._rows[number]])
            held = self.sample(np.array([self._rows[number]]), np.arange(self.width))[0]
            if len(self._kept) * self.width < 4 * _FEW_ELEMENTS:
                self._kept[number] = held
        return held

    def __iter__(self) -> Iterator[int]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def sample(self, rows: Array, places: Array) -> Array:
        """Returns the elements in some slots of some ciphertexts, which are counted among those in use."""
        if not isinstance(self._form, _Copies):
            return self._form.find_elements(self.numbers[rows, None] * self._slots + places).astype(np.int32)
        return np.asarray(self._whole[rows[:, None], places])

    @cached_property
    def _whole(self) -> Array:
        assert isinstance(self._form, _Copies)
        whole, positions = np.full((len(self), self.width), -1, np.int32), self._form.positions
        for start in range(0, len(positions), _FEW_ELEMENTS):
            ciphertexts, within = np.divmod(positions[start : start + _FEW_ELEMENTS], self._slots)
            whole[np.searchsorted(self.numbers, ciphertexts), within] = np.arange(start, start + len(within))[:, None]
        return whole


def _lay_out_in_order(shape: Shape, padded: Shape) -> Layout:
    lines = [np.arange(size) * math.prod(padded[axis + 1 :]) for axis, size in enumerate(shape)]
    layout = Layout.from_lines(0, lines, power_of_two(math.prod(padded)))
    assert layout
    return layout
