"""Runs a CKKS circuit in the clear, slot by slot and junk included, and keeps what its noise will depend on."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from slotwise.base.arrays import Array, peak, rotate_left, widen
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.functions import terminator
from slotwise.compiler.ir.dialects.interface import Interface, longest_period
from slotwise.compiler.ir.dialects.values import to_array, to_integers
from slotwise.compiler.ir.evaluate.walk import LazyValues, walk
from slotwise.compiler.parameters.ckks_polynomials import CircuitOutline, Polynomial
from slotwise.compiler.parameters.ckks_scenarios import Arithmetic, Scenario, SignedArithmetic
from slotwise.fhe.approximant import POINTS
from slotwise.fhe.packing import repeat_period

_FEWEST_SLOTS = 4096
_IDLE_SLOTS = 16
_TINY = 1e-60
_JUMP = 0.75  # of a polynomial's values, between two neighbouring points
_SIGNS = 1 - 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float32)  # of each byte
_LEAST_PEAK = np.finfo(np.float32).tiny
# So many polynomials in a row are each taken at their steepest. For more that would compound, so the samples decide.
# So many products in a row are taken at their factors' peaks alone.
_MOST_AT_WORST = 4


def split_periods(array: Array, width: int) -> Array:
    """Splits the last axis, so that it lines up with a row of a table."""
    return array.reshape(*array.shape[:-1], -1, width)


@dataclass(frozen=True)
class Gain:
    """What a ciphertext multiplies noise by: each row's own sign, with the largest magnitude of any row."""

    peak: Array
    signs: Array | None  # packed into bits

    def rows(self, count: int) -> Array:
        """Returns the gain in the first `count` rows, or one row for all if it has no signs."""
        if self.signs is None:
            return self.peak[None]
        rows = _SIGNS.take(self.signs[:count], axis=0).reshape(-1, len(self.peak))
        return np.multiply(rows, self.peak, out=rows)


class ClearRun:
    """Computes ops in the clear, and notes the gain of each value that multiplies noise."""

    def __init__(self, scenario: Arithmetic, slots: int, weights: Mapping[SSAValue, Array]) -> None:
        self.scenario, self.slots = scenario, slots
        self.gains: dict[SSAValue, Gain] = {}  # of each factor of a product, and of what is bootstrapped
        self.weights = weights  # the gain of each table

    def _step(self, op: Operation, operands: list[Array]) -> list[Array]:
        scenario, a, b = self.scenario, operands[0], operands[-1]
        if isinstance(op, rlwe.MulOp | rlwe.DotOp | rlwe.UpscaleOp | rlwe.BootstrapOp):
            for value, array in zip(op.sources, operands, strict=True):
                if value not in self.gains and value not in self.weights:
                    signs, peaks = scenario.draw_signs(array.real), scenario.magnitudes(array.real).max(axis=0)
                    peaks = (scenario.growth * np.maximum(peaks, scenario.least_gain)).astype(np.float32)
                    self.gains[value] = Gain(peaks, None if signs is None else np.packbits(signs, axis=-1))
        match op:
            case rlwe.RotateOp():
                return [rotate_left(a, shift) for shift in to_integers(op.shifts)]
            case rlwe.RotateSumOp():
                return [reduce(np.add, map(rotate_left, operands, to_integers(op.shifts)))]
            case rlwe.AddOp():
                return [a + b]
            case rlwe.SubOp():
                return [a + scenario.scale(b, -1)]
            case rlwe.AddPlainOp() | rlwe.SubPlainOp():
                term = scenario.scale(b[:, 0], 1 if isinstance(op, rlwe.AddPlainOp) else -1)
                return [a + repeat_period(term, self.slots)]
            case rlwe.MulOp():
                return [scenario.multiply(a, b)]
            case rlwe.MulIntegerOp() | rlwe.MulScaleOp():
                return [scenario.scale(a, float(op.amount.value.data))]
            case rlwe.DotOp():
                total = split_periods(np.zeros(b.shape, np.result_type(b, float)), a.shape[-1])
                for row, each in zip(to_integers(op.rows), operands[1:], strict=True):
                    total += scenario.multiply(split_periods(each, a.shape[-1]), a[:, row, None])
                return [total.reshape(b.shape)]
        return [a]


class PolynomialRun(ClearRun):
    """A run of one polynomial, with one of the `points` in each slot and one column of each table."""

    def __init__(
        self, polynomial: Polynomial, result: SSAValue, points: Array, columns: dict[SSAValue, Array], slots: int
    ) -> None:
        self.polynomial, self.result, self.points = polynomial, result, points
        scalars = {value: widen(column[None, :, None]) for value, column in columns.items()}
        super().__init__(SignedArithmetic(), slots, {value: each.astype(np.float32) for value, each in scalars.items()})
        # A tiny imaginary part carries the derivative along, with no cancellation.
        start = {polynomial.opening.result: np.resize(points, (1, slots)) + _TINY * 1j}
        values = walk(polynomial.ops, start | scalars, self._step, [result])[0][0, : len(points)]
        self.values, self.slopes = values.real, values.imag / _TINY


class PolynomialTrace(PolynomialRun):
    """A run of one polynomial on all its points. What holds for all of them holds for any slot that is in use.

    The other slots hold zero and get no constant terms, so they compute another function, which the `idle` run follows.
    It may pass on noise that a step would flatten, and a later sum takes that in with the zeros.
    """

    def __init__(self, polynomial: Polynomial, result: SSAValue, read: Callable[[SSAValue], Array]) -> None:
        assert polynomial.opening.points
        sources = (value for op in polynomial.ops for value in op.sources)
        tables = {value: read(value)[0] for value in sources if isinstance(value.owner, rlwe.EncodeOp)}
        # A wide table is a constant term, and zero in the slots that are not in use.
        self.used = next((table[0] != 0 for table in tables.values() if table.shape[-1] > 1), np.ones(1, bool))
        self.edge_slope = 1.0  # the steepest of any factor at the ends of the range, over its size
        columns = {value: table[:, np.abs(table[0]).argmax()] for value, table in tables.items()}
        super().__init__(polynomial, result, to_array(polynomial.opening.points), columns, POINTS)
        self.idle: PolynomialRun | None = None
        if not self.used.all():
            columns = {value: column * (tables[value].shape[-1] == 1) for value, column in columns.items()}
            self.idle = PolynomialRun(polynomial, result, np.zeros(1), columns, _IDLE_SLOTS)
        # A step is flat at all its points, so its slopes do not show that noise may carry an argument across its turn.
        jump = int(np.abs(np.diff(self.values)).argmax()) if len(self.points) > 1 else None
        is_step = jump is not None and np.ptp(self.values[jump : jump + 2]) > _JUMP * np.ptp(self.values)
        self.leeway = float(np.diff(self.points)[jump]) / 2 if is_step else math.inf  # for noise in its argument

    def _step(self, op: Operation, operands: list[Array]) -> list[Array]:
        for factor in operands if isinstance(op, rlwe.MulOp) else ():
            slope = peak(factor[0, [0, len(self.points) - 1]].imag) / _TINY
            self.edge_slope = max(self.edge_slope, slope / max(peak(factor.real), 1))
        return super()._step(op, operands)


class _TableGains(Mapping[SSAValue, Array]):
    """The gain of each table. That of a fixed one is the table itself, which is not kept a second time."""

    def __init__(self, scenario: Scenario, numbers: Mapping[SSAValue, int]) -> None:
        self._scenario, self._numbers = scenario, numbers
        with np.errstate(all="ignore"):
            late = {number: scenario.gain(table) for number, table in scenario.late.items()}
        self._late = {number: gain * (scenario.growth if len(gain) > 1 else 1) for number, gain in late.items()}
        self._last: dict[int, Array] = {}  # the ops that read one table mostly come in a row

    def __getitem__(self, value: SSAValue) -> Array:
        if (number := self._numbers[value]) not in self._late and number not in self._last:
            table = self._scenario.fixed[number][None].astype(np.float32)
            self._last = {number: np.abs(table, out=table) if self._scenario.proven else table}
        return self._late[number] if number in self._late else self._last[number]

    def __contains__(self, value: object) -> bool:
        return value in self._numbers

    def __iter__(self) -> Iterator[SSAValue]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)


class CircuitTrace(ClearRun):
    """A run of a whole circuit on a scenario, with each polynomial taken from its own trace."""

    def __init__(self, function: FuncOp, scenario: Scenario) -> None:
        self.function, self.outline, interface = function, CircuitOutline(function), Interface.of(function)
        # One period stands for a large ring.
        self._tables: dict[SSAValue, int] = {op.result: number for number, op in enumerate(rlwe.encode_ops(function))}
        slots = min(interface.slots, max(_FEWEST_SLOTS, longest_period(function)))
        super().__init__(scenario, slots, _TableGains(scenario, self._tables))
        self.peaks: dict[SSAValue, float] = {}  # of all that is encoded or decoded
        self.shares: dict[SSAValue, Array] = {}  # of its peak, that a factor has in each row, where that can compound
        self.slopes: dict[Operation, Array] = {}  # what each polynomial multiplies noise by, as `[row, slot]`
        self._inputs = {value: number for number, value in enumerate(rlwe.encrypted_arguments(function))}
        values, results = LazyValues(self._encode), terminator(function.body.block).operands
        with np.errstate(all="ignore"):
            self.polynomial_traces = {
                op: PolynomialTrace(polynomial, op.operands[0], self._encode)
                for op, polynomial in self.outline.polynomials.items()
            }
            outputs = walk(self.outline.ops, values, self._step, results, self.outline.sources)
            for unread in [value for value in (*self._inputs, *self._tables) if value not in self.peaks]:
                self._encode(unread)
            sizes = {value: scenario.magnitudes(each).max(axis=0) for value, each in zip(results, outputs, strict=True)}
        self.peaks |= {value: float(each.max()) for value, each in sizes.items()}
        # For each result: its ciphertexts with the slots that hold it, and its largest magnitude.
        self.result_slots = [
            [(value, np.flatnonzero(index >= 0)) for value, index in zip(ciphertexts, packing.index, strict=True)]
            for packing, ciphertexts in zip(interface.results, interface.group_by_result(results), strict=True)
        ]
        self.results = np.array(
            [max(sizes[value][places].max() for value, places in ciphertexts) for ciphertexts in self.result_slots]
        )

    def _encode(self, value: SSAValue) -> Array:
        """Returns an input or a table in the scenario, and notes its peak."""
        scenario = self.scenario
        assert isinstance(scenario, Scenario)
        if value in self._inputs:
            array = scenario.make_input(self._inputs[value])[:, : self.slots]
        elif self._tables[value] in scenario.late:
            array = scenario.late[self._tables[value]]
        else:
            assert isinstance(value.owner, rlwe.EncodeOp)
            self.peaks[value] = peak(table := scenario.fixed[self._tables[value]])
            return table[None] if value.owner.factor is not None else scenario.make_term(widen(table))
        self.peaks[value] = float(scenario.magnitudes(array).max())
        return array

    def _step(self, op: Operation, operands: list[Array]) -> list[Array]:
        scenario = self.scenario
        if not (polynomial_trace := self.polynomial_traces.get(op)):
            results = super()._step(op, operands)
            if isinstance(op, rlwe.MulOp) and self.outline.product_depth > _MOST_AT_WORST and not scenario.intervals:
                for value, array in zip(op.sources, operands, strict=True):
                    # A long product of small factors has a peak of 0 in single precision.
                    shares = (
                        scenario.growth
                        * np.abs(array, dtype=np.float32)
                        / np.maximum(self.gains[value].peak, _LEAST_PEAK)
                    )
                    self.shares[value] = np.fmin(shares, 1).astype(np.float16)
            return results
        used, steepest = repeat_period(polynomial_trace.used, self.slots), np.float32(peak(polynomial_trace.slopes))
        idle_slope = np.float32(polynomial_trace.idle.slopes[0] if polynomial_trace.idle else 0)
        if scenario.intervals:
            low, high = polynomial_trace.values.min(), polynomial_trace.values.max()
            self.slopes[op] = scenario.gain(np.outer([0, 1], np.where(used, steepest, abs(idle_slope))))
            return [np.outer([high + low, high - low], used) / 2]
        slopes = np.interp(operands[0], polynomial_trace.points, polynomial_trace.slopes).astype(np.float32)
        slopes = np.copysign(steepest, slopes) if self.outline.polynomial_depth <= _MOST_AT_WORST else slopes
        self.slopes[op] = np.where(used, slopes, idle_slope)
        return [np.interp(operands[0], polynomial_trace.points, polynomial_trace.values) * used]
