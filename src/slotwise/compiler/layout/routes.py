"""Routes the terms of one output ciphertext to their slots: part of the way on diagonals, and the rest by folds.

A fold is a rotation and an addition. With no folds this is Halevi-Shoup. Folding the bits by which the source's period
exceeds the target's gives the squat kernel, and folding low bits gives the sums along rows. A fold can also spread one
element into the slots that want copies of it. Of several copies of an element, a term takes the nearest one ahead,
or in a spread layout the one that agrees with its result's slot.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from slotwise.base.arrays import Array, group_by, unique
from slotwise.compiler.analysis.linear_map import LinearMap
from slotwise.compiler.costs.rates import typical_rates
from slotwise.compiler.layout.baby_giant import plan_baby_giant_steps
from slotwise.fhe.layout import Layout

_DONT_CARE = -2  # a slot that holds no result; -1 is one that must hold zero
_MANY_COPIES = 1000
_CHUNK_SIZE = 1 << 17  # which stays in the cache


@dataclass(frozen=True, eq=False)
class Routes:
    """The way that each term of one output ciphertext takes.

    Term `t` of the output at slot `goals[t]` lands in slot `targets[t]` of the diagonal `keys[t]`.
    """

    keys: Array  # source ciphertext * width + shift
    goals: Array
    targets: Array
    weights: Array
    folds: tuple[int, ...]
    width: int
    spreads: bool = False  # whether some folds copy results, and then the routes are those of all the slots

    @cached_property
    def diagonals(self) -> tuple[Array, Array]:
        """The source ciphertext and the shift of each diagonal."""
        return np.divmod(unique(self.keys), self.width)

    def cost(self) -> float:
        sources, shifts = self.diagonals
        return (
            plan_baby_giant_steps(sources, shifts, self.width).cost
            + typical_rates().diagonal * len(shifts)
            + len(self.folds)
        )


def find_cheapest_routes(
    linear: LinearMap, source: Layout, held: Array, slots: int, only: Array | None = None
) -> Routes:
    """Returns the routes to a ciphertext that holds the outputs `held`.

    An estimate may look at `only` some of its slots.
    """
    period = min(source.period, slots)
    width, places = max(period, len(held)), np.flatnonzero(held >= 0)
    chosen = places if only is None else only
    elements, weights = linear.terms_at(held[chosen])
    live = (elements >= 0) & (weights >= 0)
    goals, weights, terms = np.broadcast_to(chosen[:, None], live.shape)[live], weights[live], elements[live]
    squat = (width - 1) & ~(len(held) - 1)

    def make_routes(origins: Array, goals: Array, weights: Array, bits: int, spreads: tuple[int, ...] = ()) -> Routes:
        distances = (origins - goals) & (period - 1)
        folded = distances & bits
        keys = origins // slots * width + distances - folded
        targets = (goals + folded) & (width - 1)
        return Routes(keys, goals, targets, weights, bits_of(bits) + spreads, width, bool(spreads))

    origins = _nearest_copies(source, terms, goals, (period - 1) & ~squat)
    options = [make_routes(origins, goals, weights, squat)]
    if not len(goals):
        return options[0]
    # No result sits at a place that differs from another's in these bits alone, so their folds cannot collide.
    if elements.shape[1] > 1 and (free := (period - 1) & ~_bitwise_or(places - places[0]) & ~squat):
        if source.most_copies > 1:
            origins = _nearest_copies(source, terms, goals, (period - 1) & ~squat & ~free)
        keys = unique(origins // slots * width + ((origins - goals) & (period - 1) & ~squat))
        options += [make_routes(origins, goals, weights, squat | bits) for bits in _choose_fold_bits(keys, free)]
    if elements.shape[1] > 1 and (shared := source.copied_bits & _bitwise_or(places - places[0])):
        options.append(make_routes(source.locate_first(terms) + ((goals - places[0]) & shared), goals, weights, squat))
    if linear.weight is None and elements.shape[1] == 1:
        wanted = np.full(len(held), _DONT_CARE)
        wanted[places] = linear.source.at(held[places])[:, 0]
        if copied := _copied_bits(wanted, period):
            # Spreading may start from any of the copies: take the one that the first element can reach unmoved.
            lowest = places[((places & copied) == 0) & (wanted[places] >= 0)]
            first = int(source.locate(wanted[lowest[:1]])[0, 0] - lowest[0]) & copied
            spreads = tuple(bit if first & bit else -bit for bit in bits_of(copied))
            origins = _nearest_copies(source, wanted[lowest], lowest | first, (period - 1) & ~squat)
            options.append(make_routes(origins, lowest | first, np.zeros_like(lowest), squat, spreads))
    return min(options, key=Routes.cost) if len(options) > 1 else options[0]


def bits_of(mask: int) -> tuple[int, ...]:
    """Returns the powers of two that add up to the mask, from the largest down."""
    return tuple(1 << bit for bit in reversed(range(mask.bit_length())) if mask >> bit & 1)


def _nearest_copies(source: Layout, elements: Array, goals: Array, unfolded: int) -> Array:
    """Returns, for each term, the position of the copy that its diagonal has to shift the least."""
    if source.most_copies == 1 or not len(elements):
        return source.locate_first(elements)
    if source.most_copies > _MANY_COPIES and not unfolded & (unfolded + 1):
        return _search_copies(source, elements, goals & unfolded, unfolded)
    step, parts = max(1, _CHUNK_SIZE // source.most_copies), []
    for start in range(0, len(elements), step):
        each = source.locate(elements[start : start + step])
        best = ((each - goals[start : start + step, None]) & unfolded).argmin(axis=1)
        parts.append(each[np.arange(len(each)), best])
    return np.concatenate(parts)


def _search_copies(source: Layout, elements: Array, goals: Array, low_bits: int) -> Array:
    """Does what `_nearest_copies` does by binary search, for elements that have too many copies to compare."""
    nearest = np.empty(len(elements), np.int64)
    for terms in group_by(elements):
        (copies,) = source.locate(elements[terms[:1]])
        copies = copies[np.argsort(copies & low_bits, stable=True)]
        nearest[terms] = copies[np.searchsorted(copies & low_bits, goals[terms]) % len(copies)]
    return nearest


def _choose_fold_bits(keys: Array, free: int) -> set[int]:
    """Returns sets of bits to fold: all that vary among the diagonals, and those of them that pay for their fold."""

    def estimate_cost(bits: int) -> float:
        count = len(unique(keys & ~bits))
        return 2 * math.sqrt(count) + typical_rates().diagonal * count + bits.bit_count()

    varying = kept = free & _bitwise_or(keys ^ keys[0])
    best = estimate_cost(kept)
    for bit in bits_of(varying):
        if (without := estimate_cost(kept & ~bit)) < best - 0.5:
            kept, best = kept & ~bit, without
    return {varying, kept} - {0}


def _copied_bits(wanted: Array, period: int) -> int:
    """Returns the bits of a slot's number that make no difference to the element it wants.

    Bits from the source's period up are left out: the source repeats there already.
    """
    copied, first = 0, int((wanted >= 0).argmax())
    for bit in bits_of(min(period, len(wanted)) - 1):
        if wanted[first ^ bit] not in (wanted[first], _DONT_CARE):
            continue  # one pair settles most bits
        low, high = wanted.reshape(-1, 2, bit).transpose(1, 0, 2)
        if (high >= 0).any() and ((low == high) | (high == _DONT_CARE)).all():
            copied |= bit
    return copied


def _bitwise_or(numbers: Array) -> int:
    return int(np.bitwise_or.reduce(numbers))
