"""Runs an executable on vectors in the clear: the same instructions on the same buffers, with no keys and no noise."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from slotwise.base.arrays import Array, centre, residues
from slotwise.executable import CiphertextState, Executable, Instruction
from slotwise.fhe.packing import repeat_period
from slotwise.fhe.slot_rows import rotate_rows
from slotwise.runtime.interpreter import Interpreter
from slotwise.runtime.library import Library, Sizes, Timed, Traffic


class _ClearClient:
    sizes = Sizes(0, 0, [], [], [])

    def __init__(self, plain_modulus: int) -> None:
        self._t = plain_modulus

    def generate_secret(self) -> None:
        """Does nothing: it has none."""

    def generate_evaluation_keys(self) -> Iterator[None]:
        return iter(())

    def encrypt(self, vectors: Mapping[int, Array]) -> Timed[Array]:
        return Timed([*vectors.values()], 0)

    def decrypt(self, ciphertexts: Sequence[Array], types: Sequence[CiphertextState]) -> Timed[Array]:
        return Timed([centre(each, self._t) if self._t else each for each in ciphertexts], 0)

    def measure_noise_budget(self, ciphertexts: Sequence[Array], types: Sequence[CiphertextState]) -> float:
        return math.inf


class _Simulator(Interpreter[Array, Array]):
    """Computes the values, to which levels and scales make no difference. Integers wrap at 64 bits unless modular."""

    def __init__(self, executable: Executable) -> None:
        super().__init__(executable, lambda row, table: row)
        parameters = executable.parameters
        self._modulus = parameters.plain_modulus if executable.modular else 0
        self._rotate = partial(rotate_rows, rows=2 if parameters.ring.full and parameters.plain_modulus else 1)
        for number, rows in executable.weights.items():
            self.plaintexts.set_table(number, rows)

    def apply(self, instruction: Instruction, operands: list[Array]) -> list[Array]:
        if not self._modulus:
            return self._compute(instruction, operands)
        results = self._compute(instruction, [residues(operand, self._modulus) for operand in operands])
        return [centre(result, self._modulus).astype(np.int64) for result in results]

    def _compute(self, instruction: Instruction, operands: list[Array]) -> list[Array]:
        first, last = operands[0], operands[-1]

        def plaintext(row: int = 0) -> Array:
            period = self.plaintexts.get(instruction.table, row)
            return repeat_period(residues(period, self._modulus) if self._modulus else period, len(first))

        match instruction.opcode:
            case "add":
                return [first + last]
            case "sub":
                return [first - last]
            case "mul" | "square":
                return [first * last]
            case "add_plain":
                return [first + plaintext()]
            case "sub_plain":
                return [first - plaintext()]
            case "dot":
                terms = zip(instruction.rows, operands, strict=True)
                return [np.asarray(sum(plaintext(row) * vector for row, vector in terms))]
            case "mul_integer":
                return [first * instruction.amount]
            case "mul_scale":
                return [first * instruction.factor]
            case "rotate":
                return [self._rotate(first, shift) for shift in instruction.shifts]
            case "rotate_sum":
                return [np.asarray(sum(map(self._rotate, operands, instruction.shifts)))]
            case "copy" | "upscale" | "downscale" | "relinearize" | "rescale" | "drop_level" | "bootstrap":
                return [first]


LIBRARY = Library(
    open_pair=lambda executable, threads: (_ClearClient(executable.parameters.plain_modulus), _Simulator(executable)),
    predict_traffic=lambda spec: Traffic(0, 0, 0),
)
