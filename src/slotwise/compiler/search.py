"""Chooses the ring, and among the layout search's finalists, by compiling them in order of promise."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from xdsl.dialects.func import FuncOp

from slotwise.compiler.ir.dialects.functions import secret_values
from slotwise.compiler.ir.dialects.secret import plain_type
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.layout.choice import Choice
from slotwise.compiler.layout.layout_search import Finalist, least_depth
from slotwise.compiler.pack.use_both_rows import AcrossRowsError
from slotwise.compiler.parameters.retyping import RingTooSmallError
from slotwise.errors import CapacityError
from slotwise.fhe.capabilities import Capabilities
from slotwise.fhe.modulus_chain import smallest_prime_bits
from slotwise.fhe.parameters import BOOTSTRAPPING_RING, MAX_LOG_QP, Ring, Scheme

T = TypeVar("T")

_MANY_CIPHERTEXTS = 64
_ROOMY_RING = 8192
_DOUBT = 1.25  # how far an estimate may be off, beside another
_NEAR_MISS = 1.15  # of the modulus
_DEEP = 20  # products in a row, from which bootstrapping may be cheaper even where it is not needed
_SLOW = 100  # products in a row, from which a second finalist is not worth the time that it takes to compile


@dataclass(frozen=True)
class Attempt(Generic[T]):
    """A finalist that fits its ring."""

    compiled: T
    ms: float  # predicted from its circuit, with the price on its traffic
    depth: int


def cheapest_ring(
    function: FuncOp,
    scheme: Scheme,
    library: Capabilities,
    searches: bool,
    finalists: Callable[[Ring], list[Finalist]],
    attempt: Callable[[Finalist, Ring], Attempt[T]],
) -> T:
    """What `attempt` made of the best finalist. Without `searches`, the first ring that fits is taken."""
    *smaller, largest = degrees(function, library.max_ring_degree)
    primes = least_depth(function) + 1 if scheme == "ckks" else 0
    roomy = (degree for degree in smaller if primes * smallest_prime_bits(Ring(degree)) <= MAX_LOG_QP[degree])
    has_rows = scheme != "ckks"
    tries_full = searches and (has_rows or library.real_ring)
    bootstraps = scheme == "ckks" and library.bootstraps
    if bootstraps and primes * smallest_prime_bits(Ring(largest), primes) > MAX_LOG_QP[largest]:
        tries_full = False
    search = RingSearch(finalists, attempt, tries_full, has_rows, searches, bootstraps)
    return search.cheapest([*roomy, largest])


def degrees(function: FuncOp, largest: int) -> list[int]:
    """Rings under 8192 do about as much work for each slot. A large program skips them, to compile in fewer ops."""
    secrets = secret_values(function)
    sizes = [math.prod(shape_of(plain_type(argument.type))) for argument in function.args if argument in secrets]
    contracts = (op for op in function.walk() if isinstance(op, ContractOp))
    sizes += [math.prod(op.sizes) for op in contracts if secrets.issuperset(op.factors)]
    least = min(2 * max(sizes) // _MANY_CIPHERTEXTS, _ROOMY_RING)
    return [degree for degree in MAX_LOG_QP if least <= degree <= largest]


@dataclass
class RingSearch(Generic[T]):
    finalists: Callable[[Ring], list[Finalist]]
    attempt: Callable[[Finalist, Ring], Attempt[T]]
    tries_full: bool  # whether full rings are candidates
    has_rows: bool  # whether a full ring is two rows, which some layouts do not suit
    looks_further: bool  # beyond the first degree that fits
    bootstraps: bool  # which only the standard ring can
    _best: tuple[Attempt[T], Finalist] | None = None
    _tried: list[tuple[Ring, Choice]] = field(default_factory=list)
    _refusals: list[CapacityError] = field(default_factory=list)  # at the last degree

    def cheapest(self, degrees: Sequence[int]) -> T:
        """A further degree is tried if a better plan did not fit the last, or a tensor was in pieces there."""
        further = 0
        for degree in degrees:
            needed = min((error.bits for error in self._refusals if isinstance(error, RingTooSmallError)), default=0)
            if not self._best and MAX_LOG_QP[degree] < needed and degree < degrees[-1]:
                continue
            further += self._best is not None
            self._try_degree(degree)
            if self._best:
                pieces = self._best[1].choice.longest_period / Ring(degree, self.tries_full and not self.has_rows).slots
                # A tensor that the next ring holds whole may need no masks there.
                promising = (self._refusals or pieces > 1) if not further else further == 1 and pieces == 2
                if not (self.looks_further and promising):
                    break
            elif not any(isinstance(error, RingTooSmallError) for error in self._refusals):
                break
        if self._best is None:
            raise min(self._refusals, key=lambda error: isinstance(error, RingTooSmallError))
        return self._best[0].compiled

    def _try_degree(self, degree: int) -> None:
        # If the better plans did not fit the last ring, any gain is worth a try.
        bar = self._best[0].ms / (1 if self._refusals else _DOUBT) if self._best else math.inf
        self._refusals = []
        every = self.finalists(ring := Ring(degree, self.tries_full))
        self._try(every, ring, bar)
        # The conjugate-invariant ring is noisier, by a bit or two at each product.
        doubtful = self.has_rows or any(_is_near_miss(error, ring) for error in self._refusals)
        if self.bootstraps and degree == BOOTSTRAPPING_RING.degree:
            doubtful = bool(self._refusals) or min(each.depth for each in every) >= _DEEP
        if ring.full and doubtful and any(each.choice.longest_period > degree // 2 for each in every):
            self._try(self.finalists(Ring(degree)), Ring(degree), bar)

    def _try(self, finalists: list[Finalist], ring: Ring, bar: float) -> None:
        """Compiles the first finalist that fits, and any later one that may yet be cheaper."""
        too_deep, near = math.inf, True
        for finalist in finalists:
            hopeless = finalist.depth >= too_deep and not (finalist.is_baseline and near)
            if hopeless or finalist.ms >= bar:
                continue
            own = Ring(ring.degree, ring.full and finalist.choice.longest_period > ring.degree // 2)
            if (own, finalist.choice) in self._tried:
                continue
            self._tried.append((own, finalist.choice))
            try:
                done = self.attempt(finalist, own)
            except AcrossRowsError:
                continue
            except CapacityError as error:
                self._refusals.append(error)
                if isinstance(error, RingTooSmallError):
                    too_deep, near = finalist.depth, _is_near_miss(error, ring)
                elif finalist.depth >= _SLOW:
                    return
                continue
            if not self._best or done.ms < self._best[0].ms:
                self._best = done, finalist
            if done.depth >= _SLOW:
                return
            # A mask that the estimate missed makes it far too low.
            missed = _DOUBT ** (2 * max(done.depth - finalist.depth, 0))
            bar = min(bar, finalist.ms * missed * (1 if finalist.is_baseline else _DOUBT))


def _is_near_miss(error: CapacityError, ring: Ring) -> bool:
    return isinstance(error, RingTooSmallError) and error.bits <= _NEAR_MISS * MAX_LOG_QP[ring.degree]
