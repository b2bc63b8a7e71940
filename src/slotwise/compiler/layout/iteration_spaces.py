"""Finds layouts for the iteration space of a secret times a secret, and the packings of the arguments that suit them.

A slot's number has four fields: the batch, the left factor's own outputs, the right factor's, and the terms that are
folded. The other terms count ciphertexts. Those can be *rolled*, as in Cannon's algorithm: which of them a slot takes
turns with its row and its column. Each ciphertext of a factor is then a rotation of another, and not a broadcast.

A turn that wraps around its field takes a mask, and so a level. Where slots are spare, the client packs a *halo*
instead: the factor carries on past the end of the field, as far as the turns reach.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from slotwise.base.arrays import Array, Shape, element_numbers
from slotwise.compiler.analysis.linear_map import MOST_BARE_ROTATIONS, Access
from slotwise.compiler.costs.rates import typical_rates
from slotwise.fhe.layout import Layout, power_of_two, powers_up_to

_LEVEL_COST = 1.4  # a factor on all the work
_UNEVEN_COST = 0.1  # a share, for the masks that sizes other than powers of two may need
_MAX_TILES = 12


@dataclass(frozen=True, eq=False)
class SpaceLayout:
    """A layout of the iteration space, with those of the result and of the factors that suit it."""

    layout: Layout
    result: Layout
    factors: tuple[Array | None, ...]  # a table for each factor, if one is within its limit


class _FactorSupply(NamedTuple):
    """How one factor reaches all its turns."""

    packed: int  # how many of them the client packs, or 0 for none
    halo: int  # in steps of the field that it turns along
    masked: bool
    cost: float


class _Tiling(NamedTuple):
    fields: tuple[int, int, int, int]  # the sizes of the batch, row, column and fold fields
    roll: int
    supplies: tuple[_FactorSupply, _FactorSupply]
    row_step: int  # in slots
    flipped: bool  # whether the rows are the second factor's outputs
    cost: float

    @property
    def masked(self) -> bool:
        return self.supplies[0].masked or self.supplies[1].masked


def find_space_layouts(
    factors: Sequence[Access], limits: Sequence[int], sizes: Shape, slots: int, count: int
) -> Iterator[SpaceLayout]:
    """Yields the most promising layouts.

    `limits` has the most ciphertexts for each factor, and 0 for one that is packed already.
    """
    shape, (left, right) = factors[0].shape, (set(access.shared_axes) for access in factors)
    kinds = [(axis in right) + 2 * (axis in left) for axis in range(len(shape))]
    axes = [[axis for axis, kind in enumerate(kinds) if kind in wanted] for wanted in ((0, 3), (1,), (2,))]
    extents = [math.prod(shape[axis] for axis in field_axes) for field_axes in axes]
    upright = element_numbers(shape).transpose([axis for field_axes in axes for axis in field_axes]).reshape(extents)
    terms = factors[0].terms
    for tiling in _shortlist(list(_enumerate_tilings((*extents, terms), limits, slots)), count):
        outputs = upright.swapaxes(1, 2) if tiling.flipped else upright
        points, result = _positions(tiling, outputs.shape, terms, slots)
        order, tables = np.argsort(outputs.ravel()), list[Array | None]()
        space = Layout.of(sizes, points := points.reshape(-1, terms)[order])
        for number, access in enumerate(factors):
            side = number ^ tiling.flipped
            elements = access.at(outputs.take(0, axis=2 - side).ravel()).astype(np.int32).reshape(extents[0], -1, terms)
            tables.append(_factor_table(tiling, elements, side, slots) if tiling.supplies[side].packed else None)
        yield SpaceLayout(space, Layout.of(shape, result.ravel()[order]), tuple(tables))


def _shortlist(tilings: list[_Tiling], count: int) -> list[_Tiling]:
    """Picks the tilings to try.

    What a level costs, and which result suits later ops, depends on the whole program. So each kind gets a place.
    """
    if count == 1:
        return [min(tilings, key=lambda tiling: tiling.cost * _LEVEL_COST**tiling.masked)]
    # Mirror images cost the same, unless a factor comes in a layout of its own, which may suit one side better.
    distinct = {(each.cost, *(supply.packed > 0 for supply in each.supplies)): each for each in reversed(tilings)}
    ranked = sorted(distinct.values(), key=lambda tiling: tiling.cost)
    even = [tiling for tiling in ranked if _are_powers_of_two(*tiling.fields, tiling.roll)]
    unmasked = [tiling for tiling in ranked if not tiling.masked and tiling.cost < _LEVEL_COST * ranked[0].cost]
    return list(dict.fromkeys([*ranked[: count - count // 4], *even[: count // 2], *unmasked[: count // 2]]))


def _enumerate_tilings(extents: tuple[int, ...], limits: Sequence[int], slots: int) -> Iterator[_Tiling]:
    # A factor that the client packs may leave room for a halo.
    min_slots = min(slots, math.prod(extents)) // (4 if all(limits) else 2)
    flips = (False, True) if any(limits) and (extents[1], limits[0]) != (extents[2], limits[1]) else (False,)
    for batch, rows, columns in product(*(_field_sizes(extent, slots) for extent in extents[:3])):
        for folds in _fold_sizes(extents[3], slots // (batch * rows * columns)):
            if batch * rows * columns * folds >= min_slots:
                fields = (batch, rows, columns, folds)
                tiles = [-(-extent // field) for extent, field in zip(extents, fields, strict=True)]
                for flipped in flips:
                    yield from _enumerate_rolls(fields, tiles, limits, slots, flipped)


def _enumerate_rolls(
    fields: Sequence[int], tiles: Sequence[int], limits: Sequence[int], slots: int, flipped: bool
) -> Iterator[_Tiling]:
    """Yields the ways to roll these fields, with halos where they fit."""
    batch, rows, columns, folds = fields = (fields[0], fields[1 + flipped], fields[2 - flipped], fields[3])
    outputs, folding = math.prod(tiles[:3]), math.log2(folds) if _are_powers_of_two(folds) else folds - 1
    in_bits, rates = _are_powers_of_two(columns, folds), typical_rates()
    for roll in _field_sizes(tiles[3], slots, 2):
        rounds = -(-tiles[3] // roll)
        work = outputs * (rates.product * rounds * roll + 1 + folding + rates.ciphertext)
        # The left factor turns along the columns, and the right one along the rows.
        first, second = ((tiles[0] * tiles[1 + number] * rounds, limits[number]) for number in (flipped, not flipped))
        for left in _list_supplies(roll, columns, *first, in_bits, in_bits and batch * rows == 1):
            step = batch * (columns + left.halo) * folds
            for right in _list_supplies(roll, rows, *second, _are_powers_of_two(step), _are_powers_of_two(rows)):
                wraps = right.packed < roll and not (right.masked or right.halo)
                row_step = power_of_two(step) if wraps else step
                if row_step * (rows + right.halo) <= slots:
                    is_uneven = not _are_powers_of_two(*fields, roll)
                    cost = (work + left.cost + right.cost) * (1 + _UNEVEN_COST * is_uneven)
                    yield _Tiling(fields, roll, (left, right), row_step, flipped, cost)
                    break


def _list_supplies(roll: int, along: int, groups: int, limit: int, in_bits: bool, wraps: bool) -> list[_FactorSupply]:
    """Returns the ways to supply `groups` ciphertexts of `roll` turns each, the best first.

    A field is `in_bits` if folds can copy an element along it, and `wraps` if it can span a whole period.
    """
    packed, rates = min(roll, limit // groups), typical_rates()
    cost = groups * (rates.ciphertext * packed + roll - packed)
    if packed == roll or (packed and wraps and along % roll == 0):
        return [_FactorSupply(packed, 0, False, cost)]
    supplies = [_FactorSupply(packed, -(-roll // packed) - 1, False, cost)] if packed else []
    if packed * along >= roll:
        return [*supplies, _FactorSupply(packed, 0, True, cost + groups * (roll - packed) * rates.mask)]
    first = 2 * math.sqrt(min(roll, along)) + math.log2(max(along // roll, 1)) + rates.mask
    each = min(first, 2 + rates.mask + math.log2(along / min(roll, along)))
    each = each if in_bits else max(each, 2 * math.sqrt(along))
    return [*supplies, _FactorSupply(0, 0, True, groups * roll * each)] if roll <= along or not packed else supplies


def _are_powers_of_two(*sizes: int) -> bool:
    return not any(size & (size - 1) for size in sizes)


def _field_sizes(extent: int, limit: int, tiles: int = _MAX_TILES) -> list[int]:
    """Returns powers of two, and the least sizes that hold the extent in up to so many tiles."""
    sizes = {*powers_up_to(power_of_two(extent)), *(-(-extent // count) for count in range(1, tiles + 1))}
    return sorted(size for size in sizes if size <= limit)


def _fold_sizes(terms: int, room: int) -> list[int]:
    """Returns the sizes to try for the fold field.

    A power of two folds in logarithmic time. Any other size takes a rotation for each term, so it must be small.
    """
    sizes = {*powers_up_to(power_of_two(terms)), *range(1, min(terms, MOST_BARE_ROTATIONS) + 1)}
    return sorted(size for size in sizes if size <= room)


def _slot_number(tiling: _Tiling, batch: Array, row: Array, column: Array, fold: Array | int) -> Array:
    """Returns the slot with these fields. Rows are the highest field, where a rotation wraps around by itself."""
    width = tiling.fields[2] + tiling.supplies[0].halo
    return np.asarray(row * tiling.row_step + (batch % tiling.fields[0] * width + column) * tiling.fields[3] + fold)


def _positions(tiling: _Tiling, extents: Shape, terms: int, slots: int) -> tuple[Array, Array]:
    """Returns the position of each point `[batch, row, column, term]`, and that of each output."""
    fields, roll = tiling.fields, tiling.roll
    batch, row, column, term = np.indices((*extents, terms), sparse=True)
    counts = [-(-extent // field) for extent, field in zip(extents, fields, strict=False)]
    tile = (batch // fields[0] * counts[1] + row // fields[1]) * counts[2] + column // fields[2]
    row, column, (layer, fold) = row % fields[1], column % fields[2], np.divmod(term, fields[3])
    turned = layer - layer % roll + (layer - row - column) % roll
    layers = -(-terms // (fields[3] * roll)) * roll
    first = _slot_number(tiling, batch, row, column, 0)
    return (tile * layers + turned) * slots + first + fold, tile * slots + first


def _factor_table(tiling: _Tiling, elements: Array, side: int, slots: int) -> Array:
    """Returns the factor as some turns of the space hold it. `elements[batch, output, term]` is what a term reads."""
    fields, roll, (turns, halo, *_) = tiling.fields, tiling.roll, tiling.supplies[side]
    batches, outputs, terms = elements.shape
    rounds, output_field = -(-terms // (fields[3] * roll)), fields[1 + side]
    batch, output, other, round, turn, fold = np.indices(
        (batches, outputs, fields[2 - side] + halo, rounds, turns, fields[3]), sparse=True
    )
    term = (round * roll + (turn * roll // turns + output % output_field + other) % roll) * fields[3] + fold
    tile = batch // fields[0] * -(-outputs // output_field) + output // output_field
    ciphertext = (tile * rounds + round) * turns + turn
    period = power_of_two(tiling.row_step * (fields[1] + tiling.supplies[1].halo))
    table = np.full((int(ciphertext.max()) + 1, period), -1, np.int32)
    slot = _slot_number(
        tiling, batch, *((other, output % output_field) if side else (output % output_field, other)), fold
    )
    table[ciphertext, slot] = np.where(term < terms, elements[batch, output, np.minimum(term, terms - 1)], -1)
    return (np.tile(table, slots // period) if len(table) > 1 else table).ravel()
