"""Counts what a circuit will do before it is written, so that it can be priced as the finished one is.

A sketch knows no levels, only *steps*, as `parameters/schedule.py` numbers them: step `2 * d - 1` holds the factors of
the products at depth `d`, and step `2 * d` those products. Given a level for each step, it becomes a `Tally`.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from slotwise.base.arrays import Array
from slotwise.compiler.analysis.linear_map import MAX_INTEGER_WEIGHT
from slotwise.compiler.costs.tally import Tally
from slotwise.executable import RELINEARIZATION, CiphertextState
from slotwise.fhe.approximant import Stage
from slotwise.fhe.costs import KEY_SWITCH
from slotwise.fhe.polynomial_evaluation import evaluate_polynomial
from slotwise.fhe.target import Target

_LARGEST_SPARE_KEY = 1 << 18  # in words


@dataclass(frozen=True)
class KernelCounts:
    """The ops of one linear kernel."""

    babies: float = 0  # rotations of the inputs, which can be hoisted
    inputs: float = 0  # the ciphertexts that those rotate
    folds: float = 0
    rotations: float = 0  # all others
    diagonals: float = 0  # products with plaintexts
    additions: float = 0
    outputs: int = 0  # distinct ciphertexts
    levels: int = 0
    clean: bool = True  # whether the slots that hold no result hold zero
    baby_shifts: frozenset[int] = frozenset()
    giant_shifts: frozenset[int] = frozenset()
    fold_shifts: tuple[int, ...] = ()


def folds_by_four(ring_degree: int, level: int) -> bool:
    """Tells whether two folds are merged at this level. That takes three keys for two, so only where keys are small."""
    return ring_degree * (level + 1) * (level + 2) <= _LARGEST_SPARE_KEY


@dataclass
class Sketch:
    """The ops of a circuit or of a part of one. They have the names of the table of costs, or else these.

    - `extended_dot`: a `dot` modulo the special primes too.
    - `fold`: a rotation that is added to what it rotates.
    - `level`: one ciphertext that spends one, which is what bootstraps are paid for.
    - `read`: an input that the server keeps.
    """

    target: Target
    ops: dict[tuple[str, int], float] = field(default_factory=lambda: defaultdict(float))  # by name and step
    shifts: set[tuple[int, int]] = field(default_factory=set)  # each with its step
    fold_shifts: set[tuple[int, tuple[int, ...]]] = field(default_factory=set)
    squares: set[int] = field(default_factory=set)  # the depths with a product of two ciphertexts
    sum_bits: dict[int, float] = field(default_factory=dict)  # of the terms in the longest sum, by depth

    @staticmethod
    def join(target: Target, parts: Iterable[Sketch]) -> Sketch:
        whole = Sketch(target)
        for part in parts:
            for key, times in part.ops.items():
                whole.ops[key] += times
            whole.shifts |= part.shifts
            whole.fold_shifts |= part.fold_shifts
            whole.squares |= part.squares
            whole.sum_bits |= {depth: max(bits, whole.sum_bits.get(depth, 0)) for depth, bits in part.sum_bits.items()}
        return whole

    @property
    def depth(self) -> int:
        return max((step for _, step in self.ops), default=0) // 2

    def count(self, *names: str) -> float:
        return sum(times for (name, _), times in self.ops.items() if name in names)

    def add(self, name: str, depth: int, times: float) -> None:
        """Adds an op on ciphertexts that have had so many products."""
        self.ops[name, max(2 * depth, 1)] += times

    def add_inputs(self, times: float, is_kept: bool) -> None:
        self.add("read" if is_kept else "encrypt", 0, times)

    def add_baby_steps(self, depth: int, shifts: Iterable[int], inputs: float, times: float) -> None:
        """Adds bare rotations of so many ciphertexts, which are then factors of the products at this depth."""
        self._add_key_switches(2 * depth - 1, shifts, inputs if self.target.library.hoists else times, times, times)

    def add_weights(self, depth: int, times: float, is_scalar: bool = False) -> None:
        """Adds products with plaintexts. In CKKS, one number for all slots needs no transform."""
        self.add("mul_integer" if is_scalar and self.target.scheme == "ckks" else "dot", depth, times)

    def add_squares(self, depth: int, times: float, relinearized: float) -> None:
        """Adds products of two ciphertexts."""
        self.add("mul", depth, times)
        self.squares.add(depth)
        if relinearized:
            self._add_key_switches(2 * depth, [RELINEARIZATION], *[relinearized] * len(KEY_SWITCH))

    def add_level(self, depth: int, ciphertexts: float) -> None:
        """Adds the end of the products at this depth, which leave so many ciphertexts."""
        self.add("rescale", depth, ciphertexts)
        self.add("level", depth, ciphertexts)

    def add_kernel(self, counts: KernelCounts, depth: int, encodes: bool = False) -> None:
        """Adds a linear kernel whose result has this depth. If it `encodes`, that is each diagonal in every run."""
        library, step = self.target.library, max(2 * depth, 1)
        is_extended = bool(library.extends and counts.babies and counts.levels)
        splits = counts.inputs if library.hoists else counts.babies
        divisions = counts.babies if not library.extends else 0 if is_extended else min(counts.outputs, counts.babies)
        self._add_key_switches(step - counts.levels, counts.baby_shifts, splits, counts.babies, divisions)
        # A sum that stays extended has only one of its two parts divided.
        chains = counts.outputs if is_extended else min(counts.outputs, counts.rotations) / 2
        divisions = counts.rotations / 2 + chains if library.extends else counts.rotations
        self._add_key_switches(step, counts.giant_shifts, counts.rotations, counts.rotations, divisions)
        self.ops["extended_dot" if is_extended else "dot", step] += counts.diagonals
        self.ops["encode", step] += encodes * counts.diagonals
        self.ops["add", step] += counts.additions
        self.ops["fold", step] += counts.folds
        self.fold_shifts.add((step, counts.fold_shifts))
        if counts.levels:
            self.add_level(depth, counts.outputs)
        terms = max(counts.diagonals, counts.additions - counts.folds + counts.outputs, 1) / max(counts.outputs, 1)
        self.sum_bits[depth] = math.log2(max(terms, 1)) + len(counts.fold_shifts)

    def add_polynomial(self, stages: Sequence[Stage], depth: int, times: float, chebyshev: bool) -> None:
        """Adds the series of an approximant or of a look-up, whose argument has this depth."""
        counter, values = _SeriesCounter(self, times), [_Term(depth)]
        for stage in stages:
            series = evaluate_polynomial(stage.coefficients, values[stage.source], counter, chebyshev)
            values.append(series if stage.factor is None else counter.mul(series, values[stage.factor]))
        for each in range(depth, values[-1].depth):
            self.add("level", each + 1, times)
        counter.make_factor(values[-1], values[-1].depth)

    def to_tally(self, state_at: Callable[[int], CiphertextState], is_rescaled: Callable[[int], bool]) -> Tally:
        """Returns the tally, given the state at each step, and whether a rescale follows the products at a depth."""
        tally, target = Tally(), self.target

        def merges_folds(state: CiphertextState) -> bool:
            return target.library.extends and folds_by_four(target.ring.degree, state.level)

        for (name, step), times in self.ops.items():
            state = state_at(step)
            if not times or name == "level" or (name == "rescale" and not is_rescaled(step // 2)):
                continue
            if name == "fold":
                sums = times / 2 if merges_folds(state) else times
                tally.ops["split", state] += sums
                tally.ops["switch", state] += 2 * times - sums
                tally.ops["divide", state] += sums * (0.6 if target.library.extends and target.scheme == "ckks" else 1)
            elif name == "extended_dot":
                tally.ops["dot", state._replace(extended=True)] += times
            else:
                tally.ops[name, state] += times
        for step, shift in self.shifts:
            tally.shifts[state_at(step)].add(shift)
        for step, shifts in (each for each in self.fold_shifts if each[1]):
            merged = map(sum, zip(shifts[::2], shifts[1::2], strict=False)) if merges_folds(state_at(step)) else ()
            tally.shifts[state_at(step)] |= {*shifts, *merged}
        return tally

    def _add_key_switches(self, step: int, shifts: Iterable[int], *times: float) -> None:
        """Adds each of the steps of a key switch so many times."""
        for name, count in zip(KEY_SWITCH, times, strict=True):
            self.ops[name, step] += count
        self.shifts.update((step, shift) for shift in shifts)


@dataclass(eq=False)
class _Term:
    """A ciphertext within a series. As in the circuit, it is relinearized and rescaled only once it is a factor."""

    depth: int
    is_square: bool = False
    aligned: set[int] = field(default_factory=set)  # the depths that it has been brought to


class _SeriesCounter:
    """The arithmetic of `evaluate_polynomial`, which here only counts."""

    def __init__(self, sketch: Sketch, times: float) -> None:
        self._sketch, self._times = sketch, times

    def mul(self, a: _Term, b: _Term) -> _Term:
        depth = max(a.depth, b.depth)
        self.make_factor(a, depth)
        self.make_factor(b, depth)
        self._sketch.add_squares(depth + 1, self._times, 0)
        return _Term(depth + 1, is_square=True)

    def add(self, a: _Term, b: _Term) -> _Term:
        self._sketch.add("add", depth := max(a.depth, b.depth), self._times)
        for term in (each for each in (a, b) if each.depth < depth):
            self.make_factor(term, term.depth)
        return _Term(depth, a.is_square or b.is_square)

    sub = add

    def plus(self, a: _Term, constant: Array) -> _Term:
        return a

    def weighted_sum(self, values: Sequence[_Term], weights: Array) -> _Term:
        depth = max((each.depth for each in values), default=0)
        if not (weights % 1).any() and abs(weights).max(initial=0) <= MAX_INTEGER_WEIGHT:
            return _Term(depth, any(each.is_square for each in values))
        for value in values:
            self.make_factor(value, depth)
        self._sketch.add_weights(depth + 1, len(values) * self._times, is_scalar=True)
        return _Term(depth + 1)

    def make_factor(self, term: _Term, depth: int) -> None:
        if term.is_square:
            self._sketch.add_squares(term.depth, 0, self._times)
        for each in {term.depth, depth} - term.aligned - {0}:
            self._sketch.add("rescale", each, self._times)
        term.is_square, term.aligned = False, term.aligned | {term.depth, depth}
