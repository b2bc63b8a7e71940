"""Evaluates an executable on SEAL."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from tenseal import sealapi

from slotwise.base.arrays import Array
from slotwise.base.progress import track
from slotwise.executable import CiphertextState, Executable, Instruction, Table
from slotwise.runtime.interpreter import Interpreter
from slotwise.runtime.library import ENCODING
from slotwise.runtime.seal.context import Ciphertext, Context, Plaintext


class SealServer(Interpreter[Ciphertext, Plaintext]):
    """Runs instructions on SEAL. A client's keys are its `GaloisKeys` and then its `RelinKeys`, each only if needed."""

    def __init__(self, executable: Executable, context: Context) -> None:
        super().__init__(executable, partial(_encode_row, context))
        self._context, self._evaluator, self._level_ids = context, context.evaluator, context.level_ids
        self.buffers = {number: sealapi.Ciphertext() for number in range(executable.buffers)}
        self._term = sealapi.Ciphertext()
        for number in track([*executable.weights], ENCODING):
            self.plaintexts.set_table(number, executable.weights[number])

    def evaluate_lazily(
        self, client: int, load: Callable[[int], Ciphertext], late_tables: Mapping[int, Array]
    ) -> list[Ciphertext]:
        """Returns the outputs. It loads each input when that is first read, and frees it after its last use."""
        executable, count = self.executable, len(self.executable.spec.inputs)
        reads = [*(each.operands for each in executable.instructions), executable.outputs]
        last_reads, unloaded = {value: at for at, values in enumerate(reads) for value in values}, set(range(count))
        self.begin(client, [], late_tables)
        for at, instruction in enumerate([*executable.instructions, None]):
            for value in unloaded.intersection(reads[at]):
                self.buffers[value] = load(value)
                unloaded.remove(value)
            if instruction:
                self.step()
                dead = {executable.values[value].buffer for value in reads[at] if last_reads[value] == at}
                dead -= {executable.values[value].buffer for value in instruction.results}
                self.buffers.update((buffer, sealapi.Ciphertext()) for buffer in dead if buffer < count)
        return [*map(self.read, executable.outputs)]

    def apply(self, instruction: Instruction, operands: list[Ciphertext]) -> list[Ciphertext]:
        (result,) = instruction.results
        out, state = self.read(result), self.executable.values[result].type
        self._write(out, state.level, instruction, operands)
        if self._context.is_ckks:
            # SEAL adds only at exactly equal scales, and its own running product may differ in the last bit.
            out.scale = state.scale
        return [out]

    def _write(self, out: Ciphertext, level: int, instruction: Instruction, operands: list[Ciphertext]) -> None:
        """Writes the result into `out`. Except in a copy and a dot, `out` already holds the first operand."""
        evaluator, call = self._evaluator, _allow_transparent
        match instruction.opcode:
            case "copy" | "mul_scale":
                if operands[0] is not out:
                    call(evaluator.mod_switch_to, operands[0], self._level_ids[level], out)
            case "add":
                call(evaluator.add_inplace, out, operands[1])
            case "sub":
                call(evaluator.sub_inplace, out, operands[1])
            case "square":
                call(evaluator.square_inplace, out)
            case "mul":
                call(evaluator.multiply_inplace, out, operands[1])
            case "add_plain":
                call(evaluator.add_plain_inplace, out, self.plaintexts.get(instruction.table))
            case "sub_plain":
                call(evaluator.sub_plain_inplace, out, self.plaintexts.get(instruction.table))
            case "dot":
                for number, (operand, row) in enumerate(zip(operands, instruction.rows, strict=True)):
                    term = self._term if number else out
                    call(evaluator.multiply_plain, operand, self.plaintexts.get(instruction.table, row), term)
                    if number:
                        call(evaluator.add_inplace, out, term)
            case "mul_integer" | "upscale":
                self._multiply_by_integer(out, instruction.amount, level)
            case "rotate":
                element = self._context.galois_element(*instruction.shifts)
                call(evaluator.apply_galois_inplace, out, element, self.keys[0])
            case "relinearize":
                call(evaluator.relinearize_inplace, out, self.keys[-1])
            case "rescale":
                is_ckks = self._context.is_ckks
                call(evaluator.rescale_to_next_inplace if is_ckks else evaluator.mod_switch_to_next_inplace, out)
            case "drop_level":
                # One prime at a time, since SEAL stops after the first if the ciphertext is transparent.
                for _ in range(out.coeff_modulus_size() - 1 - level):
                    call(evaluator.mod_switch_to_next_inplace, out)
            case opcode:
                raise ValueError(f"SEAL has no {opcode}")

    def _multiply_by_integer(self, out: Ciphertext, amount: int, level: int) -> None:
        # In BFV, SEAL would multiply by t - |amount|, and the noise with it.
        if amount < 0:
            _allow_transparent(self._evaluator.negate_inplace, out)
        if abs(amount) != 1:
            if self._context.is_ckks:
                plaintext = sealapi.Plaintext()
                self._context.encoder.encode(float(abs(amount)), self._level_ids[level], 1.0, plaintext)
            else:
                plaintext = self._context.encode(np.array([abs(amount)]), CiphertextState(level, 1))
            _allow_transparent(self._evaluator.multiply_plain_inplace, out, plaintext)


def _encode_row(context: Context, row: Array, table: Table) -> Plaintext:
    plaintext = context.encode(row, table.type)
    if context.parameters.scheme == "bgv" and table.factor:
        context.evaluator.transform_to_ntt_inplace(plaintext, context.level_ids[table.type.level])
    return plaintext


def _allow_transparent(operation: Callable[..., None], *arguments: Any) -> None:
    """Runs an operation whose result may no longer depend on the key, such as `x - x` or `x` times zero.

    SEAL calls such a result transparent, and raises after it has written it. The result is right and depends on no
    secret, and a public argument that is zero can cause it at run time, so the error is ignored.
    """
    try:
        operation(*arguments)
    except RuntimeError as error:
        if "transparent" not in str(error):  # the bindings have one class for all errors
            raise
