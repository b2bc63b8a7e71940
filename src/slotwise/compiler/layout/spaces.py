"""Layouts of the iteration space of a secret times a secret, and the packings of the arguments that suit them.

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

from slotwise.base.arrays import Array, Shape, numbered
from slotwise.compiler.analysis.linear_map import MOST_BARE_ROTATIONS, Access
from slotwise.compiler.layout.routes import CIPHERTEXT_COST
from slotwise.fhe.layout import Layout, power_of_two, powers_up_to

_PRODUCT_COST, _MASK_COST = 0.25, 0.6  # in rotations
_LEVEL_COST = 1.4  # a factor on all the work
_UNEVEN_COST = 0.1  # a share, for the masks that sizes other than powers of two may need
_MOST_TILES = 12


@dataclass(frozen=True, eq=False)
class Space:
    layout: Layout
    result: Layout
    factors: tuple[Array | None, ...]  # a table for each factor, if one is within its limit


class _Feed(NamedTuple):
    """How one factor reaches all its turns."""

    given: int  # how many of them the client packs, or 0 for none
    halo: int  # in steps of the field that it turns along
    masked: bool
    cost: float


class _Tiling(NamedTuple):
    fields: tuple[int, int, int, int]  # the sizes of the batch, row, column and fold fields
    roll: int
    feeds: tuple[_Feed, _Feed]
    row_step: int  # in slots
    flipped: bool  # whether the rows are the second factor's outputs
    cost: float

    @property
    def masked(self) -> bool:
        return self.feeds[0].masked or self.feeds[1].masked


def spaces(factors: Sequence[Access], most: Sequence[int], sizes: Shape, slots: int, count: int) -> Iterator[Space]:
    """The most promising. `most` limits the ciphertexts of each factor, and is 0 for one that is packed already."""
    shape, (left, right) = factors[0].rows.shape, (set(access.shared_axes) for access in factors)
    kinds = [(axis in right) + 2 * (axis in left) for axis in range(len(shape))]
    axes = [[axis for axis, kind in enumerate(kinds) if kind in wanted] for wanted in ((0, 3), (1,), (2,))]
    extents = [math.prod(shape[axis] for axis in own) for own in axes]
    upright = numbered(shape).transpose([axis for own in axes for axis in own]).reshape(extents)
    terms = len(factors[0].taps)
    for tiling in _shortlist(list(_tilings((*extents, terms), most, slots)), count):
        outputs = upright.swapaxes(1, 2) if tiling.flipped else upright
        points, result = _positions(tiling, outputs.shape, terms, slots)
        order, tables = np.argsort(outputs.ravel()), list[Array | None]()
        for number, access in enumerate(factors):
            side = number ^ tiling.flipped
            elements = access.at(outputs.take(0, axis=2 - side).ravel()).reshape(extents[0], -1, terms)
            tables.append(_factor(tiling, elements, side, slots) if tiling.feeds[side].given else None)
        space = Layout.of(sizes, points.reshape(-1, terms)[order])
        yield Space(space, Layout.of(shape, result.ravel()[order]), tuple(tables))


def _shortlist(tilings: list[_Tiling], count: int) -> list[_Tiling]:
    """What a level costs, and which result suits later ops, depends on the whole program. So each kind gets a place."""
    if count == 1:
        return [min(tilings, key=lambda tiling: tiling.cost * _LEVEL_COST**tiling.masked)]
    # Mirror images cost the same, unless a factor comes in a layout of its own, which may suit one side better.
    distinct = {(each.cost, *(feed.given > 0 for feed in each.feeds)): each for each in reversed(tilings)}
    ranked = sorted(distinct.values(), key=lambda tiling: tiling.cost)
    even = [tiling for tiling in ranked if _is_even(*tiling.fields, tiling.roll)]
    bare = [tiling for tiling in ranked if not tiling.masked and tiling.cost < _LEVEL_COST * ranked[0].cost]
    return list(dict.fromkeys([*ranked[: count - count // 4], *even[: count // 2], *bare[: count // 2]]))


def _tilings(extents: tuple[int, ...], most: Sequence[int], slots: int) -> Iterator[_Tiling]:
    # A factor that the client packs may leave room for a halo.
    least = min(slots, math.prod(extents)) // (4 if all(most) else 2)
    flips = (False, True) if any(most) and (extents[1], most[0]) != (extents[2], most[1]) else (False,)
    for batch, rows, columns in product(*(_field_sizes(extent, slots) for extent in extents[:3])):
        for folds in _fold_sizes(extents[3], slots // (batch * rows * columns)):
            if batch * rows * columns * folds >= least:
                fields = (batch, rows, columns, folds)
                tiles = [-(-extent // field) for extent, field in zip(extents, fields, strict=True)]
                for flipped in flips:
                    yield from _rolled(fields, tiles, most, slots, flipped)


def _rolled(
    fields: Sequence[int], tiles: Sequence[int], most: Sequence[int], slots: int, flipped: bool
) -> Iterator[_Tiling]:
    """The ways to roll these fields, with halos where they fit."""
    batch, rows, columns, folds = fields = (fields[0], fields[1 + flipped], fields[2 - flipped], fields[3])
    outputs, folding = math.prod(tiles[:3]), math.log2(folds) if _is_even(folds) else folds - 1
    in_bits = _is_even(columns, folds)
    for roll in _field_sizes(tiles[3], slots, 2):
        rounds = -(-tiles[3] // roll)
        work = outputs * (_PRODUCT_COST * rounds * roll + 1 + folding + CIPHERTEXT_COST)
        # The left factor turns along the columns, and the right one along the rows.
        first, second = ((tiles[0] * tiles[1 + number] * rounds, most[number]) for number in (flipped, not flipped))
        for left in _feeds(roll, columns, *first, in_bits, in_bits and batch * rows == 1):
            step = batch * (columns + left.halo) * folds
            for right in _feeds(roll, rows, *second, _is_even(step), _is_even(rows)):
                wraps = right.given < roll and not (right.masked or right.halo)
                row_step = power_of_two(step) if wraps else step
                if row_step * (rows + right.halo) <= slots:
                    cost = (work + left.cost + right.cost) * (1 + _UNEVEN_COST * (not _is_even(*fields, roll)))
                    yield _Tiling(fields, roll, (left, right), row_step, flipped, cost)
                    break


def _feeds(roll: int, along: int, groups: int, most: int, in_bits: bool, wraps: bool) -> list[_Feed]:
    """For `groups` ciphertexts of `roll` turns each, the best first.

    A field is `in_bits` if folds can copy an element along it, and `wraps` if it can span a whole period.
    """
    given = min(roll, most // groups)
    cost = groups * (CIPHERTEXT_COST * given + roll - given)
    if given == roll or (given and wraps and along % roll == 0):
        return [_Feed(given, 0, False, cost)]
    feeds = [_Feed(given, -(-roll // given) - 1, False, cost)] if given else []
    if given * along >= roll:
        return [*feeds, _Feed(given, 0, True, cost + groups * (roll - given) * _MASK_COST)]
    first = 2 * math.sqrt(min(roll, along)) + math.log2(max(along // roll, 1)) + _MASK_COST
    each = min(first, 2 + _MASK_COST + math.log2(along / min(roll, along)))
    each = each if in_bits else max(each, 2 * math.sqrt(along))
    return [*feeds, _Feed(0, 0, True, groups * roll * each)] if roll <= along or not given else feeds


def _is_even(*sizes: int) -> bool:
    return not any(size & (size - 1) for size in sizes)


def _field_sizes(extent: int, most: int, tiles: int = _MOST_TILES) -> list[int]:
    """Powers of two, and the least sizes that hold the extent in up to so many tiles."""
    sizes = {*powers_up_to(power_of_two(extent)), *(-(-extent // count) for count in range(1, tiles + 1))}
    return sorted(size for size in sizes if size <= most)


def _fold_sizes(terms: int, room: int) -> list[int]:
    """A power of two folds in logarithmic time. Any other size takes a rotation for each term, so it must be small."""
    sizes = {*powers_up_to(power_of_two(terms)), *range(1, min(terms, MOST_BARE_ROTATIONS) + 1)}
    return sorted(size for size in sizes if size <= room)


def _slot(tiling: _Tiling, batch: Array, row: Array, column: Array, fold: Array | int) -> Array:
    """Rows are the highest field, where a rotation wraps around by itself."""
    width = tiling.fields[2] + tiling.feeds[0].halo
    return np.asarray(row * tiling.row_step + (batch % tiling.fields[0] * width + column) * tiling.fields[3] + fold)


def _positions(tiling: _Tiling, extents: Shape, terms: int, slots: int) -> tuple[Array, Array]:
    """Of each point `[batch, row, column, term]`, and of each output."""
    fields, roll = tiling.fields, tiling.roll
    batch, row, column, term = np.indices((*extents, terms), sparse=True)
    counts = [-(-extent // field) for extent, field in zip(extents, fields, strict=False)]
    tile = (batch // fields[0] * counts[1] + row // fields[1]) * counts[2] + column // fields[2]
    row, column, (layer, fold) = row % fields[1], column % fields[2], np.divmod(term, fields[3])
    turned = layer - layer % roll + (layer - row - column) % roll
    layers = -(-terms // (fields[3] * roll)) * roll
    first = _slot(tiling, batch, row, column, 0)
    return (tile * layers + turned) * slots + first + fold, tile * slots + first


def _factor(tiling: _Tiling, elements: Array, side: int, slots: int) -> Array:
    """The factor as some turns of the space hold it. `elements[batch, output, term]` is what a term reads."""
    fields, roll, (turns, halo, *_) = tiling.fields, tiling.roll, tiling.feeds[side]
    batches, outputs, terms = elements.shape
    rounds, own = -(-terms // (fields[3] * roll)), fields[1 + side]
    batch, output, other, round, turn, fold = np.indices(
        (batches, outputs, fields[2 - side] + halo, rounds, turns, fields[3]), sparse=True
    )
    term = (round * roll + (turn * roll // turns + output % own + other) % roll) * fields[3] + fold
    ciphertext = ((batch // fields[0] * -(-outputs // own) + output // own) * rounds + round) * turns + turn
    period = power_of_two(tiling.row_step * (fields[1] + tiling.feeds[1].halo))
    table = np.full((int(ciphertext.max()) + 1, period), -1)
    slot = _slot(tiling, batch, *((other, output % own) if side else (output % own, other)), fold)
    table[ciphertext, slot] = np.where(term < terms, elements[batch, output, np.minimum(term, terms - 1)], -1)
    return (np.tile(table, slots // period) if len(table) > 1 else table).ravel()
