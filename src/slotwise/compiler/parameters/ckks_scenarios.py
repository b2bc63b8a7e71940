"""Gives the CKKS noise model what it runs a circuit on, its *scenario*: samples, or proven intervals.

Either way a value is an array `[row, slot]` and a table is `[row, plaintext, slot]`, with one row if it is a fixed
factor. The two differ in what the rows mean, and so in how values multiply and how large they count when they multiply
noise. With `intervals` the rows are the middle and the radius. With `proven`, deviations of noise are added up, and
otherwise noise is drawn at random.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from slotwise.base.arrays import Array
from slotwise.compiler.analysis.intervals import Interval, interval_of
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.interface import Interface
from slotwise.compiler.ir.dialects.values import location_of
from slotwise.compiler.ir.evaluate.interpreter import evaluate_op
from slotwise.compiler.ir.evaluate.plaintext_tables import PlaintextTables
from slotwise.errors import InputError
from slotwise.fhe.packing import repeat_period
from slotwise.specs import Spec


class SignedArithmetic:
    """Arithmetic on rows that hold true values, each with random draws of noise of its own."""

    intervals: ClassVar[bool] = False
    proven: ClassVar[bool] = False
    draws: ClassVar[int] = 16
    growth = 1.0  # of a factor, over its peak in the rows
    least_gain = 0.0

    def scale(self, value: Array, factor: float) -> Array:
        return value * factor

    def multiply(self, a: Array, b: Array) -> Array:
        return np.asarray(a * b)

    def magnitudes(self, value: Array) -> Array:
        return np.asarray(np.abs(value))

    def draw_signs(self, value: Array) -> Array | None:
        """Returns where the value is negative, for each draw of noise."""
        return np.signbit(value)

    def gain(self, value: Array) -> Array:
        """Returns what the value multiplies noise by: each row's own sign, with the largest magnitude of any row."""
        narrow = value.astype(np.float32)
        return np.asarray(np.copysign(np.maximum(narrow.max(axis=0), -narrow.min(axis=0)), narrow, out=narrow))


class SampledScenario(SignedArithmetic):
    """A scenario in which each row is a sample."""

    def __init__(
        self,
        function: FuncOp,
        tables: PlaintextTables,
        rows: Sequence[Sequence[Array]],
        growth: float = 1.0,
        least_gain: float = 0.0,
    ) -> None:
        self.growth, self.least_gain, self.fixed = growth, least_gain, tables.fixed
        interface, self._cycle = Interface.of(function), np.arange(self.draws) % len(rows)
        late = [tables.compute_late(interface.select_public(row)) for row in rows]
        self.late = {number: np.array([each[number] for each in late])[self._cycle] for number in tables.late}
        self._inputs = _PackedInputs(interface, rows)

    def make_input(self, number: int) -> Array:
        return np.asarray(self._inputs.pack(number)[self._cycle])

    def make_term(self, table: Array) -> Array:
        """Returns the rows of a fixed table that is added."""
        return table[None]


class ProvenScenario:
    """A scenario of intervals, whose two rows are the middle and the radius.

    Noise is one row of deviations, all of one sign.
    """

    intervals: ClassVar[bool] = True
    proven: ClassVar[bool] = True
    draws: ClassVar[int] = 1
    growth, least_gain = 1.0, 0.0

    def __init__(self, function: FuncOp, tables: PlaintextTables, specs: Sequence[Spec]) -> None:
        def step(op: Operation, operands: list[Interval]) -> list[Interval]:
            if isinstance(op, rlwe.EncodeOp):
                return [Interval(*(evaluate_op(op, [end])[0] for end in operands[0]))]
            return [interval_of(op, operands)]

        interface, intervals = Interface.of(function), [Interval.of(spec) for spec in specs]
        self.fixed, self._inputs = tables.fixed, _PackedInputs(interface, [*zip(*intervals, strict=True)])
        late = tables.run_late(interface.select_public(intervals), step)
        for number, table in late.items():
            if not np.isfinite(table).all():
                raise InputError(
                    "no bound can be proven for a public value here: a divisor may be zero, or a function undefined",
                    "Give the public arguments bounds that keep clear of that, or pass samples.",
                    location_of(tables.encodes[number]),
                )
        self.late = {number: _middle_and_radius(*table) for number, table in late.items()}

    def make_input(self, number: int) -> Array:
        return _middle_and_radius(*self._inputs.pack(number))

    def make_term(self, table: Array) -> Array:
        return _middle_and_radius(table, table)

    def scale(self, value: Array, factor: float) -> Array:
        return np.stack([value[0] * factor, value[1] * abs(factor)])

    def multiply(self, a: Array, b: Array) -> Array:
        if len(b) == 1:  # a fixed table, which has no radius
            product: Array = a * b
            np.abs(product[1], out=product[1])
            return product
        return np.stack([a[0] * b[0], np.abs(a[0]) * b[1] + a[1] * (np.abs(b[0]) + b[1])])

    def magnitudes(self, value: Array) -> Array:
        return np.asarray(np.abs(value[:1]) + value[1:])

    def draw_signs(self, value: Array) -> Array | None:
        return None

    def gain(self, value: Array) -> Array:
        return self.magnitudes(value).astype(np.float32)


class BoundedScenario(ProvenScenario):
    """A scenario of intervals with noise drawn at random, so that independent draws add up as they do with samples.

    A value that may have either sign is positive in every fourth draw, which is the worst for noise that slots share.
    """

    proven: ClassVar[bool] = False
    draws: ClassVar[int] = SignedArithmetic.draws

    def __init__(self, function: FuncOp, tables: PlaintextTables, specs: Sequence[Spec]) -> None:
        super().__init__(function, tables, specs)
        self._random = np.random.default_rng(0)

    def draw_signs(self, value: Array) -> Array:
        signs = self._random.integers(2, size=(self.draws, *value.shape[1:]), dtype=bool)
        signs[::4] = False
        return np.where(np.abs(value[0]) >= value[1], value[0] < 0, signs)

    def gain(self, value: Array) -> Array:
        if not value[1].any():
            return value[:1].astype(np.float32)
        return np.asarray(np.where(self.draw_signs(value), np.float32(-1), np.float32(1)) * super().gain(value))


Scenario = SampledScenario | ProvenScenario
Arithmetic = SignedArithmetic | ProvenScenario


class _PackedInputs:
    """Packs some calls into one input at a time, so that a large argument is never held in all its slots."""

    def __init__(self, interface: Interface, calls: Sequence[Sequence[Array]]) -> None:
        self._calls, self._slots = calls, interface.slots
        indices = [(number, each.layout.index(each.slots)) for number, each in enumerate(interface.arguments) if each]
        self._inputs = [(number, index, ciphertext) for number, index in indices for ciphertext in index]

    def pack(self, number: int) -> Array:
        """Returns the input with this number, as `[call, slot]`."""
        argument, index, ciphertext = self._inputs[number]
        held, rows = index[ciphertext], []
        for values in (np.asarray(call[argument]) for call in self._calls):
            rows.append(np.where(held >= 0, values.flat[held if any(values.strides) else 0], 0.0))
        return repeat_period(np.array(rows, float), self._slots)


def _middle_and_radius(low: Array, high: Array) -> Array:
    return np.stack([low / 2 + high / 2, high / 2 - low / 2])
