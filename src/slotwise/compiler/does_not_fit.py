"""The value that a stage returns, in place of its result, when it cannot hold the program.

A search reads `reason` and `bits` to decide what to try next. `refusal` is only for the user: it is raised once no
candidate is left, and nothing reads its text.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from xdsl.ir import Operation

from slotwise.errors import CapacityError
from slotwise.fhe.capabilities import DEFAULT_BACKEND, LIBRARIES
from slotwise.fhe.parameters import MAX_LOG_QP
from slotwise.fhe.target import Target


class Reason(Enum):
    """What a candidate ran out of."""

    MODULUS = auto()  # this ring's secure modulus is too small, and a larger ring's may do
    PRECISION = auto()  # the largest ring meets only a looser tolerance, which the refusal names
    ROWS = auto()  # a rotation crosses the two rows of BGV or BFV slots, so the layouts need half as many slots
    APPROXIMATION = auto()  # no polynomial keeps a function within its share of the tolerance
    LIMIT = auto()  # one that a larger ring does not lift, such as that on the plaintext modulus


@dataclass(frozen=True)
class DoesNotFit:
    """Why a candidate was turned down."""

    reason: Reason
    refusal: CapacityError
    bits: int = 0  # the least log QP that might do, or 0 if that is not known
    blamed_op: Operation | None = None  # the function whose polynomial is the cause, if one is


def suggest_backend(failure: DoesNotFit, target: Target) -> CapacityError:
    """Returns the refusal, which also points to the default backend if that has more room than the target's library."""
    error, library, default = failure.refusal, target.library, LIBRARIES[DEFAULT_BACKEND]
    advantages = []
    if target.scheme == "ckks" and default.bootstraps and not library.bootstraps:
        advantages.append("bootstraps, and so has no limit on depth")
    if (bits := MAX_LOG_QP[library.max_ring_degree]) < (default_bits := MAX_LOG_QP[default.max_ring_degree]):
        advantages.append(f"holds {default_bits} bits of modulus, where this backend holds {bits}")
    if failure.reason not in (Reason.MODULUS, Reason.PRECISION) or not advantages:
        return error
    pointer = f'Or use the default, backend="{DEFAULT_BACKEND}", which {". It also ".join(advantages)}.'
    return CapacityError(error.cause, f"{error.way_out} {pointer}", error.location)
