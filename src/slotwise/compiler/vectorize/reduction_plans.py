"""Takes the elements or the rotations of one tensor that a reduction combines, and plans it with few rotations.

A *fold* by `s` combines a tensor with its own rotation by `s`. After folds by 6 and 3, each element has been combined
with those 3, 6 and 9 places on: k folds reach the 2^k sums of their shifts.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from slotwise.base.arrays import Array, Shape, element_numbers
from slotwise.fhe.layout import Layout, power_of_two

_MAX_SINGLE_ROTATIONS = 8  # more are cheaper as a contract, by baby and giant steps
_MAX_CONTRACTED_TERMS = 1 << 22
_MIN_SLOTS = 1024  # a vector up to this long is in one ciphertext, where it can rotate without masks


@dataclass(frozen=True, eq=False)
class Term:
    """A term of the planned reduction: the tensor is gathered, folded, gathered again, and rotated or extracted from.

    In `before`, the tensor's size stands for the neutral element, and -1 for a place that nothing reads.
    """

    at: int  # the last shift, or the row-major number of the element that is extracted
    folds: tuple[int, ...] = ()
    sign: int = 1
    before: Array | None = None
    after: Array | None = None
    is_masked: bool = False  # whether `before` leaves out elements, which takes a level


@dataclass(frozen=True)
class Plan:
    """The terms that stand for one tensor's share of a reduction, or else the weight of each shift in one contract."""

    terms: Sequence[Term] = ()
    weights: Mapping[int, int] | None = None

    @property
    def reduces(self) -> bool:
        """Whether it does anything but list the terms one by one."""
        return bool(self.weights) or any(term.folds for term in self.terms)

    def count_shared_steps(self) -> int:
        """Counts the rotations and masks before each term's last move. Terms that begin alike share them."""
        if self.weights:
            return math.ceil(2 * math.sqrt(len(self.weights)))
        folds = {(id(term.before), term.folds[: end + 1]) for term in self.terms for end in range(len(term.folds))}
        return len(folds) + len({id(term.before) for term in self.terms if term.is_masked})

    def list_last_moves(self) -> set[tuple[int, tuple[int, ...], int]]:
        """Returns a key for each different rotation that ends a term."""
        return {(id(term.before), term.folds, term.at) for term in self.terms if term.at}


def plan_extractions(shape: Shape, counts: Mapping[int, int], wanted_at: int | None) -> Plan:
    """Plans a reduction of elements, by their row-major numbers. A total that is everywhere is read at `wanted_at`."""
    return _plan_layers(counts, partial(_reduce_elements, shape, wanted_at))


def plan_rotations(shape: Shape, counts: Mapping[int, int], is_sum: bool) -> Plan:
    """Plans a reduction of rotations along the last axis."""
    plan = _plan_layers(counts, partial(_reduce_rotations, shape, is_sum))
    weights = {shift: count for shift, count in sorted(counts.items()) if count}
    is_long = np.count_nonzero(list(weights)) > _MAX_SINGLE_ROTATIONS
    if not (is_sum and is_long) or math.prod(shape) * len(weights) > _MAX_CONTRACTED_TERMS:
        return plan
    contract = Plan(weights=weights)
    return plan if plan.reduces and _count_rotations(plan.terms) <= contract.count_shared_steps() else contract


def _plan_layers(counts: Mapping[int, int], reduce_layer: Callable[[Array], list[Term]]) -> Plan:
    """Plans each layer by itself. A layer has an index once at most, and all of them with one sign."""
    reduce_once = cache(lambda layer: reduce_layer(np.array(layer)))
    terms: list[Term] = []
    for sign in (1, -1):
        for times in range(max(sign * count for count in counts.values())):
            layer = tuple(sorted(index for index, count in counts.items() if sign * count > times))
            terms += [replace(term, sign=sign * term.sign) for term in reduce_once(layer)]
    return Plan(terms)


def _count_rotations(terms: Sequence[Term]) -> int:
    plan = Plan(terms)
    return plan.count_shared_steps() + len(plan.list_last_moves())


def _reduce_elements(shape: Shape, wanted_at: int | None, indices: Array) -> list[Term]:
    """Pads each axis to a power of two, and takes the fewest folds that reach the elements. Others are masked."""
    singles, size = [Term(index) for index in indices.tolist()], math.prod(shape)
    if len(indices) < 3:
        return singles
    layout = Layout.row_major(shape)
    places, period = layout.positions().ravel(), layout.period
    found = []
    for first, folds in dict.fromkeys(_propose_folds(places[indices], tuple(map(power_of_two, shape)), size == period)):
        if len(folds) >= len(indices) - 1:
            continue
        if np.bincount(reached := (first + _sum_subsets(folds)) % period).max() > 1:
            continue  # a stride that runs past the end of its axis can reach an element twice
        before = np.full(period, -1)
        before[places] = np.arange(size)
        is_masked = np.count_nonzero(before[reached] >= 0) > len(indices)
        before[reached] = size
        before[places[indices]] = indices
        is_everywhere = len(reached) == period and _rotates_freely(shape)
        at = wanted_at if is_everywhere and wanted_at is not None and wanted_at < period else first
        found.append(Term(at, folds, before=before, is_masked=bool(is_masked)))
    return [min(found, key=lambda term: (len(term.folds), term.is_masked))] if found else singles


def _propose_folds(places: Array, padded: Shape, wraps: bool) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yields places to start from, each with folds that reach all the given ones from there, and perhaps more.

    They step by one, by the stride of the places, by that of a run that wraps around, and by a stride for each axis.
    """
    first, period = int(places[0]), math.prod(padded)
    yield first, _list_folds(places - first, 1)
    for start in (first, *([_find_start(places, period)] if wraps else [])):
        offsets = (places - start) % period
        yield start, _list_folds(offsets, _find_stride(offsets))
    axes = [axis * math.prod(padded[number + 1 :]) for number, axis in enumerate(np.unravel_index(places, padded))]
    folds = (_list_folds(axis - axis.min(), _find_stride(axis - axis.min())) for axis in axes)
    yield sum(int(axis.min()) for axis in axes), sum(folds, ())


def _list_folds(offsets: Array, stride: int) -> tuple[int, ...]:
    """Returns a shift for each bit that some offset has, counted in strides. The longest comes first."""
    bits = int(np.bitwise_or.reduce(offsets // stride))
    return tuple(stride << bit for bit in reversed(range(bits.bit_length())) if bits >> bit & 1)


def _find_stride(offsets: Array) -> int:
    return int(np.gcd.reduce(offsets)) or 1


def _find_start(places: Array, period: int) -> int:
    """Returns the place after the widest gap, of sorted places on a circle."""
    return int(places[np.diff(places, prepend=places[-1] - period).argmax()])


def _sum_subsets(shifts: Iterable[int]) -> Array:
    sums = np.zeros(1, np.int64)
    for shift in shifts:
        sums = np.concatenate([sums, sums + shift])
    return sums


def _rotates_freely(shape: Shape) -> bool:
    """Tells whether a rotation of such a tensor is sure to be one of a ciphertext, with no mask."""
    return len(shape) == 1 and shape[0] == power_of_two(shape[0]) <= _MIN_SLOTS


def _reduce_rotations(shape: Shape, is_sum: bool, shifts: Array) -> list[Term]:
    singles = [Term(shift) for shift in shifts.tolist()]
    if len(shifts) < 3:
        return singles
    plans = (singles, _reduce_turn(shape, is_sum, shifts), _reduce_run(shape, shifts))
    return min(filter(None, plans), key=_count_rotations)


def _reduce_turn(shape: Shape, is_sum: bool, shifts: Array) -> list[Term] | None:
    """Goes all the way round in even steps, and subtracts the few shifts that were not asked for."""
    length, stride = shape[-1], math.gcd(shape[-1], _find_stride(shifts - shifts[0]))
    start, count = int(shifts[0]) % stride, length // stride
    missing = sorted(set(range(start, length, stride)).difference(shifts.tolist()))
    folds = _list_folds(np.arange(0, length, stride), stride)
    if missing and (not is_sum or len(folds) + bool(start) + sum(map(bool, missing)) > 2 * math.sqrt(len(shifts))):
        return None
    before = after = None
    if not _rotates_freely(shape):
        rows = element_numbers((*shape[:-1], count, stride))
        padding = [(0, 0)] * (len(shape) - 1) + [(0, power_of_two(count) - count), (0, 0)]
        padded = np.pad(rows, padding, constant_values=rows.size)
        before = padded.reshape(*shape[:-1], -1)
        # Only the first copy of each total is read, so that no rotation has to wrap around.
        after = np.broadcast_to(element_numbers(padded.shape)[..., :1, :], rows.shape).reshape(shape)
    return [Term(start, folds, before=before, after=after), *(Term(shift, sign=-1) for shift in missing)]


def _reduce_run(shape: Shape, shifts: Array) -> list[Term] | None:
    """Splits a run of evenly spaced shifts into runs of 2^k, of which each is one more fold of a shorter one."""
    start, count = _find_start(shifts, shape[-1]), len(shifts)
    offsets = (shifts - start) % shape[-1]
    if not _rotates_freely(shape) or offsets.max() != (count - 1) * (stride := _find_stride(offsets)):
        return None
    return [
        Term((start + stride * (count & -(2 << bit))) % shape[-1], tuple(stride << each for each in range(bit)))
        for bit in range(count.bit_length())
        if count >> bit & 1
    ]
