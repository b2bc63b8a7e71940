"""Makes SEAL's keys, encrypts and decrypts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tenseal import sealapi

from slotwise.base.arrays import Array
from slotwise.base.progress import show_progress
from slotwise.executable import CiphertextState, ClientSpec
from slotwise.runtime.interpreter import time_steps
from slotwise.runtime.library import MAKING_KEYS, Timed
from slotwise.runtime.seal.context import Ciphertext, Context
from slotwise.runtime.seal.wire import Wire

_SLOW_KEY_BYTES = 50 << 20  # keys of this size take about a second to make


class SealClient:
    """A `Client` whose keys and ciphertexts are SEAL's own objects."""

    def __init__(self, spec: ClientSpec, context: Context) -> None:
        self._spec, self._context, self.wire = spec, context, Wire(context, spec)
        self.sizes = self.wire.sizes

    def generate_secret(self) -> None:
        self._set_generator(sealapi.KeyGenerator(self._context.seal))

    def get_secret_key(self) -> Any:
        return self._generator.secret_key()

    def set_secret_key(self, key: Any) -> None:
        self._set_generator(sealapi.KeyGenerator(self._context.seal, key))

    def generate_public_key(self) -> Any:
        self._generator.create_public_key(key := sealapi.PublicKey())
        return key

    def set_public_key(self, key: Any) -> None:
        self._encryptor = sealapi.Encryptor(self._context.seal, key)

    def generate_evaluation_keys(self) -> Iterator[Any]:
        for kind in self.wire.key_forms:
            self.generate_keys(kind, keys := kind())
            yield keys

    def generate_keys(self, kind: type, *into: Any) -> Any:
        """Generates the `RelinKeys` or the `GaloisKeys`, in `into` if that is given.

        Without it, this returns them with seeds in place of their random halves. Those can be saved, but not used.
        """
        with show_progress(MAKING_KEYS, at_once=sum(self.sizes.keys) > _SLOW_KEY_BYTES):
            if kind is sealapi.RelinKeys:
                return self._generator.create_relin_keys(*into)
            return self._generator.create_galois_keys(self.wire.galois_elements, *into)

    def encrypt(self, vectors: Mapping[int, Array]) -> Timed[Ciphertext]:
        return time_steps(self.encrypt_one(vector, self._spec.inputs[number]) for number, vector in vectors.items())

    def encrypt_one(self, vector: Array, state: CiphertextState) -> Ciphertext:
        context, encryptor, out = self._context, self._encryptor, sealapi.Ciphertext()
        public, plaintext = context.parameters.public_key, context.encode(vector, state)
        if context.is_ckks or state.level == len(context.parameters.primes) - 1:
            (encryptor.encrypt if public else encryptor.encrypt_symmetric)(plaintext, out)
        else:
            # A BGV plaintext names no level, and would be encrypted at the top one.
            encrypt_zero = encryptor.encrypt_zero if public else encryptor.encrypt_zero_symmetric
            encrypt_zero(context.level_ids[state.level], out)
            context.evaluator.add_plain_inplace(out, plaintext)
        return out

    def encrypt_seeded(self, vector: Array, state: CiphertextState) -> Any:
        """Returns a ciphertext with a seed in place of its random half. It can be saved, but not used."""
        return self._encryptor.encrypt_symmetric(self._context.encode(vector, state))

    def decrypt(self, ciphertexts: Sequence[Ciphertext], types: Sequence[CiphertextState]) -> Timed[Array]:
        return time_steps(map(self._decrypt_one, ciphertexts))

    def measure_noise_budget(self, ciphertexts: Sequence[Ciphertext], types: Sequence[CiphertextState]) -> float:
        return float(min(map(self._decryptor.invariant_noise_budget, ciphertexts)))

    def _decrypt_one(self, ciphertext: Ciphertext) -> Array:
        self._decryptor.decrypt(ciphertext, plaintext := sealapi.Plaintext())
        return self._context.decode(plaintext)

    def _set_generator(self, generator: Any) -> None:
        self._generator, context, secret = generator, self._context, generator.secret_key()
        self._decryptor = sealapi.Decryptor(context.seal, secret)
        self._encryptor = sealapi.Encryptor(
            context.seal, self.generate_public_key() if context.parameters.public_key else secret
        )
