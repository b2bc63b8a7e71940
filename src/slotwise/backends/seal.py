"""Runs the circuit on Microsoft SEAL, op by op, through `tenseal.sealapi`."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from tenseal import sealapi
from xdsl.ir import Operation, SSAValue

from slotwise.arrays import Array
from slotwise.backends.circuit import ENCODING_BUDGET, Circuit, Times, Traffic
from slotwise.dialects import rlwe
from slotwise.dialects.rlwe import State, state_of
from slotwise.dialects.values import to_integers
from slotwise.errors import BackendError
from slotwise.evaluate.walk import walk
from slotwise.layout.packing import repeated

_SCHEME_NUMBERS = {"bfv": 1, "ckks": 2, "bgv": 3}  # the bindings have no name for BGV

Ciphertext = Any
Plaintext = Any


class SealSession:
    def __init__(self, circuit: Circuit, threads: int = 1) -> None:
        self._circuit, self._parameters = circuit, circuit.parameters
        self._ckks = self._parameters.scheme == "ckks"
        context = self._context()
        self._level_ids = {}
        data = context.first_context_data()
        while data is not None:
            self._level_ids[data.chain_index()] = data.parms_id()
            data = data.next_context_data()
        self._encoder = (sealapi.CKKSEncoder if self._ckks else sealapi.BatchEncoder)(context)
        self._evaluator = sealapi.Evaluator(context)
        self._make_keys(context)
        self._tables = dict(circuit.tables.fixed)
        self._encodings: dict[tuple[int, int], Plaintext] = {}
        self._room = ENCODING_BUDGET
        for number, table in self._tables.items():
            for row in range(len(table)):
                if self._room > 0:
                    self._plaintext(circuit.tables.encodes[number].result, row)
        self._inputs: list[Ciphertext] = []
        self._outputs: list[Ciphertext] = []
        self._starts: list[float] = []  # of each op of the last run

    def run(self, vectors: Sequence[Array], late_tables: Mapping[int, Array]) -> tuple[list[Array], Times]:
        circuit, clock = self._circuit, [time.perf_counter()]
        self._inputs = [
            self._encrypt(vector, state_of(value)) for vector, value in zip(vectors, circuit.inputs, strict=True)
        ]
        clock.append(time.perf_counter())
        self._tables.update(late_tables)
        for number, row in [key for key in self._encodings if key[0] in late_tables]:
            del self._encodings[number, row]
            self._room += self._size(circuit.tables.encodes[number].result)
        values: dict[SSAValue, Ciphertext] = dict.fromkeys(circuit.table_numbers)
        values.update(zip(circuit.inputs, self._inputs, strict=True))
        self._starts = []
        self._outputs = walk(circuit.ops, values, self._step, circuit.outputs)
        self._starts.append(time.perf_counter())
        clock.append(time.perf_counter())
        outputs = [self._decrypt(ciphertext) for ciphertext in self._outputs]
        return outputs, Times(*(1e3 * np.diff([*clock, time.perf_counter()])).tolist())

    def traffic(self) -> Traffic:
        def size(parts: Sequence[Any]) -> int:
            with tempfile.TemporaryDirectory() as folder:  # SEAL serialises only to a path
                for number, part in enumerate(parts):
                    part.save(str(Path(folder, str(number))))
                return sum(file.stat().st_size for file in Path(folder).iterdir())

        keys = [each for each in (self._galois_keys, self._relin_keys) if each.size()]
        return Traffic(size(keys), size(self._inputs), size(self._outputs))

    def laps(self) -> list[float]:
        return [1e3 * (end - start) for start, end in pairwise(self._starts)]

    def noise_budget(self) -> float:
        return float(min(map(self._decryptor.invariant_noise_budget, self._outputs)))

    def _context(self) -> Any:
        parameters = self._parameters
        literal = sealapi.EncryptionParameters(_SCHEME_NUMBERS[parameters.scheme])
        literal.set_poly_modulus_degree(parameters.ring_degree)
        literal.set_coeff_modulus([sealapi.Modulus(prime) for prime in parameters.primes + parameters.special_primes])
        if not self._ckks:
            literal.set_plain_modulus(parameters.plain_modulus)
        context = sealapi.SEALContext(literal, True, sealapi.SEC_LEVEL_TYPE.TC128)
        if not context.parameters_set():
            raise BackendError(
                f"SEAL rejects the parameters: {context.parameters_error_message()}", "Try the lattigo backend."
            )
        return context

    def _make_keys(self, context: Any) -> None:
        generator = sealapi.KeyGenerator(context)
        self._galois_keys, self._relin_keys = sealapi.GaloisKeys(), sealapi.RelinKeys()
        if shifts := self._circuit.rotation_keys():
            generator.create_galois_keys([self._galois_element(shift) for shift in shifts], self._galois_keys)
        if self._circuit.relinearization_level() is not None:
            generator.create_relin_keys(self._relin_keys)
        key = generator.secret_key()
        self._decryptor = sealapi.Decryptor(context, key)
        if self._parameters.public_key:
            generator.create_public_key(key := sealapi.PublicKey())
        self._encryptor = sealapi.Encryptor(context, key)

    def _galois_element(self, shift: int) -> int:
        return pow(3, shift, 2 * self._parameters.ring_degree)

    def _encode(self, values: Array, state: State) -> Plaintext:
        plaintext = sealapi.Plaintext()
        if self._ckks:
            slots = repeated(values.astype(float), self._parameters.slots)
            self._encoder.encode(slots.tolist(), self._level_ids[state.level], state.scale, plaintext)
        else:
            residues = values % self._parameters.plain_modulus
            self._encoder.encode(repeated(residues, self._parameters.ring_degree).tolist(), plaintext)
        return plaintext

    def _size(self, plaintexts: SSAValue) -> int:
        return 8 * self._parameters.ring_degree * (state_of(plaintexts).level + 1)

    def _plaintext(self, plaintexts: SSAValue, row: int) -> Plaintext:
        number, state = self._circuit.table_numbers[plaintexts], state_of(plaintexts)
        if (plaintext := self._encodings.get((number, row))) is None:
            plaintext = self._encode(self._tables[number][row], state)
            if self._parameters.scheme == "bgv" and self._circuit.tables.encodes[number].factor:
                self._evaluator.transform_to_ntt_inplace(plaintext, self._level_ids[state.level])
            if self._room > 0:
                self._encodings[number, row] = plaintext
                self._room -= self._size(plaintexts)
        return plaintext

    def _encrypt(self, vector: Array, state: State) -> Ciphertext:
        encrypt = self._encryptor.encrypt if self._parameters.public_key else self._encryptor.encrypt_symmetric
        return _new(encrypt, self._encode(vector, state))

    def _decrypt(self, ciphertext: Ciphertext) -> Array:
        self._decryptor.decrypt(ciphertext, plaintext := sealapi.Plaintext())
        decode = self._encoder.decode_double if self._ckks else self._encoder.decode_int64
        return np.array(decode(plaintext)[: self._parameters.slots])

    def _step(self, op: Operation, operands: list[Ciphertext]) -> list[Ciphertext]:
        self._starts.append(time.perf_counter())
        if isinstance(op, rlwe.RotateOp):
            elements = map(self._galois_element, to_integers(op.shifts))
            return [_new(self._evaluator.apply_galois, operands[0], element, self._galois_keys) for element in elements]
        result = self._apply(op, operands)
        if self._ckks:
            # SEAL adds only at exactly equal scales, and its own running product may differ in the last bit.
            result.scale = state_of(op.results[0]).scale
        return [result]

    def _apply(self, op: Operation, operands: list[Ciphertext]) -> Ciphertext:
        evaluator, first = self._evaluator, operands[0]
        match op:
            case rlwe.AddOp():
                return _new(evaluator.add, *operands)
            case rlwe.SubOp():
                return _new(evaluator.sub, *operands)
            case rlwe.MulOp():
                return _new(evaluator.square, first) if op.lhs is op.rhs else _new(evaluator.multiply, *operands)
            case rlwe.AddPlainOp():
                return _new(evaluator.add_plain, first, self._plaintext(op.plaintexts, 0))
            case rlwe.SubPlainOp():
                return _new(evaluator.sub_plain, first, self._plaintext(op.plaintexts, 0))
            case rlwe.DotOp():
                pairs = zip(operands[1:], to_integers(op.rows), strict=True)
                terms = (
                    _new(evaluator.multiply_plain, each, self._plaintext(op.plaintexts, row)) for each, row in pairs
                )
                total = next(terms)
                for term in terms:
                    _allowing_transparent(evaluator.add_inplace, total, term)
                return total
            case rlwe.MulIntegerOp():
                return self._times(first, op.amount.value.data, state_of(op.input).level)
            case rlwe.UpscaleOp():
                return self._times(first, op.multiplier, state_of(op.input).level)
            case rlwe.RelinearizeOp():
                return _new(evaluator.relinearize, first, self._relin_keys)
            case rlwe.RescaleOp():
                return _new(evaluator.rescale_to_next if self._ckks else evaluator.mod_switch_to_next, first)
        return _new(evaluator.mod_switch_to, first, self._level_ids[state_of(op.results[0]).level])

    def _times(self, ciphertext: Ciphertext, amount: int, level: int) -> Ciphertext:
        amount = amount if self._ckks else self._parameters.centred(amount)
        # In BFV, SEAL would multiply by t - |amount|, and the noise with it.
        if amount < 0:
            ciphertext, amount = _new(self._evaluator.negate, ciphertext), -amount
            if amount == 1:
                return ciphertext
        if self._ckks:
            self._encoder.encode(float(amount), self._level_ids[level], 1.0, plaintext := sealapi.Plaintext())
        else:
            plaintext = self._encode(np.array([amount]), State(level, 1))
        return _new(self._evaluator.multiply_plain, ciphertext, plaintext)


def _new(operation: Callable[..., None], *operands: Any) -> Ciphertext:
    _allowing_transparent(operation, *operands, result := sealapi.Ciphertext())
    return result


def _allowing_transparent(operation: Callable[..., None], *arguments: Any) -> None:
    """SEAL raises, once it has written the result, if that no longer depends on the key: `x - x`, or `x` times zero.

    Such a result no longer depends on any secret either. It is a right one, and a public zero can give it at run time.
    """
    try:
        operation(*arguments)
    except RuntimeError as error:
        if "transparent" not in str(error):
            raise
