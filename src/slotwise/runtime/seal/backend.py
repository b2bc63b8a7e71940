"""SEAL's entry points. A session passes SEAL's own objects, and a separate client and server pass bytes."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from tenseal import sealapi

from slotwise.base.arrays import Array
from slotwise.base.frames import Part
from slotwise.errors import FormatError
from slotwise.executable import CiphertextState, ClientSpec, Executable
from slotwise.runtime.interpreter import time_steps
from slotwise.runtime.library import Library, Timed
from slotwise.runtime.seal.client import SealClient
from slotwise.runtime.seal.context import Ciphertext, Context
from slotwise.runtime.seal.server import SealServer
from slotwise.runtime.seal.wire import Wire


@contextmanager
def _translate_seal_errors() -> Iterator[None]:
    """Turns SEAL's errors into a `FormatError`, since a loaded program may hold levels or scales that it rejects."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        raise FormatError(f"SEAL rejects this program's numbers: {error}", "Compile it again.") from None


class _WireClient:
    """A `WireClient` that serializes what a `SealClient` makes."""

    @_translate_seal_errors()
    def __init__(self, spec: ClientSpec) -> None:
        self._spec, self._client = spec, SealClient(spec, Context(spec.parameters))
        self._wire, self.sizes = self._client.wire, self._client.sizes

    def generate_secret(self) -> None:
        self._client.generate_secret()

    def export_secret_key(self) -> bytes:
        return self._wire.dump(self._client.get_secret_key(), self._wire.secret_key_form)

    def set_secret_key(self, key: Part) -> None:
        self._client.set_secret_key(self._wire.load(sealapi.SecretKey(), self._wire.secret_key_form, key))

    def generate_public_key(self) -> bytes:
        return self._wire.dump(self._client.generate_public_key(), self._wire.public_key_form)

    def set_public_key(self, key: Part) -> None:
        self._client.set_public_key(self._wire.load(sealapi.PublicKey(), self._wire.public_key_form, key))

    def generate_evaluation_keys(self) -> Iterator[Part]:
        with _translate_seal_errors():
            for kind, form in self._wire.key_forms.items():
                yield self._wire.dump(self._client.generate_keys(kind), form)

    @_translate_seal_errors()
    def encrypt(self, vectors: Mapping[int, Array]) -> Timed[Part]:
        return time_steps(map(self._encrypt_one, vectors, vectors.values()))

    @_translate_seal_errors()
    def decrypt(self, ciphertexts: Sequence[Part], types: Sequence[CiphertextState]) -> Timed[Array]:
        return self._client.decrypt([*map(self._wire.load_ciphertext, types, ciphertexts)], types)

    def _encrypt_one(self, number: int, vector: Array) -> Part:
        state = self._spec.inputs[number]
        encrypt = self._client.encrypt_seeded if self._wire.is_seeded(state) else self._client.encrypt_one
        return self._wire.dump(encrypt(vector, state), self._wire.input_forms[number])


class _WireServer:
    """A `WireServer` around a `SealServer`. Stored inputs stay as bytes until an instruction reads them."""

    @_translate_seal_errors()
    def __init__(self, executable: Executable, threads: int) -> None:
        context = Context(executable.parameters)
        self._server, self._wire = SealServer(executable, context), Wire(context, executable.spec)
        self.sizes, self._types = self._wire.sizes, executable.spec.inputs
        self._stored: dict[int, dict[int, Callable[[], Part]]] = {}  # by client and input, a function that reads it

    def add_keys(self, client: int, keys: Iterable[Part]) -> None:
        pairs = zip(self._wire.key_forms.items(), keys, strict=True)
        self._server.add_keys(client, [self._wire.load(kind(), form, data) for (kind, form), data in pairs])

    def drop_keys(self, client: int) -> None:
        self._server.drop_keys(client)
        self._stored.pop(client, None)

    def store(self, client: int, inputs: Sequence[int], ciphertexts: Sequence[Part]) -> None:
        readers = {number: partial(ciphertexts.__getitem__, at) for at, number in enumerate(inputs)}
        self._stored.setdefault(client, {}).update(readers)

    def drop_stored(self, client: int, inputs: Sequence[int]) -> None:
        for number in inputs:
            self._stored.get(client, {}).pop(number, None)

    def close(self) -> None:
        pass  # SEAL runs in this process

    @_translate_seal_errors()
    def evaluate(self, client: int, inputs: Sequence[Part], late_tables: Mapping[int, Array]) -> Timed[Part]:
        stored, start = self._stored.get(client, {}), time.perf_counter()
        given = dict(zip((number for number in range(len(self._types)) if number not in stored), inputs, strict=True))

        def load(number: int) -> Ciphertext:
            return self._wire.load_ciphertext(
                self._types[number], stored[number]() if number in stored else given[number]
            )

        if stored:
            outputs = Timed(
                self._server.evaluate_lazily(client, load, late_tables), 1e3 * (time.perf_counter() - start)
            )
        else:
            outputs = self._server.evaluate(client, [*map(load, given)], late_tables)
        return Timed([*map(self._wire.dump, outputs.items, self._wire.output_forms)], outputs.ms)


def _open_pair(executable: Executable, threads: int) -> tuple[SealClient, SealServer]:
    context = Context(executable.parameters)
    return SealClient(executable.spec, context), SealServer(executable, context)


LIBRARY = Library(_open_pair, lambda spec: Wire(Context(spec.parameters), spec).sizes.traffic, _WireClient, _WireServer)
