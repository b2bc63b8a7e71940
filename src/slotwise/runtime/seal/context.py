"""SEAL's objects for one set of parameters, which a client and a server both need."""

from __future__ import annotations

from typing import Any

import numpy as np
from tenseal import sealapi

from slotwise.base.arrays import Array
from slotwise.errors import BackendError
from slotwise.executable import CiphertextState
from slotwise.fhe.capabilities import LIBRARIES
from slotwise.fhe.packing import repeat_period
from slotwise.fhe.parameters import Parameters

_SCHEME_NUMBERS = {"bfv": 1, "ckks": 2, "bgv": 3}  # the bindings have no name for BGV

Ciphertext = Any
Plaintext = Any


class Context:
    """Holds the `SEALContext`, its encoder and its evaluator, and the id by which SEAL names each level."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters, self.is_ckks = parameters, parameters.scheme == "ckks"
        literal = sealapi.EncryptionParameters(_SCHEME_NUMBERS[parameters.scheme])
        literal.set_poly_modulus_degree(parameters.ring_degree)
        literal.set_coeff_modulus([sealapi.Modulus(prime) for prime in parameters.primes + parameters.special_primes])
        if not self.is_ckks:
            literal.set_plain_modulus(parameters.plain_modulus)
        self.seal = seal = sealapi.SEALContext(literal, True, sealapi.SEC_LEVEL_TYPE.TC128)
        if not seal.parameters_set():
            raise BackendError(
                f"SEAL rejects the parameters: {seal.parameters_error_message()}", "Try the lattigo backend."
            )
        self.level_ids = {}
        data = seal.first_context_data()
        while data is not None:
            self.level_ids[data.chain_index()] = data.parms_id()
            data = data.next_context_data()
        self.encoder = (sealapi.CKKSEncoder if self.is_ckks else sealapi.BatchEncoder)(seal)
        self.evaluator = sealapi.Evaluator(seal)

    def galois_element(self, shift: int) -> int:
        return LIBRARIES["seal"].galois_element(self.parameters.ring_degree, shift)

    def encode(self, values: Array, state: CiphertextState) -> Plaintext:
        plaintext, parameters = sealapi.Plaintext(), self.parameters
        if self.is_ckks:
            slots = repeat_period(values.astype(float), parameters.slots)
            self.encoder.encode(slots.tolist(), self.level_ids[state.level], state.scale, plaintext)
        else:
            self.encoder.encode(
                repeat_period(values % parameters.plain_modulus, parameters.ring_degree).tolist(), plaintext
            )
        return plaintext

    def decode(self, plaintext: Plaintext) -> Array:
        decode = self.encoder.decode_double if self.is_ckks else self.encoder.decode_int64
        return np.array(decode(plaintext)[: self.parameters.slots])
