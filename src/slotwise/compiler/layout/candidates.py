"""Lists the layouts that the search tries for a linear map's result, and for an argument that it reads."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, count

import numpy as np

from slotwise.base.arrays import Array, Shape, all_distinct, centre, take
from slotwise.compiler.analysis.linear_map import LinearMap
from slotwise.compiler.ir.seed_layouts import shortest_period
from slotwise.compiler.layout.result_placement import (
    assign_axis_bits,
    find_anchors,
    list_baseline_layouts,
    varying_bits,
)
from slotwise.compiler.layout.routes import find_cheapest_routes
from slotwise.fhe.layout import Layout, power_of_two


def max_ciphertexts(shape: Shape, slots: int) -> int:
    """Returns the most ciphertexts that an argument may take: twice what it needs."""
    return 2 * -(-math.prod(shape) // slots)


def list_standard_layouts(shape: Shape, seeded: Iterable[Layout]) -> list[Layout]:
    """Returns the row-major layouts with and without padding, and then those of some seeds."""
    return list(dict.fromkeys([Layout.row_major(shape), Layout.unpadded(shape), *seeded]))


def make_argument_layout(shape: Shape, table: Array, slots: int, reserved: Array | None = None) -> Layout | None:
    """Returns the table as a layout, if it is within the limit.

    Elements that it lacks go in unused, unreserved slots.
    """
    present = np.zeros(math.prod(shape) + 1, bool)
    present[table] = True
    if len(missing := np.flatnonzero(~present[:-1])):
        unused = np.flatnonzero(table < 0 if reserved is None else (table < 0) & ~reserved)
        if len(unused) < len(missing):
            tiled = np.tile(table, max(1, slots // len(table)))
            table = np.concatenate([tiled, np.full(-len(tiled) % slots, -1), missing])
        else:
            table = table.copy()
            table[unused[-len(missing) :]] = missing
    table = shortest_period(table, slots)
    layout = Layout.from_table(shape, table, power_of_two(len(table)))
    return layout if layout and len(layout.index(slots)) <= max_ciphertexts(shape, slots) else None


def pull_back_layout(layout: Layout, index: Array, shape: Shape, slots: int) -> Layout | None:
    """Returns the layout of a gather's source in which the gather, in the given layout, moves nothing."""
    if len(layout.index(slots)) > max_ciphertexts(shape, slots):
        return None
    held = np.concatenate(list(layout.index(slots).values()))
    return make_argument_layout(shape, take(index.ravel(), held, -1), slots, held >= 0)


def list_result_layouts(linear: LinearMap, source: Layout, slots: int) -> list[Layout]:
    """Returns layouts for the map's result: compact ones, and ones that stay beside their terms.

    Among those, the axes that share their terms try each run of the bits that are left. Folds fill the rest.
    """
    shape = linear.shape
    layouts = list_baseline_layouts(linear, source)
    shared = linear.source.shared_axes
    if (anchors := find_anchors(linear.source, source, shared)) is not None:
        used = varying_bits(anchors)
        top = max(slots.bit_length() - 1, used.bit_length())
        unused = [bit for bit in range(top) if not used >> bit & 1]
        within = sum(bit < slots.bit_length() - 1 for bit in unused)
        wanted = sum((shape[axis] - 1).bit_length() for axis in shared)
        for start in range(max(within - wanted, 0) + 1):
            positions = assign_axis_bits(anchors, shape, shared, chain(unused[start:within], count(top)))
            if all_distinct(positions):
                layouts.append(layout := Layout.of(shape, positions))
                if start == 0 and layout.period < min(source.period, slots):
                    layouts.append(replace(layout, period=min(source.period, slots)))
    return list(dict.fromkeys(layouts))


def list_layouts_with_rotated_copies(linear: LinearMap, source: Layout, target: Layout, slots: int) -> Iterator[Layout]:
    """Yields the source with rotated copies of itself, in spare slots or ciphertexts.

    Each copy stands in for some diagonals.
    """
    width = max(source.period, min(target.period, slots))
    room = max_ciphertexts(source.shape, slots) * slots // max(width, len(source.index(slots)) * min(width, slots))
    if room < 2 or (width > slots and target.period > slots and len(source.index(slots)) * slots != width):
        return
    held = next(iter(target.index(slots).values()))
    places = np.flatnonzero(held >= 0)
    period = min(source.period, slots)
    _, shifts = find_cheapest_routes(linear, source, held, slots, places[:: 1 + len(places) // 64]).diagonals
    shifts = np.unique(shifts)
    if len(shifts) < period // 2:
        shifts = np.sort(centre(shifts, period))
    source_table = source.table()
    table = np.tile(
        np.pad(source_table, (0, source.period - len(source_table)), constant_values=-1), width // source.period
    )
    for limit in sorted({room, room // 2} - {1}):
        max_parts = min(limit, len(shifts))
        divisor = max((parts for parts in range(1, max_parts + 1) if len(shifts) % parts == 0), default=1)
        for parts in sorted({max_parts, divisor} - {0, 1}):
            stacked = np.concatenate([np.roll(table, -part[0]) for part in np.array_split(shifts, parts)])
            padded = np.pad(stacked, (0, power_of_two(parts) * width - len(stacked)), constant_values=-1)
            if layout := make_argument_layout(source.shape, padded, slots):
                yield layout
