"""A bundle: all that a client needs of a program, and nothing of its circuit or its weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from slotwise.base.formatting import format_option
from slotwise.base.frames import Part
from slotwise.base.records import compress, decompress, deserialize, digest, require
from slotwise.deploy.format.description import (
    LARGEST_BUNDLE,
    Description,
    read_ports,
    read_signature,
    serialize_description,
)
from slotwise.deploy.format.envelope import FORMAT, NO_KEY, Envelope, Kind
from slotwise.deploy.format.verification import verify_bundle
from slotwise.errors import FormatError, UnsupportedError, warn_of_security
from slotwise.executable import ClientSpec, Executable, Ports
from slotwise.fhe.parameters import FORMAT_1_MAX_LOG_QP, MAX_LOG_QP, Parameters
from slotwise.fhe.security import find_weakness
from slotwise.runtime.backends import BACKENDS, Backend
from slotwise.runtime.library import WireClient, WireServer
from slotwise.signature import Signature


@dataclass(frozen=True)
class Bundle:
    """What a client knows of a program. It seals that program's messages, and opens its backend's two sides."""

    format: int  # of its program, and so of every key and message for that
    backend: Backend
    spec: ClientSpec
    ports: Ports
    signature: Signature
    stats: Mapping[str, Any]
    fingerprint: bytes  # the digest of the description
    description: bytes  # compressed

    @staticmethod
    def create(
        backend: Backend,
        spec: ClientSpec,
        ports: Ports,
        signature: Signature,
        stats: Mapping[str, Any],
        circuit_digest: bytes,
    ) -> Bundle:
        pieces = serialize_description(backend.name, spec, ports, signature, circuit_digest)
        return Bundle(FORMAT, backend, spec, ports, signature, stats, digest(*pieces), compress(*pieces))

    @staticmethod
    def read(envelope: Envelope) -> Bundle:
        """Reads the first parts of a bundle or a program. It may be a stranger's, so nothing in it is trusted."""
        with envelope.reading():
            data = decompress(compressed := bytes(envelope.parts[0]), LARGEST_BUNDLE)
            require(digest(data) == envelope.program, "its fingerprint")
            description, blobs = deserialize(data, Description)
            spec, backend = description.spec, BACKENDS[description.backend]
            if weakness := find_weakness(spec.parameters, FORMAT_1_MAX_LOG_QP if envelope.format == 1 else MAX_LOG_QP):
                way_out = "Do not use them, or trust their source."
                raise FormatError(f"these parameters are not secure: {weakness}", way_out)
            notes = msgspec.json.decode(envelope.parts[1], type=dict[str, Any])
            names = msgspec.convert(notes.pop("names", ()), tuple[str, ...])
            ports, signature = read_ports(description, blobs), read_signature(description, blobs, names)
            verify_bundle(backend, spec, ports, signature)
            stats = msgspec.convert(notes, dict[str, int | float | str]) | spec.parameters.stats()
        if not spec.parameters.secure:
            _warn_of_old_limits(spec.parameters)
        return Bundle(envelope.format, backend, spec, ports, signature, stats, envelope.program, compressed)

    @property
    def parts(self) -> list[bytes]:
        """The description, and then the stats and the arguments' names as JSON.

        The names stand outside the description, so that renaming a parameter keeps the clients' keys.
        """
        names = {"names": self.signature.names} if self.signature.names else {}
        return [self.description, msgspec.json.encode({**self.stats, **names}, enc_hook=np.generic.item)]

    def inputs_of(self, argument: int) -> list[int]:
        """Returns the numbers of an argument's ciphertexts among the inputs, in all its forms."""
        return [at for form in self.signature.forms_of(argument) for at in self.ports.inputs_of(form)]

    def seal(self) -> bytes:
        """Returns its file."""
        return self.seal_parts(Kind.BUNDLE, NO_KEY, self.parts)

    def seal_parts(self, kind: Kind, key: bytes, parts: Sequence[Part]) -> bytes:
        """Returns a file or a message for this program and the key with that fingerprint."""
        return Envelope(self.format, kind, self.fingerprint, key, parts).seal()

    def open_client(self) -> WireClient:
        if not (open_client := self.backend.library.open_client):
            raise self._refuse_to_separate()
        return open_client(self.spec)

    def open_server(self, executable: Executable, threads: int) -> WireServer:
        if not (open_server := self.backend.library.open_server):
            raise self._refuse_to_separate()
        return open_server(executable, threads)

    def require_separate_sides(self) -> None:
        if not self.backend.library.open_client:
            raise self._refuse_to_separate()

    def _refuse_to_separate(self) -> UnsupportedError:
        return UnsupportedError(
            f"the {self.backend.name} backend has no separate client and server",
            f"Compile with {format_option('backend', 'lattigo')}, or for the seal backend.",
        )


def _warn_of_old_limits(parameters: Parameters) -> None:
    degree = parameters.ring_degree
    warn_of_security(
        f"this program was compiled under older limits: its modulus has {parameters.log_qp} bits, and the current "
        f"guidelines for 128-bit security allow {MAX_LOG_QP[degree]} at ring degree {degree}. It still runs. To meet "
        "them, compile it again and make new keys."
    )
