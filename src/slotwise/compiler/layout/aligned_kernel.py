"""The aligned kernel, for a sum of products of two secret tensors.

Both operands are brought to one layout of the iteration space and multiplied slot by slot, and the products are added
across ciphertexts and folded. All three movements are linear maps; the kernel is the choice of that layout.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from slotwise.base.arrays import Shape
from slotwise.compiler.analysis.linear_map import Access, LinearMap
from slotwise.compiler.layout.op_counts import estimate_cost
from slotwise.compiler.layout.result_placement import assign_axis_bits, choose_result_layout, list_layouts_beside_terms
from slotwise.fhe.layout import Layout

_SPARSEST, _FEW = 4, 256  # A space of so many times the ciphertexts of another, and so many more, is not weighed.


def broadcast_map(access: Access) -> LinearMap:
    """Returns the map that copies an operand to every point of the iteration space that reads it."""
    return LinearMap(replace(access, kept=len(access.sizes)))


def summation_map(sizes: Shape, kept: int) -> LinearMap:
    """Returns the map that adds up the iteration space along all but its first `kept` axes."""
    return LinearMap(Access.einsum(sizes, range(len(sizes)), sizes, kept))


def choose_layouts(operands: Sequence[tuple[Access, Layout]], sizes: Shape, slots: int) -> tuple[Layout, Layout]:
    """Returns the layouts of the iteration space and of the result."""
    kept = operands[0][0].kept
    spreads = [(broadcast_map(access), source) for access, source in operands]
    summing = summation_map(sizes, kept)
    options = []
    spaces = {space: len(space.index(slots)) for space in _candidate_spaces(operands, sizes, kept)}
    for space in (space for space, size in spaces.items() if size <= _SPARSEST * min(spaces.values()) + _FEW):
        result = choose_result_layout(summing, space, slots)
        cost = sum(estimate_cost(copying, source, space, slots) for copying, source in spreads)
        options.append((cost + estimate_cost(summing, space, result, slots), space, result))
    _, space, result = min(options, key=lambda option: option[0])
    return space, result


def _candidate_spaces(operands: Sequence[tuple[Access, Layout]], sizes: Shape, kept: int) -> Iterator[Layout]:
    results = [Layout.row_major(sizes[:kept])]
    for access, source in operands:
        # An operand that spans the whole space need not move at all.
        yield from filter(None, [_span_space(access, source)])
        results += list(list_layouts_beside_terms(access, source))[:1]
    # Otherwise the summed axes go on top, where adding them up is adding ciphertexts.
    for result in dict.fromkeys(results):
        bits, digits = count(result.period.bit_length() - 1), result.digits()
        assert digits
        summed = [assign_axis_bits(np.zeros(1, np.int64), (size,), [0], bits) for size in reversed(sizes[kept:])]
        yield from filter(None, [Layout.from_lines(digits.first, [*digits.lines(), *reversed(summed)])])


def _span_space(access: Access, source: Layout) -> Layout | None:
    """Returns the space's layout in which the operand stays where it is, if it has an element for every point."""
    if source.size < math.prod(access.sizes):
        return None
    if source.most_copies == 1 and source.shape == access.sizes and access.through is None and access.is_in_order:
        return source if source.digits() else None
    elements = broadcast_map(access).source.read_term(0)
    return Layout.fit(source.locate_first(elements), source.period) if elements.min() >= 0 else None
