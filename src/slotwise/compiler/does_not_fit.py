"""The value that a stage returns, in place of its result, when it cannot hold the program.

A search reads `reason` and `bits` to decide what to try next. `refusal` is only for the user: it is raised once no
candidate is left, and nothing reads its text.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from xdsl.ir import Operation

from slotwise.errors import CapacityError


class Reason(Enum):
    """What a candidate ran out of."""

    MODULUS = auto()  # this ring's secure modulus is too small, and a larger ring's may do
    PRECISION = auto()  # the largest ring meets only a looser tolerance, which the refusal names
    ROWS = auto()  # a rotation crosses the two rows of BGV or BFV slots, so the layouts need half as many slots
    APPROXIMATION = auto()  # no polynomial keeps a function within its share of the tolerance
    TABLE = auto()  # a function of integers takes more values than a table of BGV or BFV holds
    DRIFT = auto()  # the error that the States gather over their calls passes the tolerance
    LIMIT = auto()  # one that a larger ring does not lift, such as that on the plaintext modulus


@dataclass(frozen=True)
class DoesNotFit:
    """Why a candidate was turned down."""

    reason: Reason
    refusal: CapacityError
    bits: int = 0  # the least log QP that might do, or 0 if that is not known
    blamed_op: Operation | None = None  # the function whose polynomial is the cause, if one is
    # After a drift: the part of its tolerance that each State's result might do with. For a program that is compiled
    # like another: the part of what it needs that the old parameters hold. Otherwise 0.
    share: float = 0.0
