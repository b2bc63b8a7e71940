"""What a backend gives a client and a server that are apart. Their keys and ciphertexts are bytes of known sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from slotwise.base.arrays import Array
from slotwise.base.frames import Part
from slotwise.compiler.ir.dialects.rlwe_types import State
from slotwise.compiler.parameters.tally import Key
from slotwise.fhe.parameters import Parameters

MAKING_KEYS, ENCODING = "Making keys", "Encoding the constants"  # beside a progress bar


@dataclass(frozen=True)
class Terms:
    """All that a client's library must know of a circuit."""

    parameters: Parameters
    keys: tuple[Key, ...]
    inputs: tuple[State, ...]
    outputs: tuple[State, ...]


class Traffic(NamedTuple):
    key_bytes: int
    upload_bytes: int
    download_bytes: int


class Sizes(NamedTuple):
    """In bytes. A side must be given no part of any other size."""

    secret: int
    public: int
    keys: list[int]
    inputs: list[int]
    outputs: list[int]

    def traffic(self) -> Traffic:
        return Traffic(sum(self.keys), sum(self.inputs), sum(self.outputs))


class ClientSide(Protocol):
    """It has no key until it is given one."""

    sizes: Sizes

    def draw_secret(self) -> bytes: ...

    def set_secret(self, secret: Part) -> None: ...

    def set_public(self, public: Part) -> None:
        """It can then only encrypt."""

    def public_key(self) -> bytes: ...

    def evaluation_keys(self) -> list[bytes]: ...

    def encrypt(self, vectors: Mapping[int, Array]) -> list[bytes]:
        """Some of the circuit's inputs, by their numbers."""

    def decrypt(self, outputs: Sequence[Part]) -> list[Array]:
        """Integers come back nearest to zero modulo t."""


class ServerSide(Protocol):
    """It keeps the keys of each client under a number. All clients share the encoded weights."""

    sizes: Sizes

    def add_keys(self, client: int, keys: Sequence[Part]) -> None: ...

    def drop_keys(self, client: int) -> None: ...

    def evaluate(self, client: int, inputs: Sequence[Part], late_tables: Mapping[int, Array]) -> list[bytes]: ...
