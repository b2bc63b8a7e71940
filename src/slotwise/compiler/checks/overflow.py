"""Leaves a CKKS result enough room that, if it wraps around its modulus, the client can tell.

A coefficient that wraps garbles every slot, so a slot that must be zero shows it. Without one, a result may be equal in
all slots and so a single coefficient, which wraps to any value. The modulus is then so much larger than the result's
ceiling that a wrapped value seldom lies under it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from slotwise.checks import ZeroSlots

_SPARE_BITS = 20  # so a wrap goes unseen once in a million
_ZERO_OVER_NOISE = 16.0  # the noise model does not follow the slots outside the results


class ResultSize(NamedTuple):
    """What is known of one result or witness."""

    ceiling: float  # the client refuses a larger value
    bound: float  # a proven one, or infinity
    tolerance: float


def leave_room(size: ResultSize, zero_slots: Mapping[int, tuple[int, ...]]) -> tuple[float, list[ZeroSlots]]:
    """Returns the magnitude that the modulus must hold, and the slots to check.

    It takes the zero slots of each of the result's ciphertexts, by its number among the outputs.
    """
    count, limit = min(map(len, zero_slots.values())), min(_ZERO_OVER_NOISE * size.tolerance, size.ceiling)
    room = max(size.ceiling, limit * 2 ** (_SPARE_BITS / count)) if count else size.ceiling * 2**_SPARE_BITS
    zeros = [ZeroSlots(output, slots, limit) for output, slots in zero_slots.items() if slots]
    return min(room, size.bound), zeros if size.bound > size.ceiling else []
