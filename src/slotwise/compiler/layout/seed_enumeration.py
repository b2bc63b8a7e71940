"""Enumerates Rotom's seed layouts of a shape: every way to give the slots to its axes.

Each axis gets a power of two, and the axes come in any order.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import islice, permutations

import numpy as np

from slotwise.base.arrays import Shape
from slotwise.compiler.ir.seed_layouts import COPIES, Dim, Seed
from slotwise.fhe.layout import power_of_two

_SPREAD, _MOST_LISTED = 4, 512
_MOST_SEEDED_ELEMENTS = 1 << 16


def enumerate_seeds(shape: Shape, slots: int) -> Iterator[Seed]:
    """Yields every seed layout of the shape.

    Axes are padded to powers of two, and a tensor smaller than a ciphertext is repeated. Row-major comes first.
    """
    padded = tuple(map(power_of_two, shape))
    filled = min(slots, math.prod(padded))
    copies = [Dim(COPIES, slots // filled)] if filled < slots else []
    for extents in _enumerate_extents(padded, filled):
        pairs = list(enumerate(zip(padded, extents, strict=True)))
        outer = [Dim(axis, size // extent, extent) for axis, (size, extent) in pairs if extent < size]
        for inner in permutations(Dim(axis, extent) for axis, (_, extent) in pairs if extent > 1):
            yield Seed((*outer, *copies, *inner), slots)


def spread_seeds(shape: Shape, slots: int) -> list[Seed]:
    """Returns a few seeds that differ widely.

    Each takes long to weigh for a large tensor. That gets the first, and if it is a matrix, the one whose tiles are the
    nearest to squares: those are transposed with the fewest diagonals.
    """
    seeds = list(islice(enumerate_seeds(shape, slots), _MOST_LISTED))
    if math.prod(shape) <= _MOST_SEEDED_ELEMENTS:
        return pick_evenly(seeds, _SPREAD)
    squarest = min(seeds, key=lambda seed: seed.dims[-1].size + slots // seed.dims[-1].size)
    return [seeds[0], squarest][: 1 + (len(shape) == 2 and min(shape) ** 2 >= slots)]


def pick_evenly(seeds: Sequence[Seed], count: int) -> list[Seed]:
    return [seeds[pick] for pick in np.unique(np.linspace(0, len(seeds) - 1, count).round().astype(int))]


def _enumerate_extents(sizes: Shape, product: int) -> Iterator[Shape]:
    if not sizes:
        yield ()
        return
    least = max(1, product // math.prod(sizes[1:]))
    for bit in range(least.bit_length() - 1, min(sizes[0], product).bit_length()):
        yield from ((1 << bit, *rest) for rest in _enumerate_extents(sizes[1:], product >> bit))
