"""Chooses the layout in which the baseline leaves the result of a linear map, given that of its source.

A compact, row-major result suits later ops best, but reaching it can take thousands of diagonals. The alternative is
to leave each result beside the elements that it is made of, strided as they are.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, count

import numpy as np

from slotwise.base.arrays import Array, Shape
from slotwise.compiler.analysis.linear_map import Access, LinearMap
from slotwise.compiler.layout.op_counts import estimate_cost
from slotwise.fhe.layout import Layout, power_of_two


def choose_result_layout(linear_map: LinearMap, source: Layout, slots: int) -> Layout:
    """Returns the cheapest of the row-major layout and those that stay beside the terms. Row-major wins a tie."""
    candidates = list_baseline_layouts(linear_map, source)
    if len(candidates) == 1:
        return candidates[0]
    return min(candidates, key=lambda target: estimate_cost(linear_map, source, target, slots))


def list_baseline_layouts(linear_map: LinearMap, source: Layout) -> list[Layout]:
    """Returns the row-major layout, those that stay beside the terms, and the source's if it has the shape."""
    layouts = [Layout.row_major(linear_map.shape), *list_layouts_beside_terms(linear_map.source, source)]
    if source.shape == linear_map.shape:
        layouts.append(source)
    return list(dict.fromkeys(layouts))


def list_layouts_beside_terms(access: Access, source: Layout) -> Iterator[Layout]:
    """Yields layouts that keep each result at the position of one of its terms.

    Axes along which the terms do not change, such as a convolution's filters, take the bits of the position that the
    sum leaves empty, or new bits above them.
    """
    anchors = _term_positions(access, source)
    if anchors is None:
        return
    shape = anchors.shape
    new = [axis for axis in range(len(shape)) if not np.diff(anchors, axis=axis).any()]
    if all(axis in new for axis in range(len(shape))):
        return  # a matrix times a vector: Halevi-Shoup gives a compact result with as few diagonals as it has rows
    anchors = anchors[tuple(slice(1) if axis in new else slice(None) for axis in range(len(shape)))]
    terms = access.at(np.array([0, access.outputs // 2, access.outputs - 1]))
    used = varying_bits(anchors)
    summed = int(np.bitwise_or.reduce([varying_bits(source.locate_first(row[row >= 0])) for row in terms]))
    top = (used | summed).bit_length()
    anchors = _lower_anchors(anchors)
    emptied = [bit for bit in range(top) if (summed & ~used) >> bit & 1]
    unused = [bit for bit in range(top) if not used >> bit & 1]
    wanted = sum((shape[axis] - 1).bit_length() for axis in new)
    for bits in (emptied, emptied[max(0, len(emptied) - wanted) :], unused, []):
        if layout := Layout.fit(assign_axis_bits(anchors, shape, new, chain(bits, count(top)))):
            yield layout


def find_anchors(access: Access, source: Layout, shared: Sequence[int]) -> Array | None:
    """Returns the position of one term of each result, as low as whole periods allow. The shared axes have size 1."""
    if len(shared) == access.kept:
        return np.zeros((1,) * len(shared), np.int64)
    if (anchors := _term_positions(access, source)) is None:
        return None
    return _lower_anchors(anchors[tuple(slice(1) if axis in shared else slice(None) for axis in range(anchors.ndim))])


def _lower_anchors(anchors: Array) -> Array:
    base = int(anchors.min())
    return np.asarray(anchors - (base & -power_of_two(int(anchors.max()) - base + 1)))


def assign_axis_bits(positions: Array, shape: Shape, axes: Sequence[int], bits: Iterator[int]) -> Array:
    """Broadcasts `positions` to `shape`, and separates the copies along `axes`. The last axis takes the first bits."""
    indices = np.indices(shape, sparse=True)
    for axis in reversed(axes):
        digits = range((shape[axis] - 1).bit_length())
        positions = positions + sum((indices[axis] >> digit & 1) << next(bits) for digit in digits)
    return np.broadcast_to(positions, shape)


def _term_positions(access: Access, source: Layout) -> Array | None:
    """Returns the position of one term of each result: the first, or in a padded window one that is never padding."""
    corners = access.at(np.array([0, access.outputs - 1]))
    for term in np.flatnonzero((corners >= 0).all(axis=0))[:1]:
        if (elements := access.read_term(term)).min() >= 0:
            return source.locate_first(elements)
    return None


def varying_bits(positions: Array) -> int:
    """Returns the bits in which the positions differ, counted from the least of them."""
    return int(np.bitwise_or.reduce(positions - positions.min(), axis=None)) if positions.size else 0
