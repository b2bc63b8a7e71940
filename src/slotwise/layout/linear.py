"""The linear kernel: any public linear map from one layout to another, as diagonals and then folds.

Each term moves from its source's slot toward its output's slot. Diagonals carry it part of the way, and folds, each a
rotation and an addition, carry it the rest. With no folds this is Halevi-Shoup. Folding the bits by which the source's
period exceeds the target's gives the squat kernel, and folding low bits gives the sums along rows. A fold can also
spread one element into the slots that want copies of it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from slotwise.arrays import Array, rotated, take
from slotwise.layout.baby_giant import split
from slotwise.layout.layout import Layout, Places
from slotwise.layout.linear_map import LinearMap

# Costs, in rotations. An output ciphertext is charged for the work that later ops will do on it.
_DIAGONAL = 0.05
_CIPHERTEXT = 2.0

_NO_WISH = -2  # a slot that holds no result; -1 is one that must hold zero


@dataclass(frozen=True, eq=False)
class Block:
    """The kernel of one output ciphertext: `sum(weights[d] * rotate(x[sources[d]], shifts[d]))`, then the folds.

    `table[d, slot]` is the number of the weight in that slot of diagonal `d`, or -1 for zero. It is one period wide,
    like `wanted`, which marks the slots that hold results.
    """

    sources: Array
    shifts: Array
    table: Array
    folds: tuple[int, ...]
    wanted: Array

    def needs_masks(self, supports: Mapping[int, Array]) -> bool:
        """Whether whole ciphertexts in place of diagonals of ones would let junk reach a result.

        `supports` marks the slots of each source ciphertext that may be other than zero.
        """
        reach = self.wanted
        for shift in self.folds:
            reach = reach | rotated(reach, -shift)
        return any(
            (rotated(supports[source], shift).reshape(-1, len(reach)) & reach & (row < 0)).any()
            for source, shift, row in zip(self.sources.tolist(), self.shifts.tolist(), self.table, strict=True)
        )


@dataclass(frozen=True, eq=False)
class _Routes:
    """One way to move a block's terms. A term lands in slot `targets[t]` of the diagonal `keys[t]`."""

    keys: Array  # source ciphertext * width + shift
    targets: Array
    weights: Array
    folds: tuple[int, ...]
    width: int

    def diagonals(self) -> Array:
        return np.flatnonzero(np.bincount(self.keys))

    def cost(self) -> float:
        sources, shifts = np.divmod(self.diagonals(), self.width)
        return split(sources, shifts, self.width).cost + _DIAGONAL * len(shifts) + len(self.folds)


def blocks(linear: LinearMap, source: Layout, target: Places, slots: int) -> Iterator[tuple[int, Block]]:
    """The kernel of each ciphertext of the target. Where no term reaches one, its block has no diagonals."""
    positions = source.positions().ravel()
    for ciphertext, held in target.items():
        routes = _cheapest_routes(linear, positions, min(source.period, slots), held, slots)
        yield ciphertext, _block(routes, np.tile(held >= 0, routes.width // len(held)))


def cost(linear: LinearMap, source: Layout, target: Layout, slots: int) -> float:
    """The kernel's cost in rotations, judged by its fullest ciphertext."""
    index = target.index(slots)
    held = max(index.values(), key=lambda held: int((held >= 0).sum()))
    routes = _cheapest_routes(linear, source.positions().ravel(), min(source.period, slots), held, slots)
    return len(index) * (routes.cost() + _CIPHERTEXT)


def _cheapest_routes(linear: LinearMap, positions: Array, period: int, held: Array, slots: int) -> _Routes:
    width = max(period, len(held))
    places = np.flatnonzero(held >= 0)
    elements = linear.source.at(held[places])
    weights = linear.weight.at(held[places]) if linear.weight else np.zeros_like(elements)
    live = (elements >= 0) & (weights >= 0)
    ciphertexts, origins = np.divmod(positions[elements[live]], slots)
    goals, weights = np.broadcast_to(places[:, None], live.shape)[live], weights[live]
    squat = (width - 1) & ~(len(held) - 1)

    def routes(terms: Array | slice, goals: Array, bits: int, spreads: tuple[int, ...] = ()) -> _Routes:
        distances = (origins[terms] - goals) & (period - 1)
        folded = distances & bits
        keys = ciphertexts[terms] * width + distances - folded
        return _Routes(keys, (goals + folded) & (width - 1), weights[terms], _bits(bits) + spreads, width)

    everything = slice(None)
    options = [routes(everything, goals, squat)]
    if not len(goals):
        return options[0]
    # No result sits at a place that differs from another's in these bits alone, so their folds cannot collide.
    distances = (origins - goals) & (period - 1)
    free = _union(distances ^ distances[0]) & ~_union(places - places[0]) & ~squat
    if free:
        options.append(routes(everything, goals, squat | free))
    if linear.weight is None and elements.shape[1] == 1:
        wishes = np.full(len(held), _NO_WISH)
        wishes[places] = elements[:, 0]
        copied = _copied_bits(wishes, period)
        if copied:
            # Spreading may start from any of the copies: take the one that the first element can reach unmoved.
            first = int(origins[0] - (goals[0] & ~copied)) & copied
            spreads = tuple(bit if first & bit else -bit for bit in _bits(copied))
            lowest = (goals & copied) == 0
            options.append(routes(lowest, goals[lowest] | first, squat, spreads))
    return min(options, key=_Routes.cost)


def _copied_bits(wishes: Array, period: int) -> int:
    """The bits of a slot's number that make no difference to the element it wants.

    Bits from the source's period up are left out: the source repeats there already.
    """
    copied = 0
    for bit in _bits(min(period, len(wishes)) - 1):
        low, high = wishes.reshape(-1, 2, bit).transpose(1, 0, 2)
        if (high >= 0).any() and ((low == high) | (high == _NO_WISH)).all():
            copied |= bit
    return copied


def _block(routes: _Routes, wanted: Array) -> Block:
    """Fills in the diagonals. Terms that meet in one slot go to further diagonals with the same shift."""
    diagonals, tables = [np.zeros(0, np.int64)], [np.zeros((0, routes.width), np.int32)]
    keys, targets, weights = routes.keys, routes.targets, routes.weights
    while len(keys):
        present = np.bincount(keys) > 0
        rows, terms = (np.cumsum(present) - 1)[keys], np.arange(len(keys))
        winners = np.full((int(present.sum()), routes.width), -1, np.int32)
        winners[rows, targets] = terms
        diagonals.append(np.flatnonzero(present))
        tables.append(take(weights.astype(np.int32), winners, -1))
        lost = winners[rows, targets] != terms
        keys, targets, weights = keys[lost], targets[lost], weights[lost]
    sources, shifts = np.divmod(np.concatenate(diagonals), routes.width)
    return Block(sources, shifts, np.concatenate(tables), routes.folds, wanted)


def _union(numbers: Array) -> int:
    return int(np.bitwise_or.reduce(numbers))


def _bits(mask: int) -> tuple[int, ...]:
    return tuple(1 << bit for bit in reversed(range(mask.bit_length())) if mask >> bit & 1)
