"""Layouts of the iteration space of a secret times a secret, and the packings of the arguments that suit them.

A slot's number has four fields: the batch, the left factor's own outputs, the right factor's, and the terms that are
folded. The other terms count ciphertexts. Those can be *rolled*, as in Cannon's algorithm: which of them a slot takes
turns with its row and its column. Each ciphertext of a factor is then a rotation of another, and not a broadcast.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from slotwise.arrays import Array, Shape, numbered
from slotwise.layout.dense import powers_up_to
from slotwise.layout.layout import Layout, power_of_two
from slotwise.layout.linear_map import Access

_PRODUCT_COST, _CIPHERTEXT_COST, _MASK_COST = 0.25, 2.0, 0.6  # in rotations
_UNEVEN_COST = 0.1  # a share, for the masks that sizes other than powers of two may need


@dataclass(frozen=True, eq=False)
class Space:
    layout: Layout
    result: Layout
    factors: tuple[Array | None, ...]  # a table for each factor, if one is within its limit


@dataclass(frozen=True)
class _Tiling:
    fields: tuple[int, int, int, int]  # the sizes of the batch, row, column and fold fields
    roll: int
    given: tuple[int, int]  # how many of the `roll` turns of each factor the client packs, or 0 for none
    cost: float


def spaces(factors: Sequence[Access], most: Sequence[int], sizes: Shape, slots: int, count: int) -> Iterator[Space]:
    """The most promising. `most` limits the ciphertexts of each factor, and is 0 for one that is packed already."""
    shape, (left, right) = factors[0].rows.shape, (set(access.shared_axes) for access in factors)
    kinds = [(axis in right) + 2 * (axis in left) for axis in range(len(shape))]
    axes = [[axis for axis, kind in enumerate(kinds) if kind in wanted] for wanted in ((0, 3), (1,), (2,))]
    extents = [math.prod(shape[axis] for axis in own) for own in axes]
    outputs = numbered(shape).transpose([axis for own in axes for axis in own]).reshape(extents)
    terms = len(factors[0].taps)
    ranked = sorted(_tilings((*extents, terms), most, slots), key=lambda tiling: tiling.cost)
    # The best that has only powers of two is the least likely to need a mask, and so a level.
    even = [tiling for tiling in ranked if _is_even(tiling.fields, tiling.roll)][: count // 2]
    for tiling in dict.fromkeys([*ranked[: count - len(even) // 2], *even]):
        points, result = _positions(tiling, outputs.shape, terms, slots)
        order = np.argsort(outputs.ravel())
        tables = tuple(
            _factor(tiling, access.at(own).reshape(extents[0], -1, terms), side, slots) if tiling.given[side] else None
            for side, (access, own) in enumerate(
                zip(factors, (outputs[:, :, 0].ravel(), outputs[:, 0].ravel()), strict=True)
            )
        )
        yield Space(Layout.of(sizes, points.reshape(-1, terms)[order]), Layout.of(shape, result.ravel()[order]), tables)


def _tilings(extents: tuple[int, ...], most: Sequence[int], slots: int) -> Iterator[_Tiling]:
    padded = [*map(power_of_two, extents)]
    for batch, rows, columns in product(*(_field_sizes(extent, slots) for extent in extents[:3])):
        folds = min(power_of_two(slots // (batch * rows * columns) + 1) // 2, padded[3])
        if not folds or batch * rows * columns * folds < min(slots, math.prod(extents)) // 2:
            continue
        fields = (batch, rows, columns, folds)
        tiles = [-(-extent // field) for extent, field in zip(extents, fields, strict=True)]
        for roll in _field_sizes(tiles[3], max(rows, columns)):
            rounds, outputs = -(-tiles[3] // roll), math.prod(tiles[:3])
            cost = outputs * (_PRODUCT_COST * rounds * roll + 1 + math.log2(folds) + _CIPHERTEXT_COST)
            given = []
            # The left factor turns along the columns, and the right one along the rows. Only a full turn needs no mask.
            for side, along, span in ((0, columns, columns * folds), (1, rows, math.prod(fields))):
                wraps = span != slots or along % roll > 0
                groups = tiles[0] * tiles[1 + side] * rounds
                turns = min(roll, power_of_two(most[side] // groups + 1) // 2)
                given.append(turns if turns * along >= roll and most[side] >= groups else 0)
                if given[-1]:
                    cost += groups * (_CIPHERTEXT_COST * turns + (roll - turns) * (1 + _MASK_COST * wraps))
                else:
                    first = 2 * math.sqrt(min(roll, along)) + math.log2(max(along // roll, 1)) + _MASK_COST
                    cost += groups * roll * min(first, 2 + _MASK_COST + math.log2(along / min(roll, along)))
            cost *= 1 + _UNEVEN_COST * (not _is_even(fields, roll))
            yield _Tiling(fields, roll, (given[0], given[1]), cost)


def _is_even(fields: Sequence[int], roll: int) -> bool:
    return not any(size & (size - 1) for size in (*fields, roll))


def _field_sizes(extent: int, most: int) -> list[int]:
    """Powers of two, and the sizes that hold the extent in one or two tiles with no padding."""
    return sorted(size for size in {*powers_up_to(power_of_two(extent)), extent, -(-extent // 2)} if size <= most)


def _slot(fields: Sequence[int], batch: Array, row: Array, column: Array, fold: Array | int) -> Array:
    """Rows are the highest field, where a rotation wraps around by itself."""
    return np.asarray(
        ((row % fields[1] * fields[0] + batch % fields[0]) * fields[2] + column % fields[2]) * fields[3] + fold
    )


def _positions(tiling: _Tiling, extents: Shape, terms: int, slots: int) -> tuple[Array, Array]:
    """Of each point `[batch, row, column, term]`, and of each output."""
    fields, roll = tiling.fields, tiling.roll
    batch, row, column, term = np.indices((*extents, terms), sparse=True)
    counts = [-(-extent // field) for extent, field in zip(extents, fields, strict=False)]
    tile = (batch // fields[0] * counts[1] + row // fields[1]) * counts[2] + column // fields[2]
    layer, fold = np.divmod(term, fields[3])
    turned = layer - layer % roll + (layer - row % fields[1] - column % fields[2]) % roll
    layers = -(-terms // (fields[3] * roll)) * roll
    first = _slot(fields, batch, row, column, 0)
    return (tile * layers + turned) * slots + first + fold, tile * slots + first


def _factor(tiling: _Tiling, elements: Array, side: int, slots: int) -> Array:
    """The factor as some turns of the space hold it. `elements[batch, output, term]` is what a term reads."""
    fields, roll, turns = tiling.fields, tiling.roll, tiling.given[side]
    batches, outputs, terms = elements.shape
    rounds, own = -(-terms // (fields[3] * roll)), fields[1 + side]
    batch, output, other, round, turn, fold = np.indices(
        (batches, outputs, fields[2 - side], rounds, turns, fields[3]), sparse=True
    )
    term = (round * roll + (turn * roll // turns + output % own + other) % roll) * fields[3] + fold
    ciphertext = ((batch // fields[0] * -(-outputs // own) + output // own) * rounds + round) * turns + turn
    table = np.full((int(ciphertext.max()) + 1, power_of_two(math.prod(fields))), -1)
    slot = _slot(fields, batch, *((other, output) if side else (output, other)), fold)
    table[ciphertext, slot] = np.where(term < terms, elements[batch, output, np.minimum(term, terms - 1)], -1)
    return (np.tile(table, slots // table.shape[1]) if len(table) > 1 else table).ravel()
