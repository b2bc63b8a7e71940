"""Decides how large the values of a CKKS program with samples may get, and what holds them to that.

Noise grows with the factors that it meets, and a result must fit its modulus. The cheapest of three ways is taken:

1. The parameters hold all that intervals give from the arguments' bounds. Nothing is checked.
2. Likewise from narrower extents, a few times the samples' size, which the client checks.
3. The parameters hold the samples and a margin. The client checks the arguments, and a witness the factors of products.

Intervals grow with each layer of a network, so the first two serve shallow programs, and the third deep ones.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from xdsl.dialects.builtin import f64
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from slotwise.base.arrays import Array, peak, take
from slotwise.checks import Extent, row_sizes
from slotwise.compiler.analysis.intervals import Interval, all_intervals
from slotwise.compiler.analysis.norms import bound_norms
from slotwise.compiler.analysis.ranges import Arguments
from slotwise.compiler.analysis.row_index import RowIndex
from slotwise.compiler.analysis.rows import BatchAxis
from slotwise.compiler.analysis.variable_factors import find_origin, variable_factors
from slotwise.compiler.checks.witnesses import PlannedWitness, Term, WitnessWriter
from slotwise.compiler.ir.dialects.arith import cast_between
from slotwise.compiler.ir.dialects.functions import dependents, inner_arguments, only_generic, secret_values, terminator
from slotwise.compiler.ir.dialects.nonlinear import PolynomialOp
from slotwise.compiler.ir.dialects.values import dtype_of, element_of, shape_of
from slotwise.compiler.ir.evaluate.elementwise import is_elementwise
from slotwise.compiler.ir.evaluate.interpreter import evaluate
from slotwise.specs import Spec

HEADROOM = 8.0  # for results larger than the samples'
_MOST_NOISE_BITS = 10.0  # that intervals may add to the noise of any path, for a proof to be worth its cost
_MOST_SIZE_BITS = 16.0  # and to the size of any value
_SMALL = 1 / 16  # a value that is smaller on the samples saves no bits
_FREE_POLYNOMIALS = 4  # in a row. Each further one costs a bit, since intervals take them all at their steepest.
_ROOMY = 2.0  # times the usual margin, for an extent that costs only bits
_NORM_SLACK = 4.0  # by which a first layer that has no witness may pass its limit, on the worst input
_MOST_SAMPLES = 256
_LARGEST_WEIGHT = 2.0**40  # of an integer factor that takes no level


@dataclass(frozen=True)
class Coverage:
    """The sizes that the parameters must hold, and the limits that keep a call to them."""

    specs: Sequence[Spec] | None  # the bounds that intervals start from, or None if the samples are followed
    extents: Sequence[Extent] = ()
    growth: float = 1.0  # of each factor, over the samples'
    least_gain: float = 0.0  # the noise model takes no factor for smaller
    limits: Mapping[SSAValue, float] = field(default_factory=dict)  # on each row's root mean square, for a witness
    load: float = 1.0  # the most that the squares of those sizes over their limits add up to, on typical inputs
    results: Sequence[tuple[float, float]] = ()  # the ceiling and the proven bound of each, if samples are followed


class SizeAnalysis:
    """Compares a function's intervals with its values on the samples. `rows` are those that the noise model runs.

    `extend` takes the sizes that a value has on the samples, and returns the one that must still be accepted.
    """

    def __init__(
        self,
        function: FuncOp,
        specs: Sequence[Spec],
        samples: Sequence[Arguments],
        rows: Sequence[Arguments],
        batch: Callable[[], BatchAxis],
        extend: Callable[[Array], float],
    ) -> None:
        self._extend = extend
        self._function, self._specs, self._samples, self._rows, self._batch = function, specs, samples, rows, batch
        generic, self._secrets = only_generic(function), secret_values(function)
        self._arguments = inner_arguments(function)
        self._ops = [op for op in generic.body.block.ops if self._secrets.intersection(op.results)]
        self._results = list(terminator(generic.body.block).operands)
        self._factors = dict.fromkeys(find_origin(value) for op in self._ops for value in variable_factors(op))
        self._peaks: dict[SSAValue, Array] = {}  # of each element
        watched = {*self._arguments, *self._factors, *self._results, *(op.results[0] for op in self._ops)}
        for row in rows:
            self._observe(row, watched, self._record_peak)

    def bound(self) -> Coverage | None:
        """Returns the coverage by intervals, if that costs little."""
        if self._is_cheap(self._specs):
            return Coverage(self._specs)
        extents = [self._find_extent(number, _ROOMY * self._extend_peak(number)) for number in range(len(self._specs))]
        specs = [*map(_narrow, self._specs, extents)]
        return Coverage(specs, [*filter(None, extents)]) if any(extents) and self._is_cheap(specs) else None

    def follow_samples(self, least_gain: float, witnessed: Collection[SSAValue]) -> Coverage:
        """Returns the coverage by the samples. A `witnessed` value is held already, and so is any polynomial of it."""
        held = set(witnessed)
        for op in filter(is_elementwise, self._ops):
            if self._secrets.intersection(op.operands) <= held:
                held.update(op.results)
        subjects = [*dict.fromkeys([*self._arguments, *(each for each in self._factors if each not in held)])]
        intervals, measured = all_intervals(self._function, self._specs), self._measure_rows(subjects)
        modelled = {value: max(_rms(self._peaks[value]), least_gain) for value in subjects}
        proven = {value: _rms(intervals[value].magnitude()) for value in subjects}
        needed = {value: min(self._extend(measured[value]), proven[value]) for value in subjects}
        # An argument that is no factor meets only the rounding of weights, and that mostly in sums of many elements.
        slacks = [1.0 if value in self._factors else _ROOMY for value in self._arguments]
        tops = [slack * max(peak(self._peaks[v]), least_gain) for v, slack in zip(self._arguments, slacks, strict=True)]
        ratios = [self._extend_peak(number) / top for number, top in enumerate(tops)]
        growth = max(1.0, *ratios, *(needed[value] / modelled[value] for value in subjects))
        limits = {value: growth * size for value, size in modelled.items() if not proven[value] <= growth * size}
        limits = self._drop_first_layers(limits, proven)
        extents = [
            self._find_extent(number, growth * tops[number], limits.pop(value, None))
            for number, value in enumerate(self._arguments)
        ]
        intervals = all_intervals(self._function, [*map(_narrow, self._specs, extents)])
        limits = {value: limit for value, limit in limits.items() if not _rms(intervals[value].magnitude()) <= limit}
        load = max(sum((needed[value] / limit) ** 2 for value, limit in limits.items()), 1.0)
        results = [
            (HEADROOM * max(growth * peak(self._peaks[value]), 1), peak(intervals[value].magnitude()))
            for value in self._results
        ]
        return Coverage(None, [*filter(None, extents)], growth, least_gain, limits, load, results)

    def _drop_first_layers(
        self, limits: dict[SSAValue, float], proven: Mapping[SSAValue, float]
    ) -> dict[SSAValue, float]:
        """Returns the limits without those that the arguments' nearly imply, if a later factor is checked too.

        A first layer is the dearest to check, being the largest and at the highest level. It passes its limit only for
        an input that lies along its weights, and then makes the next factor larger still, unless that cancels too.
        """
        arguments = {value: limits.get(value, proven[value]) * _root_size(value) for value in self._arguments}
        norms = bound_norms(only_generic(self._function).body.block, arguments)

        def is_implied(value: SSAValue) -> bool:
            allowed = _NORM_SLACK * limits[value] * _root_size(value)
            is_near = value not in arguments and norms.get(value, math.inf) <= allowed
            return is_near and any(later not in norms for later in dependents([value]) & limits.keys())

        return {value: limit for value, limit in limits.items() if not is_implied(value)}

    def _is_cheap(self, specs: Sequence[Spec]) -> bool:
        """Returns whether intervals from these bounds ask for only a few more bits than the samples do."""
        intervals = all_intervals(self._function, specs)
        excess = {
            value: math.log2(max(_rms(intervals[value].magnitude()) / max(_rms(peaks), _SMALL), 1))
            for value, peaks in self._peaks.items()
        }
        bits: dict[SSAValue, float] = {}  # by which noise grows more on its way to each value
        polynomials: dict[SSAValue, int] = {}
        for op in self._ops:
            result, gains = op.results[0], [excess[find_origin(value)] for value in variable_factors(op)]
            polynomials[result] = max(polynomials.get(value, 0) for value in op.operands) + isinstance(op, PolynomialOp)
            met = zip(op.operands, reversed(gains) if gains else [0.0] * len(op.operands), strict=True)
            bits[result] = max(bits.get(value, 0.0) + gain for value, gain in met)
            bits[result] += isinstance(op, PolynomialOp) and polynomials[result] > _FREE_POLYNOMIALS
        return max(bits.values(), default=0) <= _MOST_NOISE_BITS and max(excess.values()) <= _MOST_SIZE_BITS

    def _extend_peak(self, number: int) -> float:
        """Returns the largest magnitude that a typical call has in an argument."""
        peaks = np.array([peak(sample[number]) for sample in self._samples])
        return min(self._extend(peaks), peak(Interval.of(self._specs[number]).magnitude()))

    def _find_extent(self, number: int, largest: float, rms: float | None = None) -> Extent | None:
        """Returns the limits on an argument, unless its bounds say as much."""
        is_implied = rms is None and peak(Interval.of(self._specs[number]).magnitude()) <= largest
        return None if is_implied else Extent(number, -largest, largest, rms)

    def _measure_rows(self, values: Collection[SSAValue]) -> dict[SSAValue, Array]:
        """Returns the root mean square of each row of each value, on the hardest samples and on others."""
        index, sizes = RowIndex(self._function, self._batch()), {value: list[Array]() for value in values}
        tables = {value: index.table_of(value) for value in values}

        def record(value: SSAValue, array: Array) -> None:
            sizes[value].append(row_sizes(take(np.ravel(array), tables[value])))

        hardest = {id(row) for row in self._rows}
        for number, sample in enumerate(self._samples):
            if number < _MOST_SAMPLES or id(sample) in hardest:
                self._observe(sample, sizes, record)
        return {value: np.concatenate(each) for value, each in sizes.items()}

    def _observe(
        self, arguments: Arguments, values: Collection[SSAValue], record: Callable[[SSAValue, Array], None]
    ) -> None:
        given = dict(zip(self._arguments, arguments, strict=True))
        for value in given.keys() & values:
            record(value, np.asarray(given[value]))
        with np.errstate(all="ignore"):
            evaluate(self._function, arguments, lambda v, array: record(v, array) if v in values else None)

    def _record_peak(self, value: SSAValue, array: Array) -> None:
        self._peaks[value] = np.maximum(self._peaks.get(value, 0), np.abs(array, dtype=float))


def add_size_witness(
    function: FuncOp, batch: BatchAxis, limits: Mapping[SSAValue, float], load: float
) -> PlannedWitness:
    """Adds the sum of the values' squares, each weighed so that it reaches its limit at the same sum."""
    writer, terms = WitnessWriter(function, batch), []
    builder, totals = writer.builder, {value: writer.index.count(value) * limit**2 for value, limit in limits.items()}
    most = min(max(totals.values()), _LARGEST_WEIGHT * min(totals.values()))
    # A whole weight takes no level. Rounding it up only makes the witness stricter, so the load allows for that.
    weights = {value: math.ceil(most / total - 1e-9) for value, total in totals.items()}
    for value, weight in weights.items():
        writer.move_to(value)
        real, element = value, element_of(value.type)
        if element != f64:
            real = builder.elementwise(cast_between(element, f64, dtype_of(element).kind in "bu"), [value], f64)
        square = builder.arithmetic("mul", real, real)
        terms.append(Term(builder.arithmetic("mul", square, builder.constant(np.asarray(float(weight)), f64)), value))
    limit = load * max(weight * totals[value] for value, weight in weights.items())
    return writer.finish("size", terms, limit, limit / 16)


def _narrow(spec: Spec, extent: Extent | None) -> Spec:
    if extent is None:
        return spec
    assert spec.bounds
    low, high = spec.bounds
    # An element whose bounds lie beyond the extent is refused whatever it holds, so either end of them will do.
    return type(spec)(spec.shape, spec.dtype, (np.clip(extent.low, low, high), np.clip(extent.high, low, high)))


def _root_size(value: SSAValue) -> float:
    return math.sqrt(math.prod(shape_of(value.type)))


def _rms(values: Array) -> float:
    with np.errstate(over="ignore"):
        return float(np.sqrt(np.square(values, dtype=float).mean()))
