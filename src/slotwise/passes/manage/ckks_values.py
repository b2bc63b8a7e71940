"""Runs a CKKS circuit in the clear, slot by slot and junk included, and keeps what its noise will depend on."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from slotwise.arrays import Array, rotated
from slotwise.dialects import rlwe
from slotwise.dialects.functions import terminator
from slotwise.dialects.interface import Interface
from slotwise.dialects.values import to_integers
from slotwise.evaluate.walk import walk
from slotwise.layout.packing import repeated
from slotwise.passes.manage.scenarios import Scenario

_FEWEST_SLOTS = 4096


def periods(array: Array, width: int) -> Array:
    """Splits the last axis, so that it lines up with a row of a table."""
    return array.reshape(*array.shape[:-1], -1, width)


@dataclass(frozen=True)
class Gain:
    """What a ciphertext multiplies noise by: each row's own sign, with the largest magnitude of any row."""

    peak: Array
    signs: Array | None  # packed into bits

    def rows(self, count: int) -> Array:
        if self.signs is None:
            return self.peak[None]
        return np.asarray((1 - 2 * np.unpackbits(self.signs[:count], axis=-1).view(np.int8)) * self.peak)


class Trace:
    def __init__(self, function: FuncOp, scenario: Scenario) -> None:
        self.function, self.scenario, interface = function, scenario, Interface.of(function)
        # All values repeat with the longest period of any layout or table, so that many slots stand for a large ring.
        lengths = [packing.layout.period for packing in (*interface.arguments, *interface.results) if packing]
        lengths += [table.shape[-1] for table in scenario.tables.values()]
        self.slots = min(interface.slots, max(_FEWEST_SLOTS, *lengths))
        self.gains: dict[SSAValue, Gain] = {}  # of each factor of a product
        self.peaks: dict[SSAValue, float] = {}  # of all that is encoded or decoded
        self.weights: dict[SSAValue, Array] = {}  # the gain of each table
        inputs, results = rlwe.encrypted_arguments(function), terminator(function.body.block).operands
        values = {value: vector[:, : self.slots] for value, vector in zip(inputs, scenario.vectors, strict=True)}
        with np.errstate(all="ignore"):
            for number, op in enumerate(rlwe.encode_ops(function)):
                values[op.result] = scenario.tables[number]
                self.weights[op.result] = scenario.gain(scenario.tables[number])
            self.peaks = {value: float(scenario.magnitudes(array).max()) for value, array in values.items()}
            outputs = walk(rlwe.encrypted_ops(function), values, self._step, results)
            sizes = {value: scenario.magnitudes(each).max(axis=0) for value, each in zip(results, outputs, strict=True)}
        self.peaks |= {value: float(each.max()) for value, each in sizes.items()}
        # For each result: its ciphertexts with the slots that hold it, and its largest magnitude.
        self.held = [
            [(value, np.flatnonzero(index >= 0)) for value, index in zip(own, packing.index, strict=True)]
            for packing, own in zip(interface.results, interface.by_result(results), strict=True)
        ]
        self.results = np.array([max(sizes[value][places].max() for value, places in own) for own in self.held])

    def _step(self, op: Operation, operands: list[Array]) -> list[Array]:
        scenario, a, b = self.scenario, operands[0], operands[-1]
        if isinstance(op, rlwe.MulOp | rlwe.DotOp | rlwe.UpscaleOp):
            for value, array in zip(op.sources, operands, strict=True):
                if value not in self.gains and value not in self.weights:
                    signs = None if scenario.proven else np.packbits(np.signbit(array), axis=-1)
                    self.gains[value] = Gain(scenario.magnitudes(array).max(axis=0).astype(np.float32), signs)
        match op:
            case rlwe.RotateOp():
                return [rotated(a, shift) for shift in to_integers(op.shifts)]
            case rlwe.RotateSumOp():
                return [reduce(np.add, map(rotated, operands, to_integers(op.shifts)))]
            case rlwe.AddOp():
                return [a + b]
            case rlwe.SubOp():
                return [a + scenario.scaled(b, -1)]
            case rlwe.AddPlainOp() | rlwe.SubPlainOp():
                term = scenario.scaled(b[:, 0], 1 if isinstance(op, rlwe.AddPlainOp) else -1)
                return [a + repeated(term, self.slots)]
            case rlwe.MulOp():
                return [scenario.times(a, b)]
            case rlwe.MulIntegerOp() | rlwe.MulScaleOp():
                return [scenario.scaled(a, float(op.amount.value.data))]
            case rlwe.DotOp():
                total = periods(np.zeros(b.shape), a.shape[-1])
                for row, each in zip(to_integers(op.rows), operands[1:], strict=True):
                    total += scenario.times(periods(each, a.shape[-1]), a[:, row, None])
                return [total.reshape(b.shape)]
        return [a]
