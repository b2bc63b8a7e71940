"""Evaluates an executable on OpenFHE."""

from __future__ import annotations

from slotwise.executable import Executable, Instruction
from slotwise.runtime.interpreter import Interpreter
from slotwise.runtime.openfhe.context import Ciphertext, Context, Plaintext


class OpenfheServer(Interpreter[Ciphertext, Plaintext]):
    """Runs instructions on OpenFHE. A client's one key is its map of rotation keys, as the context holds the rest."""

    def __init__(self, executable: Executable, context: Context, galois_elements: list[int]) -> None:
        super().__init__(executable, lambda row, table: context.encode(row, table.type))
        self._context, self._galois_elements = context, galois_elements

    def apply(self, instruction: Instruction, operands: list[Ciphertext]) -> list[Ciphertext]:
        """Returns the results. What OpenFHE offers only in place overwrites the first operand."""
        context, values, first = self._context.openfhe, self.executable.values, operands[0]
        source, result = values[instruction.operands[0]], values[instruction.results[0]]
        match instruction.opcode:
            case "copy" | "mul_scale":
                return [first if source.buffer == result.buffer else first.Clone()]
            case "mul" | "square":
                return [reset_scale_degree(context.EvalMultNoRelin(*operands))]
            case "dot":
                return [reset_scale_degree(self._dot(instruction, operands))]
            case "mul_integer" | "upscale":
                return [self._context.multiply_by_integer(first, instruction.amount)]
            case "rotate":
                return self._rotate(instruction, first)
            case "add":
                context.EvalAddInPlace(*operands)
            case "sub":
                context.EvalSubInPlace(*operands)
            case "add_plain":
                context.EvalAddInPlace(first, self.plaintexts.get(instruction.table))
            case "sub_plain":
                context.EvalSubInPlace(first, self.plaintexts.get(instruction.table))
            case "relinearize":
                context.RelinearizeInPlace(first)
            case "rescale":
                context.ModReduceInPlace(first)
                reset_scale_degree(first)
            case "drop_level":
                context.LevelReduceInPlace(first, None, source.type.level - result.type.level)
            case opcode:
                raise ValueError(f"OpenFHE has no {opcode}")
        return [first]

    def _dot(self, instruction: Instruction, operands: list[Ciphertext]) -> Ciphertext:
        context, pairs = self._context.openfhe, zip(operands, instruction.rows, strict=True)
        terms = (context.EvalMult(operand, self.plaintexts.get(instruction.table, row)) for operand, row in pairs)
        total = next(terms)
        for term in terms:
            context.EvalAddInPlace(total, term)
        return total

    def _rotate(self, instruction: Instruction, source: Ciphertext) -> list[Ciphertext]:
        """Returns the rotations, hoisted except for those by half the degree or more, which also swap the rows."""
        context, half = self._context.openfhe, self._context.degree // 2
        hoists = sum(shift < half for shift in instruction.shifts) > 1
        digits = context.EvalFastRotationPrecompute(source) if hoists else None
        return [
            context.EvalFastRotation(source, shift, digits)
            if hoists and shift < half
            else context.EvalAutomorphism(source, self._galois_elements[key], self.keys[0])
            for shift, key in zip(instruction.shifts, instruction.keys, strict=True)
        ]


def reset_scale_degree(ciphertext: Ciphertext) -> Ciphertext:
    """Keeps OpenFHE from counting the products since the last rescale, and returns the ciphertext."""
    ciphertext.SetNoiseScaleDeg(1)
    return ciphertext
