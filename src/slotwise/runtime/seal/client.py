"""Makes keys, encrypts and decrypts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tenseal import sealapi

from slotwise.base.arrays import Array
from slotwise.base.frames import Part
from slotwise.base.progress import working
from slotwise.runtime.seal.context import Ciphertext, Context
from slotwise.runtime.seal.wire import Wire
from slotwise.runtime.sides import MAKING_KEYS, Terms, Traffic

_SLOW_KEYS = 50 << 20  # in bytes. They take about a second.


def seal_traffic(terms: Terms) -> Traffic:
    return Wire(Context(terms.parameters), terms).sizes.traffic()


class SealClient:
    def __init__(self, terms: Terms, context: Context | None = None) -> None:
        self._terms, self._context = terms, context or Context(terms.parameters)
        self._wire = Wire(self._context, terms)
        self.sizes = self._wire.sizes

    def draw_secret(self) -> bytes:
        self._use(sealapi.KeyGenerator(self._context.seal))
        return self._wire.dump(self._generator.secret_key(), self._wire.secret)

    def set_secret(self, secret: Part) -> None:
        key = self._wire.load(sealapi.SecretKey(), self._wire.secret, secret)
        self._use(sealapi.KeyGenerator(self._context.seal, key))

    def set_public(self, public: Part) -> None:
        key = self._wire.load(sealapi.PublicKey(), self._wire.public, public)
        self._encryptor = sealapi.Encryptor(self._context.seal, key)

    def public_key(self) -> bytes:
        return self._wire.dump(self._public_key(), self._wire.public)

    def evaluation_keys(self) -> list[bytes]:
        return [self._wire.dump(self.make_keys(kind), form) for kind, form in self._wire.keys.items()]

    def encrypt(self, vectors: Mapping[int, Array]) -> list[bytes]:
        sent = []
        for number, vector in vectors.items():
            if self._wire.is_seeded(state := self._terms.inputs[number]):
                ciphertext = self._encryptor.encrypt_symmetric(self._context.encode(vector, state))
            else:
                self.encrypt_into(ciphertext := sealapi.Ciphertext(), number, vector)
            sent.append(self._wire.dump(ciphertext, self._wire.inputs[number]))
        return sent

    def decrypt(self, outputs: Sequence[Part]) -> list[Array]:
        pairs = zip(self._wire.outputs, outputs, strict=True)
        return [self.decrypted(self._wire.load(sealapi.Ciphertext(), form, data)) for form, data in pairs]

    def make_keys(self, kind: str, *into: Any) -> Any:
        """Fills the keys that are given, or else returns their seeded form."""
        with working(MAKING_KEYS, at_once=sum(self.sizes.keys) > _SLOW_KEYS):
            if kind == "relin":
                return self._generator.create_relin_keys(*into)
            return self._generator.create_galois_keys(self._wire.elements, *into)

    def encrypt_into(self, out: Ciphertext, number: int, vector: Array) -> None:
        context, encryptor, state = self._context, self._encryptor, self._terms.inputs[number]
        public, plaintext = context.parameters.public_key, context.encode(vector, state)
        if context.ckks or state.level == len(context.parameters.primes) - 1:
            (encryptor.encrypt if public else encryptor.encrypt_symmetric)(plaintext, out)
        else:
            # A BGV plaintext names no level, and would be encrypted at the top one.
            encrypt_zero = encryptor.encrypt_zero if public else encryptor.encrypt_zero_symmetric
            encrypt_zero(context.level_ids[state.level], out)
            context.evaluator.add_plain_inplace(out, plaintext)

    def decrypted(self, ciphertext: Ciphertext) -> Array:
        self._decryptor.decrypt(ciphertext, plaintext := sealapi.Plaintext())
        return self._context.decode(plaintext)

    def noise_budget(self, ciphertext: Ciphertext) -> float:
        return float(self._decryptor.invariant_noise_budget(ciphertext))

    def _use(self, generator: Any) -> None:
        self._generator, context, secret = generator, self._context, generator.secret_key()
        self._decryptor = sealapi.Decryptor(context.seal, secret)
        self._encryptor = sealapi.Encryptor(
            context.seal, self._public_key() if context.parameters.public_key else secret
        )

    def _public_key(self) -> Any:
        self._generator.create_public_key(key := sealapi.PublicKey())
        return key
