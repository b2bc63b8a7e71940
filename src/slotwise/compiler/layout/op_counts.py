"""Counts the ops of a linear kernel from a sample of its outputs, without building it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from slotwise.base.arrays import Array, rotate_left
from slotwise.compiler.analysis.linear_map import MOST_BARE_ROTATIONS, LinearMap
from slotwise.compiler.layout.baby_giant import SEPARATE, BabyStepCost, plan_baby_giant_steps
from slotwise.compiler.layout.linear_kernel import choose_final_shifts, fill_diagonals, mark_fold_sources
from slotwise.compiler.layout.routes import Routes, find_cheapest_routes
from slotwise.fhe.layout import Layout
from slotwise.fhe.packing import repeat_period

_SAMPLED_TERMS = 1 << 14
_SAMPLED_CIPHERTEXTS = 32
_MIN_OUTPUTS = 8


@dataclass(frozen=True)
class OpCounts:
    babies: float = 0  # rotations of the inputs, which can be hoisted
    inputs: float = 0  # the ciphertexts that those rotate
    folds: float = 0
    rotations: float = 0  # all others
    diagonals: float = 0  # products with plaintexts
    additions: float = 0
    outputs: int = 0  # distinct ciphertexts
    levels: int = 0
    clean: bool = True  # whether the slots that hold no result hold zero


def estimate_op_counts(
    linear: LinearMap, source: Layout, clean: bool, target: Layout, slots: int, baby_cost: BabyStepCost = SEPARATE
) -> OpCounts:
    """Estimates the ops of the kernel from `source` to `target`.

    `clean` says whether the source's unused slots hold zero, and not junk.
    """
    outputs = list(target.index(slots).values())
    distinct = [outputs[number] for number in sorted(set(linear.find_representatives(outputs)))]
    count = min(
        len(distinct), _SAMPLED_CIPHERTEXTS, max(1, 16 * _SAMPLED_TERMS // _min_sampled_terms(linear, distinct[0]))
    )
    # Neighbours, since it is they that share rotations.
    start = (len(distinct) - count) // 2 if count < 3 else 0
    sampled, scale = distinct[start : start + count], len(distinct) / count
    routes = [_sample_routes(linear, source, held, slots, _SAMPLED_TERMS * min(count, 4) // count) for held in sampled]
    babies: set[tuple[int, int]] = set()
    folds = rotations = diagonals = additions = levels = 0
    stays_clean, lasts = len(distinct) == len(outputs), choose_final_shifts([each.diagonals for each in routes], slots)
    for each, held, last in zip(routes, sampled, lasts, strict=True):
        sources, shifts = each.diagonals
        folds, additions = folds + len(each.folds), additions + len(each.folds)
        if _needs_no_plaintext(linear, each, source, clean, slots):
            steps, additions = shifts, additions + max(len(shifts) - 1, 0)
            if len(np.unique(shifts)) < len(shifts):
                steps, rotations = 0 * shifts, rotations + int(np.count_nonzero(np.unique(shifts)))
            stays_clean &= held.min() >= 0 or (
                clean and _spills_nothing(_mark_arrivals(source, each, slots), each, held)
            )
        else:
            baby_giant = plan_baby_giant_steps(sources, (shifts - last) % slots, slots, baby_cost)
            steps, levels, diagonals = baby_giant.babies, 1, diagonals + len(shifts)
            rotations += int(np.count_nonzero(baby_giant.order)) + bool(last)
            additions += len(baby_giant.order) - 1
            if each.spreads:
                stays_clean &= _spills_nothing(np.bincount(each.targets, minlength=each.width) > 0, each, held)
            else:
                stays_clean &= all(fold >= len(held) for fold in each.folds)
        babies.update(zip(sources[steps != 0].tolist(), steps[steps != 0].tolist(), strict=True))
    inputs = len({source for source, _ in babies})
    input_scale = min(scale, len(source.index(slots)) / max(inputs, 1))
    return OpCounts(
        babies=len(babies) * input_scale,
        inputs=inputs * input_scale,
        folds=folds * scale,
        rotations=rotations * scale,
        diagonals=diagonals * scale,
        additions=additions * scale,
        outputs=len(distinct),
        levels=levels,
        clean=stays_clean,
    )


def _min_sampled_terms(linear: LinearMap, held: Array) -> int:
    return min(_MIN_OUTPUTS, len(held)) * len(linear.source.taps) + len(held)


def _sample_routes(linear: LinearMap, source: Layout, held: Array, slots: int, terms: int) -> Routes:
    places = np.flatnonzero(held >= 0)
    count = max(_MIN_OUTPUTS, terms // (len(linear.source.taps) * min(source.copies.shape[1], 4)))
    if count < len(places):
        # Steps of the golden ratio fall into no pattern that a layout could have.
        picks = (np.arange(count - 1) * 0.6180339887498949 % 1 * len(places)).astype(np.int64)
        places = places[np.unique(np.append(picks, len(places) - 1))]
    return find_cheapest_routes(linear, source, held, slots, places)


def _needs_no_plaintext(linear: LinearMap, routes: Routes, source: Layout, clean: bool, slots: int) -> bool:
    """Returns whether rotations and additions will do, with no plaintext."""
    sources, shifts = routes.diagonals
    if not len(shifts):
        return True
    if np.count_nonzero(np.unique(shifts)) > MOST_BARE_ROTATIONS or (linear.weight and linear.constants is None):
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
