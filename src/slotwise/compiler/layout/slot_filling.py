"""Finds layouts that fill the slots, for a secret argument times a public tensor. The client packs all useful copies.

A slot's number has three fields. *Rows* count the outputs that read different elements, as a batch does. *Columns*
count the outputs that read the same ones. *Folds* count groups of terms, which are added up last. The terms of a group
are rolled along the columns, so every column meets them all within about as many diagonals as the group has terms.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from slotwise.base.arrays import Array, Shape, element_numbers
from slotwise.compiler.analysis.linear_map import Access
from slotwise.compiler.costs.rates import typical_rates
from slotwise.fhe.layout import Layout, power_of_two, powers_up_to

_MAX_TILINGS = 3
# From high bits to low. A roll wraps around for free only if no rows lie above the columns.
_FIELD_ORDERS = ("fcr", "crf", "cfr")


@dataclass(frozen=True)
class _Tiling:
    rows: int
    columns: int
    folds: int
    inputs: int  # ciphertexts for each tile of rows
    group: int
    cost: float


def list_slot_filling_layouts(access: Access, max_inputs: int, slots: int) -> Iterator[tuple[Array, Layout]]:
    """Yields pairs of a table for the source, of at most `max_inputs` ciphertexts, and a layout for the result."""
    shape, shared = access.shape, access.shared_axes
    row_axes = [axis for axis in range(len(shape)) if axis not in shared]
    outputs = (
        element_numbers(shape).transpose([*row_axes, *shared]).reshape(math.prod(shape[axis] for axis in row_axes), -1)
    )
    terms = access.terms
    tilings = _enumerate_tilings(*outputs.shape, terms, max_inputs, slots)
    for tiling in sorted(tilings, key=lambda tiling: tiling.cost)[:_MAX_TILINGS]:
        elements, seen = access.at(outputs[:, 0]), set()
        sizes = {"r": tiling.rows, "c": tiling.columns, "f": tiling.folds}
        for order in _FIELD_ORDERS:
            if (fields := "".join(name for name in order if sizes[name] > 1)) not in seen:
                seen.add(fields)
                steps = {name: math.prod(sizes[later] for later in order[at + 1 :]) for at, name in enumerate(order)}
                yield (
                    _source_table(tiling, steps, elements, slots),
                    _result_layout(tiling, steps, outputs, shape, slots),
                )


def _enumerate_tilings(rows: int, columns: int, terms: int, max_inputs: int, slots: int) -> Iterator[_Tiling]:
    rates = typical_rates()
    for tile_rows in powers_up_to(min(power_of_two(rows), slots)):
        for tile_columns in powers_up_to(min(power_of_two(columns), slots // tile_rows)):
            row_tiles, column_tiles = -(-rows // tile_rows), -(-columns // tile_columns)
            room = min(slots // (tile_rows * tile_columns), power_of_two(terms))
            for folds in {room, max(room // 2, 1)}:
                fewest = -(-terms // (folds * tile_columns))
                for inputs in {fewest, max(fewest, min(max_inputs // row_tiles, -(-terms // folds)))}:
                    if inputs * row_tiles <= max_inputs:
                        group = -(-terms // (folds * inputs))
                        copies = tile_columns // group
                        diagonals = tile_columns - (copies - 1) * (tile_columns // copies)
                        rotations = min(
                            inputs * (babies - 1) + column_tiles * (-(-diagonals // babies) - 1)
                            for babies in powers_up_to(diagonals)
                        )
                        output_cost = math.log2(folds) + rates.ciphertext + rates.diagonal * inputs * diagonals
                        cost = row_tiles * (rotations + column_tiles * output_cost + rates.ciphertext * inputs)
                        yield _Tiling(tile_rows, tile_columns, folds, inputs, group, cost)


def _source_table(tiling: _Tiling, steps: dict[str, int], elements: Array, slots: int) -> Array:
    """Returns the element that each slot of the source holds.

    `elements[row, term]` is what a term reads. A group repeats along the columns as often as it fits, evenly.
    """
    rows, terms = elements.shape
    copies = tiling.columns // tiling.group
    row, ciphertext, fold, copy, member = np.indices(
        (rows, tiling.inputs, tiling.folds, copies, tiling.group), sparse=True
    )
    term = (ciphertext * tiling.folds + fold) * tiling.group + member
    positions = (row // tiling.rows * tiling.inputs + ciphertext) * slots + row % tiling.rows * steps["r"]
    positions = positions + fold * steps["f"] + (copy * (tiling.columns // copies) + member) * steps["c"]
    width = tiling.rows * tiling.columns * tiling.folds
    table = np.full((-(-rows // tiling.rows) * tiling.inputs, slots), -1)
    table.ravel()[positions] = np.where(term < terms, elements[row, np.minimum(term, terms - 1)], -1)
    return (np.tile(table[:, :width], slots // width) if len(table) > 1 else table[:, :width]).ravel()


def _result_layout(tiling: _Tiling, steps: dict[str, int], outputs: Array, shape: Shape, slots: int) -> Layout:
    row, column = np.ogrid[: outputs.shape[0], : outputs.shape[1]]
    tile = row // tiling.rows * -(-outputs.shape[1] // tiling.columns) + column // tiling.columns
    positions = np.empty(outputs.size, np.int64)
    positions[outputs] = tile * slots + row % tiling.rows * steps["r"] + column % tiling.columns * steps["c"]
    return Layout.of(shape, positions)
