"""The linear kernel: takes a public linear map between two layouts, and gives its diagonals and then its folds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from slotwise.base.arrays import Array, rotate_left
from slotwise.compiler.analysis.linear_map import MAX_INTEGER_WEIGHT, MOST_BARE_ROTATIONS, LinearMap
from slotwise.compiler.layout.baby_giant import plan_baby_giant_steps
from slotwise.compiler.layout.routes import Routes, find_cheapest_routes
from slotwise.fhe.layout import Layout, Places


@dataclass(frozen=True, eq=False)
class OutputKernel:
    """The kernel of one output ciphertext: `sum(weights[d] * rotate(x[sources[d]], shifts[d]))`, then the folds.

    `table[d, slot]` is the number of the weight in that slot of diagonal `d`, or -1 for zero. It is one period wide,
    like `wanted`, which marks the slots that hold results.
    """

    sources: Array
    shifts: Array
    table: Array
    folds: tuple[int, ...]
    wanted: Array

    def needs_masks(self, supports: Mapping[int, Array]) -> bool:
        """Returns whether whole ciphertexts in place of diagonals of ones would let junk reach a result.

        `supports` marks the slots of each source ciphertext that may be other than zero.
        """
        reach = mark_fold_sources(self.wanted, self.folds)
        return any(
            (rotate_left(supports[source], shift).reshape(-1, len(reach)) & reach & (row < 0)).any()
            for source, shift, row in zip(self.sources.tolist(), self.shifts.tolist(), self.table, strict=True)
        )

    def integer_weights(self, weights: Array) -> list[int] | None:
        """Returns the weight of each diagonal, if each has just one, and it is a small integer.

        That product takes no level.
        """
        factors = weights.ravel()[self.table.max(axis=1, initial=0)].astype(float)
        if (np.abs(factors) > MAX_INTEGER_WEIGHT).any() or (factors % 1).any():
            return None
        alike = ((weights.ravel()[self.table] == factors[:, None]) | (self.table < 0)).all()
        return [int(factor) for factor in factors] if alike else None


def mark_fold_sources(wanted: Array, folds: Sequence[int]) -> Array:
    """Marks the slots that the folds add into a wanted one."""
    for shift in folds:
        wanted = wanted | rotate_left(wanted, -shift)
    return wanted


def build_kernels(
    linear: LinearMap, source: Layout, target: Places, slots: int
) -> Iterator[tuple[OutputKernel, list[int]]]:
    """Yields each distinct kernel, with the ciphertexts of the target that it gives.

    They come one at a time, since their tables are large. Where no term reaches one, its kernel has no diagonals.
    """
    numbers, shared = list(target), dict[int, list[int]]()
    representatives = linear.find_representatives(target.values()) if linear.is_gather else range(len(numbers))
    for number, at in zip(numbers, representatives, strict=True):
        shared.setdefault(numbers[at], []).append(number)
    for number, alike in shared.items():
        held = target[number]
        yield fill_diagonals(find_cheapest_routes(linear, source, held, slots), held >= 0), alike


def add_final_shifts(
    kernels: Iterator[tuple[OutputKernel, list[int]]], slots: int
) -> Iterator[tuple[OutputKernel, list[int], int]]:
    """Yields the kernels, each with the rotation to do last. Only if all are small can that be other than 0."""
    first = []
    for pair in kernels:
        first.append(pair)
        if len(pair[0].shifts) > MOST_BARE_ROTATIONS:
            break
    lasts = choose_final_shifts([(kernel.sources, kernel.shifts) for kernel, _ in first], slots)
    while first:
        yield *first.pop(0), lasts.pop(0)
    yield from ((*pair, 0) for pair in kernels)


def choose_final_shifts(outputs: Sequence[tuple[Array, Array]], slots: int) -> list[int]:
    """Returns a rotation to do last for each output ciphertext, if the rest of their shifts are then mostly the same.

    Each of the `outputs` has the sources and the shifts of its diagonals.

    Shifting the rows of a matrix by `k` takes the diagonals `k` and `k - width`. For many `k`, it is cheaper to rotate
    by `-width` once, and each masked sum by its `k`.
    """
    firsts = [int(shifts.min()) if len(shifts) else 0 for _, shifts in outputs]
    if len(outputs) < 3 or max(len(shifts) for _, shifts in outputs) > MOST_BARE_ROTATIONS:
        return [0] * len(outputs)

    def count_rotations(lasts: list[int]) -> int:
        babies: set[tuple[int, int]] = set()
        giants = np.count_nonzero(lasts)
        for (sources, shifts), last in zip(outputs, lasts, strict=True):
            steps = plan_baby_giant_steps(sources, (shifts - last) % slots, slots)
            is_rotated = steps.babies != 0
            babies.update(zip(sources[is_rotated].tolist(), steps.babies[is_rotated].tolist(), strict=True))
            giants += np.count_nonzero(steps.order)
        return len(babies) + int(giants)

    return min([0] * len(outputs), firsts, key=count_rotations)


def fill_diagonals(routes: Routes, wanted: Array) -> OutputKernel:
    """Fills in the diagonals. Terms that meet in one slot go to further diagonals with the same shift."""
    diagonals, tables = list[Array](), list[Array]()
    keys, targets, weights = routes.keys, routes.targets, routes.weights
    while len(keys):
        present = np.bincount(keys - (least := keys.min())) > 0
        rows, terms = (np.cumsum(present) - 1)[keys - least], np.arange(len(keys))
        winners = np.full((int(present.sum()), routes.width), -1, np.int32)
        winners[rows, targets] = terms
        diagonals.append(np.flatnonzero(present) + least)
        lost = winners[rows, targets] != terms
        winners[rows[~lost], targets[~lost]] = weights[~lost]
        tables.append(winners)
        keys, targets, weights = keys[lost], targets[lost], weights[lost]
    sources, shifts = np.divmod(np.concatenate([np.zeros(0, np.int64), *diagonals]), routes.width)
    table = tables[0] if len(tables) == 1 else np.concatenate([np.zeros((0, routes.width), np.int32), *tables])
    return OutputKernel(sources, shifts, table, routes.folds, np.tile(wanted, routes.width // len(wanted)))
