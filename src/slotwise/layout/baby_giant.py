"""Baby-step giant-step: d diagonals with about 2 sqrt(d) rotations.

A shift splits into a baby step, applied to the input, and a giant step, applied to a sum of products.
"""

import numpy as np

from slotwise.arrays import Array

# Baby steps of one ciphertext can share most of their work, and outputs share them too, so ties go their way.
_BABY_STEP = 0.7


def _cost(sources: Array, shifts: Array, radix: int) -> float:
    babies = shifts % radix
    giants = shifts - babies
    return _BABY_STEP * len(np.unique((sources * radix + babies)[babies != 0])) + len(np.unique(giants[giants != 0]))


def _radix(sources: Array, shifts: Array) -> int:
    choices = [1 << bits for bits in range(int(shifts.max(initial=0)).bit_length() + 1)]
    return min(choices, key=lambda radix: _cost(sources, shifts, radix))


def baby_steps(sources: Array, shifts: Array) -> Array:
    """The baby step of each diagonal, given the ciphertext that it reads and its shift. The rest is its giant step."""
    return shifts % _radix(sources, shifts)


def rotation_cost(sources: Array, shifts: Array) -> float:
    """What the steps cost, in rotations."""
    return _cost(sources, shifts, _radix(sources, shifts))
