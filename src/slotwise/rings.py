"""Chooses the ring degree, and among the layout search's finalists, by compiling them in order of promise."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from xdsl.dialects.func import FuncOp

from slotwise.dialects.functions import secret_values
from slotwise.dialects.secret import plain_type
from slotwise.dialects.tensor_ext import ContractOp
from slotwise.dialects.values import shape_of
from slotwise.errors import CapacityError
from slotwise.passes.lay_out.layout_search import Finalist
from slotwise.passes.manage.retyping import RingTooSmallError
from slotwise.schemes.parameters import MAX_LOG_QP

T = TypeVar("T")

_MANY_CIPHERTEXTS = 64
_ROOMY_RING = 8192
_DOUBT = 1.25  # how far an estimate may be off, beside another
_NEAR_MISS = 1.15  # of the modulus


@dataclass(frozen=True)
class Attempt(Generic[T]):
    """A finalist that fits its ring."""

    compiled: T
    ms: float  # predicted from its circuit, with the price on its traffic
    depth: int


def degrees(function: FuncOp, largest: int) -> list[int]:
    """Rings under 8192 do about as much work for each slot. A large program skips them, to compile in fewer ops."""
    secrets = secret_values(function)
    sizes = [math.prod(shape_of(plain_type(argument.type))) for argument in function.args if argument in secrets]
    contracts = (op for op in function.walk() if isinstance(op, ContractOp))
    sizes += [math.prod(op.sizes) for op in contracts if secrets.issuperset(op.factors)]
    least = min(2 * max(sizes) // _MANY_CIPHERTEXTS, _ROOMY_RING)
    return [degree for degree in MAX_LOG_QP if least <= degree <= largest]


def cheapest(
    rings: Sequence[int],
    finalists: Callable[[int], list[Finalist]],
    attempt: Callable[[Finalist, int], Attempt[T]],
    looks_further: bool,
) -> T:
    """With `looks_further`, the ring after the first that fits is tried too, if a tensor is in pieces, or a better plan
    did not fit.
    """
    best: tuple[Attempt[T], Finalist] | None = None
    refusals: list[CapacityError] = []
    for degree in rings:
        needed = min((error.bits for error in refusals if isinstance(error, RingTooSmallError)), default=0)
        if not best and MAX_LOG_QP[degree] < needed and degree < rings[-1]:
            continue
        # If the better plans did not fit the last ring, any gain is worth a try.
        refusals, bar = [], best[1].ms / (1 if refusals else _DOUBT) if best else math.inf
        candidates = [each for each in finalists(degree) if each.ms < bar]
        fitting = list(_fitting(candidates, degree, attempt, refusals))
        if best and not fitting:
            break
        if fitting:
            further = best is None and looks_further
            best = min([*([best] if best else []), *fitting], key=lambda pair: pair[0].ms)
            if not (further and (refusals or best[1].choice.longest_period > degree // 2)):
                break
        elif not any(isinstance(error, RingTooSmallError) for error in refusals):
            break
    if best is None:
        raise refusals[0]
    return best[0].compiled


def _fitting(
    finalists: list[Finalist],
    degree: int,
    attempt: Callable[[Finalist, int], Attempt[T]],
    refusals: list[CapacityError],
) -> Iterator[tuple[Attempt[T], Finalist]]:
    """Compiles the first finalist that fits, and any later one that may yet be cheaper."""
    bar, too_deep, near = math.inf, math.inf, True
    for finalist in finalists:
        hopeless = finalist.depth >= too_deep and not (finalist.is_baseline and near)
        if hopeless or finalist.ms >= bar:
            continue
        try:
            done = attempt(finalist, degree)
        except CapacityError as error:
            refusals.append(error)
            if isinstance(error, RingTooSmallError):
                too_deep, near = finalist.depth, error.bits <= _NEAR_MISS * MAX_LOG_QP[degree]
            continue
        yield done, finalist
        # A mask that the estimate missed makes it far too low.
        missed = _DOUBT ** (2 * max(done.depth - finalist.depth, 0))
        bar = min(bar, finalist.ms * missed * (1 if finalist.is_baseline else _DOUBT))
