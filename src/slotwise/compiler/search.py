"""Chooses the ring and the layouts, by compiling candidates in order of promise.

Layouts depend on the number of slots, and the ring on the depth that the layouts give, so neither can be chosen first.
For each ring, the layout search gives a few *finalists*, each with an estimate of its time. A finalist in a ring is a
*candidate*. Compiling one gives its true price, or a `DoesNotFit` that says what to try next.

Degrees are tried from the smallest up, and a degree whose limit is under the bits that a failure asked for is skipped.
The first that fits need not be the cheapest, so the search goes one degree further if a finalist did not fit, or if the
best has a tensor that takes several ciphertexts. It goes a second further only if that tensor still takes just two.

The work is counted against a budget. A large candidate whose estimate is well over its ring's bits fails without being
compiled. Once the budget is spent, only the first finalist of a ring is compiled, and the baseline as a last resort.

For example, at degree 4096 the fastest finalist needs a mask, and so 130 bits where the limit is 106. A slower one
needs no mask, and fits. So 8192 is tried too, where the fastest fits, and the cheaper of the two circuits is taken.
"""

from __future__ import annotations

import gc
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from slotwise.base.limits import USED_PLAINTEXT_NUMBERS, plaintexts_error
from slotwise.compiler.compiled import Compiled
from slotwise.compiler.costs.sketch import Sketch
from slotwise.compiler.costs.work_budget import CALL, Budget
from slotwise.compiler.does_not_fit import DoesNotFit, Reason
from slotwise.compiler.instrumentation import PassRecorder
from slotwise.compiler.ir.dialects.functions import secret_values
from slotwise.compiler.ir.dialects.secret import plain_type
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp
from slotwise.compiler.ir.dialects.values import shape_of
from slotwise.compiler.layout.choice import LayoutChoice, apply_layouts
from slotwise.compiler.layout.layout_search import (
    Finalist,
    choose_baseline_layouts,
    min_depth_of,
    rank_finalists,
    search_layouts,
)
from slotwise.compiler.normalize.merge_linear_maps import merge_linear_maps
from slotwise.compiler.parameters.estimates import estimate_price
from slotwise.compiler.parameters.requirements import RoughRequirement
from slotwise.errors import CapacityError
from slotwise.fhe.modulus_chain import smallest_prime_bits
from slotwise.fhe.parameters import MAX_LOG_QP, Ring
from slotwise.fhe.target import Target

_MANY_CIPHERTEXTS = 64
_ROOMY_RING = 8192
_ESTIMATE_MARGIN = 1.25  # how far an estimate may be off, beside another
_NEAR_TIE = 1.02  # which the smaller ring wins, since it asks less of the client
_NEXT_RING = 2.5  # the most that the same layouts cost there, beside this one
_WORK = 1.5e9  # for compiling all candidates: some 15 seconds
_MUCH_WORK = 1e8  # for one
# By how much the estimate of a modulus may be too large, for a candidate of at least so much work. Any other is tried.
_BITS_MARGINS = ((_MUCH_WORK, 1.1), (_MUCH_WORK / 5, 1.35))
_NOISE_PASSES = 8  # over the slots of each op
_NEAR_MISS = 1.15  # of the modulus
_DEEP = 20  # products in a row, from which bootstrapping may be cheaper even where it is not needed
_SLOW = 100  # products in a row, from which a second finalist is not worth the time that it takes to compile


@dataclass(frozen=True, eq=False)
class Candidate:
    """One choice of layouts, in one ring."""

    finalist: Finalist
    target: Target

    def apply_layouts(self) -> ModuleOp:
        """Returns a copy of the function, with a layout on each secret value."""
        copies: dict[SSAValue, SSAValue] = {}
        module = ModuleOp([function := self.finalist.function.clone(copies)])
        apply_layouts(function, self.finalist.choice.remap(copies))
        return module


@dataclass(frozen=True)
class Winner:
    """The cheapest candidate that fits, and what it compiled to."""

    candidate: Candidate
    compiled: Compiled
    price: float  # the milliseconds predicted from its circuit, with the price on its traffic


class LayoutCandidates:
    """Lists a function's finalists for any ring. Without `searches`, the only one is the baseline."""

    def __init__(self, function: FuncOp, requirement: RoughRequirement, searches: bool, recorder: PassRecorder) -> None:
        self.function, self.searches, self._requirement, self._recorder = function, searches, requirement, recorder

    def list_finalists(self, target: Target) -> list[Finalist]:
        """Returns the finalists for the target's ring, from the least estimated price up."""
        with self._recorder.time_stage("lay-out"):
            if not self.searches:
                choice = choose_baseline_layouts(self.function, target.ring.slots)
                sketch = Sketch(replace(target, ring=_shrink_ring(target.ring, choice.longest_period)))
                return [Finalist(self.function, choice, sketch, 0.0, is_baseline=True)]
            found = search_layouts(self.function, target)
            if self._merged:
                found += search_layouts(self._merged, target, with_baseline=False)
            return rank_finalists(map(self._estimate, found))

    def _estimate(self, finalist: Finalist) -> Finalist:
        """Prices the finalist again, with the primes that suit it in the ring that it needs."""
        target, period = finalist.sketch.target, finalist.choice.longest_period
        sketch = replace(finalist.sketch, target=replace(target, ring=_shrink_ring(target.ring, period)))
        price, bits = estimate_price(sketch, self._requirement, period)
        return replace(finalist, sketch=sketch, ms=price, bits=bits)

    @cached_property
    def _merged(self) -> FuncOp | None:
        """The function with adjacent linear maps merged, if it has any."""
        function = self.function.clone()
        return function if merge_linear_maps(function) else None


CompileCandidate = Callable[[Candidate], Compiled | DoesNotFit]


def find_cheapest(
    layouts: LayoutCandidates, target: Target, compile_candidate: CompileCandidate
) -> Winner | DoesNotFit:
    """Returns the cheapest candidate in the target's ring or a smaller one, or else why none fits.

    If the layouts are not searched for, the first ring that fits is taken.
    """
    *smaller, largest = _list_degrees(layouts.function, target.ring.degree)
    is_ckks, library = target.scheme == "ckks", target.library
    primes = min_depth_of(layouts.function) + 1 if is_ckks else 0
    roomy = (degree for degree in smaller if primes * smallest_prime_bits(Ring(degree)) <= MAX_LOG_QP[degree])
    tries_full = layouts.searches and (not is_ckks or library.real_ring)
    if is_ckks and library.bootstraps and primes * smallest_prime_bits(Ring(largest), primes) > MAX_LOG_QP[largest]:
        tries_full = False  # it must bootstrap, which only the standard ring can
    return _RingSearch(layouts, target, compile_candidate, tries_full).run([*roomy, largest])


def _list_degrees(function: FuncOp, largest: int) -> list[int]:
    """Returns the ring degrees that are worth a try, from the smallest up.

    Rings under 8192 do about as much work for each slot. A large program skips them, to compile in fewer ops.
    """
    secrets = secret_values(function)
    sizes = [math.prod(shape_of(plain_type(argument.type))) for argument in function.args if argument in secrets]
    contracts = (op for op in function.walk() if isinstance(op, ContractOp))
    sizes += [math.prod(op.sizes) for op in contracts if secrets.issuperset(op.factors)]
    least = min(2 * max(sizes) // _MANY_CIPHERTEXTS, _ROOMY_RING)
    return [degree for degree in MAX_LOG_QP if least <= degree <= largest]


class _RingSearch:
    """The state of one search: the best candidate so far, those tried, and why they failed at the last degree."""

    def __init__(
        self, layouts: LayoutCandidates, target: Target, compile_candidate: CompileCandidate, tries_full: bool
    ) -> None:
        self.layouts, self.target, self.compile_candidate = layouts, target, compile_candidate
        self.tries_full = tries_full  # whether full rings are candidates
        self.has_rows = target.scheme != "ckks"  # whether a full ring is two rows, which some layouts do not suit
        self.best: Winner | None = None
        self.tried: list[tuple[Ring, LayoutChoice]] = []
        self.failures: list[DoesNotFit] = []
        self.budget = Budget(_WORK)
        self.bits_ratio = 1.0  # the bits that the last failure asked for, over their estimate
        self.is_last = False  # whether no degree comes after this one

    def run(self, degrees: Sequence[int]) -> Winner | DoesNotFit:
        """Tries the degrees in turn, by the rule that the module's docstring gives."""
        further = 0  # the degrees tried after the first that fitted
        for degree in degrees:
            needed = min((each.bits for each in self.failures if each.reason is Reason.MODULUS), default=0)
            if not self.best and MAX_LOG_QP[degree] < needed and degree < degrees[-1]:
                continue
            further += self.best is not None
            self.is_last = degree == degrees[-1]
            self._try_degree(degree)
            if self.best:
                slots = Ring(degree, self.tries_full and not self.has_rows).slots
                pieces = self.best.candidate.finalist.choice.longest_period / slots
                # A tensor that the next ring holds whole may need no masks there.
                promising = (self.failures or pieces > 1) if not further else further == 1 and pieces == 2
                if self.budget.is_spent or not (self.layouts.searches and promising):
                    break
            elif not any(each.reason is Reason.MODULUS for each in self.failures):
                break
        # Any other reason tells the user more than that the ring was too small.
        return self.best or min(self.failures, key=lambda each: each.reason is Reason.MODULUS)

    def _try_degree(self, degree: int) -> None:
        """Tries the full ring of this degree, the standard one, or both."""
        # If the better plans did not fit the last ring, any gain is worth a try.
        ceiling = self.best.price / (1 if self.failures else _ESTIMATE_MARGIN) if self.best else math.inf
        self.failures = []
        listed = self._list_finalists(ring := Ring(degree, self.tries_full))
        fills_ring = ring.full and any(each.choice.longest_period > degree // 2 for each in listed)
        bootstraps = replace(self.target, ring=Ring(degree)).bootstraps
        if fills_ring and bootstraps and min(each.depth for each in listed) >= _DEEP:
            # The budget may allow only one. At this depth the full ring's noise makes its estimates too low.
            both = [*listed, *self._list_finalists(Ring(degree))]
            both.sort(key=lambda each: each.ms * (_ESTIMATE_MARGIN if each.sketch.target.ring.full else 1))
            self._try_finalists(both, ceiling)
            return
        self._try_finalists(listed, ceiling)
        # The conjugate-invariant ring is noisier, by a bit or two at each product. Only the standard one bootstraps.
        is_near = any(bootstraps or _is_near_miss(each, ring) for each in self.failures)
        has_hope = not self.failures or any(each.bits <= MAX_LOG_QP[degree] for each in self.failures)
        if fills_ring and (is_near or (self.has_rows and has_hope)):
            self._try_finalists(self._list_finalists(Ring(degree)), ceiling)

    def _list_finalists(self, ring: Ring) -> list[Finalist]:
        listed = self.layouts.list_finalists(replace(self.target, ring=ring))
        self.budget.spend(listed[0].search_work)
        return listed

    def _try_finalists(self, listed: list[Finalist], ceiling: float) -> None:
        """Compiles the first finalist that fits, and any later one that may yet be cheaper.

        One whose estimate reaches the ceiling is not compiled.
        """
        too_deep, near_miss = dict[Ring, int](), True
        for finalist in listed:
            needed_ring = finalist.sketch.target.ring
            least = (
                too_deep.get(needed_ring, math.inf)
                if finalist.sketch.target.bootstraps
                else min(too_deep.values(), default=math.inf)
            )
            hopeless = finalist.depth >= least and not (finalist.is_baseline and near_miss)
            if hopeless or finalist.ms >= ceiling or not self._is_worth_its_work(finalist, listed[0]):
                continue
            if (needed_ring, finalist.choice) in self.tried:
                continue
            self.tried.append((needed_ring, finalist.choice))
            candidate = Candidate(finalist, finalist.sketch.target)
            outcome = self._predict_failure(finalist) or self._compile(candidate)
            if isinstance(outcome, DoesNotFit):
                if outcome.reason is Reason.ROWS:
                    continue  # it says nothing of the degree, whose standard ring is tried next
                self.failures.append(outcome)
                if outcome.reason is Reason.MODULUS:
                    too_deep[needed_ring], near_miss = finalist.depth, _is_near_miss(outcome, needed_ring)
                elif finalist.depth >= _SLOW:
                    return
                continue
            price = outcome.circuit.price(candidate.target)
            is_larger = self.best and needed_ring.degree > self.best.candidate.target.ring.degree
            if not self.best or price * (_NEAR_TIE if is_larger else 1) < self.best.price:
                self.best = Winner(candidate, outcome, price)
            if outcome.depth >= _SLOW:
                return
            # A mask that the estimate missed makes it far too low.
            missed = _ESTIMATE_MARGIN ** (2 * max(outcome.depth - finalist.depth, 0))
            is_settled = finalist.is_baseline or _weigh_compilation(finalist) > _MUCH_WORK
            ceiling = min(ceiling, finalist.ms * missed * (1 if is_settled else _ESTIMATE_MARGIN))

    def _is_worth_its_work(self, finalist: Finalist, first: Finalist) -> bool:
        """Tells whether to compile a finalist. The first of a ring always is, and the baseline as a last resort."""
        if not self.best and (
            finalist is first or (self.is_last and (finalist.is_baseline or finalist.sketch.target.bootstraps))
        ):
            return True
        next_ring_is_cheaper = self.failures and not self.is_last and finalist.ms > _NEXT_RING * first.ms
        return not next_ring_is_cheaper and _weigh_compilation(finalist) < self.budget.left

    def _predict_failure(self, finalist: Finalist) -> DoesNotFit | None:
        """Returns a failure for a finalist that is far too large, or needs well over its ring's bits."""
        if finalist.sketch.count("dot", "extended_dot") * _count_slots(finalist) > USED_PLAINTEXT_NUMBERS:
            return DoesNotFit(Reason.LIMIT, plaintexts_error(USED_PLAINTEXT_NUMBERS, None))
        work = _weigh_compilation(finalist) + finalist.search_work
        margin = next((margin for least, margin in _BITS_MARGINS if work > least), math.inf)
        bits, target = finalist.bits * self.bits_ratio, finalist.sketch.target
        if self.is_last or bits <= margin * target.budget:
            return None
        refusal = CapacityError("the program needs a larger ring", "Use fewer products in a row.")
        return DoesNotFit(Reason.MODULUS, refusal, math.ceil(bits / margin))

    def _compile(self, candidate: Candidate) -> Compiled | DoesNotFit:
        finalist, outcome = candidate.finalist, self.compile_candidate(candidate)
        self.budget.spend(work := _weigh_compilation(finalist))
        if work > _MUCH_WORK:
            gc.collect()  # IR is cyclic, and the collector is paused
        if isinstance(outcome, DoesNotFit) and finalist.bits and outcome.bits:
            self.bits_ratio = max(self.bits_ratio, outcome.bits / finalist.bits)
        elif isinstance(outcome, DoesNotFit) and outcome.reason is Reason.MODULUS and not outcome.bits:
            return replace(outcome, bits=math.ceil(finalist.bits / _BITS_MARGINS[-1][1]))
        return outcome


def _shrink_ring(ring: Ring, period: int) -> Ring:
    """Returns the standard ring in place of a full one, if that has slots enough."""
    return Ring(ring.degree, ring.full and period > ring.degree // 2)


def _weigh_compilation(finalist: Finalist) -> float:
    """Returns about the work of compiling it: each op is written, and runs in the noise model."""
    passes = _NOISE_PASSES if finalist.sketch.target.scheme == "ckks" else 1
    return sum(finalist.sketch.ops.values()) * (2 * CALL + passes * _count_slots(finalist))


def _count_slots(finalist: Finalist) -> int:
    return min(finalist.choice.longest_period, finalist.sketch.target.ring.slots)


def _is_near_miss(failure: DoesNotFit, ring: Ring) -> bool:
    return failure.reason is Reason.MODULUS and failure.bits <= _NEAR_MISS * MAX_LOG_QP[ring.degree]
