"""Runs the circuit on Microsoft SEAL, op by op, through `tenseal.sealapi`."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from tenseal import sealapi
from xdsl.ir import SSAValue

from slotwise.arrays import Array
from slotwise.backends.circuit import Circuit, Times, Traffic
from slotwise.dialects import rlwe
from slotwise.dialects.rlwe_types import State, state_of
from slotwise.dialects.values import to_integers
from slotwise.errors import BackendError
from slotwise.layout.packing import repeated
from slotwise.passes.manage.tally import RELINEARIZATION

_SCHEME_NUMBERS = {"bfv": 1, "ckks": 2, "bgv": 3}  # the bindings have no name for BGV

Ciphertext = Any
Plaintext = Any


class SealSession:
    def __init__(self, circuit: Circuit, threads: int = 1) -> None:
        self._circuit, self._parameters = circuit, circuit.parameters
        self._ckks = self._parameters.scheme == "ckks"
        self._context = context = self._new_context()
        self._level_ids = {}
        data = context.first_context_data()
        while data is not None:
            self._level_ids[data.chain_index()] = data.parms_id()
            data = data.next_context_data()
        self._encoder = (sealapi.CKKSEncoder if self._ckks else sealapi.BatchEncoder)(context)
        self._evaluator = sealapi.Evaluator(context)
        self.renew_keys()
        self._tables = dict(circuit.tables.fixed)
        self._encodings: dict[tuple[int, int], Plaintext] = {}
        self._room = circuit.encoding_budget()
        for number, table in self._tables.items():
            for row in range(len(table)):
                if self._room > 0:
                    self._plaintext(circuit.tables.encodes[number].result, row)
        self._buffers = [sealapi.Ciphertext() for _ in range(circuit.buffers)]
        self._term = sealapi.Ciphertext()
        self._vectors: Sequence[Array] = []  # of the last run
        self._outputs: list[Ciphertext] = []
        self._starts: list[float] = []  # of each op of the last run

    def run(self, vectors: Sequence[Array], late_tables: Mapping[int, Array]) -> tuple[list[Array], Times]:
        circuit, clock = self._circuit, [time.perf_counter()]
        self._vectors = vectors
        for vector, value, buffer in zip(vectors, circuit.inputs, self._buffers, strict=False):
            self._encrypt(vector, state_of(value), buffer)
        clock.append(time.perf_counter())
        self._tables.update(late_tables)
        for number, row in [key for key in self._encodings if key[0] in late_tables]:
            del self._encodings[number, row]
            self._room += self._size(circuit.tables.encodes[number].result)
        self._starts = []
        for op in circuit.ops:
            self._starts.append(time.perf_counter())
            self._apply(op, result := self._buffer(op.results[0]))
            if self._ckks:
                # SEAL adds only at exactly equal scales, and its own running product may differ in the last bit.
                result.scale = state_of(op.results[0]).scale
        self._outputs = [*map(self._buffer, circuit.outputs)]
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

        # The run has overwritten its inputs. Keys are made again too, in the seeded form in which they are sent.
        inputs = [sealapi.Ciphertext() for _ in self._vectors]
        for vector, value, ciphertext in zip(self._vectors, self._circuit.inputs, inputs, strict=False):
            self._encrypt(vector, state_of(value), ciphertext)
        keys = [make() for make, _ in self._key_makers()]
        return Traffic(size(keys), size(inputs), size(self._outputs))

    def renew_keys(self) -> None:
        self._generator = generator = sealapi.KeyGenerator(self._context)
        self._galois_keys, self._relin_keys = sealapi.GaloisKeys(), sealapi.RelinKeys()
        for make, keys in self._key_makers():
            make(keys)
        key = generator.secret_key()
        self._decryptor = sealapi.Decryptor(self._context, key)
        if self._parameters.public_key:
            generator.create_public_key(key := sealapi.PublicKey())
        self._encryptor = sealapi.Encryptor(self._context, key)

    def laps(self) -> list[float]:
        return [1e3 * (end - start) for start, end in pairwise(self._starts)]

    def noise_budget(self) -> float:
        return float(min(map(self._decryptor.invariant_noise_budget, self._outputs)))

    def _new_context(self) -> Any:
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

    def _key_makers(self) -> Iterator[tuple[Callable[..., Any], Any]]:
        """Each fills the keys that come with it, or without an argument returns their seeded form."""
        shifts = [key.shift for key in self._circuit.keys]
        if elements := [self._galois_element(shift) for shift in shifts if shift != RELINEARIZATION]:
            yield partial(self._generator.create_galois_keys, elements), self._galois_keys
        if RELINEARIZATION in shifts:
            yield self._generator.create_relin_keys, self._relin_keys

    def _galois_element(self, shift: int) -> int:
        degree = self._parameters.ring_degree
        swap, shift = divmod(shift, degree // 2)
        return (-1 if swap else 1) * pow(3, shift, 2 * degree) % (2 * degree)

    def _buffer(self, value: SSAValue) -> Ciphertext:
        return self._buffers[self._circuit.storage[value]]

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

    def _encrypt(self, vector: Array, state: State, out: Ciphertext) -> None:
        encryptor, public = self._encryptor, self._parameters.public_key
        if self._ckks or state.level == len(self._parameters.primes) - 1:
            (encryptor.encrypt if public else encryptor.encrypt_symmetric)(self._encode(vector, state), out)
        else:
            # A BGV plaintext names no level, and would be encrypted at the top one.
            (encryptor.encrypt_zero if public else encryptor.encrypt_zero_symmetric)(self._level_ids[state.level], out)
            self._evaluator.add_plain_inplace(out, self._encode(vector, state))

    def _decrypt(self, ciphertext: Ciphertext) -> Array:
        self._decryptor.decrypt(ciphertext, plaintext := sealapi.Plaintext())
        decode = self._encoder.decode_double if self._ckks else self._encoder.decode_int64
        return np.array(decode(plaintext)[: self._parameters.slots])

    def _apply(self, op: rlwe.InPlaceOp, out: Ciphertext) -> None:
        """But for a copy and a dot, `out` already holds the first operand."""
        evaluator, level, call = self._evaluator, state_of(op.results[0]).level, _allowing_transparent
        match op:
            case rlwe.CopyOp():
                call(evaluator.mod_switch_to, self._buffer(op.input), self._level_ids[level], out)
            case rlwe.AddOp():
                call(evaluator.add_inplace, out, self._buffer(op.rhs))
            case rlwe.SubOp():
                call(evaluator.sub_inplace, out, self._buffer(op.rhs))
            case rlwe.MulOp() if self._is_square(op):
                call(evaluator.square_inplace, out)
            case rlwe.MulOp():
                call(evaluator.multiply_inplace, out, self._buffer(op.rhs))
            case rlwe.AddPlainOp():
                call(evaluator.add_plain_inplace, out, self._plaintext(op.plaintexts, 0))
            case rlwe.SubPlainOp():
                call(evaluator.sub_plain_inplace, out, self._plaintext(op.plaintexts, 0))
            case rlwe.DotOp():
                for number, (value, row) in enumerate(zip(op.inputs, to_integers(op.rows), strict=True)):
                    term = self._term if number else out
                    call(evaluator.multiply_plain, self._buffer(value), self._plaintext(op.plaintexts, row), term)
                    if number:
                        call(evaluator.add_inplace, out, term)
            case rlwe.MulIntegerOp():
                self._times(out, self._parameters.centred(op.amount.value.data), level)
            case rlwe.UpscaleOp():
                self._times(out, op.multiplier, level)
            case rlwe.RotateOp():
                (shift,) = to_integers(op.shifts)
                call(evaluator.apply_galois_inplace, out, self._galois_element(shift), self._galois_keys)
            case rlwe.RelinearizeOp():
                call(evaluator.relinearize_inplace, out, self._relin_keys)
            case rlwe.RescaleOp():
                call(evaluator.rescale_to_next_inplace if self._ckks else evaluator.mod_switch_to_next_inplace, out)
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
            if self._ckks:
                self._encoder.encode(float(abs(amount)), self._level_ids[level], 1.0, plaintext := sealapi.Plaintext())
            else:
                plaintext = self._encode(np.array([abs(amount)]), State(level, 1))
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
