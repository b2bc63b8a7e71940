"""Runs the circuit op by op."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from tenseal import sealapi
from xdsl.ir import SSAValue

from slotwise.base.arrays import Array
from slotwise.base.frames import Part
from slotwise.base.progress import tracked
from slotwise.compiler.circuit import Circuit
from slotwise.compiler.ir.dialects import rlwe
from slotwise.compiler.ir.dialects.rlwe_types import State, state_of
from slotwise.compiler.ir.dialects.values import to_integers
from slotwise.runtime.seal.context import Ciphertext, Context, Plaintext
from slotwise.runtime.seal.wire import Wire
from slotwise.runtime.sides import ENCODING

Keys = dict[str, Any]  # by their kinds in `Wire.keys`


class SealServer:
    def __init__(self, circuit: Circuit, threads: int = 1) -> None:
        self._circuit, self._parameters = circuit, circuit.parameters
        self.context = context = Context(circuit.parameters)
        self._evaluator, self._level_ids = context.evaluator, context.level_ids
        self._wire = Wire(context, circuit.terms)
        self.sizes = self._wire.sizes
        self._clients: dict[int, Keys] = {}
        self._tables = dict(circuit.tables.fixed)
        self._encodings: dict[tuple[int, int], Plaintext] = {}
        self._room = circuit.encoding_budget()
        for number, table in tracked([*self._tables.items()], ENCODING):
            for row in range(len(table)):
                if self._room > 0:
                    self._plaintext(circuit.tables.encodes[number].result, row)
        self.buffers = [sealapi.Ciphertext() for _ in range(circuit.buffers)]
        self._term = sealapi.Ciphertext()
        self.starts: list[float] = []  # of each op of the last run

    def blank_keys(self) -> Keys:
        return {kind: sealapi.RelinKeys() if kind == "relin" else sealapi.GaloisKeys() for kind in self._wire.keys}

    def add_keys(self, client: int, keys: Sequence[Part]) -> None:
        pairs = zip(self.blank_keys().items(), keys, strict=True)
        self._clients[client] = {kind: self._wire.load(own, self._wire.keys[kind], data) for (kind, own), data in pairs}

    def drop_keys(self, client: int) -> None:
        del self._clients[client]

    def evaluate(self, client: int, inputs: Sequence[Part], late_tables: Mapping[int, Array]) -> list[bytes]:
        for buffer, form, data in zip(self.buffers, self._wire.inputs, inputs, strict=False):
            self._wire.load(buffer, form, data)
        return [*map(self._wire.dump, self.run(self._clients[client], late_tables), self._wire.outputs)]

    def run(self, keys: Keys, late_tables: Mapping[int, Array]) -> list[Ciphertext]:
        """The inputs are in the first buffers."""
        self.starts = [time.perf_counter() for _ in self.steps(keys, late_tables)]
        return [*map(self.buffer, self._circuit.outputs)]

    def steps(self, keys: Keys, late_tables: Mapping[int, Array]) -> Iterator[None]:
        """It stops before the first op, and after each."""
        self._tables.update(late_tables)
        for number, row in [key for key in self._encodings if key[0] in late_tables]:
            del self._encodings[number, row]
            self._room += self._size(self._circuit.tables.encodes[number].result)
        yield
        for op in self._circuit.ops:
            self._apply(op, result := self.buffer(op.results[0]), keys)
            if self.context.ckks:
                # SEAL adds only at exactly equal scales, and its own running product may differ in the last bit.
                result.scale = state_of(op.results[0]).scale
            yield

    def buffer(self, value: SSAValue) -> Ciphertext:
        return self.buffers[self._circuit.storage[value]]

    def _size(self, plaintexts: SSAValue) -> int:
        return 8 * self._parameters.ring_degree * (state_of(plaintexts).level + 1)

    def _plaintext(self, plaintexts: SSAValue, row: int) -> Plaintext:
        number, state = self._circuit.table_numbers[plaintexts], state_of(plaintexts)
        if (plaintext := self._encodings.get((number, row))) is None:
            plaintext = self.context.encode(self._tables[number][row], state)
            if self._parameters.scheme == "bgv" and self._circuit.tables.encodes[number].factor:
                self._evaluator.transform_to_ntt_inplace(plaintext, self._level_ids[state.level])
            if self._room > 0:
                self._encodings[number, row] = plaintext
                self._room -= self._size(plaintexts)
        return plaintext

    def _apply(self, op: rlwe.InPlaceOp, out: Ciphertext, keys: Keys) -> None:
        """But for a copy and a dot, `out` already holds the first operand."""
        evaluator, level, call = self._evaluator, state_of(op.results[0]).level, _allowing_transparent
        match op:
            case rlwe.CopyOp():
                call(evaluator.mod_switch_to, self.buffer(op.input), self._level_ids[level], out)
            case rlwe.AddOp():
                call(evaluator.add_inplace, out, self.buffer(op.rhs))
            case rlwe.SubOp():
                call(evaluator.sub_inplace, out, self.buffer(op.rhs))
            case rlwe.MulOp() if self._is_square(op):
                call(evaluator.square_inplace, out)
            case rlwe.MulOp():
                call(evaluator.multiply_inplace, out, self.buffer(op.rhs))
            case rlwe.AddPlainOp():
                call(evaluator.add_plain_inplace, out, self._plaintext(op.plaintexts, 0))
            case rlwe.SubPlainOp():
                call(evaluator.sub_plain_inplace, out, self._plaintext(op.plaintexts, 0))
            case rlwe.DotOp():
                for number, (value, row) in enumerate(zip(op.inputs, to_integers(op.rows), strict=True)):
                    term = self._term if number else out
                    call(evaluator.multiply_plain, self.buffer(value), self._plaintext(op.plaintexts, row), term)
                    if number:
                        call(evaluator.add_inplace, out, term)
            case rlwe.MulIntegerOp():
                self._times(out, self._parameters.centred(op.amount.value.data), level)
            case rlwe.UpscaleOp():
                self._times(out, op.multiplier, level)
            case rlwe.RotateOp():
                (shift,) = to_integers(op.shifts)
                call(evaluator.apply_galois_inplace, out, self.context.galois_element(shift), keys["galois"])
            case rlwe.RelinearizeOp():
                call(evaluator.relinearize_inplace, out, keys["relin"])
            case rlwe.RescaleOp():
                real = self.context.ckks
                call(evaluator.rescale_to_next_inplace if real else evaluator.mod_switch_to_next_inplace, out)
            case rlwe.DropLevelOp():
                # One prime at a time, since SEAL stops after the first if the ciphertext is transparent.
                for _ in range(state_of(op.input).level - level):
                    call(evaluator.mod_switch_to_next_inplace, out)
            case _:
                assert isinstance(op, rlwe.MulScaleOp | rlwe.BoundaryOp)

    def _is_square(self, op: rlwe.MulOp) -> bool:
        return op.lhs is op.rhs or (isinstance(copy := op.lhs.owner, rlwe.CopyOp) and copy.input is op.rhs)

    def _times(self, out: Ciphertext, amount: int, level: int) -> None:
        # In BFV, SEAL would multiply by t - |amount|, and the noise with it.
        if amount < 0:
            _allowing_transparent(self._evaluator.negate_inplace, out)
        if abs(amount) != 1:
            if self.context.ckks:
                plaintext = sealapi.Plaintext()
                self.context.encoder.encode(float(abs(amount)), self._level_ids[level], 1.0, plaintext)
            else:
                plaintext = self.context.encode(np.array([abs(amount)]), State(level, 1))
            _allowing_transparent(self._evaluator.multiply_plain_inplace, out, plaintext)


def _allowing_transparent(operation: Callable[..., None], *arguments: Any) -> None:
    """SEAL raises, once it has written the result, if that no longer depends on the key: `x - x`, or `x` times zero.

    Such a result no longer depends on any secret either. It is a right one, and a public zero can give it at run time.
    """
    try:
        operation(*arguments)
    except RuntimeError as error:
        if "transparent" not in str(error):
            raise
