"""Counts the ops of a linear kernel from a sample of its outputs, without building it."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from slotwise.base.arrays import Array, rotate_left, unique
from slotwise.compiler.analysis.linear_map import MOST_BARE_ROTATIONS, LinearMap
from slotwise.compiler.costs.rates import typical_rates
from slotwise.compiler.costs.sketch import KernelCounts
from slotwise.compiler.costs.work_budget import CALL
from slotwise.compiler.layout.baby_giant import SEPARATE, BabyStepCost, plan_baby_giant_steps
from slotwise.compiler.layout.linear_kernel import choose_final_shifts, fill_diagonals, mark_fold_sources
from slotwise.compiler.layout.routes import Routes, find_cheapest_routes
from slotwise.fhe.layout import Layout, SlotIndex
from slotwise.fhe.packing import repeat_period

_SAMPLED_TERMS = 1 << 14
_SAMPLED_CIPHERTEXTS = 32
_ENOUGH_DIAGONALS = 2048  # beside which the rotations that further ciphertexts may share hardly count
_COMPARED_SLOTS = 64
_MIN_OUTPUTS = 8


def count_transform(sources: Array, shifts: Array, slots: int, baby_cost: BabyStepCost) -> KernelCounts:
    """Counts the ops of one ciphertext's diagonals, as if no other shared their baby steps."""
    steps = plan_baby_giant_steps(sources, shifts, slots, baby_cost)
    rotated = unique((sources * slots + steps.babies)[steps.babies != 0])
    giants, inputs = int(np.count_nonzero(steps.order)), len(unique(rotated // slots))
    return KernelCounts(len(rotated), inputs, rotations=giants, diagonals=len(shifts), outputs=1, levels=1)


def estimate_op_counts(
    linear: LinearMap, source: Layout, clean: bool, target: Layout, slots: int, baby_cost: BabyStepCost = SEPARATE
) -> KernelCounts:
    """Estimates the ops of the kernel from `source` to `target`.

    `clean` says whether the source's unused slots hold zero, and not junk.
    """
    index = target.index(slots)
    distinct = index.numbers[_find_distinct_outputs(linear, index)].tolist()
    count = _count_sampled(linear, index, len(distinct))
    # Neighbours, since it is they that share rotations.
    start = (len(distinct) - count) // 2 if count < 3 else 0
    sampled, routes = list[Array](), list[Routes]()
    for number in distinct[start : start + count]:
        if sum(len(each.diagonals[0]) for each in routes) < _ENOUGH_DIAGONALS:
            sampled.append(index[number])
            routes.append(_sample_routes(linear, source, sampled[-1], slots, _SAMPLED_TERMS * min(count, 4) // count))
    scale = len(distinct) / len(sampled)
    babies, giants = set[tuple[int, int]](), set[int]()
    folds = rotations = diagonals = additions = levels = 0
    stays_clean, lasts = len(distinct) == len(index), choose_final_shifts([each.diagonals for each in routes], slots)
    for each, held, last in zip(routes, sampled, lasts, strict=True):
        sources, shifts = each.diagonals
        folds, additions = folds + len(each.folds), additions + len(each.folds)
        if _needs_no_plaintext(linear, each, source, clean, slots):
            steps, additions = shifts, additions + max(len(shifts) - 1, 0)
            if len(unique(shifts)) < len(shifts):
                steps, rotations = 0 * shifts, rotations + int(np.count_nonzero(unique(shifts)))
                giants.update(shifts.tolist())
            stays_clean &= held.min() >= 0 or (
                clean and _spills_nothing(_mark_arrivals(source, each, slots), each, held)
            )
        else:
            baby_giant = plan_baby_giant_steps(sources, (shifts - last) % slots, slots, baby_cost)
            steps, levels, diagonals = baby_giant.babies, 1, diagonals + len(shifts)
            rotations += int(np.count_nonzero(baby_giant.order)) + bool(last)
            additions += len(baby_giant.order) - 1
            giants.update([last], ((later - step) % slots for step, later in pairwise([0, *baby_giant.order])))
            if each.spreads:
                stays_clean &= _spills_nothing(np.bincount(each.targets, minlength=each.width) > 0, each, held)
            else:
                stays_clean &= all(fold >= len(held) for fold in each.folds)
        babies.update(zip(sources[steps != 0].tolist(), steps[steps != 0].tolist(), strict=True))
    inputs = len({source for source, _ in babies})
    input_scale = min(scale, len(source.index(slots)) / max(inputs, 1))
    return KernelCounts(
        babies=len(babies) * input_scale,
        inputs=inputs * input_scale,
        folds=folds * scale,
        rotations=rotations * scale,
        diagonals=diagonals * scale,
        additions=additions * scale,
        outputs=len(distinct),
        levels=levels,
        clean=stays_clean,
        baby_shifts=frozenset(shift for _, shift in babies),
        giant_shifts=frozenset(giants - {0}),
        fold_shifts=tuple(shift % slots for shift in max((each.folds for each in routes), key=len)),
    )


def estimate_cost(linear: LinearMap, source: Layout, target: Layout, slots: int) -> float:
    """Returns the kernel's price in rotations, with that of the ciphertexts that it leaves and of a level on each."""
    rates, counts = typical_rates(), estimate_op_counts(linear, source, False, target, slots)
    return rates.price(counts) + (rates.ciphertext + rates.mask) * len(target.index(slots))


def count_estimate_work(linear: LinearMap, target: Layout, slots: int) -> int:
    """Returns about the work that `estimate_op_counts` takes, in the units of a `Budget`."""
    index = target.index(slots)
    count = _count_sampled(linear, index, len(index))
    terms = min(
        max(_SAMPLED_TERMS * min(count, 4), count * _MIN_OUTPUTS * linear.terms),
        linear.terms * target.size,
    )
    return count * (2 * CALL + 4 * index.width) + 4 * terms + len(index) * CALL // 16


def _count_sampled(linear: LinearMap, index: SlotIndex, ciphertexts: int) -> int:
    least_terms = min(_MIN_OUTPUTS, index.width) * linear.terms + index.width
    return min(ciphertexts, _SAMPLED_CIPHERTEXTS, max(1, 16 * _SAMPLED_TERMS // least_terms))


def _find_distinct_outputs(linear: LinearMap, index: SlotIndex) -> Array:
    """Returns the ciphertexts that must be computed, counted among those in use. Many are compared in a few slots."""
    rows = np.arange(len(index))
    if not linear.is_gather or len(rows) == 1:
        return rows
    places = np.arange(index.width)
    if len(rows) > _SAMPLED_CIPHERTEXTS:
        places = _scatter(np.flatnonzero(index[int(index.numbers[0])] >= 0), _COMPARED_SLOTS)
    return unique(np.array(linear.find_representatives(index.sample(rows, places))))


def _scatter(places: Array, count: int) -> Array:
    """Returns so many of the places, the first and the last among them."""
    if count >= len(places):
        return places
    # Steps of the golden ratio fall into no pattern that a layout could have.
    picks = (np.arange(count - 1) * 0.6180339887498949 % 1 * len(places)).astype(np.int64)
    return np.asarray(places[unique(np.append(picks, len(places) - 1))])


def _sample_routes(linear: LinearMap, source: Layout, held: Array, slots: int, terms: int) -> Routes:
    count = max(_MIN_OUTPUTS, terms // (linear.terms * min(source.most_copies, 4)))
    return find_cheapest_routes(linear, source, held, slots, _scatter(np.flatnonzero(held >= 0), count))


def _needs_no_plaintext(linear: LinearMap, routes: Routes, source: Layout, clean: bool, slots: int) -> bool:
    """Returns whether rotations and additions will do, with no plaintext."""
    sources, shifts = routes.diagonals
    if not len(shifts):
        return True
    if np.count_nonzero(unique(shifts)) > MOST_BARE_ROTATIONS or (linear.weight and linear.constants is None):
        return False
    wanted = np.zeros(routes.width, bool)
    wanted[routes.goals] = True
    if linear.constants is not None and fill_diagonals(routes, wanted).integer_weights(linear.constants) is None:
        return False
    reach, index = np.flatnonzero(mark_fold_sources(wanted, routes.folds)), source.index(slots)
    if not clean:
        return len(reach) * len(shifts) <= len(routes.keys)
    pairs = zip(sources.tolist(), shifts.tolist(), strict=True)
    arrivals = sum(np.count_nonzero(index[number].take(reach + shift, mode="wrap") >= 0) for number, shift in pairs)
    return bool(arrivals <= len(routes.keys))


def _mark_arrivals(source: Layout, routes: Routes, slots: int) -> Array:
    """Marks the slots to which the rotated sources bring any element."""
    index, marks = source.index(slots), np.zeros(routes.width, bool)
    for number, shift in zip(*routes.diagonals, strict=True):
        marks |= repeat_period(rotate_left(index[number], shift) >= 0, routes.width)
    return marks


def _spills_nothing(written: Array, routes: Routes, held: Array) -> bool:
    """Returns whether the folds leave what was written only in slots that hold results."""
    return not (written & mark_fold_sources(repeat_period(held < 0, routes.width), routes.folds)).any()
