"""The Python end of a client's worker. That is one Go program for all circuits, so a bundle gives it only numbers."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

import numpy as np

from slotwise.base.arrays import Array
from slotwise.base.frames import Part
from slotwise.base.progress import working
from slotwise.runtime.lattigo import wire
from slotwise.runtime.lattigo.build import worker_for
from slotwise.runtime.lattigo.emit import client_sources
from slotwise.runtime.process import Process
from slotwise.runtime.sides import MAKING_KEYS, Terms

_SCHEMES = ("bgv", "bfv", "ckks")  # as `fhe.Scheme` numbers them


class LattigoClient:
    def __init__(self, terms: Terms) -> None:
        self._parameters = terms.parameters
        self._process = Process("Lattigo worker", [worker_for(client_sources())])
        self._process.ask(b"p", [json.dumps(_description(terms), default=np.generic.item).encode()])
        self.sizes = wire.read_sizes(self._process.ask(b"s"))

    def draw_secret(self) -> bytes:
        return self._process.ask(b"g")[0]

    def set_secret(self, secret: Part) -> None:
        self._process.ask(b"S", [secret])

    def set_public(self, public: Part) -> None:
        self._process.ask(b"P", [public])

    def public_key(self) -> bytes:
        return self._process.ask(b"u")[0]

    def evaluation_keys(self) -> list[bytes]:
        with working(MAKING_KEYS, len(self.sizes.keys)) as advance:
            return self._process.ask(b"v", advance=advance)

    def encrypt(self, vectors: Mapping[int, Array]) -> list[bytes]:
        slots = wire.slots(np.stack([*vectors.values()]), self._parameters)
        return self._process.ask(b"e", [wire.numbers(*vectors), slots])

    def decrypt(self, outputs: Sequence[Part]) -> list[Array]:
        return wire.read_slots(self._process.ask(b"d", outputs)[0], self._parameters)


def _description(terms: Terms) -> dict[str, object]:
    """The fields of `fhe.Program`."""
    parameters, own = terms.parameters, terms.parameters.bootstrapping
    return {
        "Scheme": _SCHEMES.index(parameters.scheme),
        "LogN": parameters.ring_degree.bit_length() - 1,
        "Slots": parameters.slots,
        "Q": parameters.primes,
        "P": parameters.special_primes or None,
        "T": parameters.plain_modulus,
        "RoundsLowDigit": parameters.rounds,
        "PublicKey": parameters.public_key,
        "Bootstrapping": own
        and {"Period": own.period, "Lower": own.lower, "Gain": own.gain, "Upper": own.upper, "P": own.special_primes},
        "Keys": [{"Shift": shift, "DigitBits": bits, "Level": level} for shift, bits, level in terms.keys],
        "Inputs": [{"Level": state.level, "Scale": state.scale} for state in terms.inputs],
        "Outputs": [{"Level": state.level, "Degree": state.degree, "Scale": state.scale} for state in terms.outputs],
    }
