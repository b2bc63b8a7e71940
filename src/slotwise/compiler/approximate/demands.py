"""Holds what the stages from `encode` on are asked for: the specs, the samples, the tolerance and the rigor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from xdsl.dialects.func import FuncOp

from slotwise.compiler.analysis.ranges import Arguments
from slotwise.compiler.analysis.rows import BatchAxis
from slotwise.compiler.approximate.spend_tolerance import Series
from slotwise.specs import Spec


class Rigor(IntEnum):
    """How much is spent so that a client without the weights is safe. A lower one is for a program that is too deep."""

    UNCHECKED = 0  # nothing: only a local call can tell a wrong result
    CHECKED = 1  # witnesses for all that the samples are trusted for, with little margin on sizes
    PROVEN = 2  # proofs in their place where those cost little


@dataclass(frozen=True)
class Demands:
    """What a function is approximated for. The specs must have bounds."""

    specs: Sequence[Spec]
    samples: Sequence[Arguments]
    tolerance: float  # the gap from which two floats are told apart
    rigor: Rigor = Rigor.UNCHECKED
    batch: Callable[[], BatchAxis] = BatchAxis
    tie_share: float | None = None  # of typical calls, that a near tie may refuse. Without one the gap alone counts.
    make_prices: Callable[[FuncOp], Callable[[Series], float]] | None = None  # predicts times for a skeleton's function
    shares: tuple[float, ...] = ()  # with States: the part of each result's tolerance that one call may use up
