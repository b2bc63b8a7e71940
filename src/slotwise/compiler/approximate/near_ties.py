"""Keeps a comparison of floats from blending its two answers into a result that neither gives.

A step's polynomial rises from 0 to 1 within a narrow *transition*, and an operand that lands there gives a *blend*.

- A blend is *harmless* if it moves one whole-numbered result by 1 at most, as in a mask or a count. Rounding that
  result then decides the tie one way or the other.
- Any other step is *watched*. Its bit may pass through `and`, `or` and `not`, which can settle it: a tree does not care
  about a tie off its path. The last bits of that logic are the *verdicts*, and a witness adds up `b * (1 - b)` for
  them. The transitions are then narrowed until a typical call seldom lands in one.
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
from slotwise.compiler.approximate.expressions import uniform_value_of
from slotwise.compiler.checks.witnesses import PlannedWitness, Term, WitnessWriter
from slotwise.compiler.ir.building.builder import FREE_CASTS, ON_SECRETS
from slotwise.compiler.ir.building.folding import constant_of
from slotwise.compiler.ir.dialects.functions import dependents, secret_values
from slotwise.compiler.ir.dialects.nonlinear import AssumeOp
from slotwise.compiler.ir.dialects.tensor_ext import ContractOp, GatherOp
from slotwise.compiler.ir.dialects.values import element_of, is_float, shape_of

# The share of typical calls that may land in a transition. A program that is short of room takes the first that fits.
TIE_SHARES = (1 / 400, 1 / 100, 1 / 25)
_PROBE_WIDTH = 1 / 64  # of a step's range: the transition with which that share is measured
_HARMFUL = 1e9  # a leverage that no rounding makes up for
# In shares of the deviation that a verdict may have: the witness's limit, and each of its two errors.
_LIMIT, _ERROR = 1 / 2, 1 / 8


@dataclass(frozen=True)
class Verdicts:
    """The bits that a witness must show to be 0 or 1."""

    sources: Mapping[SSAValue, Collection[Operation]]  # the steps that each is computed from by logic alone
    load: int  # how many elements of those steps add their errors to the witness, over all rows
    counts: Mapping[SSAValue, float]  # sums of those bits, each with its right value, which it cannot pass

    @property
    def values(self) -> list[SSAValue]:
        return list(self.sources)

    @property
    def steps(self) -> set[Operation]:
        return {step for steps in self.sources.values() for step in steps}

    def error_share(self, rows: int) -> float:
        """Returns the share of a verdict's deviation that is left for the error of each step's polynomial."""
        return _ERROR / max(self.load / max(rows, 1), 1)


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
    leverage: dict[SSAValue, Array] = {}

    def add(value: SSAValue, amount: Array | float) -> None:
        if value in reached:
            total = np.minimum(leverage.get(value, 0) + amount, _HARMFUL)
            leverage[value] = np.broadcast_to(total, shape_of(value.type))

    for number, value in enumerate(skeleton.results):
        add(value, 1.0 if number in rounded else _HARMFUL)
    for op in reversed(skeleton.ops):
        if op.results[0] in leverage:
            for operand, amount in _pull_leverage(op, leverage[op.results[0]], bits, reached):
                add(operand, amount)
    return {op for op in steps if op.results[0] in leverage and peak(leverage[op.results[0]]) > 1}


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
    load = sum(math.prod(shape_of(value.type)) * sum(bits[value].values()) for value in values) * (1 + bool(counts))
    return Verdicts({value: bits[value] for value in values}, load, counts)


def narrow_transitions(
    skeleton: Skeleton, verdicts: Verdicts, ranges: Mapping[Operation, float], rows: Sequence[Arguments], share: float
) -> dict[Operation, float]:
    """Returns the widest transition for each watched step, given the length of its range and some typical calls.

    `share` is how many such calls may land in one.
    With a straight transition, a verdict adds a sixth to the witness, on average, for each operand that lands in it.
    """
    found = [0.0]

    def ramp(op: Operation, x: Array) -> Array:
        if op not in ranges:
            return np.asarray(skeleton.curves[op].exact(x), float)
        return np.where(x == 0, 0.0, np.clip(0.5 + x / (_PROBE_WIDTH * ranges[op]), 0, 1))

    for row in rows:
        found.append(sum(float((b * (1 - b)).sum()) for b in skeleton.run(row, ramp, wanted=verdicts.values)))
    landings = max(6 * float(np.nansum(found)) / len(rows), _PROBE_WIDTH)
    return {op: _PROBE_WIDTH * length * share / landings for op, length in ranges.items()}


def add_tie_witness(
    function: FuncOp, batch: BatchAxis, bits: Sequence[SSAValue], counts: Mapping[SSAValue, float], deviation: float
) -> PlannedWitness:
    """Adds the witness that none of the bits is further than `deviation` from 0 or 1, and that no count falls short."""
    writer, terms = WitnessWriter(function, batch), []
    builder = writer.builder
    for value in bits:
        writer.move_to(value)
        opposite = builder.arithmetic("sub", builder.constant(np.ones(()), f64), value)
        terms.append(Term(builder.arithmetic("mul", value, opposite), value))
    for value, count in counts.items():
        writer.move_to(value)
        terms.append(Term(builder.arithmetic("sub", builder.constant(np.asarray(count), f64), value), value))
    bound = sum(writer.index.count(term.subject) for term in terms)
    return writer.finish("tie", terms, _LIMIT * deviation, _ERROR * deviation, bound)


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
