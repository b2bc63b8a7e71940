"""Turns a finished `rlwe` function into an `Executable`, with one instruction for each op on ciphertexts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import cast

from slotwise.compiler.circuit import Circuit
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.interface import modulus_of
from slotwise.compiler.ir.dialects.rlwe_types import state_of
from slotwise.compiler.ir.dialects.values import location_of, to_integers
from slotwise.executable import RELINEARIZATION, UNUSED, Executable, Instruction, Opcode, Table, Value
from slotwise.fhe.capabilities import Capabilities
from slotwise.fhe.parameters import clamp_digit_bits


def export(circuit: Circuit, library: Capabilities) -> Executable:
    """Returns the executable, with its weights evaluated. Its values have the numbers of `circuit.value_numbers`."""
    parameters, exporter = circuit.parameters, _InstructionExporter(circuit)
    amounts = [op.amount.value.data for op in circuit.ops if isinstance(op, rlwe.MulIntegerOp)]
    return Executable(
        circuit.function.sym_name.data,
        circuit.spec,
        circuit.interface,
        tuple(Value(state_of(value), circuit.storage[value]) for value in circuit.value_numbers),
        tuple(circuit.value_numbers[value] for value in circuit.outputs),
        tuple(_export_tables(circuit, library)),
        tuple(map(exporter.export, circuit.ops)),
        circuit.tables.fixed,
        tuple(circuit.places),
        modular=bool(modulus_of(circuit.function)) or any(parameters.centre(each) != each for each in amounts),
        key_memory=circuit.key_memory(library),
    )


def _export_tables(circuit: Circuit, library: Capabilities) -> Iterator[Table]:
    """Yields the tables. The budget for cached plaintexts goes first to those that are encoded only once."""
    encodes, late, room = circuit.tables.encodes, set(circuit.tables.late), circuit.encoding_budget()
    cached = {}
    for number in sorted(range(len(encodes)), key=late.__contains__):
        rows, size = len(encodes[number].shifts), circuit.plaintext_bytes(encodes[number], library)
        cached[number] = min(rows, room // size) if size else rows
        room -= cached[number] * size
    for number, op in enumerate(encodes):
        yield Table(state_of(op.result), op.factor is not None, number in late, len(op.shifts), cached[number])


class _InstructionExporter:
    def __init__(self, circuit: Circuit) -> None:
        self._circuit = circuit
        self._places = {place: number for number, place in enumerate(circuit.places)}
        self._keys_by_shift = defaultdict(list)
        for number, key in enumerate(circuit.spec.keys):
            self._keys_by_shift[key.shift].append((number, key))

    def export(self, op: rlwe.InPlaceOp) -> Instruction:
        values, tables = self._circuit.value_numbers, self._circuit.table_numbers
        plain = Instruction(
            cast(Opcode, op.name.removeprefix("rlwe.")),
            tuple(values[result] for result in op.results),
            tuple(values[source] for source in op.sources if source in values),
            next((tables[source] for source in op.sources if source in tables), UNUSED),
            place=self._places[location_of(op)],
        )
        match op:
            case rlwe.BoundaryOp():
                return replace(plain, opcode="copy")
            case rlwe.MulOp() if _is_square(op):
                return replace(plain, opcode="square")
            case rlwe.DotOp():
                return replace(plain, rows=tuple(to_integers(op.rows)))
            case rlwe.MulIntegerOp():
                return replace(plain, amount=self._circuit.parameters.centre(op.amount.value.data))
            case rlwe.MulScaleOp():
                return replace(plain, factor=op.amount.value.data)
            case rlwe.UpscaleOp() | rlwe.BootstrapOp():
                return replace(plain, amount=op.multiplier)
            case rlwe.DownscaleOp():
                return replace(plain, amount=op.divisor)
            case rlwe.RelinearizeOp():
                return replace(plain, keys=(self._find_key(op, RELINEARIZATION),), digit_bits=rlwe.digit_bits(op))
            case rlwe.RotateOp() | rlwe.RotateSumOp():
                shifts = tuple(to_integers(op.shifts))
                keys = tuple(self._find_key(op, shift) if shift else UNUSED for shift in shifts)
                return replace(plain, shifts=shifts, keys=keys, digit_bits=rlwe.digit_bits(op))
        return plain

    def _find_key(self, op: rlwe.InPlaceOp, shift: int) -> int:
        """Returns the number of a key that reaches the op's level, and there has the digits that the op takes."""
        level = state_of(op.results[0]).level
        width = partial(clamp_digit_bits, sizes=self._circuit.parameters.sizes[: level + 1])
        wanted = width(rlwe.digit_bits(op))
        keys = self._keys_by_shift[shift]
        return next(number for number, key in keys if key.level >= level and width(key.digit_bits) == wanted)


def _is_square(op: rlwe.MulOp) -> bool:
    return op.lhs is op.rhs or (isinstance(copy := op.lhs.owner, rlwe.CopyOp) and copy.input is op.rhs)
