"""Keeps a comparison of floats from blending its two answers into a result that neither gives.

A step's polynomial rises from 0 to 1 within a narrow *transition*, and an operand that lands there gives a *blend*.

- A blend is *harmless* if it moves one whole-numbered result by 1 at most, as in a mask or a count. Rounding that
  result then decides the tie one way or the other.
- Any other step is *watched*. Its bit may pass through `and`, `or` and `not`, which can settle it: a tree does not care
  about a tie off its path. The last bits of that logic are the *verdicts*, and a witness adds up `b * (1 - b)` for
  them. The transitions are then narrowed until a typical call seldom lands in one.
- A step is *counted* if it is summed into a rank that a `beats` of integers reads. That one is watched in its place, so
  a blend matters only if it leaves in doubt which side of the threshold a rank is on.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import f64, i1
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array, peak
from slotwise.compiler.analysis.ranges import Arguments
from slotwise.compiler.analysis.rows import BatchAxis
from slotwise.compiler.approximate.curves import CurveOp, Skeleton
from slotwise.compiler.checks.witnesses import PlannedWitness, Term, WitnessWriter
from slotwise.compiler.ir.building.builder import FREE_CASTS, ON_SECRETS
from slotwise.compiler.ir.building.folding import constant_of, uniform_value_of
from slotwise.compiler.ir.dialects.functions import dependents, secret_values
from slotwise.compiler.ir.dialects.nonlinear import AssumeOp
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import element_of, is_float, shape_of

# The share of typical calls that may land in a transition. A program that is short of room takes the first that fits.
TIE_SHARES = (1 / 400, 1 / 100, 1 / 25)
_PROBE_WIDTH = 1 / 64  # of a step's range: the transition with which that share is measured
_PROBE_SHRINK, _FEW_LANDINGS, _MOST_PROBES = 4, 16, 6  # to find one within which ranks are not crowded
# A blend of two ranked values shows in both their verdicts, and only in the middle of its transition.
_COUNTED_SHARE = 1 / 4
_TIE_TRANSITIONS = 8.0  # the distance at which one count is spoilt about half as often as it is blended
_HARMFUL = 1e9  # a leverage that no rounding makes up for
# In shares of the deviation that a verdict may have: the witness's limit, its noise, and the polynomials' errors. Those
# count twice, since one beyond 0 or 1 makes a term negative.
_LIMIT, _NOISE, _ERROR = 1 / 2, 1 / 4, 1 / 8


@dataclass(frozen=True)
class Verdicts:
    """The bits that a witness must show to be 0 or 1."""

    sources: Mapping[SSAValue, Collection[Operation]]  # the steps that each is computed from by logic alone
    load: int  # how many elements of those steps add their errors to the witness, over all rows
    counts: Mapping[SSAValue, float]  # sums of those bits, each with its right value
    counted: Collection[Operation]  # the steps that reach them by way of a rank

    @property
    def values(self) -> list[SSAValue]:
        return list(self.sources)

    @property
    def steps(self) -> set[Operation]:
        return {step for steps in self.sources.values() for step in steps}

    def error_share(self, rows: int) -> float:
        """Returns the share of a verdict's deviation that is left for the error of each step's polynomial."""
        return _ERROR / max(self.load / max(rows, 1), 1)

    def limit_ties(self, transition: float) -> float:
        """Returns how far from zero a step may turn, if operands land in its transition as seldom as they may.

        All below the turn is a tie, and goes by index. Three values within that distance may then beat one another in
        a circle, and spoil a count. That takes two coincidences where a blend takes one, so the distance can be larger.
        """
        size = sum(math.prod(shape_of(value.type)) for value in self.counts)
        return _TIE_TRANSITIONS * math.sqrt(size) * transition if size else math.inf


def find_whole_results(skeleton: Skeleton) -> tuple[int, ...]:
    """Returns the numbers of the results that hold only whole numbers, whatever their dtypes."""
    whole: set[SSAValue] = {argument for argument in skeleton.function.args if not is_float(argument.type)}
    for op in skeleton.ops:
        result = op.results[0]
        if (constant := constant_of(result)) is not None:
            holds = bool((constant == np.rint(constant.astype(float))).all())
        elif op in skeleton.curves:
            holds = skeleton.curves[op].is_step
        else:
            operands = op.operands[:1] if isinstance(op, AssumeOp) else op.operands
            is_ring_op = op.name in ON_SECRETS or isinstance(op, GatherOp | ContractOp | AssumeOp)
            holds = is_ring_op and whole.issuperset(operands)
        if holds or not is_float(skeleton.origins.get(result, result).type):
            whole.add(result)
    return tuple(number for number, value in enumerate(skeleton.results) if value in whole)


def find_watched_steps(skeleton: Skeleton, rounded: Collection[int]) -> set[Operation]:
    """Returns the steps whose blends are not harmless, given which results are rounded to whole numbers.

    An element's *leverage* bounds how far it moves the results, all added up, for each unit that it moves.
    """
    steps = [op for op, curve in skeleton.curves.items() if curve.is_step and not curve.of_integers]
    reached, bits = dependents(op.results[0] for op in steps), _find_bits(skeleton)
    choices = {op for op, curve in skeleton.curves.items() if curve.reads_ranks and op.results[0] in reached}
    leverage: dict[SSAValue, Array] = {}

    def add(value: SSAValue, amount: Array | float) -> None:
        if value in reached:
            total = np.minimum(leverage.get(value, 0) + amount, _HARMFUL)
            leverage[value] = np.broadcast_to(total, shape_of(value.type))

    for number, value in enumerate(skeleton.results):
        add(value, 1.0 if number in rounded else _HARMFUL)
    for op in reversed(skeleton.ops):
        if op.results[0] in leverage and op not in choices:
            for operand, amount in _pull_leverage(op, leverage[op.results[0]], bits, reached):
                add(operand, amount)
    return choices | {op for op in steps if op.results[0] in leverage and peak(leverage[op.results[0]]) > 1}


def find_verdicts(skeleton: Skeleton, watched: Collection[Operation]) -> Verdicts:
    """Returns the bits that come from the watched steps, and that something other than logic reads."""
    bits, reached = _find_bits(skeleton), dependents(op.results[0] for op in watched)
    ends = (
        value
        for value, steps in bits.items()
        if not set(steps).isdisjoint(watched) and any(not _is_logic(use.operation, bits) for use in value.uses)
    )
    values = [*dict.fromkeys(map(_skip_copies, ends))]
    assumed = (op for op in skeleton.ops if isinstance(op, AssumeOp) and op.value in reached)
    counts = {op.value: n for op in assumed if (n := uniform_value_of(op.low)) and n == uniform_value_of(op.high)}
    load = sum(math.prod(shape_of(value.type)) * sum(bits[value].values()) for value in values)
    return Verdicts({value: bits[value] for value in values}, load, counts, find_counted_steps(skeleton, watched))


def narrow_transitions(
    skeleton: Skeleton, verdicts: Verdicts, ranges: Mapping[Operation, float], rows: Sequence[Arguments], share: float
) -> dict[Operation, float]:
    """Returns the widest transition for each of some steps, given the length of its range and some typical calls.

    `share` is how many such calls may land in one. Several blends in one rank show as one at most, so for counted steps
    ever narrower transitions are tried, as long as enough operands land in them.
    """
    rate, probe = 1.0, _PROBE_WIDTH  # the landings in a call, if each transition were as wide as its range
    for number in range(_MOST_PROBES if verdicts.counted else 1):
        landings = _count_landings(skeleton, verdicts, {op: probe * length for op, length in ranges.items()}, rows)
        if number and landings < _FEW_LANDINGS:
            break
        rate, probe = max(rate, landings / len(rows) / probe), probe / _PROBE_SHRINK
    return {
        op: share * length / rate / (_COUNTED_SHARE if op in verdicts.counted else 1) for op, length in ranges.items()
    }


def add_tie_witness(
    function: FuncOp, batch: BatchAxis, bits: Sequence[SSAValue], counts: Mapping[SSAValue, float], deviation: float
) -> PlannedWitness:
    """Adds the witness that none of the bits is further than `deviation` from 0 or 1, and that each count is right.

    A count is squared, so that one that is too large cannot make up for one that is too small. If its bits are clean it
    is off by 1 or not at all, so they get a large weight beside it. A whole weight takes no level.
    """
    writer, terms = WitnessWriter(function, batch), []
    builder, weight = writer.builder, max(math.floor(1 / deviation), 1) if counts else 1
    for value in bits:
        writer.move_to(value)
        opposite = builder.arithmetic("sub", builder.constant(np.ones(()), f64), value)
        blend = builder.arithmetic("mul", value, opposite)
        terms.append(Term(builder.arithmetic("mul", blend, builder.constant(np.asarray(float(weight)), f64)), value))
    for value, count in counts.items():
        writer.move_to(value)
        excess = builder.arithmetic("sub", value, builder.constant(np.asarray(count), f64))
        terms.append(Term(builder.arithmetic("mul", excess, excess), value))
    size = sum(map(writer.index.count, bits))
    bound = weight * size + sum(writer.index.count(value) * max(size, count) ** 2 for value, count in counts.items())
    return writer.finish("tie", terms, _LIMIT * deviation * weight, _NOISE * deviation * weight, bound)


def find_counted_steps(skeleton: Skeleton, watched: Collection[Operation]) -> set[Operation]:
    """Returns the steps of floats that reach a watched `beats` of integers with no curve in between."""
    needed = {op.operands[0] for op in watched if skeleton.curves[op].reads_ranks}
    for op in reversed(skeleton.ops):
        needed.update(op.operands if op.results[0] in needed and op not in skeleton.curves else ())
    steps = (op for op, curve in skeleton.curves.items() if curve.is_step and not curve.of_integers)
    return {op for op in steps if op.results[0] in needed and op not in watched}


def _count_landings(
    skeleton: Skeleton, verdicts: Verdicts, widths: Mapping[Operation, float], rows: Sequence[Arguments]
) -> float:
    """Returns how often the calls blend a verdict, if the steps have straight transitions of these widths.

    A verdict adds a sixth to the witness, on average, for each operand that lands in one.
    """

    def ramp(op: Operation, x: Array) -> Array:
        if op in verdicts.counted or skeleton.curves[op].reads_ranks:
            return np.asarray(np.clip(x / widths.get(op, 1), 0, 1))
        if op not in widths:
            return np.asarray(skeleton.curves[op].exact(x), float)
        return np.where(x == 0, 0.0, np.clip(0.5 + x / widths[op], 0, 1))

    runs = (skeleton.run(row, ramp, wanted=verdicts.values) for row in rows)
    return 6 * float(np.nansum([sum(float((b * (1 - b)).sum()) for b in run) for run in runs]))


def _find_bits(skeleton: Skeleton) -> dict[SSAValue, dict[Operation, int]]:
    """Returns the values that lie between 0 and 1, each with how often one element reads each step at most."""
    secrets, bits = secret_values(skeleton.function), dict[SSAValue, dict[Operation, int]]()
    bits |= {argument: {} for argument in skeleton.function.args if element_of(argument.type) == i1}
    for op in skeleton.ops:
        result, constant = op.results[0], constant_of(op.results[0])
        if op in skeleton.curves:
            bits |= {result: {op: 1}} if skeleton.curves[op].is_step else {}
        elif element_of(result.type) == i1 or (constant is not None and ((constant == 0) | (constant == 1)).all()):
            bits[result] = {}
        elif all(each in bits for each in op.operands) and _keeps_bits(op, secrets):
            combine = max if isinstance(op, GatherOp) else sum
            steps = {step: None for each in op.operands for step in bits[each]}
            bits[result] = {step: combine(bits[each].get(step, 0) for each in op.operands) for step in steps}
    return bits


def _keeps_bits(op: Operation, secrets: Collection[SSAValue]) -> bool:
    """Returns whether the op gives bits, if it takes them. A difference that is only squared counts as its size."""
    if op.name == "arith.subf":
        is_squared = all(_is_square(use.operation) for use in op.results[0].uses)
        return uniform_value_of(op.operands[0]) == 1 or (is_squared and not all(v in secrets for v in op.operands))
    return isinstance(op, GatherOp) or op.name in ("arith.mulf", "arith.uitofp", "arith.extui", "arith.extf")


def _is_square(op: Operation) -> bool:
    return op.name == "arith.mulf" and op.operands[0] is op.operands[1]


def _is_logic(op: Operation, bits: Collection[SSAValue]) -> bool:
    return bool(op.results) and op.results[0] in bits and not isinstance(op, CurveOp)


def _skip_copies(value: SSAValue) -> SSAValue:
    """Returns the bits that these are only a broadcast or the opposite of."""
    while isinstance(op := value.owner, Operation):
        source = op.operands[-1]
        spreads = (
            isinstance(op, GatherOp) and len(op.sources) == 1 and op.index.size >= math.prod(shape_of(source.type))
        )
        if not (spreads or op.name == "arith.subf"):
            break
        value = source
    return value


def _pull_leverage(
    op: Operation, leverage: Array, bits: Collection[SSAValue], reached: Collection[SSAValue]
) -> list[tuple[SSAValue, Array | float]]:
    """Returns the leverage that each operand has through this op."""

    def size_of(value: SSAValue) -> Array:
        constant = constant_of(value)
        size = np.abs(constant.astype(float)) if constant is not None else 1.0 if value in bits else _HARMFUL
        return np.broadcast_to(size, shape_of(value.type))

    if isinstance(op, GatherOp):
        return [
            (source, np.bincount(index[index >= 0], leverage[index >= 0], math.prod(shape)).reshape(shape))
            for source, index in op.by_source()
            for shape in [shape_of(source.type)]
        ]
    if isinstance(op, ContractOp):
        places = (place for place, value in enumerate(op.operands) if value in reached)
        return [
            (op.operands[at], _pull_through_contract(op, at, leverage, [*map(size_of, op.operands)])) for at in places
        ]
    if op.name == "arith.mulf":
        a, b = op.operands
        # The square of a bit still runs from one answer to the other.
        return [(a, leverage * size_of(b))] if a is b else [(a, leverage * size_of(b)), (b, leverage * size_of(a))]
    is_linear = op.name in ("arith.addf", "arith.subf", "arith.negf", *FREE_CASTS) or isinstance(op, AssumeOp)
    return [(operand, leverage if is_linear else _HARMFUL) for operand in op.operands]


def _pull_through_contract(op: ContractOp, place: int, leverage: Array, sizes: Sequence[Array]) -> Array | float:
    if len(set(labels := [*op.labels[place]])) < len(labels):
        return _HARMFUL
    factors = [np.ones(sizes[place].shape) if at == place else size for at, size in enumerate(sizes)]
    operands = [each for pair in zip(factors, map(list, op.labels), strict=True) for each in pair]
    return np.asarray(np.einsum(leverage, [*range(leverage.ndim)], *operands, labels, optimize=True))
