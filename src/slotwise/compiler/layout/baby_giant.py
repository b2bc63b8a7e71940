"""Splits the shifts of d diagonals into baby steps and giant steps, which take about 2 sqrt(d) rotations.

A shift splits into a baby step, applied to the input, and a giant step, applied to a sum of products. The split is by
the digits of the shift, counted in units of the diagonals' own spacing: a transpose has them 2^k - 1 apart.
"""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from slotwise.base.arrays import Array, unique


class BabyStepCost(NamedTuple):
    """What a baby step costs, in giant steps."""

    each: float
    first: float = 0  # more, for each ciphertext that takes any


# Outputs share their baby steps, so ties go their way.
SEPARATE = BabyStepCost(0.7)
HOISTED = BabyStepCost(0.55, 0.5)  # half of it for its key
# A baby step comes before the product, where a key switch without a special prime would drown the values.
FORBIDDEN = BabyStepCost(1e9)

_MOST_GAPS = 1024  # which show the spacing of all


@dataclass(frozen=True, eq=False)
class BabyGiantSteps:
    """The rotations that reach some diagonals.

    Each diagonal's shift is its baby step plus its giant step, modulo the slot count.
    """

    babies: Array
    giants: Array
    order: list[int]  # the distinct giant steps, so that neighbours mostly differ by one amount
    cost: float  # in rotations


def plan_baby_giant_steps(
    sources: Array, shifts: Array, slots: int, baby_cost: BabyStepCost = SEPARATE
) -> BabyGiantSteps:
    """Returns the cheapest steps for diagonals that read the given ciphertexts at the given shifts."""
    ciphertexts = (sources - sources.min(initial=1 << 31)).astype(np.int64)
    return _plan_steps(ciphertexts.tobytes(), shifts.astype(np.int64).tobytes(), slots, baby_cost)


@lru_cache(256)
def _plan_steps(ciphertexts: bytes, distances: bytes, slots: int, baby_cost: BabyStepCost) -> BabyGiantSteps:
    """Does the search, with a cache. The ciphertexts of one large tensor mostly have the same diagonals."""
    sources, shifts, options = np.frombuffer(ciphertexts, np.int64), np.frombuffer(distances, np.int64), []
    for unit in dict.fromkeys([1, _odd_spacing(sources * slots + shifts)]):
        counts = shifts * pow(unit, -1, slots) % slots
        varying = int(np.bitwise_or.reduce(counts))
        for bits in (bits for bits in range(varying.bit_length() + 1) if (2 * varying + 1) >> bits & 1):
            babies = counts & ((1 << bits) - 1)
            # Each baby step needs a key of its own, while giant steps share theirs.
            if len(unique(babies)) > 8 + 2 * math.sqrt(len(shifts)):
                break
            giants = unique(counts - babies)
            baby_rotations = unique((sources * slots + babies)[babies != 0])
            cost = (
                baby_cost.each * len(baby_rotations)
                + baby_cost.first * len(unique(baby_rotations // slots))
                + np.count_nonzero(giants)
            )
            babies, order = babies * unit % slots, (giants * unit % slots).tolist()
            options.append(BabyGiantSteps(babies, (shifts - babies) % slots, order, float(cost)))
    return min(options, key=lambda steps: steps.cost)


def _odd_spacing(diagonals: Array) -> int:
    """Returns the odd part of the commonest gap between diagonals. Digits take care of the powers of two."""
    gaps = np.diff(unique(diagonals))[:_MOST_GAPS]
    gap = statistics.mode(gaps.tolist() or [1])
    return int(gap // (gap & -gap))
